"""Deciding where episodes end: by the task's termination terms, its time limit, or divergence."""

from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from embodichain.lab.gym.live_config import Path
from embodichain.lab.gym.managers.term import Term
from embodichain.lab.sim.physics.backend import DIVERGED
from embodichain.utils.config import ConfigError

if TYPE_CHECKING:
    from embodichain.lab.gym.task_env import TaskEnv


class Ends(NamedTuple):
    """Masks (B,) of one step, which are the caller's."""

    terminated: Tensor
    truncated: Tensor
    ended: Tensor
    """Either of those."""
    diverged: Tensor
    by_term: dict[str, Tensor]


class TerminationManager:
    """Fills the env's `terminated` and `truncated`."""

    def __init__(self, env: "TaskEnv") -> None:
        self._env = env
        self.terms = {name: Term(env, ("terminations", name), ("time_out",)) for name in env.cfg.terminations}
        for term in self.terms.values():
            if (dtype := term.checked_value(flat=True).dtype) != torch.bool:
                raise ConfigError(f"the term must return booleans, got {dtype}", *term.path)

    def evaluate(self, ignored: Tensor) -> Ends:
        """Where `ignored` (B,) is true, nothing ends."""
        env, counts = self._env, ~ignored
        diverged = (env.sim.world.faults & DIVERGED).bool() & counts
        by_term = {name: term.call() & counts for name, term in self.terms.items()}
        terminated, limit = diverged.clone(), env.max_episode_steps
        truncated = (env.episode_length_buf >= min(limit, 2**62)) & counts if limit else torch.zeros_like(counts)
        for name, holds in by_term.items():
            (truncated if env.cfg.terminations[name].time_out else terminated).logical_or_(holds)
        env.terminated.copy_(terminated)
        env.truncated.copy_(truncated)
        return Ends(terminated, truncated, terminated | truncated, diverged, by_term)

    def follow(self, change: Path) -> None:
        """Take up a change of a term's config."""
        self.terms[change[1]].follow(change)
