"""A wrapper that streams a batch's episodes to disk."""

import json
import math
import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml
from gymnasium.vector import AutoresetMode, VectorWrapper
from tensordict import TensorDict
from torch import Tensor

from embodichain.data.episode_file import EpisodeFile
from embodichain.lab.gym.task_env import task_env_of
from embodichain.lab.gym.task_files import to_resolved
from embodichain.lab.sim import Articulation
from embodichain.lab.sim.sensors import Camera

_LONGEST_BUFFER = 1024  # Steps.


class RecordEpisodes(VectorWrapper[Any, Any, Any, Any, Any]):
    """Writes each finished episode into the new shard `folder/rank_N`, where N is torchrun's rank.

    `envs` must reset with `autoreset_mode="next_step"`. Only the first `episodes` that start are kept, so that
    short ones are not favoured. Rows wait in memory until they fill `buffer_bytes`.
    """

    def __init__(self, envs: Any, folder: Path | str, episodes: int | None = None, buffer_bytes: int = 2**28) -> None:
        self._task = task_env_of(envs, AutoresetMode.NEXT_STEP)
        super().__init__(self._task)
        self.shard = Path(folder).expanduser() / f"rank_{os.environ.get('RANK', 0)}"
        self._attributes = {
            "config": yaml.safe_dump(to_resolved(self._task.cfg), sort_keys=False, allow_unicode=True),
            "mask_labels": json.dumps(self._task.sim.mask_labels),
            "control_dt": self._task.control_dt,
        }
        if self.shard.is_dir() and any(self.shard.iterdir()):
            raise FileExistsError(f"{self.shard} already holds a recording: choose another folder")
        self.shard.mkdir(parents=True, exist_ok=True)
        self._limit, self._buffer_bytes = math.inf if episodes is None else episodes, buffer_bytes
        self.started = self.finished = 0
        self._files: dict[int, EpisodeFile] = {}
        self._buffer: dict[str, np.ndarray] = {}
        self._filled, self._first_rows = 0, np.zeros(self.num_envs, int)
        self._ended = np.zeros(self.num_envs, bool)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[TensorDict, dict[str, Any]]:
        """Reset every env, and drop the episodes that were under way."""
        if options:
            raise ValueError("a recording's envs are reset all together")
        obs, info = self._task.reset(seed=seed)
        self._discard()
        self._ended[:] = True
        self._add(obs, torch.zeros(self.num_envs, device=self._task.device))
        return obs, info

    def step(self, actions: Any) -> Any:
        result = self._task.step(actions)
        self._add(*result[:2])
        return result

    def close(self, **kwargs: Any) -> None:
        self._discard()
        super().close(**kwargs)

    def _add(self, obs: TensorDict, reward: Tensor) -> None:
        row = {name: values.numpy(force=True) for name, values in self._row(obs, reward).items() if values.numel()}
        if not self._buffer:
            steps = min(max(self._buffer_bytes // sum(values.nbytes for values in row.values()), 1), _LONGEST_BUFFER)
            self._buffer = {name: np.empty((steps, *values.shape), values.dtype) for name, values in row.items()}
        for name, rows in self._buffer.items():
            rows[self._filled] = row[name]
        for env in self._ended.nonzero()[0][: int(min(self._limit - self.started, self.num_envs))]:
            self._files[env] = EpisodeFile(self.shard, self.started, self._attributes | {"env_id": env})
            self._first_rows[env], self.started = self._filled, self.started + 1
        self._filled, self._ended = self._filled + 1, row["terminated"] | row["truncated"]
        for env in self._files.keys() & set(self._ended.nonzero()[0]):
            self._flush(env, is_last=True)
            del self._files[env]
            self.finished += 1
        if self._filled == len(self._buffer["reward"]):
            for env in self._files:
                self._flush(env, is_last=False)
            self._filled = self._first_rows[:] = 0

    def _flush(self, env: int, is_last: bool) -> None:
        rows = slice(self._first_rows[env], self._filled)
        self._files[env].append({name: values[rows, env] for name, values in self._buffer.items()}, is_last)

    def _discard(self) -> None:
        for file in self._files.values():
            file.discard()
        self._limit += len(self._files)  # Others take their place.
        self._files.clear()

    def _row(self, obs: TensorDict, reward: Tensor) -> dict[str, Tensor]:
        task, sim = self._task, self._task.sim
        row = {"action": task.action, "reward": reward, "terminated": task.terminated, "truncated": task.truncated}
        row |= {f"observation/{name}": obs[name] for name in task.cfg.observations}
        for uid, asset in sim.assets.items():
            row[f"pose/{uid}"] = asset.live.pose
            if isinstance(asset, Articulation):
                row[f"qpos/{uid}"] = asset.live.qpos
        for uid, sensor in sim.sensors.items():
            if sensor.is_observed:
                data = sensor.get_data(copy=False).flatten_keys("/")
                row |= {f"sensor/{uid}/{key}": values for key, values in data.items()}
                if (pose := sensor.get_arena_pose()) is not None:
                    row[f"pose/{uid}"] = pose
                if isinstance(sensor, Camera):
                    lenses = sensor.get_intrinsics()
                    row[f"intrinsics/{uid}"] = lenses if isinstance(lenses, Tensor) else torch.stack(lenses, 1)
        return row
