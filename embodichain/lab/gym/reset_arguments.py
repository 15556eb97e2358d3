"""Checking what a caller gives to `TaskEnv.reset`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from embodichain.utils.names import unknown
from embodichain.utils.tensors import all_ids, as_tensor, listed_ids

Seeds = int | Sequence[int | None] | None


def selected_envs(options: Mapping[str, Any], num_envs: int, device: torch.device) -> Tensor:
    """The ids of the envs in `options["reset_mask"]`, or of all."""
    for key in options.keys() - {"reset_mask"}:
        raise ValueError(unknown("reset option", key, ["reset_mask"]))
    if "reset_mask" not in options:
        return all_ids(num_envs, device)
    mask = as_tensor(options["reset_mask"], device)
    if mask.dtype != torch.bool:
        raise ValueError(f"reset_mask must be boolean, got {mask.dtype}")
    return listed_ids(mask, num_envs, device, "reset_mask")


def seed_list(seed: Seeds, num_envs: int) -> list[int | None]:
    """A seed, or None, for each env."""
    given: Any = seed.tolist() if isinstance(seed, np.ndarray | np.integer | Tensor) else seed
    if given is None or isinstance(given, int):
        given = [None] * num_envs if given is None else range(given, given + num_envs)
    is_list = isinstance(given, Sequence) and len(given) == num_envs
    if not is_list or not all(x is None or (isinstance(x, int | np.integer) and x >= 0) for x in given):
        raise ValueError(f"seed must be a whole number from 0 up, or a list of {num_envs} of them; got {seed!r:.80}")
    return [None if x is None else int(x) for x in given]
