"""Where points on a geom, and directions in the sky, fall on their textures."""

import math

import warp as wp

from embodichain.lab.sim.render import geometry as kinds
from embodichain.lab.sim.render.fragments import Fragments
from embodichain.lab.sim.render.geometry import Geometry, Shape, Surface
from embodichain.lab.sim.render.lanes import (
    LANES,
    NOT_NEGATIVE,
    Vectors,
    dots,
    if_less,
    lane_of,
    largest,
    spread,
    stage,
    turned,
)
from embodichain.lab.sim.render.textures import Texture, bilinear, level_for, lookup_in

wp.set_module_options({"enable_backward": False})


@wp.func
def _cube_lookup(directions: Vectors) -> tuple[Vectors, wp.vec4]:
    """Where directions point on a cube map, as (u, v, face); and u and v per unit of direction."""
    x, y, z, zero = directions[0], directions[1], directions[2], wp.vec4()
    y_size, z_size = wp.abs(y), wp.abs(z)
    face = if_less(
        z_size, y_size, if_less(y, zero, wp.vec4(3.0), wp.vec4(2.0)), if_less(z, zero, wp.vec4(5.0), wp.vec4(4.0))
    )
    u = if_less(z_size, y_size, x, if_less(z, zero, -x, x))
    v = if_less(z_size, y_size, if_less(y, zero, -z, z), -y)
    other, x_size = wp.max(y_size, z_size), wp.abs(x)
    face = if_less(other, x_size, if_less(x, zero, wp.vec4(1.0), zero), face)
    u = if_less(other, x_size, if_less(x, zero, z, -z), u)
    v = if_less(other, x_size, -y, v)
    scale = wp.cw_div(wp.vec4(0.5), wp.max(wp.max(other, x_size), wp.vec4(1e-18)))
    return wp.matrix_from_rows(wp.cw_mul(u, scale) + wp.vec4(0.5), wp.cw_mul(v, scale) + wp.vec4(0.5), face), scale


@wp.func
def _primitive_uv(shape: Shape, point: wp.vec3, normal: wp.vec3) -> tuple[wp.vec2, float]:
    """Texture coordinates on a box's face or around a round solid, and how fast they change per metre."""
    unit = wp.cw_div(point, shape.half)
    if shape.kind == kinds.BOX or (shape.kind == kinds.CYLINDER and normal[2] != 0.0):
        across = wp.vec2(unit[0], -unit[1] * normal[2])
        if normal[2] == 0.0:
            across = wp.vec2(unit[1] * normal[0] - unit[0] * normal[1], -unit[2])
        return across * 0.5 + wp.vec2(0.5), 0.5 / wp.min(shape.half + wp.abs(normal) * 1e6)
    down = 0.5 - 0.5 * unit[2]
    if shape.kind == kinds.SPHERE or shape.kind == kinds.ELLIPSOID:
        down = wp.acos(unit[2]) / math.pi
    turn = wp.atan2(unit[1], unit[0]) / math.tau
    return wp.vec2(turn - wp.floor(turn), down), wp.max(0.5 / shape.half[2], 1.0 / (math.tau * shape.half[0]))


@wp.func
def _wrapped(values: wp.vec4) -> wp.vec4:
    return values - wp.vec4(wp.floor(values[0]), wp.floor(values[1]), wp.floor(values[2]), wp.floor(values[3]))


@wp.func
def _multiply(geometry: Geometry, texture: Texture, quads: Fragments, count: int) -> None:
    """Multiply `colour` by the texture's mean within `density` of `texture_point`."""
    k = wp.int32(0)
    while k < count:
        level, coarser = level_for(texture, quads.density[k])
        quads.level[k] = level
        quads.blur[k] = coarser
        k += 1
    k = wp.int32(0)
    while k < count:
        quads.lookup[k] = lookup_in(geometry.levels[quads.level[k] & NOT_NEGATIVE], quads.texture_point[k])
        k += 1
    k = wp.int32(0)
    while k < count:
        quads.texel[k] = bilinear(geometry.texels, quads.lookup[k])
        if quads.blur[k] > 0.0:
            blurred = bilinear(geometry.texels, lookup_in(geometry.levels[quads.level[k] + 1], quads.texture_point[k]))
            quads.texel[k] = quads.texel[k] + (blurred - quads.texel[k]) * quads.blur[k]
        k += 1
    k = wp.int32(0)
    while k < count:
        channels = wp.transpose(quads.texel[k])
        quads.colour[k] = wp.cw_mul(quads.colour[k], wp.matrix_from_rows(channels[0], channels[1], channels[2]))
        k += 1


@wp.func
def apply_texture(
    geometry: Geometry, shape: Shape, surface: Surface, quads: Fragments, count: int, pixel: float
) -> None:
    """Multiply `colour` by the surface's texture. `pixel` is a pixel's width at a depth of 1."""
    if surface.mapping == kinds.CUBE:
        k = wp.int32(0)
        while k < count:
            on_cube, densities = _cube_lookup(wp.cw_mul(quads.own_point[k], spread(surface.uv_scale)))
            quads.texture_point[k] = on_cube
            quads.density[k] = largest(wp.cw_mul(densities, quads.share[k]))
            k += 1
    else:
        if surface.mapping == kinds.PER_FACE or surface.mapping == kinds.AROUND:
            k = wp.int32(0)
            while k < count:
                quads.density[k] = 0.0
                for lane in range(LANES):
                    uv, density = _primitive_uv(
                        shape, lane_of(quads.own_point[k], lane), lane_of(quads.own_normal[k], lane)
                    )
                    quads.texture_point_lanes[k, 0, lane] = uv[0]
                    quads.texture_point_lanes[k, 1, lane] = uv[1]
                    quads.density[k] = wp.max(quads.density[k], density * quads.share[k][lane])
                k += 1
        plain_points = wp.where(surface.mapping == kinds.FROM_ABOVE, quads.own_point, quads.texture_point)
        k = wp.int32(0)
        while k < count:
            plain = plain_points[k]
            u = _wrapped(plain[0] * surface.uv_scale[0] + wp.vec4(surface.uv_shift[0]))
            v = _wrapped(plain[1] * surface.uv_scale[1] + wp.vec4(surface.uv_shift[1]))
            quads.texture_point[k] = wp.matrix_from_rows(u, v, wp.vec4())
            k += 1
    scale = pixel * wp.max(wp.abs(surface.uv_scale[0]), wp.abs(surface.uv_scale[1]))
    k = wp.int32(0)
    while k < count:
        # A pixel's patch is longest along the slope, and a blur of that length keeps a far floor still.
        points = quads.point[k]
        facing = wp.abs(dots(quads.normal[wp.where(shape.kind == kinds.PLANE, 0, k)], points)) + wp.vec4(1e-9)
        stretch = wp.cw_div(wp.cw_mul(wp.cw_mul(points[2], points[2]), quads.share[k]), facing)
        quads.density[k] = (
            wp.where(surface.mapping == kinds.FROM_ABOVE, 1.0, quads.density[k]) * scale * largest(stretch)
        )
        k += 1
    _multiply(geometry, surface.texture, quads, count)


@stage
def paint_sky(geometry: Geometry, to_arena: wp.mat33, quads: Fragments, count: int, pixel: float) -> None:
    """Fill `colour` with the sky. `pixel` is a pixel's width at `point`. MuJoCo's sky boxes have their Y up."""
    to_box = wp.matrix_from_rows(to_arena[0], to_arena[2], -to_arena[1])
    k = wp.int32(0)
    while k < count:
        on_cube, densities = _cube_lookup(turned(to_box, quads.point[k]))
        quads.texture_point[k] = on_cube
        quads.density[k] = largest(wp.cw_mul(densities, quads.share[k])) * pixel
        quads.colour[k] = Vectors(float(geometry.sky.count > 0))
        k += 1
    if geometry.sky.count > 0:
        _multiply(geometry, geometry.sky, quads, count)
