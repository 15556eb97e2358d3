"""Rays against a mesh's hierarchy, in the geom's frame. Triangles that face away are not seen."""

import warp as wp

from embodichain.lab.sim.render.bvh import Leaf, Node
from embodichain.lab.sim.render.lanes import (
    LANES,
    NOT_NEGATIVE,
    Vectors,
    along,
    crosses,
    dots,
    if_less,
    largest,
    reciprocals,
    spread,
)
from embodichain.lab.sim.render.primitives import MISS

wp.set_module_options({"enable_backward": False})


@wp.struct
class Pending:
    """A subtree that a traversal has yet to visit, and how far away it begins."""

    child: int
    distance: float


@wp.struct
class Facets:
    """Four triangles as one origin sees them: a ray hits if it is behind the planes through all three edges."""

    edge_ab: Vectors
    edge_bc: Vectors
    edge_ca: Vectors
    normal: Vectors
    offset: wp.vec4


@wp.func
def facets_from(leaf: Leaf, origin: wp.vec3) -> Facets:
    # An edge's plane is exactly negated in the neighbouring triangle, so no ray slips between the two.
    a, b, c = leaf.a - spread(origin), leaf.b - spread(origin), leaf.c - spread(origin)
    ab, bc, ca = leaf.b - leaf.a, leaf.c - leaf.b, leaf.a - leaf.c
    normal = crosses(ab, bc)
    return Facets(crosses(a + b, ab), crosses(b + c, bc), crosses(c + a, ca), normal, dots(normal, a))


@wp.func
def nearest_facet(facets: Facets, direction: wp.vec3, near: float, far: float) -> tuple[float, int]:
    """The t and the lane of the nearest hit between `near` and `far`; else `far` and -1."""
    outside = wp.max(
        wp.max(along(facets.edge_ab, direction), along(facets.edge_bc, direction)), along(facets.edge_ca, direction)
    )
    if largest(-outside) < 0.0:
        return far, -1
    facing, miss = along(facets.normal, direction), wp.vec4(MISS)
    ts = wp.cw_div(facets.offset, wp.min(facing, wp.vec4(-1e-30)))
    ts = if_less(wp.vec4(), wp.max(outside, wp.vec4(near) - ts), miss, if_less(facing, wp.vec4(), ts, miss))
    nearest, found = -largest(-ts), wp.int32(-1)
    for lane in range(LANES):
        found = wp.where(ts[lane] == nearest, lane, found)
    return wp.min(nearest, far), wp.where(nearest < far, found, -1)


@wp.func
def inverse_of(direction: wp.vec3) -> wp.vec3:
    """1 / direction, and finite where that is 0."""
    inverse = reciprocals(wp.vec4(direction[0], direction[1], direction[2], 1.0))
    return wp.vec3(inverse[0], inverse[1], inverse[2])


@wp.func
def box_spans(node: Node, origin: wp.vec3, inverse: wp.vec3, near: float, far: float) -> tuple[wp.vec4, wp.vec4]:
    """Where a ray enters and leaves each of a node's boxes; it misses one if the first is the larger."""
    enter, leave = wp.vec4(near), wp.vec4(far)
    for axis in range(3):
        middle = (node.centre[axis] - wp.vec4(origin[axis])) * inverse[axis]
        reach = node.half[axis] * wp.abs(inverse[axis])
        enter, leave = wp.max(enter, middle - reach), wp.min(leave, middle + reach)
    return enter, leave * 1.000001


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
    inverse = inverse_of(direction)
    triangle, top, child = wp.int32(-1), wp.int32(0), wp.int32(root)
    limit = wp.float32(far)
    while True:
        if child >= 0:
            node = nodes[child & NOT_NEGATIVE]
            enter, leave = box_spans(node, origin, inverse, near, limit)
            entries = if_less(leave, enter, wp.vec4(MISS), enter)
            nearest = -largest(-entries)
            if nearest < MISS:
                # On to the nearest box, with the others kept for later; all without a branch to mispredict.
                for lane in range(LANES):
                    child = wp.where(entries[lane] == nearest, node.child[lane], child)
                for lane in range(LANES):
                    stack[top & NOT_NEGATIVE] = Pending(node.child[lane], entries[lane])
                    top += int(entries[lane] < MISS) & int(node.child[lane] != child)
                continue
        else:
            t, found = nearest_facet(facets_from(leaves[-1 - child], origin), direction, near, limit)
            limit = t
            triangle = wp.where(found >= 0, (-1 - child) * LANES + found, triangle)
        top -= 1
        while top >= 0 and stack[top].distance > limit:
            top -= 1
        if top < 0:
            break
        child = stack[top].child
    return limit, triangle


@wp.func
def corners_of(leaf_values: wp.array[float], triangle: int) -> tuple[wp.vec3, wp.vec3, wp.vec3]:
    """One triangle's corners, from the memory of the leaves."""
    first = (triangle >> 2) * wp.static(9 * LANES) + (triangle & 3)
    corners = wp.mat33()
    for corner in range(3):
        for axis in range(3):
            corners[corner, axis] = leaf_values[first + (corner * 3 + axis) * LANES]
    return corners[0], corners[1], corners[2]
