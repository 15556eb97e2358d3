"""A sheet of one env's camera images, side by side."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from torch import Tensor

_UNITS = {"depth": "m", "disparity": "px"}


def false_colour(key: str, tensor: Tensor) -> tuple[np.ndarray, str]:
    """One image (H, W, ...) of a camera's data as RGB bytes, with a title that gives its scale. A miss is black."""
    image, kind, title = tensor.numpy(force=True).reshape(*tensor.shape[:2], -1), key.removesuffix("_right"), key
    if kind == "color":
        return image[..., :3], title
    if kind in _UNITS:
        low, high = np.percentile(image[image != 0], (0, 85 if kind == "depth" else 100)) if image.any() else (0, 1)
        rgb = colormaps["viridis"]((image[..., 0] - low) / max(high - low, 1e-9))[..., :3]
        title = f"{key}, {low:.1f} (dark) to {high:.1f} {_UNITS[kind]}"
    else:
        rgb = colormaps["tab20"](image[..., 0] % 20)[..., :3] if kind == "mask" else ((image + 1) / 2).clip(0, 1)
    return (255 * rgb * image.any(2, keepdims=True)).round().astype(np.uint8), title


def save_camera_sheet(path: Path, images: Mapping[str, Tensor]) -> None:
    """Draw images (H, W, ...) under their keys in a camera's data, three to a row. A miss is black."""
    height, width = next(iter(images.values())).shape[:2]
    rows = -(-len(images) // 3)
    figure = Figure(figsize=(11, rows * (3.6 * height / width + 0.35)), layout="constrained")
    panels = np.ravel(figure.subplots(rows, 3))
    for panel in panels:
        panel.set_axis_off()
    for panel, (key, tensor) in zip(panels, images.items(), strict=False):
        image, title = false_colour(key, tensor)
        panel.imshow(image, interpolation="nearest" if key.startswith("mask") else None)
        panel.set_title(title, loc="left")
    figure.savefig(path, dpi=110)
