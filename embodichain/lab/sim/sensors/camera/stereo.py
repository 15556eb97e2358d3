"""The stereo camera, and the depth that matching its two images would give."""

import math
from typing import Any

import torch
import warp as wp
from tensordict import TensorDict
from torch import Tensor

from embodichain.lab.sim.render import Views
from embodichain.lab.sim.sensors.base import register_sensor
from embodichain.lab.sim.sensors.camera.calibration import intrinsic_matrices
from embodichain.lab.sim.sensors.camera.camera import Camera
from embodichain.lab.sim.sensors.camera.cfg import StereoCameraCfg
from embodichain.utils.rotations import as_pose_vectors, pose_to_matrix, swap_camera_axes
from embodichain.utils.tensors import Ids

wp.set_module_options({"enable_backward": False})

_SAME_SURFACE = 0.99  # A depth's least share of another that it does not hide.


@wp.kernel
def _match_eyes(
    into_right: wp.transform,
    baseline: float,
    disparity_std: float,
    disparity_quantum: float,
    lenses: wp.array2d[wp.vec4],
    envs: wp.array[wp.int64],
    left: wp.array3d[float],
    right: wp.array3d[float],
    draws: wp.array3d[float],
    depth: wp.array3d[float],
    shifts: wp.array3d[float],
) -> None:
    """A thread per pixel of (N, H, W). `into_right` takes the left eye's optical frame to the right's.

    `shifts` gets each pixel's error of disparity.
    """
    height, width = left.shape[1], left.shape[2]
    n, row, column = wp.tid() // (height * width), (wp.tid() // width) % height, wp.tid() % width
    own, other, z = lenses[0, int(envs[n])], lenses[1, int(envs[n])], left[n, row, column]
    depth[n, row, column] = 0.0
    point = wp.vec3((float(column) + 0.5 - own[2]) / own[0], (float(row) + 0.5 - own[3]) / own[1], 1.0) * z
    seen = wp.transform_point(into_right, point)
    if z <= 0.0 or seen[2] <= 0.0:
        return
    u, v = other[0] * seen[0] / seen[2] + other[2], other[1] * seen[1] / seen[2] + other[3]
    if wp.min(u, v) < 0.0 or u >= float(width) or v >= float(height):
        return
    # On a slope the four pixels around the point have depths on both sides of its own.
    is_hidden = wp.bool(True)
    for corner in range(4):
        around = right[
            n,
            wp.clamp(int(v - 0.499) + corner // 2, 0, height - 1),
            wp.clamp(int(u - 0.499) + corner % 2, 0, width - 1),
        ]
        is_hidden = is_hidden and around > 0.0 and around < _SAME_SURFACE * seen[2]
    disparity = own[0] * baseline / z
    measured = disparity + disparity_std * draws[n, row, column]
    if disparity_quantum > 0.0:
        measured = wp.round(measured / disparity_quantum) * disparity_quantum
    if measured > 0.0 and not is_hidden:
        depth[n, row, column] = own[0] * baseline / measured
        shifts[n, row, column] = measured - disparity


@register_sensor("StereoCamera", StereoCameraCfg)
class StereoCamera(Camera):
    """Two cameras. The data has a `Camera`'s keys for the left eye, and `<key>_right` for the right.

    Here `depth` and `mask` are (B, H, W, 1). So is `disparity`: `u_left - u_right` of what a left pixel sees.
    """

    cfg: StereoCameraCfg
    _scalar_shape = (1,)

    def get_left_right_arena_pose(self) -> tuple[Tensor, Tensor]:
        """Each eye's pose (B, 4, 4) in the arena frame, in OpenGL axes."""
        left, right = (pose_to_matrix(self._pose_at(swap_camera_axes(offset))) for offset in self._eye_offsets)
        return left, right

    def get_intrinsics(self) -> tuple[Tensor, Tensor]:
        """The left and the right camera matrices, each (B, 3, 3)."""
        return super().get_intrinsics(), intrinsic_matrices(self._intrinsics[1])

    def set_intrinsics(  # type: ignore[override]
        self, intrinsics: Tensor, right_intrinsics: Tensor | None = None, env_ids: Ids = None
    ) -> None:
        """Set both eyes as `Camera.set_intrinsics` does. Without `right_intrinsics`, they are alike."""
        self._set_lenses([intrinsics, intrinsics if right_intrinsics is None else right_intrinsics], env_ids)

    def get_opencv_calibration(self) -> Any:
        """`Camera.get_opencv_calibration` of the left eye, and of the right."""
        return self._opencv_calibration(0), self._opencv_calibration(1)

    def before_noise(self, noisy: TensorDict, clean: TensorDict, env_ids: Tensor) -> None:
        super().before_noise(noisy, clean, env_ids)
        if (model := self.cfg.depth_model) is None or self.noise_model is None:
            return
        left, shifts = clean["depth"][..., 0], torch.zeros_like(clean["depth"])
        self.world.launchers[_match_eyes](
            left.numel(),
            into_right=self._into_right_pose,
            baseline=math.hypot(*self.cfg.left_to_right_pos),
            lenses=self._intrinsics,
            envs=env_ids,
            left=left,
            right=clean["depth_right"][..., 0],
            draws=self.noise_model.gaussian("depth", left),
            depth=noisy["depth"][..., 0],
            shifts=shifts[..., 0],
            **model.to_dict(),
        )
        if self.cfg.enable_disparity:
            noisy["disparity"].add_(shifts).mul_(noisy["depth"] > 0)

    def _eyes(self) -> list[tuple[Tensor, tuple[float, ...]]]:
        apart, lens = self.cfg.left_to_right.double(), self.cfg.get_intrinsics()  # Autocast leaves float64 alone.
        left, optical = torch.eye(4, dtype=torch.float64), torch.diag(apart.new_tensor([1, -1, -1, 1]))
        left[:3, 3] = -apart[:3, 3] / 2
        left, right, into_right = (x.float() for x in (left, left @ apart, optical @ apart.inverse() @ optical))
        self._into_right_eye = into_right[:3].to(self.device)
        self._into_right_pose = wp.transform(*as_pose_vectors(into_right).tolist())
        return [(as_pose_vectors(left), lens), (as_pose_vectors(right), self.cfg.intrinsics_right or lens)]

    def _views(self) -> list[Views]:
        views = super()._views()
        if self.cfg.enable_disparity:
            x, _, z = self._into_right_eye
            fx, _, cx, _ = self._intrinsics[1].split(1, 1)
            views[0].other_eyes = torch.stack([fx * x + cx * z, z.expand(self.num_instances, 4)], 1)
        return views
