"""A wrapper that streams a batch's episodes to disk, and what it keeps of each step."""

import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, VectorWrapper
from tensordict import TensorDict, unravel_key
from torch import Tensor

from embodichain.data.episode_file import dataset_name
from embodichain.data.writer import EpisodeWriter
from embodichain.lab.gym.task_env import TaskEnv, seed_list, task_env_of
from embodichain.lab.sim import Articulation, RigidObject
from embodichain.lab.sim.sensors import BaseSensor, Camera

_SEEDS = 2**62


class RecordEpisodes(VectorWrapper[Any, Any, Any, Any, Any]):
    """Writes each finished episode into the new shard `folder/rank_N`, where N is torchrun's rank.

    Args:
        envs: They must reset with `autoreset_mode="next_step"`. Each episode is started from a seed of its own.
        episodes: Only the first so many that start are kept, so that short ones are not favoured.
        buffer_bytes: About how much memory the rows of episodes that are under way may take.
        only_successes: Keep only episodes whose metric `success` is true at their end. Others take the rest's place.
        save_every: The seconds for which an episode that has ended may wait for others to share its file.
    """

    def __init__(
        self,
        envs: Any,
        folder: Path | str,
        episodes: int | None = None,
        buffer_bytes: int = 2**28,
        only_successes: bool = False,
        save_every: float = 1.0,
    ) -> None:
        self._task = task_env_of(envs, AutoresetMode.NEXT_STEP)
        super().__init__(self._task)
        if only_successes and "success" not in self._task.cfg.metrics:
            raise ValueError('to keep only successes, the task needs a metric that is named "success"')
        self._writer = EpisodeWriter(self._task, folder, buffer_bytes, save_every, only_successes)
        self.shard, self._limit = self._writer.shard, math.inf if episodes is None else episodes
        self._ended = np.zeros(self.num_envs, bool)
        self._recorded_revision: int | None = None

    @property
    def started(self) -> int:
        """How many episodes it has begun to record."""
        return self._writer.started

    @property
    def finished(self) -> int:
        """How many are on the disk, where no kill and no full disk can harm them."""
        return self._writer.saved

    @property
    def failed(self) -> int:
        """How many were left out by `only_successes`."""
        return self._writer.failed

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[TensorDict, dict[str, Any]]:
        """Reset every env, and drop the episodes that were under way."""
        if options:
            raise ValueError("a recording's envs are reset all together")
        given, drawn = seed_list(seed, self.num_envs), self._drawn_seeds(slice(None))
        seeds = [other if own is None else own for own, other in zip(given, drawn, strict=True)]
        if max(seeds) >= 2**63:
            raise ValueError(f"a recording's seeds must be under 2**63, got {max(seeds)}")
        self._writer.stop()
        obs, info = self._task.reset(seed=seeds)
        no, metrics = torch.zeros_like(self._task.terminated), self._task.cfg.metrics
        self._add(obs, no.float(), no, {name: no.float() for name in metrics}, dict(enumerate(seeds)))
        return obs, info

    def step(self, actions: Any) -> Any:
        if self._task.revision != self._recorded_revision:
            raise ResetNeeded(
                "reset the recorder first, or its episodes would have a gap: it has not started, a step was "
                "interrupted, or the envs were stepped, reset or restored without it"
            )
        seeds = self._drawn_seeds(envs) if (envs := self._ended.nonzero()[0].tolist()) else []
        if seeds:  # This step resets them.
            self._task.rng.seed(seeds, envs)
            self._task.sim.seed(seeds, envs)
        obs, reward, terminated, truncated, info = self._task.step(actions)
        self._add(obs, reward, info["diverged"], info["metrics"], dict(zip(envs, seeds, strict=True)))
        return obs, reward, terminated, truncated, info

    def save(self) -> None:
        """Put the episodes that have ended on the disk now. `reset` and `close` do so too."""
        if failures := self._writer.save():
            raise failures[0]

    def close(self, **kwargs: Any) -> None:
        try:
            self._writer.close()
        finally:
            super().close(**kwargs)

    def _drawn_seeds(self, envs: Any) -> list[int]:
        return (self._task.rng.states[envs] % _SEEDS).tolist()

    def _add(self, obs: TensorDict, reward: Tensor, diverged: Tensor, metrics: Any, seeds: dict[int, int]) -> None:
        task, writer = self._task, self._writer
        tensors = {"action": task.action, "reward": reward, "diverged": diverged}
        tensors |= {"terminated": task.terminated, "truncated": task.truncated}
        tensors |= {dataset_name("metrics", name): values.float() for name, values in metrics.items()}
        tensors |= {dataset_name("observation", name): obs[name] for name in task.cfg.observations}
        row = as_row(tensors | _state_of(task) | readings_of(x for x in task.sim.sensors.values() if x.is_observed))
        for env, seed in seeds.items():
            if writer.kept < self._limit:
                writer.start(env, seed)
        self._ended = row["terminated"] | row["truncated"]
        failures = writer.add(row, self._ended)
        self._recorded_revision = task.revision
        if failures:
            raise failures[0]


def as_row(tensors: Mapping[str, Tensor]) -> dict[str, np.ndarray]:
    """What `EpisodeWriter.add` takes."""
    return {name: values.numpy(force=True) for name, values in tensors.items() if values.numel()}


def readings_of(sensors: Iterable[BaseSensor]) -> dict[str, Tensor]:
    """Some sensors' data, poses and lenses (B, ...), by their datasets' names."""
    row = {}
    for sensor in sensors:
        for key, values in sensor.get_data(copy=False).items(include_nested=True, leaves_only=True):
            row[dataset_name(*unravel_key(("sensor", sensor.uid, key)))] = values
        if (pose := sensor.get_arena_pose()) is not None:
            row[f"pose/{sensor.uid}"] = pose
        if isinstance(sensor, Camera):
            lenses = sensor.get_intrinsics()
            row[f"intrinsics/{sensor.uid}"] = lenses if isinstance(lenses, Tensor) else torch.stack(lenses, 1)
    return row


def _state_of(task: TaskEnv) -> dict[str, Tensor]:
    row = {dataset_name("command", name): values for name, values in task.commands.items()}
    row["scene_qpos"] = task.sim.world.backend.state("qpos").float()
    for uid, asset in task.sim.assets.items():
        name, live = dataset_name(uid), asset.live
        row |= {f"pose/{name}": live.pose, f"velocity/{name}": live.velocity}
        if isinstance(asset, Articulation):
            row |= {f"qpos/{name}": live.qpos, f"qvel/{name}": live.qvel}
        elif isinstance(asset, RigidObject):
            row |= {f"variant/{name}": asset.variant_ids, f"scale/{name}": asset.get_scale()}
    return row
