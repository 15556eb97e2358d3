"""The gait diagram: when each foot is on the ground, and how hard it pushes."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike


def save_gait_diagram(path: Path, feet: Sequence[str], times: ArrayLike, contact: ArrayLike, force: ArrayLike) -> None:
    """Draw samples at `times` (T,) in seconds of `contact` (T, feet) and vertical `force` (T, feet) in newtons."""
    times, contact, force = np.asarray(times), np.asarray(contact), np.asarray(force)
    figure = Figure(figsize=(9, 2 + 0.9 * len(feet)), layout="constrained")
    stance, *panels = figure.subplots(1 + len(feet), sharex=True, height_ratios=[1.6] + [1] * len(feet))
    for row, (name, panel) in enumerate(zip(feet, panels, strict=True)):
        colour = f"C{row}"
        height = 0.35 * contact[:, row]
        stance.fill_between(times, row - height, row + height, step="mid", color=colour, linewidth=0)
        panel.fill_between(times, force[:, row], color=colour, alpha=0.25, linewidth=0)
        panel.plot(times, force[:, row], color=colour, linewidth=1.2)
        panel.set_ylim(0, 1.1 * max(force.max(), 1))
        panel.set_ylabel(name, rotation=0, horizontalalignment="right", parse_math=False)
    stance.set_yticks(range(len(feet)), feet, parse_math=False)
    stance.invert_yaxis()
    stance.set_title("On the ground", loc="left")
    panels[0].set_title("Vertical ground force (N)", loc="left")
    panels[-1].set(xlabel="time (s)", xlim=(times[0], times[-1]))
    for axes in (stance, *panels):
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)
