"""The schedule with a thread per pixel, for CUDA: place the geoms, bin them, then trace.

A pixel rides in all four lanes of the functions that the CPU's schedule uses. A slot is an index into `envs`.
"""

import warp as wp

from embodichain.lab.sim.render.bvh import STACK_SIZE
from embodichain.lab.sim.render.distortion import Coefficients, ray_through
from embodichain.lab.sim.render.fragments import Fragments
from embodichain.lab.sim.render.geometry import CornerNormals, Geometry
from embodichain.lab.sim.render.lanes import LANES, Vectors, saturated, spread
from embodichain.lab.sim.render.lights import Light
from embodichain.lab.sim.render.outputs import (
    SUBSAMPLES,
    Images,
    Projection,
    packed_colours,
    sample_offset,
    write_surface,
)
from embodichain.lab.sim.render.primitives import primitive_distances
from embodichain.lab.sim.render.shading import paint_geom
from embodichain.lab.sim.render.textures import Lookup
from embodichain.lab.sim.render.texturing import paint_sky
from embodichain.lab.sim.render.triangles import Pending, mesh_distance
from embodichain.lab.sim.render.view import Placement, View, may_meet, normalized_pose, place_scene

wp.set_module_options({"enable_backward": False})

TILE = 8
"""Pixels along a tile's side."""

BITS = 32


@wp.struct
class Lens:
    intrinsics: wp.array[wp.vec4]
    coefficients: Coefficients
    model: int
    size: wp.vec2i  # Columns and rows.


@wp.struct
class Slots:
    """The arrays of a `View` for each slot, and for each of its tiles a bit for each geom that may show there."""

    placements: wp.array2d[Placement]
    colours: wp.array2d[wp.vec3]
    lights: wp.array2d[Light]
    bins: wp.array4d[int]


@wp.func
def _view_of(slots: Slots, slot: int) -> View:
    view = View()
    view.placements = slots.placements[slot]
    view.colours = slots.colours[slot]
    view.lights = slots.lights[slot]
    return view


@wp.func
def _ray(lens: Lens, env: int, u: float, v: float) -> wp.vec3:
    own = lens.intrinsics[env]
    return ray_through(lens.model, lens.coefficients, wp.vec2((u - own[2]) / own[0], (v - own[3]) / own[1]))


@wp.kernel
def place_views(
    geometry: Geometry,
    slots: Slots,
    envs: wp.array[wp.int64],
    poses: wp.array2d[wp.transform],
    cameras: wp.array[wp.transform],
    paints: wp.array2d[wp.vec4],
    light_changes: wp.array2d[wp.mat33],
) -> None:
    env = int(envs[wp.tid()])
    place_scene(
        geometry, poses[env], normalized_pose(cameras[env]), paints, light_changes, env, _view_of(slots, wp.tid())
    )


@wp.kernel
def bin_geoms(slots: Slots, envs: wp.array[wp.int64], lens: Lens) -> None:
    """A thread per tile. It keeps the geoms whose bounding balls meet a cone around the tile's rays."""
    down, across = slots.bins.shape[1], slots.bins.shape[2]
    slot, row, column = wp.tid() // (down * across), (wp.tid() // across) % down, wp.tid() % across
    env, u, v = int(envs[slot]), float(column * TILE), float(row * TILE)
    axis, spread_ = wp.normalize(_ray(lens, env, u + float(TILE // 2), v + float(TILE // 2))), wp.float32(0.0)
    corner = wp.int32(0)
    while corner < 4:
        ray = wp.normalize(_ray(lens, env, u + float((corner & 1) * TILE), v + float((corner >> 1) * TILE)))
        spread_ = wp.max(spread_, wp.length(ray - axis))  # 1 at the rim of a lens, where some rays are missing.
        corner += 1
    half_angle = wp.where(spread_ > 0.9 or wp.length_sq(axis) == 0.0, wp.pi, 2.1 * wp.asin(0.5 * spread_))
    for word in range(slots.bins.shape[3]):
        bits = wp.int32(0)
        for geom in range(word * BITS, wp.min((word + 1) * BITS, slots.placements.shape[1])):
            bounds = slots.placements[slot, geom].bounds
            centre, radius = wp.vec3(bounds[0], bounds[1], bounds[2]), wp.sqrt(bounds[3])
            angle = wp.atan2(wp.length(wp.cross(centre, axis)), wp.dot(centre, axis))
            if wp.length(centre) <= radius or angle <= half_angle + wp.asin(radius / wp.length(centre)):
                bits = bits | (1 << (geom % BITS))
        slots.bins[slot, row, column, word] = bits


@wp.func
def _nearest(
    geometry: Geometry, view: View, words: wp.array[int], ray: wp.vec3, clip: wp.vec2, least_alpha: float
) -> tuple[float, int, int]:
    """The depth, the geom and the triangle of a ray's first hit."""
    depth, found, triangle = wp.float32(clip[1]), wp.int32(-1), wp.int32(-1)
    length = wp.length(ray)
    for geom in range(geometry.shapes.shape[0]):
        if (words[geom // BITS] >> (geom % BITS)) & 1 == 0:
            continue
        placement = view.placements[geom]
        is_near = may_meet(placement.bounds, Vectors(), spread(ray / length), wp.vec4(depth * length))
        if not is_near or geometry.surfaces[geom].alpha < least_alpha:
            continue
        shape, way = geometry.shapes[geom], placement.rotation * ray
        if shape.root < 0:
            t = primitive_distances(shape.kind, shape.size, spread(placement.origin), spread(way))[0]
            if t >= clip[0] and t < depth:
                depth, found = t, geom
        else:
            t, own = mesh_distance(
                geometry.nodes, geometry.leaves, shape.root, placement.origin, way, clip[0], depth, view.stack
            )
            if own >= 0:
                depth, found, triangle = t, geom, own
    return depth, found, triangle


@wp.func
def _colour(
    geometry: Geometry,
    view: View,
    geom: int,
    triangle: int,
    point: wp.vec3,
    to_arena: wp.mat33,
    pixel: float,
    shadows: bool,
) -> Vectors:
    """Shade a list of one quad, which lives in the thread's own memory."""
    quads = Fragments()
    vectors, lanes, numbers = wp.zeros(8, dtype=Vectors), wp.zeros(2, dtype=wp.vec4), wp.zeros(2, dtype=float)
    places, levels, lookups = wp.zeros(1, dtype=wp.vec2i), wp.zeros(1, dtype=int), wp.zeros(1, dtype=Lookup)
    texels, pixels, normals = (
        wp.zeros(1, dtype=wp.mat44),
        wp.zeros(LANES, dtype=wp.vec3i),
        wp.zeros(1, dtype=CornerNormals),
    )
    triangles = wp.zeros((1, LANES), dtype=int)
    quads.point = vectors[0:1]
    quads.normal = vectors[1:2]
    quads.to_eye = vectors[2:3]
    quads.own_point = vectors[3:4]
    quads.own_normal = vectors[4:5]
    quads.to_light = vectors[5:6]
    quads.texture_point = vectors[6:7]
    quads.colour = vectors[7:8]
    quads.own_point_lanes = wp.array(ptr=quads.own_point.ptr, shape=(1, 3, LANES), dtype=float)
    quads.own_normal_lanes = wp.array(ptr=quads.own_normal.ptr, shape=(1, 3, LANES), dtype=float)
    quads.texture_point_lanes = wp.array(ptr=quads.texture_point.ptr, shape=(1, 3, LANES), dtype=float)
    quads.share = lanes[0:1]
    quads.strength = lanes[1:2]
    quads.density = numbers[0:1]
    quads.blur = numbers[1:2]
    quads.place = places[0:1]
    quads.level = levels[0:1]
    quads.lookup = lookups[0:1]
    quads.texel = texels[0:1]
    quads.pixel = pixels[0:LANES]
    quads.corner_normals = normals[0:1]
    triangles[0, 0] = triangle
    quads.share[0] = wp.vec4(1.0, 0.0, 0.0, 0.0)
    quads.point[0] = spread(point)
    if geom < 0:
        paint_sky(geometry, to_arena, quads, 1, pixel * point[2])
    else:
        paint_geom(geometry, view, triangles, geom, quads, 1, pixel, shadows)
    return saturated(quads.colour[0])


@wp.kernel
def draw_pixels(
    geometry: Geometry,
    slots: Slots,
    envs: wp.array[wp.int64],
    lens: Lens,
    cameras: wp.array[wp.transform],
    other_eyes: wp.array[Projection],
    clip: wp.vec2,
    shadows: bool,
    antialias: bool,
    images: Images,
) -> None:
    """Neighbouring threads take a tile's pixels, so that they follow the same geoms."""
    down, across = slots.bins.shape[1], slots.bins.shape[2]
    tile, within = wp.tid() // (TILE * TILE), wp.tid() % (TILE * TILE)
    slot, row, column = (
        tile // (down * across),
        (tile // across) % down * TILE + within // TILE,
        tile % across * TILE + within % TILE,
    )
    if column >= lens.size[0] or row >= lens.size[1]:
        return
    env, view, words = int(envs[slot]), _view_of(slots, slot), slots.bins[slot, row // TILE, column // TILE]
    stack = wp.zeros(STACK_SIZE, dtype=Pending)
    view.stack = stack[0:STACK_SIZE]
    camera = normalized_pose(cameras[env])
    to_arena, pixel = (
        wp.quat_to_matrix(wp.transform_get_rotation(camera)),
        1.0 / wp.min(lens.intrinsics[env][0], lens.intrinsics[env][1]),
    )
    has_colour, total = images.color.shape[0] > 0, Vectors()
    samples = wp.where(has_colour and antialias, SUBSAMPLES + 1, 1)
    for sample in range(samples):
        offset = sample_offset(sample)
        ray = _ray(lens, env, float(column) + offset[0], float(row) + offset[1])
        canvas, depth, geom, triangle = Vectors(), wp.float32(0.0), wp.int32(-1), wp.int32(-1)
        # With translucent geoms, a first layer paints what is behind them.
        for layer in range(wp.where(has_colour and geometry.has_translucent, 0, 1), wp.where(ray[2] > 0.0, 2, 0)):
            own_depth, own_geom, own_triangle = _nearest(geometry, view, words, ray, clip, float(1 - layer))
            depth, geom, triangle = own_depth, own_geom, own_triangle
            alpha = wp.float32(1.0)
            if geom >= 0:
                alpha = geometry.surfaces[geom].alpha
            if has_colour:
                canvas += (
                    _colour(geometry, view, geom, triangle, ray * depth, to_arena, pixel, shadows) - canvas
                ) * alpha
        total += canvas
        if sample == 0:
            other_eye = Projection()
            if other_eyes.shape[0] > 0:
                other_eye = other_eyes[env]
            if images.depth.shape[0] > 0:
                images.depth[env, row, column] = wp.where(geom >= 0, depth, 0.0)
            if images.mask.shape[0] > 0:
                images.mask[env, row, column] = geometry.mask_ids[geom + 1]
            eye = wp.transform_get_translation(camera)
            write_surface(
                geometry, view, eye, to_arena, other_eye, geom, triangle, ray * depth, images, env, row, column
            )
    if has_colour:
        images.color[env, row, column] = packed_colours(total, 1.0 / float(samples))[0]
