"""Terms that are bound to an env's buffers once, and then cost less per step than a single torch call.

They may read the buffers that stay the same objects: those of `env.robot.live`, `env.commands`,
`env.action`, `env.last_action`, `env.terminated`, and a history's `bodies`.
"""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from embodichain.utils.kernels import Launcher

if TYPE_CHECKING:
    from embodichain.lab.gym.task_env import TaskEnv


class Buffer:
    """A term whose value is one of those buffers, or a view of one. A subclass can be a term with state."""

    fill: Callable[[], object] | None = None
    """What computes `value` from those buffers, if anything must."""

    def __init__(self, env: "TaskEnv", value: Tensor) -> None:
        self._robot = env.robot if env.cfg.robot else None
        self.value = value

    def __call__(self, env: object = None) -> Tensor:
        """The present value, which later calls overwrite."""
        if self._robot is not None:
            self._robot.live  # noqa: B018 (reading it brings its buffers up to date)
        if self.fill is not None:
            self.fill()
        return self.value


class Picked(Buffer):
    """A term whose value is some columns of one of those buffers."""

    def __init__(self, env: "TaskEnv", source: Tensor, columns: Tensor) -> None:
        super().__init__(env, source[:, columns])
        self.fill = functools.partial(torch.index_select, source, 1, columns, out=self.value)


class PerEnv(Buffer):
    """A term that is a Warp kernel with a thread per env, which fills its argument `out`, (B,)."""

    def __init__(self, env: "TaskEnv", kernel: Any, **arguments: Any) -> None:
        launch = Launcher(kernel, env.device, **arguments)
        super().__init__(env, torch.empty(env.num_envs, dtype=launch.dtype_of("out"), device=env.device))
        launch.bind(out=self.value)
        self.fill = launch.prepared(env.num_envs)


def bound_term(bind: Callable[..., Buffer]) -> Callable[..., Tensor]:
    """Make a term `func(env, **params)` of a function that returns a `Buffer` or a `PerEnv`.

    An env calls that function once. Anyone else who calls the term gets a tensor of their own.
    """

    @functools.wraps(bind)
    def term(env: "TaskEnv", *args: Any, **params: Any) -> Tensor:
        value = bind(env, *args, **params)()
        return value.float() if value.dtype == torch.float64 else value.clone()

    term.bind_once = bind  # type: ignore[attr-defined]
    return term
