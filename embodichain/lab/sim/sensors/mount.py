"""A sensor's pose on its parent, in each env."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
import warp as wp
from torch import Tensor

from embodichain.lab.sim.assets import Node
from embodichain.utils.kernels import Launcher
from embodichain.utils.tensors import upload

if TYPE_CHECKING:
    from embodichain.lab.sim.manager import SimulationManager

wp.set_module_options({"enable_backward": False})

_TURNINGS = ("fully", "yaw", "never")
_FULLY, _YAW = range(2)


@wp.kernel
def _place(
    first_thread: int,
    frames: wp.array2d[wp.transform],
    parents: wp.array[int],
    local: wp.array[wp.transform],
    offset: wp.array[wp.transform],
    turning: int,
    out: wp.array[wp.transform],
) -> None:
    env = first_thread + wp.tid()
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

    def __init__(self, sim: "SimulationManager", pose: Tensor, turning: str) -> None:
        """`turning` says how the sensor follows its parent's orientation: "fully", "yaw" or "never"."""
        self._sim = sim
        self.local = pose.to(sim.device).repeat(sim.num_envs, 1)
        self._nodes: list[Node] = []
        self._parents = torch.zeros(sim.num_envs, dtype=torch.int32, device=sim.device)
        self._parents_scene: object = None
        self._place = Launcher(
            _place, sim.device, parents=self._parents, local=self.local, turning=_TURNINGS.index(turning)
        )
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
        if len(nodes) != self._sim.num_envs:
            raise RuntimeError(f"got {len(nodes)} parent nodes for {self._sim.num_envs} envs")
        for env, node in enumerate(nodes):
            if not isinstance(node, Node) or node.asset.sim is not self._sim or node.env_id != env:
                raise ValueError(f"env {env} needs a parent node of its own, in this simulation; got {node!r}")
        self._nodes, self._parents_scene = list(nodes), None

    def arena_pose(self, offset: Tensor | None = None) -> Tensor:
        """The arena-frame pose (B, 7) of the sensor, or of a frame at `offset` (1, 7) from it."""
        world = self._sim.world
        if self._nodes and self._parents_scene is not world.scene:  # Sites are renumbered as the scene grows.
            places = [(node.asset, node.name) for node in self._nodes]
            frames = {(asset, name): asset.frame_id(name) for asset, name in set(places)}
            self._parents.copy_(upload([frames[place] for place in places], self._sim.device))
            self._parents_scene = world.scene
        out = torch.empty_like(self.local)
        self._place(len(out), frames=world.frames()[0], offset=self._no_offset if offset is None else offset, out=out)
        return out
