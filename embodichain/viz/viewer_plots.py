"""The viewer's plots of the last few seconds."""

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex

_SECONDS = 4.0


class Plot:
    """Lines over simulated time, in a folder of the panel."""

    def __init__(self, gui: Any, title: str, names: Sequence[str], control_dt: float) -> None:
        self._rows: collections.deque[list[float]] = collections.deque(maxlen=round(_SECONDS / control_dt) + 1)
        palette = colormaps["tab10" if len(names) <= 10 else "tab20"]
        lines = [
            {"label": name, "stroke": to_hex(palette(index % palette.N)), "width": 1.5}
            for index, name in enumerate(names)
        ]
        self._columns = 1 + len(names)
        with gui.add_folder(title):
            self._plot = gui.add_uplot(
                self._data(), ({"label": "s"}, *lines), scales={"x": {"time": False}}, aspect=2.0
            )

    def add(self, seconds: float, values: Sequence[float]) -> None:
        """One point of each line."""
        self._rows.append([seconds, *values])

    def clear(self) -> None:
        """Drop every point."""
        self._rows.clear()

    def refresh(self) -> None:
        """Send the points to the page."""
        self._plot.data = self._data()

    def _data(self) -> tuple[np.ndarray, ...]:
        return tuple(np.array(self._rows or [[0.0] * self._columns]).T.copy())
