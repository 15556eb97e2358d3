"""Rays against a height field, by walking its grid. Points are (column, row, height), in cells and metres."""

import warp as wp

from embodichain.lab.sim.render.geometry.shapes import BLOCK, Grid
from embodichain.lab.sim.render.lanes import (
    LANES,
    MISS,
    NOT_NEGATIVE,
    Vectors,
    clamped,
    floors,
    if_less,
    reciprocals,
    spread,
    unchecked,
)

wp.set_module_options({"enable_backward": False})


@wp.func
def _cell_of(grid: Grid, point: wp.vec3) -> wp.vec2i:
    return wp.vec2i(wp.clamp(int(point[0]), 0, grid.columns - 2), wp.clamp(int(point[1]), 0, grid.rows - 2))


@wp.func
def clearances(heights: wp.array[float], grid: Grid, points: Vectors) -> wp.vec4:
    """How far points are above the surface, whose cells are split as MuJoCo collides with them."""
    columns = floors(clamped(points[0], 0.0, float(grid.columns - 2)))
    rows = floors(clamped(points[1], 0.0, float(grid.rows - 2)))
    u, v, samples = points[0] - columns, points[1] - rows, unchecked(heights)
    near, far, right, left = wp.vec4(), wp.vec4(), wp.vec4(), wp.vec4()
    for lane in range(LANES):
        at = grid.first + int(rows[lane]) * grid.columns + int(columns[lane])
        near[lane] = samples[at]
        right[lane] = samples[at + 1]
        left[lane] = samples[at + grid.columns]
        far[lane] = samples[at + grid.columns + 1]
    side = if_less(v, u, right, left)
    return points[2] - (near + wp.cw_mul(side - near, wp.max(u, v)) + wp.cw_mul(far - side, wp.min(u, v)))


@wp.func
def clearance(heights: wp.array[float], grid: Grid, point: wp.vec3) -> float:
    return clearances(heights, grid, spread(point))[0]


@wp.func
def _next_line(place: float, inverse: float) -> float:
    """The ray's length to the next whole `place`. One that it has all but reached counts as passed."""
    ahead = wp.where(inverse > 0.0, place, -place)
    return (wp.floor(ahead + 1.001) - ahead) * wp.abs(inverse)


@wp.func
def walk(heights: wp.array[float], grid: Grid, start: wp.vec3, direction: wp.vec3, length: float) -> float:
    """The first t within `length` at which `start + t * direction` passes into the surface from above, or MISS."""
    inverse = reciprocals(wp.vec4(direction[0], direction[1], direction[0] - direction[1], direction[2]))
    t = wp.float32(0.0)
    while t < length:
        point = start + direction * t
        cell = _cell_of(grid, point)
        across, along = cell[0] // BLOCK, cell[1] // BLOCK
        room = point[2] - heights[(grid.first_maximum + along * grid.blocks + across) & NOT_NEGATIVE]
        if room > 1e-3:  # Down to the block's maximum, or on to half a cell past its side, which that covers too.
            middle = wp.vec2(float(across) + 0.5, float(along) + 0.5) * float(BLOCK)
            step = wp.where(direction[2] < 0.0, (5e-4 - room) * inverse[3], MISS)
            for axis in range(2):
                side = (middle[axis] - point[axis]) * inverse[axis] + (0.5 * float(BLOCK + 1)) * wp.abs(inverse[axis])
                step = wp.min(step, side)
            t += wp.max(step, 1e-6 * t + 1e-6)
        else:  # Up to the next edge of a triangle, the clearance is linear.
            step = wp.min(_next_line(point[0], inverse[0]), _next_line(point[1], inverse[1]))
            step = wp.min(step, _next_line(point[0] - point[1], inverse[2]))
            end = wp.min(t + wp.max(step, 1e-6 * t), length)
            before, after = clearance(heights, grid, point), clearance(heights, grid, start + direction * end)
            if before > 0.0 and after <= 0.0:
                return t + (end - t) * before / (before - after)
            t = end
    return MISS
