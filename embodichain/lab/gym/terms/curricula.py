"""Curricula that change the task's config as training goes on."""

import numpy as np
import torch
from torch import Tensor

from embodichain.lab.gym.commands import VelocityCommandCfg
from embodichain.lab.gym.live_config import set_value_at, value_at
from embodichain.lab.gym.task_env import TaskEnv
from embodichain.utils.field_types import Fraction, NonNegativeRange, Positive, Range
from embodichain.utils.names import lookup


class Ramp:
    """Move a `setting`, such as "rewards.tilt.weight" or "commands.velocity.forward", evenly from its value to `end`.

    `steps` are the values of `env.step_count` between which it moves. Returns the share of the way.
    """

    def __init__(self, env: TaskEnv, setting: str, end: float | Range) -> None:
        self._path, self._end = tuple(setting.split(".")), np.array(end)
        try:
            value = value_at(env.cfg, self._path)
        except (LookupError, AttributeError, TypeError):
            raise ValueError(f"the config has no {setting}; a term's parameter must be among its params") from None
        self._start = np.array(value)
        if self._start.shape != self._end.shape or self._start.dtype.kind not in "if":
            raise ValueError(f"{setting} is {value!r}, which cannot move to {end}")

    def __call__(self, env: TaskEnv, env_ids: Tensor, steps: NonNegativeRange) -> float:
        # In hundredths, since the env takes a millisecond to follow a change of its config.
        share = round(min(max((env.step_count - steps[0]) / max(steps[1] - steps[0], 1), 0.0), 1.0), 2)
        if not np.array_equal(value := (1 - share) * self._start + share * self._end, value_at(env.cfg, self._path)):
            set_value_at(env.cfg, self._path, tuple(value.tolist()) if value.ndim else value.item())
        return share


class WidenCommands:
    """Widen a velocity command's ranges by `step`, up to `forward`, `lateral` and `yaw`, once it is followed well.

    That is whenever `num_envs` episodes have ended, and the `reward` had a mean of `threshold` in them. The steps that
    an episode lacks to its time limit count as 0. Returns the ranges' upper ends.
    """

    def __init__(self, env: TaskEnv, command: str = "velocity", reward: str = "track_linear_velocity") -> None:
        if not isinstance(lookup("command", command, env.cfg.commands), VelocityCommandCfg):
            raise ValueError(f"{command!r} is no velocity command")
        if env.max_episode_steps is None or not lookup("reward", reward, env.cfg.rewards).weight:
            raise ValueError(f"it needs max_episode_steps, and a weight on the reward {reward!r}")
        self._command, self._reward = command, reward
        self._episodes, self._total = 0, torch.zeros((), dtype=torch.float32, device=env.device)

    def __call__(
        self,
        env: TaskEnv,
        env_ids: Tensor,
        forward: Range | None = None,
        lateral: Range | None = None,
        yaw: Range | None = None,
        threshold: Fraction = 0.7,
        step: Positive = 0.1,
    ) -> dict[str, float]:
        cfg, given = env.cfg.commands[self._command], {"forward": forward, "lateral": lateral, "yaw": yaw}
        widest = {name: ends for name, ends in given.items() if ends}
        most = env.cfg.rewards[self._reward].weight * env.control_dt * (env.max_episode_steps or 1)
        self._total += env.reward_manager.sums[list(env.cfg.rewards).index(self._reward), env_ids].sum() / most
        self._episodes += len(env_ids)
        if self._episodes >= env.num_envs:
            for name, (least, greatest) in widest.items() if self._total >= threshold * self._episodes else ():
                low, high = getattr(cfg, name)
                setattr(cfg, name, (min(low, max(low - step, least)), max(high, min(high + step, greatest))))
            self._episodes = 0
            self._total.zero_()
        return {name: getattr(cfg, name)[1] for name in widest}
