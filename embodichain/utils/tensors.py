"""Checking the ids and values that callers pass, and indexing batches with them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from torch import Tensor

Ids = Sequence[int] | np.ndarray | Tensor | None
"""A list, an integer tensor or a boolean mask, in any order and on any device. None selects all."""

Index = Tensor | slice
"""Ids after checking. Runs of ids are slices, which torch indexes several times faster."""

ALL = slice(None)

_HOST = torch.device("cpu")
_SKIPS_CHECKS = ContextVar("skips_checks", default=False)


def upload(values: Any, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """The host's numbers as a new tensor, without waiting for a GPU to finish its work."""
    tensor = torch.from_numpy(np.array(values, order="C"))
    return tensor if tensor.dtype is dtype and device == _HOST else tensor.to(device, dtype, non_blocking=True)


class CheckedIds(Tensor):
    """Ids (N,) int64 that come with a copy on the host, so that they are never checked again or read back from a GPU.

    What is computed from them is a plain tensor.
    """

    host: np.ndarray
    limit: int
    """The number of rows that they were checked against."""

    __torch_function__ = torch.nn.Parameter.__torch_function__


def known_ids(ids: np.ndarray, size: int, device: torch.device) -> Tensor:
    """Trusted int64 ids into `size` rows, as `CheckedIds`."""
    checked = torch.from_numpy(ids).to(device, non_blocking=True).as_subclass(CheckedIds)
    checked.host, checked.limit = ids, size
    return checked


def all_ids(size: int, device: torch.device) -> Tensor:
    """`known_ids` of every row."""
    return known_ids(np.arange(size), size, device)


def host_rows(index: Index) -> Any:
    """An index for numpy arrays."""
    if isinstance(index, slice):
        return index
    return index.host if isinstance(index, CheckedIds) else index.numpy(force=True)


@contextmanager
def values_unchecked() -> Iterator[None]:
    """Skip `refuse_unless`, which would make the host wait for a GPU."""
    token = _SKIPS_CHECKS.set(True)
    try:
        yield
    finally:
        _SKIPS_CHECKS.reset(token)


def without_autograd() -> Any:
    """A context that makes small torch calls as cheap as `inference_mode` does, and leaves their results ordinary."""
    return torch._C._AutoDispatchBelowADInplaceOrView()


def refuse_unless(holds: Tensor, message: str) -> None:
    """Raise a ValueError unless every entry is true."""
    if checks_values() and not holds.all():
        raise ValueError(message)


def checks_values() -> bool:
    """False inside `values_unchecked`."""
    return not _SKIPS_CHECKS.get()


def checked_ids(ids: Ids | slice, size: int, device: torch.device, name: str = "env_ids") -> Index:
    """`ids` as an index into `size` rows, in the caller's order."""
    if ids is None or isinstance(ids, slice):
        return ids or ALL
    if isinstance(ids, CheckedIds) and ids.limit == size and ids.device == device:
        return ids
    if isinstance(ids, Tensor) and ids.dtype is torch.uint8:
        raise ValueError(f"{name} of uint8 could be ids or a mask: pass .long() or .bool()")
    array = ids.numpy(force=True) if isinstance(ids, Tensor) else np.array(ids)
    if array.dtype == bool:
        if array.shape != (size,):
            raise ValueError(f"{name} as a mask must have shape ({size},), got {array.shape}")
        array = np.flatnonzero(array)
    elif array.ndim > 1 or (array.size and array.dtype.kind not in "iu"):
        raise ValueError(f"{name} must be a flat list of integers or a mask, got {array.dtype} {array.shape}")
    array = array.astype(np.int64).reshape(-1)
    # As unsigned numbers negative ids are huge, so one pass finds both kinds of stray.
    if array.size and array.view(np.uint64).max() >= size:
        stray = array[(array < 0) | (array >= size)][0]
        raise IndexError(f"{name} must be from 0 to {size - 1}, got {stray}")
    return known_ids(array, size, device)


def listed_ids(ids: Ids, size: int, device: torch.device, name: str = "env_ids") -> Tensor:
    """`checked_ids`, but always as a tensor."""
    index = checked_ids(ids, size, device, name)
    return known_ids(np.arange(size)[index], size, device) if isinstance(index, slice) else index


def as_index(ids: Sequence[int] | np.ndarray, device: torch.device) -> Index:
    """Trusted ids as an index."""
    ids = [int(i) for i in ids]
    if ids and ids == list(range(ids[0], ids[0] + len(ids))):
        return slice(ids[0], ids[0] + len(ids))
    with torch.inference_mode(False):
        return upload(ids, device, torch.int64)


def count(index: Index, size: int) -> int:
    """How many of `size` rows an index selects."""
    return len(range(size)[index]) if isinstance(index, slice) else index.shape[0]


def as_tensor(values: Any, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """Tensors, arrays or lists as a tensor without gradients. It may share the caller's memory."""
    if not isinstance(values, Tensor):
        return upload(values, device, dtype)
    if values.requires_grad:
        values = values.detach()
    return values if values.dtype is dtype and values.device == device else values.to(device, dtype)


def checked_values(name: str, values: Any, shape: tuple[int, ...], like: Tensor) -> Tensor:
    """`values` in `shape`, with the dtype and device of `like`. One env's worth, or a number, serves all."""
    tensor = as_tensor(values, like.device, like.dtype)
    if tensor.shape == shape:
        return tensor
    if tensor.shape not in ((), shape[1:], (1, *shape[1:])):
        raise ValueError(f"{name} must have shape {shape} or {shape[1:]}, got {tuple(tensor.shape)}")
    return tensor.expand(shape)


def take(batch: Tensor, columns: Index) -> Tensor:
    """A float32 copy of `batch[:, columns]`."""
    if isinstance(columns, slice):
        return batch[:, columns].to(torch.float32, copy=True)
    return batch.index_select(1, columns).float()


def put(batch: Tensor, rows: Index, columns: Index, values: Tensor) -> None:
    """Write `values`, (rows, columns, ...), into that block of `batch`."""
    if isinstance(rows, slice):
        batch[rows, columns] = values
    elif isinstance(columns, slice):
        batch[:, columns].index_copy_(0, rows, values)
    else:
        batch[rows[:, None], columns] = values


def fill(batch: Tensor, rows: Index, value: int = 0) -> None:
    """Overwrite some rows in place."""
    if isinstance(rows, slice):
        (batch if rows is ALL else batch[rows]).fill_(value)
    else:
        batch.index_fill_(0, rows, value)
