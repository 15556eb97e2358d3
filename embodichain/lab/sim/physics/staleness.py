"""The one way in which a reader learns that what it derived from the world must be derived again.

Every change raises the world's `revision`. One that moves an env or alters its looks also stamps that env with the
new revision, in `changed_at`. Each reader has a `Staleness`, which keeps the revisions that it has seen.
"""

from typing import TYPE_CHECKING

import numpy as np

from embodichain.utils.tensors import ALL, Index, host_rows

if TYPE_CHECKING:
    from embodichain.lab.sim.physics.world import World


class Staleness:
    """Every env is stale at first. `revision` is the world's when all envs were last up to date, or -1."""

    def __init__(self, num_envs: int) -> None:
        self.revision, self._seen = -1, np.full(num_envs, -1)

    def is_behind(self, world: "World") -> bool:
        """Whether anything at all has changed, be it only a control or a mass."""
        return self.revision != world.revision

    def find(self, world: "World", envs: Index | None = None) -> np.ndarray:
        """The ids of those of `envs`, or of all envs, that have moved, look different or were marked."""
        is_stale = world.changed_at > self._seen
        if envs is None:
            return is_stale.nonzero()[0]
        ids = np.arange(len(is_stale))[host_rows(envs)]
        return ids[is_stale[ids]]

    def mark(self, envs: Index = ALL) -> None:
        """Make some envs stale for a reason of the reader's own."""
        self.revision = self._seen[host_rows(envs)] = -1

    def clear(self, world: "World", ids: np.ndarray | None = None) -> None:
        """Note that some envs, or all, have been brought up to date."""
        if ids is None:
            self.revision = self._seen[:] = world.revision
        else:
            self._seen[ids] = world.revision
