"""The CPU's way to find what each pixel sees: go through the geoms, and cast rays only where each one shows.

A mesh's hierarchy is walked once for the whole image, projecting its boxes, until a box covers so
few pixels that each does better with a ray of its own. Near boxes come first, and hide far ones.
"""

import warp as wp

from embodichain.lab.sim.render.geometry import PLANE, Geometry, Shape
from embodichain.lab.sim.render.lanes import (
    LANES,
    if_less,
    spread,
    stage,
    turned,
)
from embodichain.lab.sim.render.primitives import primitive_distances
from embodichain.lab.sim.render.raster import Patch, Raster, push_boxes, push_geoms, ray_of, rays_of, straight_ray
from embodichain.lab.sim.render.triangles import facets_from, mesh_distance, nearest_facet
from embodichain.lab.sim.render.view import Placement, View

wp.set_module_options({"enable_backward": False})

_FEW_PIXELS = 20


@wp.struct
class Hits:
    """What each pixel of a band has met so far. Rows are padded to whole quads, and `quad_*` are views of those."""

    distances: wp.array2d[float]
    geoms: wp.array2d[float]  # -1 for none. As floats, they are selected by the same instructions as distances.
    triangles: wp.array2d[int]
    quad_distances: wp.array2d[wp.vec4]
    quad_geoms: wp.array2d[wp.vec4]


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
            ways = start + stride * float(quad)
            if raster.is_bent:
                ways = turned(placement.rotation, rays_of(raster, row, quad))
            ts = primitive_distances(kind, shape.size, origins, ways)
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
                direction = placement.rotation * straight_ray(raster, row, column)
                t, lane = nearest_facet(facets, direction, raster.near, known)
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
            fars = wp.vec4(raster.far)
            if raster.is_bent:  # Nothing is nearer than `near`.
                fars = if_less(wp.vec4(), raster.bent.quads[row, quad][2], fars, wp.vec4(raster.near))
            hits.quad_distances[row, quad] = fars
            hits.quad_geoms[row, quad] = wp.vec4(-1.0)
            quad += 1
    top = push_geoms(geometry, view, raster, wp.vec2i(hits.geoms.shape[1], rows), least_alpha, patches)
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
        elif raster.is_bent or (patch.right - patch.left) * (patch.bottom - patch.top) <= _FEW_PIXELS:
            # Bent rays take a mesh whole, as its small boxes would get loose patches.
            _draw_subtree(geometry, view, raster, placement, patch, hits)
        else:
            node = geometry.nodes[patch.child]
            top = push_boxes(
                raster, placement, node.centre, node.half, 0.0, node.child, LANES, patch, patches, top, top
            )
    return shown_count
