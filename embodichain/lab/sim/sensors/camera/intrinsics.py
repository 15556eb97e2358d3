"""Pinhole intrinsics as (fx, fy, cx, cy) and as camera matrices."""

from typing import Any

import torch
from torch import Tensor

from embodichain.utils.tensors import as_tensor, refuse_unless


def intrinsic_matrices(lenses: Tensor) -> Tensor:
    """(..., 4) as (..., 3, 3)."""
    fx, fy, cx, cy = lenses.unbind(-1)
    zero = torch.zeros_like(fx)
    return torch.stack([fx, zero, cx, zero, fy, cy, zero, zero, zero + 1], -1).unflatten(-1, (3, 3))


def checked_intrinsics(values: Any, device: torch.device) -> Tensor:
    """A caller's (..., 4) or (..., 3, 3) as (..., 4)."""
    given = lenses = as_tensor(values, device, torch.float32)
    if given.shape[-2:] == (3, 3):
        lenses = given.flatten(-2)[..., [0, 4, 2, 5]]
    if lenses.shape[-1:] != (4,):
        raise ValueError(f"intrinsics must have shape (4,), (3, 3), (N, 4) or (N, 3, 3), got {tuple(given.shape)}")
    refuse_unless(
        lenses.isfinite().all(-1) & (lenses[..., :2] > 0).all(-1),
        "intrinsics must be finite, with a positive fx and fy",
    )
    if given is not lenses and not torch.allclose(given, intrinsic_matrices(lenses), atol=1e-5):
        raise ValueError("intrinsics as a matrix must be [[fx, 0, cx], [0, fy, cy], [0, 0, 1]]")
    return lenses
