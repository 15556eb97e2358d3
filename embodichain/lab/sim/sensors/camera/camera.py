"""The camera. B is the number of envs, N the number in `env_ids`, and H and W the image's size."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from tensordict import TensorDict
from torch import Tensor

from embodichain.lab.sim.render import IMAGE_LAYOUT, Views, check_drawable
from embodichain.lab.sim.render.lens import LENS_MODELS
from embodichain.lab.sim.sensors.base import BaseSensor, register_sensor
from embodichain.lab.sim.sensors.camera.calibration import checked_intrinsics, intrinsic_matrices
from embodichain.lab.sim.sensors.camera.cfg import CameraCfg
from embodichain.lab.sim.sensors.camera.color_model import ColorModel
from embodichain.lab.sim.sensors.camera.file_camera import FileMount
from embodichain.lab.sim.sensors.mount import Mount, body_of, resolve_parent_nodes
from embodichain.utils.memory import check_fits, large_zeros
from embodichain.utils.rotations import as_pose_vectors, look_at_pose, pose_to_matrix, swap_camera_axes
from embodichain.utils.tensors import Ids, Index, as_tensor, checked_values, count, fill, refuse_unless

if TYPE_CHECKING:
    from embodichain.lab.sim.manager import SimulationManager

_GROUP_IDS = itertools.count()
_SETS_OF_IMAGES = 3  # The camera's own, the one that it hands out, and the one that its caller still holds.


@register_sensor("Camera", CameraCfg)
class Camera(BaseSensor):
    """Draws the present state when it is read, and only in the envs that have changed.

    Its data has the enabled ones of: `color` (B, H, W, 4) uint8; `depth` (B, H, W), in metres along the
    optical axis; `mask` (B, H, W) int32, as in `sim.mask_labels`; `normal` and `position` (B, H, W, 3),
    in the arena frame; `flow` (B, H, W, 2), in pixels. Where a pixel sees nothing, `color` is the sky and the others
    are 0.

    Poses are in OpenGL axes: the camera looks along -Z, with +Y up.
    """

    cfg: CameraCfg
    updates_some_envs = True
    _scalar_shape: tuple[int, ...] = ()
    _is_being_added = False

    def __init__(self, config: CameraCfg, device: torch.device | str = "cpu", *, owner: "SimulationManager") -> None:
        """A config's parent takes effect through `attach_to_parent_nodes`, which `sim.add_sensor` calls."""
        self.sim = owner
        super().__init__(owner.checked_cfg(config, CameraCfg), owner.device)
        if self.is_observed:
            self._check_memory()
        for part in owner.world.scene.parts:
            check_drawable(part.model)
        with torch.inference_mode(False):
            self._mount = self._new_mount()
            self._initial_pose = self._mount.local[0].clone()
            offsets, lenses = zip(*self._eyes(), strict=True)
            self._eye_offsets = [swap_camera_axes(offset)[None].to(self.device) for offset in offsets]
            self._default_intrinsics = self._initial_pose.new_tensor(lenses)
            self._intrinsics = self._default_intrinsics[:, None].repeat(1, self.num_instances, 1)
            colors = self.cfg.color_model
            self._color_model = ColorModel(colors, owner.num_envs, self.device) if colors else None
        self._group_id = next(_GROUP_IDS)
        self._images: dict[str, Tensor] = {}
        self._past: dict[str, Tensor] = {}
        owner.hold_sensor(self)

    @property
    def group_id(self) -> int:
        """An integer that no other camera has."""
        return self._group_id

    @property
    def is_attached(self) -> bool:
        """Whether the camera has a parent in each env."""
        return self._mount.is_attached

    @property
    def default_pose(self) -> Tensor:
        """The local pose (7,) that a reset restores."""
        return self._initial_pose.clone()

    @property
    def default_intrinsics(self) -> Tensor:
        """The configured (fx, fy, cx, cy) of each eye, (eyes, 4)."""
        return self._default_intrinsics.clone()

    @property
    def requires_substep_update(self) -> bool:
        return self.cfg.enable_flow

    @property
    def sampling_key(self) -> str:
        return "flow"  # It needs only the two ends of a control step.

    def begin_control_step(self) -> None:
        if self._is_being_added:  # The manager calls this then too, and no step follows.
            self._is_being_added = False
            return
        # From the end of the last step, so that what was moved by a `set_*` call since then has its flow too.
        past = self._past_poses()
        past["earlier"].copy_(past["latest"].where(past["has_latest"], self._present_poses()))
        past["has_earlier"].fill_(True)

    def end_control_step(self) -> None:
        past = self._past_poses()
        past["latest"].copy_(self._present_poses())
        past["has_latest"].fill_(True)

    def on_added(self) -> None:
        self._is_being_added = True
        if (parent := self.cfg.extrinsics.parent) is not None:
            self.attach_to_parent_nodes(resolve_parent_nodes(parent, self.sim.assets, self.num_instances))

    def check_asset(self, model: Any) -> None:
        check_drawable(model)

    def attach_to_parent_nodes(self, parent_nodes: Sequence[object]) -> None:
        """Mount the camera, at its configured pose, on one node per env from `resolve_parent_nodes`.

        Raises:
            RuntimeError: If there is not one node for each env.
            ValueError: If a node is missing.
        """
        self._check_readable()
        self._mount.attach(parent_nodes)
        if self.cfg.extrinsics.parent is None:  # As it now has one, its pos and quat are in OpenGL axes.
            self._initial_pose.copy_(self.cfg.initial_pose(is_mounted=True))
        self.reset()

    def get_local_pose(self, to_matrix: bool = False) -> Tensor:
        """The pose in the parent's frame, or in the arena's without a parent: (B, 7) or (B, 4, 4)."""
        self._check_readable()
        return pose_to_matrix(self._mount.local) if to_matrix else self._mount.local.clone()

    def get_arena_pose(self, to_matrix: bool = False) -> Tensor:
        """The pose in the arena frame: (B, 7) or (B, 4, 4)."""
        pose = self._pose_at(None)
        return pose_to_matrix(pose) if to_matrix else pose

    def set_local_pose(self, pose: Tensor, env_ids: Ids = None) -> None:
        """Set what `get_local_pose` returns, from (N, 7) or (N, 4, 4)."""
        envs = self._envs(env_ids)
        pose = self._rows("pose", as_pose_vectors(as_tensor(pose, self.device, torch.float32)), envs, 7)
        length = pose[:, 3:].norm(dim=1, keepdim=True)
        refuse_unless(pose.isfinite() & (length > 1e-6), "a pose must be finite, with a quaternion that is not zero")
        # A quaternion of unit length keeps its bits, so that setting a pose that was read changes no pixel.
        quat = pose[:, 3:] / length.where((length - 1).abs() > 1e-6, 1)
        self._touch(envs)
        self._mount.local[envs] = torch.cat([pose[:, :3], quat], 1)

    def look_at(self, eye: Tensor, target: Tensor, up: Tensor | None = None, env_ids: Ids = None) -> None:
        """Look from `eye` at `target`, each (N, 3) in the parent's frame. `up` is +Z by default."""
        envs = self._envs(env_ids)
        points = {"eye": eye, "target": target, "up": (0.0, 0.0, 1.0) if up is None else up}
        self.set_local_pose(
            look_at_pose(*(self._rows(name, x, envs, 3).double() for name, x in points.items())), env_ids
        )

    def get_intrinsics(self) -> Any:
        """The camera matrices (B, 3, 3)."""
        self._check_readable()
        return intrinsic_matrices(self._intrinsics[0])

    def set_intrinsics(self, intrinsics: Tensor, env_ids: Ids = None) -> None:
        """Set (fx, fy, cx, cy) or a camera matrix: one for all the envs, or (N, 4) or (N, 3, 3)."""
        self._set_lenses([intrinsics], env_ids)

    def get_opencv_calibration(self) -> Any:
        """OpenCV's camera matrices (B, 3, 3), with pixel centres at whole numbers, and optical-axes poses (B, 4, 4)."""
        return self._opencv_calibration(0)

    def update(self, env_ids: Tensor | None = None, **kwargs: Any) -> None:
        """Draw those of `env_ids`, or of all envs, whose world or camera has changed since they were last drawn."""
        self._check_readable()
        world = self.world
        if not self._images:
            self._allocate()
        ids = self._stale.find(world, env_ids)
        for eye, own in enumerate(self._views() if len(ids) else ()):
            images = {key.removesuffix("_right"): x for key, x in self._images.items() if key.endswith("_right") == eye}
            self.sim.renderer.draw(own, ids, images)
        self._stale.clear(world, ids)

    def misses(self, key: str, data: TensorDict) -> Tensor:
        pixels = data[key].reshape(*data[key].shape[:3], -1)
        if key.startswith("flow"):  # A point at rest has a flow of 0 too.
            return torch.zeros_like(pixels[..., 0], dtype=torch.bool)
        return torch.zeros_like(pixels[..., 0], dtype=torch.bool) if key.startswith("color") else (pixels == 0).all(3)

    def before_noise(self, noisy: TensorDict, clean: TensorDict, env_ids: Tensor) -> None:
        if self._color_model is not None and self.noise_model is not None:
            images = [noisy[key] for key in ("color", "color_right") if key in noisy]
            self._color_model.apply(images, self.noise_model.state_tensors()["stream"], env_ids)

    def after_noise(self, noisy: TensorDict, clean: TensorDict, env_ids: Tensor) -> None:
        for key in self.cfg.noise.keys() & {"depth", "depth_right"}:
            noisy[key].clamp_(min=0)

    def state_tensors(self) -> dict[str, Any]:
        past = {"past": self._past_poses()} if self.cfg.enable_flow else {}
        return {"pose": self._mount.local, "intrinsics": self._intrinsics.transpose(0, 1), **past}

    def kept_data(self) -> dict[str, Tensor]:
        return {}

    def capture(self) -> Callable[[int], np.ndarray]:
        """A function that draws one env's RGB image (H, W, 3), as things are now, whenever it is called."""
        views, renderer, size = self._views()[0], self.sim.renderer, (1, self.cfg.height, self.cfg.width, 4)
        views = views.with_tensors(torch.clone)

        def draw(env: int) -> np.ndarray:
            image = torch.empty(size, dtype=torch.uint8, device=self.device)
            renderer.draw(views.with_tensors(lambda rows: rows[env : env + 1]), np.zeros(1, int), {"color": image})
            return np.ascontiguousarray(image.numpy(force=True)[0, ..., :3])

        return draw

    def reset(self, env_ids: Ids = None) -> None:
        """Restore the configured pose in some envs. The intrinsics stay."""
        envs = self._envs(env_ids)
        self._touch(envs)
        self._mount.local[envs] = self._initial_pose
        for name in ("has_earlier", "has_latest") if self._past else ():
            fill(self._past[name], envs)
        self._forget(envs)

    def _copied(self, data: TensorDict) -> TensorDict:
        images = self.sim.renderer.copies([image.contiguous() for image in data.values()])
        return TensorDict(dict(zip(data.keys(), images, strict=True)), data.batch_size, data.device)

    def _new_mount(self) -> Mount:
        cfg = self.cfg
        if cfg.from_file is None:
            return Mount(self.world, cfg.initial_pose(), "fully" if cfg.extrinsics.turns_with_parent else "never")
        mount = FileMount(self.sim, cfg.from_file)
        cfg.intrinsics = cfg.intrinsics or mount.intrinsics(cfg.width, cfg.height)
        return mount

    def _present_poses(self) -> Tensor:
        """(B, eyes + bodies, 7)."""
        bodies = self.world.frames()[0][:, : self.world.model.nbody]
        return torch.cat([*(self._pose_at(offset)[:, None] for offset in self._eye_offsets), bodies], 1)

    def _past_poses(self) -> dict[str, Tensor]:
        """For flow, `_present_poses` after the last two control steps. They are forgotten when the scene grows."""
        shape = self.num_instances, len(self._eye_offsets) + self.world.model.nbody, 7
        if not self._past or self._past["latest"].shape != shape:
            with torch.inference_mode(False):
                self._past = {name: self._initial_pose.new_zeros(shape) for name in ("earlier", "latest")}
                for name in ("has_earlier", "has_latest"):
                    self._past[name] = self._initial_pose.new_zeros(shape[0], 1, 1, dtype=torch.bool)
        return self._past

    def _eyes(self) -> list[tuple[Tensor, tuple[float, ...]]]:
        """Each eye's pose (7,) from the camera, in OpenGL axes, and its configured intrinsics."""
        return [(torch.tensor([0, 0, 0, 0, 0, 0, 1], dtype=torch.float32), self.cfg.get_intrinsics())]

    def _views(self) -> list[Views]:
        cfg, bodies, parent = self.cfg, self.world.frames()[0], self._mount.parent
        mount = body_of(parent) if parent else getattr(self._mount, "body", 0)
        options = cfg.near, cfg.far, cfg.enable_shadows, cfg.enable_antialiasing, cfg.enable_sites, cfg.enable_tendons
        looks, views = self.sim.appearance.for_drawing(), []
        looks["forms"] = self.world.shapes.looks
        for eye, offset in enumerate(self._eye_offsets):
            views.append(own := Views(bodies, self._pose_at(offset), self._intrinsics[eye], *options, mount, **looks))
            if lens := (eye and getattr(cfg, "distortion_right", None)) or cfg.distortion:
                own.lens_model, own.coefficients = LENS_MODELS[lens.model], tuple(lens.coefficients)
            if cfg.enable_flow:
                past = self._past_poses()
                earlier = past["earlier"].where(past["has_earlier"], self._present_poses())
                own.earlier_poses, own.earlier_body_poses = earlier[:, eye], earlier[:, len(self._eye_offsets) :]
        return views

    def _pose_at(self, offset: Tensor | None) -> Tensor:
        self._check_readable()
        if self.cfg.extrinsics.parent is not None and not self.is_attached:
            raise RuntimeError(f"camera {self.uid!r} has a parent: call attach_to_parent_nodes before reading it")
        return self._mount.arena_pose(offset)

    def _opencv_calibration(self, eye: int) -> tuple[Tensor, Tensor]:
        lens = self._intrinsics[eye] - self._intrinsics.new_tensor([0, 0, 0.5, 0.5])
        return intrinsic_matrices(lens), pose_to_matrix(self._pose_at(self._eye_offsets[eye]))

    def _set_lenses(self, per_eye: list[Any], env_ids: Ids) -> None:
        envs = self._envs(env_ids)
        lenses = [self._rows("intrinsics", checked_intrinsics(lens, self.device), envs, 4) for lens in per_eye]
        self._touch(envs)
        self._intrinsics[:, envs] = torch.stack(lenses)

    def _rows(self, name: str, values: Any, envs: Index, width: int) -> Tensor:
        return checked_values(name, values, (count(envs, self.num_instances), width), self._initial_pose)

    def _touch(self, envs: Index) -> None:
        self._check_readable()
        self._stale.mark(envs)
        self.world.new_revision()

    def _layout(self) -> dict[str, tuple[tuple[int, ...], torch.dtype]]:
        size = self.num_instances, self.cfg.height, self.cfg.width
        pixels = {key: IMAGE_LAYOUT[key.removesuffix("_right")] for key in self.cfg.get_data_types()}
        return {key: ((*size, *shape), dtype) for key, (shape, dtype) in pixels.items()}

    def _check_memory(self) -> None:
        size = sum(math.prod(shape) * dtype.itemsize for shape, dtype in self._layout().values())
        what = f"camera {self.uid!r}, with {self.num_instances} envs of {self.cfg.width}x{self.cfg.height} pixels,"
        check_fits(_SETS_OF_IMAGES * size, what, self.device)

    def _allocate(self) -> None:
        self._check_memory()
        with torch.inference_mode(False):
            self._images = {
                key: large_zeros(shape, dtype, self.device) for key, (shape, dtype) in self._layout().items()
            }
            for key, image in self._images.items():
                self._data[key] = image.view(*image.shape[:3], *image.shape[3:] or self._scalar_shape)
