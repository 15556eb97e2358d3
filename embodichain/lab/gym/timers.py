"""Per-env timers, which count control steps."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
import warp as wp
from torch import Tensor

from embodichain.lab.gym.episode_ends import ENDED, FIRST_TIMER, WAITED
from embodichain.utils.kernels import Launcher
from embodichain.utils.rng import advanced, unit_draw

if TYPE_CHECKING:
    from embodichain.lab.gym.task_env import TaskEnv

wp.set_module_options({"enable_backward": False})


@wp.func
def _wait(period: wp.vec2, random_states: wp.array[wp.int64], env: int) -> int:
    state = advanced(wp.uint64(random_states[env]))
    random_states[env] = wp.int64(state)
    return wp.max(int(wp.round(wp.lerp(period[0], period[1], unit_draw(state)))), 1)


@wp.kernel
def _wind(
    periods: wp.array[wp.vec2], random_states: wp.array[wp.int64], remaining: wp.array2d[int], envs: wp.array[wp.int64]
) -> None:
    env = int(envs[wp.tid()])
    for timer in range(periods.shape[0]):
        remaining[timer, env] = _wait(periods[timer], random_states, env)


@wp.kernel
def _tick(
    periods: wp.array[wp.vec2],
    random_states: wp.array[wp.int64],
    remaining: wp.array2d[int],
    news: wp.array2d[wp.uint8],
) -> None:
    env = wp.tid()
    for timer in range(periods.shape[0]):
        if news[ENDED, env] == wp.uint8(0) and news[WAITED, env] == wp.uint8(0):
            remaining[timer, env] = remaining[timer, env] - 1
        is_due = remaining[timer, env] <= 0
        news[FIRST_TIMER + timer, env] = wp.uint8(is_due)
        if is_due:
            remaining[timer, env] = _wait(periods[timer], random_states, env)


class Timers:
    """Each timer waits a number of steps that it draws from its period, and then starts over."""

    def __init__(self, periods: Sequence[tuple[float, float]], env: "TaskEnv") -> None:
        """`periods` are in steps. Timers stand still in an env that has ended."""
        device, self._num_envs = env.device, env.num_envs
        self.remaining = torch.ones(len(periods), env.num_envs, dtype=torch.int32, device=device)
        self.news = torch.zeros(FIRST_TIMER + len(periods), env.num_envs, dtype=torch.uint8, device=device)
        """A step's news, whose rows from FIRST_TIMER on say where each timer ran out."""
        shared = {
            "periods": torch.tensor(periods, dtype=torch.float32, device=device).reshape(-1, 2).clamp(max=2**30),
            "random_states": env.rng.states,
            "remaining": self.remaining,
        }
        self._wind, self._tick = Launcher(_wind, device, **shared), Launcher(_tick, device, news=self.news, **shared)

    def wind(self, env_ids: Tensor) -> None:
        """Start every timer anew in some envs."""
        self._wind(env_ids.shape[0], envs=env_ids)

    def tick(self) -> None:
        """Count one step, once the news says which envs ended."""
        self._tick(self._num_envs)
