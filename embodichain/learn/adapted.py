"""What the trainers' adapters ask of the env that they are given."""

from typing import Any

from gymnasium.vector import AutoresetMode

from embodichain.lab.gym import TaskEnv


def task_env_of(envs: Any, mode: AutoresetMode) -> TaskEnv:
    """The `TaskEnv` that `gym.make_vec`, or `gym.make` with `num_envs`, returned. It must reset in `mode`."""
    env = getattr(envs, "task_env", envs)
    if not isinstance(env, TaskEnv):
        raise TypeError(f"expected an embodichain env from gym.make_vec, with no wrapper; got {type(envs).__name__}")
    if env.metadata["autoreset_mode"] is not mode:
        raise ValueError(f'this adapter needs an env from gym.make_vec(..., autoreset_mode="{mode.name.lower()}")')
    return env
