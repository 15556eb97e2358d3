"""A task as Stable-Baselines3's `VecEnv`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode

from embodichain.lab.gym.adapters import as_numpy
from embodichain.lab.gym.task_env import task_env_of
from embodichain.learn.inputs import is_image, observation_keys, sensors_in, value_at
from embodichain.utils.extras import needs_extra

with needs_extra("sb3"):
    from stable_baselines3.common.vec_env import VecEnv


class Sb3Env(VecEnv):
    """One name in `inputs` gives a Box. A list of them, or None for all, gives a Dict for "MultiInputPolicy".

    Names are groups' or "uid/key". Images are (C, H, W), colour in uint8 RGB; the rest are float32 vectors.
    An env that ends has `terminal_observation`, `TimeLimit.truncated` and `episode` in its info, and
    `is_success` if the task has a metric named "success".
    """

    def __init__(self, envs: Any, inputs: str | Sequence[str] | None = "policy") -> None:
        self.env = task_env_of(envs, AutoresetMode.SAME_STEP)
        self._only = inputs if isinstance(inputs, str) else None
        self._keys = observation_keys(self.env, [inputs] if isinstance(inputs, str) else inputs)
        self._images = [name for name, key in self._keys.items() if is_image(self.env, key)]
        self._sensors, self._ages = sensors_in(self._keys), np.zeros(self.env.num_envs, int)
        boxes: dict[str, spaces.Space[Any]] = {
            name: spaces.Box(0, 255, x.shape[1:], np.uint8)
            if x.dtype == np.uint8
            else spaces.Box(-np.inf, np.inf, x.shape[1:])
            for name, x in self._arrays(self.env.reset()[0]).items()
        }
        space = spaces.Dict(boxes) if self._only is None else boxes[self._only]
        super().__init__(self.env.num_envs, space, self.env.single_action_space)

    def reset(self) -> Any:
        obs = self.env.reset(seed=self._seeds)[0]
        self._reset_seeds()
        self._ages[:] = 0
        return self._chosen(self._arrays(obs))

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> Any:
        obs, reward, terminated, _, info = self.env.step(self._actions, sensors=self._sensors)
        fell, done = terminated.numpy(force=True), info["_log"].numpy(force=True)
        self._ages += 1
        infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]  # SB3's wrappers write into each.
        if len(ended := done.nonzero()[0]):
            final, metrics = self._arrays(info["final_obs"], ended), as_numpy(info["metrics"])
            returns = sum(as_numpy(info["log"]).values(), np.zeros(self.num_envs))
            for row, env in enumerate(ended):
                infos[env] = {
                    "terminal_observation": self._chosen({name: values[row] for name, values in final.items()}),
                    "TimeLimit.truncated": not fell[env],
                    "episode": {"r": float(returns[env]), "l": int(self._ages[env])},
                } | ({"is_success": bool(metrics["success"][env])} if "success" in metrics else {})
            self._ages[ended] = 0
        return self._chosen(self._arrays(obs)), reward.numpy(force=True), done, infos

    def close(self) -> None:
        self.env.close()

    def get_images(self) -> Sequence[np.ndarray]:
        return self.env.render()

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self.env, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        self._check_all(indices)
        setattr(self.env, attr_name, value)

    def env_method(self, method_name: str, *args: Any, indices: Any = None, **kwargs: Any) -> list[Any]:
        self._check_all(indices)
        return [getattr(self.env, method_name)(*args, **kwargs)] * self.num_envs

    def env_is_wrapped(self, wrapper_class: type, indices: Any = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]

    def _check_all(self, indices: Any) -> None:
        if set(self._get_indices(indices)) != set(range(self.num_envs)):
            raise ValueError("the envs are one object, so this acts on all of them: leave out indices")

    def _chosen(self, arrays: dict[str, np.ndarray]) -> Any:
        return arrays if self._only is None else arrays[self._only]

    def _arrays(self, obs: Any, rows: Any = slice(None)) -> dict[str, np.ndarray]:
        arrays = {}
        for name, key in self._keys.items():
            values = value_at(obs, key).numpy(force=True)[rows]
            if name in self._images:
                values = np.moveaxis(values.reshape(*values.shape[:3], -1), 3, 1)[:, :3]
            else:
                values = values.reshape(len(values), -1)
            arrays[name] = (
                values if values.dtype == np.uint8 and values.ndim > 2 else values.astype(np.float32, copy=False)
            )
        return arrays
