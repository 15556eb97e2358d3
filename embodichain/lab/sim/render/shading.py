"""From the hits of a band to its colours, one geom at a time."""

import warp as wp

from embodichain.lab.sim.render.fragments import CAPACITY, Fragments
from embodichain.lab.sim.render.geometry import FROM_CORNERS, PLANE, UNTEXTURED, Geometry
from embodichain.lab.sim.render.lanes import (
    LANES,
    NOT_NEGATIVE,
    Vectors,
    lane_of,
    largest,
    normalized,
    saturated,
    scaled,
    spread,
    stage,
    turned,
)
from embodichain.lab.sim.render.lighting import is_lit_evenly, light_up
from embodichain.lab.sim.render.primitives import primitive_normals
from embodichain.lab.sim.render.raster import Patch, Raster, rays_of
from embodichain.lab.sim.render.texturing import apply_texture, paint_sky
from embodichain.lab.sim.render.triangles import corners_of
from embodichain.lab.sim.render.view import View
from embodichain.lab.sim.render.visibility import Hits

wp.set_module_options({"enable_backward": False})


@wp.func
def face_normal(geometry: Geometry, view: View, geom: int, triangle: int, point: wp.vec3) -> wp.vec3:
    """The true unit normal at a point, not the smoothed one, in the camera's frame."""
    shape = geometry.shapes[geom]
    placement = view.placements[geom]
    if shape.root < 0:
        own_point = spread(placement.origin + placement.rotation * point)
        return lane_of(primitive_normals(shape.kind, shape.size, own_point), 0) * placement.rotation
    a, b, c = corners_of(geometry.leaf_values, triangle)
    return wp.normalize(wp.cross(b - a, c - a)) * placement.rotation


@wp.func
def _interpolate(geometry: Geometry, triangles: wp.array2d[int], quads: Fragments, count: int, has_uvs: bool) -> None:
    """Fill `own_normal`, not yet of unit length, and `texture_point`, from the corners of each pixel's triangle."""
    k, pixels = wp.int32(0), wp.int32(0)
    while k < count:
        place = quads.place[k]
        for own in range(LANES):
            quads.pixel[pixels & NOT_NEGATIVE] = wp.vec3i(k, own, triangles[place[0], place[1] * LANES + own])
            pixels += int(quads.share[k][own] > 0.0)
        k += 1
    index = wp.int32(0)
    while index < pixels:  # Alone in a loop, these cache misses overlap.
        quads.corner_normals[index] = geometry.normals[quads.pixel[index][2] & NOT_NEGATIVE]
        index += 1
    while pixels > 0:
        pixels -= 1
        pixel = quads.pixel[pixels]
        normals = quads.corner_normals[pixels]
        k, lane, triangle = pixel[0] & NOT_NEGATIVE, pixel[1] & 3, pixel[2] & NOT_NEGATIVE
        a, b, c = corners_of(geometry.leaf_values, triangle)
        lanes = quads.own_point_lanes[k]
        point = wp.vec3(lanes[0, lane], lanes[1, lane], lanes[2, lane])
        face = wp.cross(b - a, c - a)
        areas = wp.vec3(
            wp.dot(wp.cross(b - point, c - point), face),
            wp.dot(wp.cross(c - point, a - point), face),
            wp.dot(wp.cross(a - point, b - point), face),
        )
        areas = wp.max(areas, wp.vec3(1e-36))
        weights = areas * (1.0 / (areas[0] + areas[1] + areas[2]))
        normal = wp.vec3(normals[0]) * weights[0] + wp.vec3(normals[1]) * weights[1] + wp.vec3(normals[2]) * weights[2]
        for axis in range(3):
            quads.own_normal_lanes[k, axis, lane] = normal[axis]
        if has_uvs:
            uvs = geometry.uvs[triangle]
            uv, first, second = weights * uvs, uvs[1] - uvs[0], uvs[2] - uvs[0]
            quads.texture_point_lanes[k, 0, lane] = uv[0]
            quads.texture_point_lanes[k, 1, lane] = uv[1]
            uv_area = wp.abs(first[0] * second[1] - first[1] * second[0])
            quads.density[k] = wp.sqrt(uv_area / wp.max(wp.length(face), 1e-20))


@stage
def paint_geom(
    geometry: Geometry,
    view: View,
    triangles: wp.array2d[int],
    geom: int,
    quads: Fragments,
    count: int,
    pixel: float,
    shadows: bool,
) -> None:
    """Fill `colour` from `place`, `share` and `point`. `triangles` has what each pixel hit of a mesh."""
    shape = geometry.shapes[geom]
    surface = geometry.surfaces[geom]
    surface.colour = view.colours[geom]
    placement = view.placements[geom]
    k = wp.int32(0)
    while k < count:
        quads.own_point[k] = spread(placement.origin) + turned(placement.rotation, quads.point[k])
        k += 1
    # Floors fill much of most images, and one quad's light often serves for all of a floor.
    lit = wp.where(shape.kind == PLANE and is_lit_evenly(view, surface, shadows), 1, count)
    if shape.root < 0:
        k = wp.int32(0)
        while k < lit:
            quads.own_normal[k] = primitive_normals(shape.kind, shape.size, quads.own_point[k])
            k += 1
    else:
        _interpolate(geometry, triangles, quads, count, surface.mapping == FROM_CORNERS)
        k = wp.int32(0)
        while k < count:
            quads.own_normal[k] = normalized(quads.own_normal[k])
            k += 1
    to_camera = wp.transpose(placement.rotation)
    k = wp.int32(0)
    while k < lit:
        quads.normal[k] = turned(to_camera, quads.own_normal[k])
        k += 1
    light_up(geometry, view, surface, quads, lit, shadows)
    first = quads.colour[0]
    k = wp.int32(lit)
    while k < count:
        quads.colour[k] = first
        k += 1
    if surface.mapping != UNTEXTURED:
        apply_texture(geometry, shape, surface, quads, count, pixel)


@wp.func
def _collect(hits: Hits, patch: Patch, start: wp.vec2i, places: wp.array[wp.vec2i]) -> tuple[int, wp.vec2i]:
    """List the quads of a patch that show its geom, from `start` until the list is full; and say where to go on."""
    count, row, first = wp.int32(0), wp.int32(start[0]), wp.int32(start[1])
    while row < patch.bottom:
        geoms = hits.quad_geoms[row]
        end = wp.min((patch.right + 3) >> 2, first + CAPACITY - count)
        quad = wp.int32(first)
        while quad < end:
            places[count & NOT_NEGATIVE] = wp.vec2i(row, quad)
            count += int(largest(-wp.abs(geoms[quad & NOT_NEGATIVE] - wp.vec4(float(patch.geom)))) == 0.0)
            quad += 1
        if end < (patch.right + 3) >> 2:
            return count, wp.vec2i(row, end)
        row += 1
        first = patch.left >> 2
    return count, wp.vec2i(row, first)


@stage
def paint(
    geometry: Geometry,
    view: View,
    raster: Raster,
    hits: Hits,
    patch: Patch,
    to_arena: wp.mat33,
    shadows: bool,
    quads: Fragments,
    canvas: wp.array2d[Vectors],
) -> None:
    """Lay the colours of a patch's geom, or for -1 of the sky, over `canvas` wherever that is what a pixel hit."""
    pixel, alpha = wp.max(raster.step[0], raster.step[1]), wp.float32(1.0)
    if patch.geom >= 0:
        alpha = geometry.surfaces[patch.geom].alpha
    least_depth = wp.vec4(wp.where(patch.geom < 0, raster.far, 0.0))  # A pixel without a ray has `near`.
    start = wp.vec2i(patch.top, patch.left >> 2)
    while start[0] < patch.bottom:
        count, resume = _collect(hits, patch, start, quads.place)
        start = resume
        if count == 0:
            continue
        k = wp.int32(0)
        while k < count:
            place = quads.place[k]
            others = wp.abs(hits.quad_geoms[place[0], place[1]] - wp.vec4(float(patch.geom)))
            quads.share[k] = wp.max(wp.vec4(1.0) - others, wp.vec4())
            depths = wp.max(hits.quad_distances[place[0], place[1]], least_depth)
            quads.point[k] = scaled(rays_of(raster, place[0], place[1]), depths)
            k += 1
        if patch.geom < 0:
            paint_sky(geometry, to_arena, quads, count, pixel * raster.far)
        else:
            paint_geom(geometry, view, hits.triangles, patch.geom, quads, count, pixel, shadows)
        k = wp.int32(0)
        while k < count:
            place = quads.place[k]
            cover = quads.share[k] * alpha
            under = scaled(canvas[place[0], place[1]], wp.vec4(1.0) - cover)
            canvas[place[0], place[1]] = under + scaled(saturated(quads.colour[k]), cover)
            k += 1
