"""Running Warp kernels on torch tensors with as little Python in between as possible."""

import functools
from typing import Any

import numpy as np
import torch
import warp as wp
from torch import Tensor


@functools.cache
def warp_device(device: torch.device) -> Any:
    """Warp's handle for a torch device. The first call starts Warp."""
    if wp.config.log_level == wp.LOG_INFO:  # Its default prints a banner, and a line for each module.
        wp.config.log_level = wp.LOG_WARNING
    wp.init()
    return wp.device_from_torch(device)


class Launcher:
    """A recorded launch of one kernel. A call repacks only the arguments that are new objects."""

    def __init__(self, kernel: Any, device: torch.device) -> None:
        self._launch = wp.Launch(kernel, warp_device(device))
        self._device = device
        self._slots = {arg.label: (slot, arg.type) for slot, arg in enumerate(kernel.adj.args)}
        self._bound: dict[str, Any] = {}
        self._threads = 0

    def __call__(self, threads: int, **arguments: Any) -> None:
        if threads != self._threads:
            self._launch.set_dim(threads)
            self._threads = threads
        for name, value in arguments.items():
            if value is not self._bound.get(name):
                self._bind(name, value)
        self._launch.launch(wp.stream_from_torch(self._device) if self._device.type == "cuda" else None)

    def _bind(self, name: str, value: Any) -> None:
        slot, kind = self._slots[name]
        if isinstance(value, Tensor):
            self._launch.set_param_at_index_from_ctype(
                slot, wp.from_torch(value, kind.dtype, return_ctype=True)
            )
        else:
            self._launch.set_param_at_index(slot, value.array if isinstance(value, Records) else value)
        self._bound[name] = value


class Records:
    """A zeroed array of a Warp struct, which kernels take whole and torch reads field by field."""

    def __init__(self, struct: Any, shape: tuple[int, ...], device: torch.device) -> None:
        self.dtype = np.dtype(struct.numpy_dtype())
        with torch.inference_mode(False):
            self.bytes = torch.zeros((*shape, self.dtype.itemsize), dtype=torch.uint8, device=device)
            self._fields = {name: self._view(name) for name in self.dtype.names or ()}
        self.array = wp.array(
            ptr=self.bytes.data_ptr(), dtype=struct, shape=shape, device=warp_device(device)
        )

    def __getitem__(self, name: str) -> Tensor:
        """A live view of one field."""
        return self._fields[name]

    def _view(self, name: str) -> Tensor:
        assert self.dtype.fields is not None
        field, offset, *_ = self.dtype.fields[name]
        view = self.bytes[..., offset : offset + field.itemsize].view(getattr(torch, field.base.name))
        return view if field.shape else view[..., 0]
