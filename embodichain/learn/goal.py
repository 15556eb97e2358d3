"""Telling when a run is good enough to stop."""

import math
from collections.abc import Mapping

from torch import Tensor

from embodichain.lab.gym import TaskCfg
from embodichain.learn.evaluation import evaluate
from embodichain.learn.policy import TaskPolicy
from embodichain.utils.config_files import flattened
from embodichain.utils.names import unknown

_GROWTH = 1.2  # Of the run's length from one trial to the next.
_SEEDS = 2**32  # Far from those that users give to `eval`.


class Goal:
    """Tries the policy in envs of its own, which leaves the training as it would have been.

    Attributes:
        verdict: The latest trial, as a sentence.
    """

    def __init__(self, task: TaskCfg) -> None:
        assert task.train.goal is not None
        self._cfg, self.verdict = task.train.goal, ""
        self._policy: TaskPolicy | None = None
        steps = self._cfg.episode_steps or task.max_episode_steps or 1000
        self._task = task.replace(sim=task.sim.replace(num_envs=self._cfg.episodes), max_episode_steps=steps)

    def is_due(self, before: int, after: int) -> bool:
        """Whether a trial falls between two counts of env steps."""
        last, now = (math.floor(math.log(max(x, 1) / self._cfg.first_steps, _GROWTH)) for x in (before, after))
        return now >= 0 and now > last

    def is_met(self, weights: Mapping[str, Tensor], row: Mapping[str, float]) -> bool:
        """By the actor with these weights. `row` has the latest iteration's figures, which cost nothing to check."""
        figures, ranges = dict(row), self._cfg.ranges
        if self._holds(figures) and ranges.keys() - figures.keys():
            self._policy = self._policy or TaskPolicy(self._task)
            self._policy.actor.load_state_dict(weights)
            figures |= flattened(evaluate(self._policy.env, self._policy, _SEEDS + int(row["env_steps"])))
            if missing := sorted(ranges.keys() - figures.keys()):
                self.verdict = f"The goal cannot be met in this task: {unknown('figure', missing[0], figures)}"
                return False
        found = ", ".join(f"{name} {figures[name]:.3f}" for name in ranges if name in figures)
        self.verdict = f"{'The goal is met' if self._holds(figures) else 'Short of the goal'}: {found}"
        return self._holds(figures)

    def close(self) -> None:
        """Free the envs."""
        if self._policy:
            self._policy.env.close()

    def _holds(self, figures: Mapping[str, float]) -> bool:
        return all(low <= figures.get(name, low) <= high for name, (low, high) in self._cfg.ranges.items())
