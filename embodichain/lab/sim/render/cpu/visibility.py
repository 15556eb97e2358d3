"""What each pixel of a band sees: go through the geoms from near to far, and work only where each one may show.

A mesh's hierarchy is walked once for the whole band, projecting its boxes, and those that are hidden are skipped.
Leaves are scan converted. A box with many more triangles than pixels gets a ray for each pixel instead.
"""

import warp as wp

from embodichain.lab.sim.render.cpu.bands import Band, Patch, directions_in, ray_of
from embodichain.lab.sim.render.cpu.projection import patch_of, push_children
from embodichain.lab.sim.render.cpu.raster import Spans, box_faces, draw_leaf
from embodichain.lab.sim.render.cpu.streams import WAVE, Stream, add_ray, trace
from embodichain.lab.sim.render.geometry.bvh import Leaf
from embodichain.lab.sim.render.geometry.meshes import Meshes
from embodichain.lab.sim.render.geometry.shapes import BOX, CAPSULE, CYLINDER, ELLIPSOID, PLANE
from embodichain.lab.sim.render.geometry.skins import box_around
from embodichain.lab.sim.render.intersect.primitives import box_span, primitive_distances
from embodichain.lab.sim.render.lanes import (
    LANES,
    if_less,
    lane_numbers,
    largest,
    quads_from,
    spread,
    stage,
    unchecked,
)
from embodichain.lab.sim.render.placement import Placement, mesh_ray

wp.set_module_options({"enable_backward": False})

# These only choose between ways to the same picture, and the time is flat within a factor of two of each.
_FEW_PIXELS = 48.0
_TRIANGLES_WORTH_A_RAY = 3.0
_THIN = 3.0  # A box's length over the sum of its other two sides.
_FLAT = 0.02  # Its shortest side over its longest.
_LARGE_BOX = 200.0  # Pixels, from which a box is drawn as triangles.


@wp.struct
class Search:
    """One thread's memory for `find_hits`."""

    geoms: wp.array[Patch]
    boxes: wp.array[Patch]
    pixels: wp.array[int]
    spans: Spans
    stream: Stream


@wp.func
def clear_hits(band: Band) -> None:
    distances, geoms, rays = quads_from(band.hits.distances, 0), quads_from(band.hits.geoms, 0), unchecked(band.rays)
    quad = wp.int32(0)
    while quad < band.rows * band.quads:
        distances[quad] = if_less(wp.vec4(), rays[quad][2], wp.vec4(band.far), wp.vec4(band.near))
        geoms[quad] = wp.vec4(-1.0)
        quad += 1


@wp.func
def _is_hidden(band: Band, patch: Patch) -> bool:
    row, width = wp.int32(patch.top), patch.right - patch.left
    last = wp.vec4(float(((width - 1) & 3) + 1))
    while row < patch.bottom:
        distances = quads_from(band.hits.distances, row * band.quads * LANES + patch.left)
        quad = wp.int32((width - 1) >> 2)
        farthest = if_less(lane_numbers(), last, distances[quad], wp.vec4())
        while quad > 0:
            quad -= 1
            farthest = wp.max(farthest, distances[quad])
        if largest(farthest) > patch.distance:
            return False
        row += 1
    return True


@wp.func(inline=True)
def _draw_primitive(band: Band, placement: Placement, kind: int, patch: Patch) -> None:
    distances, geoms, rays = quads_from(band.hits.distances, 0), quads_from(band.hits.geoms, 0), unchecked(band.rays)
    origins, width = spread(placement.origin), ((patch.right + 3) >> 2) - (patch.left >> 2)
    column, quad = wp.int32(0), wp.int32(patch.top * band.quads + (patch.left >> 2))
    while quad < patch.bottom * band.quads:  # One loop for all rows, which the compiler does not vectorize over again.
        known = distances[quad]
        ts = primitive_distances(kind, placement.size, origins, directions_in(placement.rotation, rays[quad]))
        ts = if_less(ts, wp.vec4(band.near), known, ts)
        geoms[quad] = if_less(ts, known, wp.vec4(float(patch.geom)), geoms[quad])
        distances[quad] = wp.min(ts, known)
        column = wp.where(column + 1 < width, column + 1, 0)
        quad += wp.where(column > 0, 1, band.quads - width + 1)


@wp.func
def _open_pixels(band: Band, patch: Patch, pixels: wp.array[int]) -> int:
    """List the pixels of a patch that have met nothing in front of it."""
    distances, listed, width = unchecked(band.hits.distances), unchecked(pixels), patch.right - patch.left
    count, column, pixel = wp.int32(0), wp.int32(0), wp.int32(patch.top * band.quads * LANES + patch.left)
    end = patch.bottom * band.quads * LANES
    while pixel < end:
        listed[count] = pixel
        count += int(distances[pixel] > patch.distance)
        column = wp.where(column + 1 < width, column + 1, 0)
        pixel += wp.where(column > 0, 1, band.quads * LANES - width + 1)
    return count


@wp.func
def _pixels_in_box(
    band: Band, placement: Placement, centre: wp.vec3, half: wp.vec3, patch: Patch, most: int, pixels: wp.array[int]
) -> int:
    """List the pixels whose rays reach a box, and give up once there are more than `most`."""
    distances, rays, listed = quads_from(band.hits.distances, 0), unchecked(band.rays), unchecked(pixels)
    origins, count, row = spread(placement.origin - centre), wp.int32(0), wp.int32(patch.top)
    while row < patch.bottom and count <= most:
        quad, end = wp.int32(row * band.quads + (patch.left >> 2)), row * band.quads + ((patch.right + 3) >> 2)
        while quad < end:
            enter, leave = box_span(half, origins, directions_in(placement.rotation, rays[quad]))
            room = wp.min(leave * 1.00001, distances[quad]) - wp.max(enter, wp.vec4(band.near))
            if largest(room) > 0.0:
                for lane in range(LANES):
                    listed[count] = quad * LANES + lane
                    count += int(room[lane] > 0.0)
            quad += 1
        row += 1
    return count


@wp.func
def _pixels_to_trace(meshes: wp.ref[Meshes], band: Band, placement: Placement, patch: Patch, search: Search) -> int:
    """List the pixels that each get a ray through a node, or return -1 if its boxes are better projected."""
    height = float(patch.bottom - patch.top)
    area = float(patch.right - patch.left) * height
    if area <= _FEW_PIXELS and patch.triangles >= _TRIANGLES_WORTH_A_RAY * area:
        return _open_pixels(band, patch, search.pixels)
    if _is_hidden(band, patch):
        return 0
    # The patch of a long, thin box is mostly empty, and so are those of all the boxes in it. A search for the few
    # pixels that it does cover pays if its triangles, which may span all the rows, would take longer to draw.
    # So it does for a whole flat mesh, which may lie just behind another surface.
    if band.is_distorted or (area > _FEW_PIXELS and patch.triangles * height > 10.0 * area):
        centre, half = box_around(meshes.nodes[patch.child])
        is_flat = patch.child == placement.root and wp.min(half) < _FLAT * wp.max(half)
        if band.is_distorted or is_flat or wp.max(half) > _THIN * (half[0] + half[1] + half[2] - wp.max(half)):
            most = int(wp.where(band.is_distorted, 1e9, wp.min(patch.triangles * (0.1 + 0.02 * height), 0.3 * area)))
            count = _pixels_in_box(
                band, placement, centre * placement.scale, half * placement.scale, patch, most, search.pixels
            )
            return wp.where(count <= most, count, -1)
    return -1


@wp.func
def _draw_triangles(
    meshes: wp.ref[Meshes], band: Band, placement: Placement, whole: Patch, search: Search, rays: int
) -> int:
    """Draw a mesh or a box. The stream holds `rays` that are yet to be traced, and their new number is returned."""
    nodes, leaves, boxes = unchecked(meshes.nodes), unchecked(meshes.leaves), unchecked(search.boxes)
    scale, pixels = placement.scale, unchecked(search.pixels)
    axes, origin = wp.transpose(placement.rotation) * scale, placement.origin / scale
    boxes[0] = whole
    top, waiting = wp.int32(1), wp.int32(rays)
    if placement.kind == BOX:  # Its two leaves are made as they are needed.
        boxes[1] = whole
        top = wp.int32(2)
    else:
        boxes[0].triangles = wp.dot(nodes[whole.child].triangles, wp.vec4(1.0))
    while top > 0:
        top -= 1
        patch = boxes[top]
        if patch.child < 0:
            if not _is_hidden(band, patch):
                leaf = Leaf()
                if placement.kind != BOX:
                    own = leaves[-1 - patch.child]
                    leaf = Leaf(own.corner * scale, own.first * scale, own.second * scale, own.size * scale)
                if placement.kind == BOX:
                    leaf = box_faces(placement, top)
                draw_leaf(band, placement, leaf, -1 - patch.child, patch, search.spans)
            continue
        count = _pixels_to_trace(meshes, band, placement, patch, search)
        if count < 0:
            top = push_children(band, axes, origin, nodes[patch.child], patch, search.boxes, top)
        k = wp.int32(0)
        while k < count:
            direction = placement.rotation * ray_of(band, pixels[k])
            ray = mesh_ray(placement, placement.origin, direction, band.longest)
            add_ray(search.stream, waiting, ray, patch.child, patch.geom, pixels[k])
            waiting += 1
            if waiting == WAVE:
                trace(meshes, search.stream, waiting, band.near, band.hits)
                waiting = wp.int32(0)
            k += 1
    return waiting


@stage
def find_hits(
    meshes: wp.ref[Meshes], placements: wp.array[Placement], band: Band, first: int, end: int, search: Search
) -> int:
    """Lay the geoms from `first` to `end` over the band's hits. Returns how many patches are left in `search.geoms`."""
    patches, count = unchecked(search.geoms), wp.int32(0)
    for geom in range(first, end):
        patch = patch_of(band, placements[geom], geom)
        if patch.right > patch.left and patch.bottom > patch.top:
            slot = wp.int32(count)
            while slot > 0 and patches[slot - 1].distance > patch.distance:
                patches[slot] = patches[slot - 1]
                slot -= 1
            patches[slot] = patch
            count += 1
    waiting = wp.int32(0)
    for index in range(count):
        patch = patches[index]
        placement = placements[patch.geom]
        is_large = float((patch.right - patch.left) * (patch.bottom - patch.top)) > _LARGE_BOX
        if placement.root >= 0 or (placement.kind == BOX and is_large and not band.is_distorted):
            waiting = _draw_triangles(meshes, band, placement, patch, search, waiting)
        elif _is_hidden(band, patch):
            continue
        elif placement.kind == PLANE:  # Named as constants, the kinds get loops of their own.
            _draw_primitive(band, placement, PLANE, patch)
        elif placement.kind == CAPSULE:
            _draw_primitive(band, placement, CAPSULE, patch)
        elif placement.kind == BOX:
            _draw_primitive(band, placement, BOX, patch)
        elif placement.kind == CYLINDER:
            _draw_primitive(band, placement, CYLINDER, patch)
        else:
            _draw_primitive(band, placement, ELLIPSOID, patch)
    if waiting > 0:
        trace(meshes, search.stream, waiting, band.near, band.hits)
    return count
