"""Rays against planes and solids, in the geom's frame.

A ray is `origin + t * direction`, and its direction need not be of unit length. Only the way into
a solid counts, so a ray that starts inside one leaves it unseen.
"""

import warp as wp

from embodichain.lab.sim.render.geometry import BOX, CAPSULE, CYLINDER, ELLIPSOID, PLANE, SPHERE

wp.set_module_options({"enable_backward": False})

MISS = 1e30


@wp.func
def reciprocal(direction: wp.vec3) -> wp.vec3:
    """1 / direction, and finite where that is 0."""
    safe = wp.vec3()
    for axis in range(3):
        safe[axis] = 1.0 / wp.where(wp.abs(direction[axis]) < 1e-18, 1e-18, direction[axis])
    return safe


@wp.func
def box_span(half: wp.vec3, origin: wp.vec3, direction: wp.vec3) -> tuple[float, float]:
    """Where a ray enters and leaves a box; it misses if the first is the larger."""
    inverse = reciprocal(direction)
    middle, reach = -wp.cw_mul(origin, inverse), wp.cw_mul(half, wp.abs(inverse))
    enter, leave = middle - reach, middle + reach
    return wp.max(wp.max(enter[0], enter[1]), enter[2]), wp.min(wp.min(leave[0], leave[1]), leave[2])


@wp.func
def _ball_span(radius: float, origin: wp.vec3, direction: wp.vec3) -> tuple[float, float]:
    # From the point of closest approach: the usual discriminant loses a small, far ball in float32.
    inverse = 1.0 / wp.max(wp.dot(direction, direction), 1e-30)
    middle = -wp.dot(origin, direction) * inverse
    room = radius * radius - wp.length_sq(origin + direction * middle)
    if room < 0.0:
        return MISS, -MISS
    reach = wp.sqrt(room * inverse)
    return middle - reach, middle + reach


@wp.func
def _flat(vector: wp.vec3) -> wp.vec3:
    return wp.vec3(vector[0], vector[1], 0.0)


@wp.func
def plane_distance(size: wp.vec3, origin: wp.vec3, direction: wp.vec3) -> float:
    t = -origin[2] / direction[2]
    is_inside = wp.abs(origin[0] + t * direction[0]) <= size[0] and wp.abs(origin[1] + t * direction[1]) <= size[1]
    return wp.where(direction[2] < 0.0 and is_inside, t, MISS)


@wp.func
def primitive_distance(kind: int, size: wp.vec3, origin: wp.vec3, direction: wp.vec3) -> float:
    """The t at which a ray enters a primitive, or MISS. It is negative if that lies behind the origin."""
    if kind == PLANE:
        return plane_distance(size, origin, direction)
    if kind == BOX:
        enter, leave = box_span(size, origin, direction)
        return wp.where(enter <= leave, enter, MISS)
    if kind == SPHERE:
        enter, leave = _ball_span(size[0], origin, direction)
        return enter
    if kind == ELLIPSOID:
        enter, leave = _ball_span(1.0, wp.cw_div(origin, size), wp.cw_div(direction, size))
        return enter
    enter, leave = _ball_span(size[0], _flat(origin), _flat(direction))
    if enter > leave:
        return MISS
    if kind == CYLINDER:
        inverse = reciprocal(direction)[2]
        middle, reach = -origin[2] * inverse, size[1] * wp.abs(inverse)
        enter = wp.max(enter, middle - reach)
        return wp.where(enter <= wp.min(leave, middle + reach), enter, MISS)
    height = origin[2] + enter * direction[2]
    if wp.abs(height) > size[1]:
        enter, leave = _ball_span(size[0], origin - wp.vec3(0.0, 0.0, wp.sign(height) * size[1]), direction)
    return enter


@wp.func
def primitive_normal(kind: int, size: wp.vec3, point: wp.vec3) -> wp.vec3:
    """The outward unit normal at a point of a primitive's surface."""
    if kind == PLANE:
        return wp.vec3(0.0, 0.0, 1.0)
    if kind == BOX:
        outside = wp.abs(point) - size
        if outside[0] > wp.max(outside[1], outside[2]):
            return wp.vec3(wp.sign(point[0]), 0.0, 0.0)
        if outside[1] > outside[2]:
            return wp.vec3(0.0, wp.sign(point[1]), 0.0)
        return wp.vec3(0.0, 0.0, wp.sign(point[2]))
    outward = point
    if kind == ELLIPSOID:
        outward = wp.cw_div(point, wp.cw_mul(size, size))
    elif kind == CAPSULE:
        outward[2] = point[2] - wp.clamp(point[2], -size[1], size[1])
    elif kind == CYLINDER:
        outward = _flat(point)
        if wp.abs(point[2]) - size[1] > wp.length(outward) - size[0]:
            outward = wp.vec3(0.0, 0.0, point[2])
    return outward * (1.0 / wp.length(outward))
