"""Four rays at a time against planes and solids, in the geom's frame.

A ray is `origin + t * direction`, and its direction need not be of unit length. Only the way into
a solid counts, so a ray that starts inside one leaves it unseen.
"""

import warp as wp

from embodichain.lab.sim.render.geometry.shapes import BOX, CAPSULE, CYLINDER, ELLIPSOID, PLANE, SPHERE
from embodichain.lab.sim.render.lanes import (
    MISS,
    Vectors,
    dots,
    if_less,
    normalized,
    reciprocals,
    scaled,
    signs,
    spread,
    square_roots,
)

wp.set_module_options({"enable_backward": False})


@wp.func
def _slab_span(half: float, origin: wp.vec4, direction: wp.vec4) -> tuple[wp.vec4, wp.vec4]:
    inverse = reciprocals(direction)
    middle, reach = -wp.cw_mul(origin, inverse), wp.abs(inverse) * half
    return middle - reach, middle + reach


@wp.func
def box_span(half: wp.vec3, origins: Vectors, directions: Vectors) -> tuple[wp.vec4, wp.vec4]:
    """Where rays enter and leave a box; one misses if the first is the larger."""
    enter, leave = wp.vec4(-MISS), wp.vec4(MISS)
    for axis in range(3):
        first, last = _slab_span(half[axis], origins[axis], directions[axis])
        enter, leave = wp.max(enter, first), wp.min(leave, last)
    return enter, leave


@wp.func
def _ball_span(radius: float, origins: Vectors, directions: Vectors) -> tuple[wp.vec4, wp.vec4]:
    # From the point of closest approach: the usual discriminant loses a small, far ball in float32.
    inverse = wp.cw_div(wp.vec4(1.0), dots(directions, directions) + wp.vec4(1e-24))
    middle = -wp.cw_mul(dots(origins, directions), inverse)
    closest = origins + scaled(directions, middle)
    room = wp.vec4(radius * radius) - dots(closest, closest)
    reach = if_less(room, wp.vec4(), wp.vec4(-MISS), square_roots(wp.cw_mul(room, inverse)))
    return middle - reach, middle + reach


@wp.func
def _flat(vectors: Vectors) -> Vectors:
    return wp.matrix_from_rows(vectors[0], vectors[1], wp.vec4())


@wp.func(inline=True)
def primitive_distances(kind: int, size: wp.vec3, origins: Vectors, directions: Vectors) -> wp.vec4:
    """The t at which each ray enters a primitive, or MISS. It is negative if that lies behind the origin."""
    if kind == PLANE:
        t = wp.cw_div(origins[2], wp.max(-directions[2], wp.vec4(1e-18)))
        points = origins + scaled(directions, t)
        outside = wp.max(wp.abs(points[0]) - wp.vec4(size[0]), wp.abs(points[1]) - wp.vec4(size[1]))
        return if_less(wp.max(outside, directions[2]), wp.vec4(), t, wp.vec4(MISS))
    if kind == BOX:
        enter, leave = box_span(size, origins, directions)
        return if_less(leave, enter, wp.vec4(MISS), enter)
    if kind == SPHERE or kind == ELLIPSOID:  # noqa: SIM109 (Warp has no `in`)
        to_unit = spread(wp.cw_div(wp.vec3(1.0), size))
        enter, leave = _ball_span(1.0, wp.cw_mul(origins, to_unit), wp.cw_mul(directions, to_unit))
        return enter
    enter, leave = _ball_span(size[0], _flat(origins), _flat(directions))
    if kind == CYLINDER:
        first, last = _slab_span(size[1], origins[2], directions[2])
        enter = wp.max(enter, first)
        return if_less(wp.min(leave, last), enter, wp.vec4(MISS), enter)
    # A ray that meets the endless tube beyond an end of the capsule can only enter by that end's ball.
    height = origins[2] + wp.cw_mul(enter, directions[2])
    from_end = wp.matrix_from_rows(origins[0], origins[1], origins[2] - signs(height) * size[1])
    on_end, leave = _ball_span(size[0], from_end, directions)
    return if_less(wp.abs(height), wp.vec4(size[1]), enter, on_end)


@wp.func
def primitive_normals(kind: int, size: wp.vec3, points: Vectors) -> Vectors:
    """The outward unit normals at points of a primitive's surface."""
    zero = wp.vec4()
    if kind == PLANE:
        return spread(wp.vec3(0.0, 0.0, 1.0))
    if kind == BOX:
        x, y, z = (
            wp.abs(points[0]) - wp.vec4(size[0]),
            wp.abs(points[1]) - wp.vec4(size[1]),
            wp.abs(points[2]) - wp.vec4(size[2]),
        )
        on_x = if_less(wp.max(y, z), x, wp.vec4(1.0), zero)
        on_y = if_less(z, y, wp.vec4(1.0) - on_x, zero)
        faces = wp.matrix_from_rows(on_x, on_y, wp.vec4(1.0) - on_x - on_y)
        return wp.cw_mul(faces, wp.matrix_from_rows(signs(points[0]), signs(points[1]), signs(points[2])))
    if kind == CAPSULE:
        height = points[2] - wp.min(wp.max(points[2], wp.vec4(-size[1])), wp.vec4(size[1]))
        return normalized(wp.matrix_from_rows(points[0], points[1], height))
    if kind == CYLINDER:
        past_side = square_roots(dots(_flat(points), _flat(points))) - wp.vec4(size[0])
        on_side = if_less(past_side, wp.abs(points[2]) - wp.vec4(size[1]), zero, wp.vec4(1.0))
        return normalized(wp.cw_mul(points, wp.matrix_from_rows(on_side, on_side, wp.vec4(1.0) - on_side)))
    return normalized(wp.cw_mul(points, spread(wp.cw_div(wp.vec3(1.0), wp.cw_mul(size, size)))))
