"""The kernel that draws images on the CPU. A launch takes bands of images in turn, in memory of its own."""

import warp as wp

from embodichain.lab.sim.render.geometry import Geometry
from embodichain.lab.sim.render.shading import face_normal, sky_colour, surface_colour
from embodichain.lab.sim.render.view import Hit, View, place_scene, trace
from embodichain.lab.sim.render.visibility import Patch, Raster, find_hits, ray_of

wp.set_module_options({"enable_backward": False})

_LAYERS = 4  # Of translucent geoms, the last of which is drawn solid.
_SUBSAMPLES = 4

_Projection = wp.types.matrix((2, 4), float)


@wp.struct
class Images:
    """Each is (B, H, W), or empty if it is not wanted."""

    color: wp.array3d[wp.vec4ub]
    depth: wp.array3d[float]
    mask: wp.array3d[int]
    normal: wp.array3d[wp.vec3]
    position: wp.array3d[wp.vec3]
    disparity: wp.array3d[float]


@wp.func
def _colour(
    geometry: Geometry, view: View, raster: Raster, to_arena: wp.mat33, ray: wp.vec3, first_hit: Hit, shadows: bool
) -> wp.vec3:
    """The colour along a ray, through any translucent geoms."""
    pixel = wp.max(raster.step[0], raster.step[1])
    colour, unseen, layer = wp.vec3(), wp.float32(1.0), wp.int32(1)
    hit = Hit(first_hit.distance, first_hit.geom, first_hit.triangle)
    while hit.geom >= 0:
        alpha = wp.where(layer < _LAYERS, geometry.surfaces[hit.geom].alpha, 1.0)
        colour += surface_colour(geometry, view, hit, ray, pixel, shadows) * (unseen * alpha)
        if alpha >= 1.0:
            return colour
        unseen *= 1.0 - alpha
        layer += 1
        hit = trace(geometry, view, wp.vec3(), ray, hit.distance * 1.0001, raster.far, False)
    return colour + sky_colour(geometry, to_arena * ray, pixel) * unseen


@wp.func
def _write_geometry(
    geometry: Geometry,
    view: View,
    raster: Raster,
    camera: wp.transform,
    other_eye: _Projection,
    hits: wp.array2d[Hit],
    images: Images,
    env: int,
    first_row: int,
    rows: int,
) -> None:
    to_arena = wp.quat_to_matrix(wp.transform_get_rotation(camera))
    needs_ray = images.normal.shape[0] + images.position.shape[0] + images.disparity.shape[0] > 0
    for row in range(rows):
        line, at = hits[row], first_row + row
        if images.depth.shape[0] > 0:
            depths = images.depth[env, at]
            for column in range(line.shape[0]):
                depths[column] = wp.where(line[column].geom >= 0, line[column].distance, 0.0)
        if images.mask.shape[0] > 0:
            masks = images.mask[env, at]
            for column in range(line.shape[0]):
                geom = line[column].geom
                masks[column] = 0
                if geom >= 0:
                    masks[column] = geometry.surfaces[geom].mask_id
        for column in range(wp.where(needs_ray, line.shape[0], 0)):
            hit, ray = line[column], ray_of(raster, row, column)
            normal, position, disparity = wp.vec3(), wp.vec3(), 0.0
            if hit.geom >= 0:
                point = ray * hit.distance
                position = wp.transform_get_translation(camera) + to_arena * point
                if images.normal.shape[0] > 0:
                    normal = to_arena * face_normal(geometry, view, hit, ray)
                seen = other_eye * wp.vec4(point[0], point[1], point[2], 1.0)
                if seen[1] > 1e-6:
                    disparity = float(column) + 0.5 - seen[0] / seen[1]
            if images.normal.shape[0] > 0:
                images.normal[env, at, column] = normal
            if images.position.shape[0] > 0:
                images.position[env, at, column] = position
            if images.disparity.shape[0] > 0:
                images.disparity[env, at, column] = disparity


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
    hits: wp.array2d[Hit],
    sums: wp.array2d[wp.vec3],
    bands: wp.array[wp.vec3i],
    poses: wp.array2d[wp.transform],
    cameras: wp.array[wp.transform],
    intrinsics: wp.array[wp.vec4],
    other_eyes: wp.array[_Projection],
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
    place_scene(geometry, poses[env], camera, view)
    lens = intrinsics[env]
    focal = wp.vec2(lens[0], lens[1])
    step = wp.cw_div(wp.vec2(1.0), focal)
    has_colour = images.color.shape[0] > 0
    last_sample = wp.where(has_colour and antialias, _SUBSAMPLES, 0)
    for sample in range(last_sample + 1):
        corner = _sample_offset(sample) + wp.vec2(-lens[2], float(first_row) - lens[3])
        raster = Raster(wp.cw_mul(corner, step), step, focal, clip[0], clip[1])
        find_hits(geometry, view, raster, rows, patches, hits)
        if sample == 0:
            other_eye = _Projection()
            if other_eyes.shape[0] > 0:
                other_eye = other_eyes[env]
            _write_geometry(geometry, view, raster, camera, other_eye, hits, images, env, first_row, rows)
        if not has_colour:
            break
        for row in range(rows):
            line, colours = hits[row], images.color[env, first_row + row]
            for column in range(line.shape[0]):
                colour = _colour(geometry, view, raster, to_arena, ray_of(raster, row, column), line[column], shadows)
                if last_sample > 0:
                    if sample > 0:
                        colour += sums[row, column]
                    sums[row, column] = colour
                    colour *= 1.0 / float(sample + 1)
                level = colour * 255.0 + wp.vec3(0.5)
                colours[column] = wp.vec4ub(wp.uint8(level[0]), wp.uint8(level[1]), wp.uint8(level[2]), wp.uint8(255))
