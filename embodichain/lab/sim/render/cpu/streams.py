"""Many rays through their meshes at once.

One ray's traversal is a chain of cache misses and of branches that cannot be predicted. Here each step is a loop over
a wave of rays with no branch in it, so the misses overlap. Each ray still goes to its nearest box first.
"""

from typing import Any

import torch
import warp as wp

from embodichain.lab.sim.render.arrays import with_room
from embodichain.lab.sim.render.geometry.bvh import STACK_SIZE
from embodichain.lab.sim.render.geometry.meshes import Meshes
from embodichain.lab.sim.render.intersect.triangles import Ray, box_entries, inverse_of, nearest_face
from embodichain.lab.sim.render.lanes import LANES, MISS, if_less, lane_numbers, smallest, stage, unchecked

wp.set_module_options({"enable_backward": False})

WAVE = 128
"""The most rays that are traced at once."""

_CROWDED = WAVE * STACK_SIZE // 3  # One wave's descent leaves at most this many visits.


@wp.struct
class Hits:
    """What each pixel or ray has met so far. All are floats, which the same instructions select."""

    distances: wp.array[float]
    geoms: wp.array[float]  # -1 for none.
    faces: wp.array[float]  # An integer's bits.


@wp.struct
class _Traced:
    ray: Ray
    inverse: wp.vec3
    geom: float


@wp.struct
class _Task:
    child: int
    ray: int


@wp.struct
class _Visit:
    """Where a ray enters those of a node's boxes that it has yet to search."""

    entries: wp.vec4
    node: int
    ray: int


@wp.struct
class Stream:
    rays: wp.array[_Traced]
    pixels: wp.array[int]  # Each ray's entry in `Hits`.
    at_nodes: wp.array[_Task]
    at_leaves: wp.array[_Task]
    visits: wp.array[_Visit]


def new_stream(device: torch.device) -> Any:
    """Memory for one thread."""
    return with_room(Stream, device, WAVE + 1, visits=2 * _CROWDED + STACK_SIZE)


@wp.func
def add_ray(stream: Stream, index: int, ray: Ray, node: int, geom: int, pixel: int) -> None:
    """Set the ray that `trace` will take from `node` down."""
    rays, pixels, tasks = unchecked(stream.rays), unchecked(stream.pixels), unchecked(stream.at_nodes)
    rays[index] = _Traced(ray, inverse_of(ray.direction), float(geom))
    pixels[index] = pixel
    tasks[index] = _Task(node, index)


@stage
def trace(meshes: wp.ref[Meshes], stream: Stream, count: int, near: float, hits: Hits) -> None:
    """Lay over `hits` what the stream's first `count` rays meet."""
    nodes, leaves, rays, pixels = (
        unchecked(meshes.nodes),
        unchecked(meshes.leaves),
        unchecked(stream.rays),
        unchecked(stream.pixels),
    )
    at_nodes, at_leaves, visits = unchecked(stream.at_nodes), unchecked(stream.at_leaves), unchecked(stream.visits)
    distances, geoms, faces = unchecked(hits.distances), unchecked(hits.geoms), unchecked(hits.faces)
    words = wp.array(ptr=meshes.nodes.ptr, shape=(0,), dtype=int)
    node_count, top = wp.int32(count), wp.int32(0)
    while node_count + top > 0:
        # With no ray on its way down, take up the boxes that were put off last. One at a time needs little room.
        first = wp.where(node_count > 0, top, wp.max(top - wp.where(top < _CROWDED, WAVE, 1), 0))
        k = wp.int32(0)
        while k < node_count:
            task = at_nodes[k]
            own = rays[task.ray]
            entries = box_entries(nodes[task.child], own.ray.origin, own.inverse, near, distances[pixels[task.ray]])
            visits[top] = _Visit(entries, task.child, task.ray)
            top += int(smallest(entries) < MISS)
            k += 1
        end, leaf_count = wp.int32(top), wp.int32(0)
        node_count, top, k = wp.int32(0), wp.int32(first), wp.int32(first)
        while k < end:
            visit = visits[k]
            limit, nearest = distances[pixels[visit.ray]], smallest(visit.entries)
            lane = smallest(if_less(wp.vec4(nearest), visit.entries, wp.vec4(3.0), lane_numbers()))
            left = if_less(wp.abs(lane_numbers() - wp.vec4(lane)), wp.vec4(0.5), wp.vec4(MISS), visit.entries)
            child, goes = words[visit.node * 32 + 24 + int(lane)], int(nearest < limit)
            at_nodes[node_count] = _Task(child, visit.ray)
            at_leaves[leaf_count] = _Task(-1 - child, visit.ray)
            node_count += goes & int(child >= 0)
            leaf_count += goes & int(child < 0)
            visits[top] = _Visit(left, visit.node, visit.ray)
            top += int(smallest(left) < limit)
            k += 1
        k = wp.int32(0)
        while k < leaf_count:
            task = at_leaves[k]
            own = rays[task.ray]
            pixel = pixels[task.ray]
            t, face = nearest_face(leaves[task.child], own.ray, near)
            is_nearer = t < distances[pixel]
            distances[pixel] = wp.min(t, distances[pixel])
            geoms[pixel] = wp.where(is_nearer, own.geom, geoms[pixel])
            faces[pixel] = wp.where(
                is_nearer, wp.cast(task.child * wp.static(2 * LANES) + face, wp.float32), faces[pixel]
            )
            k += 1
