"""The base of the sensors that are placed by an `offset`."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from embodichain.lab.sim.sensors.attachment import resolve_parent_nodes
from embodichain.lab.sim.sensors.base import BaseSensor, SensorCfg
from embodichain.lab.sim.sensors.mount import Mount
from embodichain.utils import ConfigError, configclass
from embodichain.utils.rotations import pose_to_matrix
from embodichain.utils.tensors import Ids

if TYPE_CHECKING:
    from embodichain.lab.sim.manager import SimulationManager


@configclass(kw_only=True)
class MountedSensorCfg(SensorCfg):
    """`offset.parent` is a link, a site or a rigid object, by name or as "uid/name"."""

    offset: SensorCfg.OffsetCfg = SensorCfg.OffsetCfg()

    def __post_init__(self) -> None:
        if any((*self.init_pos, *self.init_rot)) or self.init_local_pose is not None:
            raise ConfigError("this sensor is placed by offset, not by init_pos, init_rot or init_local_pose")


class MountedSensor(BaseSensor):
    """Its frame is its parent's, moved and turned by `cfg.offset`.

    Its `update` gives the data from the world's state and from `state_tensors`, so a reset or a snapshot leaves it out.
    """

    cfg: MountedSensorCfg

    def __init__(self, config: MountedSensorCfg, *, owner: "SimulationManager") -> None:
        self.sim = owner
        super().__init__(owner.checked_cfg(config, MountedSensorCfg), owner.device)
        offset = self.cfg.offset
        quat = torch.nn.functional.normalize(torch.tensor(offset.quat, dtype=torch.float32), dim=0)
        self._mount = Mount(owner, torch.cat([quat.new_tensor(offset.pos), quat]), self._turning())
        if offset.parent is not None:
            self._mount.attach(resolve_parent_nodes(offset.parent, owner.assets, owner.num_envs))

    def get_local_pose(self, to_matrix: bool = False) -> Tensor:
        """The pose in the parent's frame: (B, 7) or (B, 4, 4)."""
        return pose_to_matrix(self._mount.local) if to_matrix else self._mount.local.clone()

    def get_arena_pose(self, to_matrix: bool = False) -> Tensor:
        self._checked_revision()
        return pose_to_matrix(self._mount.arena_pose()) if to_matrix else self._mount.arena_pose()

    def reset(self, env_ids: Ids = None) -> None:
        """Drop some envs' held and delayed samples."""
        self._forget(self._envs(env_ids))

    def kept_data(self) -> dict[str, Tensor]:
        return {}

    def _turning(self) -> str:
        return "fully"

    def _allocate(self, **shapes: tuple[int, ...]) -> dict[str, Tensor]:
        """Put zeros (B, *shape) into the data. Keys that start with "is_" are boolean."""
        for key, shape in shapes.items():
            dtype = torch.bool if key.startswith("is_") else torch.float32
            self._data[key] = torch.zeros(self.num_instances, *shape, dtype=dtype, device=self.device)
        return {key: self._data[key] for key in shapes}
