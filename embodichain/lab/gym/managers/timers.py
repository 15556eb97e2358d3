"""The timers of commands and events, which count each env's control steps."""

from typing import TYPE_CHECKING

import torch
import warp as wp
from torch import Tensor

from embodichain.lab.gym.live_config import Path
from embodichain.utils.kernels import Launcher
from embodichain.utils.rng import advanced, unit_draw
from embodichain.utils.tensors import all_ids, upload

if TYPE_CHECKING:
    from embodichain.lab.gym.task_env import TaskEnv

wp.set_module_options({"enable_backward": False})

_LONGEST = 2.0**30  # Steps.


@wp.func
def _wait(period: wp.vec2, random_states: wp.array[wp.int64], env: int) -> int:
    state = advanced(wp.uint64(random_states[env]))
    random_states[env] = wp.int64(state)
    return wp.max(int(wp.round(wp.lerp(period[0], period[1], unit_draw(state)))), 1)


@wp.kernel
def _restart(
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
    is_paused: wp.array[wp.bool],
    is_due: wp.array2d[wp.bool],
) -> None:
    env = wp.tid()
    for timer in range(periods.shape[0]):
        if not is_paused[env]:
            remaining[timer, env] = remaining[timer, env] - 1
        is_due[timer, env] = remaining[timer, env] <= 0
        if is_due[timer, env]:
            remaining[timer, env] = _wait(periods[timer], random_states, env)


class Timers:
    """A timer for each command and event that has an `every`. It waits a number of steps drawn from that, and repeats.

    Attributes:
        periods: Each timer's shortest and longest wait in steps, by the path of its command or event.
        remaining: (timers, B), the steps left.
    """

    def __init__(self, env: "TaskEnv") -> None:
        self._env = env
        self._restart = Launcher(_restart, env.device, random_states=env.rng.states)
        self._tick = Launcher(_tick, env.device, random_states=env.rng.states)
        self._allocate()

    def restart(self, env_ids: Tensor) -> None:
        """Start every timer anew in some envs."""
        self._restart(env_ids.shape[0], periods=self._periods, remaining=self.remaining, envs=env_ids)

    def tick(self, is_paused: Tensor) -> tuple[Tensor, ...]:
        """Count one step where `is_paused` (B,) is false. Returns where (B,) each timer ran out."""
        self._tick(self._env.num_envs, is_paused=is_paused)
        return self._due_rows

    def follow(self) -> None:
        """Take up changed periods. A wait under way stretches or shrinks with its period, and a new timer starts."""
        old_periods, old_rows = self.periods, dict(zip(self.periods, self.remaining, strict=True))
        self._allocate()
        for index, (path, period) in enumerate(self.periods.items()):
            rows = slice(index, index + 1)
            if path in old_rows:
                scaled = old_rows[path].double() * (sum(period) / sum(old_periods[path]))
                self.remaining[rows] = scaled.clamp(max=period[1]).round().clamp(min=1)
            else:
                envs = all_ids(self._env.num_envs, self._env.device)
                self._restart(len(envs), periods=self._periods[rows], remaining=self.remaining[rows], envs=envs)

    def _allocate(self) -> None:
        env = self._env
        self.periods: dict[Path, list[float]] = {
            (section, name): [min(seconds / env.control_dt, _LONGEST) for seconds in cfg.every]
            for section in ("commands", "events")
            for name, cfg in getattr(env.cfg, section).items()
            if cfg.every is not None
        }
        with torch.inference_mode(False):
            self._periods = upload(list(self.periods.values()), env.device, torch.float32).view(-1, 2)
            self.remaining = torch.ones(len(self.periods), env.num_envs, dtype=torch.int32, device=env.device)
            self._is_due = torch.zeros_like(self.remaining, dtype=torch.bool)
        self._due_rows = self._is_due.unbind()
        self._tick.bind(periods=self._periods, remaining=self.remaining, is_due=self._is_due)
