"""From boxes to the patches of pixels that may see them. A slope is X or Y over Z, in the camera's frame."""

import warp as wp

from embodichain.lab.sim.render.cpu.bands import Band, Patch
from embodichain.lab.sim.render.geometry.bvh import Node
from embodichain.lab.sim.render.geometry.shapes import ABSENT, CAPSULE, CYLINDER, PLANE, SPHERE
from embodichain.lab.sim.render.lanes import (
    LANES,
    MISS,
    Vectors,
    along,
    floors,
    if_less,
    largest,
    scaled,
    spread,
    square_roots,
    turned,
    unchecked,
)
from embodichain.lab.sim.render.placement import Placement

wp.set_module_options({"enable_backward": False})

IN_FRONT = 1e-6
"""The least depth that is divided by."""


@wp.func
def _reach(halves: Vectors, across: wp.vec3, forward: wp.vec3, slopes: wp.vec4) -> wp.vec4:
    """How far boxes extend from their centres along `across - slope * forward`."""
    reach = wp.vec4()
    for axis in range(3):
        reach += wp.cw_mul(halves[axis], wp.abs(wp.vec4(across[axis]) - slopes * forward[axis]))
    return reach


@wp.func
def _rough_slopes(centres: Vectors, halves: Vectors, rounding: float, axes: wp.mat33, nearest: wp.vec4) -> wp.mat44:
    """The least and greatest X slopes, and then Y slopes, of boxes that are in front and grown by `rounding`."""
    inverse, bounds = wp.cw_div(wp.vec4(1.0), wp.max(centres[2], wp.vec4(IN_FRONT))), wp.mat44()
    widening = wp.cw_div(wp.vec4(1.0), wp.max(nearest, wp.vec4(IN_FRONT)))
    for axis in range(2):
        # Sheared so that a box's centre lies straight ahead, which keeps the bound tight off the axis.
        slopes = wp.cw_mul(centres[axis], inverse)
        reach = _reach(halves, axes[axis], axes[2], slopes)
        if rounding > 0.0:
            reach += square_roots(wp.vec4(1.0) + wp.cw_mul(slopes, slopes)) * rounding
        bounds[2 * axis] = slopes - wp.cw_mul(reach, widening)
        bounds[2 * axis + 1] = slopes + wp.cw_mul(reach, widening)
    return bounds


@wp.func
def _exact_slopes(centres: Vectors, halves: Vectors, axes: wp.mat33, nearest: wp.vec4) -> wp.mat44:
    """The same from the corners, also for boxes that reach beside or behind the camera."""
    bounds = wp.matrix_from_rows(wp.vec4(1e12), wp.vec4(-1e12), wp.vec4(1e12), wp.vec4(-1e12))
    edges, front = wp.transpose(axes), wp.vec4(IN_FRONT)
    for corner in range(8):
        point = Vectors(centres)
        for edge in range(3):
            point += scaled(spread(edges[edge]), halves[edge]) * wp.static(1.0 if corner >> edge & 1 else -1.0)
        inverse = wp.cw_div(wp.vec4(1.0), wp.max(point[2], front))
        for axis in range(2):
            slopes = wp.cw_mul(point[axis], inverse)
            bounds[2 * axis] = if_less(point[2], front, bounds[2 * axis], wp.min(bounds[2 * axis], slopes))
            bounds[2 * axis + 1] = if_less(point[2], front, bounds[2 * axis + 1], wp.max(bounds[2 * axis + 1], slopes))
    if largest(front - nearest) > 0.0:
        for side in range(4):
            # The bound of the corners in front holds only if those behind are on the same side of its plane.
            outward = wp.static(1.0 if side & 1 else -1.0)
            slopes = bounds[side] + (wp.abs(bounds[side]) + wp.vec4(1.0)) * (outward * 1e-4)
            past = (centres[side >> 1] - wp.cw_mul(slopes, centres[2])) * outward
            past += _reach(halves, axes[side >> 1], axes[2], slopes)
            bounds[side] = if_less(wp.min(past, front - nearest), wp.vec4(), slopes, wp.vec4(outward * 1e12))
    return bounds


@wp.func
def pixels_within(band: Band, slopes: wp.mat44, within: Patch) -> wp.mat44:
    """The lefts, rights, tops and bottoms of the pixels of a patch whose rays lie between slopes."""
    limits, ends = wp.vec4(float(within.left), float(within.right), float(within.top), float(within.bottom)), wp.mat44()
    for axis in range(2):
        shift = 1.0 - band.corner[axis] * band.focal[axis]
        low = floors(slopes[2 * axis] * band.focal[axis] + wp.vec4(shift - 2e-3))
        high = floors(slopes[2 * axis + 1] * band.focal[axis] + wp.vec4(shift + 2e-3))
        ends[2 * axis] = wp.min(wp.max(low, wp.vec4(limits[2 * axis])), wp.vec4(limits[2 * axis + 1]))
        ends[2 * axis + 1] = wp.max(wp.min(high, wp.vec4(limits[2 * axis + 1])), wp.vec4(limits[2 * axis]))
    return ends


@wp.func
def push_children(
    band: Band, axes: wp.mat33, origin: wp.vec3, node: Node, within: Patch, patches: wp.array[Patch], top: int
) -> int:
    """Push the patches of those of a node's boxes that hold a pixel, the nearest last. Returns the new top."""
    centres, depths = turned(axes, node.centre - spread(origin)), along(node.half, wp.abs(axes[2]))
    nearest, slopes = centres[2] - depths, wp.mat44()
    if largest(depths * 5.0 - centres[2]) > 0.0:
        slopes = _exact_slopes(centres, node.half, axes, nearest)
    else:
        slopes = _rough_slopes(centres, node.half, 0.0, axes, nearest)
    ends = pixels_within(band, slopes, within)
    room = wp.min(wp.min(ends[1] - ends[0], ends[3] - ends[2]), node.triangles)
    keys = if_less(wp.vec4(), wp.min(room, centres[2] + depths - wp.vec4(band.near)), nearest, wp.vec4(-MISS))
    stack, count = unchecked(patches), wp.int32(0)
    for lane in range(LANES):
        rank = wp.int32(0)
        for other in range(LANES):
            if wp.static(other < lane):
                rank += int(keys[other] >= keys[lane])
            elif wp.static(other > lane):
                rank += int(keys[other] > keys[lane])
        left, right, above, below = int(ends[0, lane]), int(ends[1, lane]), int(ends[2, lane]), int(ends[3, lane])
        stack[top + rank] = Patch(
            left, right, above, below, keys[lane], within.geom, node.child[lane], node.triangles[lane]
        )
        count += int(keys[lane] > -MISS)
    return top + count


@wp.func
def _lines_meeting(lines: wp.array[wp.vec2], count: int, low: float, high: float) -> tuple[int, int]:
    """Behind a distorted lens, the first and the end of the columns or rows that have a ray between two slopes."""
    first, end = wp.int32(0), wp.int32(count)
    while first < end and (lines[first][1] < low - 1e-5 or lines[first][0] > high + 1e-5):
        first += 1
    while first < end and (lines[end - 1][1] < low - 1e-5 or lines[end - 1][0] > high + 1e-5):
        end -= 1
    return first, end


@wp.func
def patch_of(band: Band, placement: Placement, geom: int) -> Patch:
    """A whole geom's patch, which may be empty."""
    if placement.kind == ABSENT:
        return Patch()
    axes, core, rounding = wp.transpose(placement.rotation), wp.vec3(placement.half), wp.float32(0.0)
    size = placement.size
    if placement.kind == SPHERE or placement.kind == CAPSULE or (placement.kind == CYLINDER and size[1] > size[0]):
        core, rounding = wp.vec3(0.0, 0.0, size[1] * float(placement.kind != SPHERE)), size[0] * 1.00001
    centres, depth = spread(axes * (placement.centre - placement.origin)), wp.dot(core, wp.abs(axes[2])) + rounding
    nearest, slopes = centres[2, 0] - depth, wp.mat44()
    patch = Patch(0, band.quads * LANES, 0, band.rows, nearest, geom, placement.root, MISS)
    if centres[2, 0] + depth < band.near or nearest > band.far:
        return Patch()
    if depth * 5.0 > centres[2, 0]:
        nearest_corner = centres[2] - wp.vec4(wp.dot(placement.half, wp.abs(axes[2])))
        slopes = _exact_slopes(centres, spread(placement.half), axes, nearest_corner)
    else:
        slopes = _rough_slopes(centres, spread(core), rounding, axes, wp.vec4(nearest))
    if placement.kind == PLANE and nearest < 0.0:  # A floor is drawn first, so that it hides what lies beneath.
        nearest = -MISS
    if band.is_distorted:
        left, right = _lines_meeting(band.column_slopes, patch.right, slopes[0, 0], slopes[1, 0])
        top, bottom = _lines_meeting(band.row_slopes, patch.bottom, slopes[2, 0], slopes[3, 0])
        return Patch(left, right, top, bottom, nearest, geom, placement.root, MISS)
    ends = pixels_within(band, slopes, patch)
    return Patch(int(ends[0, 0]), int(ends[1, 0]), int(ends[2, 0]), int(ends[3, 0]), nearest, geom, patch.child, MISS)
