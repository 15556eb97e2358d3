"""Training with existing trainers. Each module imports only the trainer that it is for."""
