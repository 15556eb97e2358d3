"""Many rays through their meshes at once.

One ray's traversal is a chain of cache misses and of branches that cannot be predicted. Here each step is a loop over
a wave of rays with no branch in it, so the misses overlap. Each ray still goes to its nearest box first.
"""

from typing import Any

import torch
import warp as wp

from embodichain.lab.sim.render.arrays import with_room
from embodichain.lab.sim.render.geometry.bvh import LEAF_WORDS, NODE_WORDS, STACK_SIZE
from embodichain.lab.sim.render.geometry.meshes import Meshes
from embodichain.lab.sim.render.intersect.triangles import Ray, box_entries, inverse_of, leaf_distances, nearest_face
from embodichain.lab.sim.render.lanes import LANES, MISS, if_less, largest, smallest, stage, unchecked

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
    children: wp.vec4
    ray: int
    pixel: int


@wp.struct
class _Tested:
    ts: wp.vec4
    facings: wp.vec4


@wp.struct
class Stream:
    rays: wp.array[_Traced]
    pixels: wp.array[int]  # Each ray's entry in `Hits`.
    at_nodes: wp.array[_Task]
    at_leaves: wp.array[_Task]
    visits: wp.array[_Visit]
    tested: wp.array[_Tested]
    fetched: wp.array[int]  # Written only so that the compiler keeps the loads of `_fetch`.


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


@wp.func
def _fetch(records: wp.uint64, size: int, tasks: wp.array[_Task], count: int, stream: Stream) -> None:
    """Bring the tasks' records, of `size` words, into the cache. So short a loop has many misses under way at once."""
    words, total, k = wp.array(ptr=records, shape=(0,), dtype=int), wp.int32(0), wp.int32(0)
    while k < count:
        first = tasks[k].child * size
        total += words[first] + words[first + 16] + words[first + size - 1]
        k += 1
    stream.fetched[0] = total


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
    tested, node_count, top = unchecked(stream.tested), wp.int32(count), wp.int32(0)
    while node_count + top > 0:
        # With no ray on its way down, take up the boxes that were put off last. One at a time needs little room.
        first = wp.where(node_count > 0, top, wp.max(top - wp.where(top < _CROWDED, WAVE, 1), 0))
        _fetch(meshes.nodes.ptr, NODE_WORDS, at_nodes, node_count, stream)
        k = wp.int32(0)
        while k < node_count:
            task = at_nodes[k]
            own, pixel = rays[task.ray], int(pixels[task.ray])
            entries = box_entries(nodes[task.child], own.ray.origin, own.inverse, near, distances[pixel])
            visits[top] = _Visit(entries, wp.vec4(nodes[task.child].child), task.ray, pixel)
            top += int(smallest(entries) < MISS)
            k += 1
        end, leaf_count = wp.int32(top), wp.int32(0)
        node_count, top, k = wp.int32(0), wp.int32(first), wp.int32(first)
        while k < end:
            visit = visits[k]
            limit, nearest = float(distances[visit.pixel]), smallest(visit.entries)
            chosen = largest(if_less(wp.vec4(nearest), visit.entries, wp.vec4(-MISS), visit.children))
            left = if_less(wp.abs(visit.children - wp.vec4(chosen)), wp.vec4(0.5), wp.vec4(MISS), visit.entries)
            child, goes = int(chosen), int(nearest < limit)
            at_nodes[node_count] = _Task(child, visit.ray)
            at_leaves[leaf_count] = _Task(-1 - child, visit.ray)
            node_count += goes & int(child >= 0)
            leaf_count += goes & int(child < 0)
            visits[top] = _Visit(left, visit.children, visit.ray, visit.pixel)
            top += int(smallest(left) < limit)
            k += 1
        _fetch(meshes.leaves.ptr, LEAF_WORDS, at_leaves, leaf_count, stream)
        k = wp.int32(0)
        while k < leaf_count:  # Alone, the tests are vectorized whole.
            ts, facings = leaf_distances(leaves[at_leaves[k].child], rays[at_leaves[k].ray].ray, near)
            tested[k] = _Tested(ts, facings)
            k += 1
        k = wp.int32(0)
        while k < leaf_count:
            task = at_leaves[k]
            pixel = pixels[task.ray]
            if smallest(tested[k].ts) < distances[pixel]:
                t, face = nearest_face(tested[k].ts, tested[k].facings)
                distances[pixel] = t
                geoms[pixel] = rays[task.ray].geom
                faces[pixel] = wp.cast(task.child * wp.static(2 * LANES) + face, wp.float32)
            k += 1
