"""A light that was added to the scene."""

from embodichain.lab.sim.common import BatchEntity
from embodichain.utils.tensors import Ids


class Light(BatchEntity):
    """It is the same in every env, and stays as its config has it."""

    def reset(self, env_ids: Ids = None) -> None:
        """A light has no state to restore."""
        self._envs(env_ids)

    def destroy(self) -> None:
        """Raises RuntimeError: a light stays until its manager closes."""
        raise RuntimeError(f"{self.uid!r} cannot leave its scene; close the SimulationManager instead")
