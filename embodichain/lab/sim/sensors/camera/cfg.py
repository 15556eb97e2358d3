"""Configs of cameras. OpenGL axes look along -Z with +Y up; optical axes look along +Z with +Y down."""

import enum
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
import torch
from pydantic import AfterValidator
from torch import Tensor

from embodichain.lab.sim.scene.part import configured_pose
from embodichain.lab.sim.sensors.base import SensorCfg
from embodichain.lab.sim.sensors.camera.calibration import read_camera_info
from embodichain.utils import MISSING, Config, ConfigError, configclass
from embodichain.utils.config_files import errors_of
from embodichain.utils.field_types import Count, FilePath, NonNegative, NonNegativeRange, Positive, Range, Vec3
from embodichain.utils.rotations import look_at_pose, pose_to_matrix, swap_camera_axes

Intrinsics = tuple[Positive, Positive, float, float]


def _within(most: float) -> Callable[[tuple[float, float]], tuple[float, float]]:
    def check(bounds: tuple[float, float]) -> tuple[float, float]:
        if max(map(abs, bounds)) > most:
            raise ValueError(f"it must be within {most} of 0")
        return bounds

    return check


class ViewFlags(enum.Flag):
    """The images that a camera draws."""

    COLOR = enum.auto()
    DEPTH = enum.auto()
    MASK = enum.auto()
    NORMAL = enum.auto()
    POSITION = enum.auto()
    FLOW = enum.auto()


@configclass
class DistortionCfg(Config):
    """One of OpenCV's lens models, which bends the rays themselves."""

    model: Literal["brown_conrady", "fisheye"] = "brown_conrady"
    coefficients: list[float] = []
    """In OpenCV's order, and 0 where left out: k1, k2, p1, p2, k3, k4, k5, k6; or for a fisheye k1 to k4."""

    def __post_init__(self) -> None:
        if any(self.coefficients[(most := 4 if self.model == "fisheye" else 8) :]):
            raise ConfigError(
                f"the model {self.model} takes at most {most} and then only zeros, got {self.coefficients}",
                "coefficients",
            )


@configclass
class StereoDepthCfg(Config):
    """`depth` as matching the two images would give it: 0 where the right eye cannot see the point.

    Its error is depth squared times that of the disparity, over fx times the baseline.
    """

    disparity_std: NonNegative = 0.1
    """Pixels."""
    disparity_quantum: NonNegative = 0.0


@configclass(kw_only=True)
class ColorModelCfg(Config):
    """What a real camera does to colours. Each is a range, from which each env draws a value at each reset."""

    exposure: Annotated[Range, AfterValidator(_within(16))] = (0.0, 0.0)
    """Stops: 1 doubles the light."""
    white_balance: Annotated[Range, AfterValidator(_within(16))] = (0.0, 0.0)
    """Stops that red gains and blue loses, so that a positive value is warm."""
    blur: Annotated[NonNegativeRange, AfterValidator(_within(32))] = (0.0, 0.0)
    """The standard deviation of a Gaussian blur, in pixels."""


@configclass(kw_only=True)
class CameraCfg(SensorCfg):
    """A pinhole camera. Pixel (row i, column j) looks through (u, v) = (j + 0.5, i + 0.5)."""

    @configclass
    class ExtrinsicsCfg(SensorCfg.OffsetCfg):
        """The camera's pose in the frame of `parent`: a link, a site or a rigid object, by name or as "uid/name".

        `pos` and `quat` are in OpenGL axes with a parent, and in optical axes without one.
        `eye`, `target` and `up` are another way to give them.
        """

        eye: Vec3 | None = None
        target: Vec3 | None = None
        up: Vec3 | None = None
        turns_with_parent: bool = True
        """False follows only the parent's position, as a camera that films a robot should."""

    _lens_fields: ClassVar[tuple[str, ...]] = ("intrinsics",)

    width: Count = MISSING
    height: Count = MISSING
    """640 and 480, or those of `camera_info`. Changing either later rescales the intrinsics, and so keeps the view."""
    near: Positive = 0.005
    far: Positive = 100.0
    intrinsics: Intrinsics | None = None
    """(fx, fy, cx, cy) in pixels. None follows the size: fx = fy = 600 * width / 640, about the centre."""
    distortion: DistortionCfg | None = None
    camera_info: FilePath | None = None
    """A ROS calibration file. It is read at once, into whichever of the size, `intrinsics` and `distortion` are not
    given beside it."""
    from_file: str | None = None
    """A `<camera>` of an MJCF file, as "uid/name", which gives the mount, the tracking mode and the lens."""
    extrinsics: ExtrinsicsCfg = ExtrinsicsCfg()
    enable_color: bool = True
    enable_depth: bool = True
    enable_mask: bool = True
    enable_normal: bool = False
    enable_position: bool = False
    enable_flow: bool = False
    """How far, in pixels along u and v, the point that each pixel sees has moved during the last control step."""
    enable_sites: bool = False
    enable_tendons: bool = False
    """These two draw the sites and the spatial tendons of groups 0 to 2, in every image."""
    color_model: ColorModelCfg | None = None
    enable_shadows: bool = False
    enable_antialiasing: bool = False
    """Five rays for each pixel's colour. No other image is ever blended."""
    visualization_role: Literal["sensor", "record"] = "sensor"
    """A "record" camera is what an env's `render()` shows, and is no observation."""

    def __post_init__(self) -> None:
        if self.camera_info is not None:
            self._calibrate()
        self.width = 640 if self.width is MISSING else self.width
        self.height = 480 if self.height is MISSING else self.height
        if self.near >= self.far:
            raise ConfigError(f"near must be less than far, got {self.near} and {self.far}")
        if not self.get_data_types():
            raise ConfigError("a camera needs at least one image enabled")
        if self.color_model and not self.enable_color:
            raise ConfigError("it needs enable_color", "color_model")
        is_placed = any((*self.init_pos, *self.init_rot)) or self.init_local_pose is not None
        if self.from_file is not None and (is_placed or self.extrinsics != self.ExtrinsicsCfg()):
            raise ConfigError("the file places this camera: leave out extrinsics, init_pos and init_rot", "from_file")
        self.initial_pose()

    def replace(self, **kwargs: Any) -> Self:
        """An independent copy with some fields changed. A new size keeps the view, unless it comes with intrinsics."""
        changed = super().replace()
        if kwargs.get("camera_info") is not None:
            changed.camera_info = kwargs.pop("camera_info")
            changed._resize(kwargs.pop("width", MISSING), kwargs.pop("height", MISSING))
        for name in kwargs.keys() & {"width", "height"}:
            setattr(changed, name, kwargs[name])
        return Config.replace(changed, **kwargs)

    @property
    def is_observed(self) -> bool:
        return self.visualization_role == "sensor"

    @property
    def needs_noise_model(self) -> bool:
        return super().needs_noise_model or self.color_model is not None

    def get_view_attrib(self) -> ViewFlags:
        """The enabled images, as flags."""
        return ViewFlags(sum(flag.value for flag in ViewFlags if getattr(self, f"enable_{flag.name}".lower())))

    def get_data_types(self) -> list[str]:
        return [str(flag.name).lower() for flag in self.get_view_attrib()]

    def get_intrinsics(self) -> tuple[float, float, float, float]:
        """`intrinsics`, or its default for this size."""
        focal = 600 * self.width / 640
        return self.intrinsics or (focal, focal, self.width / 2, self.height / 2)

    def initial_pose(self, is_mounted: bool = False) -> Tensor:
        """The configured pose (7,) in the parent's frame, in OpenGL axes."""
        mount = self.extrinsics
        if any((*self.init_pos, *self.init_rot)) or self.init_local_pose is not None:
            if mount != type(mount)():
                raise ConfigError("a camera takes extrinsics or init_pos, init_rot and init_local_pose, not both")
            return swap_camera_axes(_pose_vector(self).float())
        if mount.eye is None and mount.target is None and mount.up is None:
            pose = torch.tensor([*mount.pos, *np.array(mount.quat) / np.linalg.norm(mount.quat)], dtype=torch.float32)
            return pose if is_mounted or mount.parent is not None else swap_camera_axes(pose)
        if mount.eye is None or mount.target is None or (mount.pos, mount.quat) != ((0, 0, 0), (0, 0, 0, 1)):
            raise ConfigError("give either pos and quat, or both eye and target", "extrinsics")
        points = mount.eye, mount.target, mount.up or (0, 0, 1)
        return look_at_pose(*torch.tensor(points, dtype=torch.float64)).float()

    def _calibrate(self) -> None:
        path, size = str(self.camera_info), (self.width, self.height)
        with errors_of(path):
            calibrated = CameraCfg(**read_camera_info(path))
        calibrated._resize(*size)
        vars(self).update(camera_info=None, width=calibrated.width, height=calibrated.height)
        self.intrinsics = self.intrinsics or calibrated.intrinsics
        self.distortion = self.distortion or calibrated.distortion

    def _resize(self, width: int, height: int) -> None:
        """A side that is MISSING keeps the image's proportions."""
        aspect = self.width / self.height
        self.width = self.width if width is MISSING else width
        self.height = max(round(self.width / aspect), 1) if height is MISSING else height
        if width is MISSING:
            self.width = max(round(self.height * aspect), 1)

    def _assigned(self, name: str, old: Any, new: Any) -> None:
        if name == "camera_info" and new is not None:
            size = self.width, self.height
            vars(self).update(width=MISSING, height=MISSING, intrinsics=None, distortion=None)
            self._calibrate()
            self._rescale(self._lens_fields[1:], self.width / size[0], self.height / size[1])
        elif name != "camera_info" and MISSING not in (old, new):
            self._rescale(self._lens_fields, *((new / old, 1) if name == "width" else (1, new / old)))

    def _rescale(self, fields: tuple[str, ...], across: float, down: float) -> None:
        for name in fields:
            if (lens := getattr(self, name)) is not None:
                setattr(self, name, np.multiply(lens, (across, down, across, down)).tolist())


class _Watched:
    """A field of `CameraCfg` whose later assignments change other fields."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __set__(self, cfg: CameraCfg, value: Any) -> None:
        fields = vars(cfg)
        before = dict(fields)
        fields[self._name] = value
        try:
            if self._name in before:
                cfg._assigned(self._name, before[self._name], value)
        except Exception:
            fields.update(before)
            raise


for _name in ("width", "height", "camera_info"):
    setattr(CameraCfg, _name, _Watched(_name))


@configclass(kw_only=True)
class StereoCameraCfg(CameraCfg):
    """Two eyes. The camera's pose is their midpoint, oriented as the left eye; `intrinsics` are the left eye's."""

    _lens_fields: ClassVar[tuple[str, ...]] = ("intrinsics", "intrinsics_right")

    intrinsics_right: Intrinsics | None = None
    """None is the same as the left eye."""
    left_to_right_pos: Vec3 = (0.05, 0.0, 0.0)
    """The right eye's position in the left eye's OpenGL axes."""
    left_to_right_rot: Vec3 = (0.0, 0.0, 0.0)
    """Its roll, pitch and yaw there, in degrees."""
    enable_disparity: bool = False
    distortion_right: DistortionCfg | None = None
    """None is the same as the left eye."""
    depth_model: StereoDepthCfg | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.distortion or self.distortion_right) and (self.enable_disparity or self.depth_model):
            raise ConfigError("disparity and depth_model are those of undistorted images: leave out the distortion")
        if self.depth_model and not (self.enable_depth and any(self.left_to_right_pos)):
            raise ConfigError("it needs enable_depth, and eyes that are apart", "depth_model")

    @property
    def needs_noise_model(self) -> bool:
        return super().needs_noise_model or self.depth_model is not None

    def get_data_types(self) -> list[str]:
        left = super().get_data_types()
        return [*left, *(f"{key}_right" for key in left), *["disparity"] * self.enable_disparity]

    @property
    def left_to_right(self) -> Tensor:
        """The right eye's pose (4, 4) in the left eye's OpenGL axes."""
        offset = SensorCfg(init_pos=self.left_to_right_pos, init_rot=self.left_to_right_rot)
        return pose_to_matrix(_pose_vector(offset)).float()

    @property
    def right_to_left(self) -> Tensor:
        """The inverse of `left_to_right`."""
        return self.left_to_right.inverse()


def _pose_vector(cfg: SensorCfg) -> Tensor:
    position, quat = configured_pose(cfg)
    assert position is not None and quat is not None
    return torch.tensor(np.r_[position, np.roll(quat, -1)])
