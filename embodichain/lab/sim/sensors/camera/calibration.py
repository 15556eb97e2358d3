"""Intrinsics as (fx, fy, cx, cy), as camera matrices, and in ROS calibration files."""

import os
from typing import Any

import numpy as np
import torch
from torch import Tensor

from embodichain.utils import ConfigError
from embodichain.utils.config_files import errors_of, read_config
from embodichain.utils.names import unknown
from embodichain.utils.tensors import as_tensor, refuse_unless

_MODELS = {
    "plumb_bob": "brown_conrady",
    "rational_polynomial": "brown_conrady",
    "equidistant": "fisheye",
    "fisheye": "fisheye",
}


def intrinsic_matrices(lenses: Tensor) -> Tensor:
    """(..., 4) as (..., 3, 3)."""
    fx, fy, cx, cy = lenses.unbind(-1)
    zero = torch.zeros_like(fx)
    return torch.stack([fx, zero, cx, zero, fy, cy, zero, zero, zero + 1], -1).unflatten(-1, (3, 3))


def checked_intrinsics(values: Any, device: torch.device) -> Tensor:
    """A caller's (..., 4) or (..., 3, 3) as (..., 4)."""
    given = lenses = as_tensor(values, device, torch.float32)
    if given.shape[-2:] == (3, 3):
        lenses = given.flatten(-2)[..., [0, 4, 2, 5]]
    if lenses.shape[-1:] != (4,):
        raise ValueError(f"intrinsics must have shape (4,), (3, 3), (N, 4) or (N, 3, 3), got {tuple(given.shape)}")
    refuse_unless(
        lenses.isfinite().all(-1) & (lenses[..., :2] > 0).all(-1),
        "intrinsics must be finite, with a positive fx and fy",
    )
    if given is not lenses and not torch.allclose(given, intrinsic_matrices(lenses), atol=1e-5):
        raise ValueError("intrinsics as a matrix must be [[fx, 0, cx], [0, fy, cy], [0, 0, 1]]")
    return lenses


def read_camera_info(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The fields of a `CameraCfg` that draws the camera's raw, unrectified image.

    The file is as `camera_calibration` saves it, or as `ros2 topic echo` prints it.
    """
    with errors_of(path):
        info = {str(key).lower(): value for key, value in read_config(path).items()}

        def numbers(*names: str) -> np.ndarray:
            if (name := next((name for name in names if name in info), None)) is None:
                raise ConfigError(f"a camera_info needs the key {' or '.join(names)}")
            try:
                return np.array(info[name]["data"] if isinstance(info[name], dict) else info[name], float).ravel()
            except (KeyError, TypeError, ValueError):
                raise ConfigError(f"expected numbers, got {info[name]!r:.60}", name) from None

        matrix, coefficients = numbers("camera_matrix", "k"), numbers("distortion_coefficients", "d")
        if len(matrix) != 9 or matrix[[1, 3, 6, 7]].any():
            raise ConfigError("expected the nine numbers fx, 0, cx, 0, fy, cy, 0, 0, 1", "camera_matrix")
        if (name := str(info.get("distortion_model") or "plumb_bob")) not in _MODELS:
            raise ConfigError(unknown("distortion_model", name, _MODELS))
        is_pinhole = _MODELS[name] != "fisheye" and not coefficients.any()
        size, offset, binning = _readout(info, numbers("image_width", "width"), numbers("image_height", "height"))
        # ROS has pixel centres at whole numbers.
        focal, centre = matrix[[0, 4]] / binning, (matrix[[2, 5]] - offset) / binning + 0.5
        return {
            "width": size[0].item(),
            "height": size[1].item(),
            "intrinsics": (*focal.tolist(), *centre.tolist()),
            "distortion": None if is_pinhole else {"model": _MODELS[name], "coefficients": coefficients.tolist()},
        }


def _readout(info: dict[str, Any], width: np.ndarray, height: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The image's size, the corner of its region of interest, and its binning. In ROS a 0 stands for the default."""
    if not isinstance(roi := info.get("roi") or {}, dict):
        raise ConfigError(f"expected x_offset, y_offset, width and height, got {roi!r:.60}", "roi")
    given = {f"roi.{name}": roi.get(name) for name in ("x_offset", "y_offset", "width", "height")}
    given |= {name: info.get(name) for name in ("binning_x", "binning_y")}
    for name, value in given.items():
        if value is not None and (not isinstance(value, int | float) or value < 0 or value % 1):
            raise ConfigError(f"expected a whole number from 0 up, got {value!r:.60}", name)
    offset, region, binning = np.reshape([value or 0 for value in given.values()], (3, 2))
    whole, binning = np.array([width.item(), height.item()]), binning.clip(1)
    region = np.where(region > 0, region, whole - offset)
    if (whole > 0).all() and ((offset + region > whole) | (region < binning)).any():
        raise ConfigError(f"the roi and the binning must fit into the image of {whole[0]:g}x{whole[1]:g} pixels")
    return region // binning, offset, binning
