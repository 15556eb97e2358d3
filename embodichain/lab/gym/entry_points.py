"""What `gymnasium.make` and `gymnasium.make_vec` call."""

import inspect
from typing import Any

import gymnasium as gym
import torch
from gymnasium.vector import AutoresetMode

from embodichain.lab.gym.adapters import BatchedEnv, SingleEnv
from embodichain.lab.gym.task_env import TaskEnv
from embodichain.lab.gym.task_files import Task, configured
from embodichain.utils.config_files import ConfigSource


def make_vector_env(
    task: Task,
    num_envs: int = 1,
    config: ConfigSource | None = None,
    device: torch.device | str | None = None,
    autoreset_mode: AutoresetMode | str = AutoresetMode.SAME_STEP,
    max_episode_steps: int | None = None,
    render_mode: str | None = None,
) -> TaskEnv:
    """Build a task. `config` is laid over its defaults, and the other arguments over that."""
    cfg = configured(task, config or {})
    # Gymnasium passes 1 when it is given nothing, so that 1 may not be what the caller meant.
    if num_envs == 1 and cfg.sim.num_envs != 1 and cfg.sim.num_envs != configured(task).sim.num_envs:
        raise ValueError(f"the config has sim.num_envs={cfg.sim.num_envs}: pass the number as num_envs= instead")
    cfg.sim.num_envs = num_envs
    if device is not None:
        cfg.sim.device = str(device)
    if max_episode_steps is not None:
        cfg.max_episode_steps = None if max_episode_steps == -1 else max_episode_steps
    return TaskEnv(cfg, autoreset_mode, render_mode)


def make_env(task: Task, num_envs: int | None = None, **options: Any) -> gym.Env[Any, Any]:
    """One numpy env or, given `num_envs`, the batched env. `options` are those of `make_vector_env`."""
    limit = _limit_given_to_make()
    if num_envs is not None:
        if limit not in (None, -1):
            raise ValueError(
                "gym.make(max_episode_steps=) would put one counter over the whole batch; "
                f'pass config={{"max_episode_steps": {limit}}}, or use gym.make_vec'
            )
        return BatchedEnv(make_vector_env(task, num_envs, **options))
    if "autoreset_mode" in options:
        raise ValueError("a single env does not reset itself: autoreset_mode needs num_envs")
    return SingleEnv(make_vector_env(task, autoreset_mode=AutoresetMode.DISABLED, max_episode_steps=limit, **options))


# With this, Gymnasium builds "rgb_array_list" and "human" on our one mode.
make_env.metadata = {"render_modes": ["rgb_array"]}  # type: ignore[attr-defined]


def _limit_given_to_make() -> int | None:
    """`gym.make` keeps `max_episode_steps` for its own wrapper, so only its frame can tell us of it."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_code is not gym.make.__code__:
        frame = frame.f_back
    if frame is None:
        return None
    return frame.f_locals["max_episode_steps"] or frame.f_locals["env_spec"].max_episode_steps
