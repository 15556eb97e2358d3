"""The learning curve: reward, early ends, and each reward term against env steps."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

_TOTALS = {"train/reward": "Reward per second", "train/terminations_per_minute": "Terminations per minute"}
_COLUMNS = 4


def save_learning_curve(path: Path, runs: Mapping[str, Sequence[Mapping[str, float]]], terms: bool = True) -> None:
    """Draw each named run's rows of `progress.jsonl`. With `terms`, every reward term gets a small panel."""
    names = list(dict.fromkeys(key for rows in runs.values() for key in rows[0] if terms and key.startswith("reward/")))
    lines = math.ceil(len(names) / _COLUMNS)
    figure = Figure(figsize=(10, 3.2 + 1.6 * lines), layout="constrained")
    grid = figure.add_gridspec(1 + lines, _COLUMNS, height_ratios=[2] + [1] * lines)
    places = [grid[0, :2], grid[0, 2:], *(grid[_COLUMNS + index] for index in range(len(names)))]
    for key, place in zip([*_TOTALS, *names], places, strict=True):
        axes = figure.add_subplot(place)
        for label, rows in runs.items():
            steps, values = [row["env_steps"] for row in rows], [row.get(key, math.nan) for row in rows]
            axes.plot(steps, values, label=label, linewidth=1.2, marker="." if len(rows) < 20 else None)
        axes.set_title(_TOTALS.get(key, key.removeprefix("reward/")), loc="left", fontsize=10, parse_math=False)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.tick_params(labelsize=8)
        axes.spines[["top", "right"]].set_visible(False)
    if len(runs) > 1:
        figure.axes[0].legend(frameon=False, fontsize=9)
    figure.supxlabel("env steps", fontsize=10)
    figure.savefig(path, dpi=100)
