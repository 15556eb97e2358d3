"""Figures that a task reports beside its reward."""

from typing import TYPE_CHECKING

from torch import Tensor

from embodichain.lab.gym.live_config import Path
from embodichain.lab.gym.managers.term import Term

if TYPE_CHECKING:
    from embodichain.lab.gym.task_env import TaskEnv


class MetricManager:
    """Runs the terms of `cfg.metrics`."""

    def __init__(self, env: "TaskEnv") -> None:
        self.terms = {name: Term(env, ("metrics", name)) for name in env.cfg.metrics}
        for term in self.terms.values():
            term.checked_value(flat=True)

    def evaluate(self) -> dict[str, Tensor]:
        """Each term's value (B,), as the caller's own tensor."""
        return {name: term.call().detach().clone() for name, term in self.terms.items()}

    def follow(self, change: Path) -> None:
        """Take up a change of a term's config."""
        self.terms[change[1]].follow(change)
