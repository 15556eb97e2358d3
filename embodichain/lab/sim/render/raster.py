"""A band of an image on the CPU: its pixels' rays, and the patches of them that may meet a box."""

import warp as wp

from embodichain.lab.sim.render.bent_rays import CELLS, BentRays, cells_over, lines_meeting
from embodichain.lab.sim.render.geometry import Geometry
from embodichain.lab.sim.render.lanes import (
    LANES,
    Vectors,
    along,
    if_less,
    lane_of,
    largest,
    spread,
    square_roots,
)
from embodichain.lab.sim.render.view import Placement, View

wp.set_module_options({"enable_backward": False})


@wp.struct
class Raster:
    """A band of an image. Pixel (row, column) of the band looks along `corner + (column, row) * step`, or is `bent`."""

    corner: wp.vec2
    step: wp.vec2
    focal: wp.vec2
    near: float
    far: float
    is_bent: bool
    bent: BentRays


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


@wp.func
def straight_ray(raster: Raster, row: int, column: int) -> wp.vec3:
    return wp.vec3(
        raster.corner[0] + float(column) * raster.step[0], raster.corner[1] + float(row) * raster.step[1], 1.0
    )


@wp.func
def ray_of(raster: Raster, row: int, column: int) -> wp.vec3:
    """A pixel's ray in the camera's frame."""
    if raster.is_bent:
        ray = lane_of(raster.bent.quads[row, column >> 2], column & 3)
        return wp.vec3(ray[0], ray[1], 1.0)
    return straight_ray(raster, row, column)


@wp.func
def rays_of(raster: Raster, row: int, quad: int) -> Vectors:
    """The rays of a row's pixels from `4 * quad` on."""
    if raster.is_bent:
        rays = raster.bent.quads[row, quad]
        return wp.matrix_from_rows(rays[0], rays[1], wp.vec4(1.0))
    columns = wp.vec4(float(quad * LANES)) + wp.vec4(0.0, 1.0, 2.0, 3.0)
    xs = wp.vec4(raster.corner[0]) + columns * raster.step[0]
    return wp.matrix_from_rows(xs, wp.vec4(straight_ray(raster, row, 0)[1]), wp.vec4(1.0))


@wp.func
def _sheared_reach(halves: Vectors, rounding: float, across: wp.vec3, forward: wp.vec3, slopes: wp.vec4) -> wp.vec4:
    """How far boxes extend from their centres along `across - slope * forward`."""
    reach = wp.vec4()
    if rounding > 0.0:
        reach = square_roots(wp.vec4(1.0) + wp.cw_mul(slopes, slopes)) * rounding
    for axis in range(3):
        reach += wp.cw_mul(halves[axis], wp.abs(wp.vec4(across[axis]) - slopes * forward[axis]))
    return reach


@wp.func
def _spans(
    offsets: Vectors,
    halves: Vectors,
    rounding: float,
    across: wp.vec3,
    forward: wp.vec3,
    corner: float,
    focal: float,
    first: int,
    end: int,
) -> tuple[wp.vec4i, wp.vec4i]:
    """Narrow the pixels `first` to `end` along one image axis to those of four boxes at `offsets` from the camera."""
    x, z = along(offsets, across), along(offsets, forward)
    nearest, least = z - along(halves, wp.abs(forward)) - wp.vec4(rounding), wp.abs(z) * 1e-4 + wp.vec4(1e-9)
    start, stop = wp.vec4(float(first)), wp.vec4(float(end))
    # Sheared so that a box's centre lies straight ahead, which keeps the bound tight off the axis.
    slopes = wp.cw_div(x, wp.max(z, least))
    radii = wp.cw_div(
        _sheared_reach(halves, rounding, across, forward, slopes), wp.max(nearest, least)
    ) * focal + wp.vec4(1e-3)
    centres = (slopes - wp.vec4(corner)) * focal + wp.vec4(1.0)
    low, high = centres - radii, centres + radii
    if largest(least - nearest) > 0.0:
        # A box beside or around the camera keeps all the pixels, unless it lies wholly to one side.
        lowest, highest = (start - wp.vec4(0.5)) / focal + wp.vec4(corner), stop / focal + wp.vec4(corner)
        before = x - wp.cw_mul(lowest, z) + _sheared_reach(halves, rounding, across, forward, lowest)
        after = x - wp.cw_mul(highest, z) - _sheared_reach(halves, rounding, across, forward, highest)
        low = if_less(nearest, least, start, low)
        high = if_less(nearest, least, if_less(wp.min(before, -after), wp.vec4(), start, stop), high)
    return wp.vec4i(wp.min(wp.max(low, start), stop)), wp.vec4i(wp.min(wp.max(high, start), stop))


@wp.func
def push_boxes(
    raster: Raster,
    placement: Placement,
    centres: Vectors,
    halves: Vectors,
    rounding: float,
    children: wp.vec4i,
    count: int,
    within: Patch,
    patches: wp.array[Patch],
    floor: int,
    top: int,
) -> int:
    """Insert the patches of `count` boxes in the geom's frame into `patches[floor:top]`, which has its nearest last."""
    axes, offsets = wp.transpose(placement.rotation), centres - spread(placement.origin)
    z, depths = along(offsets, axes[2]), along(halves, wp.abs(axes[2])) + wp.vec4(rounding)
    lefts, rights = _spans(
        offsets, halves, rounding, axes[0], axes[2], raster.corner[0], raster.focal[0], within.left, within.right
    )
    tops, bottoms = _spans(
        offsets, halves, rounding, axes[1], axes[2], raster.corner[1], raster.focal[1], within.top, within.bottom
    )
    nearest = z - depths
    in_range = wp.min(wp.min(z + depths - wp.vec4(raster.near), wp.vec4(raster.far) - nearest), halves[0])
    for lane in range(LANES):
        if (
            lane < count
            and wp.min(rights[lane] - lefts[lane], bottoms[lane] - tops[lane]) > 0
            and in_range[lane] >= 0.0
        ):
            slot = wp.int32(top)
            while slot > floor and patches[slot - 1].distance < nearest[lane]:
                patches[slot] = patches[slot - 1]
                slot -= 1
            patches[slot] = Patch(
                lefts[lane], rights[lane], tops[lane], bottoms[lane], nearest[lane], within.geom, children[lane]
            )
            top += 1
    return top


@wp.func
def push_geoms(
    geometry: Geometry, view: View, raster: Raster, size: wp.vec2i, least_alpha: float, patches: wp.array[Patch]
) -> int:
    """Fill `patches` with those of the geoms in a band of `size` columns and rows. Returns their number."""
    flat, cells, top = raster, wp.where(raster.is_bent, wp.vec2i(CELLS), size), wp.int32(0)
    if raster.is_bent:
        left, across = cells_over(raster.bent.columns)
        above, down = cells_over(raster.bent.rows)
        flat = Raster(
            wp.vec2(left, above), wp.vec2(), wp.vec2(across, down), raster.near, raster.far, False, BentRays()
        )
    for geom in range(geometry.shapes.shape[0]):
        shape = geometry.shapes[geom]
        whole = Patch(0, cells[0], 0, cells[1], 0.0, geom, -1)
        box, half, root = spread(shape.centre), spread(shape.core), wp.vec4i(shape.root)
        if geometry.surfaces[geom].alpha >= least_alpha:
            top = push_boxes(flat, view.placements[geom], box, half, shape.rounding, root, 1, whole, patches, 0, top)
    for index in range(wp.where(raster.is_bent, top, 0)):
        own = patches[index]
        xs = lines_meeting(raster.bent.columns, size[0], flat.corner[0], flat.focal[0], wp.vec2i(own.left, own.right))
        ys = lines_meeting(raster.bent.rows, size[1], flat.corner[1], flat.focal[1], wp.vec2i(own.top, own.bottom))
        patches[index] = Patch(xs[0], xs[1], ys[0], ys[1], own.distance, own.geom, own.child)
    return top
