"""The shapes that a rigid object can take, and the geoms that any of them fits into.

The object's body has a slot for each geom that some variant collides with, and each env fills the slots with its own.
So a step costs what the variant with the most hulls does, however many there are.
"""

import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import mujoco
import numpy as np
import scipy  # It loads its subpackages at their first use.
from mujoco import mjtGeom

MESH = int(mjtGeom.mjGEOM_MESH)
SPECK = 1e-4
"""The size of a slot that a variant has no use for. It lies inside the variant, where nothing touches it."""

CORNERS = np.array(list(itertools.product((-1.0, 1.0), repeat=3)))

_SCALE_STEP = 0.05


@dataclass(eq=False)
class Variant:
    """One shape at scale 1, in its body's frame."""

    hulls: list[np.ndarray]
    """The vertices (V, 3) of each, if it is a mesh."""
    kinds: list[int]
    """The type of each geom that it collides with."""
    first_geom: dict[str, np.ndarray]
    inertial: dict[str, np.ndarray]
    bounds: np.ndarray
    """The lowest and the highest corner (2, 3)."""

    @classmethod
    def of(cls, model: mujoco.MjModel) -> "Variant":
        """From a model of one body, whose first geoms are those that collide."""
        geoms = np.flatnonzero(model.geom_contype)
        hulls = [_outline(model, geom) for geom in geoms if model.geom_type[geom] == MESH]
        first = {name: getattr(model, f"geom_{name}")[0].copy() for name in ("size", "pos", "aabb", "rbound")}
        inertial = {name: getattr(model, name)[1].copy() for name in ("body_ipos", "body_iquat", "body_inertia")}
        return cls(hulls, model.geom_type[geoms].tolist(), first, inertial, bounds_of(model, 1))


@dataclass(eq=False)
class Variants:
    """What a part of one body can be."""

    shapes: list[Variant]
    hull_scales: np.ndarray
    """The scales that hulls are built at, since no engine can scale a mesh in one env."""
    of_geoms: np.ndarray
    """For each of the part's geoms, the variant in which alone it is seen, or -1."""

    @property
    def needs_hulls(self) -> bool:
        """Whether the physics needs `add_hulls`."""
        return any(shape.hulls for shape in self.shapes) and len(self.shapes) * len(self.hull_scales) > 1

    def add_hulls(self, spec: mujoco.MjSpec, uid: str) -> None:
        """Add each variant's hulls at each scale, as meshes that no geom has yet."""
        for variant, step, hull in self._every_hull():
            vertices = self.shapes[variant].hulls[hull] * self.hull_scales[step]
            inertia = mujoco.mjtMeshInertia.mjMESH_INERTIA_CONVEX  # With another, an unused mesh would get no hull.
            spec.add_mesh(name=f"{uid}/hull_{variant}_{step}_{hull}", uservert=vertices.ravel(), inertia=inertia)

    def slot_tables(self, model: mujoco.MjModel, uid: str) -> dict[str, np.ndarray]:
        """The slots' fields in the physics model, at scale 1, each (variants, hull scales, slots, ...).

        "is_used" marks the slots that a variant fills.
        """
        body = model.body(f"{uid}/body")
        slots = np.arange(body.geomnum[0]) + body.geomadr[0]
        slots = slots[model.geom_contype[slots] > 0]
        shape, kinds = (len(self.shapes), len(self.hull_scales), len(slots)), model.geom_type[slots]
        spare = {"size": [SPECK] * 3, "pos": [0.0] * 3, "quat": [1.0, 0, 0, 0], "aabb": [0, 0, 0, *[SPECK] * 3]}
        spare |= {"rbound": SPECK, "dataid": -1, "is_used": False}  # type: ignore[dict-item]
        tables = {name: np.full(shape + np.shape(value), value) for name, value in spare.items()}
        for index, variant in enumerate(self.shapes):
            tables["pos"][index] = variant.first_geom["pos"]
            if not variant.hulls:
                for name, value in (variant.first_geom | {"is_used": True}).items():
                    tables[name][index, :, kinds == variant.kinds[0]] = value
        mesh_slots = np.flatnonzero(kinds == MESH)
        for index, step, hull in self._every_hull():
            mesh, scale = model.mesh(f"{uid}/hull_{index}_{step}_{hull}").id, self.hull_scales[step]
            points = _vertices(model, mesh) / scale
            low, high = points.min(0), points.max(0)
            fields = {"size": abs(points).max(0), "pos": model.mesh_pos[mesh] / scale, "quat": model.mesh_quat[mesh]}
            fields |= {"aabb": np.r_[high + low, high - low] / 2, "rbound": np.linalg.norm(points, axis=1).max()}
            for name, value in (fields | {"dataid": mesh, "is_used": True}).items():
                tables[name][index, step, mesh_slots[hull]] = value
        return tables

    def _every_hull(self) -> Iterator[tuple[int, int, int]]:
        for index, variant in enumerate(self.shapes):
            yield from itertools.product([index], range(len(self.hull_scales)), range(len(variant.hulls)))


def hull_scales(low: float, high: float) -> np.ndarray:
    """1, the ends of a range, and the round numbers between."""
    steps = np.arange(np.ceil(min(low, 1) / _SCALE_STEP), max(high, 1) / _SCALE_STEP) * _SCALE_STEP
    return np.unique(np.r_[low, high, 1, steps].round(6))


def spare_slots(shapes: list[Variant]) -> list[int]:
    """The types of the geoms that the other variants need beyond the first one's."""
    needed: Counter[int] = Counter()
    for shape in shapes:
        needed |= Counter(shape.kinds)
    return list((needed - Counter(shapes[0].kinds)).elements())


def bounds_of(model: mujoco.MjModel, body: int) -> np.ndarray:
    """The lowest and the highest corner (2, 3) of what collides on a body and on those that are welded to it."""
    mujoco.mj_kinematics(model, data := mujoco.MjData(model))
    is_own = (model.body_rootid == body) & (model.body_weldid == model.body_weldid[body])
    geoms = np.flatnonzero(is_own[model.geom_bodyid] & ((model.geom_contype | model.geom_conaffinity) != 0))
    if not len(geoms):
        return np.zeros((2, 3))
    bodies = model.geom_bodyid[geoms]
    points = [_turn(data.xquat[x]).apply(_outline(model, g)) + data.xpos[x] for g, x in zip(geoms, bodies, strict=True)]
    own = _turn(data.xquat[body]).apply(np.concatenate(points) - data.xpos[body], inverse=True)
    return np.stack([own.min(0), own.max(0)])


def _outline(model: mujoco.MjModel, geom: Any) -> np.ndarray:
    """A mesh's vertices, or the corners of the box around another geom, in its body's frame."""
    centre, half = model.geom_aabb[geom].reshape(2, 3)
    points = _vertices(model, model.geom_dataid[geom]) if model.geom_type[geom] == MESH else centre + half * CORNERS
    return _turn(model.geom_quat[geom]).apply(points) + model.geom_pos[geom]


def _vertices(model: mujoco.MjModel, mesh: int) -> np.ndarray:
    return model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]].astype(float)


def _turn(wxyz: np.ndarray) -> Any:
    return scipy.spatial.transform.Rotation.from_quat(wxyz, scalar_first=True)
