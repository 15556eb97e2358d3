"""A band of an image, and its pixels' rays. Pixels are numbered row by row, and rows are padded to whole quads."""

import warp as wp

from embodichain.lab.sim.render.cpu.streams import Hits
from embodichain.lab.sim.render.lanes import (
    LANES,
    MISS,
    Vectors,
    lane_numbers,
    square_roots,
    stage,
    unchecked,
)
from embodichain.lab.sim.render.lens import PINHOLE, ray_through
from embodichain.lab.sim.render.views import Job

wp.set_module_options({"enable_backward": False})


@wp.struct
class Band:
    """Through a pinhole, pixel (row, column) looks along `corner + (column, row) * step` at a Z of 1."""

    corner: wp.vec2
    step: wp.vec2
    focal: wp.vec2
    near: float
    far: float
    first_row: int
    rows: int
    quads: int  # In a row.
    longest: float  # No ray is longer.
    is_distorted: wp.bool
    rays: wp.array[Vectors]  # X, Y, and 1 over the length. All are 0 where the lens brings no ray.
    column_slopes: wp.array[wp.vec2]  # If it is distorted, the least and the greatest X of each column.
    row_slopes: wp.array[wp.vec2]  # Likewise of Y.
    hits: Hits


@wp.struct
class RayCache:
    """A thread's rays for each sample, which it keeps while its bands are alike."""

    rays: wp.array2d[Vectors]
    column_slopes: wp.array2d[wp.vec2]
    row_slopes: wp.array2d[wp.vec2]
    made_for: wp.array[wp.vec4]  # The corner and the step.


@wp.struct
class Patch:
    """The pixels whose rays may meet a box: columns `left` to `right`, rows `top` to `bottom`, ends excluded."""

    left: int
    right: int
    top: int
    bottom: int
    distance: float  # The box's least depth.
    geom: int
    child: int
    triangles: float


@wp.func
def _widened(span: wp.vec2, value: float) -> wp.vec2:
    return wp.vec2(wp.min(span[0], value), wp.max(span[1], value))


@wp.func
def _with_length(xs: wp.vec4, ys: wp.vec4, exists: wp.vec4) -> Vectors:
    lengths = square_roots(wp.cw_mul(xs, xs) + wp.cw_mul(ys, ys) + wp.vec4(1.0))
    return wp.matrix_from_rows(xs, ys, wp.cw_div(exists, lengths))


@stage
def _fill_rays(job: wp.ref[Job], band: Band) -> None:
    rays = unchecked(band.rays)
    for column in range(wp.where(band.is_distorted, band.quads * LANES, 0)):
        band.column_slopes[column] = wp.vec2(MISS, -MISS)
    for row in range(band.row_slopes.shape[0]):
        y, quad = band.corner[1] + float(row) * band.step[1], wp.int32(0)
        band.row_slopes[row] = wp.vec2(MISS, -MISS)
        while quad < band.quads:
            xs = wp.vec4(band.corner[0]) + (lane_numbers() + wp.vec4(float(quad * LANES))) * band.step[0]
            own, lane = wp.matrix_from_rows(xs, wp.vec4(y), wp.vec4(1.0)), wp.int32(0)
            while band.is_distorted and lane < LANES:
                ray = ray_through(job.lens_model, job.coefficients, wp.vec2(xs[lane], y))
                for axis in range(3):
                    own[axis, lane] = ray[axis]
                if ray[2] > 0.0:
                    band.column_slopes[quad * LANES + lane] = _widened(band.column_slopes[quad * LANES + lane], ray[0])
                    band.row_slopes[row] = _widened(band.row_slopes[row], ray[1])
                lane += 1
            rays[row * band.quads + quad] = _with_length(own[0], own[1], own[2])
            quad += 1


@wp.func
def band_of(job: wp.ref[Job], cache: RayCache, hits: Hits, work: wp.vec3i, sample: int, offset: wp.vec2) -> Band:
    """`work` is an env, a first row and a number of rows. `offset` is the sample's place in its pixel."""
    lens, band = job.intrinsics[work[0]], Band()
    band.focal = wp.vec2(lens[0], lens[1])
    band.step = wp.cw_div(wp.vec2(1.0), band.focal)
    band.corner = wp.cw_mul(offset + wp.vec2(-lens[2], float(work[1]) - lens[3]), band.step)
    band.near = job.near
    band.far = job.far
    band.first_row = work[1]
    band.rows = work[2]
    band.quads = (job.width + 3) >> 2
    opposite = band.corner + wp.cw_mul(wp.vec2(float(job.width), float(work[2])), band.step)
    band.longest = wp.length(wp.vec3(*wp.max(wp.abs(band.corner), wp.abs(opposite)), 1.0))
    band.is_distorted = job.lens_model != PINHOLE
    band.rays = cache.rays[sample]
    band.column_slopes = cache.column_slopes[sample]
    band.row_slopes = cache.row_slopes[sample]
    band.hits = hits
    if wp.max(wp.abs(cache.made_for[sample] - wp.vec4(*band.corner, *band.step))) > 0.0:
        cache.made_for[sample] = wp.vec4(*band.corner, *band.step)
        _fill_rays(job, band)
    return band


@wp.func
def directions_in(rotation: wp.mat33, rays: Vectors) -> Vectors:
    """An entry of `Band.rays` in a geom's frame."""
    return wp.matrix_from_rows(
        rays[0] * rotation[0, 0] + (rays[1] * rotation[0, 1] + wp.vec4(rotation[0, 2])),
        rays[0] * rotation[1, 0] + (rays[1] * rotation[1, 1] + wp.vec4(rotation[1, 2])),
        rays[0] * rotation[2, 0] + (rays[1] * rotation[2, 1] + wp.vec4(rotation[2, 2])),
    )


@wp.func
def ray_of(band: Band, pixel: int) -> wp.vec3:
    """One pixel's ray."""
    values, at = wp.array(ptr=band.rays.ptr, shape=(0,), dtype=float), (pixel >> 2) * wp.static(3 * LANES) + (pixel & 3)
    return wp.vec3(values[at], values[at + LANES], 1.0)
