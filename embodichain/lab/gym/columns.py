"""The values of several terms side by side, as kernels read them, without joining them first."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, cast

import numpy as np
import torch
import warp as wp
from torch import Tensor

from embodichain.lab.gym.bound_terms import Buffer
from embodichain.lab.gym.term import Term
from embodichain.utils.kernels import warp_device
from embodichain.utils.memory import is_host

if TYPE_CHECKING:
    from embodichain.lab.gym.task_env import TaskEnv


@wp.struct
class Columns:
    """One term's values (B, width), with what they are multiplied by, and the half-width of their noise."""

    values: wp.array2d[float]
    scale: float
    noise: float


class TermValues:
    """A `buffer` (B, width) for a term's value, and a `fill` if that takes work. A bound term brings its own."""

    def __init__(self, term: Term, flat: bool, dtype: torch.dtype = torch.float32) -> None:
        self._call = term.call
        value = term.checked_value(flat)
        if dtype == torch.bool != value.dtype:
            raise ValueError(f"the term must return booleans, got {value.dtype}")
        self._is_own = not (isinstance(term.call, Buffer) and value.dtype == dtype and value.ndim <= 2)
        self._shaped = value.new_zeros(value.shape, dtype=dtype) if self._is_own else value
        self.buffer: Tensor = self._shaped.view(len(value), -1)
        self.fill = self._copy_value if self._is_own else cast(Buffer, term.call).fill
        if self._is_own and type(term.call) is Buffer and is_host(value.device):  # Numpy converts sooner.
            self.fill = partial(np.copyto, self._shaped.numpy(), value.numpy())

    def _copy_value(self) -> None:
        value = self._call()
        self._shaped.copy_(value.detach() if value.requires_grad else value)


def refresher(env: "TaskEnv", terms: Iterable[TermValues]) -> Callable[[], None]:
    """A function that brings every term's buffer up to date."""
    robot, fills = env.robot if env.cfg.robot else None, [term.fill for term in terms if term.fill is not None]

    def refresh() -> None:
        if robot is not None:
            robot.live  # noqa: B018 (reading it brings its buffers up to date)
        for fill in fills:
            fill()

    return refresh


def table_of(entries: Sequence[tuple[TermValues, float, float]], device: torch.device) -> wp.array:
    """An array of `Columns` for (values, scale, noise) entries, which must outlive it."""
    rows = []
    for values, scale, noise in entries:
        rows.append(row := Columns())
        row.values, row.scale, row.noise = wp.from_torch(values.buffer), scale, noise
    return wp.array(rows, dtype=Columns, device=warp_device(device))
