"""Observations as networks take them: flat names, float32, and images as (B, C, H, W)."""

import copy
from collections.abc import Iterable, Sequence
from functools import reduce
from operator import getitem
from typing import Any

import torch
from gymnasium import spaces
from tensordict import TensorDict
from torch import Tensor

from embodichain.lab.gym import TaskEnv
from embodichain.lab.sim.sensors import Camera
from embodichain.learn.image_stack import ImageStack
from embodichain.utils.names import lookup

Key = tuple[str, ...]


def observation_keys(env: TaskEnv, names: Sequence[str] | None = None) -> dict[str, Key]:
    """Where each of `names` is in an observation. A name is a group's, or "uid/key"; None is all of them."""
    groups: dict[str, Key] = {name: (name,) for name in env.cfg.observations}
    space: Any = env.single_observation_space
    sensors = [key for uid in env.cfg.observed_sensors for key in _leaves(space["sensor"][uid], ("sensor", uid))]
    keys = groups | {"/".join(key[1:]): key for key in sensors}
    return keys if names is None else {name: lookup("observation", name, keys) for name in names}


def _leaves(space: spaces.Space[Any], key: Key) -> list[Key]:
    if not isinstance(space, spaces.Dict):
        return [key]
    return [leaf for name, own in space.items() for leaf in _leaves(own, (*key, name))]


def value_at(obs: Any, key: Key) -> Tensor:
    """From an observation that is a TensorDict or a dict."""
    return reduce(getitem, key, obs)


def sensors_in(keys: dict[str, Key]) -> set[str]:
    """The uids of the sensors that `keys` need."""
    return {key[1] for key in keys.values() if len(key) > 1}


def is_image(env: TaskEnv, key: Key) -> bool:
    """Whether a camera draws the observation at `key`."""
    return len(key) > 1 and isinstance(env.sim.get_sensor(key[1]), Camera)


def as_vector(values: Tensor) -> Tensor:
    """(B, ...) as float32 (B, D)."""
    return values.reshape(values.shape[0], -1).float()


class NetworkInputs:
    """Picks and converts observations. An image is joined to the ones before it along C, oldest first."""

    def __init__(self, env: TaskEnv, names: Sequence[str] | None = None, frames: int = 1) -> None:
        self.keys = observation_keys(env, names)
        self.images = [name for name, key in self.keys.items() if is_image(env, key)]
        self.sensors, self.frames, self._env = sensors_in(self.keys), frames, env
        self._stacks = {name: ImageStack(env.sim, frames) for name in self.images}

    def __call__(self, obs: Any, is_new: Tensor | None = None) -> TensorDict:
        """Where `is_new` (B,) is true, or everywhere without it, the present image stands in for earlier ones.

        `obs` is a TensorDict or a dict. Sensors' data that it lacks are read now, which saves a copy.
        The result shares no memory with them.
        """
        return self._converted(obs, self.keys, self._stacks, is_new)

    def final(self, obs: Any, names: Sequence[str]) -> TensorDict:
        """Some of the inputs for a step's final observation. Call it before the step's own, as no stack advances."""
        stacks = {name: copy.copy(stack) for name, stack in self._stacks.items()}
        return self._converted(obs, names, stacks, torch.zeros_like(self._env.terminated) if stacks else None)

    def _converted(
        self, obs: Any, names: Iterable[str], stacks: dict[str, ImageStack], is_new: Tensor | None
    ) -> TensorDict:
        data = {}
        for name in names:
            if len(key := self.keys[name]) == 1:
                data[name] = obs[name]
                continue
            is_given = "sensor" in obs and key[1] in obs["sensor"]
            reading = obs["sensor"][key[1]] if is_given else self._env.sim.get_sensor(key[1]).get_data(copy=False)
            values = value_at(reading, key[2:])
            data[name] = stacks[name](values, is_new) if name in stacks else as_vector(values).clone()
        return TensorDict(data, [len(x) for x in data.values()][:1], self._env.device)
