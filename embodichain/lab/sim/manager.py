"""The simulation: a batch of worlds, their assets and their sensors."""

import inspect
import itertools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Self, TypeVar

import mujoco
import numpy as np
import torch
from tensordict import TensorDict
from torch import Tensor

from embodichain.lab.sim.appearance import Appearance
from embodichain.lab.sim.assets import Articulation, Asset, Light, RigidObject, Robot, Terrain
from embodichain.lab.sim.cfg import (
    LONGEST_DT,
    ArticulationCfg,
    EntityCfg,
    LightCfg,
    RigidObjectCfg,
    RobotCfg,
    SimulationManagerCfg,
)
from embodichain.lab.sim.faults import FaultWarnings
from embodichain.lab.sim.physics import World
from embodichain.lab.sim.physics.backend import DIVERGED
from embodichain.lab.sim.render import Renderer
from embodichain.lab.sim.scene import (
    GROUND,
    GROUND_ACTOR,
    UNNAMED_ACTOR,
    Part,
    Scene,
    articulated_part,
    light_part,
    mask_id_of,
    rigid_part,
)
from embodichain.lab.sim.scene.terrain import landscape_of, terrain_part
from embodichain.lab.sim.sensors.base import BaseSensor, SensorCfg, sensor_class_of
from embodichain.lab.sim.sensors.noise import NoiseModel
from embodichain.lab.sim.snapshots import restore_snapshot, take_snapshot
from embodichain.lab.sim.substeps import run_substeps
from embodichain.lab.sim.terrain_cfg import TerrainCfg
from embodichain.utils.cores import SerialTorch, usable_cores
from embodichain.utils.names import lookup
from embodichain.utils.tensors import Ids, checked_ids, host_rows, listed_ids, upload

AssetT = TypeVar("AssetT", bound=Asset)
CfgT = TypeVar("CfgT", bound=EntityCfg | TerrainCfg)


class SimulationManager:
    """Steps `num_envs` independent copies of one scene.

    Assets and sensors can be added at any time; state and ids are kept. Contact rows and histories
    describe the substep just taken. Everything else describes the present state, and is computed
    when it is read.
    """

    def __init__(self, cfg: SimulationManagerCfg | None = None) -> None:
        self.cfg = (cfg or SimulationManagerCfg()).copy()
        with torch.inference_mode(False):
            self._world: World | None = World(self.cfg.copy())
        self.num_envs, self.device, self._physics_dt = self.cfg.num_envs, self.world.device, self.world.scene.dt
        self.appearance = Appearance(self.world)
        self._assets: dict[str, Asset] = {}
        self._lights: dict[str, Light] = {}
        self._renderer: tuple[Scene, Renderer] | None = None
        self._sensors: dict[str, BaseSensor] = {}
        self.last_diverged: Tensor | None = None
        """The mask (B,) of the envs that the last `update` reset because they diverged; None if none did."""
        self._seeds: dict[int, int] = {}
        self._warnings = FaultWarnings()

    @property
    def world(self) -> World:
        """The engine-neutral state that assets and sensors work on."""
        if self._world is None:
            raise RuntimeError("this SimulationManager is closed")
        return self._world

    @property
    def physics_dt(self) -> float:
        """The seconds in a substep. If the config leaves it open, adding a file can shorten it until the first step."""
        return self._physics_dt

    @property
    def is_closed(self) -> bool:
        """Whether `close` was called."""
        return self._world is None

    @property
    def mj_model(self) -> mujoco.MjModel:
        """The whole compiled scene, to inspect or to step by hand. Keyframe 0 is its initial state."""
        return self.world.scene.model

    @property
    def physics_model(self) -> mujoco.MjModel:
        """The model that is stepped: `mj_model` without visual geoms, lights, cameras and sensors."""
        return self.world.model

    @property
    def assets(self) -> Mapping[str, Asset]:
        """The rigid objects, articulations and robots by uid, and the files' loose objects by "uid/name"."""
        return MappingProxyType(self._assets)

    @property
    def sensors(self) -> Mapping[str, BaseSensor]:
        """The sensors, by uid."""
        return MappingProxyType(self._sensors)

    @property
    def mask_labels(self) -> dict[int, str]:
        """The name of each mask id: "default_plane", an object's uid, "uid/link", "uid/furniture" or "scenery"."""
        labels = {mask_id_of(GROUND_ACTOR): GROUND} if self.cfg.ground else {}
        if self.world.scene.actors.has_scenery:
            labels[mask_id_of(UNNAMED_ACTOR)] = "scenery"
        labels |= {mask_id_of(actor): name for name, actor in self.world.scene.actors.of_furniture.items()}
        for uid, asset in self._assets.items():
            if isinstance(asset, Articulation):
                labels |= {mask: f"{uid}/{name}" for name, mask in asset.mask_ids.items()}
            else:
                labels[mask_id_of(asset.actor_of(asset.root_name))] = uid
        return labels

    @property
    def renderer(self) -> Renderer:
        """The ray caster for the present scene, which all cameras share."""
        scene = self.world.scene
        if self._renderer is None or self._renderer[0] is not scene:
            self._close_renderer()
            mask_ids = mask_id_of(scene.geom_actors(scene.model))
            threads = self.cfg.num_threads or usable_cores()
            self._renderer = scene, Renderer(scene.model, mask_ids, scene.geom_variants(), self.device, threads)
        return self._renderer[1]

    def add_rigid_object(self, cfg: RigidObjectCfg) -> RigidObject:
        """Add one body to every env."""
        cfg = self.checked_cfg(cfg, RigidObjectCfg)
        return self._add_asset(RigidObject, cfg, rigid_part(str(cfg.uid), cfg))

    def add_articulation(self, cfg: ArticulationCfg) -> Articulation:
        """Add the bodies of a file to every env."""
        cfg = self.checked_cfg(cfg, ArticulationCfg)
        return self._add_asset(
            Articulation, cfg, articulated_part(str(cfg.uid), cfg, self.cfg.physics_dt or LONGEST_DT)
        )

    def add_robot(self, cfg: RobotCfg) -> Robot:
        """Add a robot to every env."""
        cfg = self.checked_cfg(cfg, RobotCfg)
        return self._add_asset(Robot, cfg, articulated_part(str(cfg.uid), cfg, self.cfg.physics_dt or LONGEST_DT))

    def add_terrain(self, cfg: TerrainCfg) -> Terrain:
        """Add a terrain to every env. The flat ground is lowered, so that it lies under the whole terrain."""
        cfg = self.checked_cfg(cfg, TerrainCfg)
        land = landscape_of(cfg)
        return self._add_asset(Terrain, cfg, terrain_part(str(cfg.uid), cfg, land), land)

    def add_light(self, cfg: LightCfg) -> Light:
        """Add a light to every env."""
        cfg = self.checked_cfg(cfg, LightCfg)
        self.world.add(light_part(str(cfg.uid), cfg))
        light = self._lights[str(cfg.uid)] = Light(cfg, self.device, self.num_envs)
        light.sim, light.world = self, self.world
        return light

    def add_sensor(self, cfg: SensorCfg) -> Any:
        """Add the sensor that is registered for `cfg`."""
        cfg = self.checked_cfg(cfg, SensorCfg)
        sensor_class = sensor_class_of(cfg)
        offered: dict[str, Any] = {"device": self.device, "num_instances": self.num_envs, "owner": self}
        accepted = inspect.signature(sensor_class.__init__).parameters
        sensor = sensor_class.__new__(sensor_class)
        sensor.sim, sensor.world = self, self.world  # Before __init__, so that a sensor can look at the scene in it.
        try:
            with torch.inference_mode(False):
                sensor_class.__init__(sensor, cfg, **{key: offered[key] for key in offered if key in accepted})
            sensor.on_added()
            if sensor.requires_substep_update:
                sensor.begin_control_step()  # So that it has a reading before the first step.
            if cfg.needs_noise_model:
                with torch.inference_mode(False):
                    sensor.noise_model = NoiseModel(sensor)
                sensor.noise_model.seed(list(self._seeds.values()), list(self._seeds))
        except BaseException:
            self.release_sensor(sensor)
            raise
        self.world.keeps_time_step |= bool(cfg.period or cfg.latency)
        self.hold_sensor(sensor)
        return sensor

    def get_rigid_object(self, uid: str) -> RigidObject:
        """The rigid object of that uid."""
        return self._asset("rigid object", uid, RigidObject)

    def get_articulation(self, uid: str) -> Articulation:
        """The articulation, or robot, of that uid."""
        return self._asset("articulation", uid, Articulation)

    def get_robot(self, uid: str) -> Robot:
        """The robot of that uid."""
        return self._asset("robot", uid, Robot)

    def get_light(self, uid: str) -> Light:
        """The light of that uid."""
        self._check_open()
        return lookup("light", uid, self._lights)

    def get_sensor(self, uid: str) -> Any:
        """The sensor of that uid."""
        self._check_open()
        return lookup("sensor", uid, self._sensors)

    def fit_time_step(self, period: float) -> None:
        """Shorten `physics_dt` as little as makes `period` seconds a whole number of substeps, and keep it so."""
        if not 0 < period < math.inf:
            raise ValueError(f"period must be positive and finite, got {period}")
        self.world.fit_time_step(period)
        self._physics_dt = self.world.scene.dt

    def update(self, step: int = 1, before_substep: Callable[[int], object] | None = None) -> None:
        """Advance by one control interval of `step` substeps, calling `before_substep(i)` ahead of each.

        An env that diverges is reset at the end, and marked in `last_diverged`.
        """
        with SerialTorch():
            self.advance(step, before_substep)
        self.handle_faults(self.world.faults.numpy(force=True))

    def advance(self, step: int, before_substep: Callable[[int], object] | None = None) -> None:
        """`update` without `handle_faults`, which a GPU's host would have to wait for."""
        world = self.world
        if not hasattr(step, "__index__") or (step := operator.index(step)) < 1:
            raise ValueError(f"step must be a positive whole number of substeps, got {step!r}")
        if before_substep is not None and not callable(before_substep):
            raise TypeError(f"before_substep must be a function, got {before_substep!r}")
        run_substeps(world, self._sensors.values(), self.physics_dt, step, before_substep)

    def handle_faults(self, faults: np.ndarray) -> None:
        """Reset the envs that diverged, and warn. `faults` is what the host has read of `world.faults`."""
        self.last_diverged = None
        if np.count_nonzero(faults):
            faults = faults.copy()
            self.world.faults.zero_()
            if (diverged := faults & DIVERGED != 0).any():
                self.last_diverged = upload(diverged, self.device)
                self.reset(diverged)
            self._warnings.warn(faults)

    def reset(self, env_ids: Ids = None) -> None:
        """Restore the initial state of some envs, and clear their sensors."""
        envs = checked_ids(env_ids, self.num_envs, self.device)
        self.world.reset(envs)
        if isinstance(envs, slice) and env_ids is not None:  # A user's sensor gets ids, never a slice.
            envs = torch.arange(*envs.indices(self.num_envs), device=self.device)
        for sensor in self._sensors.values():
            sensor.reset(None if isinstance(envs, slice) else envs)
            if sensor.noise_model is not None:  # A user's `reset` need not know of it.
                sensor.noise_model.reset(envs)

    def seed(self, seed: int | Sequence[int], env_ids: Ids = None) -> None:
        """Seed the sensors' noise, also of those added later: env i from `seed + i`, or from its entry of a list."""
        envs = host_rows(listed_ids(env_ids, self.num_envs, self.device)).tolist()
        seeds = [operator.index(seed) + env for env in envs] if np.ndim(seed) == 0 else [*map(operator.index, seed)]  # type: ignore[arg-type]
        if len(seeds) != len(envs) or min(seeds, default=0) < 0:
            raise ValueError(f"seed must be a whole number from 0 up, or a list of {len(envs)} of them")
        self._seeds.update(zip(envs, seeds, strict=True))
        for sensor in self._sensors.values():
            if sensor.noise_model is not None:
                sensor.noise_model.seed(seeds, envs)

    def get_state(self, env_ids: Ids = None) -> TensorDict:
        """A snapshot with a row for each env: physics, what was set or randomized, and the sensors' memories."""
        return take_snapshot(self, env_ids, {})

    def set_state(self, state: TensorDict, env_ids: Ids = None) -> None:
        """Restore some envs from a snapshot with a row for each of them, one row for all, or a row for every env."""
        restore_snapshot(self, state, env_ids, {})

    def get_observations(self) -> TensorDict:
        """Each sensor's data under its uid, with batch size [B], but for "record" cameras. It is the caller's."""
        self._check_open()
        data = {uid: sensor.get_data() for uid, sensor in self._sensors.items() if sensor.is_observed}
        return TensorDict(data, batch_size=[self.num_envs], device=self.device)

    def close(self) -> None:
        """Destroy the sensors, and free the engine's memory and threads. Closing twice is harmless."""
        if self._world is not None:
            for sensor in list(self._sensors.values()):
                sensor.destroy()
            self._close_renderer()
            for asset in self._assets.values():
                asset.release()
            self._assets, self._lights = {}, {}
            self._world.close()
            self._world = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def checked_cfg(self, cfg: CfgT, kind: type[CfgT]) -> CfgT:
        """A complete copy of an entity's config, or of its dict, with a uid that is free here."""
        self._check_open()
        if not isinstance(cfg, kind | Mapping):
            raise TypeError(f"expected a {kind.__name__} or a dict, got {type(cfg).__name__}")
        own: Any = kind.from_dict(cfg) if isinstance(cfg, Mapping) else cfg.copy()
        own.validate()
        taken = {GROUND, *self._assets, *self._lights, *self._sensors}
        if own.uid is None:
            own.uid = next(uid for n in itertools.count() if (uid := f"{own.type_name()}_{n}") not in taken)
        if own.uid in taken:
            raise ValueError(f"the uid {own.uid!r} is taken")
        if not own.uid or "/" in own.uid:
            raise ValueError(f'a uid cannot be empty or contain "/", got {own.uid!r}')
        return own

    def hold_sensor(self, sensor: BaseSensor) -> None:
        """Start sampling and resetting a sensor. One that is constructed with `owner=` calls this."""
        self._sensors[sensor.uid] = sensor

    def release_sensor(self, sensor: BaseSensor) -> None:
        """Stop sampling and resetting a sensor. `BaseSensor.destroy` calls this."""
        self._sensors = {uid: held for uid, held in self._sensors.items() if held is not sensor}

    def _close_renderer(self) -> None:
        if self._renderer is not None:
            self._renderer[1].close()
        self._renderer = None

    def _add_asset(self, asset_class: type[AssetT], cfg: Any, part: Part, *extra: Any) -> AssetT:
        for sensor in self._sensors.values():
            sensor.check_asset(part.model)
        with torch.inference_mode(False):
            asset = asset_class(cfg, part, self.world, self.appearance, *extra)
        self.world.add(part)
        self._assets[part.uid], self._physics_dt = asset, self.world.scene.dt
        if isinstance(asset, Articulation):
            self._assets |= {f"{part.uid}/{name}": asset.get_object(name) for name in asset.object_names}
        for own in self._assets.values():
            own.sim = self
        return asset

    def _asset(self, kind: str, uid: str, asset_class: type[AssetT]) -> AssetT:
        self._check_open()
        if isinstance(asset := self._assets.get(uid), asset_class):
            return asset
        return lookup(kind, uid, {uid: x for uid, x in self._assets.items() if isinstance(x, asset_class)})

    def _check_open(self) -> World:
        return self.world
