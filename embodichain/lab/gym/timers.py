"""Per-env timers, which count control steps."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import torch
import warp as wp
from torch import Tensor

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
    age: wp.array[wp.int64],
    terminated: wp.array[wp.bool],
    truncated: wp.array[wp.bool],
    is_due: wp.array2d[wp.bool],
    any_due: wp.array[int],
) -> None:
    env = wp.tid()
    for timer in range(periods.shape[0]):
        if age[env] > 0 and not (terminated[env] or truncated[env]):
            remaining[timer, env] = remaining[timer, env] - 1
        is_due[timer, env] = remaining[timer, env] <= 0
        if is_due[timer, env]:
            remaining[timer, env] = _wait(periods[timer], random_states, env)
            any_due[timer] = 1


class Timers:
    """Each timer waits a number of steps that it draws from its period, and then starts over."""

    def __init__(self, periods: Sequence[tuple[float, float]], env: "TaskEnv") -> None:
        """`periods` are in steps. Timers stand still in an env that has ended, or was just reset."""
        device, shape, age = env.device, (len(periods), env.num_envs), env.episode_length_buf
        self._is_due = torch.zeros(shape, dtype=torch.bool, device=device)
        self._any_due = torch.zeros(len(periods), dtype=torch.int32, device=device)
        shared = {
            "periods": torch.tensor(periods, dtype=torch.float32, device=device).reshape(-1, 2).clamp(max=2**30),
            "random_states": env.rng.states,
            "remaining": torch.ones(shape, dtype=torch.int32, device=device),
        }
        self._wind = Launcher(_wind, device, **shared)
        self._tick = Launcher(
            _tick,
            device,
            age=age,
            terminated=env.terminated,
            truncated=env.truncated,
            is_due=self._is_due,
            any_due=self._any_due,
            **shared,
        )
        self._num_envs = len(age)

    def wind(self, env_ids: Tensor) -> None:
        """Start every timer anew in some envs."""
        self._wind(env_ids.shape[0], envs=env_ids)

    def tick(self) -> Iterator[tuple[int, Tensor]]:
        """Count one step. Yields each timer that ran out, with the envs in which it did."""
        self._tick(self._num_envs)
        for timer, is_due in enumerate(self._any_due.tolist()):
            if is_due:
                self._any_due[timer] = 0
                yield timer, self._is_due[timer].nonzero(as_tuple=True)[0]
