"""Native threads that run the parts of a Warp kernel, which on a CPU would otherwise use one core.

Python's threads would queue for the interpreter lock for longer than such a part takes. So these are
the threads of a MuJoCo batch whose model is empty, with one simulation for each part.
"""

import ctypes
from typing import Any

import mujoco
import numba
from numba import carray, types
from numba.core import cgutils
from numba.extending import intrinsic

from embodichain.lab.sim.physics.mujoco_native import NativeBatch
from embodichain.utils.kernels import PART

_KERNEL = types.ExternalFunctionPointer(types.void(types.intp, types.intp), None)
_FIRST_THREAD_BYTES = 4


@intrinsic
def _pointer(context: Any, address: Any) -> Any:
    return types.voidptr(types.intp), lambda _, builder, __, values: builder.inttoptr(values[0], cgutils.voidptr_t)


@intrinsic
def _call(context: Any, function: Any, bounds: Any, arguments: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.call(builder.inttoptr(values[0], context.get_function_pointer_type(_KERNEL)), values[1:])

    return types.void(types.intp, types.intp, types.intp), generate


@intrinsic
def _copy(context: Any, target: Any, source: Any, size: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointers = [builder.inttoptr(address, cgutils.voidptr_t) for address in values[:2]]
        cgutils.raw_memcpy(builder, *pointers, values[2], 1)

    return types.void(types.intp, types.intp, types.intp), generate


@numba.cfunc(types.void(types.voidptr, types.voidptr, types.intc, types.CPointer(types.intp)), cache=True)
def _run_parts(model: Any, data: Any, index: int, launches: Any) -> None:
    """`launches` starts with their number."""
    for launch in range(launches[0]):
        part = carray(_pointer(launches[launch + 1]), index + 1, PART)[index]
        if part.function:
            _copy(part.own_arguments + _FIRST_THREAD_BYTES, part.arguments + _FIRST_THREAD_BYTES, part.rest_bytes)
            _call(part.function, part.bounds, part.own_arguments)


class KernelThreads:
    """A pool for `utils.kernels.spread_over`. Its threads start when they are first needed, and sleep in between."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._batch: NativeBatch | None = None

    def run(self, launches: list[int]) -> None:
        """As `ThreadPool.run`."""
        if self._batch is None:
            self._batch = NativeBatch(mujoco.MjModel.from_xml_string("<mujoco/>"), self.size, self.size)
        table = (ctypes.c_size_t * (len(launches) + 1))(len(launches), *launches)
        self._batch.apply(_run_parts.address, ctypes.addressof(table))

    def close(self) -> None:
        """End the threads."""
        self._batch = None
