"""Place the geoms, bin them into tiles, then trace each pixel. A slot is an index into `envs`.

A pixel rides in all four lanes of the functions that the CPU's schedule uses, and the compiler keeps one of them.
"""

import math
from typing import Any

import numpy as np
import torch
import warp as wp
from torch import Tensor

from embodichain.lab.sim.render.geometry.bvh import STACK_SIZE
from embodichain.lab.sim.render.intersect.primitives import primitive_distances, primitive_normals
from embodichain.lab.sim.render.intersect.triangles import Pending, mesh_distance
from embodichain.lab.sim.render.lanes import Vectors, lane_of, spread, xyz
from embodichain.lab.sim.render.lens import ray_through
from embodichain.lab.sim.render.model import RenderModel
from embodichain.lab.sim.render.placement import (
    Placement,
    View,
    atlas_of,
    background_in,
    material_in,
    may_meet,
    mesh_ray,
    normalized_pose,
    place_scene,
    refuses,
)
from embodichain.lab.sim.render.shading.lights import Light, diffuse_light, falling_on, highlight, incoming
from embodichain.lab.sim.render.shading.materials import (
    UNTEXTURED,
    footprints,
    on_cube,
    smooth_normals,
    texture_points,
    to_sky_box,
)
from embodichain.lab.sim.render.shading.outputs import (
    OPAQUE,
    on_picture,
    packed_colour,
    sample_count,
    sample_offset,
    write_surface,
)
from embodichain.lab.sim.render.shading.shadows import unshadowed
from embodichain.lab.sim.render.shading.textures import sample
from embodichain.lab.sim.render.views import Job, Views
from embodichain.utils.kernels import Launcher, Records, struct_of

wp.set_module_options({"enable_backward": False})

_TILE = 8  # Pixels along a tile's side.
_BITS = 32
_MOST_THREADS = 2**30


@wp.struct
class _Slots:
    """The arrays of a `View` for each slot, and for each of its tiles a bit for each geom that may show there."""

    placements: wp.array2d[Placement]
    earlier: wp.array2d[wp.transform]
    lights: wp.array2d[Light]
    translucent: wp.array2d[int]
    bins: wp.array4d[int]
    is_refused: wp.array[wp.bool]


@wp.struct
class _Hit:
    depth: float
    geom: int
    face: int


@wp.func
def _view_of(slots: wp.ref[_Slots], slot: int) -> View:
    view = View()
    view.placements = slots.placements[slot]
    view.earlier = slots.earlier[slot]
    view.lights = slots.lights[slot]
    view.translucent = slots.translucent[slot]
    return view


@wp.func
def _ray(job: wp.ref[Job], env: int, u: float, v: float) -> wp.vec3:
    own = job.intrinsics[env]
    return ray_through(job.lens_model, job.coefficients, wp.vec2((u - own[2]) / own[0], (v - own[3]) / own[1]))


@wp.func
def _to_arena(job: wp.ref[Job], env: int) -> wp.mat33:
    return wp.quat_to_matrix(wp.transform_get_rotation(normalized_pose(job.poses[env])))


@wp.kernel
def _place_views(model: RenderModel, job: Job, slots: _Slots, envs: wp.array[wp.int64], skin_slot: int) -> None:
    view = _view_of(slots, wp.tid())
    slots.is_refused[wp.tid()] = refuses(job.body_poses, job.poses, int(envs[wp.tid()]), job.refused)
    place_scene(model, job, int(envs[wp.tid()]), skin_slot + wp.tid(), view)


@wp.kernel
def _bin_geoms(job: Job, slots: _Slots, envs: wp.array[wp.int64]) -> None:
    """A thread per tile. It keeps the geoms whose bounding balls meet a cone around the tile's rays."""
    down, across = slots.bins.shape[1], slots.bins.shape[2]
    slot, row, column = wp.tid() // (down * across), (wp.tid() // across) % down, wp.tid() % across
    env, u, v = int(envs[slot]), float(column * _TILE), float(row * _TILE)
    axis, chord = wp.normalize(_ray(job, env, u + float(_TILE // 2), v + float(_TILE // 2))), wp.float32(0.0)
    corner = wp.int32(0)
    while corner < 4:
        ray = wp.normalize(_ray(job, env, u + float((corner & 1) * _TILE), v + float((corner >> 1) * _TILE)))
        chord = wp.max(chord, wp.length(ray - axis))  # 1 at the rim of a lens, where some rays are missing.
        corner += 1
    half_angle = wp.where(chord > 0.9 or wp.length_sq(axis) == 0.0, wp.pi, 2.1 * wp.asin(0.5 * chord))
    for word in range(slots.bins.shape[3]):
        bits = wp.int32(0)
        for geom in range(word * _BITS, wp.min((word + 1) * _BITS, slots.placements.shape[1])):
            bounds = slots.placements[slot, geom].bounds
            centre, radius = xyz(bounds), bounds[3]
            angle = wp.atan2(wp.length(wp.cross(centre, axis)), wp.dot(centre, axis))
            if wp.length(centre) <= radius or angle <= half_angle + wp.asin(radius / wp.length(centre)):
                bits = bits | (1 << (geom % _BITS))
        slots.bins[slot, row, column, word] = bits


@wp.func
def _nearer(model: wp.ref[RenderModel], view: wp.ref[View], geom: int, ray: wp.vec3, near: float, hit: _Hit) -> _Hit:
    """A ray's hit on one geom if that is nearer than `hit`."""
    length = wp.length(ray)
    if not may_meet(view.placements[geom].bounds, Vectors(), spread(ray / length), wp.vec4(hit.depth * length)):
        return hit
    own = view.placements[geom]
    direction = own.rotation * ray
    if own.root < 0:
        t = primitive_distances(own.kind, own.size, spread(own.origin), spread(direction))[0]
        return wp.where(t >= near and t < hit.depth, _Hit(t, geom, 0), hit)
    own_ray = mesh_ray(own, own.origin, direction, length)
    t, face = mesh_distance(model.meshes, own.root, own_ray, near, hit.depth, view.stack)
    return wp.where(face >= 0, _Hit(t, geom, face), hit)


@wp.func
def _pixel_width(job: wp.ref[Job], env: int) -> float:
    return 1.0 / wp.min(job.intrinsics[env][0], job.intrinsics[env][1])


@wp.func
def _sky_colour(model: wp.ref[RenderModel], job: wp.ref[Job], env: int, ray: wp.vec3, row: int, column: int) -> wp.vec3:
    picture = background_in(job, env)
    if picture > 0:
        points, pixel = on_picture(job, float(row), wp.vec4(float(column))), 1.0 / float(wp.max(job.width, job.height))
        return sample(job.texture_pool, job.texture_pool.textures[picture], points, pixel)
    if model.sky == 0:
        return wp.vec3()
    points, density = on_cube(spread(to_sky_box(_to_arena(job, env)) * ray))
    return sample(model.atlas, model.atlas.textures[model.sky], points, density[0] * _pixel_width(job, env))


@wp.func
def _geom_colour(
    model: wp.ref[RenderModel], job: wp.ref[Job], view: wp.ref[View], env: int, ray: wp.vec3, hit: _Hit
) -> wp.vec3:
    own, material = view.placements[hit.geom], material_in(model, job, env, hit.geom)
    points, to_eye = spread(own.origin + own.rotation * ray * hit.depth), spread(own.rotation * -wp.normalize(ray))
    faces, normals = wp.vec4(wp.cast(hit.face, wp.float32)), Vectors()
    if own.root < 0:
        normals = primitive_normals(own.kind, own.size, points)
    else:
        normals = smooth_normals(model.meshes, faces, points / own.scale)
    point, normal, eye = lane_of(points, 0), lane_of(normals, 0), lane_of(to_eye, 0)
    colour = wp.cw_mul(model.ambient + wp.vec3(material.emission), material.colour)
    for index in range(view.lights.shape[0]):
        light = falling_on(view.lights[index], material, own.rotation, own.origin)
        to_light, strengths = spread(-light.direction), wp.vec4(1.0)
        if not light.is_directional:
            to_light, strengths = incoming(light, spread(point))
        colour += light.ambient * strengths[0]
        direct = diffuse_light(light, spread(normal), to_light, strengths)
        direct += highlight(light, material.shininess, spread(normal), spread(eye), to_light, strengths)
        added, reached = lane_of(direct, 0), wp.float32(1.0)
        if job.shadows and light.casts_shadow:
            aims, wanted = spread(lane_of(to_light, 0)), wp.vec4(strengths[0])
            reached = unshadowed(model, view, own, light, spread(point), spread(normal), aims, wanted, 1)[0]
        colour += added * reached
    colour = wp.min(colour, wp.vec3(1.0))
    if material.mapping == UNTEXTURED:
        return colour
    on_texture, density = texture_points(
        model.meshes, material.mapping, material, own.kind, own.half, own.scale, faces, spread(point), spread(normal)
    )
    widths = density * (_pixel_width(job, env) * hit.depth / wp.length(ray))
    atlas, footprint = atlas_of(model, job, material), footprints(widths, spread(normal), spread(eye))[0]
    return wp.cw_mul(colour, sample(atlas, atlas.textures[material.texture], on_texture, footprint))


@wp.kernel(cuda_max_registers=120)
def _draw_pixels(model: RenderModel, job: Job, slots: _Slots, envs: wp.array[wp.int64]) -> None:
    """Neighbouring threads take a tile's pixels, so that they follow the same geoms."""
    down, across = slots.bins.shape[1], slots.bins.shape[2]
    tile, within = wp.tid() // (_TILE * _TILE), wp.tid() % (_TILE * _TILE)
    slot, row = tile // (down * across), (tile // across) % down * _TILE + within // _TILE
    column = tile % across * _TILE + within % _TILE
    if column >= job.width or row >= job.height or slots.is_refused[slot]:
        return
    env, view, words = int(envs[slot]), _view_of(slots, slot), slots.bins[slot, row // _TILE, column // _TILE]
    stack = wp.zeros(STACK_SIZE, dtype=Pending)
    view.stack = stack[0:STACK_SIZE]
    has_colour, total, geoms = job.color.shape[0] > 0, wp.vec3(), model.shapes.shape[0]
    for index in range(sample_count(job)):
        offset = sample_offset(index)
        ray = _ray(job, env, float(column) + offset[0], float(row) + offset[1])
        colour, hit, painted = wp.vec3(), _Hit(job.far, -1, 0), wp.int32(-2)
        # The opaque geoms, then a turn to paint the nearest of them, then each translucent geom from far to near.
        for turn in range(wp.where(ray[2] > 0.0, geoms + 1, 0)):
            geom = wp.int32(turn)
            if turn > model.opaque_count:
                geom = view.translucent[turn - model.opaque_count - 1]
            if turn != model.opaque_count and (words[geom // _BITS] >> (geom % _BITS)) & 1 != 0:
                hit = _nearer(model, view, geom, ray, job.near, hit)
            if has_colour and turn >= model.opaque_count and hit.geom != painted:
                painted = hit.geom
                if painted < 0:
                    colour = _sky_colour(model, job, env, ray, row, column)
                else:
                    colour += (_geom_colour(model, job, view, env, ray, hit) - colour) * model.materials[painted].alpha
        total += colour
        if index == 0:
            if job.depth.shape[0] > 0:
                job.depth[env, row, column] = wp.where(hit.geom >= 0, hit.depth, 0.0)
            if job.mask.shape[0] > 0:
                job.mask[env, row, column] = model.mask_ids[hit.geom + 1]
            write_surface(model, job, view, _to_arena(job, env), hit.geom, hit.face, ray * hit.depth, env, row, column)
    if has_colour:
        job.color[env, row, column] = packed_colour(spread(total / float(sample_count(job))), 0) | OPAQUE


class PixelSchedule:
    """The launches, with their memory."""

    def __init__(self, model: Any, skin_slot: int, device: torch.device) -> None:
        self._model, self._device = model, device
        self._place = Launcher(_place_views, device, model=model, skin_slot=skin_slot)
        self._bin, self._draw = Launcher(_bin_geoms, device), Launcher(_draw_pixels, device, model=model)
        self._slots: dict[tuple[int, int], Any] = {}

    @staticmethod
    def work_for(env_ids: np.ndarray, height: int, width: int) -> np.ndarray:
        """Whole images."""
        return env_ids

    def prepare(self, views: Views, job: Any) -> None:
        """Get ready to draw a job."""
        self._tiles = math.ceil(job.height / _TILE), math.ceil(job.width / _TILE)
        for launch in (self._place, self._bin, self._draw):
            launch.bind(job=job)

    def draw(self, env_ids: Tensor) -> None:
        """Draw rows of `work_for`."""
        per_env = math.prod(self._tiles)
        for ids in env_ids.split(max(_MOST_THREADS // (per_env * _TILE**2), 1)):
            slots = self._slots_for(len(ids))
            for launch, threads in ((self._place, 1), (self._bin, per_env), (self._draw, per_env * _TILE**2)):
                launch(len(ids) * threads, slots=slots, envs=ids)

    def _slots_for(self, count: int) -> Any:
        if self._tiles not in self._slots or len(self._slots[self._tiles].bins) < count:
            geoms, device = len(self._model.shapes), self._device
            self._slots[self._tiles] = struct_of(
                _Slots,
                placements=Records(Placement, (count, geoms), device),
                earlier=torch.zeros(count, geoms, 7, dtype=torch.float32, device=device),
                lights=Records(Light, (count, len(self._model.lights)), device),
                translucent=torch.zeros(count, geoms, dtype=torch.int32, device=device),
                bins=torch.zeros(count, *self._tiles, math.ceil(geoms / _BITS), dtype=torch.int32, device=device),
                is_refused=torch.zeros(count, dtype=torch.bool, device=device),
            )
        return self._slots[self._tiles]
