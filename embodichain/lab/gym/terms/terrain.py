"""Terms for a task that has a `terrain`."""

import functools

import torch
from torch import Tensor

from embodichain.lab.gym.task_env import TaskEnv
from embodichain.lab.gym.terms.feet import STANDING_STILL
from embodichain.utils.field_types import Fraction, Positive
from embodichain.utils.rotations import relative_pose, rotate


class PlaceOnTerrain:
    """A reset event that carries the robot to its tile. List it after the events that set the root's pose.

    It is lifted by the highest ground under any of its links. The kind of tile is drawn at each reset. The level stays
    as the curriculum left it; in an env's first episode after seeding it is drawn from the easiest `start` share.
    """

    def __init__(self, env: TaskEnv, asset: str | None = None) -> None:
        own = self._asset = env.asset(asset)
        links = env.sim.world.frames()[0][0, own.body_index(own.own_link_names)[0]]
        self._link_places = relative_pose(own.live.pose[:1], links)[None, :, :3]  # In the root's frame, at the start.
        weights = torch.tensor(
            [tile.weight for tile in env.terrain.cfg.tiles.values()], dtype=torch.float32, device=env.device
        )
        self._kind_of = functools.partial(torch.bucketize, boundaries=weights.cumsum(0)[:-1] / weights.sum())
        self._has_level = torch.zeros(env.num_envs, dtype=torch.bool, device=env.device)

    def __call__(self, env: TaskEnv, env_ids: Tensor, start: Fraction = 0.5) -> None:
        terrain, (kind, level) = env.terrain, env.rng.uniform(size=2, env_ids=env_ids).T.contiguous()
        terrain.kinds[env_ids] = self._kind_of(kind)
        first_level = (level * (start * terrain.cfg.levels)).long()
        terrain.levels[env_ids] = terrain.levels[env_ids].where(self._has_level[env_ids], first_level)
        self._has_level.index_fill_(0, env_ids, True)
        pose, origins = self._asset.live.pose[env_ids], terrain.get_origins(env_ids)
        links = (pose[:, :3] + origins)[:, None] + rotate(pose[:, None, 3:], self._link_places)
        pose[:, :2] += origins[:, :2]
        pose[:, 2] += terrain.get_heights(links, below=True).amax(1)
        self._asset.set_local_pose(pose, env_ids)

    def reset(self, env_ids: Tensor) -> None:
        """Levels outlast an episode."""

    def state_tensors(self) -> dict[str, Tensor]:
        """What a snapshot keeps."""
        return {"_has_level": self._has_level}

    def reseed(self, env_ids: Tensor) -> None:
        self._has_level.index_fill_(0, env_ids, False)


def terrain_levels(env: TaskEnv, env_ids: Tensor, command: str = "velocity", asset: str | None = None) -> Tensor:
    """A curriculum: one level up after walking off the tile, and one down after a fall or for hardly moving.

    An env that masters the hardest level goes to a random one. Returns every env's level.
    """
    terrain, fell = env.terrain, env.terminated[env_ids]
    from_origin = env.asset(asset).live.pose[env_ids, :2] - terrain.get_origins(env_ids)[:, :2]
    walked = from_origin.norm(dim=1) / terrain.cfg.tile_size
    is_stuck = (walked < 0.25) & (env.commands[command][env_ids, :2].norm(dim=1) > STANDING_STILL)
    levels = terrain.levels[env_ids] + ((walked > 0.5) & ~fell).long() - (fell | is_stuck).long()
    anywhere = (env.rng.uniform(env_ids=env_ids) * terrain.cfg.levels).long()
    terrain.levels[env_ids] = levels.clamp(min=0).where(levels < terrain.cfg.levels, anywhere)
    return terrain.levels


def off_terrain(env: TaskEnv, margin: float = 1.0, asset: str | None = None) -> Tensor:
    """A termination, best marked as a time-out: the robot is within `margin` metres of the terrain's rim."""
    x, y, *_ = env.asset(asset).live.pose.unbind(1)
    west, south, east, north = env.terrain.bounds.flatten().unbind()
    return (x - west).minimum(east - x).minimum(y - south).minimum(north - y) < margin


def off_tile(env: TaskEnv, asset: str | None = None) -> Tensor:
    """The robot has walked off the tile that it started on. It serves as a time-out, and as the metric `success`."""
    terrain = env.terrain
    centres = torch.stack([terrain.levels, terrain.kinds], 1) * terrain.cfg.tile_size
    return (env.asset(asset).live.pose[:, :2] - centres).abs().amax(1) > terrain.cfg.tile_size / 2


def height_scan(
    env: TaskEnv, sensor: str = "scan", offset: float | None = None, limit: Positive = 1.0, clean: bool = False
) -> Tensor:
    """Each ray's distance (B, N) down the arena's Z, less `offset`, within `limit`. A miss reads as `limit`.

    An `offset` of None is the sensor's starting height, so that level ground reads 0 under a robot of any size.
    """
    scan = env.sim.get_sensor(sensor)
    return scan.get_clipped(scan.start_height if offset is None else offset, limit, clean)
