"""Terms for a goal pose. `asset` is a uid, or None for the robot; `link` is a link or a site, or None for the root."""

import torch
from torch import Tensor

from embodichain.lab.gym.task_env import TaskEnv
from embodichain.utils.field_types import Positive
from embodichain.utils.rotations import pose_error


def link_pose(env: TaskEnv, link: str | None = None, asset: str | None = None) -> Tensor:
    """Its pose (B, 7) in the arena frame."""
    return env.asset(asset).get_local_pose() if link is None else env.articulation(asset).get_link_pose(link)


def goal_error(env: TaskEnv, link: str | None = None, command: str = "goal", asset: str | None = None) -> Tensor:
    """The shift and then the rotation vector (B, 6) that would take it to the goal, in arena axes."""
    return pose_error(env.commands[command], link_pose(env, link, asset))


def track_position(
    env: TaskEnv, link: str | None = None, tolerance: Positive = 0.1, command: str = "goal", asset: str | None = None
) -> Tensor:
    """1 at the goal's position, and 1/e at `tolerance` metres from it."""
    return torch.exp(-goal_error(env, link, command, asset)[:, :3].norm(dim=1) / tolerance)


def track_orientation(
    env: TaskEnv, link: str | None = None, tolerance: Positive = 0.5, command: str = "goal", asset: str | None = None
) -> Tensor:
    """1 at the goal's orientation, and 1/e at `tolerance` radians from it."""
    return torch.exp(-goal_error(env, link, command, asset)[:, 3:].norm(dim=1) / tolerance)
