"""The height scan and the lidar: fixed sets of rays into the scene that cameras see."""

import functools
from typing import TYPE_CHECKING, Annotated, Any

import mujoco
import numpy as np
import torch
import warp as wp
from pydantic import Field
from tensordict import TensorDict
from torch import Tensor

from embodichain.lab.sim.assets import Node, Terrain
from embodichain.lab.sim.assets.columns import NOTHING, meet_terrain
from embodichain.lab.sim.render import RangeFinder, check_drawable
from embodichain.lab.sim.render.lanes import FAST_MATH, MISS, unchecked
from embodichain.lab.sim.scene.floors import ground_height
from embodichain.lab.sim.sensors.base import register_sensor
from embodichain.lab.sim.sensors.mount import MountedSensor, MountedSensorCfg, body_of
from embodichain.utils import ConfigError, configclass
from embodichain.utils.field_types import Count, NonNegative, Positive, Range
from embodichain.utils.kernels import Launcher, in_one_pass
from embodichain.utils.memory import check_fits
from embodichain.utils.tensors import upload

if TYPE_CHECKING:
    from embodichain.lab.sim.manager import SimulationManager

wp.set_module_options(FAST_MATH)

_BYTES_PER_RAY = 21 + 2 * 17  # The sensor's own, and two readings that were handed out.
_RAYS_WORTH_DIVIDING = 2**18


@configclass(kw_only=True)
class RangeSensorCfg(MountedSensorCfg):
    """What the two share."""

    max_range: Positive = 100.0
    ignore_parent: bool = True
    """Whether rays pass through the whole robot or object that the sensor is mounted on. They still meet the
    furniture and the loose objects of a robot's file."""

    @property
    def num_rays(self) -> int:
        raise NotImplementedError

    def rays(self) -> tuple[np.ndarray, np.ndarray]:
        """Origins and unit directions, each (N, 3), in the sensor's frame."""
        raise NotImplementedError

    def get_data_types(self) -> list[str]:
        return ["distance", "position", "is_valid"]


@configclass(kw_only=True)
class HeightScanCfg(RangeSensorCfg):
    """A grid of rays along the sensor's -Z. The sensor, its offset too, turns with its parent's yaw alone."""

    size: tuple[NonNegative, NonNegative] = (1.6, 1.0)
    """Metres along X and Y."""
    resolution: Positive = 0.1

    @property
    def grid_shape(self) -> tuple[int, int]:
        """The points along X and along Y. The data reshapes to this."""
        along, across = (int(size / self.resolution + 1e-6) + 1 for size in self.size)
        return along, across

    @property
    def num_rays(self) -> int:
        return self.grid_shape[0] * self.grid_shape[1]

    def rays(self) -> tuple[np.ndarray, np.ndarray]:
        steps = np.indices(self.grid_shape).reshape(2, -1).T - (np.array(self.grid_shape) - 1) / 2
        return np.pad(steps * self.resolution, ((0, 0), (0, 1))), np.tile([0.0, 0.0, -1.0], (self.num_rays, 1))


@configclass(kw_only=True)
class LidarCfg(RangeSensorCfg):
    """Beams about the sensor's +X, with +Z up. The data reshapes to (channels, samples), lowest channel first."""

    channels: Count = 16
    vertical_fov: Range = (-15.0, 15.0)
    """The lowest and highest elevation in degrees. A single channel is midway."""
    samples: Count = 360
    """For each channel, anticlockwise."""
    horizontal_fov: Annotated[float, Field(gt=0, le=360)] = 360.0
    """Degrees. A full turn starts at +X; less than that runs from -fov/2 to fov/2."""
    min_range: NonNegative = 0.0
    ignore_parent: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.min_range >= self.max_range or max(map(abs, self.vertical_fov)) > 90:
            raise ConfigError("a lidar needs min_range below max_range, and a vertical_fov within 90 degrees of level")

    @property
    def num_rays(self) -> int:
        return self.channels * self.samples

    def rays(self) -> tuple[np.ndarray, np.ndarray]:
        def evenly(low: float, high: float, count: int) -> np.ndarray:
            return np.radians(np.linspace(low, high, count) if count > 1 else [(low + high) / 2])

        half = self.horizontal_fov / 2
        turn: tuple[float, float] = (0, 360 - 360 / self.samples) if half == 180 else (-half, half)
        azimuth, elevation = (
            x.ravel() for x in np.meshgrid(evenly(*turn, self.samples), evenly(*self.vertical_fov, self.channels))
        )
        directions = np.c_[np.cos(elevation) * np.cos(azimuth), np.cos(elevation) * np.sin(azimuth), np.sin(elevation)]
        return np.zeros_like(directions), directions


@wp.kernel
def _clip(
    first_thread: int,
    distance: wp.array2d[float],
    is_valid: wp.array2d[wp.bool],
    offset: float,
    limit: float,
    out: wp.array2d[float],
) -> None:
    env, ray = first_thread + wp.tid(), wp.int32(0)
    distances, valid, row = unchecked(distance[env]), unchecked(is_valid[env]), unchecked(out[env])
    while ray < out.shape[1]:
        row[ray] = wp.clamp(distances[ray] - offset + wp.where(valid[ray], 0.0, MISS), -limit, limit)
        ray += 1


class RangeSensor(MountedSensor):
    """Its data has `distance` (B, N) in metres, `position` (B, N, 3) in the arena frame, and `is_valid` (B, N).

    Where a ray meets nothing in range, `is_valid` is false and the others are 0.
    """

    cfg: RangeSensorCfg
    updates_some_envs = True
    _reads_inside = False

    def __init__(self, config: RangeSensorCfg, *, owner: "SimulationManager") -> None:
        super().__init__(config, owner=owner)
        rays = self.cfg.num_rays
        check_fits(
            _BYTES_PER_RAY * rays * self.num_instances,
            f"sensor {self.uid!r}, with {owner.num_envs} envs of {rays:,} rays,",
            self.device,
        )
        for part in owner.world.scene.parts:
            check_drawable(part.model)
        self._out = self._allocate(distance=(rays,), position=(rays, 3), is_valid=(rays,))
        self._finder: RangeFinder | None = None
        self._clip = Launcher(_clip, self.device, divides_from=_RAYS_WORTH_DIVIDING // rays)

    @functools.cached_property
    def start_height(self) -> float:
        """The sensor's arena-frame Z when its parent is in its starting pose."""
        mujoco.mj_resetDataKeyframe(model := self.world.model, data := mujoco.MjData(model), 0)
        mujoco.mj_kinematics(model, data)
        frame = parent.asset.frame_id(parent.name) if (parent := self._mount.parent) else 0
        up = np.r_[data.xmat, data.site_xmat][frame, 6:] if self._turning() == "fully" else (0, 0, 1)
        return float(np.r_[data.xpos, data.site_xpos][frame, 2] + np.dot(up, self.cfg.offset.pos))

    def get_clipped(self, offset: float, limit: float, clean: bool = False) -> Tensor:
        """`distance` (B, N) less `offset`, within `limit` either way. A miss reads as `limit`."""
        data = self.get_data(copy=False, clean=clean)
        distance, is_valid = data["distance"].contiguous(), data["is_valid"].contiguous()
        out = torch.empty_like(distance)
        self._clip(len(out), distance=distance, is_valid=is_valid, offset=offset, limit=limit, out=out)
        return out

    def check_asset(self, model: Any) -> None:
        check_drawable(model)

    def update(self, env_ids: Tensor | None = None, **kwargs: Any) -> None:
        """Cast the rays of those of `env_ids`, or of all envs, that have changed since they were last cast."""
        if self._finder is None or self._finder.renderer is not self.sim.renderer:
            parent, limits = self._mount.parent, (getattr(self.cfg, "min_range", 0.0), self.cfg.max_range)
            ignored = _carrier_of(parent) if parent and self.cfg.ignore_parent else set()
            ignored, mount = ignored | self._take_terrains(), body_of(parent) if parent else 0
            self._finder = RangeFinder(
                self.sim.renderer, self.cfg.rays(), limits, ignored, self._reads_inside, self._out, mount
            )
        world = self.world
        if len(ids := self._stale.find(world, env_ids)):
            self._cast(self._finder, upload(ids, self.device), world.frames()[0])
            self._stale.clear(world, ids)

    def after_noise(self, noisy: TensorDict, clean: TensorDict, env_ids: Tensor) -> None:
        """A point moves along its ray with the error of its distance."""
        if "distance" in self.cfg.noise:
            pose = self.get_arena_pose(to_matrix=True)[env_ids]
            directions = (self._finder.directions[:, None] * pose[:, None, :3, :3]).sum(-1)  # type: ignore[union-attr]
            noisy["distance"].clamp_(min=0)
            noisy["position"].addcmul_(directions, (noisy["distance"] - clean["distance"])[..., None])
        noisy["position"].mul_(noisy["is_valid"][..., None])
        noisy["distance"].mul_(noisy["is_valid"])

    def _take_terrains(self) -> set[int]:
        """The bodies that the range finder need not look at, since `_cast` finds them in another way."""
        return set()

    def _cast(self, finder: RangeFinder, envs: Tensor, frames: Tensor) -> None:
        finder.cast(frames, self.world.shapes.looks, self._mount.arena_pose(env_ids=envs), envs)


def _carrier_of(parent: Node) -> set[int]:
    """The bodies of the robot that a node is on, or else of its loose object or piece of furniture."""
    asset, body, trees = parent.asset, body_of(parent), parent.asset.sim.physics_model.body_rootid
    own = {asset.body_ids[name] for name in asset.own_link_names}
    return own if body in own else set(np.flatnonzero(trees == trees[body]).tolist()) - {0}


@register_sensor("HeightScan", HeightScanCfg)
class HeightScan(RangeSensor):
    """A ray that starts inside a solid reads 0."""

    _reads_inside = True

    def _turning(self) -> str:
        return "yaw"

    def _take_terrains(self) -> set[int]:
        """A terrain knows what lies straight under a point, far sooner than a ray can find it."""
        terrains = [asset for asset in self.sim.assets.values() if isinstance(asset, Terrain)]
        terrains = [x for x in terrains if not (self.cfg.ignore_parent and x.uid == self.cfg.offset.parent)]
        is_upright = not any(self.cfg.offset.quat[:2])
        arguments: dict[str, Any] = {"origins": upload(self.cfg.rays()[0], self.device, torch.float32), **self._out}
        scene = self.world.scene
        arguments |= {"ground": ground_height(scene.parts) if scene.cfg.ground else NOTHING}
        arguments |= {"refused": self.sim.renderer.refused}
        arguments |= {"reach": self.cfg.max_range * is_upright, "divides_from": 2**14 // self.cfg.num_rays}
        self._meet_terrains = [Launcher(meet_terrain, self.device, columns=x.columns, **arguments) for x in terrains]
        self._meets_them = is_upright and bool(terrains)
        return {x.body_ids[x.root_name] for x in terrains if is_upright}

    def _cast(self, finder: RangeFinder, envs: Tensor, frames: Tensor) -> None:
        needs_rays = not self._meets_them or finder.seen_bodies != [0] * self.world.scene.cfg.ground
        if needs_rays:
            super()._cast(finder, envs, frames)
        if self._meet_terrains:
            with finder.renderer.checking_poses(), in_one_pass():
                poses = self._mount.arena_pose(env_ids=envs)
                for index, meet in enumerate(self._meet_terrains):
                    meet(envs.shape[0], envs=envs, poses=poses, is_first=not (needs_rays or index))


@register_sensor("Lidar", LidarCfg)
class Lidar(RangeSensor):
    """Like a camera, it does not see what it is inside of. All of a scan is of one instant."""
