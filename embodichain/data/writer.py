"""Collecting a batch's rows, step by step, into saved episodes."""

import contextlib
import json
import math
import os
import time
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import yaml

from embodichain.data.episode_file import Episode, Layout, power_of_two, write_episodes
from embodichain.lab.gym import TaskEnv
from embodichain.lab.gym.task_files import to_resolved

_LONGEST_RUN = 1024  # Rows.
_FILE_BYTES = 2**26


class EpisodeWriter:
    """Owns the new shard `folder/rank_N`, where N is torchrun's rank.

    Attributes:
        started: The episodes that were begun.
        saved: Those that are on the disk.
        failed: Those that `only_successes` left out.
        under_way: The episode of each env that has one.
    """

    def __init__(
        self, task: TaskEnv, folder: Path | str, buffer_bytes: int, save_every: float, only_successes: bool = False
    ) -> None:
        """The last three are as in `RecordEpisodes`."""
        self.shard = Path(folder).expanduser() / f"rank_{os.environ.get('RANK', 0)}"
        self._attributes = {
            "config": yaml.safe_dump(to_resolved(task.cfg), sort_keys=False, allow_unicode=True),
            "mask_labels": json.dumps(task.sim.mask_labels),
            "control_dt": task.control_dt,
            "instruction": task.cfg.instruction or "",
            "joint_names": json.dumps(
                {uid: x.joint_names for uid, x in task.sim.assets.items() if hasattr(x, "joint_names")}
            ),
        }
        try:
            self.shard.mkdir(parents=True)  # Of two recorders, only one can make it.
        except FileExistsError:
            raise FileExistsError(
                f"{self.shard} already holds a recording, or a recorder has claimed it: choose another folder"
            ) from None
        self._buffer_bytes, self._save_every, self._only_successes = int(buffer_bytes), save_every, only_successes
        self.started = self.saved = self.failed = 0
        self.under_way: dict[int, Episode] = {}
        self._is_closed = False
        self._unsaved: list[Episode] = []
        self._unsaved_bytes, self._saved_at = 0, -math.inf
        self._everyone, self._next_row = np.arange(task.num_envs), np.zeros(task.num_envs, int)
        self._threads, self._run = task.sim.world.threads, 0
        self._pool = ThreadPoolExecutor(self._threads)
        self._cleaner = ThreadPoolExecutor(1)  # Deleting a file waits for the disk.

    @property
    def kept(self) -> int:
        """The episodes that are saved, or may still be."""
        return self.saved + len(self._unsaved) + len(self.under_way)

    def start(self, env: int, seed: int) -> None:
        """Let an env's next row be the first of an episode."""
        self.under_way[env] = Episode(self.shard, self.started, env, seed)
        self._next_row[env] = 0
        self.started += 1

    def add(self, row: Mapping[str, np.ndarray], ended: np.ndarray) -> list[OSError]:
        """Append (B, ...) to each dataset: the state, and what the step that led to it gave.

        Returns the failed writes. Their episodes are dropped.
        """
        if not self._run:
            self._lay_out(row)
        self._check_layout(row)
        for name, values in row.items():
            if name in self._large:
                self._large[name][self._everyone, self._next_row] = values
            else:
                self._small_row[name] = values
        self._small[self._everyone, self._next_row] = self._small_row.view(self._small.dtype)
        self._next_row += 1
        is_due = ended | (self._next_row == self._run)
        due = [self.under_way[env] for env in is_due.nonzero()[0].tolist() if env in self.under_way]
        failures = self._take_runs(due, row, ended) if due else []
        self._next_row[is_due] = 0
        is_time = time.monotonic() - self._saved_at >= self._save_every or not self.under_way
        return failures + (self.save() if is_time or self._unsaved_bytes >= _FILE_BYTES else [])

    def save(self) -> list[OSError]:
        """Put the episodes that have ended on the disk. Returns the failed writes, whose episodes are dropped."""
        failures = []
        while self._unsaved:
            count = 1 + np.searchsorted(np.cumsum([episode.nbytes for episode in self._unsaved]), _FILE_BYTES)
            episodes = self._unsaved[:count]
            try:
                write_episodes(episodes, self._layout, self._attributes, self._pool)
                self.saved += len(episodes)
            except OSError as error:
                failures.append(error)
            del self._unsaved[:count]
            self._unsaved_bytes, self._saved_at = 0, time.monotonic()
            self._cleaner.submit(_discard, episodes)
        return failures

    def stop(self) -> None:
        """Drop the episodes that are under way, and save the others."""
        self._pool.shutdown()  # After Ctrl-C, some may still be at work.
        self._pool = ThreadPoolExecutor(self._threads)
        _discard(self.under_way.values())
        self.under_way.clear()
        if failures := self.save():
            raise failures[0]

    def close(self) -> None:
        """`stop`, and give up the shard if it is empty."""
        if self._is_closed:
            return
        self._is_closed = True
        try:
            self.stop()
        finally:
            self._pool.shutdown()
            self._cleaner.shutdown()
            with contextlib.suppress(OSError):
                self.shard.rmdir()

    def _lay_out(self, row: Mapping[str, np.ndarray]) -> None:
        """Each env gets room for a run of rows."""
        run = min(power_of_two(self._buffer_bytes // sum(values.nbytes for values in row.values())), _LONGEST_RUN)
        layout, shape = Layout(row, run), (len(self._everyone), run)
        self._small_row, self._small = np.empty(shape[0], layout.small), np.empty(shape, f"V{layout.small.itemsize}")
        self._large = {name: np.empty(shape + row[name].shape[1:], row[name].dtype) for name in layout.chunk_rows}
        self._layout, self._run = layout, run

    def _check_layout(self, row: Mapping[str, np.ndarray]) -> None:
        known = self._layout.fields
        if (fields := {name: (values.dtype, values.shape[1:]) for name, values in row.items()}) != known:
            name = next(name for name in fields | known if fields.get(name) != known.get(name))
            before, now = (own.get(name, "empty") for own in (known, fields))
            raise ValueError(f"a recording's data must keep their shape and dtype: {name} was {before}, and is {now}")

    def _take_runs(self, due: list[Episode], row: Mapping[str, np.ndarray], ended: np.ndarray) -> list[OSError]:
        """Empty some envs' buffers into their episodes."""
        successes = ended & (row.get("metrics/success", 0) != 0) & ~row.get("diverged", np.False_)
        for episode in due:
            episode.success = bool(successes[episode.env_id])
            if self._only_successes and ended[episode.env_id] and not episode.success:
                self.under_way.pop(episode.env_id).discard()
                self.failed += 1
        due, failures = [episode for episode in due if episode.env_id in self.under_way], []

        def take(episodes: list[Episode]) -> None:
            for episode in episodes:
                own = episode.env_id, slice(self._next_row[episode.env_id])
                large = {name: rows[own] for name, rows in self._large.items()}
                try:
                    episode.append(self._layout, self._small[own], large, ended[episode.env_id])
                except OSError as error:
                    failures.append(error)
                    self.under_way.pop(episode.env_id).discard()

        if (threads := min(self._threads, len(due))) > 1 and self._large:
            list(self._pool.map(take, [due[first::threads] for first in range(threads)]))
        else:
            take(due)
        for episode in due:
            if ended[episode.env_id] and self.under_way.pop(episode.env_id, None):
                self._unsaved.append(episode)
                self._unsaved_bytes += episode.nbytes
        return failures


def _discard(episodes: Iterable[Episode]) -> None:
    for episode in episodes:
        episode.discard()
