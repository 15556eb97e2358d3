"""The noise model of any sensor: its period, its latency and the noise on its values.

Each env's clock starts at its reset, and counts substeps. A draw depends on the env's seed, its episode and the
sample, never on who reads when.
"""

import math
import zlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
import warp as wp
from tensordict import TensorDict
from torch import Tensor

from embodichain.lab.sim.physics.staleness import Staleness
from embodichain.utils import Config, configclass
from embodichain.utils.field_types import Fraction, NonNegative
from embodichain.utils.kernels import Launcher
from embodichain.utils.memory import check_fits, large_zeros
from embodichain.utils.names import lookup
from embodichain.utils.rng import EnvRandom, advanced, scrambled, unit_draw
from embodichain.utils.tensors import Index, host_rows, known_ids, upload

if TYPE_CHECKING:
    from embodichain.lab.sim.sensors.base import BaseSensor

wp.set_module_options({"enable_backward": False})

_ROUNDING = 1e-6


@configclass(kw_only=True)
class NoiseCfg(Config):
    """In the units of the data, and applied in this order. A miss stays 0."""

    std: NonNegative = 0.0
    """Of white Gaussian noise, drawn for each value of each sample."""
    bias: NonNegative = 0.0
    """The standard deviation of each value's offset, drawn at each reset."""
    drift: NonNegative = 0.0
    """That of the offset's random walk over one second."""
    quantum: NonNegative = 0.0
    """Values are rounded to multiples of this."""
    dropout: Fraction = 0.0
    """The chance that a pixel, a ray, or else the whole sample, is lost and reads 0."""


@wp.func
def _stream(episode: wp.int64, salt: int, tick: wp.int64, reading: int) -> wp.uint64:
    """The start of the draws for one reading of one sample."""
    state = scrambled(scrambled(wp.uint64(episode) ^ wp.uint64(salt)) + wp.uint64(tick))
    return scrambled(state + wp.uint64(reading))


@wp.func
def _gaussian(state: wp.uint64) -> float:
    return wp.sqrt(-2.0 * wp.log(unit_draw(state))) * wp.cos(wp.tau * unit_draw(~state))


@wp.kernel
def _add_noise(
    episodes: wp.array[wp.int64],
    salt: int,
    std: float,
    bias: float,
    drift: float,
    quantum: float,
    dropout: float,
    offsets: wp.array3d[float],
    envs: wp.array[wp.int64],
    ticks: wp.array[wp.int64],
    seconds: wp.array[float],
    values: wp.array3d[float],
    is_lost: wp.array2d[wp.bool],
) -> None:
    """A thread per reading of `values` (N, readings, width). `is_lost` starts as the misses, and gains the dropouts.

    `seconds` (N,) have passed since each env's last sample. For an episode's first it is -1 less those since the reset.
    """
    row, reading = wp.tid() // values.shape[1], wp.tid() % values.shape[1]
    env = int(envs[row])
    state = _stream(episodes[env], salt, ticks[row], reading)
    if unit_draw(state) < dropout:
        is_lost[row, reading] = True
    for column in range(values.shape[2]):
        value = values[row, reading, column]
        state = advanced(advanced(state))
        if std > 0.0:
            value += std * _gaussian(state)
        if offsets.shape[0] > 0:
            step = _gaussian(state - wp.uint64(1))
            if seconds[row] < 0.0:
                offsets[env, reading, column] = step * wp.sqrt(bias * bias - drift * drift * (seconds[row] + 1.0))
            else:
                offsets[env, reading, column] = offsets[env, reading, column] + step * drift * wp.sqrt(seconds[row])
            value += offsets[env, reading, column]
        if quantum > 0.0:
            value = wp.round(value / quantum) * quantum
        values[row, reading, column] = wp.where(is_lost[row, reading], 0.0, value)


class NoiseModel:
    """Sample k is due k periods after the reset, and shows a latency later. Until then the first shows."""

    def __init__(self, sensor: "BaseSensor") -> None:
        cfg, size, self._dt = sensor.cfg, sensor.num_instances, sensor.world.scene.dt
        self._sensor = sensor
        self._period, self.delay = max(cfg.period / self._dt, 1.0), round(cfg.latency / self._dt)
        self._slots = math.ceil(self.delay / self._period) + 1
        self._only_waits = not cfg.replace(period=0, latency=0).needs_noise_model
        self._follows_changes = not (cfg.period or self.delay)
        self.ages, self._taken, self._shown_ticks = np.zeros(size, np.int64), np.full(size, -1), np.full(size, -1)
        self._stale = Staleness(size)
        self._rng = EnvRandom(size, sensor.device)
        self._noise = Launcher(_add_noise, sensor.device, episodes=self._rng.states)
        self._offsets: dict[str, Tensor] = {}
        clean = sensor.present(self._ids(np.zeros(0, np.int64)))
        if nested := [key for key, values in clean.items() if not isinstance(values, Tensor)]:
            raise ValueError(
                f"noise, a period or a latency needs flat keys, and {sensor.uid!r} nests some under {nested}"
            )
        for key in cfg.noise:
            if (
                not (values := lookup("key for noise:", key, dict(clean.items()))).is_floating_point()
                and values.dtype != torch.uint8
            ):
                raise ValueError(f"{key!r} holds ids or flags, which cannot take noise")
        check_fits(clean.bytes() * (self._slots + 1), f"the noisy samples of sensor {sensor.uid!r}", sensor.device)
        self._samples = {
            key: large_zeros((size, self._slots, *x.shape[1:]), x.dtype, x.device) for key, x in clean.items()
        }
        shown = {key: torch.zeros_like(x[:, 0]) if self.delay else x[:, 0] for key, x in self._samples.items()}
        self._shown = TensorDict(shown, [size], sensor.device)
        for key, noise in cfg.noise.items():
            if noise.bias or noise.drift:
                self._offsets[key] = torch.zeros_like(self._readings(key, clean[key], clean))

    def seed(self, seeds: Sequence[int], env_ids: Sequence[int]) -> None:
        """Restart the noise of some envs, and their clocks."""
        self._rng.seed([(seed, _salt(self._sensor.uid)) for seed in seeds], env_ids)
        self._restart(np.array(env_ids, np.int64))

    def reset(self, envs: Index) -> None:
        """Drop some envs' samples. A reset right after another, or after seeding, draws no new noise."""
        ids = np.arange(len(self.ages))[host_rows(envs)]
        if len(used := ids[self.ages[ids] > 0]):
            self._rng.uniform(env_ids=self._ids(used))
        self._restart(ids)

    def set_noise(self, key: str, noise: NoiseCfg) -> None:
        """Change the noise of a key that has some, from the next sample on."""
        if (noise.bias or noise.drift) and key not in self._offsets:
            raise ValueError("a bias or a drift can change only on a sensor that was made with one")
        self._sensor.cfg.noise[key] = noise.copy()

    def substeps_to_next_sample(self) -> int:
        """In any env."""
        return int((np.ceil((self._ticks(self.ages) + 1) * self._period - _ROUNDING) - self.ages).min())

    def sample(self) -> None:
        """Take the samples that are due. Before an env's first substep, a `set_*` call makes its first due again."""
        sensor, ticks, world = self._sensor, self._ticks(self.ages), self._sensor.world
        is_due = ticks != self._taken
        if self._stale.is_behind(world):
            is_due |= (self.ages == 0) | self._follows_changes
            self._stale.clear(world)
        if not len(due := is_due.nonzero()[0]):
            return
        env_ids, last = self._ids(due), self._taken[due]
        seconds = np.where(
            last < 0, -1 - ticks[due] * self._period * self._dt, (ticks[due] - last) * self._period * self._dt
        )
        self._noise.bind(
            envs=env_ids, ticks=upload(ticks[due], sensor.device), seconds=upload(seconds, sensor.device, torch.float32)
        )
        clean = sensor.present(None if len(due) == len(ticks) else env_ids)
        clean = TensorDict(
            {key: values.index_select(0, env_ids) for key, values in clean.items()}, [len(due)], sensor.device
        )
        noisy = TensorDict(
            {key: x if self._only_waits else x.clone() for key, x in clean.items()}, [len(due)], sensor.device
        )
        sensor.before_noise(noisy, clean, env_ids)
        for key, noise in sensor.cfg.noise.items():
            self._add_noise(key, noise, noisy)
        sensor.after_noise(noisy, clean, env_ids)
        slots = upload(ticks[due] % self._slots, sensor.device)
        for key, samples in self._samples.items():
            samples[env_ids, slots] = noisy[key]
        self._taken[due] = ticks[due]
        self._shown_ticks[due[self.ages[due] == 0]] = -1

    def read(self) -> TensorDict:
        """The live buffer of the samples that show now."""
        self.sample()
        if self.delay:
            ticks = self._ticks(np.maximum(self.ages - self.delay, 0))
            if len(due := (ticks != self._shown_ticks).nonzero()[0]):
                env_ids, slots = self._ids(due), upload(ticks[due] % self._slots, self._sensor.device)
                for key, samples in self._samples.items():
                    self._shown[key].index_copy_(0, env_ids, samples[env_ids, slots])
                self._shown_ticks[due] = ticks[due]
        return self._shown

    def gaussian(self, name: str, like: Tensor) -> Tensor:
        """Unit normal draws in the shape (N, ...) of `like`, for the sample that is being taken."""
        values = torch.zeros_like(like, dtype=torch.float32, memory_format=torch.contiguous_format).view(
            len(like), -1, 1
        )
        self._launch_noise(
            f"{name} model", NoiseCfg(std=1.0), values, torch.zeros_like(values[..., 0], dtype=torch.bool)
        )
        return values.view(like.shape)

    def state_tensors(self) -> dict[str, Tensor]:
        """Everything that a snapshot needs, live. Call `restored` after a write."""
        clocks = {
            "ages": torch.from_numpy(self.ages),
            "taken": torch.from_numpy(self._taken),
            "stream": self._rng.states,
        }
        tables = {"sample": self._samples, "offset": self._offsets}
        return clocks | {f"{kind}_{key}": values for kind, table in tables.items() for key, values in table.items()}

    def restored(self) -> None:
        """Note that a snapshot was written back."""
        self._shown_ticks[:] = -1

    def _restart(self, ids: np.ndarray) -> None:
        self.ages[ids], self._taken[ids], self._shown_ticks[ids] = 0, -1, -1

    def _ticks(self, ages: np.ndarray) -> np.ndarray:
        return ((ages + _ROUNDING) / self._period).astype(np.int64)

    def _ids(self, ids: np.ndarray) -> Tensor:
        return known_ids(ids, len(self.ages), self._sensor.device)

    def _readings(self, key: str, values: Tensor, data: TensorDict) -> Tensor:
        """A float32 view, or copy, (N, readings, width). A colour's alpha is left out."""
        readings = self._sensor.misses(key, data)[0].numel()
        return (values[..., :3] if values.dtype == torch.uint8 else values).reshape(len(values), readings, -1).float()

    def _add_noise(self, key: str, noise: NoiseCfg, data: TensorDict) -> None:
        target, is_lost = data[key], self._sensor.misses(key, data).reshape(len(data), -1).clone()
        values = self._readings(key, target, data)
        self._launch_noise(key, noise, values, is_lost)
        if target.dtype == torch.uint8:
            target, values = target[..., :3], values.round_().clamp_(0, 255)
        target.copy_(values.view(target.shape))
        if "is_valid" in data and data["is_valid"].numel() == is_lost.numel():
            data["is_valid"].logical_and_(~is_lost.view_as(data["is_valid"]))

    def _launch_noise(self, key: str, noise: NoiseCfg, values: Tensor, is_lost: Tensor) -> None:
        offsets = self._offsets.get(key, values[:0])
        self._noise(
            is_lost.numel(), salt=_salt(key), offsets=offsets, values=values, is_lost=is_lost, **noise.to_dict()
        )


def _salt(name: str) -> int:
    return zlib.crc32(name.encode()) >> 1
