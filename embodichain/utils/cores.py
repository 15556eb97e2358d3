"""Sharing the CPU cores between physics and torch."""

import math
import os
from pathlib import Path

import torch

_CONTAINER_QUOTA = Path("/sys/fs/cgroup/cpu.max")


def usable_cores() -> int:
    """The cores in the process's affinity mask, or its container's CPU quota if that is lower."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quota, period = _CONTAINER_QUOTA.read_text().split() if _CONTAINER_QUOTA.exists() else ("max", "1")
    return cores if quota == "max" else min(cores, math.ceil(int(quota) / int(period)))


class SerialTorch:
    """Runs torch on one thread for the length of a `with` block.

    After any parallel operation, torch's idle threads spin for milliseconds on the cores that physics needs.
    """

    def __enter__(self) -> None:
        self._threads = torch.get_num_threads()
        torch.set_num_threads(1)

    def __exit__(self, *error: object) -> None:
        torch.set_num_threads(self._threads)
