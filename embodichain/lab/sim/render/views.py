"""What a camera asks the renderer to draw."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
import warp as wp
from torch import Tensor

from embodichain.lab.sim.render.lanes import MISS
from embodichain.lab.sim.render.lens import PINHOLE, Coefficients, coefficients_of
from embodichain.lab.sim.render.shading.textures import Atlas
from embodichain.utils.kernels import borrowed

IMAGE_LAYOUT = {
    "color": ((4,), torch.uint8),
    "depth": ((), torch.float32),
    "mask": ((), torch.int32),
    "normal": ((3,), torch.float32),
    "position": ((3,), torch.float32),
    "disparity": ((), torch.float32),
    "flow": ((2,), torch.float32),
}
"""Each kind of image, with the shape and the dtype of a pixel."""

Projection: Any = wp.types.matrix((2, 4), float)


@dataclass
class Views:
    """One camera in each of B envs."""

    body_poses: Tensor
    """(B, bodies, 7) in the arena frame."""
    poses: Tensor
    """(B, 7): the camera in the arena frame, in optical axes."""
    intrinsics: Tensor
    """(B, 4): fx, fy, cx, cy."""
    near: float
    far: float
    shadows: bool = False
    antialias: bool = False
    sites: bool = False
    tendons: bool = False
    mount: int = 0
    """The body that carries the camera."""
    lens_model: int = PINHOLE
    coefficients: tuple[float, ...] = ()
    other_eyes: Tensor | None = None
    """For disparity, (B, 2, 4): it takes a point (x, y, z, 1) of this camera to (u * depth, depth) in the other eye."""
    earlier_body_poses: Tensor | None = None
    earlier_poses: Tensor | None = None
    """For flow, `body_poses` and `poses` of a control step ago."""
    forms: Tensor | None = None
    """(B, bodies, 2): each body's variant and scale. Those past its end have variant 0, at a scale of 1."""
    paints: Tensor | None = None
    light_changes: Tensor | None = None
    textures: Tensor | None = None
    backgrounds: Tensor | None = None
    texture_pool: Any = None
    """As `Appearance.for_drawing` gives these five."""

    def with_tensors(self, change: Callable[[Tensor], Tensor]) -> "Views":
        """A copy in which each tensor has been through `change`."""
        changed: Any = {name: change(x) for name, x in vars(self).items() if isinstance(x, Tensor)}
        return replace(self, **changed)


@wp.struct
class Job:
    """`Views` for a kernel, with the images (B, H, W) to fill. An array is empty if it is not wanted."""

    body_poses: wp.array2d[wp.transform]
    poses: wp.array[wp.transform]
    intrinsics: wp.array[wp.vec4]
    other_eyes: wp.array[Projection]
    earlier_body_poses: wp.array2d[wp.transform]
    earlier_poses: wp.array[wp.transform]
    forms: wp.array2d[wp.vec2]
    paints: wp.array2d[wp.vec4]
    light_changes: wp.array2d[wp.mat33]
    textures: wp.array2d[wp.vec4]
    backgrounds: wp.array[int]
    texture_pool: Atlas
    refused: wp.array[int]  # The flag of `refuses`.
    lens_model: int
    coefficients: Coefficients
    near: float
    far: float
    tree: int  # The top-level body of the mount.
    width: int
    height: int
    shadows: wp.bool
    antialias: wp.bool
    color: wp.array3d[int]  # A pixel's four bytes, red first.
    depth: wp.array3d[float]
    mask: wp.array3d[int]
    normal: wp.array3d[wp.vec3]
    position: wp.array3d[wp.vec3]
    disparity: wp.array3d[float]
    flow: wp.array3d[wp.vec2]


def job_of(views: Views, tree: int, refused: Tensor, images: Mapping[str, Tensor]) -> Any:
    """The `Job` that fills `images`. It does not keep the tensors alive."""
    members, job = Job.vars, Job()  # type: ignore[attr-defined]
    fields = {name: x for name, x in vars(views).items() if name in members and x is not None}
    fields["height"], fields["width"] = next(iter(images.values())).shape[1:3]
    fields["coefficients"] = coefficients_of(views.lens_model, tuple(views.coefficients))
    fields["far"] = min(views.far, MISS / 2)  # Or a miss would count as a hit.
    for name, value in {**fields, **images, "tree": tree, "refused": refused}.items():
        setattr(job, name, borrowed(value, members[name].type) if isinstance(value, Tensor) else value)
    return job
