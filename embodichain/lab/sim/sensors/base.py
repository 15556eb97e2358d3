"""The base of all sensors and of their configs, and the registry that pairs them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

import torch
from tensordict import TensorDict
from torch import Tensor

from embodichain.lab.sim.cfg import EntityCfg
from embodichain.lab.sim.common import BatchEntity
from embodichain.utils import Config, configclass
from embodichain.utils.field_types import Quat, Vec3
from embodichain.utils.memory import large_copy
from embodichain.utils.names import lookup
from embodichain.utils.tensors import Ids, fill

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

    def get_data_types(self) -> list[str]:
        """The keys of the sensor's data. A subclass must define this."""
        raise NotImplementedError(f"{type(self).__name__} must define get_data_types")


class BaseSensor(BatchEntity, ABC):
    """A sensor reads the world through `self.sim` and keeps its output in `self._data`, batch size [B]."""

    def __init__(
        self, config: SensorCfg, device: torch.device | str = "cpu", *, num_instances: int | None = None
    ) -> None:
        if num_instances is None:
            num_instances = self.sim.num_envs if hasattr(self, "sim") else 1
        super().__init__(config, device, num_instances)
        self._data = TensorDict(batch_size=[num_instances], device=self.device)
        self._updated_at: int | None = None
        self._is_destroyed = False

    @abstractmethod
    def update(self, **kwargs: Any) -> None:
        """Fill `self._data` from the present state. `get_data` calls it if the world has changed."""

    @abstractmethod
    def get_arena_pose(self, to_matrix: bool = False) -> Tensor | None:
        """The sensor's pose in the arena frame: (B, 7) as (x, y, z, qx, qy, qz, qw), or (B, 4, 4)."""

    @property
    def requires_substep_update(self) -> bool:
        """Whether the manager calls `begin_control_step` and `update_physics_step`."""
        return False

    @property
    def samples_substeps_together(self) -> bool:
        """Whether `update_physics_steps` can catch up on several substeps after they were taken."""
        return False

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

    def update_physics_step(self, dt: float) -> None:
        """Called after each substep of `dt` seconds."""

    def update_physics_steps(self, dt: float, count: int) -> None:
        """The manager's call after `count` substeps, which is 1 unless `samples_substeps_together`."""
        self.update_physics_step(dt)

    def get_data(self, copy: bool = True, clean: bool = False) -> TensorDict:
        """The present reading. It is the caller's own, unless `copy=False` asks for the live buffer."""
        revision = self._checked_revision()
        if revision is not None and revision != self._updated_at:
            self.update()
            self._updated_at = revision
        return self._data.apply(large_copy) if copy else self._data

    def reset(self, env_ids: Ids = None) -> None:
        """Zero the data of some envs."""
        envs = self._envs(env_ids)
        for key, value in list(self._data.items(include_nested=True, leaves_only=True)):
            # A copy, as the sensor may have stored a tensor that it shares with something else.
            self._data[key] = value = value.clone()
            fill(value, envs)
        self._updated_at = None

    def destroy(self) -> None:
        """Leave the manager. The sensor cannot be read afterwards."""
        if hasattr(self, "sim"):
            self.sim.release_sensor(self)
        self._is_destroyed = True

    def _checked_revision(self) -> int | None:
        """The world's revision, or None without a manager. It raises if the sensor can no longer be read."""
        revision = self.sim.world.revision if hasattr(self, "sim") else None
        if self._is_destroyed:
            raise RuntimeError(f"sensor {self.uid!r} was destroyed")
        return revision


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
