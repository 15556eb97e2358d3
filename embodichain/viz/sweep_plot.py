"""A picture of `eval --sweep`."""

from collections.abc import Mapping
from pathlib import Path

from matplotlib.figure import Figure


def save_sweep(path: Path, results: Mapping[str, Mapping[float, Mapping[str, float]]], metrics: list[str]) -> None:
    """A column for each factor's label, and a row for each metric. `results[label][value]` has the metrics."""
    figure = Figure(figsize=(3 * len(results), 0.4 + 2.1 * len(metrics)), layout="constrained")
    rows = figure.subplots(len(metrics), len(results), sharex="col", sharey="row", squeeze=False)
    for metric, row in zip(metrics, rows, strict=True):
        for (label, scores), axes in zip(results.items(), row, strict=True):
            axes.plot(list(scores), [own[metric] for own in scores.values()], marker="o", clip_on=False)
            axes.spines[["top", "right"]].set_visible(False)
            axes.set_xlabel(label if metric == metrics[-1] else "")
            axes.grid(axis="y", alpha=0.3)
        row[0].set_ylabel(metric.replace("_", " "))
        if metric.endswith("_rate"):
            row[0].set_ylim(0, 1)
    figure.savefig(path, dpi=100)
