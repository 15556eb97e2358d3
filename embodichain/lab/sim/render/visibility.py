"""The CPU's way to find what each pixel sees: go through the geoms, and cast rays only where each one shows.

A mesh's hierarchy is walked once for the whole image, projecting its boxes, until a box covers so
few pixels that each does better with a ray of its own. Near boxes come first, and hide far ones.
"""

import warp as wp

from embodichain.lab.sim.render.geometry import PLANE, Geometry, Shape
from embodichain.lab.sim.render.lanes import (
    LANES,
    Vectors,
    along,
    if_less,
    largest,
    spread,
    square_roots,
    stage,
    turned,
)
from embodichain.lab.sim.render.primitives import primitive_distances
from embodichain.lab.sim.render.triangles import facets_from, mesh_distance, nearest_facet
from embodichain.lab.sim.render.view import Placement, View

wp.set_module_options({"enable_backward": False})

_FEW_PIXELS = 20


@wp.struct
class Raster:
    """A band of an image. Pixel (row, column) of the band looks along `corner + (column, row) * step`."""

    corner: wp.vec2
    step: wp.vec2
    focal: wp.vec2
    near: float
    far: float


@wp.struct
class Hits:
    """What each pixel of a band has met so far. Rows are padded to whole quads, and `quad_*` are views of those."""

    distances: wp.array2d[float]
    geoms: wp.array2d[float]  # -1 for none. As floats, they are selected by the same instructions as distances.
    triangles: wp.array2d[int]
    quad_distances: wp.array2d[wp.vec4]
    quad_geoms: wp.array2d[wp.vec4]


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
def ray_of(raster: Raster, row: int, column: int) -> wp.vec3:
    """A pixel's ray in the camera's frame."""
    return wp.vec3(
        raster.corner[0] + float(column) * raster.step[0], raster.corner[1] + float(row) * raster.step[1], 1.0
    )


@wp.func
def rays_of(raster: Raster, row: int, quad: int) -> Vectors:
    """The rays of a row's pixels from `4 * quad` on."""
    columns = wp.vec4(float(quad * LANES)) + wp.vec4(0.0, 1.0, 2.0, 3.0)
    xs = wp.vec4(raster.corner[0]) + columns * raster.step[0]
    return wp.matrix_from_rows(xs, wp.vec4(ray_of(raster, row, 0)[1]), wp.vec4(1.0))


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
def _push_boxes(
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
def _is_hidden(hits: Hits, patch: Patch) -> bool:
    for row in range(patch.top, patch.bottom):
        column = wp.int32(patch.left)
        while column < patch.right:
            if hits.distances[row, column] > patch.distance:
                return False
            column += 1
    return True


@wp.func
def _draw_primitive(raster: Raster, placement: Placement, kind: int, shape: Shape, patch: Patch, hits: Hits) -> None:
    origins = spread(placement.origin)
    stride = spread(placement.rotation * wp.vec3(raster.step[0] * float(LANES), 0.0, 0.0))
    for row in range(patch.top, patch.bottom):
        distances, geoms = hits.quad_distances[row], hits.quad_geoms[row]
        start = turned(placement.rotation, rays_of(raster, row, 0))
        quad = wp.int32(patch.left >> 2)
        while quad < (patch.right + 3) >> 2:
            known = distances[quad]
            ts = primitive_distances(kind, shape.size, origins, start + stride * float(quad))
            ts = if_less(ts, wp.vec4(raster.near), known, ts)
            geoms[quad] = if_less(ts, known, wp.vec4(float(patch.geom)), geoms[quad])
            distances[quad] = wp.min(ts, known)
            quad += 1


@wp.func
def _record(hits: Hits, row: int, column: int, distance: float, geom: int, triangle: int) -> None:
    hits.distances[row, column] = distance
    hits.geoms[row, column] = float(geom)
    hits.triangles[row, column] = triangle


@wp.func
def _draw_leaf(geometry: Geometry, raster: Raster, placement: Placement, patch: Patch, hits: Hits) -> None:
    leaf = -1 - patch.child
    facets = facets_from(geometry.leaves[leaf], placement.origin)
    for row in range(patch.top, patch.bottom):
        column = wp.int32(patch.left)
        while column < patch.right:
            known = hits.distances[row, column]
            if known > patch.distance:
                t, lane = nearest_facet(facets, placement.rotation * ray_of(raster, row, column), raster.near, known)
                if lane >= 0:
                    _record(hits, row, column, t, patch.geom, leaf * LANES + lane)
            column += 1


@wp.func
def _draw_subtree(
    geometry: Geometry, view: View, raster: Raster, placement: Placement, patch: Patch, hits: Hits
) -> None:
    for row in range(patch.top, patch.bottom):
        column = wp.int32(patch.left)
        while column < patch.right:
            known = hits.distances[row, column]
            if known > patch.distance:
                direction = placement.rotation * ray_of(raster, row, column)
                t, triangle = mesh_distance(
                    geometry.nodes,
                    geometry.leaves,
                    patch.child,
                    placement.origin,
                    direction,
                    raster.near,
                    known,
                    view.stack,
                )
                if triangle >= 0:
                    _record(hits, row, column, t, patch.geom, triangle)
            column += 1


@stage
def find_hits(
    geometry: Geometry,
    view: View,
    raster: Raster,
    rows: int,
    least_alpha: float,
    patches: wp.array[Patch],
    shown: wp.array[Patch],
    hits: Hits,
) -> int:
    """Fill the first `rows` of `hits`, from the geoms of at least that alpha.

    `patches` is room to work in. Returns how many geoms may show, whose patches are left in `shown`.
    """
    for row in range(rows):
        quad = wp.int32(0)
        while quad < hits.quad_geoms.shape[1]:
            hits.quad_distances[row, quad] = wp.vec4(raster.far)
            hits.quad_geoms[row, quad] = wp.vec4(-1.0)
            quad += 1
    top = wp.int32(0)
    for geom in range(geometry.shapes.shape[0]):
        shape = geometry.shapes[geom]
        whole = Patch(0, hits.geoms.shape[1], 0, rows, 0.0, geom, -1)
        box, half, root = spread(shape.centre), spread(shape.core), wp.vec4i(shape.root)
        if geometry.surfaces[geom].alpha >= least_alpha:
            top = _push_boxes(raster, view.placements[geom], box, half, shape.rounding, root, 1, whole, patches, 0, top)
    shown_count = wp.int32(top)
    for index in range(top):
        shown[index] = patches[index]
    while top > 0:
        top -= 1
        patch = patches[top]
        placement = view.placements[patch.geom]
        if _is_hidden(hits, patch):
            continue
        shape = geometry.shapes[patch.geom]
        if shape.kind == PLANE:  # Named as a constant, the commonest kind gets a loop of its own.
            _draw_primitive(raster, placement, PLANE, shape, patch, hits)
        elif shape.root < 0:
            _draw_primitive(raster, placement, shape.kind, shape, patch, hits)
        elif patch.child < 0:
            _draw_leaf(geometry, raster, placement, patch, hits)
        elif (patch.right - patch.left) * (patch.bottom - patch.top) <= _FEW_PIXELS:
            _draw_subtree(geometry, view, raster, placement, patch, hits)
        else:
            node = geometry.nodes[patch.child]
            top = _push_boxes(
                raster, placement, node.centre, node.half, 0.0, node.child, LANES, patch, patches, top, top
            )
    return shown_count
