"""A wrapper that streams a batch's episodes to disk."""

import contextlib
import json
import math
import os
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, VectorWrapper
from tensordict import TensorDict
from torch import Tensor

from embodichain.data.episode_file import TRANSITIONS, Blank, EpisodeFile, power_of_two
from embodichain.data.episode_row import episode_row
from embodichain.lab.gym.task_env import task_env_of
from embodichain.lab.gym.task_files import to_resolved

_LONGEST_BUFFER = 1024  # Steps.


class RecordEpisodes(VectorWrapper[Any, Any, Any, Any, Any]):
    """Writes each finished episode into the new shard `folder/rank_N`, where N is torchrun's rank.

    `envs` must reset with `autoreset_mode="next_step"`. Only the first `episodes` that start are kept, so that
    short ones are not favoured. Rows wait in memory until they fill about `buffer_bytes`.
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
        self._limit, self._buffer_bytes = math.inf if episodes is None else episodes, int(buffer_bytes)
        try:
            self.shard.mkdir(parents=True)  # Of two recorders, only one can make it.
        except FileExistsError:
            raise FileExistsError(
                f"{self.shard} already holds a recording, or a recorder has claimed it: choose another folder"
            ) from None
        self.started = self.finished = 0
        self._files: dict[int, EpisodeFile] = {}
        self._buffer: dict[str, np.ndarray] = {}
        self._everyone, self._latest = np.arange(self.num_envs), np.zeros(self.num_envs, int)
        self._writers = ThreadPoolExecutor(self._task.sim.world.threads)
        self._writes: dict[int, Future[None]] = {}
        self._ended = np.zeros(self.num_envs, bool)
        self._recorded_revision: int | None = None

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[TensorDict, dict[str, Any]]:
        """Reset every env, and drop the episodes that were under way."""
        if options:
            raise ValueError("a recording's envs are reset all together")
        obs, info = self._task.reset(seed=seed)
        self._discard()
        self._writers = ThreadPoolExecutor(self._task.sim.world.threads)
        self._ended[:] = True
        self._add(obs, torch.zeros(self.num_envs, device=self._task.device), torch.zeros_like(self._task.terminated))
        return obs, info

    def step(self, actions: Any) -> Any:
        if self._task.revision != self._recorded_revision:
            raise ResetNeeded(
                "reset the recorder first, or its episodes would have a gap: it has not started, a step was "
                "interrupted, or the envs were stepped, reset or restored without it"
            )
        obs, reward, terminated, truncated, info = self._task.step(actions)
        self._add(obs, reward, info["diverged"])
        return obs, reward, terminated, truncated, info

    def close(self, **kwargs: Any) -> None:
        self._discard()
        if not self.closed:
            with contextlib.suppress(OSError):
                self.shard.rmdir()  # If it is empty.
        super().close(**kwargs)

    def _add(self, obs: TensorDict, reward: Tensor, diverged: Tensor) -> None:
        tensors = episode_row(self._task, obs) | {"reward": reward, "diverged": diverged}
        row = {name: values.numpy(force=True) for name, values in tensors.items() if values.numel()}
        if not self._buffer:
            self._lay_out(row)
        self._check_layout(row)
        self._latest = np.where(self._ended, 0, self._latest + 1)
        for name, rows in self._buffer.items():
            rows[self._everyone, self._latest] = row[name]
        for env in self._ended.nonzero()[0][: int(min(self._limit - self.started, self.num_envs))]:
            self._files[env] = EpisodeFile(self.shard, self.started, env, self._blank)
            self.started += 1
        self._ended, is_full = row["terminated"] | row["truncated"], self._latest == self._steps
        failures = []
        if (due := (self._ended | is_full).nonzero()[0]).size:
            for env in self._files.keys() & due.tolist():
                self._writes[env] = self._writers.submit(self._write, env)
            failures = self._settle()
            for rows in self._buffer.values():
                rows[is_full, 0] = rows[is_full, -1]
            self._latest[is_full] = 0
        self._recorded_revision = self._task.revision
        if failures:
            raise failures[0]

    def _lay_out(self, row: dict[str, np.ndarray]) -> None:
        """Each env gets rows for a run of steps, after one for the state before them."""
        fitting = self._buffer_bytes // sum(values.nbytes for values in row.values())
        self._steps = min(power_of_two(fitting), _LONGEST_BUFFER)
        self._layout = _layout_of(row)
        self._blank = Blank({name: values[0] for name, values in row.items()}, self._steps, self._attributes)
        self._buffer = {
            name: np.empty((self.num_envs, self._steps + 1, *values.shape[1:]), values.dtype)
            for name, values in row.items()
        }

    def _check_layout(self, row: dict[str, np.ndarray]) -> None:
        if (layout := _layout_of(row)) != self._layout:
            name = next(name for name in layout | self._layout if layout.get(name) != self._layout.get(name))
            before, now = (own.get(name, "empty") for own in (self._layout, layout))
            raise ValueError(f"a recording's data must keep their shape and dtype: {name} was {before}, and is {now}")

    def _write(self, env: int) -> None:
        steps, is_last = self._latest[env], bool(self._ended[env])
        states, transitions = slice(steps + is_last), slice(1, steps + 1)
        rows = {name: own[env, transitions if name in TRANSITIONS else states] for name, own in self._buffer.items()}
        self._files[env].append(rows, is_last)

    def _settle(self) -> list[BaseException]:
        """Wait for the writes. An episode with a failed one is dropped."""
        wait(self._writes.values())
        writes, self._writes, failures = self._writes, {}, []
        for env, write in writes.items():
            if failure := write.exception():
                failures.append(failure)
                self._drop(env)
            elif self._ended[env]:
                del self._files[env]
                self.finished += 1
        return failures

    def _drop(self, env: int) -> None:
        self._files.pop(env).discard()
        self._limit += 1  # Another takes its place.

    def _discard(self) -> None:
        self._writers.shutdown()  # After Ctrl-C, some may still be at work.
        self._settle()
        for env in list(self._files):
            self._drop(env)


def _layout_of(row: dict[str, np.ndarray]) -> dict[str, object]:
    return {name: (values.shape, values.dtype) for name, values in row.items()}
