"""The kernel that draws images on the CPU. A launch takes bands of images in turn, in memory of its own."""

from typing import Any

import warp as wp

from embodichain.lab.sim.render.fragments import Fragments
from embodichain.lab.sim.render.geometry import Geometry
from embodichain.lab.sim.render.lanes import FAST_MATH, LANES, NOT_NEGATIVE, Vectors
from embodichain.lab.sim.render.shading import face_normal, paint
from embodichain.lab.sim.render.view import View, place_scene
from embodichain.lab.sim.render.visibility import Hits, Patch, Raster, find_hits, ray_of

wp.set_module_options(FAST_MATH)

_SUBSAMPLES = 4
_OPAQUE = -(1 << 24)  # An alpha byte of 255.

_Projection: Any = wp.types.matrix((2, 4), float)


@wp.struct
class Images:
    """Each is (B, H, W), or empty if it is not wanted."""

    color: wp.array3d[int]  # A pixel's four bytes, red first.
    depth: wp.array3d[float]
    mask: wp.array3d[int]
    normal: wp.array3d[wp.vec3]
    position: wp.array3d[wp.vec3]
    disparity: wp.array3d[float]


@wp.func
def _write_geometry(
    geometry: Geometry,
    view: View,
    raster: Raster,
    camera: wp.transform,
    other_eye: _Projection,
    hits: Hits,
    images: Images,
    env: int,
    first_row: int,
    rows: int,
    width: int,
) -> None:
    to_arena = wp.quat_to_matrix(wp.transform_get_rotation(camera))
    needs_ray = images.normal.shape[0] + images.position.shape[0] + images.disparity.shape[0] > 0
    for row in range(rows):
        distances, geoms, at = hits.distances[row], hits.geoms[row], first_row + row
        if images.depth.shape[0] > 0:
            depths = images.depth[env, at]
            column = wp.int32(0)
            while column < width:
                depths[column] = wp.where(geoms[column] >= 0.0, distances[column], 0.0)
                column += 1
        if images.mask.shape[0] > 0:
            masks = images.mask[env, at]
            column = wp.int32(0)
            while column < width:
                masks[column] = geometry.mask_ids[int(geoms[column] + 1.0) & NOT_NEGATIVE]
                column += 1
        column = wp.int32(0)
        while column < wp.where(needs_ray, width, 0):
            normal, position, disparity = wp.vec3(), wp.vec3(), 0.0
            if geoms[column] >= 0.0:
                point = ray_of(raster, row, column) * distances[column]
                position = wp.transform_get_translation(camera) + to_arena * point
                if images.normal.shape[0] > 0:
                    normal = to_arena * face_normal(
                        geometry, view, int(geoms[column]), hits.triangles[row, column], point
                    )
                seen = other_eye * wp.vec4(point[0], point[1], point[2], 1.0)
                if seen[1] > 1e-6:
                    disparity = float(column) + 0.5 - seen[0] / seen[1]
            if images.normal.shape[0] > 0:
                images.normal[env, at, column] = normal
            if images.position.shape[0] > 0:
                images.position[env, at, column] = position
            if images.disparity.shape[0] > 0:
                images.disparity[env, at, column] = disparity
            column += 1


@wp.func
def _write_colours(
    canvas: wp.array2d[Vectors], scale: float, image: wp.array2d[int], first_row: int, rows: int
) -> None:
    width = image.shape[1]
    for row in range(rows):
        line = image[first_row + row]
        quad = wp.int32(0)
        while quad < canvas.shape[1]:
            levels = canvas[row, quad] * (255.0 * scale) + Vectors(0.5)
            packed = wp.vec4i(levels[0]) + wp.vec4i(levels[1]) * 256 + wp.vec4i(levels[2]) * 65536 + wp.vec4i(_OPAQUE)
            for lane in range(LANES):  # Backwards, so that lanes past the row's end are overwritten.
                last = wp.static(LANES - 1) - lane
                line[wp.min(quad * LANES + last, width - 1)] = packed[last]
            quad += 1


@wp.func
def _sample_offset(sample: int) -> wp.vec2:
    """The pixel's centre for sample 0, then a rotated grid, which gives four shades on any edge."""
    offset = wp.where(sample == 0, wp.vec2(), wp.vec2(0.125, 0.375))
    for _ in range(1, sample):
        offset = wp.vec2(-offset[1], offset[0])
    return offset + wp.vec2(0.5)


@wp.kernel
def draw_bands(
    geometry: Geometry,
    view: View,
    patches: wp.array[Patch],
    shown: wp.array[Patch],
    hits: Hits,
    quads: Fragments,
    canvas: wp.array2d[Vectors],
    sums: wp.array2d[Vectors],
    bands: wp.array[wp.vec3i],
    poses: wp.array2d[wp.transform],
    cameras: wp.array[wp.transform],
    intrinsics: wp.array[wp.vec4],
    paints: wp.array2d[wp.vec4],
    light_changes: wp.array2d[wp.mat33],
    other_eyes: wp.array[_Projection],
    width: int,
    clip: wp.vec2,
    shadows: bool,
    antialias: bool,
    images: Images,
) -> None:
    """A band is (env, first row, rows). `other_eyes` is described in `Views`."""
    band = bands[wp.tid()]
    env, first_row, rows = band[0], band[1], band[2]
    camera = wp.transform(
        wp.transform_get_translation(cameras[env]), wp.normalize(wp.transform_get_rotation(cameras[env]))
    )
    to_arena = wp.quat_to_matrix(wp.transform_get_rotation(camera))
    place_scene(geometry, poses[env], camera, paints, light_changes, env, view)
    lens = intrinsics[env]
    focal = wp.vec2(lens[0], lens[1])
    step = wp.cw_div(wp.vec2(1.0), focal)
    has_colour = images.color.shape[0] > 0
    last_sample = wp.where(has_colour and antialias, _SUBSAMPLES, 0)
    for sample in range(last_sample + 1):
        corner = _sample_offset(sample) + wp.vec2(-lens[2], float(first_row) - lens[3])
        raster = Raster(wp.cw_mul(corner, step), step, focal, clip[0], clip[1])
        # With translucent geoms, a first layer paints what is behind them.
        for layer in range(wp.where(has_colour and geometry.has_translucent, 0, 1), 2):
            count = find_hits(geometry, view, raster, rows, float(1 - layer), patches, shown, hits)
            shown[count] = Patch(0, hits.geoms.shape[1], 0, rows, 0.0, -1, -1)
            for index in range(wp.where(has_colour, count + 1, 0)):
                patch = shown[index]
                is_solid = wp.bool(True)
                if patch.geom >= 0:
                    is_solid = geometry.surfaces[patch.geom].alpha >= 1.0
                if layer == 0 or not (is_solid and geometry.has_translucent):
                    paint(geometry, view, raster, hits, patch, to_arena, shadows, quads, canvas)
        if sample == 0:
            other_eye = _Projection()
            if other_eyes.shape[0] > 0:
                other_eye = other_eyes[env]
            _write_geometry(geometry, view, raster, camera, other_eye, hits, images, env, first_row, rows, width)
        for row in range(wp.where(last_sample > 0, rows, 0)):
            quad = wp.int32(0)
            while quad < canvas.shape[1]:
                sums[row, quad] = canvas[row, quad] + sums[row, quad] * float(sample > 0)
                quad += 1
    if has_colour:
        _write_colours(
            wp.where(last_sample > 0, sums, canvas), 1.0 / float(last_sample + 1), images.color[env], first_row, rows
        )
