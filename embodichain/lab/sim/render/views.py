"""What a camera asks the renderer to draw."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
import warp as wp
from torch import Tensor

from embodichain.lab.sim.render.distortion import PINHOLE, coefficients_of
from embodichain.lab.sim.render.primitives import MISS

IMAGE_LAYOUT = {
    "color": ((4,), torch.uint8),
    "depth": ((), torch.float32),
    "mask": ((), torch.int32),
    "normal": ((3,), torch.float32),
    "position": ((3,), torch.float32),
    "disparity": ((), torch.float32),
}
"""Each kind of image, with the shape and the dtype of a pixel."""


@dataclass
class Views:
    """One camera in each of B envs."""

    body_poses: Tensor
    """(B, bodies, 7) in the arena frame."""
    poses: Tensor
    """(B, 7): the camera in the arena frame, in optical axes."""
    intrinsics: Tensor
    """(B, 4): fx, fy, cx, cy."""
    paints: Tensor
    light_changes: Tensor
    """As `Appearance` has these two."""
    near: float
    far: float
    shadows: bool = False
    antialias: bool = False
    lens_model: int = PINHOLE
    coefficients: tuple[float, ...] = ()
    other_eyes: Tensor | None = None
    """For disparity, (B, 2, 4): it takes a point (x, y, z, 1) of this camera to (u * depth, depth) in the other eye."""

    def with_tensors(self, change: Callable[[Tensor], Tensor]) -> "Views":
        """A copy in which each tensor has been through `change`."""
        changed: Any = {name: change(x) for name, x in vars(self).items() if isinstance(x, Tensor)}
        return replace(self, **changed)

    def distortion(self) -> dict[str, Any]:
        """The fields of a kernel's lens that say how it bends rays."""
        return {"model": self.lens_model, "coefficients": coefficients_of(self.lens_model, tuple(self.coefficients))}

    def placing(self) -> dict[str, Any]:
        """The kernels' arguments that place the scene."""
        return {
            "poses": self.body_poses,
            "cameras": self.poses,
            "paints": self.paints,
            "light_changes": self.light_changes,
        }

    def drawing(self) -> dict[str, Any]:
        """The kernels' arguments that say what to draw."""
        return {
            "other_eyes": self.poses.new_empty(0, 2, 4) if self.other_eyes is None else self.other_eyes,
            "clip": wp.vec2(self.near, min(self.far, MISS / 2)),  # Or a miss would count as a hit.
            "shadows": self.shadows,
            "antialias": self.antialias,
        }
