"""Taking in a policy's actions: clamping them, catching NaNs, and handing them to the action terms."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import torch
import warp as wp
from gymnasium import spaces
from torch import Tensor

from embodichain.lab.gym.actions import Action
from embodichain.lab.gym.managers.action_delay import ActionDelay
from embodichain.lab.gym.managers.term import config_path
from embodichain.lab.sim.physics.backend import DIVERGED
from embodichain.utils.kernels import Launcher

if TYPE_CHECKING:
    from embodichain.lab.gym.task_env import TaskEnv

wp.set_module_options({"enable_backward": False})


@wp.kernel
def _take(
    first_thread: int,
    limits: wp.array[float],
    ignored: wp.array[wp.bool],
    action: wp.array2d[float],
    last_action: wp.array2d[float],
    faults: wp.array[wp.uint8],
    given: wp.array2d[float],
) -> None:
    env = first_thread + wp.tid()
    new, own, last = given[env], action[env], last_action[env]
    is_finite = wp.bool(True)
    for column in range(limits.shape[0]):
        is_finite = is_finite and wp.isfinite(new[column])
    if not (is_finite or ignored[env]):
        faults[env] = wp.uint8(int(faults[env]) | DIVERGED)
    is_used = is_finite and not ignored[env]
    for column in range(limits.shape[0]):
        value = wp.where(is_used, wp.clamp(new[column], -limits[column], limits[column]), 0.0)
        last[column] = own[column]
        own[column] = value


class ActionManager:
    """Owns the env's `action` and `last_action`, each (B, A).

    Attributes:
        terms: Each `Action` by its name.
        columns: Each one's columns of the action.
    """

    def __init__(self, env: "TaskEnv") -> None:
        self._env = env
        self.terms: dict[str, Action] = {}
        self.columns: dict[str, slice] = {}
        limits: list[float] = []
        for name, cfg in env.cfg.actions.items():
            with config_path("actions", name):
                term = self.terms[name] = cfg.build(env)
            self.columns[name] = slice(len(limits), len(limits) + term.size)
            limits += [cfg.limit] * term.size if cfg.limit else getattr(term, "limits", None) or [1.0] * term.size
        self.space = spaces.Box(-np.array(limits, np.float32), np.array(limits, np.float32))
        self.action, self.last_action = torch.zeros(
            2, env.num_envs, len(limits), dtype=torch.float32, device=env.device
        )
        self.delay: ActionDelay | None = None
        self._parts = [(term, self.action[:, self.columns[name]]) for name, term in self.terms.items()]
        self._hooks = [term.before_substep for term in self.terms.values() if term.before_substep]
        self._take = Launcher(
            _take,
            env.device,
            limits=self.action.new_tensor(limits),
            action=self.action,
            last_action=self.last_action,
            faults=env.sim.world.faults,
        )

    def add_delay(self) -> ActionDelay:
        """Put a delay, which starts at 0 in every env, between the policy and the action terms."""
        if self.delay is not None:
            raise ValueError("this task's actions already have a delay")
        self.delay = ActionDelay(self._env, [(term, self.columns[name]) for name, term in self.terms.items()])
        return self.delay

    def apply(self, given: Tensor, ignored: Tensor) -> Callable[[int], None] | None:
        """Start a step under actions (B, A). Returns what must be called before each substep, if anything.

        An env whose action is not finite counts as diverged. Where `ignored` (B,) is true, the action counts as 0.
        """
        self._take(given.shape[0], given=given, ignored=ignored)
        if self.delay is not None:
            return self.delay.apply(self.action)
        for term, columns in self._parts:
            term.apply(columns)
        return self._run_hooks if self._hooks else None

    def reset(self, env_ids: Tensor) -> None:
        """Let the terms and the delay forget some envs' last episode."""
        for term in self.terms.values():
            term.reset(env_ids)
        if self.delay is not None:
            self.delay.reset(env_ids)

    def _run_hooks(self, substep: int) -> None:
        for hook in self._hooks:
            hook(substep)
