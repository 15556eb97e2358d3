"""Capturing Warp launches once, and replaying them as one graph."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
import warp as wp

from embodichain.utils.kernels import capturing, torch_stream, warp_device

_MOST_GRAPHS = 16


@contextmanager
def on_torch_stream(device: torch.device) -> Iterator[None]:
    """Make `device` Warp's default, and put its work in line with torch's."""
    if device.type == "cuda" and (own := torch.cuda.current_stream(device)) != torch.cuda.default_stream(device):
        # Warp frees scratch arrays in the order of the default stream, which torch's other streams do not wait for.
        (default := torch.cuda.default_stream(device)).wait_stream(own)
        with torch.cuda.stream(default), on_torch_stream(device):
            yield
        own.wait_stream(default)
        return
    with _on_current_stream(device):
        yield


@contextmanager
def _on_current_stream(device: torch.device) -> Iterator[None]:
    with wp.ScopedDevice(warp_device(device)), wp.ScopedStream(torch_stream(device), sync_enter=False):
        yield


@contextmanager
def _on_side_stream(device: torch.device) -> Iterator[None]:
    """For a capture, in which nothing runs. CUDA cannot capture the default stream, and Warp's own streams block on
    that one, so another thread's work there would abort the capture. Torch's side streams do not block.
    """
    side = torch.cuda.stream(torch.cuda.Stream(device)) if device.type == "cuda" else nullcontext()
    with side, _on_current_stream(device):
        yield


class Graphs:
    """Warp records graphs on its CPU device too, so this runs the same way with and without a GPU."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._graphs: dict[Hashable, Any] = {}
        self.captures = 0

    def run(self, key: Hashable, work: Callable[[], None]) -> None:
        """Do `work`, which launches the same Warp kernels on the same memory whenever `key` is the same.

        The first call runs it, which loads modules and allocates. The second captures it, and later ones replay.
        """
        if key not in self._graphs:
            with on_torch_stream(self._device):
                work()
            if len(self._graphs) >= _MOST_GRAPHS:
                self.clear()
            self._graphs[key] = None
            return
        if self._graphs[key] is None:
            with _on_side_stream(self._device), wp.ScopedCapture() as capture, capturing():
                work()
            self._graphs[key] = capture.graph
            self.captures += 1
        wp.capture_launch(self._graphs[key], torch_stream(self._device))

    def clear(self) -> None:
        """Forget every graph, because memory that they use has been replaced."""
        if self._device.type == "cuda":
            torch.cuda.current_stream(self._device).synchronize()  # What is queued may still use it.
        self._graphs.clear()
