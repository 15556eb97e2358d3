"""An env and what acts in it, from a task's id, a config file or a training run."""

import pkgutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from embodichain.lab.gym import TaskEnv
from embodichain.lab.gym.task_files import load_task
from embodichain.learn.policy import Policy
from embodichain.learn.ranks import Ranks
from embodichain.utils.config_files import ConfigSource
from embodichain.utils.rng import EnvRandom

_BUILT_IN = "zero", "random"


class Driver:
    """Steps `envs`, which resets with NEXT_STEP and may be replaced by a wrapper of `env`.

    `policy` is "zero", "random", or "package.module:name" of a function from the env to actions (B, A).
    None is a run's own policy, and otherwise `default`.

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
        self._policy, self._rng = policy, EnvRandom(num_envs, self.env.device)

    def reset(self, seed: int) -> None:
        """Start all envs anew."""
        self._obs, self._is_new = self.envs.reset(seed=seed)[0], None
        self._ended = torch.zeros_like(self.env.terminated)
        self._rng.seed([(seed, env) for env in range(self.env.num_envs)], range(self.env.num_envs))

    def step(self) -> dict[str, Any]:
        """Returns the step's info."""
        self._obs, *_, info = self.envs.step(self.act(self._obs, self._is_new))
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
        raise ValueError(f'--policy must be zero, random or "package.module:name"; {policy!r} gives: {error}') from None
