"""A few numbers that tell one scene's physics from another's, and name what differs."""

import functools
import weakref
from typing import Any

import numpy as np

from embodichain.lab.sim.scene.assembly import Scene

_SOLVER_OPTIONS = "integrator solver cone impratio iterations ls_iterations noslip_iterations tolerance"
_CONTACT = "{0}_solref {0}_solimp {0}_margin {0}_gap {0}_adhesion"
# Snapshots store the numbers in this order, so a new topic goes last. Looks, names and derived fields play no part.
_TOPICS = {
    "gravity": "opt.gravity",
    "fluid": "opt.wind opt.density opt.viscosity geom_fluid",
    **{f"option {name}": f"opt.{name}" for name in _SOLVER_OPTIONS.split()},
    "option flags": "opt.disableflags opt.enableflags opt.disableactuator",
    "terrain (its seed, tiles or sizes)": "hfield_size hfield_nrow hfield_data",
    "drives' gains (stiffness and damping)": "actuator_gainprm actuator_biasprm actuator_damping",
    "drives' kinds and limits": "actuator_trntype actuator_trnid actuator_gear actuator_dyntype actuator_dynprm "
    "actuator_delay actuator_ctrlrange actuator_forcerange actuator_actrange jnt_actfrcrange scene.max_velocities "
    "scene.motors",
    "masses and inertias": "body_mass body_inertia body_ipos",
    "gravity compensation": "body_gravcomp jnt_actgravcomp",
    "joints (their axes, ranges, damping or armature)": "body_parentid jnt_type jnt_pos jnt_axis jnt_limited jnt_range "
    "jnt_stiffness jnt_solref jnt_solimp dof_damping dof_armature dof_frictionloss",
    "bodies' places or initial state": "body_pos body_quat key_qpos key_qvel key_ctrl key_mpos key_mquat",
    "collision shapes": "geom_type geom_bodyid geom_size geom_pos geom_quat mesh_vert flex_vert flex_radius",
    "collision filters": "geom_contype geom_conaffinity exclude_signature pair_signature",
    "frictions": "geom_friction geom_condim geom_surfacevel pair_friction pair_dim flex_friction scene.frictions",
    "contact softness and bounce": f"{_CONTACT.format('geom')} {_CONTACT.format('pair')} opt.o_solref opt.o_solimp",
    "constraints, tendons and flexes": "eq_type eq_obj1id eq_obj2id eq_active0 eq_data eq_solref eq_solimp wrap_objid "
    "wrap_prm tendon_range tendon_stiffness tendon_damping tendon_frictionloss flex_stiffness flex_damping",
}

_known: weakref.WeakKeyDictionary[Scene, np.ndarray] = weakref.WeakKeyDictionary()


def fingerprint(scene: Scene) -> np.ndarray:
    """The time step, and then a sum and its tolerance for each topic, (1 + 2 * topics,).

    Unlike hashes, such sums agree between machines that round differently.
    """
    if scene not in _known:
        sums = [sum(_weighted_sum(_values(scene, name), name) for name in names.split()) for names in _TOPICS.values()]
        _known[scene] = np.r_[scene.physics_model.opt.timestep, np.array(sums).ravel()]
    return _known[scene]


def differences(saved: np.ndarray, scene: Scene) -> list[str]:
    """What differs between `scene` and those that the fingerprints `saved` (N, ...) were taken of."""
    own = fingerprint(scene)
    found = [f"time step (physics_dt is {dt} in it, and {own[0]} here)" for dt in set(saved[:, 0]) - {own[0]}]
    for topic, theirs, ours, tolerance in zip(_TOPICS, saved.T[1::2], own[1::2], own[2::2], strict=False):
        if (abs(theirs - ours) > tolerance).any():
            found.append(topic)
    return found


def _values(scene: Scene, name: str) -> Any:
    if name == "scene.frictions":
        return scene.body_friction()
    if name == "scene.max_velocities":
        return [speed for part in scene.parts for speed in part.max_velocity.values()]
    if name == "scene.motors":
        return [motor for part in scene.parts for motor in part.motors.values()]
    return functools.reduce(getattr, name.split("."), scene.physics_model)


def _weighted_sum(values: Any, name: str) -> np.ndarray:
    """A sum in which small and large values count alike, and how far rounding could move it."""
    values = np.nan_to_num(np.ravel(values), posinf=1e30, neginf=-1e30)
    floor, rounding = (1e-12, 1e-9) if name.startswith("opt.") else (1e-4, 1e-6)
    weights = 2 + np.sin(np.arange(len(values)) + sum(name.encode()))
    total = (weights * np.arcsinh(values.astype(float) / floor)).sum()
    return np.array([total, rounding * np.sqrt(len(values))])
