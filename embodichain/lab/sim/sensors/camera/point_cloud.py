"""A fixed number of points, fused from several cameras' depth images."""

from typing import TYPE_CHECKING, Annotated, Any

import torch
import warp as wp
from pydantic import Field
from tensordict import TensorDict
from torch import Tensor

from embodichain.lab.sim.render.lens import LENS_MODELS, PINHOLE, Coefficients, coefficients_of, ray_through
from embodichain.lab.sim.sensors.base import BaseSensor, SensorCfg, register_sensor
from embodichain.lab.sim.sensors.camera.camera import Camera
from embodichain.utils import MISSING, ConfigError, configclass
from embodichain.utils.field_types import Count, Vec3
from embodichain.utils.kernels import Launcher
from embodichain.utils.memory import check_fits
from embodichain.utils.tensors import Ids

if TYPE_CHECKING:
    from embodichain.lab.sim.manager import SimulationManager

wp.set_module_options({"enable_backward": False})

_BYTES_PER_POINT = 3 * 20  # The sensor's own, and two readings that were handed out.


@configclass(kw_only=True)
class PointCloudCfg(SensorCfg):
    """The cameras must have been added before it. Their noise carries over into the points."""

    cameras: Annotated[list[str], Field(min_length=1)] = MISSING
    """Their uids. A stereo camera gives its left eye's points."""
    num_points: Count = 1024
    bounds: tuple[Vec3, Vec3] | None = None
    """The lowest and the highest corner of the box, in the arena frame, that the points must lie in."""
    enable_color: bool = True
    enable_mask: bool = True

    def __post_init__(self) -> None:
        if any((*self.init_pos, *self.init_rot)) or self.init_local_pose is not None:
            raise ConfigError("a point cloud is in the arena frame, and takes no pose")
        if self.bounds and any(low > high for low, high in zip(*self.bounds, strict=True)):
            raise ConfigError("expected the lowest corner, and then the highest", "bounds")

    def get_data_types(self) -> list[str]:
        return ["position", *["color"] * self.enable_color, *["mask"] * self.enable_mask, "is_valid"]


@wp.func
def _rank_of(point: int, points: int, total: int) -> int:
    """Which of `total` pixels a point takes: one from its own share of them, scattered so that no lattice forms."""
    first = int(wp.int64(point) * wp.int64(total) // wp.int64(points))
    end = int(wp.int64(point + 1) * wp.int64(total) // wp.int64(points))
    return first + wp.randi(wp.rand_init(0, point), 0, wp.max(end - first, 1))


@wp.kernel
def _scan_rows(
    first_thread: int,
    depth: wp.array3d[float],
    colours: wp.array3d[wp.vec4ub],
    masks: wp.array3d[int],
    lenses: wp.array[wp.mat33],
    poses: wp.array[wp.mat44],
    lens_model: int,
    coefficients: Coefficients,
    low: wp.vec3,
    high: wp.vec3,
    first_row: int,
    is_counting: bool,
    counts: wp.array2d[int],
    position: wp.array2d[wp.vec3],
    color: wp.array2d[wp.vec3ub],
    mask: wp.array2d[int],
) -> None:
    """A thread per row of an image. It counts its points in the box; or, given running totals, picks its share."""
    env, row = (first_thread + wp.tid()) // depth.shape[1], (first_thread + wp.tid()) % depth.shape[1]
    lens, pose, points = wp.mat33(lenses[env]), wp.mat44(poses[env]), position.shape[1]
    rank, total, point, wanted = wp.int32(0), wp.int32(0), wp.int32(0), wp.int32(-1)
    if not is_counting:
        rank, total = int(counts[env, first_row + row]), int(counts[env, counts.shape[1] - 1])
        if rank == counts[env, first_row + row + 1]:
            return
        point = int(wp.int64(rank) * wp.int64(points) // wp.int64(total))
        while point < points and _rank_of(point, points, total) < rank:
            point += 1
        wanted = _rank_of(point, points, total)
    for column in range(depth.shape[2]):
        z = depth[env, row, column]
        seen = wp.vec2((float(column) - lens[0, 2]) / lens[0, 0], (float(row) - lens[1, 2]) / lens[1, 1])
        place = wp.transform_point(pose, ray_through(lens_model, coefficients, seen) * z)
        if z > 0.0 and wp.min(wp.min(place - low, high - place)) >= 0.0:
            while wanted == rank and point < points:
                position[env, point] = place
                if color.shape[0] > 0:
                    own = colours[env, row, column]
                    color[env, point] = wp.vec3ub(own[0], own[1], own[2])
                if mask.shape[0] > 0:
                    mask[env, point] = masks[env, row, column]
                point += 1
                wanted = _rank_of(point, points, total)
            rank += 1
    if is_counting:
        counts[env, first_row + row + 1] = rank


@register_sensor("PointCloud", PointCloudCfg)
class PointCloud(BaseSensor):
    """Its data has `position` (B, P, 3) in the arena frame, `color` (B, P, 3) uint8, and `mask` and `is_valid` (B, P).

    The points are spread evenly over the pixels that lie in the box, and repeat if there are fewer of those than P.
    If there is none, `is_valid` is false and the rest are 0.
    """

    cfg: PointCloudCfg

    def __init__(self, config: PointCloudCfg, *, owner: "SimulationManager") -> None:
        self.sim = owner
        super().__init__(owner.checked_cfg(config, PointCloudCfg), owner.device)
        cfg, size = self.cfg, (self.num_instances, self.cfg.num_points)
        check_fits(
            _BYTES_PER_POINT * size[0] * size[1], f"point cloud {self.uid!r}, of {size[1]:,} points,", self.device
        )
        self._cameras = [self._checked_camera(uid) for uid in cfg.cameras]
        layout = {"position": ((3,), torch.float32), "color": ((3,), torch.uint8), "mask": ((), torch.int32)}
        outputs = {}
        for key, (shape, dtype) in (layout | {"is_valid": ((), torch.bool)}).items():
            is_wanted = key in cfg.get_data_types()
            outputs[key] = torch.zeros(size[0] * is_wanted, size[1], *shape, dtype=dtype, device=self.device)
            if is_wanted:
                self._data[key] = outputs[key]
        low, high = (wp.vec3(*corner) for corner in cfg.bounds or ((-1e30,) * 3, (1e30,) * 3))
        fixed = {key: outputs[key] for key in layout} | {"low": low, "high": high}
        self._scans, rows = [], 0
        for camera in self._cameras:
            lens = camera.cfg.distortion
            model = LENS_MODELS[lens.model] if lens else PINHOLE
            own = {
                "lens_model": model,
                "coefficients": coefficients_of(model, tuple(lens.coefficients if lens else ())),
            }
            self._scans.append(Launcher(_scan_rows, self.device, divides_from=512, first_row=rows, **own, **fixed))
            rows += camera.cfg.height
        self._counts = torch.zeros(size[0], rows + 1, dtype=torch.int32, device=self.device)

    def update(self, **kwargs: Any) -> None:
        """Pick the points from the cameras' present images."""
        for camera, scan in zip(self._cameras, self._scans, strict=True):
            images, calibration = camera.get_data(copy=False), camera.get_opencv_calibration()
            lenses, poses = calibration if isinstance(calibration[0], Tensor) else calibration[0]
            depth = images["depth"].view(images["depth"].shape[:3])
            colours = images["color"] if self.cfg.enable_color else depth.new_empty(0, 1, 1, 4, dtype=torch.uint8)
            masks = images["mask"].view(depth.shape) if self.cfg.enable_mask else self._counts[:0, None]
            scan.bind(depth=depth, colours=colours, masks=masks, lenses=lenses, poses=poses)
            scan(len(depth) * camera.cfg.height, is_counting=True, counts=self._counts)
        totals = self._counts.cumsum(1, dtype=torch.int32)
        self._data.zero_()
        self._data["is_valid"].copy_(totals[:, -1:] > 0)
        for camera, scan in zip(self._cameras, self._scans, strict=True):
            scan(len(totals) * camera.cfg.height, is_counting=False, counts=totals)

    def after_noise(self, noisy: TensorDict, clean: TensorDict, env_ids: Tensor) -> None:
        """A point that is dropped is 0 in every key."""
        for key in self.cfg.get_data_types()[:-1]:
            noisy[key].view(*noisy["is_valid"].shape, -1).mul_(noisy["is_valid"][..., None])

    def get_arena_pose(self, to_matrix: bool = False) -> None:
        """It has none."""

    def get_local_pose(self, to_matrix: bool = False) -> None:
        """It has none."""

    def kept_data(self) -> dict[str, Tensor]:
        return {}

    def reset(self, env_ids: Ids = None) -> None:
        """Drop some envs' held and delayed samples."""
        self._forget(self._envs(env_ids))

    def _checked_camera(self, uid: str) -> Camera:
        if not isinstance(camera := self.sim.get_sensor(uid), Camera):
            raise ValueError(f"a point cloud is made from cameras, and {uid!r} is none")
        needed = {"depth", *self.cfg.get_data_types()} - {"position", "is_valid", *camera.cfg.get_data_types()}
        if needed:
            raise ValueError(f"point cloud {self.uid!r} needs camera {uid!r} to have enable_{min(needed)}")
        if camera.cfg.period or camera.cfg.latency:
            raise ValueError(f"give the period and the latency to point cloud {self.uid!r}, and not to camera {uid!r}")
        return camera
