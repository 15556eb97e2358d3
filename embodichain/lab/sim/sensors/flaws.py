"""The period, the latency and the noise of any sensor. Each env's clock starts at its reset, and counts substeps."""

import math
import zlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from tensordict import TensorDict
from torch import Tensor

from embodichain.lab.sim.sensors.noise import NoiseCfg, add_noise
from embodichain.utils.kernels import Launcher
from embodichain.utils.memory import check_fits, large_zeros
from embodichain.utils.names import lookup
from embodichain.utils.rng import EnvRandom
from embodichain.utils.tensors import Index, host_rows, known_ids, upload

if TYPE_CHECKING:
    from embodichain.lab.sim.sensors.base import BaseSensor

_ROUNDING = 1e-6


class Flaws:
    """Sample k is due k periods after the reset, and shows a latency later. Until then the first shows."""

    def __init__(self, sensor: "BaseSensor") -> None:
        cfg, size, self._dt = sensor.cfg, sensor.num_instances, sensor.sim.physics_dt
        self._sensor = sensor
        self._period, self.delay = max(cfg.period / self._dt, 1.0), round(cfg.latency / self._dt)
        self._slots = math.ceil(self.delay / self._period) + 1
        self._only_waits = not cfg.replace(period=0, latency=0).has_flaws
        self._follows_changes = not (cfg.period or self.delay)
        self.ages, self._taken, self._shown_ticks = np.zeros(size, np.int64), np.full(size, -1), np.full(size, -1)
        self._revision: int | None = None
        self._rng = EnvRandom(size, sensor.device)
        self._noise = Launcher(add_noise, sensor.device, episodes=self._rng.states)
        self._offsets: dict[str, Tensor] = {}
        clean = sensor.present(self._ids(np.zeros(0, np.int64)))
        if nested := [key for key, values in clean.items() if not isinstance(values, Tensor)]:
            raise ValueError(f"a sensor with flaws needs flat keys, and {sensor.uid!r} nests some under {nested}")
        for key in cfg.noise:
            if (
                not (values := lookup("key for noise:", key, dict(clean.items()))).is_floating_point()
                and values.dtype != torch.uint8
            ):
                raise ValueError(f"{key!r} holds ids or flags, which cannot take noise")
        check_fits(clean.bytes() * (self._slots + 1), f"the flawed samples of sensor {sensor.uid!r}", sensor.device)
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
        sensor, ticks, world = self._sensor, self._ticks(self.ages), self._sensor.sim.world
        is_due = ticks != self._taken
        if world.revision != self._revision:
            is_due |= (self.ages == 0) | self._follows_changes
        self._revision = world.revision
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
        flawed = TensorDict(
            {key: x if self._only_waits else x.clone() for key, x in clean.items()}, [len(due)], sensor.device
        )
        sensor.start_flawed(flawed, clean, env_ids)
        for key, noise in sensor.cfg.noise.items():
            self._add_noise(key, noise, flawed)
        sensor.finish_flawed(flawed, clean, env_ids)
        slots = upload(ticks[due] % self._slots, sensor.device)
        for key, samples in self._samples.items():
            samples[env_ids, slots] = flawed[key]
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
