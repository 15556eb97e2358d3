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
    waiting: wp.array[wp.bool],
    sums: wp.array2d[float],
    reward: wp.array[float],
) -> None:
    """Torch would add the terms in an order that depends on the env's place in the batch.

    `values` (terms, B) are overwritten with a copy of the new sums.
    """
    env = first_thread + wp.tid()
    total = wp.float32(0.0)
    for term in range(weights.shape[0]):
        value = wp.where(is_void[env], 0.0, values[term, env] * weights[term])
        total += value
        sums[term, env] = wp.where(waiting[env], 0.0, sums[term, env] + value)
        values[term, env] = sums[term, env]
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
        self._add_up.bind(values=self.sums, reward=self.sums.new_empty(env.num_envs))  # To be swapped.

    def evaluate(self, is_void: Tensor, waiting: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """This step's reward (B,), and a copy of each term's `sums`.

        The reward is 0 where `is_void` (B,) is true. Where `waiting` (B,) is, the sums are the next episode's, so 0.
        """
        values = self._add_up.swap("values", stacked(self.terms, self.sums))
        reward = self._add_up.swap("reward", self.sums.new_empty(self._env.num_envs))
        self._add_up(self._env.num_envs, is_void=is_void, waiting=waiting)
        return reward, dict(zip(self.terms, values.unbind(), strict=True))

    def reset(self, env_ids: Tensor) -> None:
        """Start new sums in some envs."""
        self.sums.index_fill_(1, env_ids, 0)

    def follow(self, change: Path) -> None:
        """Take up a change of a term's config."""
        term = self.terms[change[1]]
        term.follow(change)
        self._weights[list(self.terms).index(change[1])].fill_(term.cfg.weight * self._env.control_dt)
