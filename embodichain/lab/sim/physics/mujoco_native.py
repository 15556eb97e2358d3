"""MuJoCo's C batch API and struct layouts. `mujoco.batch.Batch` has no way to run a callback."""

import ctypes
import functools
import os
import weakref
from ctypes import POINTER, byref, c_char_p, c_int, c_void_p
from pathlib import Path
from typing import Any

import mujoco
import numba
import numpy as np
from mujoco.introspect import ast_nodes, structs

from embodichain.utils.cores import run_before_exit

LIBRARY_PATH = str(next(path for path in Path(mujoco.__file__).parent.glob("*mujoco.*") if path.is_file()))

_C_TYPES = {
    "float": np.float32,
    "int": np.intc,
    "mjtBool": np.bool_,
    "mjtNum": np.float64,
    "mjtSize": np.int64,
    "size_t": np.uintp,
    "uint64_t": np.uint64,
    "uintptr_t": np.uintp,
}


class _BatchConfig(ctypes.Structure):
    """mujoco.introspect leaves this struct out, so each batch checks that it was understood."""

    _fields_ = (("nthread", c_int), ("room_for_other_fields", ctypes.c_int64 * 32))


_library = ctypes.CDLL(LIBRARY_PATH)
for _name, (_result, *_arguments) in dict[str, list[Any]](
    mjb_makeBatch=[c_void_p, c_void_p, c_int, POINTER(_BatchConfig), c_char_p, c_int],
    mjb_defaultConfig=[None, POINTER(_BatchConfig)],
    mjb_nthread=[c_int, c_void_p],
    mjb_deleteBatch=[None, c_void_p],
    mjb_nstate=[c_int, c_void_p],
    mjb_state=[c_void_p, c_void_p],
    mjb_expand=[c_void_p, c_void_p, c_char_p, POINTER(c_int), POINTER(c_int)],
    mjb_setConst=[c_int, c_void_p, c_void_p, c_int],
    mjb_apply=[c_int, c_void_p, c_void_p, c_int, c_void_p, c_void_p, c_int],
    mjb_error=[c_char_p, c_void_p, c_int],
).items():
    getattr(_library, _name).restype, getattr(_library, _name).argtypes = _result, _arguments


_profiling_clock = c_void_p.in_dll(_library, "mjcb_time")


@numba.cfunc("float64()", cache=True)
def _stopped_clock() -> float:
    return 0.0


def _unprofiled(function: Any, *arguments: Any) -> int:
    """MuJoCo's bindings have it time each stage of a step, which takes an eighth of a small robot's step.

    The clock is never null in between, since another thread may be about to call it.
    """
    if (clock := _profiling_clock.value) in (None, _stopped_clock.address):
        return function(*arguments)
    try:
        _profiling_clock.value = _stopped_clock.address
        return function(*arguments)
    finally:
        _profiling_clock.value = clock


def _dtype(c_type: Any) -> np.dtype[Any]:
    if isinstance(c_type, ast_nodes.PointerType):
        return np.dtype(np.intp)
    if isinstance(c_type, ast_nodes.ArrayType):
        return np.dtype((_dtype(c_type.inner_type), c_type.extents))
    if isinstance(c_type, ast_nodes.AnonymousStructDecl):
        return np.dtype([(field.name, _dtype(field.type)) for field in c_type.fields], align=True)
    return np.dtype(_C_TYPES[c_type.name]) if c_type.name in _C_TYPES else _struct(c_type.name)


def _struct(name: str) -> np.dtype[Any]:
    return np.dtype([(field.name, _dtype(field.type)) for field in structs.STRUCTS[name].fields], align=True)


def _only(name: str, fields: str) -> Any:
    """Some fields of a struct, at their offsets. Numba has no arrays of structs in a struct: those become ints."""
    struct: Any = _struct(name)
    names = fields.split()
    formats = [(np.intc, (*kind.shape, len(kind.base))) if (kind := struct[x]).base.names else kind for x in names]
    offsets = [struct.fields[x][1] for x in names]
    return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": struct.itemsize})


_ARRAYS = "xpos xquat site_xpos site_xquat subtree_com cvel cacc cfrc_int qfrc_actuator qvel qacc"
_ARRAYS += " sensordata qpos actuator_force qfrc_smooth qfrc_constraint M qfrc_bias qfrc_gravcomp"
_ARRAYS += " geom_xpos geom_xquat geom_xmat"
DATA = _only("mjData", f"ncon contact warning ctrl {_ARRAYS}")
MODEL = _only("mjModel", "actuator_forcerange")
CONTACT = _only("mjContact", "dist pos frame surfacevel geom dim friction solreffriction")
WARNING = _struct("mjWarningStat")


def _array_at(address: int, dtype: np.dtype[Any], count: int, owner: object = None) -> np.ndarray:
    memory: Any = (ctypes.c_byte * (dtype.itemsize * count)).from_address(address)
    memory.owner = owner  # A view must keep alive what it looks into.
    return np.frombuffer(memory, dtype)


@functools.cache
def check_layouts() -> None:
    """Raise unless the layouts above read the same values as MuJoCo's own Python bindings."""
    model = mujoco.MjModel.from_xml_string(
        '<mujoco><worldbody><geom type="plane" size="1 1 1"/><body pos="0.1 0.2 0.09"><freejoint/><site name="it"/>'
        '<geom type="box" size=".1 .1 .1"/></body></worldbody><sensor><clock/></sensor>'
        '<actuator><motor site="it"/></actuator></mujoco>'
    )
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    data.warning.number[:] = np.arange(len(data.warning))
    seen = _array_at(data._address, DATA, 1)[0]
    agrees = (
        seen["ncon"] == data.ncon
        and _array_at(model._address, MODEL, 1)[0]["actuator_forcerange"] == model.actuator_forcerange.ctypes.data
        and seen["contact"] == data.contact.dist.ctypes.data - CONTACT.fields["dist"][1]
        and all(seen[name] == getattr(data, name).ctypes.data for name in _ARRAYS.split())
        and np.array_equal(seen["warning"].view(WARNING)["number"][:, 0], data.warning.number)
    )
    if agrees:
        contacts = _array_at(int(seen["contact"]), CONTACT, data.ncon)
        agrees = all(np.array_equal(contacts[name], getattr(data.contact, name)) for name in CONTACT.names or ())
    if not agrees:
        raise RuntimeError(f"the structs of MuJoCo {mujoco.__version__} are not as mujoco.introspect describes them")


class NativeBatch:
    """An mjBatch. Its memory and threads are freed once it and every array from it are unreferenced."""

    def __init__(self, model: mujoco.MjModel, size: int, threads: int) -> None:
        check_layouts()
        error = ctypes.create_string_buffer(1000)
        config = _BatchConfig()
        _library.mjb_defaultConfig(byref(config))
        config.nthread = threads
        self._handle = _library.mjb_makeBatch(model._address, size, byref(config), error, len(error))
        if not self._handle:
            raise RuntimeError(f"MuJoCo cannot batch this scene: {error.value.decode()}")
        self._process, self._has_pool = os.getpid(), min(threads, size) > 1
        # Not at exit, when a daemon thread or an `atexit` handler may still step.
        weakref.finalize(self, _delete, self._handle, self._process).atexit = False
        if _library.mjb_nthread(self._handle) != min(threads, size):
            raise RuntimeError(f"MuJoCo {mujoco.__version__} has an mjBatchConfig that we do not know")
        self._size = size

    def states(self) -> np.ndarray:
        """The live integration states, (size, nstate)."""
        count = self._size * _library.mjb_nstate(self._handle)
        return _array_at(_library.mjb_state(self._handle), np.dtype(float), count, self).reshape(self._size, -1)

    def expand(self, name: str, like: np.ndarray) -> np.ndarray:
        """Give each simulation its own model field `name`; returns the live values, (size, *like.shape)."""
        address = _library.mjb_expand(self._handle, name.encode(), None, None)
        return _array_at(address, like.dtype, self._size * like.size, self).reshape(self._size, *like.shape)

    def set_const(self, ids: np.ndarray) -> None:
        """Run mj_setConst on the simulations in `ids`, sorted int32."""
        self._run(_library.mjb_setConst, ids.ctypes.data, len(ids))

    def apply(self, callback: int, argument: int, ids: np.ndarray | None = None, save: bool = False) -> None:
        """Run a C function on the simulations in `ids`, sorted int32, or on all of them."""
        selection = (None, 0) if ids is None else (ids.ctypes.data, len(ids))
        self._run(_library.mjb_apply, *selection, callback, argument, save)

    def _run(self, function: Any, *arguments: Any) -> None:
        if self._has_pool and os.getpid() != self._process:
            raise RuntimeError(
                "this simulation was made before the process forked, and its threads stayed in the parent; "
                "make it in the process that uses it"
            )
        if failures := run_before_exit(_unprofiled, function, self._handle, *arguments):
            errors = ((env, _library.mjb_error(self._handle, env).decode()) for env in range(self._size))
            env, message = next(error for error in errors if error[1])
            hint = " (raise SimulationManagerCfg.solver_memory_mb)" if "memory" in message else ""
            raise RuntimeError(f"MuJoCo failed in {failures} envs; in env {env}: {message}{hint}")


def _delete(handle: int, process: int) -> None:
    if os.getpid() == process:  # A forked child would wait for ever for threads that it does not have.
        _library.mjb_deleteBatch(handle)
