"""Termination terms, each (B,) bool."""

import math

from torch import Tensor

from embodichain.lab.gym.task_env import TaskEnv


def tilted(env: TaskEnv, degrees: float = 70.0, asset: str | None = None) -> Tensor:
    """The base leans further than `degrees` from upright."""
    return env.asset(asset).live.gravity[:, 2] > -math.cos(math.radians(degrees))


def touched(env: TaskEnv, history: str, force: float = 1.0) -> Tensor:
    """A link or geom of the history was pushed with more than `force` newtons in any substep of this step."""
    return env.histories[history].live.peak_force_norm.amax(1) > force
