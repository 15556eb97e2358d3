"""Weighing a task's reward terms, and summing them over each episode."""

from typing import TYPE_CHECKING

import torch
import warp as wp
from torch import Tensor

from embodichain.lab.gym.columns import Columns, TermValues, refresher, table_of
from embodichain.lab.gym.term import Term, config_path
from embodichain.utils.kernels import Launcher

if TYPE_CHECKING:
    from embodichain.lab.gym.task_env import TaskEnv

wp.set_module_options({"enable_backward": False})


@wp.kernel
def _pay(table: wp.array[Columns], unpaid: wp.array[wp.bool], sums: wp.array2d[float], reward: wp.array[float]) -> None:
    env = wp.tid()
    total = wp.float32(0.0)
    if not unpaid[env]:
        for term in range(table.shape[0]):
            value = table[term].values[env, 0] * table[term].scale
            sums[term, env] = sums[term, env] + value
            total += value
    reward[env] = total


class Rewards:
    """The task's reward terms, and each one's sum over the episode."""

    def __init__(self, env: "TaskEnv", unpaid: Tensor) -> None:
        """The reward is 0 where `unpaid` (B,) is true."""
        self.terms: list[Term] = []
        self._entries = []
        for name, cfg in env.cfg.rewards.items():
            with config_path("rewards", name):
                self.terms.append(Term(env, cfg))
                self._entries.append((TermValues(self.terms[-1], flat=True), cfg.weight * env.control_dt, 0.0))
        self._refresh = refresher(env, [values for values, _, _ in self._entries])
        self.sums = torch.zeros(len(self.terms), env.num_envs, dtype=torch.float32, device=env.device)
        self._reward = self.sums.new_empty(env.num_envs)
        self._pay = Launcher(
            _pay,
            env.device,
            table=table_of(self._entries, env.device),
            sums=self.sums,
            unpaid=unpaid,
            reward=self._reward,
        )

    def evaluate(self) -> Tensor:
        """This step's reward (B,)."""
        self._refresh()
        reward = self._pay.swap("reward", torch.empty_like(self._reward))
        self._pay(reward.shape[0])
        return reward

    def reset(self, env_ids: Tensor) -> None:
        """Start new sums in some envs."""
        self.sums.index_fill_(1, env_ids, 0)
