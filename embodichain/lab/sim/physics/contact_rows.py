"""The contacts of the latest substeps, in the one layout that every engine writes and every sensor reads."""

import torch
import warp as wp
from torch import Tensor

from embodichain.utils.kernels import Records
from embodichain.utils.tensors import Index, fill

MAX_SUBSTEPS = 8
"""The most substeps that an engine takes in one call. It bounds the rows' memory and the wait for Ctrl-C."""


@wp.struct
class ContactRow:
    """One contact with a positive normal impulse, in the arena frame."""

    position: wp.vec3
    normal: wp.vec3  # From the first actor to the second.
    friction: wp.vec3  # The tangential impulse on the second actor.
    impulse: float
    distance: float
    slip_speed: float  # Of one surface over the other, as the substep began.
    actors: wp.vec2i  # As `Scene.geom_actors` numbers them.
    geoms: wp.vec2i  # In `Scene.physics_model`; -1 for a flex.


class ContactRows:
    """Compact rows: substep s of env e has `rows[e, bounds[e, s] : bounds[e, s + 1]]`.

    `lost[e, s]` counts the rows of that substep that the engine could not hand over.
    """

    def __init__(self, num_envs: int, device: torch.device) -> None:
        self.rows = Records(ContactRow, (num_envs, 16), device)
        self.bounds = torch.zeros(num_envs, MAX_SUBSTEPS + 1, dtype=torch.int32, device=device)
        self.lost = torch.zeros(num_envs, MAX_SUBSTEPS, dtype=torch.int32, device=device)
        self.substeps = 1
        """How many substeps the rows cover."""
        self.serial = 0
        """Counts the engine's calls, so that a reader can tell new rows from old."""

    @property
    def capacity(self) -> int:
        """How many rows each env has room for, over all substeps."""
        return self.rows.bytes.shape[1]

    def grow(self, capacity: int) -> None:
        """Make room for `capacity` rows per env, keeping the present ones."""
        old = self.rows.bytes
        self.rows = Records(ContactRow, (len(old), capacity), old.device)
        self.rows.bytes[:, : old.shape[1]] = old

    def clear(self, envs: Index) -> None:
        """Drop the rows of some envs."""
        fill(self.bounds, envs)
        fill(self.lost, envs)

    def last_substep(self) -> dict[str, Tensor]:
        """For a snapshot: that substep's rows as bytes, from the first on; their number; and how many were lost."""
        first, end = self.bounds[:, self.substeps - 1].long(), self.bounds[:, self.substeps]
        steps = torch.arange(max(int((end - first).max()), 1), device=first.device)
        rows = self.rows.bytes.take_along_dim((first[:, None] + steps).clamp(max=self.capacity - 1)[..., None], 1)
        is_used = (steps < (end - first)[:, None])[..., None]
        return {"rows": rows * is_used, "row_count": end - first, "lost_rows": self.lost[:, self.substeps - 1]}

    def restore_last_substep(self, saved: dict[str, Tensor], envs: Tensor, body_actors: Tensor) -> None:
        """Write back some envs' entries of `last_substep`. `body_actors` has the actor of each body."""
        if (width := saved["rows"].shape[1]) > self.capacity:
            self.grow(width)
        self.clear(envs)
        self.rows.bytes[envs, :width, : saved["rows"].shape[2]] = saved["rows"]
        if saved["rows"].shape[2] < self.rows.bytes.shape[2]:  # Format version 1 has bodies for actors, and no geoms.
            bodies = self.rows["actors"][envs, :width]
            self.rows["actors"][envs, :width] = body_actors[bodies].where(bodies > 0, bodies)
        self.bounds[envs, self.substeps] = saved["row_count"].int()
        self.lost[envs, self.substeps - 1] = saved["lost_rows"]
