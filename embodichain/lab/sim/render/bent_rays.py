"""For the CPU's schedule: the rays of a band behind a distorted lens, and which of them may meet a box."""

import warp as wp

from embodichain.lab.sim.render.distortion import Coefficients, ray_through
from embodichain.lab.sim.render.lanes import LANES, Vectors, stage

wp.set_module_options({"enable_backward": False})

CELLS = 2**16
"""Along each side of the pinhole image that covers a band's rays. Boxes are projected into that."""

_NOTHING = wp.vec2(1e9, -1e9)


@wp.struct
class BentRays:
    """A band's rays for one sample of each pixel. A pinhole's is empty."""

    quads: wp.array2d[Vectors]  # X and Y at a Z of 1, then 1, or 0 where the lens brings no ray.
    columns: wp.array[wp.vec2]  # The least and the greatest X of each.
    rows: wp.array[wp.vec2]  # Likewise of Y.


@wp.struct
class BentLens:
    """A thread's `BentRays` for each sample, which it keeps while its bands are alike."""

    model: int
    coefficients: Coefficients
    quads: wp.array3d[Vectors]
    columns: wp.array2d[wp.vec2]
    rows: wp.array2d[wp.vec2]
    made_for: wp.array[wp.vec4]  # The corner and the step.


@wp.func
def _widened(span: wp.vec2, value: float) -> wp.vec2:
    return wp.vec2(wp.min(span[0], value), wp.max(span[1], value))


@stage
def bend_rays(lens: BentLens, sample: int, corner: wp.vec2, step: wp.vec2) -> BentRays:
    """The rays that the lens brings to the points `corner + (column, row) * step`."""
    bent = BentRays(lens.quads[sample], lens.columns[sample], lens.rows[sample])
    if lens.made_for[sample] == wp.vec4(*corner, *step):
        return bent
    lens.made_for[sample] = wp.vec4(*corner, *step)
    for column in range(bent.columns.shape[0]):
        bent.columns[column] = _NOTHING
    for row in range(bent.rows.shape[0]):
        bent.rows[row] = _NOTHING
        for column in range(bent.columns.shape[0]):
            seen = corner + wp.cw_mul(wp.vec2(float(column), float(row)), step)
            ray, quad = ray_through(lens.model, lens.coefficients, seen), bent.quads[row, column // LANES]
            for axis in range(3):
                quad[axis, column % LANES] = ray[axis]
            bent.quads[row, column // LANES] = quad
            if ray[2] > 0.0:
                bent.columns[column] = _widened(bent.columns[column], ray[0])
                bent.rows[row] = _widened(bent.rows[row], ray[1])
    return bent


@wp.func
def cells_over(spans: wp.array[wp.vec2]) -> tuple[float, float]:
    """Along one axis of the covering image: the slope of its first cell, and its cells for each unit of slope."""
    low, high = wp.float32(_NOTHING[0]), wp.float32(_NOTHING[1])
    for index in range(spans.shape[0]):
        low, high = wp.min(low, spans[index][0]), wp.max(high, spans[index][1])
    low = wp.where(low > high, 0.0, low - 0.1)
    return low, float(CELLS) / (wp.max(high - low, 0.0) + 0.1)


@wp.func
def lines_meeting(spans: wp.array[wp.vec2], count: int, corner: float, focal: float, cells: wp.vec2i) -> wp.vec2i:
    """The first and the end of the `count` columns or rows that have a ray within a run of cells."""
    low, high = corner + float(cells[0] - 2) / focal, corner + float(cells[1] + 1) / focal
    first, end = wp.int32(0), wp.int32(count)
    while first < end and (spans[first][1] < low or spans[first][0] > high):
        first += 1
    while first < end and (spans[end - 1][1] < low or spans[end - 1][0] > high):
        end -= 1
    return wp.vec2i(first, end)
