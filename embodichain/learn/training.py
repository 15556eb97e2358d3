"""The loop that feeds one of rsl_rl's algorithms, and saves it."""

import contextlib
import signal
import threading
import time
from collections.abc import Iterator
from typing import Any

import torch

from embodichain.lab.gym import TaskCfg, TaskEnv
from embodichain.learn.algorithms import build_algorithm, critics_of, optimizers_of
from embodichain.learn.goal import Goal
from embodichain.learn.mirror import NotSymmetric, find_mirror
from embodichain.learn.networks import all_inputs, input_names
from embodichain.learn.ranks import Ranks, derived_seed
from embodichain.learn.report import Report
from embodichain.learn.rsl_rl_env import RslRlEnv
from embodichain.learn.run_folder import RunFolder
from embodichain.learn.tally import Tally
from embodichain.learn.tied_weights import TiedWeights
from embodichain.learn.transfer import Teacher, start_from
from embodichain.utils.config import ConfigError
from embodichain.utils.cores import SerialTorch

_BYTES_WORTH_THREADS = 2**19


class Training:
    """One rank's envs and networks, new or from a checkpoint. Episodes start anew in either case.

    Attributes:
        algorithm: rsl_rl's.
        asymmetry: Why `train.mirror` could not be followed, or None.
    """

    def __init__(self, cfg: TaskCfg, ranks: Ranks, checkpoint: dict[str, Any] | None = None) -> None:
        self.cfg, self.ranks = cfg.train, ranks
        if not cfg.rewards and self.cfg.algorithm != "distillation":
            raise ConfigError("a task needs some for a policy to be trained on it", "rewards")
        self.env_steps = checkpoint["env_steps"] if checkpoint else 0
        self._has_met_goal = bool(checkpoint and checkpoint.get("has_met_goal") and not self.cfg.max_steps)
        self._step_limit = self.cfg.step_limit
        threads, device = cfg.sim.num_threads or ranks.cores, ranks.own_device(cfg.sim.device)
        torch.set_num_threads(threads)
        cfg = cfg.replace(sim=cfg.sim.replace(num_envs=self.cfg.num_envs, num_threads=threads, device=device))
        self._goal = None if self.cfg.max_steps else Goal(cfg)
        teacher = Teacher(cfg) if self.cfg.algorithm == "distillation" else None
        self.env = TaskEnv(teacher.task if teacher else cfg)
        try:
            self._start(teacher, checkpoint)
        except BaseException:
            self.env.close()
            raise

    def run(self, folder: RunFolder) -> bool:
        """Train up to `max_steps`, or to the goal. Returns False if a signal to some rank ended it sooner."""
        is_first, saved_at = self.ranks.rank == 0, time.monotonic()
        reporting = Report(folder, self.env_steps, self.env.cfg) if is_first else contextlib.nullcontext()
        with reporting as report, _stop_requests() as stop:
            if report is not None and self.asymmetry:
                report.say(f"Training without the left-right mirror, as {self.asymmetry}.")
            is_last = self._is_done
            while not is_last:
                before, row = self.env_steps, self.iterate()
                verdict = self._try_goal(before, row)
                is_last = self._is_done or self.ranks.summed({"": stop.is_set()})[""] > 0
                if report is not None:
                    is_due = True  # Also if the report fails, as it does once the terminal has closed.
                    try:
                        report.add(row)
                        if verdict:
                            report.say(verdict)
                        is_due = is_last or time.monotonic() - saved_at >= self.cfg.checkpoint_seconds
                    finally:
                        if is_due:
                            folder.write_checkpoint(self._state())
                            saved_at = time.monotonic()
        return self._is_done

    def close(self) -> None:
        """Free the envs."""
        self.env.close()
        if self._goal:
            self._goal.close()

    def iterate(self) -> dict[str, float]:
        """Collect one rollout and learn from it. Returns the iteration's figures."""
        started = time.perf_counter()
        self._collect()
        collected = time.perf_counter()
        if self.cfg.algorithm == "ppo":
            self.algorithm.decay(self.env_steps)
        with _onednn(self.adapter.inputs.images or self.algorithm.use_mixed_precision):
            losses, optimizer = self.algorithm.update()
        if self._tied:
            self._tied.tie()  # The update ends by changing the inputs' statistics.
        ended = time.perf_counter()
        if not all(weights.isfinite().all() for weights in self._actor.parameters()):
            raise ValueError(f"the networks' weights turned to NaN after {self.env_steps:,} env steps")
        steps = self.cfg.steps_per_iteration * self.env.num_envs * self.ranks.size
        self.env_steps += steps
        self._average(steps)
        return {
            "env_steps": self.env_steps,
            **self._tally.take(self.ranks),
            **{f"loss/{name}": value for name, value in losses.items()},
            **{f"train/{name.partition('/')[2]}": value for name, value in optimizer.items()},
            "time/collection": collected - started,
            "time/learning": ended - collected,
            "time/steps_per_second": steps / (ended - started),
        }

    @property
    def _is_done(self) -> bool:
        return self._has_met_goal or self.env_steps >= self._step_limit

    def _try_goal(self, steps_before: int, row: dict[str, float]) -> str | None:
        """If a trial is due, hold it on rank 0, and return its verdict."""
        if not ((goal := self._goal) and goal.is_due(steps_before, self.env_steps)):
            return None
        with self._acting():
            self._has_met_goal = self.ranks.from_first(lambda: goal.is_met(self._policy, row))
        return goal.verdict

    @contextlib.contextmanager
    def _acting(self) -> Iterator[None]:
        """For small inputs, waking torch's threads would take longer than the networks do."""
        is_small = self.adapter.get_observations().bytes() < _BYTES_WORTH_THREADS
        with (
            torch.no_grad(),
            _onednn(self.adapter.inputs.images),
            SerialTorch() if is_small else contextlib.nullcontext(),
        ):
            yield

    def _start(self, teacher: Teacher | None, checkpoint: dict[str, Any] | None) -> None:
        env, cfg, ranks = self.env, self.cfg, self.ranks
        torch.manual_seed(seed := derived_seed(cfg.seed, ranks.rank, self.env_steps))
        inputs = all_inputs(env) + (teacher.inputs if teacher else [])
        final_inputs = {"ppo": input_names(env).get("critic"), "sac": inputs, "distillation": []}[cfg.algorithm]
        curriculum = checkpoint.get("curriculum") if checkpoint else None  # The first release stored none.
        self.adapter = RslRlEnv(env, inputs, cfg.frames, seed, curriculum, final_inputs)
        obs = self.adapter.get_observations()
        self.algorithm = build_algorithm(env, obs, teacher and teacher.actor_for(env, obs), ranks.rank, ranks.size)
        self._actor = self.algorithm.get_policy()
        if checkpoint:
            self.algorithm.load(checkpoint, None, strict=True)
        elif cfg.init_from:
            start_from(cfg.init_from, env, self._actor, critics_of(self.algorithm))
        self._tied, self.asymmetry = None, None
        try:
            self._tied = self._tied_weights(are_new=not (checkpoint or cfg.init_from)) if cfg.mirror else None
        except NotSymmetric as reason:
            self.asymmetry = str(reason)
        if ranks.size > 1:
            self.algorithm.broadcast_parameters()
        self.algorithm.train_mode()
        weights = (checkpoint or {}).get("policy_state_dict") or self._actor.state_dict()
        self._policy = {name: values.to(env.device, copy=True) for name, values in weights.items()}
        # So that the envs do not all reach their time limit in the same step.
        env.episode_length_buf = torch.randint_like(env.episode_length_buf, self.adapter.max_episode_length)
        self._tally = Tally(env)

    def _tied_weights(self, are_new: bool) -> TiedWeights:
        tied = TiedWeights(self._actor, critics_of(self.algorithm), find_mirror(self.env, all_inputs(self.env)))
        if are_new:
            tied.copy_across()
        elif not tied.are_tied:
            raise NotSymmetric("the networks that it starts from were trained without it")
        for optimizer in optimizers_of(self.algorithm):
            optimizer.register_step_post_hook(tied.tie)
        return tied

    def _average(self, steps: int) -> None:
        """Move the policy toward the actor. Their mean has none of the jitter of single updates."""
        share = steps / max(self.cfg.averaging * self.env_steps, steps)
        for mean, latest in zip(self._policy.values(), self._actor.state_dict().values(), strict=True):
            mean.copy_(mean.lerp(latest, share) if latest.is_floating_point() else latest)

    def _state(self) -> dict[str, Any]:
        own = {"env_steps": self.env_steps, "curriculum": self.env.get_curriculum_state()}
        return own | {"policy_state_dict": self._policy, "has_met_goal": self._has_met_goal} | self.algorithm.save()

    def _collect(self) -> None:
        obs, totals = self.adapter.get_observations(), dict[str, Any]()
        with self._acting():
            for _ in range(self.cfg.steps_per_iteration):
                obs, reward, ended, extras = self.adapter.step(self.algorithm.act(obs))
                self.algorithm.process_env_step(obs, reward, ended, extras)
                self._tally.add(ended, extras)
                totals = {name: totals.get(name, 0) + values.sum() for name, values in obs.items()}
            self.algorithm.compute_returns(obs)
        if broken := self._tally.broken_terms() or [name for name, total in totals.items() if not total.isfinite()]:
            where = ", ".join(broken)
            raise ValueError(f"a term of the task put NaN or inf into {where} after {self.env_steps:,} env steps")


def _onednn(is_needed: object) -> contextlib.AbstractContextManager[None]:
    """Convolutions and bfloat16 need oneDNN. For small float32 products, its set-up takes longer than BLAS does."""
    return torch.backends.mkldnn.flags(bool(is_needed), None, None, None)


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
