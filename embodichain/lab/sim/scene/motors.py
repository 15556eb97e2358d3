"""Giving drives a motor's torque-speed curve, or a network in place of their PD law."""

from typing import Any

import mujoco
import numpy as np

from embodichain.lab.sim.cfg import ActuatorNetworkCfg, JointDrivePropertiesCfg
from embodichain.lab.sim.scene.drives import actuated_joints, control_types, effort_limits, scalar_joints
from embodichain.lab.sim.scene.importers.file_lookup import existing_file
from embodichain.lab.sim.scene.part import Motor
from embodichain.utils.extras import needs_extra
from embodichain.utils.names import by_name

_NO_LIMIT = 1e30


def add_motors(
    spec: mujoco.MjSpec, cfg: JointDrivePropertiesCfg, dt: float, locked: list[str]
) -> tuple[dict[str, Motor], list[tuple[ActuatorNetworkCfg, Any, list[str]]]]:
    """`Part.motors` and `Part.networks`, for a spec that has its drives. Patterns may match the `locked` joints too."""
    if not (cfg.stall_effort or cfg.no_load_speed or cfg.networks):
        return {}, []
    model = spec.compile()
    names = [model.joint(joint).name for joint in scalar_joints(model)]
    numbers = dict(zip(cfg.networks, range(len(cfg.networks)), strict=True))
    stalls, speeds, network_of, armatures = (
        by_name("joint", x, names + locked) for x in (cfg.stall_effort, cfg.no_load_speed, numbers, cfg.armature)
    )
    motors, members, limits = {}, dict[int, list[str]](), effort_limits(model)
    for name in names:
        joint = model.joint(name)
        actuators = np.flatnonzero(actuated_joints(model) == joint.id)
        if not (len(actuators) and (name in stalls or name in speeds or name in network_of)):
            continue
        actuator, is_servo = model.actuator(actuators[0]), control_types(model)[actuators[0]] == "position"
        if len(actuators) > 1 or model.actuator_gear[model.actuator_outadr[actuator.id], 0] != 1:
            raise ValueError(f"the joint {name!r} has a gear or several actuators: give it a drive of ours")
        if name in network_of and not is_servo:
            raise ValueError(f"a network needs a position drive, and {name!r} has none: give it a stiffness")
        if name in stalls and name not in speeds:
            raise ValueError(f"the joint {name!r} has a stall_effort, so it needs a no_load_speed")
        stall = stalls.get(name, limits[joint.id])
        if name in speeds and stall == np.inf:
            raise ValueError(f"the joint {name!r} has no effort limit, so its no_load_speed needs a stall_effort")
        limit, slope = min(limits[joint.id], _NO_LIMIT), stall / speeds[name] if name in speeds else 0.0
        motors[actuator.name] = Motor(limit, min(stall, _NO_LIMIT), slope)
        own = spec.actuator(actuator.name)
        own.forcelimited, own.forcerange = mujoco.mjtLimited.mjLIMITED_TRUE, (-limit, limit)
        # The curve is integrated explicitly, which shakes a link of half this inertia apart.
        if name not in armatures and (inertia := 1 / joint.invweight0[0]) < 0.6 * slope * dt:
            spec.joint(name).armature += slope * dt - inertia
        if name in network_of:
            members.setdefault(int(network_of[name]), []).append(actuator.name)
    if not motors:
        raise ValueError("no joint with a stall_effort, a no_load_speed or a network has a drive")
    networks = list(cfg.networks.values())
    return motors, [(networks[index], _session(networks[index]), own) for index, own in members.items()]


def _session(cfg: ActuatorNetworkCfg) -> Any:
    with needs_extra("train"):
        import onnxruntime
    path, options, width = existing_file(cfg.fpath), onnxruntime.SessionOptions(), 2 * len(cfg.history)
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        if session.run(None, {session.get_inputs()[0].name: np.zeros((3, width), np.float32)})[0].size != 3:
            raise ValueError("it gives several values for a joint")
    except Exception as error:  # ONNX Runtime's have no common base.
        raise ValueError(f"{path} is no ONNX network from float32 (N, {width}) to (N, 1): {error}") from None
    return session
