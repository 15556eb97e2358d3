"""What a step comes to: terminations and rewards."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from embodichain.lab.gym.term import Term, config_path

if TYPE_CHECKING:
    from embodichain.lab.gym.task_env import TaskEnv


class Terminations:
    """The task's termination terms and its time limit."""

    def __init__(self, env: "TaskEnv") -> None:
        self._env = env
        self.terms: list[Term] = []
        for name, cfg in env.cfg.terminations.items():
            with config_path("terminations", name):
                self.terms.append(Term(env, cfg, uses=("time_out",)))
                if (dtype := self.terms[-1].checked_value(flat=True).dtype) != torch.bool:
                    raise ValueError(f"the term must return booleans, got {dtype}")
        self._is_time_out = [cfg.time_out for cfg in env.cfg.terminations.values()]

    def evaluate(self) -> None:
        """Fill the env's `terminated` and `truncated`."""
        env = self._env
        env.terminated.zero_()
        if env.max_episode_steps is None:
            env.truncated.zero_()
        else:
            torch.ge(env.episode_length_buf, env.max_episode_steps, out=env.truncated)
        for term, is_time_out in zip(self.terms, self._is_time_out, strict=True):
            (env.truncated if is_time_out else env.terminated).logical_or_(term.call())


class Rewards:
    """The task's reward terms, and each one's sum over the episode."""

    def __init__(self, env: "TaskEnv") -> None:
        self.terms: list[Term] = []
        for name, cfg in env.cfg.rewards.items():
            with config_path("rewards", name):
                self.terms.append(Term(env, cfg))
                self.terms[-1].checked_value(flat=True)
        self._names = list(env.cfg.rewards)
        weights = [cfg.weight * env.control_dt for cfg in env.cfg.rewards.values()]
        self._weights = torch.tensor(weights, dtype=torch.float32, device=env.device)[:, None]
        self._sums = torch.zeros(len(weights), env.num_envs, dtype=torch.float32, device=env.device)

    def evaluate(self, unpaid: Tensor | None) -> Tensor:
        """This step's reward (B,). It is 0 in the envs of the mask `unpaid`."""
        if not self.terms:
            return self._sums.sum(0)
        values = torch.stack([term.call() for term in self.terms]).float().mul_(self._weights)
        if unpaid is not None:
            values.masked_fill_(unpaid, 0)
        self._sums.add_(values)
        return values.sum(0)

    def episode_sums(self) -> dict[str, Tensor]:
        """Each weighted term's sum (B,) since the env's reset."""
        return dict(zip(self._names, self._sums.clone().unbind(), strict=True))

    def reset(self, env_ids: Tensor) -> None:
        """Start new sums in some envs."""
        self._sums.index_fill_(1, env_ids, 0)
