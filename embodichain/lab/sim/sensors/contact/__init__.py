"""The contact sensor and its histories."""
