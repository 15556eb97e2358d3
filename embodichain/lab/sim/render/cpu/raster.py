"""Scan conversion of four triangles at a time, one in each lane.

A triangle's edges are taken as planes through the camera, so one that reaches behind the camera needs no clipping.
"""

from typing import Any

import warp as wp

from embodichain.lab.sim.render.cpu.bands import Band, Patch
from embodichain.lab.sim.render.cpu.projection import IN_FRONT, pixels_within
from embodichain.lab.sim.render.geometry.bvh import Leaf
from embodichain.lab.sim.render.lanes import (
    LANES,
    MISS,
    Vectors,
    crosses,
    dots,
    floors,
    if_less,
    lane_numbers,
    largest,
    quads_from,
    reciprocals,
    scaled,
    signs,
    spread,
    turned,
    unchecked,
)
from embodichain.lab.sim.render.placement import Placement

wp.set_module_options({"enable_backward": False})

_Runs: Any = wp.types.matrix((4, LANES), float)


@wp.struct
class Spans:
    """The runs of pixels that four triangles cover in each of their rows."""

    runs: wp.array[_Runs]  # The first pixel, how many follow it, 1 / depth there, and its change with each.
    filled: wp.array[int]  # Where those that are not empty start in `runs`, counted in floats.


@wp.func
def _on_pixels(band: Band, planes: Vectors, tops: wp.vec4) -> Vectors:
    """Linear functions of a ray, as their change with each column and with each row, and their value at (0, top)."""
    across, down = planes[0] * band.step[0], planes[1] * band.step[1]
    first = planes[0] * band.corner[0] + planes[1] * band.corner[1] + planes[2]
    return wp.matrix_from_rows(across, down, first + wp.cw_mul(down, tops))


@wp.func
def _bounding(band: Band, planes: Vectors, tolerance: wp.vec4, tops: wp.vec4) -> wp.mat44:
    """Where rows enter the inner side of planes: the column in the top row and its change; then where they leave it."""
    own = _on_pixels(band, planes, tops)
    inverse, zero = -reciprocals(own[0]), wp.vec4()
    column, change = wp.cw_mul(own[2] + tolerance, inverse), wp.cw_mul(own[1], inverse)
    return wp.matrix_from_rows(
        if_less(inverse, zero, column, wp.vec4(-MISS)),
        if_less(inverse, zero, change, zero),
        if_less(inverse, zero, wp.vec4(MISS), column),
        if_less(inverse, zero, zero, change),
    )


@wp.func
def _extremes(a: Vectors, b: Vectors, c: Vectors) -> wp.mat44:
    """The least and greatest X slopes, and then Y slopes, of triangles. One that is not all in front has no bounds."""
    front, bounds = wp.vec4(IN_FRONT), wp.mat44()
    of_a, of_b = (
        scaled(a, wp.cw_div(wp.vec4(1.0), wp.max(a[2], front))),
        scaled(b, wp.cw_div(wp.vec4(1.0), wp.max(b[2], front))),
    )
    of_c, nearest = scaled(c, wp.cw_div(wp.vec4(1.0), wp.max(c[2], front))), wp.min(wp.min(a[2], b[2]), c[2])
    for axis in range(2):
        bounds[2 * axis] = if_less(nearest, front, wp.vec4(-1e12), wp.min(wp.min(of_a[axis], of_b[axis]), of_c[axis]))
        bounds[2 * axis + 1] = if_less(
            nearest, front, wp.vec4(1e12), wp.max(wp.max(of_a[axis], of_b[axis]), of_c[axis])
        )
    return bounds


@wp.func
def draw_leaf(band: Band, placement: Placement, leaf: Leaf, index: int, patch: Patch, spans: Spans) -> None:
    """Lay the triangles of leaf number `index` over the band's hits, within a patch."""
    axes, own_corner, own_normal = (
        wp.transpose(placement.rotation),
        leaf.corner - spread(placement.origin),
        crosses(leaf.first, leaf.second),
    )
    offset, corner = dots(own_normal, own_corner), turned(axes, own_corner)
    first, second = turned(axes, leaf.first), turned(axes, leaf.second)
    ends = pixels_within(band, _extremes(corner, corner + first, corner + second), patch)
    tolerance = wp.abs(leaf.size) * (placement.slack * band.longest * 1.5)
    farthest = corner[2] + wp.max(wp.max(first[2], second[2]), wp.vec4())
    is_shown = wp.min(wp.max(-offset, leaf.size - wp.vec4(placement.backs)), farthest - wp.vec4(band.near))
    is_edge_on = wp.abs(offset) - wp.cw_mul(tolerance, farthest)
    heights = if_less(wp.vec4(), wp.min(wp.min(is_shown, is_edge_on), ends[1] - ends[0]), ends[3] - ends[2], wp.vec4())
    rows = largest(heights)
    if rows <= 0.0:
        return

    sides = signs(offset)
    corner, normal = scaled(corner, sides), scaled(turned(axes, own_normal), sides)
    of_u, of_v = crosses(second, corner), crosses(corner, first)
    u, v = _bounding(band, of_u, tolerance, ends[2]), _bounding(band, of_v, tolerance, ends[2])
    w = _bounding(band, normal - of_u - of_v, tolerance, ends[2])
    nearness = _on_pixels(
        band, scaled(normal, wp.cw_div(wp.vec4(1.0), wp.max(wp.abs(offset), wp.vec4(1e-30)))), ends[2]
    )
    runs, filled = unchecked(spans.runs), unchecked(spans.filled)
    row, count, at, width = wp.float32(0.0), wp.int32(0), wp.int32(0), float(band.quads * LANES)
    while row < rows:
        lefts = -floors(-wp.max(wp.max(u[0] + u[1] * row, v[0] + v[1] * row), wp.max(w[0] + w[1] * row, ends[0])))
        rights = wp.min(wp.min(u[2] + u[3] * row, v[2] + v[3] * row), wp.min(w[2] + w[3] * row, ends[1] - wp.vec4(1.0)))
        more = if_less(wp.vec4(row), heights, rights - lefts, wp.vec4(-1.0))
        at_left = nearness[2] + nearness[1] * row + wp.cw_mul(nearness[0], lefts)
        runs[at] = wp.matrix_from_rows((ends[2] + wp.vec4(row)) * width + lefts, more, at_left, nearness[0])
        for lane in range(LANES):
            filled[count] = at * wp.static(4 * LANES) + lane
            count += int(more[lane] >= 0.0)
        row += 1.0
        at += 1

    values, geom = wp.array(ptr=spans.runs.ptr, shape=(0,), dtype=float), wp.vec4(float(patch.geom))
    while count > 0:
        count -= 1
        run = filled[count]
        pixel, last, change = int(values[run]), values[run + LANES], values[run + 3 * LANES]
        face = wp.vec4(wp.cast((index * LANES + (run & 3)) * 2 + int(offset[run & 3] > 0.0), wp.float32))
        distances, geoms = quads_from(band.hits.distances, pixel), quads_from(band.hits.geoms, pixel)
        faces, start = quads_from(band.hits.faces, pixel), wp.vec4(values[run + 2 * LANES])
        quad, steps, end = wp.int32(0), lane_numbers(), int(last) >> 2
        while quad <= end:
            known, ts = distances[quad], wp.cw_div(wp.vec4(1.0), wp.max(start + steps * change, wp.vec4(1e-30)))
            ts = if_less(wp.min(wp.vec4(last) - steps, ts - wp.vec4(band.near)), wp.vec4(), known, ts)
            geoms[quad] = if_less(ts, known, geom, geoms[quad])
            faces[quad] = if_less(ts, known, face, faces[quad])
            distances[quad] = wp.min(ts, known)
            steps += wp.vec4(float(LANES))
            quad += 1


@wp.func
def box_faces(placement: Placement, half: int) -> Leaf:
    """The first or the second half of each of the three faces of a box that may face the camera."""
    corner, first, second, turn = Vectors(), Vectors(), Vectors(), float(1 - 2 * half)
    for axis in range(3):
        side, one, other = wp.sign(placement.origin[axis]), (axis + 1) % 3, (axis + 2) % 3
        corner[axis, axis] = side * placement.size[axis]
        corner[one, axis] = -turn * placement.size[one]
        corner[other, axis] = -turn * side * placement.size[other]
        first[one, axis] = -2.0 * corner[one, axis]
        second[other, axis] = -2.0 * corner[other, axis]
    size = placement.size
    return Leaf(corner, first, second, wp.vec4(size[1] + size[2], size[0] + size[2], size[0] + size[1], 0.0) * -2.0)
