"""The ground, and the floors of files, which lie hidden in it and touch their own file's geoms alone."""

from collections.abc import Iterable
from typing import Any

import mujoco
import numpy as np
from mujoco import mjtGeom

from embodichain.lab.sim.scene.importers.mesh_geoms import HIDDEN_GROUP
from embodichain.lab.sim.scene.part import Part
from embodichain.lab.sim.scene.placing import inverse, product, set_pose

GROUND = "default_plane"

_LEVEL = 1e-6  # Metres between planes that count as one floor.


def floors_of(model: mujoco.MjModel) -> dict[int, np.ndarray]:
    """The lowest of a file's planes that face up and cannot move, by geom id, with their poses."""
    is_plane = (model.geom_type == mjtGeom.mjGEOM_PLANE) & (model.body_weldid[model.geom_bodyid] == 0)
    if not is_plane.any():
        return {}
    mujoco.mj_kinematics(model, data := mujoco.MjData(model))
    heights = np.where(is_plane & (data.geom_xmat[:, 8] > 1 - 1e-9), data.geom_xpos[:, 2], np.inf)
    lowest = np.flatnonzero(heights < heights.min() + _LEVEL)
    return {int(geom): np.r_[data.geom_xpos[geom], data.geom_xquat[geom]] for geom in lowest}


def ground_height(parts: list[Part]) -> float:
    """The ground lies at 0, but for making way for a terrain or a file's floor."""
    return min((part.bottom for part in parts if part.model.nbody > 1), default=0.0)


def place_floors(spec: mujoco.MjSpec, part: Part, height: float | None) -> None:
    """In a copy of a part's spec, put the floors at the ground's `height`, or with None where the file has them."""
    data = part.start_data() if part.floors else None
    for name, pose in part.floors.items():
        assert data is not None
        floor, parent = spec.geom(name), data.body(int(part.model.geom(name).bodyid[0]))
        if height is not None:
            pose, floor.group = np.r_[pose[:2], height, pose[3:]], HIDDEN_GROUP
        set_pose(floor, product(inverse(np.r_[parent.xpos, parent.xquat]), pose))


def share_out_contacts(spec: mujoco.MjSpec, parts: list[Part]) -> None:
    """In an assembled spec, let a file's geoms touch its own floor in place of the ground.

    Each plane gets a collision bit to itself, which just the geoms that should touch it accept.
    """
    ground, everything = spec.geom(GROUND), [*spec.geoms, *spec.flexes]
    floors = {part.uid: [spec.geom(f"{part.uid}/{name}") for name in part.floors] for part in parts if part.floors}
    if not floors:
        return
    owned: dict[str, list[Any]] = {uid: [] for uid in floors} | {GROUND: []}
    for element in everything:
        owner = element.name if isinstance(element, mujoco.MjsFlex) else element.parent.name
        if owner != "world":
            owned.get(owner.partition("/")[0], owned[GROUND]).append(element)
    planes = [(ground, owned[GROUND])] + [(floor, owned[uid]) for uid, own in floors.items() for floor in own]
    touching = [(plane, [x for x in own if _collide(plane, x)]) for plane, own in planes]
    bits = iter(_free_bits(everything))
    for plane, partners in touching:
        ground.material = ground.material or plane.material
        if (bit := next(bits, None) if partners else 0) is None:
            raise ValueError("the scene has more files with a floor than free collision bits: use ground=False")
        for element in everything:
            element.conaffinity &= ~bit
        for element in partners:
            element.conaffinity |= bit
        plane.contype, plane.conaffinity = bit, 0


def _collide(first: Any, second: Any) -> bool:
    return bool(first.contype & second.conaffinity or second.contype & first.conaffinity)


def _free_bits(elements: Iterable[Any]) -> list[int]:
    used = np.bitwise_or.reduce([element.contype for element in elements])
    return [1 << place for place in reversed(range(31)) if not used >> place & 1]
