"""Two CUDA devices that are not there. Their tensors live on the CPU, and obey a GPU's rules."""

import contextlib
import traceback
from types import SimpleNamespace

import pytest
import torch
import warp as wp
from torch import Tensor
from torch.overrides import TorchFunctionMode

HOST = torch.device("cpu")
READS = {"item", "tolist", "nonzero", "unique", "masked_select", "equal", "allclose", "argwhere"}
READS |= {"__bool__", "__int__", "__float__", "__index__", "__format__", "__contains__"}
UPLOADS = {"tensor", "as_tensor", "new_tensor", "asarray"}
MAY_MIX = {"copy_", "__set__", "expand_as", "view_as", "reshape_as", "_has_compatible_shallow_copy_type"}


def tensors_in(value):
    if isinstance(value, Tensor):
        return [value]
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, tuple | list) else ()
    return [tensor for part in parts for tensor in tensors_in(part)]


def device_of(tensor):
    return getattr(tensor.untyped_storage(), "gpu", HOST)


def caller():
    frames = [x for x in traceback.extract_stack() if "site-packages" not in x.filename and x.filename != __file__]
    return f"{frames[-1].name} at line {frames[-1].lineno}"


class StandInGpu(TorchFunctionMode):
    """Within it, `device="cuda"` works, with Warp's kernels on the CPU. It raises where a GPU would go wrong: for numpy
    on a GPU's tensor, for a mix of devices, and for any work of torch's while a graph is captured.

    Attributes:
        waits: The calls for which the host would have waited.
        host_arrays: The calls that gave Warp a tensor of the host.
        capture_streams: Torch's stream at each capture.
    """

    def __init__(self, device="cuda:0"):
        """`device` is where Warp's arrays count as being."""
        super().__init__()
        self.device, self.current = torch.device(device), 0
        self.waits, self.host_arrays, self.capture_streams = [], [], []
        self.default_stream = self.stream = SimpleNamespace(synchronize=lambda: self.wait("synchronize"))
        self.is_capturing, self.patches = False, pytest.MonkeyPatch()

    def __enter__(self):
        wp.init()
        cuda = {
            "is_available": lambda: True,
            "is_current_stream_capturing": lambda: self.is_capturing,
            "device_count": lambda: 2,
            "current_device": lambda: self.current,
            "set_device": lambda index: setattr(self, "current", index),
            "mem_get_info": lambda device: (2**34, 2**34),
            "memory_reserved": lambda device: 0,
            "memory_allocated": lambda device: 0,
            "synchronize": lambda device=None: self.wait("synchronize"),
            "Stream": lambda device: SimpleNamespace(device=device),
            "stream": self.on_stream,
            "current_stream": lambda device=None: self.stream,
            "default_stream": lambda device=None: self.default_stream,
        }
        plain = SimpleNamespace(
            **{x: getattr(wp, x) for x in ("to_torch", "from_torch", "capture_begin", "capture_end")}
        )

        def to_torch(array):
            tensor = plain.to_torch(array)
            tensor.untyped_storage().gpu = self.device
            return tensor

        def from_torch(tensor, *arguments, **options):
            if device_of(tensor) != self.device:
                self.host_arrays.append(caller())
            return plain.from_torch(tensor, *arguments, **options)

        def capture_begin(**options):
            self.capture_streams.append(self.stream)
            self.is_capturing = True
            plain.capture_begin(**options)

        def capture_end(**options):
            self.is_capturing = False
            return plain.capture_end(**options)

        for name, function in cuda.items():
            self.patches.setattr(torch.cuda, name, function)
        for function in (to_torch, from_torch, capture_begin, capture_end):
            self.patches.setattr(wp, function.__name__, function)
        self.patches.setattr(wp, "get_cuda_devices", lambda: [SimpleNamespace(arch=90, name="stand-in")] * 2)
        for module in (wp, wp._src.torch):
            self.patches.setattr(module, "device_from_torch", lambda device: wp.get_device("cpu"))
        self.patches.setattr("embodichain.utils.kernels._warp_stream", lambda stream: None)
        return super().__enter__()

    def __exit__(self, *error):
        self.patches.undo()
        return super().__exit__(*error)

    @contextlib.contextmanager
    def on_stream(self, stream):
        before, self.stream = self.stream, stream
        try:
            yield
        finally:
            self.stream = before

    def wait(self, name):
        if self.is_capturing:
            raise RuntimeError(f"{name} waits for the device during a capture")
        self.waits.append(f"{name} in {caller()}")

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs = func.__name__, kwargs or {}
        if name == "__get__" and (field := getattr(func.__self__, "__name__", "")) in ("device", "is_cuda", "is_cpu"):
            device = device_of(args[0])
            return device if field == "device" else device.type == field[3:]
        if name in ("to", "cpu", "cuda", "type_as"):
            return self.moved(name, *args, **kwargs)
        inputs = tensors_in((args, kwargs))
        gpus = {device_of(tensor) for tensor in inputs} - {HOST}
        if name != "_parse_to" and kwargs.get("device") is not None:
            target, kwargs = self.numbered(kwargs["device"]), kwargs | {"device": HOST}
        else:
            target = next(iter(gpus), HOST)
        if not gpus and target == HOST:
            return func(*args, **kwargs)
        if name in ("numpy", "__array__"):
            if not kwargs.get("force"):
                raise TypeError(f"can't convert {target} device type tensor to numpy")
            self.wait(name)
            return func(*args, **kwargs).copy()
        self.check_mix(name, args, inputs, gpus)
        is_upload = name in UPLOADS and not (isinstance(args[-1], Tensor) and gpus == {target})
        if name in READS or is_upload or (name == "copy_" and HOST in map(device_of, inputs)):
            self.wait(name)
        result = func(*args, **kwargs)
        result = result.clone() if is_upload else result
        known = {id(tensor.untyped_storage()) for tensor in inputs}
        made = [tensor for tensor in tensors_in(result) if id(tensor.untyped_storage()) not in known]
        if self.is_capturing and (made or name == "__setitem__" or (name[-1] == "_" and name[0] != "_")):
            raise RuntimeError(f"torch's {name} allocates or writes during a capture, which a graph would not repeat")
        for tensor in made:
            tensor.untyped_storage().gpu = target
        return result

    def numbered(self, device):
        device = torch.device(device)
        return torch.device("cuda", self.current) if device == torch.device("cuda") else device

    def check_mix(self, name, args, inputs, gpus):
        if name in ("__getitem__", "__setitem__") and device_of(args[0]) != HOST:
            index, parts = tensors_in(args[1]), args[1] if isinstance(args[1], tuple) else (args[1],)
            is_fancy = any(not isinstance(x, int | slice | None | type(...)) for x in parts)
            from_host = any(device_of(x) == HOST if isinstance(x, Tensor) else hasattr(x, "__len__") for x in parts)
            if from_host or any(x.dtype == torch.bool for x in index):
                self.wait(name)
            inputs = tensors_in(args[2:]) if is_fancy else []
        strays = [tensor for tensor in inputs if device_of(tensor) == HOST and tensor.ndim]
        if gpus and name not in MAY_MIX and (strays or len(gpus) > 1):
            raise RuntimeError(f"{name} expected all tensors to be on the same device")

    def moved(self, name, tensor, *args, copy=False, **kwargs):
        source = device_of(tensor)
        if name in ("cpu", "cuda"):
            target, dtype, non_blocking = name, None, False
        elif args and isinstance(args[0], Tensor):
            target, dtype, non_blocking = device_of(args[0]), args[0].dtype, False
        else:
            target, dtype, non_blocking, _ = torch._C._nn._parse_to(*args[:3], **kwargs)
        target = source if target is None else self.numbered(target)
        if target != source and not non_blocking:
            self.wait(name)
        result = tensor.to(dtype=dtype or tensor.dtype, copy=copy or target != source)
        if result is not tensor and target != HOST:
            if self.is_capturing:
                raise RuntimeError(f"torch's {name} allocates during a capture")
            result.untyped_storage().gpu = target
        return result
