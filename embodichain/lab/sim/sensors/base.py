"""The base of all sensors and of their configs, and the registry that pairs them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from typing import Any, ClassVar, TypeVar

import torch
from tensordict import TensorDict
from torch import Tensor

from embodichain.lab.sim.cfg import EntityCfg
from embodichain.lab.sim.common import BatchEntity
from embodichain.lab.sim.physics.staleness import Staleness
from embodichain.lab.sim.sensors.noise import NoiseCfg, NoiseModel
from embodichain.utils import Config, configclass
from embodichain.utils.field_types import NonNegative, Quat, Vec3
from embodichain.utils.memory import large_copy
from embodichain.utils.names import lookup
from embodichain.utils.tensors import Ids, Index, fill

_REGISTRY: dict[str, tuple[type["SensorCfg"], type["BaseSensor"]]] = {}

Sensor = TypeVar("Sensor", bound=type["BaseSensor"])


@configclass(kw_only=True)
class SensorCfg(EntityCfg):
    """The base of sensor configs. `from_dict` picks the registered class that `sensor_type` names."""

    @configclass
    class OffsetCfg(Config):
        """A sensor's pose in the frame of `parent`, or of the arena if that is None."""

        pos: Vec3 = (0.0, 0.0, 0.0)
        quat: Quat = (0.0, 0.0, 0.0, 1.0)
        """(x, y, z, w)."""
        parent: str | None = None

    type_key: ClassVar[str] = "sensor_type"
    sensor_type: ClassVar[str] = "BaseSensor"

    init_pos: Vec3 = (0.0, 0.0, 0.0)
    init_rot: Vec3 = (0.0, 0.0, 0.0)
    period: NonNegative = 0.0
    """Seconds between samples, each of which holds until the next. 0 is always up to date."""
    latency: NonNegative = 0.0
    """Seconds until a sample shows, rounded to whole substeps."""
    noise: dict[str, NoiseCfg] = {}
    """By the data's key."""

    @classmethod
    def type_name(cls) -> str:
        return cls.sensor_type

    @classmethod
    def family(cls) -> dict[str, Any]:
        return {name: cfg for name, (cfg, _) in _REGISTRY.items()}

    @property
    def is_observed(self) -> bool:
        """Whether the sensor's data belongs in observations."""
        return True

    @property
    def needs_noise_model(self) -> bool:
        """Whether the reading differs from the clean one."""
        return bool(self.period or self.latency or self.noise)

    def get_data_types(self) -> list[str]:
        """The keys of the sensor's data. A subclass must define this."""
        raise NotImplementedError(f"{type(self).__name__} must define get_data_types")


class BaseSensor(BatchEntity, ABC):
    """A sensor reads the world through `self.sim` and keeps its output in `self._data`, batch size [B]."""

    noise_model: NoiseModel | None = None
    """The manager sets this if the config has a period, a latency or noise."""
    updates_some_envs = False
    """Whether `update` takes `env_ids`, and then works on those alone."""

    def __init__(
        self, config: SensorCfg, device: torch.device | str = "cpu", *, num_instances: int | None = None
    ) -> None:
        if hasattr(self, "sim"):
            self.world = self.sim.world
        if num_instances is None:
            num_instances = self.sim.num_envs if hasattr(self, "sim") else 1
        super().__init__(config, device, num_instances)
        self._data = TensorDict(batch_size=[num_instances], device=self.device)
        self._stale = Staleness(num_instances)
        self._is_destroyed = False

    @abstractmethod
    def update(self, **kwargs: Any) -> None:
        """Fill `self._data` from the present state. `get_data` calls it if the world has changed."""

    @abstractmethod
    def get_arena_pose(self, to_matrix: bool = False) -> Tensor | None:
        """The sensor's pose in the arena frame: (B, 7) as (x, y, z, qx, qy, qz, qw), or (B, 4, 4)."""

    @property
    def requires_substep_update(self) -> bool:
        """Whether the manager calls `begin_control_step`, `update_physics_step` and `end_control_step`."""
        return False

    @property
    def sampling_key(self) -> Hashable:
        """None, unless `update_physics_steps` is Warp launches alone, the same ones whenever this is the same.

        Such a sensor catches up on several substeps at once, inside the engine's graph.
        """
        return None

    @property
    def is_observed(self) -> bool:
        """Whether the data belongs in observations."""
        return self.cfg.is_observed

    def on_added(self) -> None:
        """Called by `add_sensor`, after `__init__`."""

    def check_asset(self, model: Any) -> None:
        """Raise if the sensor could not work with the MjModel of an asset that is about to be added."""

    def begin_control_step(self) -> None:
        """Called before the first substep of a control interval."""

    def end_control_step(self) -> None:
        """Called after its last substep."""

    def update_physics_step(self, dt: float) -> None:
        """Called after each substep of `dt` seconds."""

    def update_physics_steps(self, dt: float, count: int) -> None:
        """Called after `count` substeps, in place of `update_physics_step`, if there is a `sampling_key`."""

    def get_data(self, copy: bool = True, clean: bool = False) -> TensorDict:
        """The reading, or with `clean` the present one without noise or latency.

        It is the caller's own, unless `copy=False` asks for the live buffer.
        """
        self._check_readable()
        data = self.present() if clean or self.noise_model is None else self.noise_model.read()
        return self._copied(data) if copy else data

    def present(self, env_ids: Tensor | None = None) -> TensorDict:
        """The live clean data, up to date in all envs, or at least in `env_ids`."""
        self._check_readable()
        if hasattr(self, "world") and self._stale.is_behind(self.world):
            if env_ids is not None and self.updates_some_envs:
                self.update(env_ids=env_ids)
            else:
                self.update()
                self._stale.clear(self.world)
        return self._data

    def misses(self, key: str, data: TensorDict) -> Tensor:
        """For noise: (N, ...) bool, true for each pixel, ray or whole sample of `data[key]` that is empty."""
        if "is_valid" in data and data[key].shape[: data["is_valid"].ndim] == data["is_valid"].shape:
            return ~data["is_valid"]
        return torch.zeros(data.shape, dtype=torch.bool, device=self.device)

    def before_noise(self, noisy: TensorDict, clean: TensorDict, env_ids: Tensor) -> None:
        """Apply a model of the sensor's own errors to some envs' sample, before the noise."""

    def after_noise(self, noisy: TensorDict, clean: TensorDict, env_ids: Tensor) -> None:
        """Make the keys of some envs' sample agree again, after the noise."""

    def state_tensors(self) -> dict[str, Any]:
        """For snapshots: the live tensors (B, ...), or dicts of them, that the sensor carries from step to step."""
        return {}

    def kept_data(self) -> Any:
        """For snapshots: `self._data`, unless the world's state gives it again."""
        return self._data

    def restored(self, data: Any, env_ids: Tensor) -> None:
        """Called when a snapshot has been written back, with its rows of `kept_data`."""
        for key, rows in data.items(True, True) if len(data.keys()) else ():
            whole = (
                self._data[key].clone()
                if key in self._data.keys(True)
                else rows.new_zeros(self.num_instances, *rows.shape[1:])
            )
            self._data[key] = whole.index_copy_(0, env_ids, rows)
        self._stale.mark(env_ids)
        if self.noise_model is not None:
            self.noise_model.restored()

    def reset(self, env_ids: Ids = None) -> None:
        """Zero the data of some envs."""
        envs = self._envs(env_ids)
        for key, value in list(self._data.items(include_nested=True, leaves_only=True)):
            # A copy, as the sensor may have stored a tensor that it shares with something else.
            self._data[key] = value = value.clone()
            fill(value, envs)
        self._forget(envs)

    def destroy(self) -> None:
        """Leave the manager and free the data. The sensor cannot be read afterwards."""
        if hasattr(self, "sim"):
            self.sim.release_sensor(self)
        if type(self).__module__.startswith("embodichain."):  # A user's sensor may still need its attributes.
            for name in [name for name in vars(self) if name.startswith("_") or name == "noise_model"]:
                delattr(self, name)  # They hold images and, through the scene, every mesh.
        self._is_destroyed = True

    def _forget(self, envs: Index) -> None:
        """What every `reset` does."""
        self._stale.mark(envs)
        if self.noise_model is not None:
            self.noise_model.reset(envs)

    def _copied(self, data: TensorDict) -> TensorDict:
        return data.apply(large_copy)

    def _check_readable(self) -> None:
        if hasattr(self, "world") and self.world.is_closed:
            raise RuntimeError("this SimulationManager is closed")
        if self._is_destroyed:
            raise RuntimeError(f"sensor {self.uid!r} was destroyed")


def register_sensor(name: str, cfg_class: type[SensorCfg]) -> Callable[[Sensor], Sensor]:
    """Pair a sensor class with its config, under the `sensor_type` that dicts and YAML files use."""

    def register(sensor_class: Sensor) -> Sensor:
        def origin(cls: type) -> str:
            return f"{cls.__module__}.{cls.__qualname__}"

        # The same class may register again, as when a notebook's cell is run twice.
        if name in _REGISTRY and origin(_REGISTRY[name][1]) != origin(sensor_class):
            raise ValueError(f"sensor_type {name!r} already belongs to {origin(_REGISTRY[name][1])}")
        if (taken := vars(cfg_class).get("sensor_type", name)) != name:
            raise ValueError(f"{cfg_class.__name__} already stands for {taken!r}; give {name!r} a subclass of it")
        cfg_class.sensor_type = name
        _REGISTRY[name] = cfg_class, sensor_class
        return sensor_class

    return register


def sensor_class_of(cfg: SensorCfg) -> type[BaseSensor]:
    """The sensor class that is registered for a config."""
    if cfg.sensor_type == SensorCfg.sensor_type:
        raise ValueError(f"{type(cfg).__name__} belongs to no sensor: decorate one with @register_sensor")
    return lookup("sensor_type", cfg.sensor_type, _REGISTRY)[1]
