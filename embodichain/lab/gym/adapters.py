"""A `TaskEnv` behind Gymnasium's non-vector interface."""

from typing import Any

import gymnasium as gym
import numpy as np
from torch import Tensor

from embodichain.lab.gym.task_env import TaskEnv


class _Adapter(gym.Env[Any, Any]):
    """Lends out the public attributes of `task_env`, such as `sim`, `robot` and `control_dt`."""

    def __init__(self, task_env: TaskEnv) -> None:
        self.task_env = task_env
        self.metadata, self.render_mode = task_env.metadata, task_env.render_mode

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "task_env":
            raise AttributeError(name)
        return getattr(self.task_env, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("episode_length_buf", "max_episode_steps"):
            setattr(self.task_env, name, value)
        else:
            super().__setattr__(name, value)

    def render(self) -> Any:
        """The RGB image (H, W, 3) of the first env. `task_env.render()` has them all."""
        return self.task_env.render()[0]

    def close(self) -> None:
        self.task_env.close()


class BatchedEnv(_Adapter):
    """The whole batch as a `gymnasium.Env`: tensors in and out, exactly as in `TaskEnv`."""

    def __init__(self, task_env: TaskEnv) -> None:
        super().__init__(task_env)
        self.action_space, self.observation_space = task_env.action_space, task_env.observation_space

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        result = self.task_env.reset(seed=seed, options=options)
        super().reset(seed=seed if isinstance(seed, int) else None)
        return result

    def step(self, action: Any) -> Any:
        return self.task_env.step(action)


class SingleEnv(_Adapter):
    """One plain env in numpy. `info["log"]` has each reward term's sum at an episode's last step."""

    def __init__(self, task_env: TaskEnv) -> None:
        super().__init__(task_env)
        self.metadata = {key: value for key, value in task_env.metadata.items() if key != "autoreset_mode"}
        self.action_space, self.observation_space = (
            task_env.single_action_space,
            task_env.single_observation_space,
        )

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        obs, info = self.task_env.reset(seed=seed, options=options)
        super().reset(seed=None if seed is None else int(seed))
        return _first_row(obs), info

    def step(self, action: Any) -> Any:
        if (action := np.asarray(action, np.float32)).shape != self.action_space.shape:
            raise ValueError(f"the action must have shape {self.action_space.shape}, got {action.shape}")
        obs, reward, masks, sums, _ = self.task_env.step_unpacked(action[None])
        (terminated,), (truncated,), (ended,), _, (diverged,) = masks.tolist()
        info: dict[str, Any] = {"diverged": diverged}
        if ended:
            info["log"] = dict(zip(self.task_env.cfg.rewards, sums[:, 0].tolist(), strict=True))
        return _first_row(obs), reward.item(), terminated, truncated, info


def _first_row(batch: Any) -> Any:
    return {
        key: (x if x.is_cpu else x.cpu()).numpy()[0, ...] if isinstance(x, Tensor) else _first_row(x)
        for key, x in batch.items()
    }
