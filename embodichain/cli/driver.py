"""An env and what acts in it, from a task's id, a config file or a training run."""

import pkgutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from embodichain.lab.gym import TaskEnv
from embodichain.lab.gym.motion import motion_of
from embodichain.lab.gym.task_files import load_task
from embodichain.learn.policy import Policy
from embodichain.learn.ranks import Ranks
from embodichain.utils.config_files import ConfigSource
from embodichain.utils.rng import EnvRandom

_BUILT_IN = "zero", "random", "clip"


class Driver:
    """Steps `envs`, which resets with NEXT_STEP and may be replaced by a wrapper of `env`.

    `policy` is "zero", "random", "clip", or "package.module:name" of a function from the env to actions (B, A).
    "clip" puts the robot into each frame of its motion. None is a run's own policy, and otherwise `default`, where
    "clip" stands for "zero" in a task without a motion.

    Attributes:
        run: The training run that `source` names, or None.
    """

    def __init__(
        self,
        source: str,
        changes: list[ConfigSource],
        num_envs: int,
        policy: str | None,
        default: str | None,
        films: bool = False,
    ) -> None:
        self._is_new: Tensor | None = None
        needs_clip = policy == "clip"
        self._function = None if policy in (None, *_BUILT_IN) else _imported(str(policy))
        self.run: Policy | None = None
        if Path(source).expanduser().is_dir() or source.endswith(".pt"):
            self.run = Policy(source, *changes, num_envs=num_envs, autoreset_mode="next_step", films=films)
            self.env = self.run.env
        elif policy := policy or default:
            cfg = load_task(source, *changes, {"sim": {"num_envs": num_envs}})
            cfg.sim.device = Ranks().own_device(cfg.sim.device)
            self.env = TaskEnv(cfg, "next_step", "rgb_array" if films and cfg.has_film else None)
        else:
            raise FileNotFoundError(f"{source} is no training run. For a task, say what acts in it with --policy")
        self.envs: Any = self.env
        self.env.is_trial = True
        self._clip = motion_of(self.env) if policy == "clip" else None
        if needs_clip and self._clip is None:
            self.env.close()
            raise ValueError("--policy clip needs a task with a MotionCommand")
        self._policy, self._rng = policy, EnvRandom(num_envs, self.env.device)

    def reset(self, seed: int) -> None:
        """Start all envs anew."""
        self._obs, self._is_new = self.envs.reset(seed=seed)[0], None
        self._ended = torch.zeros_like(self.env.terminated)
        self._rng.seed([(seed, env) for env in range(self.env.num_envs)], range(self.env.num_envs))

    def step(self) -> dict[str, Any]:
        """Returns the step's info."""
        frames = self._clip.frame.clone() if self._clip else None
        self._obs, *_, info = self.envs.step(self.act(self._obs, self._is_new))
        if self._clip and frames is not None:
            running = (~self._ended).nonzero()[:, 0]
            self._clip.place_robot(running, frames[running])
        self._is_new, self._ended = self._ended, info["_log"]
        return info

    def act(self, obs: Any, is_new: Tensor | None) -> Tensor:
        """The policy's actions (B, A), as `Policy` gives them."""
        if self._function:
            return self._function(self.env)
        if self.run and self._policy is None:
            return self.run(obs, is_new)
        space: Any = self.env.single_action_space
        return self._rng.uniform(space.low, space.high) * (self._policy == "random")


def _imported(policy: str) -> Callable[[TaskEnv], Tensor]:
    try:
        return pkgutil.resolve_name(policy)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f'--policy must be zero, random, clip or "module:name"; {policy!r} gives: {error}') from None
