"""Cameras and stereo cameras."""
