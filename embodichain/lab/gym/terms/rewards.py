"""Reward terms for any robot, each (B,). Costs are positive, so they take a negative weight."""

import torch
import warp as wp
from torch import Tensor

from embodichain.lab.gym.bound_terms import PerEnv, bound_term
from embodichain.lab.gym.task_env import TaskEnv

wp.set_module_options({"enable_backward": False})

_XY, _Z = slice(0, 2), slice(2, 3)


@wp.kernel
def _squared_error(values: wp.array2d[float], goals: wp.array2d[float], tolerance: float, out: wp.array[float]) -> None:
    env = wp.tid()
    total = wp.float32(0.0)
    for column in range(values.shape[1]):
        error = values[env, column] - goals[env, column]
        total += error * error
    if tolerance > 0.0:
        total = wp.exp(-total / (tolerance * tolerance))
    out[env] = total


@wp.kernel
def _excess(values: wp.array2d[float], limits: wp.array[wp.vec2], out: wp.array[float]) -> None:
    env = wp.tid()
    total = wp.float32(0.0)
    for column in range(values.shape[1]):
        total += wp.max(limits[column][0] - values[env, column], 0.0)
        total += wp.max(values[env, column] - limits[column][1], 0.0)
    out[env] = total


@wp.kernel
def _as_number(flags: wp.array[wp.bool], out: wp.array[float]) -> None:
    out[wp.tid()] = wp.where(flags[wp.tid()], 1.0, 0.0)


def _cost(env: TaskEnv, values: Tensor, goals: Tensor | None = None) -> PerEnv:
    """The squared distance of `values` from `goals`, or from zero."""
    goals = values.new_zeros(()) if goals is None else goals
    return PerEnv(env, _squared_error, values=values, goals=goals.expand_as(values), tolerance=0.0)


def _closeness(env: TaskEnv, values: Tensor, command: str, axes: slice, tolerance: float) -> PerEnv:
    """1 where some axes of `values` are as commanded, and 1/e at a distance of `tolerance`."""
    if env.commands[command].shape != values.shape:
        raise ValueError(f"the command {command!r} must be (forward, lateral, yaw)")
    if not tolerance > 0:
        raise ValueError(f"tolerance must be positive, got {tolerance}")
    goals = env.commands[command][:, axes]
    return PerEnv(env, _squared_error, values=values[:, axes], goals=goals, tolerance=tolerance)


@bound_term
def track_linear_velocity(env: TaskEnv, tolerance: float = 0.5, command: str = "velocity") -> PerEnv:
    """1 at the commanded planar velocity, 1/e at an error of `tolerance` m/s."""
    return _closeness(env, env.robot.live.linear_velocity, command, _XY, tolerance)


@bound_term
def track_yaw_rate(env: TaskEnv, tolerance: float = 0.5, command: str = "velocity") -> PerEnv:
    """1 at the commanded yaw rate, 1/e at an error of `tolerance` rad/s."""
    return _closeness(env, env.robot.live.angular_velocity, command, _Z, tolerance)


@bound_term
def vertical_velocity(env: TaskEnv) -> PerEnv:
    """The square of the base's velocity along its own Z."""
    return _cost(env, env.robot.live.linear_velocity[:, _Z])


@bound_term
def roll_pitch_rate(env: TaskEnv) -> PerEnv:
    """The squared angular velocity about the base's X and Y."""
    return _cost(env, env.robot.live.angular_velocity[:, _XY])


@bound_term
def tilt(env: TaskEnv) -> PerEnv:
    """The squared sine of the base's tilt."""
    return _cost(env, env.robot.live.gravity[:, _XY])


@bound_term
def joint_effort(env: TaskEnv) -> PerEnv:
    """The sum of the drives' squared efforts in the substep just taken."""
    return _cost(env, env.robot.live.applied_effort)


@bound_term
def joint_deviation(env: TaskEnv) -> PerEnv:
    """The sum of the joints' squared distances from the default pose."""
    return _cost(env, env.robot.live.qpos_offset)


@bound_term
def action_rate(env: TaskEnv) -> PerEnv:
    """The squared change of the action."""
    return _cost(env, env.action, env.last_action)


@bound_term
def joint_limits(env: TaskEnv, share: float = 0.9) -> PerEnv:
    """How far, in sum, the joints are outside the middle `share` of their ranges."""
    limits = env.robot.qpos_limits
    margin = (limits.diff() * (1 - share) / 2).nan_to_num(posinf=0)
    return PerEnv(env, _excess, values=env.robot.live.qpos, limits=limits + torch.cat([margin, -margin], 1))


@bound_term
def termination(env: TaskEnv) -> PerEnv:
    """1 on the step that ends an episode other than by a time-out."""
    return PerEnv(env, _as_number, flags=env.terminated)
