"""The CPU's schedule: it finds what a band of an image shows geom by geom, and then shades it geom by geom."""
