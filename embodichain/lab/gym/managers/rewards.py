"""Weighing a task's reward terms, and summing them over each episode."""

from typing import TYPE_CHECKING

import torch
import warp as wp
from torch import Tensor

from embodichain.lab.gym.live_config import Path
from embodichain.lab.gym.managers.term import Term, stacked
from embodichain.utils.kernels import Launcher

if TYPE_CHECKING:
    from embodichain.lab.gym.task_env import TaskEnv

wp.set_module_options({"enable_backward": False})


@wp.kernel
def _add_up(
    first_thread: int,
    values: wp.array2d[float],
    weights: wp.array[float],
    is_void: wp.array[wp.bool],
    sums: wp.array2d[float],
    reward: wp.array[float],
) -> None:
    """Torch would add the terms in an order that depends on the env's place in the batch."""
    env = first_thread + wp.tid()
    total = wp.float32(0.0)
    if not is_void[env]:
        for term in range(weights.shape[0]):
            value = values[term, env] * weights[term]
            sums[term, env] = sums[term, env] + value
            total += value
    reward[env] = total


class RewardManager:
    """`sums` (terms, B) has each term's weighted sum over the episode so far."""

    def __init__(self, env: "TaskEnv") -> None:
        self._env = env
        self.terms = {name: Term(env, ("rewards", name)) for name in env.cfg.rewards}
        for term in self.terms.values():
            term.checked_value(flat=True)
        self.sums = torch.zeros(len(self.terms), env.num_envs, dtype=torch.float32, device=env.device)
        self._weights = self.sums.new_tensor([cfg.weight * env.control_dt for cfg in env.cfg.rewards.values()])
        self._add_up = Launcher(_add_up, env.device, weights=self._weights, sums=self.sums)

    def evaluate(self, is_void: Tensor) -> Tensor:
        """This step's reward (B,), which is 0 where `is_void` (B,) is true."""
        reward = self.sums.new_empty(self._env.num_envs)
        self._add_up(self._env.num_envs, values=stacked(self.terms, self.sums), is_void=is_void, reward=reward)
        return reward

    def episode_sums(self) -> dict[str, Tensor]:
        """A copy of `sums`, by the terms' names."""
        return dict(zip(self.terms, self.sums.clone().unbind(), strict=True))

    def reset(self, env_ids: Tensor) -> None:
        """Start new sums in some envs."""
        self.sums.index_fill_(1, env_ids, 0)

    def follow(self, change: Path) -> None:
        """Take up a change of a term's config."""
        term = self.terms[change[1]]
        term.follow(change)
        self._weights[list(self.terms).index(change[1])].fill_(term.cfg.weight * self._env.control_dt)
