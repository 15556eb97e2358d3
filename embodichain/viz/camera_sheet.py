"""A sheet of one env's camera images, side by side."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from torch import Tensor

_UNITS = {"depth": "m", "disparity": "px"}


def value_range(kind: str, values: np.ndarray) -> tuple[float, float]:
    """The values for the ends of a colour scale. Misses do not count, nor the farthest depths, as at a horizon."""
    low, high = np.percentile(values[values != 0], (0, 85 if kind == "depth" else 100)) if values.any() else (0, 1)
    return float(low), float(high)


def false_colour(kind: str, image: np.ndarray, low: float = 0.0, high: float = 1.0) -> np.ndarray:
    """An image (H, W, ...) of a camera's data as RGB bytes. A number goes from dark at `low`. A miss is black."""
    image = image.reshape(*image.shape[:2], -1)
    if kind == "color":
        return image[..., :3]
    if kind == "mask":
        rgb = colormaps["tab20"](image[..., 0] % 20)
    elif image.shape[2] == 1:
        rgb = colormaps["viridis"]((image[..., 0] - low) / ((high - low) or 1e-9))
    else:
        rgb = ((image + 1) / 2).clip(0, 1)
    return (255 * rgb[..., :3] * image.any(2, keepdims=True)).round().astype(np.uint8)


def save_camera_sheet(path: Path, images: Mapping[str, Tensor]) -> None:
    """Draw images (H, W, ...) under their keys in a camera's data, three to a row. A miss is black."""
    height, width = next(iter(images.values())).shape[:2]
    rows = -(-len(images) // 3)
    figure = Figure(figsize=(11, rows * (3.6 * height / width + 0.35)), layout="constrained")
    panels = np.ravel(figure.subplots(rows, 3))
    for panel in panels:
        panel.set_axis_off()
    for panel, (key, tensor) in zip(panels, images.items(), strict=False):
        kind, image = key.removesuffix("_right"), tensor.numpy(force=True)
        low, high = value_range(kind, image)
        title = f"{key}, {low:.1f} (dark) to {high:.1f} {_UNITS[kind]}" if kind in _UNITS else key
        panel.imshow(false_colour(kind, image, low, high), interpolation="nearest" if key.startswith("mask") else None)
        panel.set_title(title, loc="left")
    figure.savefig(path, dpi=110)
