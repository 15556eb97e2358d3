"""This process's place among those that `torchrun` started. Without `torchrun` it is the only one."""

import os
from collections.abc import Callable
from typing import Any, Self, TypeVar

import numpy as np
import torch
import torch.distributed as dist

from embodichain.utils.cores import usable_cores

T = TypeVar("T")


def derived_seed(*numbers: int) -> int:
    """A seed so far from those of other `numbers` that adding an env's index to it meets none of theirs."""
    return int(np.random.SeedSequence([len(numbers), *numbers]).generate_state(1, np.uint64)[0] >> 2)


class Ranks:
    """Inside a `with` block the ranks are joined: by gloo for tensors on the CPU, and NCCL for those on a GPU."""

    def __init__(self) -> None:
        self.rank, self.size = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
        self._local_rank, neighbours = int(os.environ.get("LOCAL_RANK", 0)), int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        self.cores = max(1, len(range(self._local_rank, usable_cores(), neighbours)))
        """This rank's share of its machine's cores."""

    def __enter__(self) -> Self:
        if self.size > 1:
            dist.init_process_group("cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo")
        return self

    def __exit__(self, *error: object) -> None:
        if self.size > 1:
            dist.destroy_process_group()

    def own_device(self, device: str) -> str:
        """`device`, with "cuda" narrowed to this rank's GPU."""
        if device != "cuda" or self.size == 1:
            return device
        if self._local_rank < torch.cuda.device_count():  # Or the simulation will say that there is no such GPU.
            torch.cuda.set_device(self._local_rank)
        return f"cuda:{self._local_rank}"

    def from_first(self, compute: Callable[[], T]) -> T:
        """Run `compute` on rank 0 alone. Every rank gets its result, or its complaint about the user's input."""
        if self.size == 1:
            return compute()
        parcel: list[Any] = [None, None]
        try:
            parcel[0] = compute() if self.rank == 0 else None
        except (ValueError, OSError) as error:
            parcel[1] = str(error)
        dist.broadcast_object_list(parcel, src=0, device=torch.device("cpu"))
        if parcel[1] is not None:
            raise ValueError(parcel[1])
        return parcel[0]

    def summed(self, values: dict[str, float]) -> dict[str, float]:
        """Each value's sum over the ranks, which all give the same keys."""
        if self.size == 1:
            return values
        totals = torch.tensor(list(values.values()), dtype=torch.float64)
        dist.all_reduce(totals)
        return dict(zip(values, totals.tolist(), strict=True))
