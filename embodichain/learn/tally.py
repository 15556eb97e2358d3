"""The figures of one training iteration, from the steps that it took."""

import math
from typing import Any

import torch
from torch import Tensor

from embodichain.lab.gym import TaskEnv
from embodichain.learn.ranks import Ranks


class Tally:
    """Rewards count per simulated second: unlike episode sums, that does not depend on which episodes just ended."""

    def __init__(self, env: TaskEnv) -> None:
        self._env = env
        self._names = [f"reward/{name}" for name in env.cfg.rewards]
        self._running = torch.zeros(len(self._names), env.num_envs, device=env.device)
        self._ages = torch.zeros(env.num_envs, device=env.device)
        self._totals = torch.zeros(len(self._names) + 5, dtype=torch.float64, device=env.device)

    def add(self, ended: Tensor, extras: dict[str, Any]) -> None:
        """Count one step of an `RslRlEnv`."""
        sums = extras["sums"]
        self._ages += 1
        episodes = [
            torch.ones_like(ended),
            ended,
            ended & ~extras["time_outs"],
            self._ages * ended,
            sums.sum(0) * ended,
        ]
        self._totals += torch.cat([sums - self._running, torch.stack(episodes)]).sum(1)
        self._running = sums * ~ended
        self._ages *= ~ended

    def broken_terms(self) -> list[str]:
        """The reward terms that gave NaN or inf since the last `take`."""
        return [
            name for name, total in zip(self._names, self._totals.tolist(), strict=False) if not math.isfinite(total)
        ]

    def take(self, ranks: Ranks) -> dict[str, float]:
        """The means over all ranks since the last call."""
        names = [*self._names, "steps", "episodes", "failures", "lengths", "returns"]
        level = {"level": self._env.terrain.levels.float().mean().item()} if self._env.cfg.terrain else {}
        totals = ranks.summed(dict(zip(names, self._totals.tolist(), strict=True)) | level)
        self._totals.zero_()
        seconds = totals["steps"] * self._env.control_dt
        row = {name: totals[name] / seconds for name in self._names}
        row["train/reward"] = sum(row.values())
        row["train/terminations_per_minute"] = 60 * totals["failures"] / seconds
        if level:
            row["train/terrain_level"] = totals["level"] / ranks.size
        if totals["episodes"]:
            row["train/episode_return"] = totals["returns"] / totals["episodes"]
            row["train/episode_steps"] = totals["lengths"] / totals["episodes"]
        return row
