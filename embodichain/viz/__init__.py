"""Pictures of what the sensors saw."""
