"""Event terms. Each draws uniformly, from minus to plus its parameter, for the N envs in `env_ids`.

`asset` is a uid, or None for the task's robot.
"""

import math

import torch
from torch import Tensor

from embodichain.lab.gym.task_env import TaskEnv
from embodichain.utils.names import Names
from embodichain.utils.rotations import turned_about_z


def push(env: TaskEnv, env_ids: Tensor, speed: float = 0.5, asset: str | None = None) -> None:
    """Add up to `speed` m/s to the base's velocity along the arena's X and Y."""
    pushed = env.asset(asset)
    kick = env.rng.uniform((-speed, -speed, 0.0), (speed, speed, 0.0), env_ids=env_ids)
    pushed.set_velocity(pushed.live.velocity[env_ids, :3] + kick, env_ids=env_ids)


def randomize_root(
    env: TaskEnv, env_ids: Tensor, shift: float = 0.0, yaw: float = math.pi, asset: str | None = None
) -> None:
    """Put the root within `shift` metres of its start along the arena's X and Y, turned by up to `yaw` radians."""
    moved = env.asset(asset)
    start, draws = moved.default_pose, env.rng.uniform((-shift, -shift, -yaw), (shift, shift, yaw), env_ids=env_ids)
    xy, z = start[:2] + draws[:, :2], start[2].expand(len(draws), 1)
    moved.set_local_pose(torch.cat([xy, z, turned_about_z(start[3:], draws[:, 2])], 1), env_ids)


class RandomizeJoints:
    """Put each joint that `joints` match within `offset` of its default position, and within its limits."""

    def __init__(self, env: TaskEnv, asset: str | None = None, joints: Names = ".*") -> None:
        robot = self._robot = env.articulation(asset)
        chosen = robot.find_joints(joints) if robot.joint_names else []
        free = [index for index in chosen if robot.joint_names[index] not in robot.mimic_joints]
        if chosen and not free:
            raise ValueError(f"the joints {joints} only follow others: {robot.mimic_joints}")
        self._default, self._limits = robot.default_qpos[free].tolist(), robot.qpos_limits[free].tolist()
        self._joints = None if free == list(range(len(robot.joint_names))) else free

    def __call__(self, env: TaskEnv, env_ids: Tensor, offset: float = 0.1) -> None:
        low, high = (
            [min(max(at + end, least), most) for at, (least, most) in zip(self._default, self._limits, strict=True)]
            for end in (-offset, offset)
        )
        self._robot.set_qpos(env.rng.uniform(low, high, env_ids=env_ids), self._joints, env_ids)
