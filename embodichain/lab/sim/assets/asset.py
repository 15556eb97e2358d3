"""What rigid objects and articulations share: a root body, masses and friction.

B is the number of envs, and N the number in `env_ids`. Getters return float32 copies. Setters act
at once, and take one row per selected env or a single row for all of them.
"""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from embodichain.lab.sim.common import BatchEntity
from embodichain.lab.sim.physics import LiveState
from embodichain.lab.sim.scene import Part, mask_id_of
from embodichain.lab.sim.scene.drives import scalar_joints
from embodichain.utils.names import Patterns, lookup, match
from embodichain.utils.rotations import as_pose_vectors, pose_to_matrix
from embodichain.utils.tensors import Ids, Index, as_index, as_tensor, checked_values, count, refuse_unless, take

if TYPE_CHECKING:
    from embodichain.lab.sim.manager import SimulationManager

_SIZE_OF = {
    "qpos": "nq",
    "qvel": "nv",
    "act": "na",
    "ctrl": "nu",
    "mocap_pos": "nmocap",
    "mocap_quat": "nmocap",
}


class Node(NamedTuple):
    """A link or a site in one env, which a sensor can be mounted on."""

    asset: "Asset"
    name: str
    env_id: int


class Asset(BatchEntity):
    """One or more bodies under a root."""

    def __init__(self, cfg: Any, part: Part, sim: "SimulationManager") -> None:
        super().__init__(cfg, sim.device, sim.num_envs)
        self.sim = sim
        self._part = part
        self._first = {size: sim.world.scene.total(size) for size in ("nbody", "nactuator", *_SIZE_OF.values())}
        self.body_ids = {part.model.body(i).name: self._first["nbody"] + i for i in range(1, part.model.nbody)}
        """Each link's id in `sim.mj_model`."""
        self.site_names = [name for i in range(part.model.nsite) if (name := part.model.site(i).name)]
        self.root_name = part.model.body(part.root).name
        self._root = self._first["nbody"] + part.root
        self._default_pose = as_tensor(part.root_start_pose(), self.device, torch.float32)
        joints = scalar_joints(part.model)
        self._joint_columns = np.c_[
            self._first["nq"] + part.model.jnt_qposadr[joints],
            self._first["nv"] + part.model.jnt_dofadr[joints],
        ]
        self._default_qpos = as_tensor(part.start["qpos"][part.model.jnt_qposadr[joints]], self.device, torch.float32)
        self._live = LiveState(sim.world, self._root, self._joint_columns, self._default_qpos)

    @property
    def default_pose(self) -> Tensor:
        """The root's pose (7,) that a reset restores."""
        return self._default_pose.clone()

    @property
    def live(self) -> LiveState:
        """The present state without copies, for terms that run on every step."""
        world = self.sim.world
        if self._live.revision != world.revision:
            self._live.refresh(world)
        return self._live

    def get_local_pose(self, to_matrix: bool = False) -> Tensor:
        """The root's pose in the arena frame: (B, 7) as (x, y, z, qx, qy, qz, qw), or (B, 4, 4)."""
        pose = self.live.pose
        return pose_to_matrix(pose) if to_matrix else pose.clone()

    def set_local_pose(self, pose: Tensor, env_ids: Ids = None) -> None:
        """Place the root at (N, 7) or (N, 4, 4) in the arena frame. Its velocity stays."""
        envs = self._envs(env_ids)
        pose = as_pose_vectors(as_tensor(pose, self.device, torch.float64))
        pose = checked_values("pose", pose, (count(envs, self.num_instances), 7), like=pose)
        self.sim.world.set_pose(self._root, envs, pose)

    def get_velocity(self) -> Tensor:
        """The root's velocity (B, 6): linear then angular, at its origin, in arena axes."""
        return self.live.velocity.clone()

    def set_velocity(self, lin_vel: Tensor | None = None, ang_vel: Tensor | None = None, env_ids: Ids = None) -> None:
        """Set either or both (N, 3) halves of what `get_velocity` returns."""
        envs = self._envs(env_ids)
        linear = None if lin_vel is None else self._rows("lin_vel", lin_vel, envs, 3)
        angular = None if ang_vel is None else self._rows("ang_vel", ang_vel, envs, 3)
        self.sim.world.set_velocity(self._root, envs, linear, angular)

    def set_external_wrench(
        self, force: Tensor | None = None, torque: Tensor | None = None, env_ids: Ids = None
    ) -> None:
        """Push on the root's centre of mass with (N, 3) in arena axes, until the next call or reset. None is 0."""
        envs = self._envs(env_ids)
        halves = {"force": force, "torque": torque}
        wrench = torch.cat([self._rows(name, 0.0 if x is None else x, envs, 3) for name, x in halves.items()], 1)
        self.sim.world.write("xfrc_applied", envs, slice(self._root, self._root + 1), wrench[:, None], moved=False)

    def set_center_of_mass(self, shift: Tensor, links: Patterns | None = None, env_ids: Ids = None) -> None:
        """Move the centres of mass of all or some links by (N, 3) from their nominal places, in the links' axes."""
        envs, (bodies, size) = self._envs(env_ids), self.body_index(links)
        shift = self._rows("shift", shift, envs, 3)
        refuse_unless(shift.isfinite(), "shift must be finite")
        self.sim.world.shift_mass(bodies, envs, shift[:, None].expand(-1, size, 3))

    def set_color(self, rgb: Tensor, links: Patterns | None = None, env_ids: Ids = None, strength: float = 1.0) -> None:
        """Lay colours (N, 3), from 0 to 1, over all or some links' own. A `strength` of 0 restores those."""
        envs, (bodies, size) = self._envs(env_ids), self.body_index(links)
        self.sim.appearance.paint(bodies, envs, self._rows("rgb", rgb, envs, 3)[:, None].expand(-1, size, 3), strength)

    def get_link_render_nodes(self, link_name: str) -> list[Node]:
        """A link or a site in each env, for `Camera.attach_to_parent_nodes`."""
        self.frame_id(link_name)
        return [Node(self, link_name, env) for env in range(self.num_instances)]

    def frame_id(self, name: str) -> int:
        """The index in `Backend.frames` of a link, or else of a site. A site's changes as the scene grows."""
        if name in self.body_ids:
            return self.body_ids[name]
        model = self.sim.world.model
        frames = {site: model.nbody + model.site(f"{self.uid}/{site}").id for site in self.site_names}
        return lookup(f"link or site of {self.uid!r}:", name, frames | self.body_ids)

    def reset(self, env_ids: Ids = None) -> None:
        """Restore this asset's initial state in some envs, and leave the other assets alone."""
        envs, world = self._envs(env_ids), self.sim.world
        for name, start in self._part.start.items():
            first = self._first[_SIZE_OF[name]]
            world.backend.state(name)[envs, first : first + len(start)] = as_tensor(start, self.device, self._dtype)
        world.backend.state("qacc_warmstart")[envs, self._first["nv"] : self._first["nv"] + self._part.model.nv] = 0
        world.backend.state("xfrc_applied")[envs, self._root] = 0
        world.restore_fixed_body(self._root, envs)
        world.changed(envs)

    def destroy(self) -> None:
        """Raises RuntimeError while the manager is open: an asset stays, since ids are promised to last."""
        if not self.sim.is_closed:
            raise RuntimeError(f"{self.uid!r} cannot leave its scene; close the SimulationManager instead")

    @property
    def _dtype(self) -> torch.dtype:
        return self.sim.world.backend.state("qpos").dtype

    def _rows(self, name: str, values: Any, envs: Index, *shape: int) -> Tensor:
        like = self.sim.world.backend.state("qpos")
        return checked_values(name, values, (count(envs, self.num_instances), *shape), like)

    def _parameter_rows(self, name: str, values: Any, envs: Index, *shape: int) -> Tensor:
        rows = self._rows(name, values, envs, *shape)
        refuse_unless(rows.isfinite() & (rows >= 0), f"{name} must be finite and not negative")
        return rows

    def body_index(self, links: Patterns | None) -> tuple[Index, int]:
        """The scene's ids of the links that regular expressions match, or of all; and how many they are."""
        ids = list(self.body_ids.values())
        chosen = ids if links is None else [ids[i] for i in match("link", links, list(self.body_ids))]
        return as_index(chosen, self.device), len(chosen)

    def _masses(self, bodies: Index) -> Tensor:
        return take(self.sim.world.read_parameter("body_mass"), bodies)


class RigidObject(Asset):
    """A single body."""

    @property
    def mask_id(self) -> int:
        """The object's id in `sim.mask_labels`."""
        return mask_id_of(self._root)

    def get_mass(self) -> Tensor:
        """The mass in each env, (B,)."""
        return self._masses(self.body_index(None)[0])[:, 0]

    def set_mass(self, mass: Tensor | float, env_ids: Ids = None) -> None:
        """Set masses (N,). The inertia scales with them."""
        envs = self._envs(env_ids)
        mass = self._parameter_rows("mass", mass, envs)
        self.sim.world.set_mass(self.body_index(None)[0], envs, mass[:, None])

    def set_friction(self, friction: Tensor | float, env_ids: Ids = None) -> None:
        """Set sliding frictions (N,)."""
        envs = self._envs(env_ids)
        friction = self._parameter_rows("friction", friction, envs)
        self.sim.world.set_friction(self.body_index(None)[0], envs, friction[:, None])
