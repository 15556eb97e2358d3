"""A model's meshes and height fields as triangles in one shared set of hierarchies."""

from dataclasses import dataclass
from typing import Any

import mujoco
import numpy as np
import torch
import warp as wp

from embodichain.lab.sim.render.arrays import aligned_zeros, with_arrays
from embodichain.lab.sim.render.geometry import bvh
from embodichain.lab.sim.render.lanes import LANES, Integers, Vectors, unchecked
from embodichain.lab.sim.render.workers import Workers
from embodichain.utils.kernels import record_dtype

wp.set_module_options({"enable_backward": False})

_CREASE = 0.8  # Below this cosine to its face, a vertex normal is across an edge, and the face is shaded flat.
_HOST = torch.device("cpu")


@dataclass
class Triangles:
    """Per corner: positions (T, 3, 3), shading normals (T, 3, 3), and texture coordinates (T, 3, 2) if any."""

    corners: np.ndarray
    normals: np.ndarray
    uvs: np.ndarray | None = None
    is_solid: np.ndarray | None = None
    """(T,): whether each faces out of a closed surface. None leaves that to be found out."""


@wp.struct
class Meshes:
    """Triangle i is lane i % 4 of leaf i // 4. Skins come first, then the other meshes that have `uvs`.

    What varies across a triangle is kept as affine functions of the point: a gradient, and then a constant.
    """

    nodes: wp.array[bvh.Node]
    leaves: wp.array[bvh.Leaf]
    normals: wp.array[wp.vec4]  # Three functions for each triangle.
    uvs: wp.array[wp.vec4]  # Two.
    motions: wp.array[wp.vec4]  # Three for a skin's: from the point to where it was a control step ago.


@wp.struct
class _Source:
    corners: wp.array[wp.mat33]
    normals: wp.array[wp.mat33]
    uvs: wp.array[wp.types.matrix((3, 2), float)]
    is_solid: wp.array[wp.bool]
    order: wp.array[int]  # The triangle in each lane of each leaf.


@wp.func
def write_functions(
    functions: wp.array[wp.vec4], triangle: int, count: int, corners: wp.mat33, values: wp.mat33
) -> None:
    """Store the functions that take the first `count` columns of `values`, a row per corner, across a triangle."""
    first, second = corners[1] - corners[0], corners[2] - corners[0]
    normal = wp.cross(first, second)
    normal /= wp.max(wp.length_sq(normal), 1e-32)
    for column in range(count):
        base = values[0, column]
        gradient = wp.cross(second, normal) * (values[1, column] - base)
        gradient += wp.cross(normal, first) * (values[2, column] - base)
        functions[triangle * count + column] = wp.vec4(*gradient, base - wp.dot(gradient, corners[0]))


@wp.func
def write_corners(meshes: wp.ref[Meshes], triangle: int, corners: wp.mat33, is_solid: bool) -> None:
    """Store a triangle in its lane of its leaf."""
    a, b, c = corners[0], corners[1], corners[2]
    longest = wp.max(wp.length(b - c), wp.max(wp.length(a - b), wp.length(a - c)))
    for _ in range(2):  # From the corner that faces the longest edge, a needle's normal loses the least to rounding.
        if wp.length(b - c) < longest:
            last = wp.vec3(a)
            a = wp.vec3(b)
            b = wp.vec3(c)
            c = last
    values = wp.array(ptr=meshes.leaves.ptr, shape=(meshes.leaves.shape[0], 10, LANES), dtype=float)[triangle >> 2]
    for axis in range(3):
        values[axis, triangle & 3] = a[axis]
        values[3 + axis, triangle & 3] = b[axis] - a[axis]
        values[6 + axis, triangle & 3] = c[axis] - a[axis]
    values[9, triangle & 3] = wp.where(is_solid, -longest, longest)


@wp.func
def functions_at(functions: wp.array[wp.vec4], firsts: Integers, offset: int) -> wp.mat44:
    """The functions at `firsts[0] + offset`, a column for each lane."""
    own = unchecked(functions)
    return wp.matrix_from_cols(
        own[firsts[0, 0] + offset], own[firsts[0, 1] + offset], own[firsts[0, 2] + offset], own[firsts[0, 3] + offset]
    )


@wp.func
def evaluated(functions: wp.mat44, points: Vectors) -> wp.vec4:
    across = wp.cw_mul(functions[0], points[0]) + wp.cw_mul(functions[1], points[1])
    return across + wp.cw_mul(functions[2], points[2]) + functions[3]


@wp.kernel
def _fill(meshes: Meshes, source: _Source, first: int) -> None:
    own, triangle = source.order[wp.tid()], first + wp.tid()
    if own < 0:
        return
    corners = source.corners[own]
    write_corners(meshes, triangle, corners, source.is_solid[own])
    write_functions(meshes.normals, triangle, 3, corners, source.normals[own])
    if source.uvs.shape[0] > 0:
        uvs = wp.transpose(source.uvs[own])
        write_functions(meshes.uvs, triangle, 2, corners, wp.matrix_from_cols(uvs[0], uvs[1], wp.vec3()))


@wp.func
def _representative(parents: wp.array[int], vertex: int) -> int:
    found = wp.int32(vertex)
    while parents[found] != found:
        parents[found] = parents[parents[found]]
        found = parents[found]
    return found


@wp.kernel
def _label_pieces(faces: wp.array2d[int], parents: wp.array[int], labels: wp.array[int]) -> None:
    """Union-find: faces that are connected get the same label."""
    for face in range(faces.shape[0]):
        for corner in range(1, 3):
            parents[_representative(parents, faces[face, corner])] = _representative(parents, faces[face, 0])
    for face in range(faces.shape[0]):
        labels[face] = _representative(parents, faces[face, 0])


def mesh_triangles(model: mujoco.MjModel, mesh: int) -> Triangles:
    """A mesh, in the frame of the geoms that use it."""
    faces = slice(model.mesh_faceadr[mesh], model.mesh_faceadr[mesh] + model.mesh_facenum[mesh])
    corners = model.mesh_vert[model.mesh_vertadr[mesh] + model.mesh_face[faces]]
    normals = model.mesh_normal[model.mesh_normaladr[mesh] + model.mesh_facenormal[faces]]
    first_uv = model.mesh_texcoordadr[mesh]
    uvs = model.mesh_texcoord[first_uv + model.mesh_facetexcoord[faces]] if first_uv >= 0 else None
    return Triangles(corners, _creased(corners, normals), uvs)


def hfield_triangles(model: mujoco.MjModel, hfield: int) -> Triangles:
    """A height field's surface, split as MuJoCo collides with it, with its sides and its base."""
    rows, columns = model.hfield_nrow[hfield], model.hfield_ncol[hfield]
    half_x, half_y, top, base = model.hfield_size[hfield]
    heights = top * model.hfield_data[model.hfield_adr[hfield] :][: rows * columns].reshape(rows, columns)
    xs, ys = np.linspace(-half_x, half_x, columns), np.linspace(-half_y, half_y, rows)
    points = np.dstack([*np.meshgrid(xs, ys), heights])
    slope_y, slope_x = np.gradient(heights, ys, xs)
    up = np.dstack([-slope_x, -slope_y, np.ones_like(heights)])

    rim = np.concatenate([points[0], points[1:, -1], points[-1, -2::-1], points[-2::-1, 0]])
    sides = np.stack([rim * (1, 1, 0) - (0, 0, base), rim])
    bottom = np.dstack([*np.meshgrid([-half_x, half_x], [half_y, -half_y]), np.full((2, 2), -base)])
    corners = np.concatenate([_grid_triangles(grid) for grid in (points, sides, bottom)])
    normals = np.zeros_like(corners)
    normals[: 2 * (rows - 1) * (columns - 1)] = _grid_triangles(up / np.linalg.norm(up, axis=2, keepdims=True))
    return Triangles(corners, _creased(corners, normals), is_solid=np.ones(len(corners), bool))


def hierarchies(meshes: list[Triangles], workers: Workers) -> list[tuple[np.ndarray, np.ndarray]]:
    """`bvh.build` of each mesh, which also gets its `is_solid`."""
    built: list[Any] = [None] * len(meshes)

    def build(worker: int, index: int) -> None:
        if meshes[index].is_solid is None:
            _orient(meshes[index])
        built[index] = bvh.build(meshes[index].corners)

    for kernel in (bvh.build_kernel, _fill) if meshes else ():
        wp.Launch(kernel, wp.get_device("cpu"))  # Or each thread would compile and load its module at once.
    workers.for_each(build, range(len(meshes)), len(meshes))
    return built


def packed(
    meshes: list[Triangles], built: list[tuple[np.ndarray, np.ndarray]], skins: int, device: torch.device
) -> tuple[Any, np.ndarray]:
    """The `Meshes` of these meshes and their hierarchies, of which the first are `skins`; and each one's root node."""
    roots = np.cumsum([0, *(len(nodes) for nodes, _ in built)])
    firsts = np.cumsum([0, *(order.size for _, order in built)])
    if firsts[-1] > LANES * bvh.MOST_LEAVES:
        raise ValueError(f"the meshes have {sum(len(x.corners) for x in meshes):,} triangles, too many to draw")
    with_uvs = max((firsts[index + 1] for index, mesh in enumerate(meshes) if mesh.uvs is not None), default=0)
    functions = {"normals": 3 * firsts[-1], "uvs": 2 * with_uvs, "motions": 3 * firsts[skins]}
    arrays = {name: aligned_zeros(4 * count, np.float32) for name, count in functions.items()}
    arrays["nodes"] = aligned_zeros(roots[-1], record_dtype(bvh.Node))
    arrays["leaves"] = aligned_zeros(firsts[-1] // LANES, record_dtype(bvh.Leaf))
    target = with_arrays(Meshes, _HOST, **arrays)
    for mesh, (nodes, order), root, first in zip(meshes, built, roots, firsts, strict=False):
        own = arrays["nodes"][root : root + len(nodes)]
        own[:] = nodes
        own["child"] += np.where(nodes["child"] < 0, -(first // LANES), root).astype(np.int32)
        values = {name: getattr(mesh, name) for name in ("corners", "normals", "uvs")}
        values = {name: np.ascontiguousarray(x, np.float32) for name, x in values.items() if x is not None}
        source = with_arrays(_Source, _HOST, is_solid=mesh.is_solid, order=order, **values)
        wp.launch(_fill, order.size, [target, source, int(first)], device="cpu")
    return with_arrays(Meshes, device, **arrays), roots


def _orient(mesh: Triangles) -> None:
    """Find the pieces of a mesh that are closed. Turn those that are inside out, but let them show both sides: such
    a piece may be a room.
    """
    bits = (mesh.corners.astype(np.float32) + 0.0).view(np.uint32).astype(np.uint64)
    hashes = _scrambled(_scrambled(_scrambled(bits[..., 0]) + bits[..., 1]) + bits[..., 2])
    vertices, faces = np.unique(hashes, return_inverse=True)
    labels, parents = np.empty(len(hashes), np.int32), np.arange(len(vertices), dtype=np.int32)
    wp.launch(_label_pieces, 1, [faces.reshape(-1, 3).astype(np.int32), parents, labels], device="cpu")
    # In a closed piece each edge is walked as often one way as the other, so these random numbers cancel.
    starts, ends = (hashes >> 24 & 0xFFFF).astype(float), (hashes >> 48).astype(float)
    is_closed = np.bincount(labels, (starts * (np.roll(ends, 1, 1) - np.roll(ends, -1, 1))).sum(1))[labels] == 0
    a, b, c = mesh.corners.astype(float).transpose(1, 0, 2)
    is_outward = np.bincount(labels, (np.cross(a, b) * c).sum(1))[labels] > 0
    mesh.is_solid, turned = is_closed & is_outward, is_closed & ~is_outward
    mesh.normals[turned] *= -1
    for values in (mesh.corners, mesh.normals, mesh.uvs):
        if values is not None:
            values[turned] = values[turned, ::-1]


def _scrambled(values: np.ndarray) -> np.ndarray:
    values = values * np.uint64(0x9E3779B97F4A7C15)
    return (values ^ values >> 32) * np.uint64(0xBF58476D1CE4E5B9)


def _grid_triangles(grid: np.ndarray) -> np.ndarray:
    """Two triangles for each cell of (rows, columns, 3), facing along columns x rows."""
    near, right, far, left = grid[:-1, :-1], grid[:-1, 1:], grid[1:, 1:], grid[1:, :-1]
    return np.stack([near, right, far, near, far, left], 2).reshape(-1, 3, 3)


def _creased(corners: np.ndarray, normals: np.ndarray) -> np.ndarray:
    face = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])[:, None]
    face /= np.linalg.norm(face, axis=2, keepdims=True) + 1e-30
    return np.where((normals * face).sum(2, keepdims=True) < _CREASE, face, normals).clip(-1, 1)
