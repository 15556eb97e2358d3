"""Event terms. Each draws uniformly, from minus to plus its parameter, for the N envs in `env_ids`."""

import math

import torch
import warp as wp
from torch import Tensor

from embodichain.lab.gym.task_env import TaskEnv
from embodichain.lab.gym.terms.randomization import asset_of

wp.set_module_options({"enable_backward": False})


@wp.kernel
def _displaced(start: wp.array[float], draws: wp.array[wp.vec3], poses: wp.array2d[wp.float64]) -> None:
    row = wp.tid()
    shift = wp.vec3(draws[row][0], draws[row][1], 0.0)
    turn = wp.quat_from_axis_angle(wp.vec3(0.0, 0.0, 1.0), draws[row][2])
    quat = turn * wp.quat(start[3], start[4], start[5], start[6])
    for axis in range(3):
        poses[row, axis] = wp.float64(start[axis] + shift[axis])
    for axis in range(4):
        poses[row, 3 + axis] = wp.float64(quat[axis])


def push(env: TaskEnv, env_ids: Tensor, speed: float = 0.5) -> None:
    """Add up to `speed` m/s to the base's velocity along each horizontal axis."""
    kick = env.rng.uniform((-speed, -speed, 0.0), (speed, speed, 0.0), env_ids=env_ids)
    env.robot.set_velocity(kick.add_(env.robot.live.velocity.index_select(0, env_ids)[:, :3]), env_ids=env_ids)


def randomize_root(
    env: TaskEnv, env_ids: Tensor, shift: float = 0.0, yaw: float = math.pi, asset: str | None = None
) -> None:
    """Put the robot, or an `asset`, within `shift` metres of its start along X and Y, turned by up to `yaw` radians."""
    moved = asset_of(env, asset)
    draws = env.rng.uniform((-shift, -shift, -yaw), (shift, shift, yaw), env_ids=env_ids)
    poses = torch.empty((draws.shape[0], 7), dtype=torch.float64, device=env.device)
    env.launchers[_displaced](draws.shape[0], start=moved.default_pose, draws=draws, poses=poses)
    moved.set_local_pose(poses, env_ids)


class RandomizeJoints:
    """Put each joint within `offset` of its default position, and within its limits."""

    def __init__(self, env: TaskEnv, offset: float = 0.1) -> None:
        robot = env.robot
        free = [index for index, name in enumerate(robot.joint_names) if name not in robot.mimic_joints]
        default, limits = robot.default_qpos[free], robot.qpos_limits[free].unbind(1)
        self._low, self._high = (tuple((default + end).clamp(*limits).tolist()) for end in (-offset, offset))
        self._joints = free if robot.mimic_joints else None

    def __call__(self, env: TaskEnv, env_ids: Tensor) -> None:
        env.robot.set_qpos(env.rng.uniform(self._low, self._high, env_ids=env_ids), self._joints, env_ids)
