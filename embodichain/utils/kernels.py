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


_PLAIN_NUMBERS = {wp.int32: (int,), wp.int64: (int,), wp.float32: (int, float), wp.float64: (int, float)}
_torch_dtype = functools.cache(wp.dtype_to_torch)


def for_each_precision(kernel: Any) -> dict[torch.dtype, Any]:
    """A kernel over `wp.array2d[Any]`, by the dtype that an engine keeps its state in."""
    generic = [arg.label for arg in kernel.adj.args if getattr(arg.type, "dtype", None) is Any]
    return {
        wp.dtype_to_torch(real): wp.overload(kernel, dict.fromkeys(generic, wp.array2d[real]))
        for real in (wp.float32, wp.float64)
    }


class Launcher:
    """A recorded launch of one kernel. Arguments stay bound until a call passes another object for them."""

    def __init__(self, kernel: Any, device: torch.device, **arguments: Any) -> None:
        self._launch = wp.Launch(kernel, warp_device(device))
        self._device, self._is_cuda = device, device.type == "cuda"
        self._slots = {arg.label: (slot, arg.type) for slot, arg in enumerate(kernel.adj.args)}
        self._bound: dict[str, Any] = dict.fromkeys(self._slots)
        self._layouts: dict[str, dict[object, Any]] = {name: {} for name in self._slots}
        self._threads = 0
        self.bind(**arguments)

    def bind(self, **arguments: Any) -> None:
        """Set some arguments without launching."""
        for name, value in arguments.items():
            self._bind(name, value)

    def __call__(self, threads: int, **arguments: Any) -> None:
        if threads != self._threads:
            self._launch.set_dim(threads)
            self._threads = threads
        bound = self._bound
        for name, value in arguments.items():
            if value is not bound[name]:
                self._bind(name, value)
        if threads:
            self._launch.launch(wp.stream_from_torch(self._device) if self._is_cuda else None)

    def dtype_of(self, name: str) -> torch.dtype:
        """The torch dtype of an array argument."""
        return _torch_dtype(self._slots[name][1].dtype)

    def _bind(self, name: str, value: Any) -> None:
        slot, kind = self._slots[name]
        if isinstance(value, Tensor):
            # Describing a tensor to Warp is slow, and only its address and length differ between calls.
            shape, layouts = value.shape, self._layouts[name]
            layout = value.dtype, value.stride(), shape[1:], value.is_cuda
            if (array := layouts.get(layout)) is None:
                array = layouts[layout] = self._described(name, value)
            array.data, array.shape[0] = value.data_ptr(), shape[0]
            self._launch.set_param_at_index_from_ctype(slot, array)
        elif isinstance(value, Records):
            self._launch.set_param_at_index(slot, value.array)
        elif type(value) in _PLAIN_NUMBERS.get(kind, ()):
            self._launch.set_param_at_index_from_ctype(slot, value)
        elif isinstance(value, int | float | np.number | wp.vec2i | wp.array):
            self._launch.set_param_at_index(slot, value)
        else:
            raise ValueError(f"{name} must be a number or a tensor, got {value!r}")
        self._bound[name] = value

    def _described(self, name: str, tensor: Tensor) -> Any:
        kind = self._slots[name][1]
        array = wp.from_torch(tensor.detach(), kind.dtype, return_ctype=True)
        if array.ndim != kind.ndim or tensor.device.type != self._device.type:
            raise ValueError(f"{name} must be a {kind} on {self._device}, got {tuple(tensor.shape)} on {tensor.device}")
        return type(array).from_buffer_copy(array)  # Without its reference to the tensor.


class Launchers(dict[Any, Launcher]):
    """A `Launcher` for each kernel, made on first use."""

    def __init__(self, device: torch.device) -> None:
        self._device = device

    def __missing__(self, kernel: Any) -> Launcher:
        return self.setdefault(kernel, Launcher(kernel, self._device))


class Records:
    """A zeroed array of a Warp struct, which kernels take whole and torch reads field by field."""

    def __init__(self, struct: Any, shape: tuple[int, ...], device: torch.device) -> None:
        self.dtype = np.dtype(struct.numpy_dtype())
        with torch.inference_mode(False):
            self.bytes = torch.zeros((*shape, self.dtype.itemsize), dtype=torch.uint8, device=device)
            self._fields = {name: self._view(name) for name in self.dtype.names or ()}
        self.array = wp.array(ptr=self.bytes.data_ptr(), dtype=struct, shape=shape, device=warp_device(device))

    def __getitem__(self, name: str) -> Tensor:
        """A live view of one field."""
        return self._fields[name]

    def _view(self, name: str) -> Tensor:
        assert self.dtype.fields is not None
        field, offset, *_ = self.dtype.fields[name]
        view = self.bytes[..., offset : offset + field.itemsize].view(getattr(torch, field.base.name))
        return view if field.shape else view[..., 0]
