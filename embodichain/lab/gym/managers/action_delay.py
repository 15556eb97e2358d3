"""Making actions of any kind arrive late, by a time of each env's own."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from embodichain.lab.gym.actions import Action
from embodichain.lab.gym.managers.term import undone
from embodichain.lab.sim.physics.backend import STATE_FIELDS
from embodichain.utils.memory import check_fits
from embodichain.utils.tensors import ALL, Ids, checked_ids, checked_values, count, refuse_unless

if TYPE_CHECKING:
    from embodichain.lab.gym.task_env import TaskEnv

_LONGEST = 1.0  # Seconds.


class ActionDelay:
    """A queue of actions. In each step one of them arrives in each env, at the start of some substep.

    Until an episode's first action arrives, the action is 0.

    Attributes:
        substeps: (B,), each env's delay.
        queue: (B, steps, A), the policy's actions, latest first.
    """

    def __init__(self, env: "TaskEnv", parts: list[tuple[Action, slice]]) -> None:
        self._env, self._longest = env, 0
        self._in_engine = [part for part in parts if part[0].sets_controls_only and not part[0].before_substep]
        self._by_substep = [part for part in parts if part not in self._in_engine]
        self.substeps = torch.zeros(env.num_envs, dtype=torch.int64, device=env.device)
        self.queue = env.action.new_zeros(env.num_envs, 2, env.action.shape[1])
        world = env.sim.world
        self._late_controls = env.action.new_zeros(world.backend.state("ctrl").shape)
        self._waits = torch.full_like(self.substeps, -1, dtype=torch.int32)
        columns = torch.arange(self._late_controls.shape[1], dtype=torch.int32, device=env.device)
        world.defer_controls(columns, self._late_controls, self._waits)

    def reserve(self, seconds: float) -> None:
        """Make room for delays of up to `seconds`."""
        if not 0 <= seconds <= _LONGEST:
            raise ValueError(f"an action delay must be from 0 to {_LONGEST:g} s, got {seconds}")
        self._longest = max(self._longest, round(seconds / self._env.sim.physics_dt))
        if (missing := self._longest // self._env.substeps + 2 - self.queue.shape[1]) > 0:
            check_fits(2 * missing * self.queue[:, 0].nbytes, f"an action delay of {seconds} s", self._env.device)
            with torch.inference_mode(False):
                self.queue = torch.cat([self.queue, self.queue[:, -1:].expand(-1, missing, -1)], 1)

    def set(self, seconds: Any, env_ids: Ids = None) -> None:
        """Set delays (N,), which are rounded to whole substeps."""
        envs = checked_ids(env_ids, self._env.num_envs, self._env.device)
        seconds = checked_values("delay", seconds, (count(envs, self._env.num_envs),), self.queue)
        substeps = (seconds / self._env.sim.physics_dt).round()
        refuse_unless((substeps >= 0) & (substeps <= self._longest), "a delay must be from 0 to what was reserved")
        self.substeps[envs] = substeps.long()

    def reset(self, env_ids: Tensor) -> None:
        """Forget the last episode's actions."""
        self.queue.index_fill_(0, env_ids, 0)

    def apply(self, action: Tensor) -> Callable[[int], None] | None:
        """Queue an action (B, A), and apply the one that arrives. Returns what must run before each substep."""
        self.queue.copy_(torch.cat([action[:, None], self.queue[:, :-1]], 1))
        steps, arrival = self.substeps // self._env.substeps, self.substeps % self._env.substeps
        arriving = self._queued(steps)
        if self._in_engine:
            self._defer_controls(arriving, arrival)
        if not self._by_substep:
            return None
        return functools.partial(self._before_substep, self._queued(steps + 1), arriving, arrival)

    def _queued(self, steps: Tensor) -> Tensor:
        return self.queue.gather(1, steps[:, None, None].expand(-1, 1, self.queue.shape[2]))[:, 0]

    def _defer_controls(self, arriving: Tensor, arrival: Tensor) -> None:
        """Have the engine change the controls at the right substep, so that it can take all the substeps at once."""
        controls = self._env.sim.world.backend.state("ctrl")
        before = controls.clone()
        for term, columns in self._in_engine:
            term.apply(arriving[:, columns])
        changed = controls.masked_fill(controls == before, torch.nan)
        self._late_controls.copy_(changed[:, : self._late_controls.shape[1]])  # The scene may have grown since.
        controls.copy_(before)
        self._waits.copy_(arrival)

    def _before_substep(self, earlier: Tensor, arriving: Tensor, arrival: Tensor, substep: int) -> None:
        """`apply` works on all envs, so it is undone in those whose action does not arrive just now."""
        env, world = self._env, self._env.sim.world
        in_force = torch.where((arrival <= substep)[:, None], arriving, earlier)
        state = [world.backend.state(name) for name in STATE_FIELDS]
        with undone([], [env.action]):
            env.action.copy_(in_force)  # For an actuator model that reads it.
            with undone([term for term, _ in self._by_substep], state, except_in=arrival == substep):
                for term, columns in self._by_substep:
                    term.apply(in_force[:, columns])
            world.changed(ALL)
            for term, _ in self._by_substep:
                if term.before_substep:
                    term.before_substep(substep)
