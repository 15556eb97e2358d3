"""Threads: sharing the CPU cores between physics and torch, and ending cleanly."""

import atexit
import ctypes
import math
import os
import threading
import time
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import torch

T = TypeVar("T")

_CONTAINER_QUOTA = Path("/sys/fs/cgroup/cpu.max")
_SECONDS_TO_END = 1.0

_daemons: weakref.WeakSet[threading.Thread] = weakref.WeakSet()
_in_native_code: set[int] = set()


def usable_cores() -> int:
    """The cores in the process's affinity mask, or its container's CPU quota if that is lower."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quota, period = _CONTAINER_QUOTA.read_text().split() if _CONTAINER_QUOTA.exists() else ("max", "1")
    return cores if quota == "max" else min(cores, math.ceil(int(quota) / int(period)))


class SerialTorch:
    """Runs torch on one thread, in float32 and without autocast, for the length of a `with` block.

    After any parallel operation, torch's idle threads spin for milliseconds on the cores that physics needs.
    The precision that a program chose for its networks must not change what is simulated.
    """

    def __enter__(self) -> None:
        end_thread_at_exit()
        self._threads, self._dtype = torch.get_num_threads(), torch.get_default_dtype()
        self._autocast = [kind for kind in ("cpu", "cuda") if torch.is_autocast_enabled(kind)]
        self._set(1, torch.float32, autocast=False)

    def __exit__(self, *error: object) -> None:
        self._set(self._threads, self._dtype, autocast=True)

    def _set(self, threads: int, dtype: torch.dtype, autocast: bool) -> None:
        torch.set_num_threads(threads)
        if self._dtype is not torch.float32:
            torch.set_default_dtype(dtype)
        for kind in self._autocast:
            torch.set_autocast_enabled(kind, autocast)


def end_thread_at_exit() -> None:
    """If the caller is a daemon thread, have SystemExit raised in it when the program ends.

    Python would stop it wherever it is, and inside a torch operation that aborts the process.
    """
    if (thread := threading.current_thread()).daemon:
        _daemons.add(thread)


def run_before_exit(function: Callable[..., T], *arguments: Any) -> T:
    """Call native code that the program's end must wait for, since that unloads the libraries which it uses."""
    end_thread_at_exit()
    try:
        _in_native_code.add(threading.get_ident())
        return function(*arguments)
    finally:
        _in_native_code.discard(threading.get_ident())


class _AfterExitHandlers:
    """`atexit` drops its arguments once every handler has run, so a handler can still use a daemon thread."""

    def __del__(self) -> None:
        def running() -> set[int | None]:
            return {thread.ident for thread in threading.enumerate() if thread in _daemons} - {threading.get_ident()}

        for ident in running():
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(ident or 0), ctypes.py_object(SystemExit))
        deadline = time.monotonic() + _SECONDS_TO_END  # A thread that waits for something never sees its exception.
        while (left := running()) and (time.monotonic() < deadline or left & _in_native_code):
            time.sleep(0.005)


atexit.register(id, _AfterExitHandlers())
