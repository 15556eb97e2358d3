"""The figures of one training iteration, from the steps that it took."""

import math
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from embodichain.lab.gym import TaskEnv
from embodichain.learn.ranks import Ranks


class Tally:
    """Rewards count per simulated second: unlike episode sums, that does not depend on which episodes just ended."""

    def __init__(self, env: TaskEnv) -> None:
        self._env = env
        self._rewards = [f"reward/{name}" for name in env.cfg.rewards]
        self._terminations = [f"terminations_per_minute/{name}" for name in env.cfg.terminations]
        self._metrics = [f"metric/{name}" for name in env.cfg.metrics]
        self._final_metrics = [f"final_metric/{name}" for name in env.cfg.metrics]
        self._names = [*self._rewards, "steps", "episodes", "failures", "lengths", "returns"]
        self._names += [*self._terminations, *self._metrics, *self._final_metrics]
        self._running = env.action.new_zeros(len(self._rewards), env.num_envs)
        self._ages = env.action.new_zeros(env.num_envs)
        self._totals = torch.zeros(len(self._names), dtype=torch.float64, device=env.device)

    def add(self, ended: Tensor, extras: dict[str, Any]) -> None:
        """Count one step of an `RslRlEnv`."""
        sums, metrics = extras["sums"], extras["metrics"].values()
        self._ages += 1
        rows = [
            torch.ones_like(ended),
            ended,
            ended & ~extras["time_outs"],
            self._ages * ended,
            sums.sum(0) * ended,
            *extras["terminations"].values(),
            *metrics,
            *(values.where(ended, 0) for values in metrics),
        ]
        self._totals += torch.cat([sums - self._running, torch.stack(rows)]).sum(1)
        self._running = sums * ~ended
        self._ages *= ~ended

    def broken_terms(self) -> list[str]:
        """The reward terms that gave NaN or inf since the last `take`."""
        totals = zip(self._rewards, self._totals.tolist(), strict=False)
        return [name for name, total in totals if not math.isfinite(total)]

    def take(self, ranks: Ranks) -> dict[str, float]:
        """The means over all ranks since the last call, and of what this rank's curriculum last returned."""
        totals = ranks.summed(dict(zip(self._names, self._totals.tolist(), strict=True)))
        self._totals.zero_()
        seconds = totals["steps"] * self._env.control_dt
        row = {name: totals[name] / seconds for name in self._rewards}
        row["train/reward"] = sum(row.values())
        row["train/terminations_per_minute"] = 60 * totals["failures"] / seconds
        row |= {name: 60 * totals[name] / seconds for name in self._terminations}
        row |= {name: totals[name] / totals["steps"] for name in self._metrics}
        for name, value in self._env.event_manager.curriculum_values.items():
            if isinstance(value, Tensor | np.ndarray | Real):
                row[f"curriculum/{name}"] = torch.as_tensor(value).double().mean().item()
        if totals["episodes"]:
            row["train/episode_return"] = totals["returns"] / totals["episodes"]
            row["train/episode_steps"] = totals["lengths"] / totals["episodes"]
            row |= {name: totals[name] / totals["episodes"] for name in self._final_metrics}
        return row
