"""Events and observations for rigid objects. `asset` is a uid."""

import math

import torch
from torch import Tensor

from embodichain.lab.gym.task_env import TaskEnv
from embodichain.lab.sim import RigidObject
from embodichain.lab.sim.scene.variants import CORNERS
from embodichain.utils.field_types import NonNegative, Range
from embodichain.utils.names import Names, as_list
from embodichain.utils.rotations import quat_multiply, quat_of_yaw, rotate
from embodichain.utils.tensors import upload

_TRIES = 64


def randomize_shape(env: TaskEnv, env_ids: Tensor, asset: str) -> None:
    """Draw one of an object's variants, and a scale within its config's `scale_range`."""
    own = env.sim.get_rigid_object(asset)
    low, high = getattr(own.cfg, "scale_range", (1, 1))
    variants, scales = env.rng.uniform((0, low), (own.num_variants, high), env_ids=env_ids).unbind(1)
    own.set_variant(variants.floor().clamp(max=own.num_variants - 1), env_ids)
    if (low, high) != (1, 1):
        own.set_scale(scales, env_ids)


def place_on_surface(
    env: TaskEnv,
    env_ids: Tensor,
    assets: Names,
    surface: str | float = 0.0,
    x: Range | None = None,
    y: Range | None = None,
    yaw: NonNegative = math.pi,
    gap: NonNegative = 0.01,
    avoid: Names | None = None,
) -> None:
    """Set objects down at random, `gap` metres clear of each other and of the objects in `avoid`.

    `surface` is a level object's uid, or a height. The objects' middles fall within `x` and `y`, in the arena frame;
    by default each lies wholly on the surface. Each has its starting orientation, turned by up to `yaw` radians.
    One for which there is no room is put above those in its way.
    """
    if isinstance(surface, str):
        area = _box(table := env.sim.get_rigid_object(surface), env_ids, table.live.pose[env_ids])
    elif x is None or y is None:
        raise ValueError("a surface that is given as a height needs the ranges x and y")
    else:
        area = torch.full((len(env_ids), 2, 3), surface, dtype=torch.float32, device=env.device)
    taken = []  # Upright cylinders: a middle (N, 2), a radius and a top.
    for other in map(env.sim.get_rigid_object, as_list(avoid or [])):
        low, high = _box(other, env_ids, other.live.pose[env_ids]).unbind(1)
        taken.append(((low + high)[:, :2] / 2, (high - low)[:, :2].norm(dim=1) / 2, high[:, 2]))
    for own in map(env.sim.get_rigid_object, as_list(assets)):
        upright = torch.nn.functional.pad(own.default_pose[3:], (3, 0)).expand(len(env_ids), 7)
        low, high = _box(own, env_ids, upright).unbind(1)
        radius, draws = (high - low)[:, :2].norm(dim=1) / 2, env.rng.uniform(size=2 * _TRIES, env_ids=env_ids)
        ends = [
            given or (area[:, 0, i, None] + radius[:, None], area[:, 1, i, None] - radius[:, None])
            for i, given in enumerate((x, y))
        ]
        tries = torch.stack([a + (b - a) * u for (a, b), u in zip(ends, draws.chunk(2, 1), strict=True)], 2)
        floors = area[:, 1, 2, None].expand(-1, _TRIES)
        for middle, other_radius, top in taken:
            is_near = (tries - middle[:, None]).norm(dim=2) < (radius + other_radius + gap)[:, None]
            floors = floors.maximum(top[:, None] + gap).where(is_near, floors)
        floor, best = floors.min(1)
        place, turn = (
            tries.take_along_dim(best[:, None, None], 1)[:, 0],
            quat_of_yaw(env.rng.uniform(-yaw, yaw, env_ids=env_ids)),
        )
        foot = torch.cat([(low + high)[:, :2] / 2, low[:, 2:]], 1)
        position = torch.cat([place, floor[:, None]], 1) - rotate(turn, foot)
        own.set_local_pose(torch.cat([position, quat_multiply(turn, upright[:, 3:])], 1), env_ids)
        taken.append((place, radius, floor + (high - low)[:, 2]))


def object_pose(env: TaskEnv, asset: str) -> Tensor:
    """The pose (B, 7) of the middle of the box around an object, in the arena frame."""
    own = env.sim.get_rigid_object(asset)
    position, quat = own.live.pose.split([3, 4], 1)
    return torch.cat([position + rotate(quat, own.get_bounds().mean(1)), quat], 1)


def object_size(env: TaskEnv, asset: str) -> Tensor:
    """The edges (B, 3) of the box around an object, along its own axes."""
    return env.sim.get_rigid_object(asset).get_bounds().diff(dim=1)[:, 0]


def _box(own: RigidObject, env_ids: Tensor, pose: Tensor) -> Tensor:
    """The lowest and the highest corner (N, 2, 3), in the arena frame, of an object that is at `pose` (N, 7)."""
    low, high = own.get_bounds()[env_ids, :, None].unbind(1)
    corners = high.where(upload(CORNERS > 0, own.device), low)
    return torch.stack((rotate(pose[:, None, 3:], corners) + pose[:, None, :3]).aminmax(dim=1), 1)
