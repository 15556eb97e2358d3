"""The vector env in numpy, which Gymnasium's vector wrappers compute in."""

from collections.abc import Mapping
from typing import Any

from gymnasium.vector import VectorEnv, VectorWrapper
from tensordict import TensorDictBase
from torch import Tensor

from embodichain.utils.names import lookup


def as_numpy(value: Any) -> Any:
    """Tensors as arrays, and TensorDicts and dicts as dicts of those."""
    if isinstance(value, Tensor):
        return value.numpy(force=True)
    if isinstance(value, Mapping | TensorDictBase):
        return {key: as_numpy(item) for key, item in value.items()}
    return value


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
        return as_numpy(self._selected(obs)), as_numpy(info)

    def step(self, actions: Any) -> Any:
        obs, reward, terminated, truncated, info = self.env.step(actions)
        if "final_obs" in info:
            info["final_obs"] = self._selected(info["final_obs"])
        return tuple(map(as_numpy, (self._selected(obs), reward, terminated, truncated, info)))

    def _selected(self, obs: Any) -> Any:
        return obs if self._group is None else obs[self._group]


def to_numpy(envs: VectorEnv[Any, Any, Any], group: str | None = None) -> NumpyView:
    """`envs` with arrays in place of tensors. Observations are dicts, or the one array of a `group`."""
    return NumpyView(envs, group)
