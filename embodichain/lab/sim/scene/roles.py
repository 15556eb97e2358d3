"""Telling a file's robot from its furniture and its loose objects."""

from collections.abc import Iterable
from typing import NamedTuple

import mujoco
import numpy as np
from mujoco import mjtJoint, mjtTrn, mjtWrap

from embodichain.lab.sim.scene.drives import ancestry


class Roles(NamedTuple):
    """Names of top-level bodies. Those in neither list are furniture."""

    robot: list[str]
    """Its root first."""
    objects: list[str]


def roles_of(model: mujoco.MjModel, drives: Iterable[str] = ()) -> Roles:
    """The robot is the trees that an actuator or one of `drives` moves, or else the tree with the most joints."""
    tops = np.flatnonzero(model.body_parentid == 0)[1:]
    tree_of_joint = model.body_rootid[model.jnt_bodyid]
    is_driven = np.isin(np.arange(model.njnt), [*_actuated_joints(model), *(model.joint(x).id for x in drives)])

    def count(joints: np.ndarray) -> np.ndarray:
        return np.bincount(tree_of_joint[joints], minlength=model.nbody)[tops]

    driven = count(is_driven)
    if driven.any():
        robot = [tops[index] for index in np.argsort(-driven, kind="stable") if driven[index]]
    else:
        is_free = model.jnt_type == mjtJoint.mjJNT_FREE
        ranks = np.c_[count(~is_free), count(is_free), model.body_mocapid[tops] < 0].tolist()
        robot = [tops[ranks.index(max(ranks))]]
    loose = [top for top in tops if top not in robot and (is_free_body(model, top) or model.body_mocapid[top] >= 0)]
    return Roles(*([model.body(body).name for body in bodies] for bodies in (robot, loose)))


def is_free_body(model: mujoco.MjModel, body: int) -> bool:
    """Whether a body has a free joint."""
    return bool(model.body_jntnum[body] and model.jnt_type[model.body_jntadr[body]] == mjtJoint.mjJNT_FREE)


def _actuated_joints(model: mujoco.MjModel) -> set[int]:
    """The joints that actuators move: directly, through a fixed tendon, or by pulling on a body below them."""
    joints: set[int] = set()
    bodies: set[int] = set()
    for kind, (target, reference) in zip(model.actuator_trntype, model.actuator_trnid, strict=True):
        if kind == int(mjtTrn.mjTRN_TENDON):
            path = slice(model.tendon_adr[target], model.tendon_adr[target] + model.tendon_num[target])
            kinds, ids = model.wrap_type[path], model.wrap_objid[path]
            joints |= set(ids[kinds == mjtWrap.mjWRAP_JOINT])
            bodies |= set(model.site_bodyid[ids[kinds == mjtWrap.mjWRAP_SITE]])
        elif kind == int(mjtTrn.mjTRN_BODY):
            bodies.add(target)
        elif kind in (int(mjtTrn.mjTRN_SITE), int(mjtTrn.mjTRN_SLIDERCRANK)) or reference >= 0:
            bodies |= {model.site_bodyid[site] for site in (target, reference) if site >= 0}
        else:
            joints.add(target)
    above = [link for body in bodies for link in ancestry(model, body)]
    return joints | set(np.flatnonzero(np.isin(model.jnt_bodyid, above)))
