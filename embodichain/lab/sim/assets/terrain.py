"""The terrain, and which of its tiles each env is on."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from embodichain.lab.sim.assets.asset import RigidObject
from embodichain.lab.sim.physics import World
from embodichain.lab.sim.scene import Part
from embodichain.lab.sim.scene.terrain import HeightMap
from embodichain.lab.sim.terrain_cfg import TerrainCfg
from embodichain.utils.tensors import Ids, as_tensor

if TYPE_CHECKING:
    from embodichain.lab.sim.appearance import Appearance


class Terrain(RigidObject):
    """A static object. Every env has the whole of it to itself.

    Attributes:
        origins: (levels, kinds, 3), the point on the ground in the middle of each tile.
        levels, kinds: (B,) int64, each env's tile. A task's events and curriculum write them.
        bounds: (2, 2), the lowest X and Y, and then the highest.
    """

    cfg: TerrainCfg

    def __init__(self, cfg: TerrainCfg, part: Part, world: World, appearance: "Appearance", ground: HeightMap) -> None:
        super().__init__(cfg, part, world, appearance)
        self.origins, self._heights, corner = (
            as_tensor(x, self.device, torch.float32) for x in (ground.origins, ground.heights, ground.corner)
        )
        self._cell, self._last = ground.cell, corner.new_tensor(ground.heights.shape[::-1]) - 1
        self.bounds = torch.stack([corner, corner + self._last * ground.cell])
        self.levels, self.kinds = torch.zeros(2, self.num_instances, dtype=torch.int64, device=self.device)

    def get_origins(self, env_ids: Ids = None) -> Tensor:
        """The middle (N, 3) of some envs' tiles, in the arena frame."""
        envs = self._envs(env_ids)
        return self.origins[self.levels[envs], self.kinds[envs]]

    def get_heights(self, points: Tensor) -> Tensor:
        """The surface's arena-frame Z (...) at the X and Y of `points` (..., 2 or 3). Beyond the rim, the rim's."""
        grid = ((as_tensor(points, self.device, torch.float32)[..., :2] - self.bounds[0]) / self._cell).clamp(min=0)
        cell = grid.floor().minimum(self._last - 1)
        (column, row), (u, v) = cell.long().unbind(-1), (grid - cell).clamp(max=1).unbind(-1)
        near, far = self._heights[row, column], self._heights[row + 1, column + 1]
        side = torch.where(u > v, self._heights[row, column + 1], self._heights[row + 1, column])
        return near + (side - near) * u.maximum(v) + (far - side) * u.minimum(v)

    def set_local_pose(self, pose: Tensor, env_ids: Ids = None) -> None:
        """Raises RuntimeError: `origins` and `get_heights` hold in every env."""
        raise RuntimeError(f"the terrain {self.uid!r} cannot be moved")
