"""Knowing in which envs something that was derived from the world must be derived again.

The world stamps each env with its `revision` whenever the env moves or looks different. A reader keeps
the stamps that it has seen.
"""

from typing import TYPE_CHECKING

import numpy as np

from embodichain.utils.tensors import ALL, Index, host_rows

if TYPE_CHECKING:
    from embodichain.lab.sim.physics.world import World


class Staleness:
    """One reader's stamps. Every env is stale at first, and again once the scene has grown."""

    def __init__(self, num_envs: int) -> None:
        self._seen, self._parts = np.full(num_envs, -1), 0

    def mark(self, envs: Index = ALL) -> None:
        """Make some envs stale for a reason of the reader's own."""
        self._seen[host_rows(envs)] = -1

    def find(self, world: "World", envs: Index | None = None) -> np.ndarray:
        """The ids of those of `envs`, or of all envs, that are stale."""
        if self._parts != len(world.scene.parts):
            self._seen[:], self._parts = -1, len(world.scene.parts)
        is_stale = world.changed_at > self._seen
        if envs is None:
            return is_stale.nonzero()[0]
        ids = np.arange(len(is_stale))[host_rows(envs)]
        return ids[is_stale[ids]]

    def clear(self, world: "World", ids: np.ndarray) -> None:
        """Note that some envs have been brought up to date."""
        self._seen[ids] = world.changed_at[ids]
