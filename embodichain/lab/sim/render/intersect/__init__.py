"""Rays against each kind of shape, in the shape's own frame."""
