"""A list of the quads of pixels that show one geom, on their way to a colour.

Shading is a series of short loops over such a list. Each has few enough live values to stay in vector
registers, which one long function per pixel does not. The loops use `while`: Warp compiles `range`
into some ten more instructions a turn.
"""

from typing import Any

import warp as wp

from embodichain.lab.sim.render.geometry import CornerNormals
from embodichain.lab.sim.render.lanes import LANES, Vectors
from embodichain.lab.sim.render.textures import Lookup

wp.set_module_options({"enable_backward": False})

CAPACITY = 64


@wp.struct
class Fragments:
    """An entry per quad. Lanes with a `share` of 0 show something else, and hold harmless values."""

    place: wp.array[wp.vec2i]  # The row, and the quad in it.
    share: wp.array[wp.vec4]
    point: wp.array[Vectors]  # In the camera's frame, as are `normal` and `to_eye`.
    normal: wp.array[Vectors]
    to_eye: wp.array[Vectors]
    own_point: wp.array[Vectors]  # In the geom's frame, as is `own_normal`.
    own_normal: wp.array[Vectors]
    to_light: wp.array[Vectors]
    strength: wp.array[wp.vec4]
    texture_point: wp.array[Vectors]  # u, v, and which image of a cube map.
    density: wp.array[float]  # Texture coordinates per metre.
    level: wp.array[int]
    blur: wp.array[float]  # The share of the next level.
    lookup: wp.array[Lookup]
    texel: wp.array[wp.mat44]  # A row of red, green and blue for each lane.
    colour: wp.array[Vectors]
    # One entry per pixel of a mesh: its quad, lane and triangle, and that triangle's normals.
    pixel: wp.array[wp.vec3i]
    corner_normals: wp.array[CornerNormals]
    # The same memory, to write single lanes.
    own_point_lanes: wp.array3d[float]
    own_normal_lanes: wp.array3d[float]
    texture_point_lanes: wp.array3d[float]


def new_fragments(device: Any) -> Any:
    """An empty list with room for CAPACITY quads."""
    fragments = Fragments()
    for name, field in Fragments.vars.items():  # type: ignore[attr-defined]
        if name.endswith("_lanes"):
            setattr(fragments, name, getattr(fragments, name.removesuffix("_lanes")).view(float))
        else:
            setattr(
                fragments,
                name,
                wp.zeros(
                    CAPACITY * (LANES if name in ("pixel", "corner_normals") else 1),
                    dtype=field.type.dtype,
                    device=device,
                ),
            )
    return fragments
