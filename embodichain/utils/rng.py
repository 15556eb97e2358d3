"""A random stream per env, so that no env's draws depend on another's, or on torch's global generator."""

import collections
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import warp as wp
from torch import Tensor

from embodichain.utils.kernels import Launcher
from embodichain.utils.tensors import Ids, checked_ids, upload

wp.set_module_options({"enable_backward": False})

Bound = float | Sequence[float] | Tensor

# The constants of SplitMix64 (Steele, Lea and Flood, 2014).
_GAMMA = wp.constant(wp.uint64(0x9E3779B97F4A7C15))
_MIX_1 = wp.constant(wp.uint64(0xBF58476D1CE4E5B9))
_MIX_2 = wp.constant(wp.uint64(0x94D049BB133111EB))


@wp.func
def advanced(state: wp.uint64) -> wp.uint64:
    """The next state of a stream."""
    return state + _GAMMA


@wp.func
def scrambled(state: wp.uint64) -> wp.uint64:
    """A state that looks unrelated to the one given, and to its neighbours."""
    bits = (state ^ (state >> wp.uint64(30))) * _MIX_1
    bits = (bits ^ (bits >> wp.uint64(27))) * _MIX_2
    return bits ^ (bits >> wp.uint64(31))


@wp.func
def unit_draw(state: wp.uint64) -> float:
    """A state's draw: an odd multiple of 2**-24, which is exact in float32, and never 0 or 1."""
    return float(int(scrambled(state) >> wp.uint64(40)) | 1) * wp.static(2.0**-24)


@wp.kernel
def _draw(
    states: wp.array[wp.int64], envs: wp.array[wp.int64], bounds: wp.array[wp.vec2], draws: wp.array2d[float]
) -> None:
    row = wp.tid()
    env = int(envs[row])
    state = wp.uint64(states[env])
    for column in range(draws.shape[1]):
        state = advanced(state)
        draws[row, column] = bounds[column][0] + (bounds[column][1] - bounds[column][0]) * unit_draw(state)
    states[env] = wp.int64(state)


class EnvRandom:
    """Draws advance only the streams of the envs that they are for. N is the number in `env_ids`."""

    def __init__(self, num_envs: int, device: torch.device) -> None:
        self._device = device
        self._all = torch.arange(num_envs, device=device)
        self.states = torch.from_numpy(np.random.default_rng().integers(2**63, size=num_envs)).to(device)
        self._draw_by_width: dict[int, Launcher] = collections.defaultdict(
            functools.partial(Launcher, _draw, device, states=self.states)
        )

    def seed(self, seeds: Sequence[int | tuple[int, ...]], env_ids: Sequence[int]) -> None:
        """Restart the streams of some envs, each from its own seed."""
        states = [np.random.SeedSequence(seed).generate_state(1, np.uint64).view(np.int64)[0] for seed in seeds]
        self.states[list(env_ids)] = torch.tensor(states, dtype=torch.int64, device=self._device)

    def uniform(self, low: Bound = 0.0, high: Bound = 1.0, size: int | None = None, env_ids: Ids = None) -> Tensor:
        """Draws (N, size). Bounds are numbers or one per column; with numbers and no size the result is (N,)."""
        envs = self._envs(env_ids)
        bounds, is_vector = _bounds(_hashable(low), _hashable(high), size, self._device)
        draws = torch.empty((envs.shape[0], bounds.shape[0]), dtype=torch.float32, device=self._device)
        self._draw_by_width[bounds.shape[0]](envs.shape[0], envs=envs, bounds=bounds, draws=draws)
        return draws if is_vector else draws.squeeze(1)

    def normal(self, mean: float = 0.0, std: float = 1.0, size: int | None = None, env_ids: Ids = None) -> Tensor:
        """Gaussian draws (N, size), or (N,) without a size."""
        return torch.special.ndtri(self.uniform(size=size, env_ids=env_ids)) * std + mean

    def _envs(self, env_ids: Ids) -> Tensor:
        envs = self._all if env_ids is None else checked_ids(env_ids, self._all.shape[0], self._device)
        return self._all[envs] if isinstance(envs, slice) else envs


def _hashable(bound: Bound) -> float | tuple[float, ...]:
    value: Any = bound.tolist() if isinstance(bound, Tensor | np.ndarray) else bound
    return tuple(value) if isinstance(value, list | tuple) else value


@functools.lru_cache(maxsize=256)
def _bounds(low: Bound, high: Bound, size: int | None, device: torch.device) -> tuple[Tensor, bool]:
    bounds = np.stack(np.broadcast_arrays(low, high, np.empty(() if size is None else size))[:2], -1)
    return upload(bounds.reshape(-1, 2), device, torch.float32), bounds.ndim > 1
