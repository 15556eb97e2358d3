"""Large buffers: whether they fit, and getting them cheaply."""

import numpy as np
import psutil
import torch
from torch import Tensor


def check_fits(size: int, what: str, device: torch.device | None = None) -> None:
    """Raise if `size` bytes are more than the machine, or a GPU, has free."""
    if device is not None and device.type == "cuda":
        free = (
            torch.cuda.mem_get_info(device)[0]
            + torch.cuda.memory_reserved(device)
            - torch.cuda.memory_allocated(device)
        )
    else:
        free = psutil.virtual_memory().available
    if size > free:
        raise ValueError(f"{what} needs {size / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB are free")


def is_host(device: torch.device) -> bool:
    """Whether numpy can make the device's buffers."""
    return device.type == "cpu"


def on_host(flags: list[Tensor]) -> list[np.ndarray]:
    """Tensors of one shape as arrays: views on the CPU, and from a GPU in a single transfer."""
    return [x.numpy() for x in flags] if is_host(flags[0].device) else list(torch.stack(flags).numpy(force=True))


def large_zeros(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Zeros that on the CPU take no memory or time until they are written, and then come in huge pages."""
    if not is_host(device):
        return torch.zeros(shape, dtype=dtype, device=device)
    return torch.from_numpy(np.zeros(shape, str(dtype).removeprefix("torch.")))


def large_empty(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """As `large_zeros`, for a buffer that is about to be filled."""
    if not is_host(device):
        return torch.empty(shape, dtype=dtype, device=device)
    return torch.from_numpy(np.empty(shape, str(dtype).removeprefix("torch.")))


def large_copy(tensor: Tensor) -> Tensor:
    """A clone. On the CPU numpy makes it: in huge pages, and without waking torch's threads."""
    if is_host(tensor.device) and tensor.nbytes > 2**16 and not tensor.requires_grad:
        return torch.from_numpy(tensor.numpy().copy())
    return tensor.clone()
