"""Mounting a sensor: finding its parent, its pose on that in each env, and the base of the sensors with an `offset`."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
import warp as wp
from torch import Tensor

from embodichain.lab.sim.assets import Asset, Node, RigidObject
from embodichain.lab.sim.physics import World
from embodichain.lab.sim.sensors.base import BaseSensor, SensorCfg
from embodichain.utils import ConfigError, configclass
from embodichain.utils.kernels import Launcher
from embodichain.utils.names import unknown
from embodichain.utils.rotations import pose_to_matrix
from embodichain.utils.tensors import Ids, all_ids, upload

if TYPE_CHECKING:
    from embodichain.lab.sim.manager import SimulationManager

wp.set_module_options({"enable_backward": False})

_TURNINGS = ("fully", "yaw", "never")
_FULLY, _YAW = range(2)


def resolve_parent_nodes(parent: str, assets: Mapping[str, Any], num_envs: int) -> list[Node]:
    """One node per env for a link, a site or a rigid object, given by its name or as "uid/name".

    An articulation's uid stands for its root link, unless a link has that name.

    Raises:
        ValueError: If nothing has that name, or several assets do.
        RuntimeError: If the asset is not in each of `num_envs` envs.
    """
    places: dict[str, tuple[Any, str]] = {}
    for uid, asset in assets.items():
        if not isinstance(asset, RigidObject):
            places |= {
                f"{uid}/{name}": (asset, name) for name in (*asset.link_names, *getattr(asset, "site_names", ()))
            }
    found = [parent] if parent in places else [key for key, (_, name) in places.items() if name == parent]
    roots = {uid: (asset, asset.root_name) for uid, asset in assets.items() if isinstance(asset, Asset)}
    if parent in roots and parent not in found and (not found or isinstance(assets[parent], RigidObject)):
        found.append(parent)
    places |= roots
    if not found:
        raise ValueError(unknown("parent", parent, places))
    if len(found) > 1:
        raise ValueError(f"the parent {parent!r} is ambiguous: it could be {' or '.join(map(repr, found))}")
    asset, name = places[found[0]]
    nodes = list(asset.get_link_render_nodes(name))
    if len(nodes) != num_envs or any(node is None for node in nodes):
        present = sum(node is not None for node in nodes)
        raise RuntimeError(f"the parent {found[0]!r} is in {present} envs, and {num_envs} are needed")
    return nodes


def body_of(node: Node) -> int:
    """The id of a node's link, or of the link that carries its site."""
    frame, model = node.asset.frame_id(node.name), node.asset.world.model
    return frame if frame < model.nbody else int(model.site_bodyid[frame - model.nbody])


@wp.kernel
def _place(
    first_thread: int,
    frames: wp.array2d[wp.transform],
    parents: wp.array[int],
    local: wp.array[wp.transform],
    offset: wp.array[wp.transform],
    turning: int,
    envs: wp.array[wp.int64],
    out: wp.array[wp.transform],
) -> None:
    env = int(envs[first_thread + wp.tid()])
    parent = frames[env, parents[env]]
    if turning != _FULLY:
        ahead = wp.transform_vector(parent, wp.vec3(1.0, 0.0, 0.0))
        yaw = wp.where(turning == _YAW, wp.atan2(ahead[1], ahead[0]), 0.0)
        parent = wp.transform(
            wp.transform_get_translation(parent), wp.quat_from_axis_angle(wp.vec3(0.0, 0.0, 1.0), yaw)
        )
    out[env] = parent * local[env] * offset[0]


class Mount:
    """`local` (B, 7) is the pose in the parent's frame, which is the arena's until `attach`."""

    def __init__(self, world: World, pose: Tensor, turning: str) -> None:
        """`turning` says how the sensor follows its parent's orientation: "fully", "yaw" or "never"."""
        self._world = world
        self.local = pose.to(world.device).repeat(world.num_envs, 1)
        self._nodes: list[Node] = []
        self._parents = torch.zeros(world.num_envs, dtype=torch.int32, device=world.device)
        self._parents_scene: object = None
        self._place = Launcher(
            _place, world.device, parents=self._parents, local=self.local, turning=_TURNINGS.index(turning)
        )
        self._everyone = all_ids(world.num_envs, world.device)
        self._no_offset = self.local.new_tensor([[0, 0, 0, 0, 0, 0, 1]])

    @property
    def parent(self) -> Node | None:
        """The parent in env 0."""
        return self._nodes[0] if self._nodes else None

    @property
    def is_attached(self) -> bool:
        """Whether there is a parent in each env."""
        return bool(self._nodes)

    def attach(self, nodes: Sequence[Any]) -> None:
        """Take one node per env as the parent."""
        if len(nodes) != self._world.num_envs:
            raise RuntimeError(f"got {len(nodes)} parent nodes for {self._world.num_envs} envs")
        for env, node in enumerate(nodes):
            if not isinstance(node, Node) or node.asset.world is not self._world or node.env_id != env:
                raise ValueError(f"env {env} needs a parent node of its own, in this simulation; got {node!r}")
        self._nodes, self._parents_scene = list(nodes), None

    def arena_pose(self, offset: Tensor | None = None, env_ids: Tensor | None = None) -> Tensor:
        """The arena-frame pose (B, 7) of the sensor, or of a frame at `offset` (1, 7) from it.

        With `env_ids`, the other envs' rows mean nothing.
        """
        world = self._world
        if self._nodes and self._parents_scene is not world.scene:  # Sites are renumbered as the scene grows.
            places = [(node.asset, node.name) for node in self._nodes]
            frames = {(asset, name): asset.frame_id(name) for asset, name in set(places)}
            self._parents.copy_(upload([frames[place] for place in places], self._world.device))
            self._parents_scene = world.scene
        out, envs = torch.empty_like(self.local), self._everyone if env_ids is None else env_ids
        offset = self._no_offset if offset is None else offset
        self._place(envs.shape[0], frames=world.frames()[0], offset=offset, envs=envs, out=out)
        return out


@configclass(kw_only=True)
class MountedSensorCfg(SensorCfg):
    """`offset.parent` is a link, a site or a rigid object, by name or as "uid/name"."""

    offset: SensorCfg.OffsetCfg = SensorCfg.OffsetCfg()

    def __post_init__(self) -> None:
        if any((*self.init_pos, *self.init_rot)) or self.init_local_pose is not None:
            raise ConfigError("this sensor is placed by offset, not by init_pos, init_rot or init_local_pose")


class MountedSensor(BaseSensor):
    """Its frame is its parent's, moved and turned by `cfg.offset`.

    Its `update` gives the data from the world's state and from `state_tensors`, so a reset or a snapshot leaves it out.
    """

    cfg: MountedSensorCfg

    def __init__(self, config: MountedSensorCfg, *, owner: "SimulationManager") -> None:
        self.sim = owner
        super().__init__(owner.checked_cfg(config, MountedSensorCfg), owner.device)
        offset = self.cfg.offset
        quat = torch.nn.functional.normalize(torch.tensor(offset.quat, dtype=torch.float32), dim=0)
        self._mount = Mount(self.world, torch.cat([quat.new_tensor(offset.pos), quat]), self._turning())
        if offset.parent is not None:
            self._mount.attach(resolve_parent_nodes(offset.parent, owner.assets, owner.num_envs))

    def get_local_pose(self, to_matrix: bool = False) -> Tensor:
        """The pose in the parent's frame: (B, 7) or (B, 4, 4)."""
        return pose_to_matrix(self._mount.local) if to_matrix else self._mount.local.clone()

    def get_arena_pose(self, to_matrix: bool = False) -> Tensor:
        self._check_readable()
        return pose_to_matrix(self._mount.arena_pose()) if to_matrix else self._mount.arena_pose()

    def reset(self, env_ids: Ids = None) -> None:
        """Drop some envs' held and delayed samples."""
        self._forget(self._envs(env_ids))

    def kept_data(self) -> dict[str, Tensor]:
        return {}

    def _turning(self) -> str:
        return "fully"

    def _allocate(self, **shapes: tuple[int, ...]) -> dict[str, Tensor]:
        """Put zeros (B, *shape) into the data. Keys that start with "is_" are boolean."""
        for key, shape in shapes.items():
            dtype = torch.bool if key.startswith("is_") else torch.float32
            self._data[key] = torch.zeros(self.num_instances, *shape, dtype=dtype, device=self.device)
        return {key: self._data[key] for key in shapes}
