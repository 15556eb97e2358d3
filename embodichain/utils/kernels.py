"""Running Warp kernels on torch tensors with as little Python in between as possible."""

import ctypes
import functools
import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Protocol

import numpy as np
import torch
import warp as wp
from torch import Tensor

from embodichain.utils.files import replace_read_only_cache

replace_read_only_cache()  # Before Numba or Warp looks for it.


@functools.cache
def warp_device(device: torch.device) -> Any:
    """Warp's handle for a torch device. The first call starts Warp."""
    if wp.config.log_level == wp.LOG_INFO:  # Its default prints a banner, and a line for each module.
        wp.config.log_level = wp.LOG_WARNING
    wp.init()
    return wp.device_from_torch(device)


def torch_stream(device: torch.device) -> Any:
    """Warp's handle for the stream that torch now works on; None for the CPU."""
    return _warp_stream(torch.cuda.current_stream(device)) if device.type == "cuda" else None


_warp_stream = functools.cache(wp.stream_from_torch)
_IS_CAPTURING = ContextVar("is_capturing", default=False)


@contextmanager
def capturing() -> Iterator[None]:
    """Make each `Launcher` go through Warp's own launch, which is the one that a graph records."""
    token = _IS_CAPTURING.set(True)
    try:
        yield
    finally:
        _IS_CAPTURING.reset(token)


PART = np.dtype([(name, np.intp) for name in ("function", "bounds", "arguments", "own_arguments", "rest_bytes")])
"""One thread's part of a launch, which is the call `function(bounds, own_arguments)`, or nothing if `function` is 0.

`own_arguments` start with the part's `first_thread`. The thread copies the rest from the launch's `arguments`.
"""


class ThreadPool(Protocol):
    """What `spread_over` needs. `physics.kernel_threads` has one."""

    size: int

    def run(self, launches: list[int]) -> None:
        """Have each thread run its part of each launch in turn. A launch is the address of `size` `PART` records."""


_POOL: ContextVar[ThreadPool | None] = ContextVar("pool", default=None)


@contextmanager
def spread_over(pool: ThreadPool | None) -> Iterator[None]:
    """On a CPU, divide large launches among a pool's threads, if their kernels have the argument `first_thread`."""
    token = _POOL.set(pool if pool and pool.size > 1 else None)
    try:
        yield
    finally:
        _POOL.reset(token)


_PUT_OFF: ContextVar[list["_Division"] | None] = ContextVar("put_off", default=None)


@contextmanager
def in_one_pass() -> Iterator[None]:
    """Wake the pool once for all the launches of a block, as waking it can take longer than a kernel does.

    Launches may run as late as the block's end, so only later launches may use their results, and thread i only
    those of thread i. A `Launcher` may be called once.
    """
    token = _PUT_OFF.set([])
    try:
        yield
        _run_put_off()
    finally:
        _PUT_OFF.reset(token)


def _run_put_off() -> None:
    if (launches := _PUT_OFF.get()) and (pool := _POOL.get()):
        pool.run([launch.address for launch in launches])
        launches.clear()


def struct_of(struct: Any, **fields: Any) -> Any:
    """A Warp struct whose arrays may be given as tensors or `Records`, which it keeps alive."""
    filled = struct()
    for name, value in fields.items():
        setattr(filled, name, _for_warp(value, struct.vars[name].type))
    return filled


def borrowed(tensor: Tensor, kind: Any) -> Any:
    """A Warp array of the type `kind`, for a caller who keeps the tensor alive. It is quick for memory seen before."""
    return _array_at(
        tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype, tensor.device, kind.dtype, kind.ndim
    )


@functools.lru_cache(256)
def _array_at(
    address: int,
    shape: torch.Size,
    steps: tuple[int, ...],
    scalar: torch.dtype,
    device: torch.device,
    dtype: Any,
    ndim: int,
) -> Any:
    if math.prod(shape[ndim:]) * scalar.itemsize != wp.types.type_size_in_bytes(dtype):
        raise ValueError(f"a {scalar} tensor of shape {tuple(shape)} is no {ndim}D array of {dtype.__name__}")
    strides = tuple(step * scalar.itemsize for step in steps[:ndim])
    return wp.array(ptr=address, dtype=dtype, shape=tuple(shape[:ndim]), strides=strides, device=warp_device(device))


def _for_warp(value: Any, kind: Any) -> Any:
    if isinstance(value, Tensor):
        return wp.from_torch(value.detach(), kind.dtype)
    return value.array if isinstance(value, Records) else value


_PLAIN_NUMBERS = {
    wp.bool: (bool,),
    wp.int32: (int,),
    wp.int64: (int,),
    wp.float32: (int, float),
    wp.float64: (int, float),
}


def for_each_precision(kernel: Any) -> dict[torch.dtype, Any]:
    """A kernel over `wp.array2d[Any]`, by the dtype that an engine keeps its state in."""
    generic = [arg.label for arg in kernel.adj.args if getattr(arg.type, "dtype", None) is Any]
    return {
        wp.dtype_to_torch(real): wp.overload(kernel, dict.fromkeys(generic, wp.array2d[real]))
        for real in (wp.float32, wp.float64)
    }


class Launcher:
    """A recorded launch of one kernel. Arguments stay bound until a call passes them again.

    On the CPU a kernel is a C function of its bounds and a struct of its arguments. Warp packs that
    struct anew for each launch, which costs more than most of our kernels do, so it is kept here.

    A kernel whose threads write to separate places can use several cores, inside `spread_over`. Its first argument is
    `first_thread: int`, which the launcher supplies, and it adds that to `wp.tid()`.
    """

    def __init__(self, kernel: Any, device: torch.device, *, divides_from: Any = 2048, **arguments: Any) -> None:
        """`divides_from` is the least number of threads that is worth the 0.1 ms that waking other cores takes."""
        self._launch = wp.Launch(kernel, warp_device(device))
        self._device = device
        self._kinds = {arg.label: arg.type for arg in kernel.adj.args}
        self._packed = _ctypes_struct(tuple(zip(self._kinds, map(type, self._launch.params[1:]), strict=True)))()
        self._packed_pointer = ctypes.byref(self._packed)
        self._function = self._launch.hooks.forward if device.type == "cpu" else None
        self._bounds: dict[int, Any] = {}
        self._bound: dict[str, Any] = dict.fromkeys(self._kinds)
        self._layouts: dict[str, tuple[object, Any, Any]] = dict.fromkeys(self._kinds, (None, None, None))
        self._divides_from = divides_from if next(iter(self._kinds), None) == "first_thread" else math.inf
        self._division: _Division | None = None
        self.bind(**arguments, **{"first_thread": 0} if "first_thread" in self._kinds else {})

    def bind(self, **arguments: Any) -> None:
        """Set some arguments without launching."""
        for name, value in arguments.items():
            if value is self._bound[name]:
                kind = type(value)
                if kind in _UNCHANGING or (kind is Tensor and value.data_ptr() == self._layouts[name][1].data):
                    continue
            if isinstance(value, Tensor):
                # Describing a tensor to Warp is slow, and only its address and length differ between calls.
                shape = value.shape
                layout = value.dtype, value.stride(), shape[-1] if len(shape) == 2 else shape[1:], value.is_cpu
                if layout != self._layouts[name][0]:
                    self._describe(name, value, layout)
                _, array, extents = self._layouts[name]
                array.data, extents[0] = value.data_ptr(), shape[0]
            elif type(value) in _PLAIN_NUMBERS.get(self._kinds[name], ()):
                setattr(self._packed, name, value)
            else:
                self._pack(name, value.array if isinstance(value, Records) else value)
            self._bound[name] = value

    def swap(self, name: str, tensor: Tensor) -> Tensor:
        """`bind`, unchecked, for a tensor with the shape, strides and dtype of the one that was bound. Returns it."""
        self._bound[name], self._layouts[name][1].data = tensor, tensor.data_ptr()
        return tensor

    def __call__(self, threads: int, **arguments: Any) -> None:
        if arguments:
            self.bind(**arguments)
        if not threads:
            return
        if _IS_CAPTURING.get():
            inputs = [_for_warp(value, self._kinds[name]) for name, value in self._bound.items()]
            return wp.launch(self._launch.kernel, threads, inputs, device=self._launch.device)
        if self._function is None:
            return self._launch_through_warp(threads)
        put_off = _PUT_OFF.get()
        if threads >= self._divides_from and (pool := _POOL.get()):
            division = self._divided(threads, pool.size)
            if put_off is None:
                return pool.run([division.address])
            if put_off and put_off[0].key != division.key:
                _run_put_off()
            return put_off.append(division)
        if put_off:
            _run_put_off()
        self._function(self._bounds.get(threads) or self._new_bounds(threads), self._packed_pointer)

    def _divided(self, threads: int, parts: int) -> "_Division":
        if self._division is None or self._division.key != (threads, parts):
            self._division = _Division(self._launch, self._packed, threads, parts)
        return self._division

    def _new_bounds(self, threads: int) -> Any:
        self._launch.set_dim(threads)
        return self._bounds.setdefault(threads, ctypes.byref(self._launch.bounds))

    def _launch_through_warp(self, threads: int) -> None:
        self._launch.set_dim(threads)
        self._launch.set_params_from_ctypes([getattr(self._packed, name) for name in self._kinds])
        self._launch.launch(torch_stream(self._device))

    def _describe(self, name: str, tensor: Tensor, layout: object) -> None:
        kind = self._kinds[name]
        array = wp.from_torch(tensor.detach(), kind.dtype, return_ctype=True)
        if array.ndim != kind.ndim or tensor.device.type != self._device.type:
            raise ValueError(f"{name} must be a {kind} on {self._device}, got {tuple(tensor.shape)} on {tensor.device}")
        setattr(self._packed, name, array)
        packed = getattr(self._packed, name)
        self._layouts[name] = layout, packed, packed.shape

    def _pack(self, name: str, value: Any) -> None:
        if value is None or isinstance(value, str | list | tuple | dict):
            raise ValueError(f"{name} must be a number or a tensor, got {value!r}")
        self._launch.set_param_by_name(name, value)
        setattr(self._packed, name, self._launch.params[1 + list(self._kinds).index(name)])
        self._layouts[name] = None, None, None


class _Division:
    """A launch cut into parts, each with its own bounds and its own copy of the arguments."""

    def __init__(self, launch: Any, packed: Any, threads: int, parts: int) -> None:
        self.key, self._packed = (threads, parts), packed
        ends = np.arange(parts + 1) * threads // parts
        self._copies = np.empty((parts, ctypes.sizeof(packed) // 4), np.int32)
        self._table, self._bounds = np.zeros(parts, PART), []
        function = ctypes.cast(launch.hooks.forward, ctypes.c_void_p).value
        self._copies[:, 0] = ends[:-1]
        for part in np.flatnonzero(np.diff(ends)):
            launch.set_dim(int(ends[part + 1] - ends[part]))
            self._bounds.append(launch.bounds)
            addresses = ctypes.addressof(launch.bounds), ctypes.addressof(packed), self._copies[part].ctypes.data
            self._table[part] = function, *addresses, self._copies[part, 1:].nbytes
        self.address: int = self._table.ctypes.data


@functools.cache
def _ctypes_struct(fields: tuple[tuple[str, type], ...]) -> type[ctypes.Structure]:
    return type("Arguments", (ctypes.Structure,), {"_fields_": fields})


class Launchers(dict[Any, Launcher]):
    """A `Launcher` for each kernel, made on first use."""

    def __init__(self, device: torch.device) -> None:
        self._device = device

    def __missing__(self, kernel: Any) -> Launcher:
        return self.setdefault(kernel, Launcher(kernel, self._device))


_ONE_PARSE_AT_A_TIME = threading.Lock()


@functools.cache
def record_dtype(struct: Any) -> np.dtype:
    """A Warp struct's layout. Numpy reads it with `ast.parse`, which early Python 3.11 cannot run on two threads."""
    with _ONE_PARSE_AT_A_TIME:
        return np.dtype(struct.numpy_dtype())


class Records:
    """A zeroed array of a Warp struct, which kernels take whole and torch reads field by field."""

    def __init__(self, struct: Any, shape: tuple[int, ...], device: torch.device) -> None:
        self.dtype = record_dtype(struct)
        with torch.inference_mode(False):
            self.bytes = torch.zeros((*shape, self.dtype.itemsize), dtype=torch.uint8, device=device)
            self._fields = {name: self._view(name) for name in self.dtype.names or ()}
        self.array = wp.array(ptr=self.bytes.data_ptr(), dtype=struct, shape=shape, device=warp_device(device))
        self.array.memory = self.bytes

    def __getitem__(self, name: str) -> Tensor:
        """A live view of one field."""
        return self._fields[name]

    def _view(self, name: str) -> Tensor:
        assert self.dtype.fields is not None
        field, offset, *_ = self.dtype.fields[name]
        view = self.bytes[..., offset : offset + field.itemsize].view(getattr(torch, field.base.name))
        return view if field.shape else view[..., 0]


_UNCHANGING = frozenset({bool, int, float, Records})
