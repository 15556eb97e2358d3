"""The kernel that draws images on the CPU. A launch takes bands of images in turn, in memory of its own."""

from functools import cache
from typing import Any

import warp as wp

from embodichain.lab.sim.render.bent_rays import BentLens, BentRays, bend_rays
from embodichain.lab.sim.render.fragments import Fragments
from embodichain.lab.sim.render.geometry import Geometry
from embodichain.lab.sim.render.lanes import FAST_MATH, LANES, NOT_NEGATIVE, Vectors, scaled, stage
from embodichain.lab.sim.render.outputs import (
    SUBSAMPLES,
    Images,
    Projection,
    packed_colours,
    sample_offset,
    write_surface,
)
from embodichain.lab.sim.render.raster import Patch, Raster, ray_of
from embodichain.lab.sim.render.shading import paint
from embodichain.lab.sim.render.view import View, normalized_pose, place_scene
from embodichain.lab.sim.render.visibility import Hits, find_hits

wp.set_module_options({"enable_backward": False})


@stage
def _write_geometry(
    geometry: Geometry,
    view: View,
    raster: Raster,
    camera: wp.transform,
    other_eye: Projection,
    hits: Hits,
    images: Images,
    env: int,
    first_row: int,
    rows: int,
    width: int,
) -> None:
    to_arena = wp.quat_to_matrix(wp.transform_get_rotation(camera))
    eye = wp.transform_get_translation(camera)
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
            point, geom, triangle = (
                ray_of(raster, row, column) * distances[column],
                int(geoms[column]),
                hits.triangles[row, column],
            )
            write_surface(geometry, view, eye, to_arena, other_eye, geom, triangle, point, images, env, at, column)
            column += 1


@stage
def _write_colours(
    canvas: wp.array2d[Vectors], scale: float, image: wp.array2d[int], first_row: int, rows: int
) -> None:
    width = image.shape[1]
    for row in range(rows):
        line = image[first_row + row]
        quad = wp.int32(0)
        while quad < canvas.shape[1]:
            packed = packed_colours(canvas[row, quad], scale)
            for lane in range(LANES):  # Backwards, so that lanes past the row's end are overwritten.
                last = wp.static(LANES - 1) - lane
                line[wp.min(quad * LANES + last, width - 1)] = packed[last]
            quad += 1


@cache
def band_kernel(is_bent: bool) -> Any:
    """For distorted lenses, or for pinholes, which would pay 3% for the choice at run time."""

    @wp.kernel(module="unique", module_options=FAST_MATH)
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
        bent_lens: BentLens,
        paints: wp.array2d[wp.vec4],
        light_changes: wp.array2d[wp.mat33],
        other_eyes: wp.array[Projection],
        width: int,
        clip: wp.vec2,
        shadows: bool,
        antialias: bool,
        images: Images,
    ) -> None:
        """A band is (env, first row, rows). `other_eyes` is described in `Views`."""
        band = bands[wp.tid()]
        env, first_row, rows = band[0], band[1], band[2]
        camera = normalized_pose(cameras[env])
        to_arena = wp.quat_to_matrix(wp.transform_get_rotation(camera))
        place_scene(geometry, poses[env], camera, paints, light_changes, env, view)
        lens = intrinsics[env]
        focal = wp.vec2(lens[0], lens[1])
        step = wp.cw_div(wp.vec2(1.0), focal)
        has_colour = images.color.shape[0] > 0
        last_sample = wp.where(has_colour and antialias, SUBSAMPLES, 0)
        for sample in range(last_sample + 1):
            corner = wp.cw_mul(sample_offset(sample) + wp.vec2(-lens[2], float(first_row) - lens[3]), step)
            bent = BentRays()
            if is_bent:
                bent = bend_rays(bent_lens, sample, corner, step)
            raster = Raster(corner, step, focal, clip[0], clip[1], is_bent, bent)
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
            for row in range(wp.where(is_bent, rows, 0)):  # Black where there is no ray.
                for own in range(canvas.shape[1]):
                    canvas[row, own] = scaled(canvas[row, own], bent.quads[row, own][2])
            if sample == 0:
                other_eye = Projection()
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
                wp.where(last_sample > 0, sums, canvas),
                1.0 / float(last_sample + 1),
                images.color[env],
                first_row,
                rows,
            )

    return draw_bands
