"""Rays against a mesh's hierarchy, in the geom's frame.

A hit is a face: twice its triangle, plus 1 if it was met from behind. Each triangle is grown by a `slack` that covers
all rounding, so no ray slips between two of them however the compiler fuses the arithmetic.
"""

import warp as wp

from embodichain.lab.sim.render.geometry.bvh import Leaf, Node
from embodichain.lab.sim.render.geometry.meshes import Meshes
from embodichain.lab.sim.render.lanes import (
    LANES,
    MISS,
    along,
    crosses,
    dots,
    if_less,
    lane_numbers,
    largest,
    reciprocals,
    smallest,
    spread,
    unchecked,
    xyz,
)

wp.set_module_options({"enable_backward": False})

# Whose backs a ray meets: those of triangles whose `Leaf.size` is above this.
NO_BACKS, OPEN_BACKS, ALL_BACKS = MISS, 0.0, -MISS

ROUNDING = 3e-7
"""The slack for each metre between a ray's origin and the far side of a mesh."""


@wp.struct
class Ray:
    origin: wp.vec3
    slack: float  # In metres, times the length of `direction`.
    direction: wp.vec3
    backs: float


@wp.struct
class Pending:
    """A subtree that a traversal has yet to visit, and how far away it begins."""

    child: int
    distance: float


@wp.func(inline=True)
def leaf_distances(leaf: Leaf, ray: Ray, near: float) -> tuple[wp.vec4, wp.vec4]:
    """The t at which a ray meets each triangle from `near` on, or MISS; and a value that is negative for its front."""
    corner, normal = leaf.corner - spread(ray.origin), crosses(leaf.first, leaf.second)
    facing, moment = along(normal, ray.direction), crosses(spread(ray.direction), corner)
    tolerance = wp.abs(leaf.size) * ray.slack
    is_edge_on = wp.abs(facing) - tolerance * 2.0 - wp.vec4(1e-30)
    inverse = wp.cw_div(wp.vec4(1.0), if_less(is_edge_on, wp.vec4(), wp.vec4(1.0), facing))
    u, v = -wp.cw_mul(dots(leaf.second, moment), inverse), wp.cw_mul(dots(leaf.first, moment), inverse)
    ts = wp.cw_mul(dots(normal, corner), inverse)
    inside = wp.min(wp.min(u, v), wp.vec4(1.0) - u - v) + wp.cw_mul(tolerance, wp.abs(inverse))
    is_shown = wp.max(-facing, leaf.size - wp.vec4(ray.backs))
    ts = if_less(wp.min(wp.min(inside, is_shown), wp.min(is_edge_on, ts - wp.vec4(near))), wp.vec4(), wp.vec4(MISS), ts)
    return ts, facing


@wp.func
def nearest_face(ts: wp.vec4, facings: wp.vec4) -> tuple[float, int]:
    """Of `leaf_distances`, the least, and its face counted within the leaf."""
    nearest = smallest(ts)
    faces = if_less(facings, wp.vec4(), lane_numbers() * 2.0, lane_numbers() * 2.0 + wp.vec4(1.0))
    return nearest, int(largest(if_less(wp.vec4(nearest), ts, wp.vec4(), faces)))


@wp.func
def inverse_of(direction: wp.vec3) -> wp.vec3:
    """1 / direction, and finite where that is 0."""
    return xyz(reciprocals(wp.vec4(direction[0], direction[1], direction[2], 1.0)))


@wp.func
def box_entries(node: Node, origin: wp.vec3, inverse: wp.vec3, near: float, far: float) -> wp.vec4:
    """Where a ray enters each of a node's boxes, or MISS."""
    enter, leave = wp.vec4(near), wp.vec4(far)
    for axis in range(3):
        middle = (node.centre[axis] - wp.vec4(origin[axis])) * inverse[axis]
        reach = node.half[axis] * wp.abs(inverse[axis])
        enter, leave = wp.max(enter, middle - reach), wp.min(leave, middle + reach)
    return if_less(leave * 1.000001, enter, wp.vec4(MISS), enter)


@wp.func
def mesh_distance(
    meshes: wp.ref[Meshes], root: int, ray: Ray, near: float, far: float, pending: wp.array[Pending]
) -> tuple[float, int]:
    """The t and the face of the nearest hit under `root` between `near` and `far`; else `far` and -1."""
    nodes, leaves, stack = unchecked(meshes.nodes), unchecked(meshes.leaves), unchecked(pending)
    inverse = inverse_of(ray.direction)
    face, top, child, limit = wp.int32(-1), wp.int32(0), wp.int32(root), wp.float32(far)
    while True:
        if child >= 0:
            node = nodes[child]
            entries = box_entries(node, ray.origin, inverse, near, limit)
            nearest = smallest(entries)
            if nearest < MISS:
                # On to the nearest box, with the others kept for later; all without a branch to mispredict.
                for lane in range(LANES):
                    child = wp.where(entries[lane] == nearest, node.child[lane], child)
                for lane in range(LANES):
                    stack[top] = Pending(node.child[lane], entries[lane])
                    top += int(entries[lane] < MISS) & int(node.child[lane] != child)
                continue
        else:
            ts, facings = leaf_distances(leaves[-1 - child], ray, near)
            t, found = nearest_face(ts, facings)
            face = wp.where(t < limit, (-1 - child) * wp.static(2 * LANES) + found, face)
            limit = wp.min(t, limit)
        top -= 1
        while top >= 0 and stack[top].distance > limit:
            top -= 1
        if top < 0:
            break
        child = stack[top].child
    return limit, face


@wp.func
def face_normal(meshes: wp.ref[Meshes], face: int) -> wp.vec3:
    """The unit normal on the side that was hit."""
    values = wp.array(ptr=meshes.leaves.ptr, shape=(meshes.leaves.shape[0], 10, LANES), dtype=float)[face >> 3]
    first, second, lane = wp.vec3(), wp.vec3(), (face >> 1) & 3
    for axis in range(3):
        first[axis] = values[3 + axis, lane]
        second[axis] = values[6 + axis, lane]
    return wp.normalize(wp.cross(first, second)) * float(1 - 2 * (face & 1))
