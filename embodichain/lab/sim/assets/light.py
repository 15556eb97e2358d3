"""A light that was added to the scene."""

from embodichain.lab.sim.common import BatchEntity
from embodichain.utils.tensors import Ids


class Light(BatchEntity):
    """`sim.appearance.vary_lights` makes it differ between envs."""

    def reset(self, env_ids: Ids = None) -> None:
        """A light has no state to restore."""
        self._envs(env_ids)

    def destroy(self) -> None:
        """Raises RuntimeError while the manager is open: a light stays."""
        if not self.world.is_closed:
            raise RuntimeError(f"{self.uid!r} cannot leave its scene; close the SimulationManager instead")
