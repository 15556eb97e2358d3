"""Tasks in Gymnasium's registry. Nothing here imports torch or a physics engine."""

from collections.abc import Callable
from typing import Any, TypeVar

import gymnasium as gym

VELOCITY_TASK = "EmbodiChain/QuadrupedVelocity-v0"
"""The task that the demo and the benchmarks run by default."""

_ENTRY_POINTS = "embodichain.lab.gym.entry_points"

Task = TypeVar("Task", bound=Callable[[], Any] | str)


def register_env(env_id: str) -> Callable[[Task], Task]:
    """Register a function that returns a `TaskCfg`, or its "package.module:name", under a Gymnasium id."""

    def register(task: Task) -> Task:
        # Gymnasium's wrappers assume a single env; ours keep their own time limit and call order.
        gym.register(
            env_id,
            entry_point=f"{_ENTRY_POINTS}:make_env",
            vector_entry_point=f"{_ENTRY_POINTS}:make_vector_env",
            kwargs={"task": task},
            max_episode_steps=None,
            order_enforce=False,
            disable_env_checker=True,
        )
        return task

    return register


def registered_ids() -> list[str]:
    """The ids of every task registered through `register_env`."""
    return [name for name, spec in gym.registry.items() if str(spec.entry_point).startswith(_ENTRY_POINTS)]
