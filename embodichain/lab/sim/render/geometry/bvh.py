"""A four-wide bounding volume hierarchy over triangles, built by the surface area heuristic.

Nodes and leaves keep their four entries side by side, so that each test compiles to vector instructions.
"""

import numpy as np
import warp as wp

from embodichain.lab.sim.render.lanes import LANES, Vectors
from embodichain.utils.kernels import record_dtype

wp.set_module_options({"enable_backward": False})

_LEVELS = 22  # A node is split by count if its triangles might otherwise need more.

STACK_SIZE = 3 * _LEVELS + 2
"""Enough for any traversal, as a level adds at most three entries."""

_BINS = 16
_HUGE = 1e30


@wp.struct
class Node:
    """Four boxes, a row per axis. A child is a node's index, or -1 less a leaf's. An unused box has no inside."""

    centre: Vectors
    half: Vectors
    child: wp.vec4i
    triangles: wp.vec4  # How many are in each box.


@wp.struct
class Leaf:
    """Four triangles, each as a corner and the edges from it to the next two. An unused one has edges of zero."""

    corner: Vectors
    first: Vectors
    second: Vectors
    size: wp.vec4  # The longest edge. It is negative for a face of a closed solid, whose back cannot be seen.


NODE_WORDS, LEAF_WORDS = (wp.types.type_size_in_bytes(struct) // 4 for struct in (Node, Leaf))

MOST_LEAVES = 2**24
"""Of all hierarchies together. Traversals carry a child as a float, which is exact up to here."""


@wp.struct
class _Box:
    low: wp.vec3
    high: wp.vec3


@wp.func
def _empty() -> _Box:
    return _Box(wp.vec3(_HUGE), wp.vec3(-_HUGE))


@wp.func
def _union(first: _Box, second: _Box) -> _Box:
    return _Box(wp.min(first.low, second.low), wp.max(first.high, second.high))


@wp.func
def _cost(box: _Box, count: int) -> float:
    """The box's area, times the leaves and nodes that this many triangles need at least."""
    size, leaves = box.high - box.low, (count + LANES - 1) // LANES
    return (size[0] * size[1] + size[1] * size[2] + size[2] * size[0]) * float(leaves + (leaves + 1) // 3)


@wp.func
def _bounds(boxes: wp.array[_Box], first: int, end: int) -> _Box:
    box = _empty()
    for index in range(first, end):
        box = _union(box, boxes[index])
    return box


@wp.func
def _bin_of(box: _Box, axis: int, span: _Box) -> int:
    share = (box.low[axis] + box.high[axis] - span.low[axis]) / (span.high[axis] - span.low[axis])
    return wp.clamp(int(share * float(_BINS)), 0, _BINS - 1)


@wp.func
def _split(
    boxes: wp.array[_Box], order: wp.array[int], first: int, end: int, bins: wp.array[_Box], counts: wp.array[int]
) -> int:
    """Partition a range at its cheapest plane, and return where the second part begins."""
    span = _empty()
    for index in range(first, end):
        twice_centre = boxes[index].low + boxes[index].high
        span = _union(span, _Box(twice_centre, twice_centre))
    costs_above = wp.types.vector(0.0, length=_BINS)
    best_cost, best_axis, best_bin = wp.float32(_HUGE), wp.int32(-1), wp.int32(0)
    for axis in range(3):
        if span.high[axis] > span.low[axis]:
            for slot in range(bins.shape[0]):
                bins[slot] = _empty()
                counts[slot] = 0
            for index in range(first, end):
                own = _bin_of(boxes[index], axis, span)
                bins[own] = _union(bins[own], boxes[index])
                counts[own] = counts[own] + 1
            side, count = _empty(), wp.int32(0)
            for above in range(bins.shape[0] - 1, 0, -1):
                side = _union(side, bins[above])
                count += counts[above]
                costs_above[above] = _cost(side, count)
            side, count = _empty(), wp.int32(0)
            for below in range(bins.shape[0] - 1):
                side = _union(side, bins[below])
                count += counts[below]
                cost = _cost(side, count) + costs_above[below + 1]
                if cost < best_cost:
                    best_cost, best_axis, best_bin = cost, axis, below
    if best_axis < 0:
        return (first + end) // 2
    middle = first
    for index in range(first, end):
        box = boxes[index]  # On lines of their own: unpacked from a tuple, they would be references.
        triangle = order[index]
        if _bin_of(box, best_axis, span) <= best_bin:
            boxes[index] = boxes[middle]
            order[index] = order[middle]
            boxes[middle] = box
            order[middle] = triangle
            middle += 1
    return middle


@wp.kernel
def build_kernel(
    boxes: wp.array[_Box],
    order: wp.array[int],
    bins: wp.array[_Box],
    counts: wp.array[int],
    pending: wp.array[wp.vec4i],
    nodes: wp.array[Node],
    leaves: wp.array2d[int],
    totals: wp.array[int],
) -> None:
    pending[0] = wp.vec4i(0, 0, boxes.shape[0], 0)  # A node, its range of triangles, and its depth.
    waiting, node_count, leaf_count = wp.int32(1), wp.int32(1), wp.int32(0)
    while waiting > 0:
        waiting -= 1
        task = pending[waiting]
        firsts, ends = wp.vec4i(task[1], 0, 0, 0), wp.vec4i(task[2], 0, 0, 0)
        by_area = (task[2] - task[1]) >> wp.min(2 * (_LEVELS - task[3]), 31) == 0
        for new in range(1, leaves.shape[1]):
            chosen, largest = wp.int32(-1), wp.float32(-1.0)
            for part in range(new):
                size = ends[part] - firsts[part]
                cost = _cost(_bounds(boxes, firsts[part], ends[part]), size)
                cost = wp.where(by_area, cost, float(size))
                if size > LANES and cost > largest:
                    chosen, largest = part, cost
            if chosen >= 0:
                middle = (firsts[chosen] + ends[chosen]) // 2
                if by_area:
                    middle = _split(boxes, order, firsts[chosen], ends[chosen], bins, counts)
                firsts[new] = middle
                ends[new] = ends[chosen]
                ends[chosen] = middle
        node = Node()
        for part in range(LANES):
            first, end = firsts[part], ends[part]
            box = _bounds(boxes, first, end)
            margin = 1e-6 * wp.length(wp.max(wp.abs(box.low), wp.abs(box.high)))  # Over rounding in ray tests.
            for axis in range(3):
                node.centre[axis, part] = wp.where(end > first, (box.high[axis] + box.low[axis]) * 0.5, 0.0)
                node.half[axis, part] = wp.where(end > first, (box.high[axis] - box.low[axis]) * 0.5 + margin, -1e9)
            node.triangles[part] = float(end - first)
            if end - first > LANES:
                node.child[part] = node_count
                pending[waiting] = wp.vec4i(node_count, first, end, task[3] + 1)
                node_count += 1
                waiting += 1
            elif end > first:
                node.child[part] = -1 - leaf_count
                for lane in range(LANES):
                    leaves[leaf_count, lane] = wp.where(first + lane < end, order[wp.min(first + lane, end - 1)], -1)
                leaf_count += 1
        nodes[task[0]] = node
    totals[0] = node_count
    totals[1] = leaf_count


def build(corners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For triangles (T, 3, 3): the `Node` records, root first, and each leaf's triangles (leaves, 4), -1 for none."""
    count = len(corners)
    boxes = np.stack([corners.min(1), corners.max(1)], 1).astype(np.float32).reshape(count, 6)
    nodes = np.empty(count, record_dtype(Node))
    leaves, totals = np.empty((count, LANES), np.int32), np.zeros(2, np.int32)
    order = np.arange(count, dtype=np.int32)
    arguments = [
        wp.array(ptr=boxes.ctypes.data, dtype=_Box, shape=count, device="cpu"),
        order,
        wp.empty(_BINS, dtype=_Box, device="cpu"),
        np.empty(_BINS, np.int32),
        wp.empty(STACK_SIZE, dtype=wp.vec4i, device="cpu"),
        wp.array(ptr=nodes.ctypes.data, dtype=Node, shape=count, device="cpu"),
        leaves,
        totals,
    ]
    wp.launch(build_kernel, 1, arguments, device="cpu")
    return nodes[: totals[0]].copy(), leaves[: totals[1]].copy()
