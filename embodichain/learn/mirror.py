"""A task's left-right mirror: read from the robot's model, then found and checked by experiment.

The robot's X axis points forward and its Y axis to the left. Pairs of envs take mirrored actions from mirrored
poses. Each column of an observation must then equal some column of its twin's, or its negative.
"""

import warnings
from collections.abc import Sequence
from typing import NamedTuple, Self

import mujoco
import numpy as np
import torch
from torch import Tensor

from embodichain.lab.gym import (
    JointPositionActionCfg,
    JointTorqueActionCfg,
    TaskCfg,
    TaskEnv,
    VelocityCommandCfg,
    terms,
)
from embodichain.lab.sim import Robot
from embodichain.lab.sim.scene.drives import ancestry
from embodichain.lab.sim.sensors import HeightScanCfg
from embodichain.lab.sim.terrain_cfg import SlopeCfg
from embodichain.learn.inputs import NetworkInputs, is_image, observation_keys

_PAIRS, _STEPS = 64, 10  # In longer rollouts, chaos sets twins apart.
_MISPLACED = 0.02  # Metres, and radians, by which a joint may miss its partner's mirror image.
_UNEXPLAINED = 0.25  # The share of a column's variance that may differ from its twin's. Unrelated columns have 2.


class NotSymmetric(Exception):
    """Why a task has no mirror."""


class Mirror(NamedTuple):
    """A signed permutation of the last axis, which is its own inverse."""

    order: Tensor
    signs: Tensor

    def __call__(self, values: Tensor) -> Tensor:
        return values[..., self.order] * self.signs

    @classmethod
    def unsigned(cls, order: Tensor) -> Self:
        """One that only reorders."""
        return cls(order, torch.ones(len(order), device=order.device))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """The mirror of several vectors that stand side by side."""
        starts = np.cumsum([0, *(len(part.order) for part in parts)]).tolist()
        orders = [part.order + start for part, start in zip(parts, starts, strict=False)]
        return cls(torch.cat(orders), torch.cat([part.signs for part in parts]))


class TaskMirror(NamedTuple):
    """The mirrors of the networks' inputs, by name, and of the action."""

    inputs: dict[str, Mirror]
    action: Mirror


def find_mirror(env: TaskEnv, inputs: list[str]) -> TaskMirror:
    """The mirror of an env's task, on the CPU. The env itself is left as it is.

    Raises:
        NotSymmetric: If the robot, an action, one of `inputs` or a reward has none.
    """
    for name, key in observation_keys(env, inputs).items():
        if is_image(env, key):
            raise NotSymmetric(f"{name} is an image")
    for name, action in env.cfg.actions.items():
        if not isinstance(action, JointPositionActionCfg | JointTorqueActionCfg):
            raise NotSymmetric(f"the action {name!r} is not one of joints")
        if env.cfg.robot is None or action.asset not in (None, env.robot.uid):
            raise NotSymmetric(f"the action {name!r} does not move the task's robot")
    joints = joint_mirror(env.robot)
    action_mirror = _action_mirror(env, joints)
    with warnings.catch_warnings(action="ignore"):  # The env has given them all.
        probe = TaskEnv(_without_chance(env.cfg), "disabled")
    try:
        seen, rewards = _twin_rollouts(probe, inputs, joints, action_mirror)
    finally:
        probe.close()
    mirrors = {name: _input_mirror(env, name, *values) for name, values in seen.items()}
    for name, (own, twin) in rewards.items():
        if (own - twin).square().mean() > _UNEXPLAINED * own.var(1).mean() + 1e-12:
            raise NotSymmetric(f"the reward {name!r} differs between mirrored motions")
    return TaskMirror(mirrors, action_mirror)


def joint_mirror(robot: Robot) -> Mirror:
    """Pair each joint with the one that lies at its mirror image, in the robot's starting pose."""
    model = robot.sim.mj_model
    mujoco.mj_resetDataKeyframe(model, data := mujoco.MjData(model), 0)
    mujoco.mj_kinematics(model, data)
    root = data.body(robot.body_ids[robot.root_name])
    ids, axes = [model.joint(f"{robot.uid}/{name}").id for name in robot.joint_names], root.xmat.reshape(3, 3)
    places, directions = (data.xanchor[ids] - root.xpos) @ axes, data.xaxis[ids] @ axes
    is_hinge = model.jnt_type[ids] == mujoco.mjtJoint.mjJNT_HINGE
    # A turn about the mirrored axis goes the other way, and a slide along it the same way.
    alignment = (directions * [1, -1, 1] * np.where(is_hinge, -1, 1)[:, None]) @ directions.T
    kinds = np.array([2 * len(ancestry(model, body)) for body in model.jnt_bodyid[ids]]) + is_hinge
    miss = np.linalg.norm((places * [1, -1, 1])[:, None] - places, axis=2)
    miss += np.arccos(np.abs(alignment).clip(max=1)) + (kinds[:, None] != kinds)
    order = miss.argmin(1)
    for joint, partner in enumerate(order):
        if miss[joint, partner] > _MISPLACED or order[partner] != joint:
            raise NotSymmetric(f"the joint {robot.joint_names[joint]!r} has no mirror image in the starting pose")
    return Mirror(torch.tensor(order), torch.tensor(alignment[range(len(ids)), order]).sign().float())


def _action_mirror(env: TaskEnv, joints: Mirror) -> Mirror:
    robot, moved = env.robot, []
    for action in env.cfg.actions.values():
        kind = "position" if isinstance(action, JointPositionActionCfg) else "effort"
        for control in action.drives(env, kind)[1]:  # type: ignore[attr-defined]
            if (joint := robot.control_joints[control]) is None:
                raise NotSymmetric(f"the control {robot.control_names[control]!r} acts on no single joint")
            moved.append(robot.joint_names.index(joint))
    for joint in moved:
        if moved.count(int(joints.order[joint])) != 1:
            raise NotSymmetric(f"the actions move {robot.joint_names[joint]!r} and its mirror image differently")
    return Mirror(torch.tensor([moved.index(int(joints.order[joint])) for joint in moved]), joints.signs[moved])


def _without_chance(task: TaskCfg) -> TaskCfg:
    """The task on level ground, with nothing that would set twins apart."""
    cfg = task.copy()
    cfg.sim = cfg.sim.replace(num_envs=2 * _PAIRS, device="cpu", backend="mujoco")
    cfg.events, cfg.curriculum, cfg.terminations, cfg.metrics = {}, {}, {}, {}
    if cfg.terrain:
        cfg.terrain = cfg.terrain.replace(tiles={"level": SlopeCfg(slope=(0, 0))}, levels=1, tile_size=2, border=2)
    for sensor in cfg.sensor:
        sensor.noise = {}
    for term in (term for group in cfg.observations.values() for term in group.terms.values()):
        term.noise = 0
    return cfg


def _twin_rollouts(
    env: TaskEnv, names: list[str], joints: Mirror, action: Mirror
) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The inputs (2, samples, D) and the rewards' sums (2, steps, pairs): of the first twins, and of the second."""
    rng, inputs, robot = torch.Generator().manual_seed(0), NetworkInputs(env, names), env.robot

    def twins(mirror: Mirror, spread: float) -> Tensor:
        values = spread * (2 * torch.rand(_PAIRS, len(mirror.order), generator=rng) - 1)
        return torch.cat([values, mirror(values)])

    env.reset(seed=[*range(_PAIRS)] * 2)
    for term in env.command_manager.terms.values():
        term.mirror(torch.arange(_PAIRS, 2 * _PAIRS))
    robot.set_qpos((robot.default_qpos + twins(joints, 0.05)).clamp(*robot.qpos_limits.T))
    velocities = twins(Mirror(torch.arange(3), torch.tensor([1.0, -1.0, -1.0])), 0.5)
    held, seen, sums = twins(action, 0.5), [], []
    for _ in range(_STEPS):
        for name, command in env.cfg.commands.items():
            if isinstance(command, VelocityCommandCfg):
                env.commands[name].copy_(velocities)
        obs, *_, info = env.step(held + twins(action, 0.5), sensors=())
        seen.append(inputs(obs))
        sums.append(info["log"])

    def halves(steps: list[dict[str, Tensor]], name: str) -> Tensor:
        return torch.stack([step[name] for step in steps]).unflatten(1, (2, _PAIRS)).transpose(0, 1).double()

    return {name: halves(seen, name).flatten(1, 2) for name in names}, {name: halves(sums, name) for name in sums[0]}


def _input_mirror(env: TaskEnv, name: str, own: Tensor, twin: Tensor) -> Mirror:
    if name not in env.observation_layout:
        return _fitted(name, own, twin)
    group, parts = env.cfg.observations[name], []
    for term_name, columns in env.observation_layout[name].items():
        if (term := group.terms[term_name]).func is terms.height_scan:
            parts.append(_scan_mirror(env, term.params.get("sensor", "scan")))
        else:
            parts.append(_fitted(f"{name}.{term_name}", own[:, columns], twin[:, columns]))
    return Mirror.joined(parts * group.history)


def _scan_mirror(env: TaskEnv, uid: str) -> Mirror:
    """Level ground looks the same along every ray, so this one comes from the grid."""
    scan = env.sim.get_sensor(uid).cfg
    if not isinstance(scan, HeightScanCfg):
        raise NotSymmetric(f"the sensor {uid!r} is no grid")
    offset, robot = scan.offset, env.robot
    is_on_root = offset.parent in (robot.uid, robot.root_name, f"{robot.uid}/{robot.root_name}")
    if not is_on_root or offset.pos[1] or any(offset.quat[:3]):
        raise NotSymmetric(f"the sensor {uid!r} is not centred on the robot's root")
    return Mirror.unsigned(torch.arange(scan.num_rays).view(scan.grid_shape).flip(1).flatten())


def _fitted(name: str, own: Tensor, twin: Tensor) -> Mirror:
    """The one signed permutation that takes the samples `own` (N, D) to `twin`."""
    products = twin.T @ own / len(own)
    errors = twin.square().mean(0)[:, None] + own.square().mean(0) - 2 * torch.stack([products, -products])
    (best, second), places = errors.transpose(0, 1).flatten(1).topk(2, largest=False)[0].T, errors.amin(0).argmin(1)
    columns, variance = torch.arange(own.shape[1]), twin.var(0) + 1e-12
    if (best > _UNEXPLAINED * variance).any() or not places[places].equal(columns):
        raise NotSymmetric(f"the observation {name} has no mirror image under mirrored motions")
    if (second < 2 * best + 1e-3 * variance).any():
        raise NotSymmetric(f"the columns of the observation {name} cannot be told apart on level ground")
    return Mirror(places, products[columns, places].sign().float())
