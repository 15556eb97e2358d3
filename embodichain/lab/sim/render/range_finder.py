"""Casting a fixed set of rays in every env, four at a time. Rays are of unit length, in the sensor's frame."""

import math
from collections.abc import Collection, Mapping

import numpy as np
import torch
import warp as wp
from torch import Tensor

from embodichain.lab.sim.render.arrays import with_room
from embodichain.lab.sim.render.cpu.streams import WAVE, Hits, Stream, add_ray, new_stream, trace
from embodichain.lab.sim.render.geometry.bvh import STACK_SIZE
from embodichain.lab.sim.render.geometry.meshes import Meshes
from embodichain.lab.sim.render.geometry.shapes import ABSENT, HFIELD, PLANE, Grid
from embodichain.lab.sim.render.intersect.height_fields import clearance, clearances, walk
from embodichain.lab.sim.render.intersect.primitives import box_span, primitive_distances
from embodichain.lab.sim.render.intersect.triangles import ALL_BACKS, Pending, Ray, mesh_distance
from embodichain.lab.sim.render.lanes import (
    FAST_MATH,
    LANES,
    MISS,
    Vectors,
    dots,
    if_less,
    lane_of,
    largest,
    quads_from,
    scaled,
    spread,
    turned,
    unchecked,
    xyz,
)
from embodichain.lab.sim.render.model import RenderModel
from embodichain.lab.sim.render.placement import Placement, may_meet, mesh_ray, placement_of, refuses
from embodichain.lab.sim.render.renderer import Renderer
from embodichain.utils.kernels import Launcher, Records

wp.set_module_options(FAST_MATH)

_RAYS_WORTH_A_THREAD = 2**13
_BUNDLE = 2  # Quads of rays that are culled together.
_GROUP = LANES * _BUNDLE


@wp.struct
class _Bundles:
    """Four cones, which hold their rays once grown by `radius`. One that is too wide has a cosine and sine of 0."""

    apex: Vectors
    radius: wp.vec4
    axis: Vectors
    cosine: wp.vec4
    sine: wp.vec4


@wp.func
def _overlaps(bundles: _Bundles, bounds: wp.vec4) -> wp.vec4:
    """Negative for the cones that pass a ball by."""
    offsets = spread(xyz(bounds)) - bundles.apex
    ahead = dots(offsets, bundles.axis)
    aside = scaled(offsets - scaled(bundles.axis, ahead), bundles.cosine)
    reach = wp.vec4(bounds[3]) + bundles.radius + wp.cw_mul(ahead, bundles.sine)
    return wp.cw_mul(reach, wp.abs(reach)) - dots(aside, aside)


@wp.func
def _sort_near_to_far(
    model: wp.ref[RenderModel], poses: wp.array[wp.transform], eye: wp.vec3, geoms: wp.array[int], keys: wp.array[float]
) -> None:
    """The last env's order is nearly right. Ties go by number, so that the result does not depend on that env."""
    for index in range(keys.shape[0]):
        geom, slot = int(geoms[index]), wp.int32(index)
        centre = wp.transform_point(model.shapes[geom].pose, model.shapes[geom].centre)
        key = wp.length_sq(wp.transform_point(poses[model.shapes[geom].body], centre) - eye)
        while slot > 0 and (keys[slot - 1] > key or (keys[slot - 1] == key and geoms[slot - 1] > geom)):
            keys[slot] = keys[slot - 1]
            geoms[slot] = geoms[slot - 1]
            slot -= 1
        keys[slot] = key
        geoms[slot] = geom


@wp.func
def _field_distances(
    heights: wp.array[float],
    grid: Grid,
    shape: Placement,
    starts: Vectors,
    directions: Vectors,
    near: float,
    fars: wp.vec4,
    from_inside: bool,
) -> wp.vec4:
    half, ts = wp.vec3(shape.size[0], shape.size[1], shape.half[2]), wp.vec4(MISS)
    to_cells = wp.vec3(0.5 * float(grid.columns - 1) / half[0], 0.5 * float(grid.rows - 1) / half[1], 1.0)
    corner, centred = wp.vec3(half[0], half[1], 0.0), starts - spread(wp.vec3(0.0, 0.0, shape.centre[2]))
    if from_inside and largest(wp.abs(directions[0]) + wp.abs(directions[1]) + directions[2]) < -0.999999:
        # Straight down, a ray meets one cell.
        ts = wp.max(clearances(heights, grid, wp.cw_mul(starts + spread(corner), spread(to_cells))), wp.vec4())
        beside = wp.max(wp.abs(starts[0]) - wp.vec4(half[0]), wp.abs(starts[1]) - wp.vec4(half[1]))
        return if_less(wp.vec4(), wp.max(beside, -centred[2] - wp.vec4(half[2])), wp.vec4(MISS), ts)
    enter, leave = box_span(half, centred, directions)
    firsts = wp.max(enter, wp.vec4(near))
    lengths, points = wp.min(leave, fars) - firsts, starts + scaled(directions, firsts) + spread(corner)
    lane = wp.int32(0)
    while lane < LANES:
        if lengths[lane] >= 0.0:
            start, direction = (
                wp.cw_mul(lane_of(points, lane), to_cells),
                wp.cw_mul(lane_of(directions, lane), to_cells),
            )
            if (from_inside or enter[lane] > near) and clearance(heights, grid, start) <= 0.0:
                ts[lane] = firsts[lane]  # It starts inside, or comes in through a side or the base.
            else:
                ts[lane] = firsts[lane] + walk(heights, grid, start, direction, lengths[lane])
        lane += 1
    return ts


@wp.func
def _solid_distances(shape: Placement, starts: Vectors, directions: Vectors, near: float, from_inside: bool) -> wp.vec4:
    ts = primitive_distances(shape.kind, shape.size, starts, directions)
    behind = wp.vec4(MISS)
    if from_inside and largest(-ts) > 0.0:
        behind = wp.vec4()
        if shape.kind != PLANE:  # Inside a solid, the way in lies behind in both directions.
            behind = if_less(
                primitive_distances(shape.kind, shape.size, starts, -directions), wp.vec4(), behind, wp.vec4(MISS)
            )
    return if_less(ts, wp.vec4(near), behind, ts)


@wp.func
def _mesh_distance(meshes: wp.ref[Meshes], root: int, ray: Ray, near: float, far: float, starts_in_box: bool) -> float:
    """A ray that `starts_in_box` reads 0 if it leaves a solid before it enters one."""
    stack = wp.zeros(STACK_SIZE, dtype=Pending)
    ray.backs = wp.where(starts_in_box, ALL_BACKS, ray.backs)
    t, face = mesh_distance(meshes, root, ray, near, wp.where(starts_in_box, MISS, far), stack[0:STACK_SIZE])
    if face < 0:
        return MISS
    return wp.where(face & 1 != 0 and meshes.leaves[face >> 3].size[(face >> 1) & 3] < 0.0, 0.0, t)


@wp.kernel
def _cast_rays(
    model: RenderModel,
    geoms: wp.array[int],
    keys: wp.array[float],
    poses: wp.array2d[wp.transform],
    forms: wp.array2d[wp.vec2],
    sensors: wp.array[wp.transform],
    tree: int,
    skin_slot: int,
    ray_origins: wp.array[Vectors],
    ray_directions: wp.array[Vectors],
    bundles: wp.array[_Bundles],
    near: float,
    far: float,
    from_inside: bool,
    quads_per_thread: int,
    envs: wp.array[wp.int64],
    refused: wp.array[int],
    stream: Stream,
    hits: Hits,
    nearest: wp.array2d[float],
    distance: wp.array2d[float],
    position: wp.array2d[wp.vec3],
    is_valid: wp.array2d[wp.bool],
) -> None:
    """With `from_inside`, a ray that starts in a solid reads 0. Without a `stream`, each ray is traced by itself.

    Given room for their `keys`, the geoms are sorted, so that near meshes spare the rays those behind them.
    """
    threads_per_env = (ray_origins.shape[0] + quads_per_thread - 1) // quads_per_thread
    slot, first = wp.tid() // threads_per_env, (wp.tid() % threads_per_env) * quads_per_thread
    env, end = int(envs[slot]), wp.min(first + quads_per_thread, ray_origins.shape[0])
    if refuses(poses, sensors, env, refused):
        return
    origins, directions, sensor, found = (
        unchecked(ray_origins),
        unchecked(ray_directions),
        sensors[env],
        quads_from(nearest[env], 0),
    )
    own_hits, waiting = Hits(nearest[env], hits.geoms, hits.faces), wp.int32(0)
    cleared = wp.int32(first)
    while cleared < end:
        found[cleared] = wp.vec4(far)
        cleared += 1
    _sort_near_to_far(model, poses[env], wp.transform_get_translation(sensor), geoms, keys)
    for index in range(geoms.shape[0]):
        shape = placement_of(model, geoms[index], poses[env], forms, env, sensor, tree, skin_slot + slot)
        quad, overlaps = wp.where(shape.kind == ABSENT, end, first - 1), wp.vec4()
        while quad + 1 < end:
            quad += 1
            if quad == first or quad % _GROUP == 0:
                overlaps = _overlaps(unchecked(bundles)[quad // _GROUP], shape.bounds)
                if largest(overlaps) < 0.0:
                    quad = quad | wp.static(_GROUP - 1)
                    continue
            fars = wp.vec4(found[quad])
            if overlaps[(quad // _BUNDLE) & 3] < 0.0 or not may_meet(
                shape.bounds, origins[quad], directions[quad], fars
            ):
                continue
            starts = spread(shape.origin) + turned(shape.rotation, origins[quad])
            aims = turned(shape.rotation, directions[quad])
            if shape.root < 0:
                found[quad] = wp.min(fars, _solid_distances(shape, starts, aims, near, from_inside))
                continue
            if shape.kind == HFIELD:
                grid = model.grids[geoms[index]]
                found[quad] = wp.min(
                    fars, _field_distances(model.heights, grid, shape, starts, aims, near, fars, from_inside)
                )
                continue
            enter, leave = box_span(shape.half, starts - spread(shape.centre), aims)
            room = wp.min(leave, fars) - wp.max(enter, wp.vec4(near))
            lane = wp.where(largest(room) >= 0.0, 0, LANES)
            while lane < LANES:
                if room[lane] >= 0.0:
                    ray, at = (
                        mesh_ray(shape, lane_of(starts, lane), lane_of(aims, lane), 1.0),
                        quad * LANES + lane,
                    )
                    is_in_box = from_inside and enter[lane] < 0.0
                    if is_in_box or stream.rays.shape[0] == 0:
                        t = _mesh_distance(model.meshes, shape.root, ray, near, fars[lane], is_in_box)
                        nearest[env, at] = wp.min(nearest[env, at], t)
                    else:
                        add_ray(stream, waiting, ray, shape.root, 0, at)
                        waiting += 1
                    if waiting == WAVE:
                        trace(model.meshes, stream, waiting, near, own_hits)
                        waiting = wp.int32(0)
                lane += 1
    if waiting > 0:
        trace(model.meshes, stream, waiting, near, own_hits)
    to_arena, place = wp.quat_to_matrix(wp.transform_get_rotation(sensor)), spread(wp.transform_get_translation(sensor))
    distances, positions, valid = unchecked(distance[env]), unchecked(position[env]), unchecked(is_valid[env])
    own, beams = wp.int32(first), int(distance.shape[1])
    while own < end:
        hit = if_less(found[own], wp.vec4(far), wp.vec4(1.0), wp.vec4())
        lengths = wp.cw_mul(found[own], hit)
        points = scaled(place + turned(to_arena, origins[own] + scaled(directions[own], lengths)), hit)
        for part in range(LANES):
            beam = own * LANES + part
            if beam < beams:
                distances[beam] = lengths[part]
                positions[beam] = lane_of(points, part)
                valid[beam] = hit[part] > 0.0
        own += 1


def _bundles(origins: np.ndarray, directions: np.ndarray, device: torch.device) -> Records:
    size = _BUNDLE * LANES
    origins, directions = (
        np.pad(x, ((0, -len(x) % (_GROUP * LANES)), (0, 0)), "edge").reshape(-1, size, 3) for x in (origins, directions)
    )
    apexes, axes = origins.mean(1, keepdims=True), directions.mean(1, keepdims=True)
    axes /= np.linalg.norm(axes, axis=2, keepdims=True) + 1e-12
    angles = np.arccos((directions * axes).sum(2).min(1).clip(-1, 1)) + 1e-4
    fields = {
        "apex": apexes[:, 0],
        "radius": np.linalg.norm(origins - apexes, axis=2).max(1) + 1e-5,
        "axis": axes[:, 0],
    }
    fields |= {"cosine": np.cos(angles) * (angles < 1.5), "sine": np.sin(angles) * (angles < 1.5)}
    bundles = Records(_Bundles, (len(angles) // LANES,), device)
    for name, values in fields.items():
        by_lane = torch.from_numpy(values).unflatten(0, (-1, LANES)).movedim(1, -1)
        bundles[name].copy_(by_lane.reshape(bundles[name].shape))
    return bundles


class RangeFinder:
    """Rays (N, 3) in a sensor's frame, which see what cameras see, but for the geoms of `ignored_bodies`."""

    def __init__(
        self,
        renderer: Renderer,
        rays: tuple[np.ndarray, np.ndarray],
        limits: tuple[float, float],
        ignored_bodies: Collection[int],
        from_inside: bool,
        out: Mapping[str, Tensor],
        mount: int = 0,
    ) -> None:
        """`rays` are origins and unit directions. `out` has `distance`, `position` and `is_valid`, each (B, N, ...).

        `mount` is the body that carries the sensor.
        """
        self.renderer, device = renderer, renderer.device
        self._rays, quads = len(rays[0]), math.ceil(len(rays[0]) / LANES)
        padded = (np.pad(x, ((0, quads * LANES - self._rays), (0, 0)), "edge").reshape(quads, LANES, 3) for x in rays)
        origins, directions = (torch.tensor(x, dtype=torch.float32, device=device).mT.contiguous() for x in padded)
        self.directions = torch.tensor(rays[1], dtype=torch.float32, device=device)
        seen = [index for index, body in enumerate(renderer.model.geom_bodies) if body not in ignored_bodies]
        self.seen_bodies = [renderer.model.geom_bodies[index] for index in seen]
        """The body of each geom that the rays can meet."""
        # On a CPU one thread takes a whole env, and places each geom once.
        self._threads_per_env = quads if renderer.is_per_pixel else 1
        arguments = {
            "model": renderer.model.selection(),
            "refused": renderer.refused,
            "tree": renderer.tree_of(mount),
            "ray_origins": origins,
            "ray_directions": directions,
            "bundles": _bundles(*rays, device),
            "near": limits[0],
            "far": min(limits[1], MISS / 2),
            "from_inside": from_inside,
            "quads_per_thread": quads // self._threads_per_env,
            "nearest": origins.new_empty(len(out["distance"]), quads * LANES),
        }
        self._launches, sorts = [], renderer.model.has_meshes and not renderer.is_per_pixel
        for worker in range(renderer.threads):
            own = {"stream": Stream(), "hits": Hits(), "skin_slot": renderer.skin_slot(worker)}
            own["geoms"] = torch.tensor(seen, dtype=torch.int32, device=device)
            own["keys"] = origins.new_empty(len(seen) * sorts)
            if not renderer.is_per_pixel:
                own |= {"stream": new_stream(device), "hits": with_room(Hits, device, quads * LANES)}
            self._launches.append(Launcher(_cast_rays, device, **arguments, **own, **out))

    def cast(self, body_poses: Tensor, forms: Tensor, poses: Tensor, env_ids: Tensor) -> None:
        """Fill some envs' rows, from the arena-frame poses of the bodies (B, bodies, 7) and the sensor (B, 7).

        `forms` is as in `Views`.
        """

        def take(worker: int, work: Tensor) -> None:
            for ids in self.renderer.with_skins_posed(worker, work, body_poses):
                self._launches[worker](
                    ids.shape[0] * self._threads_per_env, poses=body_poses, forms=forms, sensors=poses, envs=ids
                )

        self.renderer.share_out(take, env_ids, env_ids.shape[0] * self._rays / _RAYS_WORTH_A_THREAD, evenly=True)
