"""A `TaskEnv` behind Gymnasium's other interfaces: as one `Env`, and in numpy."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv, VectorWrapper
from tensordict import TensorDictBase
from torch import Tensor

from embodichain.lab.gym.task_env import TaskEnv
from embodichain.utils.names import lookup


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
        if name in ("cfg", "episode_length_buf", "max_episode_steps"):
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
        return _row(as_numpy(obs), 0), info

    def step(self, action: Any) -> Any:
        if (action := np.asarray(action, np.float32)).shape != self.action_space.shape:
            raise ValueError(f"the action must have shape {self.action_space.shape}, got {action.shape}")
        obs, reward, terminated, truncated, batch = self.task_env.step(action[None])
        info = {key: {name: x.item() for name, x in batch[key].items()} for key in ("terminations", "metrics")}
        info["diverged"] = batch["diverged"].item()
        if batch["_log"].item():
            info["log"] = {name: total.item() for name, total in batch["log"].items()}
        return _row(as_numpy(obs), 0), reward.item(), terminated.item(), truncated.item(), info


class NumpyView(VectorWrapper[Any, Any, Any, Any, Any]):
    """See `to_numpy`."""

    def __init__(self, env: VectorEnv[Any, Any, Any], group: str | None = None) -> None:
        super().__init__(env)
        self._group = group
        if group is not None:
            single: Any = env.single_observation_space
            batched: Any = env.observation_space
            self.single_observation_space = lookup("observation group", group, single.spaces)
            self.observation_space = batched[group]

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(seed=seed, options=options)
        return self._selected(obs), as_numpy(info)

    def step(self, actions: Any) -> Any:
        obs, reward, terminated, truncated, info = self.env.step(actions)
        final, info = info.pop("final_obs", None), as_numpy(info)
        if final is not None and (ended := info["_final_obs"]).any():
            rows, final = np.full(self.num_envs, None, object), self._selected(final)
            for env in ended.nonzero()[0]:
                rows[env] = _row(final, env)
            info |= {"final_obs": rows, "final_info": _masked(info, ended), "_final_info": ended.copy()}
        return self._selected(obs), as_numpy(reward), as_numpy(terminated), as_numpy(truncated), info

    def _selected(self, obs: Any) -> Any:
        return as_numpy(obs if self._group is None else obs[self._group])


def to_numpy(envs: VectorEnv[Any, Any, Any], group: str | None = None) -> NumpyView:
    """`envs` with arrays in place of tensors. Observations are dicts, or the one array of a `group`.

    Under SAME_STEP, a step in which envs end has `info["final_obs"][i]`, which is None for the other envs,
    and `info["final_info"]`, as Gymnasium's own vector envs do.
    """
    return NumpyView(envs, group)


def as_numpy(value: Any) -> Any:
    """Tensors as arrays, and TensorDicts and dicts as dicts of those."""
    if isinstance(value, Tensor):
        return value.numpy(force=True)
    if isinstance(value, Mapping | TensorDictBase):
        return {key: as_numpy(item) for key, item in value.items()}
    return value


def _row(batch: Any, env: int) -> Any:
    return {key: _row(x, env) for key, x in batch.items()} if isinstance(batch, dict) else batch[env, ...]


def _masked(info: dict[str, Any], mask: np.ndarray) -> dict[str, Any]:
    """A copy of `info` in which each entry has `mask` beside it, under its name with an underscore."""
    entries = {key: value for key, value in info.items() if not key.startswith("_")}
    copies = {key: _masked(x, mask) if isinstance(x, dict) else x.copy() for key, x in entries.items()}
    return copies | {f"_{key}": mask.copy() for key in entries}
