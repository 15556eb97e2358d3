"""Deciding where episodes end: the task's termination terms, its time limit, and divergence."""

from typing import TYPE_CHECKING

import torch
import warp as wp
from torch import Tensor

from embodichain.lab.gym.columns import TermValues, refresher
from embodichain.lab.gym.term import Term, config_path
from embodichain.lab.sim.physics.backend import DIVERGED
from embodichain.utils.kernels import Launcher, warp_device

if TYPE_CHECKING:
    from embodichain.lab.gym.task_env import TaskEnv

wp.set_module_options({"enable_backward": False})

FAULTS, ENDED, WAITED, NEWLY_OVER, FIRST_TIMER = range(5)
"""The rows of a step's news, (rows, B) uint8, which is all that the host reads of the device."""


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
    faults: wp.array[wp.uint8],
    is_over: wp.array[wp.bool],
    unpaid: wp.array[wp.bool],
    news: wp.array2d[wp.uint8],
    limit: int,
    report: wp.array2d[wp.bool],
) -> None:
    env = wp.tid()
    diverged = (int(faults[env]) & DIVERGED) != 0
    failed = wp.bool(diverged)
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
    report[4, env] = diverged and not ignored[env]
    unpaid[env] = diverged or ignored[env]
    news[FAULTS, env] = faults[env]
    news[ENDED, env] = wp.uint8(report[2, env])
    news[WAITED, env] = wp.uint8(ignored[env])
    news[NEWLY_OVER, env] = wp.uint8(report[2, env] and not is_over[env])
    is_over[env] = is_over[env] or report[2, env]


class Terminations:
    """Fills the env's `terminated` and `truncated`."""

    def __init__(self, env: "TaskEnv", ignored: Tensor, news: Tensor) -> None:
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
        self._refresh = refresher(env, self._values)
        self.is_over, self.unpaid = torch.zeros_like(ignored), torch.zeros_like(ignored)
        """(B,): ended at some time since the reset; and diverged or ignored in this step."""
        self._report = ignored.new_empty(5, env.num_envs)
        self._decide = Launcher(
            _decide,
            env.device,
            conditions=wp.array(conditions, dtype=_Condition, device=warp_device(env.device)),
            age=env.episode_length_buf,
            ignored=ignored,
            terminated=env.terminated,
            truncated=env.truncated,
            faults=env.sim.world.faults,
            is_over=self.is_over,
            unpaid=self.unpaid,
            news=news,
            report=self._report,
        )

    def evaluate(self) -> Tensor:
        """New masks (5, B) for the caller: terminated, truncated, either of those twice over, and diverged."""
        env = self._env
        self._refresh()
        report = self._decide.swap("report", torch.empty_like(self._report))
        limit = min(env.max_episode_steps or 0, 2**31 - 1)
        self._decide(env.num_envs, limit=limit)
        return report
