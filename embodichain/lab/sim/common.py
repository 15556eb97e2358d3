"""The base of everything that a simulation holds one of in each env."""

from typing import TYPE_CHECKING, Any

import torch

from embodichain.lab.sim.physics import World
from embodichain.utils.tensors import Ids, Index, checked_ids

if TYPE_CHECKING:
    from embodichain.lab.sim.manager import SimulationManager


class BatchEntity:
    """An asset or a sensor, with one instance per env."""

    sim: "SimulationManager"
    """The manager that holds this entity, through which it finds others by name."""
    world: World
    """The state that it reads and writes. A sensor has both of these before its `__init__` runs."""

    def __init__(self, cfg: Any, device: torch.device | str, num_instances: int) -> None:
        self.cfg = cfg
        self.uid: str = cfg.uid
        self.device = torch.device(device)
        self.num_instances = num_instances

    def reset(self, env_ids: Ids = None) -> None:
        """Restore the initial state in some envs."""
        raise NotImplementedError

    def destroy(self) -> None:
        """Release the entity."""
        raise NotImplementedError

    def _envs(self, env_ids: Ids | slice) -> Index:
        return checked_ids(env_ids, self.num_instances, self.device)
