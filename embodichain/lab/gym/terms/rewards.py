"""Reward terms for any robot, each (B,). Costs are positive, so they take a negative weight.

`asset` is a uid, or None for the task's robot, and the base is its root. `joints` are regular expressions.
"""

import torch
from torch import Tensor

from embodichain.lab.gym.task_env import TaskEnv
from embodichain.lab.gym.terms.feet import is_told_to_move
from embodichain.utils.field_types import Positive
from embodichain.utils.names import Names


def track_linear_velocity(
    env: TaskEnv, tolerance: Positive = 0.5, command: str = "velocity", asset: str | None = None
) -> Tensor:
    """1 at the commanded velocity along the base's X and Y, and 1/e at an error of `tolerance` m/s."""
    x, y, _ = (env.asset(asset).live.linear_velocity - env.commands[command]).unbind(1)
    return torch.exp((x * x + y * y) / -(tolerance**2))


def track_yaw_rate(
    env: TaskEnv, tolerance: Positive = 0.5, command: str = "velocity", asset: str | None = None
) -> Tensor:
    """1 at the commanded yaw rate about the base's Z, and 1/e at an error of `tolerance` rad/s."""
    error = env.asset(asset).live.angular_velocity[:, 2] - env.commands[command][:, 2]
    return torch.exp(error.square() / -(tolerance**2))


def vertical_velocity(env: TaskEnv, asset: str | None = None) -> Tensor:
    """The square of the base's velocity along its own Z."""
    return env.asset(asset).live.linear_velocity[:, 2].square()


def roll_pitch_rate(env: TaskEnv, asset: str | None = None) -> Tensor:
    """The squared angular velocity about the base's X and Y."""
    x, y, _ = env.asset(asset).live.angular_velocity.unbind(1)
    return x * x + y * y


def tilt(env: TaskEnv, asset: str | None = None) -> Tensor:
    """The squared sine of the base's tilt."""
    x, y, _ = env.asset(asset).live.gravity.unbind(1)
    return x * x + y * y


def joint_effort(env: TaskEnv, joints: Names = ".*", asset: str | None = None) -> Tensor:
    """The sum of the drives' squared efforts in the substep just taken."""
    return env.asset(asset).live.applied_effort[:, env.joint_ids(joints, asset)].square().sum(1)


def joint_power(env: TaskEnv, joints: Names = ".*", asset: str | None = None) -> Tensor:
    """The sum of the drives' mechanical powers in watts. Braking counts as driving does."""
    live = env.asset(asset).live
    return (live.applied_effort * live.qvel)[:, env.joint_ids(joints, asset)].abs().sum(1)


def stand_still(env: TaskEnv, command: str = "velocity", joints: Names = ".*", asset: str | None = None) -> Tensor:
    """While `command` is near zero, the sum of the joints' distances from the default pose."""
    distances = env.asset(asset).live.qpos_offset[:, env.joint_ids(joints, asset)].abs().sum(1)
    return distances * ~is_told_to_move(env, command)


def joint_deviation(env: TaskEnv, joints: Names = ".*", asset: str | None = None) -> Tensor:
    """The sum of the joints' squared distances from the default pose."""
    return env.asset(asset).live.qpos_offset[:, env.joint_ids(joints, asset)].square().sum(1)


def joint_limits(env: TaskEnv, share: float = 0.9, joints: Names = ".*", asset: str | None = None) -> Tensor:
    """How far, in sum, the joints are outside the middle `share` of their ranges."""
    robot = env.articulation(asset)
    excess = robot.live.qpos - robot.live.qpos.clamp(*robot.soft_qpos_limits(share))
    return excess[:, env.joint_ids(joints, asset)].abs().sum(1)


def action_rate(env: TaskEnv) -> Tensor:
    """The squared change of the action."""
    return (env.action - env.last_action).square().sum(1)


def termination(env: TaskEnv) -> Tensor:
    """1 on the step that ends an episode other than by a time-out."""
    return env.terminated.float()
