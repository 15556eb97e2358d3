"""The schedule for CUDA, with a thread for each pixel."""
