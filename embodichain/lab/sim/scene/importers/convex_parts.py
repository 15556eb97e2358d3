"""Splitting a collision mesh into the parts that each get a convex hull."""

from typing import Any

import numpy as np
import scipy  # It loads its subpackages at their first use.

from embodichain.lab.sim.scene.importers.mesh_files import MeshPiece, joined

# Shares of a size, since a file's unit is not known here.
_FLAT = 1e-5
_TOUCHING = 1e-3
_HARDLY_OUTSIDE = 0.01


def convex_parts(pieces: list[MeshPiece]) -> list[MeshPiece]:
    """The shapes of a file's separate parts. A file that is flat as a whole stays whole.

    Each closed surface is a part. So is each set of open surfaces that touch, since exporters cut one solid up
    by material or by face. A part that hardly reaches out of a larger one's hull, such as a screw, joins that.
    """
    pieces = [MeshPiece(piece.vertices, piece.faces) for piece in pieces]
    surfaces = [surface for piece in pieces for surface in _connected_surfaces(piece)]
    if is_flat((whole := joined(pieces)).vertices) or len(surfaces) == 1:
        return [whole]
    gap = _TOUCHING * np.ptp(whole.vertices, axis=0).max()
    closed: dict[bool, list[MeshPiece]] = {True: [], False: []}
    for surface in surfaces:
        closed[_is_closed(surface)].append(surface)
    parts = [_thickened(part, gap) for part in closed[True] + _touching_sets(closed[False], gap)]
    hulls = [scipy.spatial.ConvexHull(part.vertices) for part in parts]
    members: dict[int, list[MeshPiece]] = {}
    for index in np.argsort([-hull.volume for hull in hulls], kind="stable"):
        host = next((larger for larger in members if _holds(hulls[larger], hulls[index])), index)
        members.setdefault(host, []).append(parts[index])
    return [joined(members[host]) for host in sorted(members)]


def is_flat(points: np.ndarray) -> bool:
    """Whether points (N, 3) span no volume."""
    return bool(_least_spread(points) <= _FLAT * np.ptp(points, axis=0).max())


def _least_spread(points: np.ndarray) -> float:
    return np.sqrt(max(np.linalg.eigvalsh(np.cov(points.T))[0], 0))


def _connected_sets(count: int, pairs: np.ndarray) -> np.ndarray:
    """For each of `count` things, the number of the set that `pairs` (N, 2) connect it to."""
    graph = scipy.sparse.coo_array((np.ones(len(pairs), bool), pairs.T), (count, count))
    return scipy.sparse.csgraph.connected_components(graph, directed=False)[1]


def _indices_by_label(labels: np.ndarray) -> list[np.ndarray]:
    order = labels.argsort(kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)


def _edges(faces: np.ndarray) -> np.ndarray:
    return faces[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2)


def _connected_surfaces(piece: MeshPiece) -> list[MeshPiece]:
    labels = _connected_sets(len(piece.vertices), _edges(piece.faces))[piece.faces[:, 0]]
    renumbered = [np.unique(piece.faces[own], return_inverse=True) for own in _indices_by_label(labels)]
    return [MeshPiece(piece.vertices[used], faces.astype(np.int32)) for used, faces in renumbered]


def _is_closed(surface: MeshPiece) -> bool:
    uses = np.unique(np.sort(_edges(surface.faces)) @ [len(surface.vertices), 1], return_counts=True)[1]
    return uses.min() > 1 and not is_flat(surface.vertices)


def _touching_sets(surfaces: list[MeshPiece], gap: float) -> list[MeshPiece]:
    """The surfaces, joined wherever two have vertices within about `gap` of each other."""
    if not surfaces:
        return []
    points = np.concatenate([surface.vertices for surface in surfaces])
    owners = np.repeat(np.arange(len(surfaces)), [len(surface.vertices) for surface in surfaces])
    # One vertex of each surface in each small cell, or a fine mesh would have too many pairs.
    sample = np.unique(np.c_[owners, points // (gap / 4)], axis=0, return_index=True)[1]
    pairs = owners[sample][scipy.spatial.KDTree(points[sample]).query_pairs(gap, output_type="ndarray")]
    sets = _indices_by_label(_connected_sets(len(surfaces), pairs))
    return [joined([surfaces[index] for index in own]) for own in sets]


def _thickened(part: MeshPiece, thickness: float) -> MeshPiece:
    """A sheet gets vertices on all sides, which no face uses, so that its hull has a volume."""
    if _least_spread(part.vertices) > thickness / 20:
        return part
    around = part.vertices[:, None] + np.r_[np.eye(3), -np.eye(3)] * thickness / 2
    return MeshPiece(np.r_[part.vertices, around.reshape(-1, 3)].astype(np.float32), part.faces)


def _holds(hull: Any, other: Any) -> bool:
    slack = _HARDLY_OUTSIDE * np.cbrt(hull.volume)
    if (other.min_bound < hull.min_bound - slack).any() or (other.max_bound > hull.max_bound + slack).any():
        return False
    normals, offsets, corners = hull.equations[:, :3], hull.equations[:, 3], other.points[other.vertices]
    return all((some @ normals.T + offsets).max() <= slack for some in np.array_split(corners, len(corners) // 256 + 1))
