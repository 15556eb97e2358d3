"""What happens to envs at resets and on timers: curriculum, events and new commands."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from embodichain.lab.gym.cfg import EventCfg, TermCfg
from embodichain.lab.gym.commands import CommandCfg
from embodichain.lab.gym.term import Term, config_path
from embodichain.lab.gym.timers import Timers

if TYPE_CHECKING:
    from embodichain.lab.gym.task_env import TaskEnv

Effect = Callable[[Tensor], object]


class Events:
    """Runs each effect on just the envs that it is due in. It creates `env.commands`."""

    def __init__(self, env: "TaskEnv") -> None:
        self._env = env
        self.terms: list[Term] = []
        everyone = torch.arange(env.num_envs, device=env.device)
        commands: list[tuple[Effect, tuple[float, float] | None]] = []
        for name, command in env.cfg.commands.items():
            with config_path("commands", name):
                env.commands[name] = command.sample(env, everyone).clone()
            commands.append((functools.partial(self._resample, name, command), command.every))
        events = [(self._effect("events", name, cfg), cfg.every) for name, cfg in env.cfg.events.items()]

        self._curriculum = [self._effect("curriculum", name, cfg) for name, cfg in env.cfg.curriculum.items()]
        self._at_reset = [effect for effect, every in events if every is None] + [effect for effect, _ in commands]
        timed = [(effect, every) for effect, every in commands + events if every is not None]
        self._timed = [effect for effect, _ in timed]
        periods = [(every[0] / env.control_dt, every[1] / env.control_dt) for _, every in timed]
        self.timers = Timers(periods, env)

    def run_curriculum(self, env_ids: Tensor) -> None:
        """Let the curriculum see envs whose episodes have just ended."""
        for effect in self._curriculum:
            effect(env_ids)

    def reset(self, env_ids: Tensor) -> None:
        """Run the reset events, draw commands and wind the timers of some envs."""
        for term in self.terms:  # First, so that what an event stores at a reset stays.
            if term.stateful is not None:
                term.stateful.reset(env_ids)
        for effect in self._at_reset:
            effect(env_ids)
        self.timers.wind(env_ids)

    def reseed(self, env_ids: Any) -> None:
        """Make terms forget what they carry from one episode to the next, so that a seed alone decides what follows."""
        for term in self.terms:
            if hasattr(term.stateful, "reseed"):
                term.stateful.reseed(env_ids)

    def run_timed(self, timer: int, env_ids: Tensor) -> None:
        """Run the effect of a timer that ran out."""
        self._timed[timer](env_ids)

    def _resample(self, name: str, cfg: CommandCfg, env_ids: Tensor) -> None:
        self._env.commands[name].index_copy_(0, env_ids, cfg.sample(self._env, env_ids))

    def _effect(self, section: str, name: str, cfg: EventCfg | TermCfg) -> Effect:
        with config_path(section, name):
            self.terms.append(Term(self._env, cfg))
            self.terms[-1].check_arguments("env_ids")
        return self.terms[-1].call
