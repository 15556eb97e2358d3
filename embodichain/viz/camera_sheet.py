"""A sheet of one env's camera images, side by side."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from torch import Tensor

_UNITS = {"depth": "m", "disparity": "px"}


def save_camera_sheet(path: Path, images: Mapping[str, Tensor]) -> None:
    """Draw images (H, W, ...) under their keys in a camera's data, three to a row. A miss is black."""
    height, width = next(iter(images.values())).shape[:2]
    rows = -(-len(images) // 3)
    figure = Figure(figsize=(11, rows * (3.6 * height / width + 0.35)), layout="constrained")
    panels = np.ravel(figure.subplots(rows, 3))
    for panel in panels:
        panel.set_axis_off()
    for panel, (key, tensor) in zip(panels, images.items(), strict=False):
        image, kind, title = tensor.numpy(force=True).squeeze(), key.removesuffix("_right"), key
        if kind in _UNITS:
            seen = np.ma.masked_equal(image, 0)
            low, high = (
                np.percentile(seen.compressed(), (0, 85 if kind == "depth" else 100)) if seen.count() else (0, 1)
            )
            panel.imshow(seen, colormaps["viridis"].with_extremes(bad="black"), vmin=low, vmax=high)
            title = f"{key}, {low:.1f} (dark) to {high:.1f} {_UNITS[kind]}"
        elif kind == "mask":
            panel.imshow(colormaps["tab20"](image % 20)[..., :3] * (image > 0)[..., None], interpolation="nearest")
        else:
            panel.imshow(image if kind == "color" else ((image + 1) / 2 * image.any(2, keepdims=True)).clip(0, 1))
        panel.set_title(title, loc="left")
    figure.savefig(path, dpi=110)
