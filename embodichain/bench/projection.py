"""Projecting a step's share of bare physics to more cores than this machine has, by Amdahl's law."""

import statistics
import time
from collections.abc import Callable
from typing import Any
from unittest.mock import patch

from embodichain.bench.steps import cpu_timed, replayer, running, stepper, timed
from embodichain.lab.gym import TaskCfg
from embodichain.lab.sim.physics.kernel_threads import KernelThreads
from embodichain.lab.sim.physics.mujoco_native import NativeBatch
from embodichain.lab.sim.render import Renderer
from embodichain.utils.config_files import overlay
from embodichain.utils.cores import usable_cores

_STEPS_PER_ROUND = 3


def projected_share(cfg: TaskCfg, num_envs: int, seconds: float, cores: int) -> tuple[float, float]:
    """The seconds of a step that run on one core, and the step's projected share of bare physics on `cores` cores.

    The first is the calling thread's CPU time outside the sections that all threads share, plus the time
    to wake the threads for each section. The sections' CPU time, and that of bare physics, is divided by `cores`.
    """
    threads = max(usable_cores(), 2)  # With one, no kernel would be divided.
    envs = running(overlay(cfg, {"sim": {"num_threads": threads}}), num_envs)
    clock, waking = _SectionClock(), _seconds_to_wake(threads)
    run = stepper(envs, _STEPS_PER_ROUND, lambda actions: clock.time_step(envs.step, actions))
    replay = replayer(envs, stepper(envs, _STEPS_PER_ROUND))
    serials: list[float] = []
    shares: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(shares) < 3 or time.perf_counter() < deadline:
        clock.clear()
        with clock.watching(NativeBatch, "apply"), clock.watching(Renderer, "share_out"):
            run()
        serial = clock.serial + clock.sections * waking
        serials.append(serial / _STEPS_PER_ROUND)
        shares.append((replay(cpu_timed) / cores + _STEPS_PER_ROUND * waking) / (clock.shared / cores + serial))
    envs.close()
    return statistics.median(serials), statistics.median(shares)


class _SectionClock:
    """Sums of CPU seconds: of the calling thread outside the shared sections, and of all threads inside them."""

    def clear(self) -> None:
        self.serial, self.shared, self.sections = 0.0, 0.0, 0

    def time_step(self, step: Callable[[Any], object], actions: Any) -> None:
        started = time.thread_time()
        step(actions)
        self.serial += time.thread_time() - started

    def watching(self, owner: type, name: str) -> Any:
        """A context in which a method counts as a shared section."""
        method = getattr(owner, name)

        def section(*arguments: Any, **options: Any) -> None:
            started = time.thread_time()
            self.shared += cpu_timed(lambda: method(*arguments, **options))
            self.serial -= time.thread_time() - started
            self.sections += 1

        return patch.object(owner, name, section)


def _seconds_to_wake(threads: int) -> float:
    """The time of a shared section that has no work, once the threads have gone to sleep."""
    pool, times = KernelThreads(threads), []
    for _ in range(21):
        time.sleep(0.001)
        times.append(timed(pool.run, []))
    return statistics.median(times)
