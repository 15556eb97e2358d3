"""Holding back the robot's controls, by a time of each env's own."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from embodichain.utils.tensors import Ids, checked_ids, checked_values, count, refuse_unless

if TYPE_CHECKING:
    from embodichain.lab.gym.task_env import TaskEnv

_LONGEST = 1.0  # Seconds.


class ActionDelay:
    """Until an episode's first action arrives, the controls are those of its reset."""

    def __init__(self, env: "TaskEnv", longest: float) -> None:
        """`longest` is the most seconds that `set` will be given."""
        if not 0 <= longest <= _LONGEST:
            raise ValueError(f"an action delay must be from 0 to {_LONGEST:g} s, got {longest}")
        self._env, self._longest = env, round(longest / env.sim.physics_dt)
        self.substeps = torch.zeros(env.num_envs, dtype=torch.int64, device=env.device)
        """(B,): each env's delay."""
        steps = -(-self._longest // env.substeps) + 1
        self.history = env.robot.get_control()[:, None].repeat(1, steps, 1)
        """(B, steps, C): the controls that were asked for, latest first."""
        self._late, self._waits = env.robot.get_control(), torch.full_like(self.substeps, -1, dtype=torch.int32)
        env.sim.world.defer_controls(env.robot.control_columns().int(), self._late, self._waits)

    def set(self, seconds: Any, env_ids: Ids = None) -> None:
        """Set delays (N,), which are rounded to whole substeps."""
        envs = checked_ids(env_ids, self._env.num_envs, self._env.device)
        seconds = checked_values("delay", seconds, (count(envs, self._env.num_envs),), self.history)
        substeps = (seconds / self._env.sim.physics_dt).round()
        refuse_unless(
            (substeps >= 0) & (substeps <= self._longest), "a delay must be from 0 to the longest that was planned"
        )
        self.substeps[envs] = substeps.long()

    def reset(self, env_ids: Tensor) -> None:
        """Forget the last episode's controls."""
        self.history[env_ids] = self._env.robot.get_control()[env_ids, None]

    def before_step(self) -> None:
        """Put in force what was asked for each env's delay ago. Within a step that changes once, inside the engine."""
        robot, per_step = self._env.robot, self._env.substeps
        self.history.copy_(torch.cat([robot.get_control()[:, None], self.history[:, :-1]], 1))
        ages = torch.stack([self.substeps + (per_step - 1), self.substeps], 1) // per_step
        early, late = self.history.gather(1, ages[..., None].expand(-1, -1, self.history.shape[2])).unbind(1)
        robot.set_control(early)
        self._late.copy_(late.masked_fill(late == early, torch.nan))  # So that an actuator model keeps its own.
        self._waits.copy_(self.substeps % per_step)

    def after_step(self) -> None:
        """Put back what was last asked for, which the next action may change only in part."""
        self._env.robot.set_control(self.history[:, 0])
