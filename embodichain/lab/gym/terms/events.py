"""Event terms. Each draws uniformly, from minus to plus its parameter, for the N envs in `env_ids`."""

import math

import torch
from torch import Tensor

from embodichain.lab.gym.task_env import TaskEnv
from embodichain.utils.rotations import turned_about_z


def push(env: TaskEnv, env_ids: Tensor, speed: float = 0.5) -> None:
    """Add up to `speed` m/s to the base's velocity along each horizontal axis."""
    kick = env.rng.uniform((-speed, -speed, 0.0), (speed, speed, 0.0), env_ids=env_ids)
    env.robot.set_velocity(
        kick.add_(env.robot.get_velocity().index_select(0, env_ids)[:, :3]), env_ids=env_ids
    )


def randomize_root(env: TaskEnv, env_ids: Tensor, shift: float = 0.0, yaw: float = math.pi) -> None:
    """Move the base by up to `shift` metres along each horizontal axis, and turn it by up to `yaw` radians."""
    draws = env.rng.uniform((-shift, -shift, 0.0, -yaw), (shift, shift, 0.0, yaw), env_ids=env_ids)
    offset, angle = draws.split_with_sizes((3, 1), 1)
    position, quat = env.robot.get_local_pose().index_select(0, env_ids).split_with_sizes((3, 4), 1)
    env.robot.set_local_pose(torch.cat([position + offset, turned_about_z(quat, angle)], 1), env_ids)


def randomize_joints(env: TaskEnv, env_ids: Tensor, offset: float = 0.1) -> None:
    """Put each joint within `offset` of its default position, and within its limits."""
    robot = env.robot
    qpos = env.rng.uniform(-offset, offset, len(robot.joint_names), env_ids).add_(robot.default_qpos)
    robot.set_qpos(qpos.clamp_(*robot.qpos_limits.unbind(1)), env_ids=env_ids)
