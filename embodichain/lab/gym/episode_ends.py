"""Deciding where episodes end: the task's termination terms, its time limit, and divergence."""

from typing import TYPE_CHECKING

import torch
import warp as wp
from torch import Tensor

from embodichain.lab.gym.columns import TermValues
from embodichain.lab.gym.term import Term, config_path
from embodichain.utils.kernels import Launcher, warp_device

if TYPE_CHECKING:
    from embodichain.lab.gym.task_env import TaskEnv

wp.set_module_options({"enable_backward": False})


@wp.struct
class _Condition:
    holds: wp.array2d[wp.bool]
    is_time_out: wp.bool


@wp.kernel
def _decide(
    conditions: wp.array[_Condition],
    age: wp.array[wp.int64],
    ignored: wp.array[wp.bool],
    terminated: wp.array[wp.bool],
    truncated: wp.array[wp.bool],
    limit: int,
    diverged: wp.array[wp.bool],
    report: wp.array2d[wp.bool],
) -> None:
    env = wp.tid()
    failed = diverged[env]
    timed_out = limit > 0 and age[env] >= wp.int64(limit)
    for index in range(conditions.shape[0]):
        if conditions[index].holds[env, 0]:
            if conditions[index].is_time_out:
                timed_out = True
            else:
                failed = True
    terminated[env] = failed and not ignored[env]
    truncated[env] = timed_out and not ignored[env]
    report[0, env] = terminated[env]
    report[1, env] = truncated[env]
    report[2, env] = terminated[env] or truncated[env]
    report[3, env] = report[2, env]
    report[4, env] = diverged[env] and not ignored[env]


class Terminations:
    """Fills the env's `terminated` and `truncated`."""

    def __init__(self, env: "TaskEnv", ignored: Tensor) -> None:
        """Where `ignored` (B,) is true, nothing ends."""
        self._env = env
        self.terms: list[Term] = []
        self._values: list[TermValues] = []
        conditions = []
        for name, cfg in env.cfg.terminations.items():
            with config_path("terminations", name):
                self.terms.append(Term(env, cfg, uses=("time_out",)))
                self._values.append(TermValues(self.terms[-1], flat=True, dtype=torch.bool))
            conditions.append(condition := _Condition())
            condition.holds, condition.is_time_out = wp.from_torch(self._values[-1].buffer), cfg.time_out
        self._nobody = torch.zeros_like(ignored)
        self._decide = Launcher(
            _decide,
            env.device,
            conditions=wp.array(conditions, dtype=_Condition, device=warp_device(env.device)),
            age=env.episode_length_buf,
            ignored=ignored,
            terminated=env.terminated,
            truncated=env.truncated,
        )

    def evaluate(self, diverged: Tensor | None) -> tuple[Tensor, ...]:
        """New masks (B,) for the caller: terminated, truncated, either of those twice over, and diverged."""
        env = self._env
        for values in self._values:
            values.refresh()
        report = torch.empty((5, env.num_envs), dtype=torch.bool, device=env.device)
        limit = min(env.max_episode_steps or 0, 2**31 - 1)
        self._decide(env.num_envs, limit=limit, diverged=self._nobody if diverged is None else diverged, report=report)
        return report.unbind()
