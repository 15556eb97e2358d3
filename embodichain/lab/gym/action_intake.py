"""Taking in a policy's actions: clamping them, catching NaNs, and handing them to the action terms."""

from typing import TYPE_CHECKING

import numpy as np
import torch
import warp as wp
from gymnasium import spaces
from torch import Tensor

from embodichain.lab.gym.actions import Action
from embodichain.lab.gym.term import config_path
from embodichain.lab.sim.physics.backend import DIVERGED
from embodichain.utils.kernels import Launcher

if TYPE_CHECKING:
    from embodichain.lab.gym.task_env import TaskEnv

wp.set_module_options({"enable_backward": False})


@wp.kernel
def _take(
    limits: wp.array[float],
    ignored: wp.array[wp.bool],
    action: wp.array2d[float],
    last_action: wp.array2d[float],
    age: wp.array[wp.int64],
    faults: wp.array[wp.uint8],
    given: wp.array2d[float],
) -> None:
    env = wp.tid()
    age[env] = age[env] + wp.int64(1)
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


class ActionIntake:
    """Owns `action` and `last_action`, each (B, A)."""

    def __init__(self, env: "TaskEnv", ignored: Tensor) -> None:
        """Where `ignored` (B,) is true, an env's action counts as 0."""
        actions: list[Action] = []
        for name, cfg in env.cfg.actions.items():
            with config_path("actions", name):
                actions.append(cfg.build(env))
        sizes = [action.size for action in actions]
        limits = np.repeat([cfg.limit for cfg in env.cfg.actions.values()], sizes).astype(np.float32)
        self.space = spaces.Box(-limits, limits)
        self.action, self.last_action = torch.zeros(
            2, env.num_envs, len(limits), dtype=torch.float32, device=env.device
        )
        self._parts = list(zip(actions, self.action.split(sizes, 1) if sizes else (), strict=True))
        self._hooks = [action.before_substep for action in actions if action.before_substep]
        self.before_substep = self._run_hooks if self._hooks else None

        self._take = Launcher(
            _take,
            env.device,
            limits=torch.tensor(limits, device=env.device),
            ignored=ignored,
            action=self.action,
            last_action=self.last_action,
            age=env.episode_length_buf,
            faults=env.sim.world.faults,
        )

    def take(self, given: Tensor) -> None:
        """Count a step and set its controls. An env whose action is not finite counts as diverged."""
        self._take(given.shape[0], given=given)
        for action, columns in self._parts:
            action.apply(columns)

    def _run_hooks(self, substep: int) -> None:
        for hook in self._hooks:
            hook(substep)
