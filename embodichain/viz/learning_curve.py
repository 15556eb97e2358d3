"""The learning curve: reward, early ends, and each reward term against env steps."""

import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

_TOTALS = {"train/reward": "Reward per second", "train/terminations_per_minute": "Terminations per minute"}
_COLUMNS = 4

Rows = Sequence[Mapping[str, float]]


def save_learning_curve(path: Path, runs: Mapping[str, Rows], terms: bool = True) -> None:
    """Draw each named run's rows of `progress.jsonl`. With `terms`, every reward term gets a small panel."""

    def draw(axes: Axes, key: str) -> None:
        for label, rows in runs.items():
            axes.plot(*_series(rows, key), label=label, linewidth=1.2, marker="." if len(rows) < 20 else None)
        if len(runs) > 1 and key == "train/reward":
            axes.legend(frameon=False, fontsize=9)

    _save_panels(path, [rows[0] for rows in runs.values() if terms], draw, "env steps")


def save_spread(path: Path, runs: Sequence[Rows]) -> None:
    """Draw the mean of runs that differ in their seeds, in a band from the lowest to the highest."""

    def draw(axes: Axes, key: str) -> None:
        steps = _series(min(runs, key=len), key)[0]
        values = np.array([np.interp(steps, *_series(rows, key)) for rows in runs])
        axes.fill_between(steps, values.min(0), values.max(0), alpha=0.25, linewidth=0)
        axes.plot(steps, values.mean(0), linewidth=1.2)

    _save_panels(path, [runs[0][0]], draw, f"env steps; the mean and the range of {len(runs)} seeds")


def _series(rows: Rows, key: str) -> tuple[list[float], list[float]]:
    return [row["env_steps"] for row in rows], [row.get(key, math.nan) for row in rows]


def _save_panels(path: Path, examples: Rows, draw: Callable[[Axes, str], None], caption: str) -> None:
    names = list(dict.fromkeys(key for row in examples for key in row if key.startswith("reward/")))
    height = 3.2 + 1.6 * (lines := math.ceil(len(names) / _COLUMNS))
    figure = Figure(figsize=(10, height))
    margins = {"left": 0.07, "right": 0.98, "top": 1 - 0.35 / height, "bottom": 0.6 / height}  # Faster than a layout.
    grid = figure.add_gridspec(1 + lines, _COLUMNS, height_ratios=[2] + [1] * lines, hspace=0.45, wspace=0.4, **margins)
    places = [grid[0, :2], grid[0, 2:], *(grid[_COLUMNS + index] for index in range(len(names)))]
    for key, place in zip([*_TOTALS, *names], places, strict=True):
        draw(axes := figure.add_subplot(place), key)
        axes.set_title(_TOTALS.get(key, key.removeprefix("reward/")), loc="left", fontsize=10, parse_math=False, y=1)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.locator_params(nbins=4)
        axes.tick_params(labelsize=8)
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel(caption, fontsize=10)
    figure.savefig(path, dpi=100)
