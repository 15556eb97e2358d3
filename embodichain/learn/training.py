"""The loop that feeds rsl_rl's PPO, and saves it."""

import contextlib
import signal
import threading
import time
from collections.abc import Iterator
from typing import Any

import torch

from embodichain.lab.gym import TaskCfg, TaskEnv
from embodichain.learn.ppo import all_inputs, build_ppo
from embodichain.learn.ranks import Ranks, derived_seed
from embodichain.learn.report import Report
from embodichain.learn.rsl_rl_env import RslRlEnv
from embodichain.learn.run_folder import RunFolder
from embodichain.learn.tally import Tally
from embodichain.utils.config import ConfigError


class Training:
    """One rank's envs and networks, new or from a checkpoint. Episodes start anew in either case."""

    def __init__(self, cfg: TaskCfg, ranks: Ranks, checkpoint: dict[str, Any] | None = None) -> None:
        self.cfg, self.ranks = cfg.train, ranks
        if not cfg.rewards:
            raise ConfigError("a task needs some for a policy to be trained on it", "rewards")
        self.env_steps = checkpoint["env_steps"] if checkpoint else 0
        threads, device = cfg.sim.num_threads or ranks.cores, ranks.own_device(cfg.sim.device)
        torch.set_num_threads(threads)
        self.env = TaskEnv(
            cfg.replace(sim=cfg.sim.replace(num_envs=self.cfg.num_envs, num_threads=threads, device=device))
        )
        seed = derived_seed(self.cfg.seed, ranks.rank, self.env_steps)
        torch.manual_seed(seed)
        curriculum = checkpoint.get("curriculum") if checkpoint else None  # The first release stored none.
        self.adapter = RslRlEnv(self.env, all_inputs(self.env), self.cfg.frames, seed, curriculum)
        self.ppo = build_ppo(self.env, self.adapter.get_observations(), ranks.rank, ranks.size)
        if checkpoint:
            self.ppo.load(checkpoint, None, strict=True)
        if ranks.size > 1:
            self.ppo.broadcast_parameters()
        self.ppo.train_mode()
        # So that the envs do not all reach their time limit in the same step.
        self.env.episode_length_buf = torch.randint_like(self.env.episode_length_buf, self.adapter.max_episode_length)
        self._tally = Tally(self.env)

    def run(self, folder: RunFolder) -> bool:
        """Train up to `max_steps`. Returns False if a signal to some rank ended it sooner."""
        is_first, saved_at = self.ranks.rank == 0, time.monotonic()
        reporting = Report(folder, self.env_steps, self.cfg.max_steps) if is_first else contextlib.nullcontext()
        with reporting as report, _stop_requests() as stop:
            is_last = self.env_steps >= self.cfg.max_steps
            while not is_last:
                row = self.iterate()
                is_last = self.env_steps >= self.cfg.max_steps or self.ranks.summed({"": stop.is_set()})[""] > 0
                if report is not None:
                    is_due = True  # Also if the report fails, as it does once the terminal has closed.
                    try:
                        report.add(row)
                        is_due = is_last or time.monotonic() - saved_at >= self.cfg.checkpoint_seconds
                    finally:
                        if is_due:
                            folder.write_checkpoint(self._state())
                            saved_at = time.monotonic()
        return self.env_steps >= self.cfg.max_steps

    def iterate(self) -> dict[str, float]:
        """Collect one rollout and learn from it. Returns the iteration's figures."""
        started = time.perf_counter()
        self._collect()
        collected = time.perf_counter()
        losses, optimizer = self.ppo.update()
        ended = time.perf_counter()
        if not all(weights.isfinite().all() for weights in self.ppo.optimizer.param_groups[0]["params"]):
            raise ValueError(f"the networks' weights turned to NaN after {self.env_steps:,} env steps")
        steps = self.cfg.steps_per_iteration * self.env.num_envs * self.ranks.size
        self.env_steps += steps
        return {
            "env_steps": self.env_steps,
            **self._tally.take(self.ranks),
            **{f"loss/{name}": value for name, value in losses.items()},
            **{f"train/{name.partition('/')[2]}": value for name, value in optimizer.items()},
            "time/collection": collected - started,
            "time/learning": ended - collected,
            "time/steps_per_second": steps / (ended - started),
        }

    def _state(self) -> dict[str, Any]:
        return {"env_steps": self.env_steps, "curriculum": self.env.get_curriculum_state(), **self.ppo.save()}

    def _collect(self) -> None:
        obs = self.adapter.get_observations()
        with torch.inference_mode():
            for _ in range(self.cfg.steps_per_iteration):
                obs, reward, ended, extras = self.adapter.step(self.ppo.act(obs))
                self.ppo.process_env_step(obs, reward, ended, extras)
                self._tally.add(ended, extras)
            self.ppo.compute_returns(obs)
            rollout = self.ppo.storage
            for name, values in [
                (", ".join(self._tally.broken_terms()) or "the rewards", rollout.rewards),
                *rollout.observations.items(),
            ]:
                if not values.sum().isfinite():
                    raise ValueError(
                        f"a term of the task put NaN or inf into {name} after {self.env_steps:,} env steps"
                    )


@contextlib.contextmanager
def _stop_requests() -> Iterator[threading.Event]:
    """Set by Ctrl-C, SIGTERM or SIGHUP, so that the iteration can end and be saved. A second Ctrl-C interrupts it."""
    stop = threading.Event()

    def request(number: int, frame: object) -> None:
        # Under torchrun a rank gets one Ctrl-C twice: from the terminal, and from torchrun.
        if stop.is_set() and number == signal.SIGINT and not torch.distributed.is_initialized():
            raise KeyboardInterrupt
        stop.set()

    numbers = [signal.SIGINT, signal.SIGTERM]
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # `nohup` ignores it.
        numbers.append(signal.SIGHUP)
    before = {number: signal.signal(number, request) for number in numbers}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
