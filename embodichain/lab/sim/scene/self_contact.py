"""Which of a robot's links must not collide with each other."""

import itertools
from collections.abc import Iterable

import mujoco
import numpy as np

from embodichain.lab.sim.scene.importers.inertias import welded_to

Pairs = Iterable[tuple[str, str]]


def exclude(spec: mujoco.MjSpec, pairs: Pairs) -> bool:
    """Keep pairs of bodies from colliding. Returns whether any was new."""
    known = {frozenset((pair.bodyname1, pair.bodyname2)) for pair in spec.excludes}
    new = {frozenset(pair): pair for pair in pairs if frozenset(pair) not in known}
    for first, second in new.values():
        spec.add_exclude(bodyname1=first, bodyname2=second)
    return bool(new)


def base_and_children(root: mujoco.MjsBody) -> Pairs:
    """MuJoCo keeps a link from colliding with its parent, but not if that is welded to the world."""
    base = welded_to(root)
    moving = [link for body in base for child in body.bodies if child.joints for link in welded_to(child)]
    return [(body.name, link.name) for body in _solid(base) for link in _solid(moving)]


def all_links(spec: mujoco.MjSpec) -> Pairs:
    """Every pair that has something to collide with."""
    return itertools.combinations([body.name for body in _solid(spec.bodies[1:])], 2)


def always_overlapping(model: mujoco.MjModel, start: np.ndarray) -> Pairs:
    """The links that are inside each other both with all joints at zero and at `start`.

    A URDF cannot say which links collide, and its shapes often overlap around the joints.
    """
    data, found = mujoco.MjData(model), []
    for qpos in (model.qpos0, start):
        data.qpos = qpos
        mujoco.mj_kinematics(model, data)
        mujoco.mj_collision(model, data)
        found.append({tuple(pair) for pair in np.sort(model.geom_bodyid[data.contact.geom]).tolist() if pair[0]})
    return [(model.body(first).name, model.body(second).name) for first, second in sorted(found[0] & found[1])]


def _solid(bodies: list[mujoco.MjsBody]) -> list[mujoco.MjsBody]:
    return [body for body in bodies if any(geom.contype or geom.conaffinity for geom in body.geoms)]
