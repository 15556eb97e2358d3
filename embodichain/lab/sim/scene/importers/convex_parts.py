"""Splitting a collision mesh into the parts that each get a convex hull."""

import functools
import itertools
from typing import Any

import numpy as np
import scipy  # It loads its subpackages at their first use.
from vhacdx import compute_vhacd

from embodichain.lab.sim.scene.importers.mesh_files import MeshPiece, joined

# Shares of a size, since a file's unit is not known here.
_FLAT = 1e-5
_TOUCHING = 1e-3
_HARDLY_OUTSIDE = 0.01
_DEEP_HOLLOW = 0.04
_SHALLOW_DENT = 0.015

_MOST_SWELLING = 1.2  # Of merged hulls. More would make them overlap, and count mass twice.
_MOST_HULLS, _MOST_HULL_VERTICES, _VOXELS = 48, 32, 200_000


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


def decomposed_parts(pieces: list[MeshPiece]) -> list[MeshPiece]:
    """`convex_parts`, of which each that has a deep hollow is cut into hulls that follow its surface."""
    return [hull for part in convex_parts(pieces) for hull in (_decomposed(part) if _is_concave(part) else [part])]


def is_flat(points: np.ndarray) -> bool:
    """Whether points (N, 3) span no volume."""
    return bool(_least_spread(points) <= _FLAT * np.ptp(points, axis=0).max())


def _is_concave(part: MeshPiece) -> bool:
    """Whether some of its hull lies far from its surface."""
    if is_flat(part.vertices):
        return False
    on_hull = _points_on(part.vertices[scipy.spatial.ConvexHull(part.vertices).simplices], 2000)
    distances = scipy.spatial.KDTree(_points_on(part.vertices[part.faces], 50_000)).query(on_hull)[0]
    return distances.max() > _DEEP_HOLLOW * np.ptp(part.vertices, axis=0).max()


def _points_on(triangles: np.ndarray, count: int) -> np.ndarray:
    """Points (count, 3) that are spread at random over triangles (T, 3, 3), the same ones each time."""
    rng, areas = np.random.default_rng(0), np.linalg.norm(np.cross(*np.diff(triangles, axis=1).swapaxes(0, 1)), axis=1)
    chosen = np.searchsorted(areas.cumsum(dtype=float), rng.random(count) * areas.sum(dtype=float))
    return np.einsum("nc,ncx->nx", rng.dirichlet(np.ones(3), count), triangles[chosen.clip(max=len(areas) - 1)])


def _decomposed(part: MeshPiece) -> list[MeshPiece]:
    size, faces = np.ptp(part.vertices, axis=0).max(), np.c_[np.full(len(part.faces), 3), part.faces].ravel()
    found = compute_vhacd(
        part.vertices / size, faces, _MOST_HULLS, _VOXELS, maxNumVerticesPerCH=_MOST_HULL_VERTICES, asyncACD=False
    )
    hulls = [scipy.spatial.ConvexHull(_thickened(MeshPiece(*hull), _TOUCHING).vertices) for hull in found]
    no_faces = np.zeros((0, 3), np.int32)  # MuJoCo finds a hull's own.
    return [MeshPiece((x.points[x.vertices] * size).astype(np.float32), no_faces) for x in _merged(hulls)]


def _merged(hulls: list[Any]) -> list[Any]:
    """Fewer hulls for nearly the same solid of size 1. V-HACD gives as many as it may, and each costs in every step."""
    planes = np.concatenate([hull.equations for hull in hulls]).astype(np.float32)
    firsts, left = np.cumsum([0, *(len(hull.equations) for hull in hulls[:-1])]), set(range(len(hulls)))

    volumes = [hull.volume for hull in hulls]

    @functools.cache
    def union(first: int, second: int) -> tuple[float, Any]:
        """The hull of two, after how far it reaches out of the solid."""
        hull = scipy.spatial.ConvexHull(np.concatenate([hulls[x].points[hulls[x].vertices] for x in (first, second)]))
        if hull.volume > _MOST_SWELLING * (volumes[first] + volumes[second]):
            return np.inf, hull
        heights = _points_on(hull.points[hull.simplices], 1000).astype(np.float32) @ planes[:, :3].T + planes[:, 3]
        return np.maximum.reduceat(heights, firsts, 1).min(1).max(), hull

    while len(left) > 1:
        pair = min(itertools.combinations(sorted(left), 2), key=lambda pair: union(*pair)[0])
        if union(*pair)[0] > _SHALLOW_DENT:
            break
        left, hulls = left - set(pair) | {len(hulls)}, [*hulls, union(*pair)[1]]
        volumes.append(volumes[pair[0]] + volumes[pair[1]])
    return [hulls[index] for index in sorted(left)]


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
