"""Validated types for config fields."""

import os
import pkgutil
from collections.abc import Callable
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import AfterValidator, BeforeValidator, Field

from embodichain.utils.rotations import as_pose_vectors


def ordered(bounds: tuple[float, float]) -> tuple[float, float]:
    """The validator of a range."""
    if bounds[0] > bounds[1]:
        raise ValueError("a range is (low, high)")
    return bounds


def _not_zero(quat: tuple[float, ...]) -> tuple[float, ...]:
    if np.linalg.norm(quat) < 1e-6:
        raise ValueError("a zero quaternion is no rotation")
    return quat


def _rigid_transform(value: Any) -> np.ndarray:
    matrix = np.array(value.tolist() if hasattr(value, "tolist") else value, dtype=float)
    if matrix.shape != (4, 4) or not np.isfinite(matrix).all():
        raise ValueError("a pose is a finite 4x4 matrix")
    as_pose_vectors(torch.from_numpy(matrix))  # It raises if the matrix is not rigid.
    return matrix


def _imported(value: Any) -> Any:
    try:
        return pkgutil.resolve_name(value) if isinstance(value, str) else value
    except (ImportError, AttributeError) as error:
        raise ValueError(f'it cannot be imported as "package.module:name" ({error})') from None


def _path_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Count = Annotated[int, Field(gt=0, lt=2**63)]
Vec3 = tuple[float, float, float]
Quat = Annotated[tuple[float, float, float, float], AfterValidator(_not_zero)]
Range = Annotated[tuple[float, float], AfterValidator(ordered)]
NonNegativeRange = Annotated[tuple[NonNegative, NonNegative], AfterValidator(ordered)]
Period = Annotated[tuple[Positive, Positive], AfterValidator(ordered)]
Transform = Annotated[np.ndarray, BeforeValidator(_rigid_transform)]
Function = Annotated[Callable[..., Any], BeforeValidator(_imported)]
FilePath = Annotated[str, BeforeValidator(_path_text)]
