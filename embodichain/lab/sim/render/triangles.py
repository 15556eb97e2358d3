"""Rays against a mesh's hierarchy, in the geom's frame. Triangles that face away are not seen."""

import warp as wp

from embodichain.lab.sim.render.bvh import WIDTH, Leaf, Node
from embodichain.lab.sim.render.primitives import MISS, reciprocal

wp.set_module_options({"enable_backward": False})

Lanes = wp.types.matrix((3, 4), float)
"""Four vectors side by side, a row per axis."""


@wp.struct
class Pending:
    """A subtree that a traversal has yet to visit, and how far away it begins."""

    child: int
    distance: float


@wp.func
def _relative(points: Lanes, origin: wp.vec3) -> Lanes:
    return wp.matrix_from_rows(
        points[0] - wp.vec4(origin[0]), points[1] - wp.vec4(origin[1]), points[2] - wp.vec4(origin[2])
    )


@wp.func
def _cross(a: Lanes, b: Lanes) -> Lanes:
    return wp.matrix_from_rows(
        wp.cw_mul(a[1], b[2]) - wp.cw_mul(a[2], b[1]),
        wp.cw_mul(a[2], b[0]) - wp.cw_mul(a[0], b[2]),
        wp.cw_mul(a[0], b[1]) - wp.cw_mul(a[1], b[0]),
    )


@wp.func
def along(vectors: Lanes, direction: wp.vec3) -> wp.vec4:
    """The dot product of each of four vectors with one direction."""
    return vectors[0] * direction[0] + vectors[1] * direction[1] + vectors[2] * direction[2]


@wp.struct
class Facets:
    """Four triangles as one origin sees them: a ray hits if it is behind the planes through all three edges."""

    edge_ab: Lanes
    edge_bc: Lanes
    edge_ca: Lanes
    normal: Lanes
    offset: wp.vec4


@wp.func
def facets_from(leaf: Leaf, origin: wp.vec3) -> Facets:
    # An edge's plane is exactly negated in the neighbouring triangle, so no ray slips between the two.
    a, b, c = _relative(leaf.a, origin), _relative(leaf.b, origin), _relative(leaf.c, origin)
    ab, bc, ca = leaf.b - leaf.a, leaf.c - leaf.b, leaf.a - leaf.c
    normal = _cross(ab, bc)
    offset = wp.cw_mul(normal[0], a[0]) + wp.cw_mul(normal[1], a[1]) + wp.cw_mul(normal[2], a[2])
    return Facets(_cross(a + b, ab), _cross(b + c, bc), _cross(c + a, ca), normal, offset)


@wp.func
def nearest_facet(facets: Facets, direction: wp.vec3, near: float, far: float) -> tuple[float, int]:
    """The t and the lane of the nearest hit between `near` and `far`; else `far` and -1."""
    outside = wp.max(
        wp.max(along(facets.edge_ab, direction), along(facets.edge_bc, direction)), along(facets.edge_ca, direction)
    )
    found = -1
    if wp.min(wp.min(outside[0], outside[1]), wp.min(outside[2], outside[3])) <= 0.0:
        facing = along(facets.normal, direction)
        ts = wp.cw_div(facets.offset, facing)
        for lane in range(WIDTH):
            t = wp.where(wp.max(outside[lane], near - ts[lane]) <= 0.0, ts[lane], MISS)
            t = wp.where(facing[lane] < 0.0, t, MISS)
            found = wp.where(t < far, lane, found)
            far = wp.where(t < far, t, far)
    return far, found


@wp.func
def push_in_order(stack: wp.array[Pending], bottom: int, top: int, entry: Pending) -> None:
    """Insert `entry` into `stack[bottom : top + 1]`, which keeps its nearest on top."""
    while top > bottom and stack[top - 1].distance < entry.distance:
        stack[top] = stack[top - 1]
        top -= 1
    stack[top] = entry


@wp.func
def mesh_distance(
    nodes: wp.array[Node],
    leaves: wp.array[Leaf],
    root: int,
    origin: wp.vec3,
    direction: wp.vec3,
    near: float,
    far: float,
    stack: wp.array[Pending],
) -> tuple[float, int]:
    """The t and the triangle of the nearest hit under `root` between `near` and `far`; else `far` and -1."""
    inverse = reciprocal(direction)
    stretch = wp.abs(inverse) * 1.000001
    triangle, top, child = wp.int32(-1), wp.int32(0), wp.int32(root)
    limit = wp.float32(far)
    while True:
        if child >= 0:
            node = nodes[child]
            enter, leave = wp.vec4(near), wp.vec4(limit)
            for axis in range(3):
                middle = (node.centre[axis] - wp.vec4(origin[axis])) * inverse[axis]
                enter = wp.max(enter, middle - node.half[axis] * stretch[axis])
                leave = wp.min(leave, middle + node.half[axis] * stretch[axis])
            bottom = top
            for lane in range(WIDTH):  # Without a branch, as these would be mispredicted half the time.
                stack[top] = Pending(node.child[lane], enter[lane])
                top += int(enter[lane] <= leave[lane])
            for unsorted in range(bottom + 1, top):
                push_in_order(stack, bottom, unsorted, stack[unsorted])
        else:
            t, found = nearest_facet(facets_from(leaves[-1 - child], origin), direction, near, limit)
            limit = t
            triangle = wp.where(found >= 0, (-1 - child) * WIDTH + found, triangle)
        top -= 1
        while top >= 0 and stack[top].distance > limit:
            top -= 1
        if top < 0:
            break
        child = stack[top].child
    return limit, triangle


@wp.func
def corners_of(leaves: wp.array[Leaf], triangle: int) -> tuple[wp.vec3, wp.vec3, wp.vec3]:
    """One triangle's corners."""
    index, lane = triangle >> 2, triangle & 3
    a, b, c = wp.vec3(), wp.vec3(), wp.vec3()
    for axis in range(3):
        a[axis] = leaves[index].a[axis, lane]
        b[axis] = leaves[index].b[axis, lane]
        c[axis] = leaves[index].c[axis, lane]
    return a, b, c
