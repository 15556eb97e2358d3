"""The sensors that an MJCF file defines, as MuJoCo computes them."""

from typing import Any

from tensordict import TensorDict
from torch import Tensor

from embodichain.lab.sim.sensors.base import BaseSensor, SensorCfg, register_sensor
from embodichain.utils import MISSING, configclass
from embodichain.utils.names import as_list, match


@configclass(kw_only=True)
class MjcfSensorCfg(SensorCfg):
    """Some of the `<sensor>` elements in an articulation's file. Those that no such config names cost nothing."""

    asset: str = MISSING
    """The articulation's uid."""
    names: str | list[str] = ".*"
    """Names or regular expressions."""

    def get_data_types(self) -> list[str]:
        """The patterns. In the sensor's own `cfg` they have become the names that they match."""
        return as_list(self.names)


@register_sensor("MjcfSensor", MjcfSensorCfg)
class MjcfSensor(BaseSensor):
    """A key (B, dim) for each element, in MuJoCo's frames and units, so with wxyz quaternions.

    The values are those that `mj_step` leaves, and so describe the start of the substep just taken. After a reset
    or a `set_*` call they are those of `mj_forward`.
    """

    cfg: MjcfSensorCfg

    def on_added(self) -> None:
        cfg, known = self.cfg, self.sim.get_articulation(self.cfg.asset).sensor_names
        cfg.names = [known[index] for index in match(f"sensor of {cfg.asset!r}:", cfg.names, known)]
        self.scene_names = [f"{cfg.asset}/{name}" for name in cfg.names]
        self._readings: Tensor | None = None
        self._ask_engine([*self.sim.sensors.values(), self])

    def update(self, **kwargs: Any) -> None:
        world = self.world
        if (readings := world.readings()) is not self._readings:  # The data are views, until the scene changes.
            sensors = map(world.model.sensor, self.scene_names)
            views = {
                name: readings.narrow(1, x.adr[0], x.dim[0]) for name, x in zip(self.cfg.names, sensors, strict=True)
            }
            self._data, self._readings = TensorDict(views, [self.num_instances], device=self.device), readings

    def get_arena_pose(self, to_matrix: bool = False) -> None:
        """None: the elements have poses of their own."""

    def reset(self, env_ids: Any = None) -> None:
        self._forget(self._envs(env_ids))

    def kept_data(self) -> dict[str, Any]:
        return {}

    def destroy(self) -> None:
        super().destroy()
        self._ask_engine(list(self.sim.sensors.values()))

    def _ask_engine(self, sensors: list[BaseSensor]) -> None:
        names = {name for sensor in sensors if isinstance(sensor, MjcfSensor) for name in sensor.scene_names}
        self.world.read_sensors(tuple(sorted(names)))
