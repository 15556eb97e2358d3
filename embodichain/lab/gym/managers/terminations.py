"""Deciding where episodes end: by the task's termination terms, its time limit, or divergence."""

from typing import TYPE_CHECKING, NamedTuple

import torch
import warp as wp
from torch import Tensor

from embodichain.lab.gym.live_config import Path
from embodichain.lab.gym.managers.term import Term, stacked
from embodichain.lab.sim.physics.backend import DIVERGED
from embodichain.utils.config import ConfigError
from embodichain.utils.kernels import Launcher

if TYPE_CHECKING:
    from embodichain.lab.gym.task_env import TaskEnv

wp.set_module_options({"enable_backward": False})


class Ends(NamedTuple):
    """Masks (B,) of one step. In an env that waits for its reset, only `is_void` and `is_idle` are true."""

    terminated: Tensor
    truncated: Tensor
    ended: Tensor
    """Either of those."""
    diverged: Tensor
    newly_ended: Tensor
    """For the first time since the reset. An env that no one resets ends again in every step."""
    is_void: Tensor
    """The step earns no reward."""
    is_idle: Tensor
    """The env's timers stand still."""


@wp.kernel
def _decide(
    holds: wp.array2d[wp.bool],
    is_time_out: wp.array[wp.bool],
    limit: int,
    age: wp.array[wp.int64],
    faults: wp.array[wp.uint8],
    waiting: wp.array[wp.bool],
    is_over: wp.array[wp.bool],
    terminated: wp.array[wp.bool],
    truncated: wp.array[wp.bool],
    ended: wp.array[wp.bool],
    newly_ended: wp.array[wp.bool],
    diverged: wp.array[wp.bool],
    is_void: wp.array[wp.bool],
    is_idle: wp.array[wp.bool],
) -> None:
    env = wp.tid()
    counts = not waiting[env]
    diverged[env] = counts and (int(faults[env]) & DIVERGED) != 0
    terminated[env] = diverged[env]
    truncated[env] = counts and limit > 0 and age[env] >= wp.int64(limit)
    for term in range(is_time_out.shape[0]):
        if not counts:
            holds[term, env] = False
        elif holds[term, env] and is_time_out[term]:
            truncated[env] = True
        elif holds[term, env]:
            terminated[env] = True
    ended[env] = terminated[env] or truncated[env]
    newly_ended[env] = ended[env] and not is_over[env]
    is_over[env] = is_over[env] or ended[env]
    is_void[env] = diverged[env] or waiting[env]
    is_idle[env] = ended[env] or waiting[env]


class TerminationManager:
    """Fills the env's `terminated` and `truncated`. `is_over` (B,) marks the envs that have ended since their reset."""

    def __init__(self, env: "TaskEnv", masks: Tensor) -> None:
        """`masks` (masks, B) is where `Ends` is kept. The env makes it, as every term may read `env.terminated`."""
        self._env, self._masks, self.is_over = env, masks, torch.zeros_like(masks[0])
        first_internal = Ends._fields.index("newly_ended")
        self._reported, self._internal = masks[:first_internal], masks[first_internal:].unbind()
        self._is_time_out = self._masks.new_tensor([cfg.time_out for cfg in env.cfg.terminations.values()])
        self._decide = Launcher(
            _decide,
            env.device,
            is_time_out=self._is_time_out,
            age=env.episode_length_buf,
            faults=env.sim.world.faults,
            is_over=self.is_over,
            **Ends(*masks)._asdict(),
        )
        self.terms = {name: Term(env, ("terminations", name), ("time_out",)) for name in env.cfg.terminations}
        for term in self.terms.values():
            if (dtype := term.checked_value(flat=True).dtype) != torch.bool:
                raise ConfigError(f"the term must return booleans, got {dtype}", *term.path)

    def evaluate(self, waiting: Tensor) -> tuple[Ends, dict[str, Tensor]]:
        """The step's masks, of which `step` may return the first four, and each term's flags.

        Where `waiting` (B,) is true, nothing ends.
        """
        holds = stacked(self.terms, self._masks)
        self._decide(
            self._env.num_envs, holds=holds, waiting=waiting, limit=min(self._env.max_episode_steps or 0, 2**31 - 1)
        )
        return Ends(*self._reported.clone().unbind(), *self._internal), dict(
            zip(self.terms, holds.unbind(), strict=True)
        )

    def reset(self, env_ids: Tensor) -> None:
        """Clear the masks of some envs."""
        self._masks.index_fill_(1, env_ids, False)
        self.is_over.index_fill_(0, env_ids, False)

    def follow(self, change: Path) -> None:
        """Take up a change of a term's config."""
        term = self.terms[change[1]]
        term.follow(change)
        self._is_time_out[list(self.terms).index(change[1])].fill_(term.cfg.time_out)
