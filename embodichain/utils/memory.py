"""Large buffers: whether they fit, and getting them cheaply."""

import numpy as np
import psutil
import torch
from torch import Tensor


def check_fits(size: int, what: str) -> None:
    """Raise if `size` bytes are more than the machine has free."""
    if size > (free := psutil.virtual_memory().available):
        raise ValueError(f"{what} needs {size / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB are free")


def large_zeros(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Zeros that on the CPU take no memory or time until they are written, and then come in huge pages."""
    if device.type != "cpu":
        return torch.zeros(shape, dtype=dtype, device=device)
    return torch.from_numpy(np.zeros(shape, str(dtype).removeprefix("torch.")))


def large_copy(tensor: Tensor) -> Tensor:
    """A clone. On the CPU numpy makes it: in huge pages, and without waking torch's threads."""
    if tensor.is_cpu and tensor.nbytes > 2**16 and not tensor.requires_grad:
        return torch.from_numpy(tensor.numpy().copy())
    return tensor.clone()
