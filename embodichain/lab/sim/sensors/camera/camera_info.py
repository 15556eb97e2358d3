"""ROS camera calibrations, as `camera_calibration` saves them or as `ros2 topic echo` prints them."""

import os
from typing import Any

import numpy as np

from embodichain.utils import ConfigError
from embodichain.utils.config_files import errors_of, read_config
from embodichain.utils.names import unknown

_MODELS = {
    "plumb_bob": "brown_conrady",
    "rational_polynomial": "brown_conrady",
    "equidistant": "fisheye",
    "fisheye": "fisheye",
}


def read_camera_info(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The fields of a `CameraCfg` that draws the camera's raw, unrectified image."""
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
        return {
            "width": numbers("image_width", "width").item(),
            "height": numbers("image_height", "height").item(),
            # ROS has pixel centres at whole numbers.
            "intrinsics": tuple((matrix[[0, 4, 2, 5]] + (0, 0, 0.5, 0.5)).tolist()),
            "distortion": None if is_pinhole else {"model": _MODELS[name], "coefficients": coefficients.tolist()},
        }
