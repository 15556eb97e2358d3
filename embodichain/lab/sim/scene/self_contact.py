"""Which of a robot's links must not collide with each other. Bodies are given by their ids in a model."""

import itertools
from collections.abc import Iterable

import mujoco
import numpy as np

Pairs = Iterable[tuple[int, int]]


def exclude(spec: mujoco.MjSpec, model: mujoco.MjModel, pairs: Pairs) -> bool:
    """Keep pairs of bodies from colliding. Returns whether any was new."""
    known = {frozenset((pair.bodyname1, pair.bodyname2)) for pair in spec.excludes}
    is_solid = (model.body_contype | model.body_conaffinity) != 0
    named = [tuple(model.body(body).name for body in pair) for pair in pairs if is_solid[list(pair)].all()]
    new = {frozenset(pair): pair for pair in named if frozenset(pair) not in known}
    for first, second in new.values():
        spec.add_exclude(bodyname1=first, bodyname2=second)
    return bool(new)


def parents_and_children(model: mujoco.MjModel, parents: Iterable[int]) -> Pairs:
    """Each of `parents`, with the links of its tree that are one joint further out."""
    weld = model.body_weldid
    above = weld[model.body_parentid[weld]]
    return [
        (parent, int(child))
        for parent in parents
        for child in np.flatnonzero((above == weld[parent]) & (weld != weld[parent]))
        if model.body_rootid[child] == model.body_rootid[parent]
    ]


def all_pairs(links: Iterable[int]) -> Pairs:
    """Every pair of `links`."""
    return itertools.combinations(links, 2)


def always_overlapping(model: mujoco.MjModel, start: np.ndarray) -> Pairs:
    """The links of one tree that are inside each other both with all joints at zero and at `start`.

    A URDF cannot say which links collide, and its shapes often overlap around the joints.
    """
    data, found = mujoco.MjData(model), []
    for qpos in (model.qpos0, start):
        data.qpos = qpos
        mujoco.mj_kinematics(model, data)
        mujoco.mj_collision(model, data)
        found.append({(a, b) for a, b in np.sort(model.geom_bodyid[data.contact.geom]).tolist() if a})
    return [(a, b) for a, b in sorted(found[0] & found[1]) if model.body_rootid[a] == model.body_rootid[b]]
