"""Native threads that run the parts of a Warp kernel, which on a CPU would otherwise use one core.

Python's threads would queue for the interpreter lock for longer than such a part takes. So these are
the threads of a MuJoCo batch whose model is empty, with one simulation for each part.
"""

from typing import Any

import mujoco
import numba
import numpy as np
from numba import carray, types
from numba.extending import intrinsic

from embodichain.lab.sim.physics.mujoco_native import NativeBatch

_KERNEL = types.ExternalFunctionPointer(types.void(types.intp, types.intp), None)


@intrinsic
def _call(context: Any, function: Any, bounds: Any, arguments: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.call(builder.inttoptr(values[0], context.get_function_pointer_type(_KERNEL)), values[1:])

    return types.void(types.intp, types.intp, types.intp), generate


@numba.cfunc(types.void(types.voidptr, types.voidptr, types.intc, types.CPointer(types.intp)), cache=True)
def _run_part(model: Any, data: Any, part: int, table: Any) -> None:
    function, bounds, arguments = carray(table, (part + 1, 3))[part]
    if function:
        _call(function, bounds, arguments)


class KernelThreads:
    """A pool for `utils.kernels.spread_over`. Its threads start when they are first needed, and sleep in between."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._parts = np.arange(size, dtype=np.int32)
        self._batch: NativeBatch | None = None

    def run(self, calls: np.ndarray) -> None:
        """Make at most `size` calls at once. A row of `calls` has the addresses of a function and its two arguments."""
        if self._batch is None:
            self._batch = NativeBatch(mujoco.MjModel.from_xml_string("<mujoco/>"), self.size, self.size)
        self._batch.apply(_run_part.address, calls.ctypes.data, self._parts[: len(calls)])

    def close(self) -> None:
        """End the threads."""
        self._batch = None
