"""An env and what acts in it, from a task's id, a config file or a training run."""

import pkgutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from embodichain.lab.gym import TaskEnv
from embodichain.lab.gym.task_files import load_task
from embodichain.utils.config_files import ConfigSource
from embodichain.utils.rng import EnvRandom


class Driver:
    """Steps `envs`, which resets with NEXT_STEP and may be replaced by a wrapper of `env`.

    `policy` is "zero", "random", or "package.module:name" of a function from the env to actions (B, A).
    None is a run's own policy, and otherwise `default`.
    """

    def __init__(
        self,
        source: str,
        changes: list[ConfigSource],
        num_envs: int,
        policy: str | None,
        default: str,
        films: bool = False,
    ) -> None:
        self._act: Callable[[], Tensor]
        self._is_new: Tensor | None = None
        if Path(source).expanduser().is_dir() or source.endswith(".pt"):
            from embodichain.learn.policy import Policy

            trained = Policy(source, *changes, num_envs=num_envs, autoreset_mode="next_step", films=films)
            self.env, self._act = trained.env, lambda: trained(self._obs, self._is_new)
        else:
            cfg = load_task(source, *changes, {"sim": {"num_envs": num_envs}})
            self.env, policy = (
                TaskEnv(cfg, "next_step", "rgb_array" if films and cfg.has_film else None),
                policy or default,
            )
        self.envs: Any = self.env
        self._rng = EnvRandom(num_envs, self.env.device)
        if policy is not None:
            self._act = self._named(policy)

    def reset(self, seed: int) -> None:
        """Start all envs anew."""
        self._obs, self._is_new = self.envs.reset(seed=seed)[0], None
        self._ended = torch.zeros_like(self.env.terminated)
        self._rng.seed([(seed, env) for env in range(self.env.num_envs)], range(self.env.num_envs))

    def step(self) -> dict[str, Any]:
        """Returns the step's info."""
        self._obs, *_, info = self.envs.step(self._act())
        self._is_new, self._ended = self._ended, info["_log"]
        return info

    def _named(self, policy: str) -> Callable[[], Tensor]:
        space: Any = self.env.single_action_space
        if policy in ("zero", "random"):
            return lambda: self._rng.uniform(space.low, space.high) * (policy == "random")
        try:
            function = pkgutil.resolve_name(policy)
        except (ImportError, AttributeError, ValueError) as error:
            raise ValueError(
                f'--policy must be zero, random or "package.module:name"; {policy!r} gives: {error}'
            ) from None
        return lambda: function(self.env)
