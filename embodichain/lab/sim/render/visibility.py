"""The CPU's way to find what each pixel sees: go through the geoms, and cast rays only where each one shows.

A mesh's hierarchy is walked once for the whole image, projecting its boxes, until a box covers so
few pixels that each does better with a ray of its own. Near boxes come first, and hide far ones.
"""

import warp as wp

from embodichain.lab.sim.render.bvh import WIDTH
from embodichain.lab.sim.render.geometry import Geometry, Shape
from embodichain.lab.sim.render.primitives import primitive_distance
from embodichain.lab.sim.render.triangles import facets_from, mesh_distance, nearest_facet
from embodichain.lab.sim.render.view import Hit, Placement, View

wp.set_module_options({"enable_backward": False})

_FEW_PIXELS = 9


@wp.struct
class Raster:
    """A band of an image. Pixel (row, column) of the band looks along `corner + (column, row) * step`."""

    corner: wp.vec2
    step: wp.vec2
    focal: wp.vec2
    near: float
    far: float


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
def _reach(half: wp.vec3, axis: wp.vec3) -> float:
    return wp.dot(half, wp.abs(axis))


@wp.func
def _span(
    offset: wp.vec3, half: wp.vec3, across: wp.vec3, forward: wp.vec3, corner: float, focal: float, first: int, end: int
) -> tuple[int, int]:
    """Narrow the pixels `first` to `end` along one image axis to those of a box at `offset` from the camera."""
    x, z = wp.dot(offset, across), wp.dot(offset, forward)
    depth = _reach(half, forward)
    if z - depth > 1e-4 * z:
        # Sheared so that the box's centre lies straight ahead, which keeps the bound tight off the axis.
        slope = x / z
        radius = _reach(half, across - forward * slope) / (z - depth) * focal + 1e-3
        centre = (slope - corner) * focal
        low, high = wp.max(centre - radius, float(first)), wp.min(centre + radius + 1.0, float(end))
        return int(wp.ceil(wp.min(low, float(end)))), int(wp.max(high, 0.0))
    # The box is beside or around the camera: it keeps all the pixels, unless it lies wholly to one side.
    lowest, highest = corner + (float(first) - 0.5) / focal, corner + float(end) / focal
    is_before = x - lowest * z + _reach(half, across - forward * lowest) < 0.0
    is_after = x - highest * z - _reach(half, across - forward * highest) > 0.0
    return first, wp.where(is_before or is_after, first, end)


@wp.func
def _projected(raster: Raster, placement: Placement, centre: wp.vec3, half: wp.vec3, within: Patch) -> Patch:
    """The part of a patch that a box in the geom's frame covers."""
    axes, offset = wp.transpose(placement.rotation), centre - placement.origin
    z, depth = wp.dot(offset, axes[2]), _reach(half, axes[2])
    left, right = _span(offset, half, axes[0], axes[2], raster.corner[0], raster.focal[0], within.left, within.right)
    top, bottom = _span(offset, half, axes[1], axes[2], raster.corner[1], raster.focal[1], within.top, within.bottom)
    if half[0] < 0.0 or z + depth < raster.near or z - depth > raster.far or top >= bottom:
        right = left
    return Patch(left, right, top, bottom, z - depth, within.geom, within.child)


@wp.func
def _push(patches: wp.array[Patch], bottom: int, top: int, patch: Patch) -> int:
    """Insert a patch, unless it is empty, into `patches[bottom:top]`, which has its nearest last; returns the end."""
    if patch.left >= patch.right:
        return top
    slot = top
    while slot > bottom and patches[slot - 1].distance < patch.distance:
        patches[slot] = patches[slot - 1]
        slot -= 1
    patches[slot] = patch
    return top + 1


@wp.func
def _is_hidden(hits: wp.array2d[Hit], patch: Patch) -> bool:
    for row in range(patch.top, patch.bottom):
        for column in range(patch.left, patch.right):
            if hits[row, column].distance > patch.distance:
                return False
    return True


@wp.func
def _draw_primitive(raster: Raster, placement: Placement, shape: Shape, patch: Patch, hits: wp.array2d[Hit]) -> None:
    for row in range(patch.top, patch.bottom):
        for column in range(patch.left, patch.right):
            known = hits[row, column].distance
            if known > patch.distance:
                direction = placement.rotation * ray_of(raster, row, column)
                t = primitive_distance(shape.kind, shape.size, placement.origin, direction)
                if t < known and t >= raster.near:
                    hits[row, column] = Hit(t, patch.geom, -1)


@wp.func
def _draw_leaf(geometry: Geometry, raster: Raster, placement: Placement, patch: Patch, hits: wp.array2d[Hit]) -> None:
    leaf = -1 - patch.child
    facets = facets_from(geometry.leaves[leaf], placement.origin)
    for row in range(patch.top, patch.bottom):
        for column in range(patch.left, patch.right):
            known = hits[row, column].distance
            if known > patch.distance:
                t, lane = nearest_facet(facets, placement.rotation * ray_of(raster, row, column), raster.near, known)
                if lane >= 0:
                    hits[row, column] = Hit(t, patch.geom, leaf * WIDTH + lane)


@wp.func
def _draw_subtree(geometry: Geometry, view: View, raster: Raster, patch: Patch, hits: wp.array2d[Hit]) -> None:
    placement = view.placements[patch.geom]
    for row in range(patch.top, patch.bottom):
        for column in range(patch.left, patch.right):
            known = hits[row, column].distance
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
                    hits[row, column] = Hit(t, patch.geom, triangle)


@wp.func
def find_hits(
    geometry: Geometry, view: View, raster: Raster, rows: int, patches: wp.array[Patch], hits: wp.array2d[Hit]
) -> None:
    """Fill the first `rows` of `hits`. `patches` is room for the geoms, and for a walk through one hierarchy."""
    for row in range(rows):
        for column in range(hits.shape[1]):
            hits[row, column] = Hit(raster.far, -1, -1)
    top = wp.int32(0)
    for geom in range(geometry.shapes.shape[0]):
        shape = geometry.shapes[geom]
        whole = Patch(0, hits.shape[1], 0, rows, 0.0, geom, shape.root)
        top = _push(patches, 0, top, _projected(raster, view.placements[geom], shape.centre, shape.half, whole))
    while top > 0:
        top -= 1
        patch = patches[top]
        placement = view.placements[patch.geom]
        if geometry.shapes[patch.geom].root < 0:
            _draw_primitive(raster, placement, geometry.shapes[patch.geom], patch, hits)
        elif _is_hidden(hits, patch):
            continue
        elif patch.child < 0:
            _draw_leaf(geometry, raster, placement, patch, hits)
        elif (patch.right - patch.left) * (patch.bottom - patch.top) <= _FEW_PIXELS:
            _draw_subtree(geometry, view, raster, patch, hits)
        else:
            node, bottom = geometry.nodes[patch.child], top
            centres, halves = wp.transpose(node.centre), wp.transpose(node.half)
            for lane in range(WIDTH):
                patch.child = node.child[lane]
                top = _push(patches, bottom, top, _projected(raster, placement, centres[lane], halves[lane], patch))
