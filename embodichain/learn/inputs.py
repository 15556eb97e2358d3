"""Observations as networks take them: flat names, float32, and images as (B, C, H, W)."""

from collections.abc import Sequence

import torch
from tensordict import TensorDict
from torch import Tensor

from embodichain.lab.gym import TaskEnv
from embodichain.lab.sim.sensors import Camera
from embodichain.learn.colour_planes import ColourPlanes
from embodichain.utils.names import lookup

Key = tuple[str, ...]


def observation_keys(env: TaskEnv, names: Sequence[str] | None = None) -> dict[str, Key]:
    """Where each of `names` is in an observation. A name is a group's, or "uid/key"; None is all of them."""
    groups: dict[str, Key] = {name: (name,) for name in env.cfg.observations}
    sensors = {uid: env.sim.get_sensor(uid).cfg.get_data_types() for uid in env.cfg.observed_sensors}
    keys = groups | {f"{uid}/{key}": ("sensor", uid, key) for uid, own in sensors.items() for key in own}
    return keys if names is None else {name: lookup("observation", name, keys) for name in names}


def is_image(env: TaskEnv, key: Key) -> bool:
    """Whether a camera draws the observation at `key`."""
    return len(key) > 1 and isinstance(env.sim.get_sensor(key[1]), Camera)


def as_vector(values: Tensor) -> Tensor:
    """(B, ...) as float32 (B, D)."""
    return values.reshape(values.shape[0], -1).float()


def as_channels(images: Tensor) -> Tensor:
    """A camera's (..., H, W, C) as float32 (..., C, H, W). Colour loses its alpha, and runs from -1 to 1."""
    if images.dtype != torch.uint8:
        return images.movedim(-1, -3).float()
    return images[..., :3].movedim(-1, -3).contiguous().float().mul_(2 / 255).sub_(1)


class NetworkInputs:
    """Picks and converts observations. An image is joined to the ones before it along C, oldest first."""

    def __init__(self, env: TaskEnv, names: Sequence[str] | None = None, frames: int = 1) -> None:
        self.keys = observation_keys(env, names)
        self.images = [name for name, key in self.keys.items() if is_image(env, key)]
        self.frames = frames
        self._colour = ColourPlanes(env.sim) if self.images else as_channels
        self._stacks: dict[str, Tensor] = {}

    def __call__(self, obs: TensorDict, is_new: Tensor | None = None) -> TensorDict:
        """Where `is_new` (B,) is true, or everywhere without it, the present image stands in for earlier ones."""
        data = {}
        for name, key in self.keys.items():
            value = obs.get(key)
            if name in self.images:
                convert = self._colour if value.dtype == torch.uint8 else as_channels
                data[name] = self._stacked(name, convert(value if value.ndim == 4 else value[..., None]), is_new)
            else:
                data[name] = value if len(key) == 1 else as_vector(value)
        return TensorDict(data, obs.batch_size, obs.device)

    def _stacked(self, name: str, image: Tensor, is_new: Tensor | None) -> Tensor:
        if self.frames == 1:
            return image
        if is_new is None:
            stack = image.repeat(1, self.frames, 1, 1)
        else:
            stack = torch.cat([self._stacks[name][:, image.shape[1] :], image], 1)
            stack[is_new] = image[is_new].repeat(1, self.frames, 1, 1)
        self._stacks[name] = stack
        return stack
