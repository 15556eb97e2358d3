"""Convex solids with vertical sides, which terrain is built of: from rectangular blocks, and from any mesh."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy  # It loads its subpackages at their first use.

from embodichain.lab.sim.terrain_cfg import Block

MOST_FACES = 20_000
"""Of a mesh, that point up or down."""

_THIN = 1e-4  # Metres. What is thinner is left out, and what is no further from a plane lies in it.


class Prism(NamedTuple):
    """`top` (N, 3) is a convex polygon, anticlockwise from above. `bottom` (N,) is -inf if it stands in the ground."""

    top: np.ndarray
    bottom: np.ndarray

    @property
    def is_box(self) -> bool:
        """Whether it is a box along the axes."""
        is_level = np.ptp(self.top[:, 2]) < _THIN and self.bottom.max() <= self.bottom.min() + _THIN
        return is_level and len(self.top) == 4 and (abs(_edges(self.top)).min(1) < _THIN).all()

    def height_at(self, point: np.ndarray) -> float:
        """The top's Z at the X and Y of a point (3,); NaN beside it."""
        (x, y), (to_x, to_y) = _edges(self.top).T, (point[:2] - self.top[:, :2]).T
        return float(_heights(self.top, point[None])[0]) if (x * to_y - y * to_x >= -1e-12).all() else np.nan

    def equations(self, origin: np.ndarray, ground: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """As (a, b, c) of `a x + b y + c`, from `origin` (2,): the top, the bottom, and the distances (N, 3) inwards
        from the sides, of which a box gives none."""
        if self.is_box:
            return np.r_[0, 0, self.top[0, 2]], np.r_[0, 0, max(self.bottom[0], ground)], np.zeros((0, 3))
        places, edges = self.top[:, :2] - origin, _edges(self.top)
        planes = np.linalg.lstsq(np.c_[places, np.ones(len(places))], np.c_[self.top[:, 2], self.bottom.clip(ground)])[
            0
        ]
        inwards = edges[:, ::-1] * (-1, 1) / np.linalg.norm(edges, axis=1, keepdims=True).clip(1e-12)
        return *planes.T, np.c_[inwards, -(inwards * places).sum(1)]

    def corners(self, ground: float) -> np.ndarray:
        """The top's corners and then the bottom's, (2 N, 3), for a prism that reaches no lower than `ground`."""
        corners = np.concatenate([self.top, self.top])
        corners[len(self.top) :, 2] = np.minimum(self.bottom.clip(ground), self.top[:, 2] - _THIN)
        return corners


def block_prisms(blocks: Sequence[Block]) -> list[Prism]:
    """The solids that blocks leave, when each takes the place of the ground that earlier ones made.

    A block stays whole under a higher one, which leaves fewer solids and fewer seams.
    """
    ground, floating = np.zeros((0, 5)), []
    for block in blocks:
        west, east, south, north = area = (*block.x, *block.y)
        if min(east - west, north - south) < _THIN:
            continue
        if block.bottom > -np.inf:
            floating.append(_box(*area, block.top, block.bottom))
            continue
        is_cut = (ground[:, [0, 2]] < (east, north)).all(1) & (ground[:, [1, 3]] > (west, south)).all(1)
        is_cut &= ground[:, 4] >= block.top
        if is_cut.sum() == 1 and (under := ground[is_cut][0])[4] == block.top and not _around(area, under[:4]):
            continue  # It changes nothing, and would only add seams.
        rest = [(*piece, row[4]) for row in ground[is_cut] for piece in _around(row[:4], area)]
        ground = np.concatenate([ground[~is_cut], [*rest, (*area, block.top)]])
    return [_box(*row) for row in ground] + floating


def mesh_prisms(vertices: np.ndarray, faces: np.ndarray, ground: float) -> list[Prism]:
    """Solids that fill a mesh exactly: each face that points up is the top of one, down to the next that points down.

    So an open surface is solid all the way down. `ground` is the height of the floor under the mesh.
    """
    import trimesh  # It is slow to import.

    whole = trimesh.Trimesh(vertices, faces)
    if (count := (abs(whole.face_normals[:, 2]) > _THIN).sum()) > MOST_FACES:
        raise ValueError(f"{count:,} of its faces point up or down, over the limit of {MOST_FACES:,}: simplify it")
    labels = trimesh.graph.connected_component_labels(whole.edges, len(whole.vertices))[whole.faces[:, 0]]
    prisms = []
    for own in trimesh.grouping.group(labels):
        surface: Any = whole.submesh([own], append=True, repair=False)
        trimesh.repair.fix_winding(surface)
        seen_from_above = surface.area_faces @ surface.face_normals[:, 2]
        if (seen_from_above if abs(seen_from_above) > _THIN * surface.area else surface.volume) < 0:
            surface = trimesh.Trimesh(surface.vertices, surface.faces[:, ::-1])  # Its `invert` keeps old normals.
        tops, undersides = (
            [polygon for polygon in _polygons(surface, side) if polygon[:, 2].max() > ground + _THIN]
            for side in (1, -1)
        )
        bounds = np.array([(x.min(0), x.max(0)) for x in undersides]).reshape(-1, 2, 3)
        for top in tops:
            is_near = (bounds[:, 0] < top.max(0) - _THIN).all(1) & (bounds[:, 1, :2] > top.min(0)[:2] + _THIN).all(1)
            prisms += _columns(top, [undersides[index] for index in np.flatnonzero(is_near)])
    return prisms


def _box(west: float, east: float, south: float, north: float, top: float, bottom: float = -np.inf) -> Prism:
    corners = (west, south, top), (east, south, top), (east, north, top), (west, north, top)
    return Prism(np.array(corners, float), np.full(4, bottom))


def _around(area: Any, hole: Any) -> list[tuple[float, ...]]:
    """What is left of a rectangle (west, east, south, north) around another that overlaps it."""
    west, east, south, north = area
    low, high = max(south, hole[2]), min(north, hole[3])
    pieces = (west, east, south, low), (west, east, high, north), (west, hole[0], low, high), (hole[1], east, low, high)
    return [piece for piece in pieces if min(piece[1] - piece[0], piece[3] - piece[2]) >= _THIN]


def _polygons(surface: Any, side: int) -> Iterator[np.ndarray]:
    """The faces that point up (1) or down (-1), joined where a flat patch is convex. All are wound as a top is."""
    is_left = side * surface.face_normals[:, 2] > 0
    for facet in surface.facets:
        points = surface.vertices[np.unique(surface.faces[facet])]
        area = side * surface.area_faces[facet] @ surface.face_normals[facet, 2]
        if is_left[facet].all() and area > _THIN * np.ptp(points[:, :2], axis=0).sum():
            outline = points[(hull := scipy.spatial.ConvexHull(points[:, :2])).vertices]
            if hull.volume - area < _THIN**2 * 100 and abs(_heights(outline, points) - points[:, 2]).max() < _THIN:
                is_left[facet] = False
                yield outline
    yield from filter(_is_wide, surface.triangles[is_left, ::side])


def _columns(top: np.ndarray, undersides: list[np.ndarray]) -> list[Prism]:
    """Cut the column under a polygon wherever another of the undersides is the nearest one below it."""
    columns = [Prism(top, np.full(len(top), -np.inf))]
    for underside in undersides:
        columns, earlier = [], columns
        for column in earlier:
            inside, outside = np.c_[column.top, column.bottom.clip(-1e9)], []
            for start, edge in zip(underside[:, :2], _edges(underside), strict=True):
                left = (inside[:, :2] - start) @ (-edge[1], edge[0])
                inside, beyond = _clipped(inside, left), _clipped(inside, -left)
                outside.append(beyond)
            heights = _heights(underside, inside)
            if _is_wide(inside) and inside[:, 3].mean() < heights.mean() < inside[:, 2].mean() - _THIN:
                columns.append(Prism(inside[:, :3], heights))
                columns += [Prism(x[:, :3], np.where(x[:, 3] < -1e8, -np.inf, x[:, 3])) for x in outside if _is_wide(x)]
            else:
                columns.append(column)
    return columns


def _clipped(polygon: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """The part of a polygon (N, ...) where a linear function, with these values at its corners, is positive."""
    distances, kept = np.where(abs(distances) < _THIN**2, 0, distances), []
    for index, (corner, here) in enumerate(zip(polygon, distances, strict=True)):
        if (before := distances[index - 1]) * here < 0:
            kept.append(corner + (polygon[index - 1] - corner) * here / (here - before))
        if here >= 0:
            kept.append(corner)
    return np.array(kept).reshape(-1, polygon.shape[1])


def _edges(polygon: np.ndarray) -> np.ndarray:
    return np.concatenate([polygon[1:, :2], polygon[:1, :2]]) - polygon[:, :2]


def _is_wide(polygon: np.ndarray) -> bool:
    """Whether it is more than a line, seen from above."""
    x, y = _edges(polygon).T
    return len(polygon) > 2 and polygon[:, 0] @ y - polygon[:, 1] @ x > _THIN / 2 * np.hypot(x, y).sum()


def _heights(polygon: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The Z of a polygon's plane at the X and Y of points."""
    centre = polygon.mean(0)
    slopes = np.linalg.lstsq((polygon - centre)[:, :2], (polygon - centre)[:, 2])[0]
    return centre[2] + (points[:, :2] - centre[:2]) @ slopes
