"""Joint drives, and what a model's actuators say about its joints."""

from typing import Any

import mujoco
import numpy as np
from mujoco import mjtBias, mjtDyn, mjtGain, mjtJoint, mjtLimited, mjtTrn

from embodichain.lab.sim.cfg import JointDrivePropertiesCfg
from embodichain.utils.names import by_name

_CONTROLLERS = [int(mjtGain.mjGAIN_PID), int(mjtGain.mjGAIN_DCMOTOR)]
_POSITION_INPUT = 1  # The bit of `actuator_ctrlspec` for a controller's position setpoint, its first input.


def scalar_joints(model: mujoco.MjModel) -> np.ndarray:
    """The ids of the hinge and slide joints."""
    return np.flatnonzero(np.isin(model.jnt_type, [int(mjtJoint.mjJNT_HINGE), int(mjtJoint.mjJNT_SLIDE)]))


def actuated_joints(model: mujoco.MjModel) -> np.ndarray:
    """For each actuator, the joint that it acts on directly, or -1."""
    is_direct = np.isin(model.actuator_trntype, [int(mjtTrn.mjTRN_JOINT), int(mjtTrn.mjTRN_JOINTINPARENT)])
    return np.where(is_direct, model.actuator_trnid[:, 0], -1)


def linear_actuators(model: mujoco.MjModel) -> np.ndarray:
    """The mask of the actuators whose force is linear in their input, their length and their velocity."""
    is_affine = np.isin(model.actuator_biastype, [int(mjtBias.mjBIAS_NONE), int(mjtBias.mjBIAS_AFFINE)])
    return is_affine & (model.actuator_gaintype == mjtGain.mjGAIN_FIXED)


def control_types(model: mujoco.MjModel) -> np.ndarray:
    """For each actuator, what its control sets: "position", "effort" or "other"."""
    is_proportional = (
        linear_actuators(model)
        & (model.actuator_gainprm[:, 0] != 0)
        & (model.actuator_dyntype != mjtDyn.mjDYN_INTEGRATOR)
    )
    bias = model.actuator_biasprm * (model.actuator_biastype == mjtBias.mjBIAS_AFFINE)[:, None]
    return np.select(
        [is_proportional & (bias[:, 1] < 0), is_proportional & ~bias.any(axis=1)],
        ["position", "effort"],
        "other",
    )


def holding_controls(model: mujoco.MjModel, data: mujoco.MjData) -> np.ndarray:
    """For each control, the target at which its servo rests in the pose of `data`; NaN if it has none."""
    for stage in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_tendon, mujoco.mj_transmission):
        stage(model, data)
    controls, servos = np.full(model.nu, np.nan), control_types(model) == "position"
    controls[model.actuator_ctrladr[servos]] = _resting_inputs(model, data, servos)
    has_setpoint = np.isin(model.actuator_gaintype, _CONTROLLERS) & (model.actuator_ctrlspec & _POSITION_INPUT != 0)
    controls[model.actuator_ctrladr[has_setpoint]] = data.actuator_length[model.actuator_outadr[has_setpoint]]
    return controls


def resting_activations(model: mujoco.MjModel, data: mujoco.MjData) -> np.ndarray:
    """For each activation, its value after a long time under the controls of `data`; NaN where that is unknown.

    `holding_controls` must have seen `data`.
    """
    activations, last = np.full(model.na, np.nan), model.actuator_actadr + model.actuator_actnum - 1
    filters = np.isin(model.actuator_dyntype, [int(mjtDyn.mjDYN_FILTER), int(mjtDyn.mjDYN_FILTEREXACT)])
    activations[last[filters]] = data.ctrl[model.actuator_ctrladr[filters]]
    integrators = (model.actuator_dyntype == mjtDyn.mjDYN_INTEGRATOR) & (model.actuator_biasprm[:, 1] < 0)
    activations[last[integrators]] = _resting_inputs(model, data, integrators)
    slews = (model.actuator_dyntype == mjtDyn.mjDYN_PID) & (model.actuator_dynprm[:, 1] > 0)
    activations[model.actuator_actadr[slews]] = data.ctrl[model.actuator_ctrladr[slews]]
    return activations


def _resting_inputs(model: mujoco.MjModel, data: mujoco.MjData, servos: np.ndarray) -> np.ndarray:
    length = data.actuator_length[model.actuator_outadr[servos]]
    offset, stiffness = model.actuator_biasprm[servos, :2].T
    gain = model.actuator_gainprm[servos, 0]
    return length * (-stiffness / gain) - offset / gain


def effort_limits(model: mujoco.MjModel) -> np.ndarray:
    """For each joint, the largest force or torque that its actuators can apply; inf if nothing limits it."""

    def largest(limited: np.ndarray, ranges: np.ndarray) -> np.ndarray:
        return np.where(limited, np.abs(ranges).max(axis=1), np.inf)

    by_actuators: dict[int, float] = {}
    forces = largest(model.actuator_forcelimited, model.actuator_forcerange)
    controls = largest(model.actuator_ctrllimited, model.actuator_ctrlrange)
    for actuator, (joint, kind) in enumerate(zip(actuated_joints(model), control_types(model), strict=True)):
        force, gear = forces[actuator], model.actuator_gear[model.actuator_outadr[actuator], 0]
        if kind == "effort":
            force = min(force, controls[model.actuator_ctrladr[actuator]] * abs(model.actuator_gainprm[actuator, 0]))
        if joint >= 0:
            by_actuators[joint] = by_actuators.get(joint, 0) + force * abs(gear)
    limits = largest(model.jnt_actfrclimited, model.jnt_actfrcrange)
    return np.minimum(limits, [by_actuators.get(joint, np.inf) for joint in range(model.njnt)])


def add_drives(
    spec: mujoco.MjSpec, original: mujoco.MjModel, cfg: JointDrivePropertiesCfg, dt: float, locked: list[str]
) -> list[str]:
    """Put drives in place of the actuators of the joints that `cfg` gives a gain. Returns their names.

    Patterns may match the `locked` joints too, which are gone.
    """
    names = [original.joint(joint).name for joint in scalar_joints(original)]
    stiffness, damping, max_effort, armature, friction, passive_damping = (
        by_name("joint", values, names + locked)
        for values in (cfg.stiffness, cfg.damping, cfg.max_effort, cfg.armature, cfg.friction, cfg.passive_damping)
    )
    for gain_name in {"position": [], "velocity": ["stiffness"], "effort": ["stiffness", "damping"]}[cfg.drive_type]:
        if getattr(cfg, gain_name):
            raise ValueError(f"a drive of type {cfg.drive_type!r} takes no {gain_name}")
    chosen = {"position": stiffness, "velocity": damping, "effort": max_effort or names}[cfg.drive_type]
    # What is left can do without drives of ours.
    needs_gains = cfg.damping is not None or cfg.max_effort or cfg.max_velocity or cfg.drive_type != "position"
    if not chosen and (needs_gains or cfg.replace(max_velocity=None) == type(cfg)()) and cfg.drive_type != "effort":
        gain_name = "stiffness" if cfg.drive_type == "position" else "damping"
        raise ValueError(f"joint_drive_props needs a {gain_name} for its {cfg.drive_type} drives")
    coupled = _coupled_joints(original)
    driven = [name for name in names if name in chosen and original.joint(name).id not in coupled]

    for name in armature.keys() - locked:
        spec.joint(name).armature = armature[name]
    for name in friction.keys() - locked:
        spec.joint(name).frictionloss = friction[name]
    for name in passive_damping.keys() - locked:
        spec.joint(name).damping = passive_damping[name], 0, 0
    for actuator, joint in zip(list(spec.actuators), actuated_joints(original), strict=True):
        if joint >= 0 and original.joint(joint).name in driven:
            for sensor in spec.sensors:  # They read the drive from now on.
                if sensor.objtype == mujoco.mjtObj.mjOBJ_ACTUATOR and sensor.objname == actuator.name:
                    sensor.objname = original.joint(joint).name
            spec.delete(actuator)
    file_limits = effort_limits(original)
    for name in driven:
        joint = original.joint(name)
        limit = max_effort.get(name, file_limits[joint.id])
        if name in max_effort:
            spec.joint(name).actfrclimited = mjtLimited.mjLIMITED_FALSE
        kp, kd = stiffness.get(name, 0.0), damping.get(name, 0.0)
        gain, control_range = {
            "position": (kp, joint.range if joint.limited[0] else (-np.inf, np.inf)),
            "velocity": (kd, (-np.inf, np.inf)),
            "effort": (1.0, (-limit, limit)),
        }[cfg.drive_type]
        # A new spec's defaults, since the file's may hold a gear or a range for its own motors.
        drive = spec.add_actuator(mujoco.MjSpec().default, name=name, target=name, trntype=mjtTrn.mjTRN_JOINT)
        drive.gainprm[0], drive.biastype, drive.biasprm[1:3] = gain, mjtBias.mjBIAS_AFFINE, (-kp, -kd)
        if np.isfinite(control_range).all():
            drive.ctrllimited, drive.ctrlrange = mjtLimited.mjLIMITED_TRUE, control_range
        if np.isfinite(limit):
            drive.forcelimited, drive.forcerange = mjtLimited.mjLIMITED_TRUE, (-limit, limit)
            if name not in armature and not joint.armature[0]:
                # At its limit a drive loses its implicit damping, and would shake a light link apart.
                spec.joint(name).armature = max(kd * dt + kp * dt**2 - 1 / joint.invweight0[0], 0)
    return driven


def speed_limits(
    cfg: JointDrivePropertiesCfg, model: mujoco.MjModel, driven: list[str], own: dict[str, float], locked: list[str]
) -> dict[str, float]:
    """The speed that each of the `driven` joints is held to, if any. `own` has the file's limits."""
    names = [model.joint(joint).name for joint in scalar_joints(model)]
    limits = own | by_name("joint", cfg.max_velocity, names + locked)
    return {name: limits[name] for name in driven if limits.get(name)}


def compensate_gravity(spec: mujoco.MjSpec, model: mujoco.MjModel, links: list[int]) -> None:
    """Cancel the weight of `links`. At a joint with a drive, that counts toward its effort and its limit."""
    for link in links:
        spec.body(model.body(link).name).gravcomp = 1
    limits = effort_limits(model)
    for index in set(actuated_joints(model)) & set(scalar_joints(model)):
        joint = spec.joint(model.joint(index).name)
        joint.actgravcomp = True
        if np.isfinite(limits[index]):
            lowest, highest = model.jnt_actfrcrange[index] if model.jnt_actfrclimited[index] else (-np.inf, np.inf)
            joint.actfrcrange = max(lowest, -limits[index]), min(highest, limits[index])
            joint.actfrclimited = mjtLimited.mjLIMITED_TRUE


def mimic_joints(model: mujoco.MjModel) -> dict[int, tuple[int, np.polynomial.Polynomial]]:
    """For each joint that follows another: that one, and its own position as a function of the other's.

    A joint comes after the one that it follows.
    """
    found = {}
    for index in np.flatnonzero((model.eq_type == mujoco.mjtEq.mjEQ_JOINT) & model.eq_active0 & (model.eq_obj2id >= 0)):
        joint, leader = int(model.eq_obj1id[index]), int(model.eq_obj2id[index])
        own_zero, leader_zero = model.qpos0[model.jnt_qposadr[[joint, leader]]]
        rule = np.polynomial.Polynomial(model.eq_data[index, :5])
        found[joint] = leader, rule(np.polynomial.Polynomial([-leader_zero, 1])) + own_zero
    ordered: dict[int, Any] = {}
    while ready := {j: x for j, x in found.items() if j not in ordered and (x[0] in ordered or x[0] not in found)}:
        ordered |= ready
    return ordered


def _coupled_joints(model: mujoco.MjModel) -> set[int]:
    """The joints that follow another joint, an actuated tendon or a closed linkage; a drive would fight that."""
    coupled = set(model.eq_obj1id[(model.eq_type == mujoco.mjtEq.mjEQ_JOINT) & model.eq_active0.astype(bool)])
    for tendon in model.actuator_trnid[model.actuator_trntype == mjtTrn.mjTRN_TENDON, 0]:
        path = slice(model.tendon_adr[tendon], model.tendon_adr[tendon] + model.tendon_num[tendon])
        coupled |= set(model.wrap_objid[path][model.wrap_type[path] == mujoco.mjtWrap.mjWRAP_JOINT])
    is_loop = np.isin(model.eq_type, [int(mujoco.mjtEq.mjEQ_CONNECT), int(mujoco.mjtEq.mjEQ_WELD)]) & model.eq_active0
    # Without any actuator, a file does not say which joints of a loop are the passive ones.
    for loop in np.flatnonzero(is_loop) if model.nactuator else ():
        ends = np.array([model.eq_obj1id[loop], model.eq_obj2id[loop]])
        bodies = model.site_bodyid[ends] if model.eq_objtype[loop] == int(mujoco.mjtObj.mjOBJ_SITE) else ends
        first, second = (ancestry(model, body) for body in bodies)
        coupled |= set(np.flatnonzero(np.isin(model.jnt_bodyid, list(first ^ second)))) - set(actuated_joints(model))
    return coupled


def ancestry(model: mujoco.MjModel, body: int) -> set[int]:
    """A body and those above it, but for the world."""
    return {body} | ancestry(model, model.body_parentid[body]) if body else set()
