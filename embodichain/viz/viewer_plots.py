"""The viewer's plots of the last few seconds."""

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.colors import to_hex
from torch import Tensor

_SECONDS = 4.0
_ARCSINH = 4  # uPlot's number for that scale.


class Plot:
    """Lines over simulated time, in a folder of the panel. It keeps every env's, so that any can be picked."""

    def __init__(self, gui: Any, title: str, names: Sequence[str], control_dt: float, linear_below: float = 0) -> None:
        """With `linear_below`, larger values are on a logarithmic scale, so that they do not flatten the small ones."""
        self._steps: collections.deque[tuple[float, Tensor]] = collections.deque(
            maxlen=round(_SECONDS / control_dt) + 1
        )
        palette = colormaps["tab10" if len(names) <= 10 else "tab20"]
        lines = [
            {"label": name, "stroke": to_hex(palette(index % palette.N)), "width": 1.5}
            for index, name in enumerate(names)
        ]
        self._nothing = tuple(np.zeros((1 + len(names), 0)))
        scales = {"x": {"time": False}} | ({"y": {"distr": _ARCSINH, "asinh": linear_below}} if linear_below else {})
        with gui.add_folder(title):
            self._plot = gui.add_uplot(
                self._nothing,
                ({"label": "s"}, *lines),
                scales=scales,
                axes=({"size": 30}, {"size": 60, "space": 16 if linear_below else 30}),
                height=320 if linear_below else 150,
                padding=(10, 12, 0, 0),
            )

    def add(self, seconds: float, values: Tensor) -> None:
        """One point of each line in each env, (B, lines)."""
        self._steps.append((seconds, values.clone()))

    def clear(self) -> None:
        """Drop every point."""
        self._steps.clear()

    def show(self, env: int) -> None:
        """Send an env's points to the page."""
        if not self._steps:
            self._plot.data = self._nothing
            return
        lines = torch.stack([values[env] for _, values in self._steps], 1).numpy(force=True).astype(float)
        self._plot.data = np.array([seconds for seconds, _ in self._steps]), *lines
