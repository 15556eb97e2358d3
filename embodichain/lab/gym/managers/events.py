"""What happens to envs as episodes end and start, and on timers: the curriculum and the events."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from torch import Tensor

from embodichain.lab.gym.live_config import Path
from embodichain.lab.gym.managers.term import Term

if TYPE_CHECKING:
    from embodichain.lab.gym.task_env import TaskEnv


class EventManager:
    """Runs each term on just the envs that it is due in."""

    def __init__(self, env: "TaskEnv") -> None:
        self._env = env
        self.events = {name: Term(env, ("events", name), takes_ids=True) for name in env.cfg.events}
        self.curriculum = {name: Term(env, ("curriculum", name), takes_ids=True) for name in env.cfg.curriculum}
        self.terms = [*self.events.values(), *self.curriculum.values()]
        self._at_reset = self._reset_events()
        self.curriculum_values: dict[str, Any] = {}
        """What each curriculum term last returned. The entries of a dict stand under "term/key"."""

    def run_curriculum(self, env_ids: Tensor) -> None:
        """Let the curriculum see envs whose episodes have just ended."""
        for name, term in self.curriculum.items():
            if isinstance(value := term.call(env_ids), Mapping):
                self.curriculum_values |= {f"{name}/{key}": item for key, item in value.items()}
            elif value is not None:
                self.curriculum_values[name] = value

    def reset(self, env_ids: Tensor) -> None:
        """Run the events that have no timer."""
        for term in self.terms:  # First, so that what an event stores at a reset stays.
            if term.has_state:
                term.func.reset(env_ids)
        for term in self._at_reset:
            term.call(env_ids)

    def reseed(self, env_ids: Any) -> None:
        """Make terms forget what they carry from one episode to the next, so that a seed alone decides what follows."""
        for term in self.terms:
            if hasattr(term.func, "reseed"):
                term.func.reseed(env_ids)

    def follow(self, change: Path) -> None:
        """Take up a change of a term's config."""
        (self.events if change[0] == "events" else self.curriculum)[change[1]].follow(change)
        self._at_reset = self._reset_events()

    def _reset_events(self) -> list[Term]:
        return [term for term in self.events.values() if term.cfg.every is None]
