"""The terrain, and which of its tiles each env is on."""

from typing import TYPE_CHECKING

import torch
import warp as wp
from torch import Tensor

from embodichain.lab.sim.assets.asset import RigidObject
from embodichain.lab.sim.assets.columns import NOTHING, Columns, columns_of, height_under
from embodichain.lab.sim.physics import World
from embodichain.lab.sim.scene import Part
from embodichain.lab.sim.scene.terrain import Landscape
from embodichain.lab.sim.terrain_cfg import TerrainCfg
from embodichain.utils.kernels import Launcher
from embodichain.utils.tensors import Ids, as_tensor

if TYPE_CHECKING:
    from embodichain.lab.sim.appearance import Appearance

wp.set_module_options({"enable_backward": False})


@wp.kernel
def _find_heights(
    first_thread: int, columns: Columns, below: bool, points: wp.array2d[float], heights: wp.array[float]
) -> None:
    index, z = first_thread + wp.tid(), wp.float32(-NOTHING)
    if below:
        z = wp.max(points[index, 2], columns.base)
    given = wp.vec2(points[index, 0], points[index, 1])
    place = wp.min(wp.max(given, columns.corner), columns.corner + columns.size)
    heights[index] = wp.where(wp.isfinite(given), height_under(columns, wp.vec3(place[0], place[1], z)), wp.nan)


class Terrain(RigidObject):
    """A static object. Every env has the whole of it to itself.

    Attributes:
        origins: (levels, kinds, 3), the point on the ground where robots start in each tile.
        levels, kinds: (B,) int64, each env's tile. A task's events and curriculum write them.
        bounds: (2, 2), the lowest X and Y, and then the highest.
    """

    cfg: TerrainCfg

    def __init__(self, cfg: TerrainCfg, part: Part, world: World, appearance: "Appearance", land: Landscape) -> None:
        super().__init__(cfg, part, world, appearance)
        self.origins, self.bounds = (as_tensor(x, self.device, torch.float32) for x in (land.origins, land.bounds))
        self.columns = columns_of(land, self.device)
        self._find_heights = Launcher(_find_heights, self.device, columns=self.columns)
        self.levels, self.kinds = torch.zeros(2, self.num_instances, dtype=torch.int64, device=self.device)

    def get_origins(self, env_ids: Ids = None) -> Tensor:
        """The origins (N, 3) of some envs' tiles, in the arena frame."""
        envs = self._envs(env_ids)
        return self.origins[self.levels[envs], self.kinds[envs]]

    def get_heights(self, points: Tensor, below: bool = False) -> Tensor:
        """The surface's arena-frame Z (...) at the X and Y of `points` (..., 2 or 3). Beyond the rim, the rim's.

        It is the highest surface there. With `below`, an overhang above a point's own Z does not count.
        """
        points = as_tensor(points, self.device, torch.float32)
        if points.ndim == 0 or points.shape[-1] < 2 + below:
            raise ValueError(f"points must have shape (..., {'3' if below else '2 or 3'}), got {tuple(points.shape)}")
        heights = points.new_empty(points.shape[:-1])
        self._find_heights(
            heights.numel(), below=below, points=points.reshape(-1, points.shape[-1]), heights=heights.view(-1)
        )
        return heights

    def set_local_pose(self, pose: Tensor, env_ids: Ids = None) -> None:
        """Raises RuntimeError: `origins` and `get_heights` hold in every env."""
        raise RuntimeError(f"the terrain {self.uid!r} cannot be moved")
