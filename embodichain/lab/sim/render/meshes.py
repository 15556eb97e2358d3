"""A model's meshes and height fields as triangles in one shared set of hierarchies."""

from concurrent.futures import Executor
from dataclasses import dataclass

import mujoco
import numpy as np

from embodichain.lab.sim.render import bvh

_CREASE = 0.8  # Below this cosine to its face, a vertex normal is across an edge, and the face is shaded flat.


@dataclass
class Triangles:
    """Per corner: positions (T, 3, 3), shading normals (T, 3, 3), and texture coordinates (T, 3, 2) if any."""

    corners: np.ndarray
    normals: np.ndarray
    uvs: np.ndarray | None = None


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
    return Triangles(corners, _creased(corners, normals))


def packed(meshes: list[Triangles], pool: Executor) -> tuple[dict[str, np.ndarray], list[int]]:
    """The arrays of `Geometry` that hold meshes, and each mesh's root node. Triangle i is lane i % 4 of leaf i // 4."""
    has_uvs = any(mesh.uvs is not None for mesh in meshes)
    parts: dict[str, list[np.ndarray]] = {"nodes": [], "leaves": [], "normals": [], "uvs": []}
    roots, node_count, leaf_count = [], 0, 0
    for mesh, (nodes, lanes) in zip(meshes, bvh.build([mesh.corners for mesh in meshes], pool), strict=True):
        nodes["child"] += np.where(nodes["child"] < 0, -leaf_count, node_count)
        roots.append(node_count)
        node_count, leaf_count = node_count + len(nodes), leaf_count + len(lanes)
        parts["nodes"].append(nodes.view(np.int32))
        parts["leaves"].append(mesh.corners[lanes].transpose(0, 2, 3, 1).astype(np.float32))
        parts["normals"].append(np.round(mesh.normals[lanes] * 32767).astype(np.int16))
        if has_uvs:
            parts["uvs"].append(np.zeros((*lanes.shape, 3, 2), np.float32) if mesh.uvs is None else mesh.uvs[lanes])
    return {name: np.concatenate([x.ravel() for x in arrays] or [np.zeros(0)]) for name, arrays in parts.items()}, roots


def _grid_triangles(grid: np.ndarray) -> np.ndarray:
    """Two triangles for each cell of (rows, columns, 3), facing along columns x rows."""
    near, right, far, left = grid[:-1, :-1], grid[:-1, 1:], grid[1:, 1:], grid[1:, :-1]
    return np.stack([near, right, far, near, far, left], 2).reshape(-1, 3, 3)


def _creased(corners: np.ndarray, normals: np.ndarray) -> np.ndarray:
    face = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])[:, None]
    face /= np.linalg.norm(face, axis=2, keepdims=True) + 1e-30
    return np.where((normals * face).sum(2, keepdims=True) < _CREASE, face, normals).clip(-1, 1)
