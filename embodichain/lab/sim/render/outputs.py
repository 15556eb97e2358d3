"""What both schedules write for a pixel."""

from typing import Any

import warp as wp

from embodichain.lab.sim.render.geometry import Geometry
from embodichain.lab.sim.render.lanes import Vectors
from embodichain.lab.sim.render.shading import face_normal
from embodichain.lab.sim.render.view import View

wp.set_module_options({"enable_backward": False})

SUBSAMPLES = 4

Projection: Any = wp.types.matrix((2, 4), float)

_OPAQUE = -(1 << 24)  # An alpha byte of 255.


@wp.struct
class Images:
    """Each is (B, H, W), or empty if it is not wanted."""

    color: wp.array3d[int]  # A pixel's four bytes, red first.
    depth: wp.array3d[float]
    mask: wp.array3d[int]
    normal: wp.array3d[wp.vec3]
    position: wp.array3d[wp.vec3]
    disparity: wp.array3d[float]


@wp.func
def sample_offset(sample: int) -> wp.vec2:
    """The pixel's centre for sample 0, then a rotated grid, which gives four shades on any edge."""
    offset = wp.where(sample == 0, wp.vec2(), wp.vec2(0.125, 0.375))
    for _ in range(1, sample):
        offset = wp.vec2(-offset[1], offset[0])
    return offset + wp.vec2(0.5)


@wp.func
def packed_colours(colours: Vectors, scale: float) -> wp.vec4i:
    """Four pixels of `Images.color`."""
    levels = colours * (255.0 * scale) + Vectors(0.5)
    return wp.vec4i(levels[0]) + wp.vec4i(levels[1]) * 256 + wp.vec4i(levels[2]) * 65536 + wp.vec4i(_OPAQUE)


@wp.func
def write_surface(
    geometry: Geometry,
    view: View,
    eye: wp.vec3,
    to_arena: wp.mat33,
    other_eye: Projection,
    geom: int,
    triangle: int,
    point: wp.vec3,
    images: Images,
    env: int,
    row: int,
    column: int,
) -> None:
    """A pixel's normal, position and disparity, for a `point` in the camera's frame. A miss has a `geom` of -1."""
    normal, position, disparity = wp.vec3(), wp.vec3(), 0.0
    if geom >= 0:
        position = eye + to_arena * point
        if images.normal.shape[0] > 0:
            normal = to_arena * face_normal(geometry, view, geom, triangle, point)
        seen = other_eye * wp.vec4(point[0], point[1], point[2], 1.0)
        if seen[1] > 1e-6:
            disparity = float(column) + 0.5 - seen[0] / seen[1]
    if images.normal.shape[0] > 0:
        images.normal[env, row, column] = normal
    if images.position.shape[0] > 0:
        images.position[env, row, column] = position
    if images.disparity.shape[0] > 0:
        images.disparity[env, row, column] = disparity
