"""What rigid objects and articulations share: a root body, masses and friction.

B is the number of envs, and N the number in `env_ids`. Getters return float32 copies. Setters act
at once, and take one row per selected env or a single row for all of them.
"""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import mujoco
import numpy as np
import torch
from torch import Tensor

from embodichain.lab.sim.common import BatchEntity
from embodichain.lab.sim.physics import LiveState, World
from embodichain.lab.sim.physics.delays import delay_buffers, restart_buffers
from embodichain.lab.sim.scene import Part, mask_id_of
from embodichain.lab.sim.scene.drives import scalar_joints
from embodichain.lab.sim.scene.variants import bounds_of
from embodichain.utils.names import Patterns, lookup, match
from embodichain.utils.rotations import as_pose_vectors, composed, pose_to_matrix, relative_pose
from embodichain.utils.tensors import Ids, Index, as_index, as_tensor, checked_values, count, refuse_unless, take

if TYPE_CHECKING:
    from embodichain.lab.sim.appearance import Appearance

_SIZE_OF = {
    "qpos": "nq",
    "qvel": "nv",
    "act": "na",
    "ctrl": "nu",
    "eq_active": "neq",
    "mocap_pos": "nmocap",
    "mocap_quat": "nmocap",
}


class Node(NamedTuple):
    """A link or a site in one env, which a sensor can be mounted on."""

    asset: "Asset"
    name: str
    env_id: int


class Asset(BatchEntity):
    """One or more bodies under a root.

    Attributes:
        body_ids: Each link's id in `sim.mj_model`.
        own_link_names: The links of the asset itself, without its file's furniture and loose objects.
        site_names: The named sites.
    """

    def __init__(
        self, cfg: Any, part: Part, world: World, appearance: "Appearance", loose_body: int | None = None
    ) -> None:
        """It stands for a whole part, which is about to join the scene, or for the tree of its `loose_body`."""
        super().__init__(cfg, world.device, world.num_envs)
        self.world, self._appearance = world, appearance
        self._part, self._loose_body, model = part, loose_body, part.model
        self._first = {size: world.scene.total(size) for size in ("nbody", "nactuator", *_SIZE_OF.values())}
        trees = part.trees if loose_body is None else (loose_body,)
        is_own = np.isin(model.body_rootid, trees)
        is_held = is_own | (loose_body is None)
        self.body_ids = {model.body(i).name: self._first["nbody"] + i for i in range(1, model.nbody) if is_held[i]}
        self.own_link_names = [model.body(body).name for body in np.flatnonzero(is_own)]
        self.site_names = [
            name for site in np.flatnonzero(is_held[model.site_bodyid]) if (name := model.site(site).name)
        ]
        self.root_name = model.body(trees[0]).name
        self._root, *self._other_roots = (self._first["nbody"] + tree for tree in trees)
        start = part.start_data().body(trees[0])
        self._default_pose = as_tensor(np.r_[start.xpos, np.roll(start.xquat, -1)], self.device, torch.float32)
        is_welded = (model.body_rootid == trees[0]) & (model.body_weldid == model.body_weldid[trees[0]])
        self._root_weld = as_index(self._first["nbody"] + np.flatnonzero(is_welded), self.device)
        joints = scalar_joints(model) if loose_body is None else np.zeros(0, int)
        self._joint_columns = np.c_[
            self._first["nq"] + part.model.jnt_qposadr[joints],
            self._first["nv"] + part.model.jnt_dofadr[joints],
        ]
        self._default_qpos = as_tensor(part.start["qpos"][part.model.jnt_qposadr[joints]], self.device, torch.float32)
        self._live = LiveState(world, self._root, self._joint_columns, self._default_qpos)

    @property
    def default_pose(self) -> Tensor:
        """The root's arena-frame pose (7,) that a reset restores."""
        return self._default_pose.clone()

    @property
    def has_free_root(self) -> bool:
        """Whether physics moves the root freely."""
        return self._root in self.world.scene.free_joints

    @property
    def live(self) -> LiveState:
        """The present state without copies, for terms that run on every step."""
        if self.world.revision != self._live.stale.revision:
            self._live.refresh(self.world)
        return self._live

    def get_local_pose(self, to_matrix: bool = False) -> Tensor:
        """The root's pose in the arena frame: (B, 7) as (x, y, z, qx, qy, qz, qw), or (B, 4, 4)."""
        pose = self.live.pose
        return pose_to_matrix(pose) if to_matrix else pose.clone()

    def set_local_pose(self, pose: Tensor, env_ids: Ids = None) -> None:
        """Place the root at (N, 7) or (N, 4, 4) in the arena frame, and carry the robot's other trees along.

        A free body keeps its velocity. A kinematic one that is placed step by step takes on that of its path.
        """
        envs, world = self._envs(env_ids), self.world
        if world.model.body_jntnum[self._root] and self._root not in world.scene.free_joints:
            raise RuntimeError(f"{self.uid}/{self.root_name} moves on joints of its own: use set_qpos")
        if self._part.model.nv == 0 and self._loose_body is None and self._part.model.body_geomnum[0]:
            raise RuntimeError(f"{self.uid!r} is furniture of the world, which only init_pos and init_rot can move")
        pose = as_pose_vectors(as_tensor(pose, self.device, torch.float64))
        pose = checked_values("pose", pose, (count(envs, self.num_instances), 7), like=pose)
        offsets = {
            tree: relative_pose(world.placed_pose(self._root, envs), world.placed_pose(tree, envs))
            for tree in self._other_roots
        }
        world.set_pose(self._root, envs, pose)
        for tree, offset in offsets.items():
            world.set_pose(tree, envs, composed(world.placed_pose(self._root, envs), offset))

    def get_velocity(self) -> Tensor:
        """The root's velocity (B, 6): linear then angular, at its origin, in arena axes."""
        return self.live.velocity.clone()

    def set_velocity(self, lin_vel: Tensor | None = None, ang_vel: Tensor | None = None, env_ids: Ids = None) -> None:
        """Set either or both (N, 3) halves of the root's velocity, at its origin and in arena axes."""
        envs = self._envs(env_ids)
        linear = None if lin_vel is None else self._rows("lin_vel", lin_vel, envs, 3)
        angular = None if ang_vel is None else self._rows("ang_vel", ang_vel, envs, 3)
        self.world.set_velocity(self._root, envs, linear, angular)

    def set_external_wrench(
        self, force: Tensor | None = None, torque: Tensor | None = None, env_ids: Ids = None
    ) -> None:
        """Push with (N, 3) in arena axes, until the next call or reset. None is 0.

        The force acts at the centre of mass of the root and all that is welded to it.
        """
        envs, world = self._envs(env_ids), self.world
        force, torque = (
            self._rows(name, 0.0 if x is None else x, envs, 3) for name, x in (("force", force), ("torque", torque))
        )
        masses = world.read_parameter("body_mass")[:, self._root_weld][envs].to(force)
        shares = (masses / masses.sum(1, keepdim=True)).nan_to_num()
        world.write(
            "xfrc_applied",
            envs,
            self._root_weld,
            shares[..., None] * torch.cat([force, torque], 1)[:, None],
            moved=False,
        )

    def set_center_of_mass(self, shift: Tensor, links: Patterns | None = None, env_ids: Ids = None) -> None:
        """Move the centres of mass of all or some links by (N, 3) from their nominal places, in the links' axes."""
        envs, (bodies, size) = self._envs(env_ids), self.body_index(links)
        shift = self._rows("shift", shift, envs, 3)
        refuse_unless(shift.isfinite(), "shift must be finite")
        self.world.shift_mass(bodies, envs, shift[:, None].expand(-1, size, 3))

    def set_color(self, rgb: Tensor, links: Patterns | None = None, env_ids: Ids = None, strength: float = 1.0) -> None:
        """Lay colours (N, 3), from 0 to 1, over all or some links' own. A `strength` of 0 restores those."""
        envs, (bodies, size) = self._envs(env_ids), self.body_index(links)
        self._appearance.paint(bodies, envs, self._rows("rgb", rgb, envs, 3)[:, None].expand(-1, size, 3), strength)

    def get_link_render_nodes(self, link_name: str) -> list[Node]:
        """A link or a site in each env, for `Camera.attach_to_parent_nodes`."""
        self.frame_id(link_name)
        return [Node(self, link_name, env) for env in range(self.num_instances)]

    def actor_of(self, link: str) -> int:
        """A link's number in contact rows, which is the same in every env."""
        return int(self.world.scene.actors.of_bodies[self.body_ids[link]])

    def frame_id(self, name: str) -> int:
        """The index in `Backend.frames` of a link, or else of a site. A site's changes as the scene grows."""
        if name in self.body_ids:
            return self.body_ids[name]
        model = self.world.model
        frames = {site: model.nbody + model.site(f"{self._part.uid}/{site}").id for site in self.site_names}
        return lookup(f"link or site of {self.uid!r}:", name, frames | self.body_ids)

    def reset(self, env_ids: Ids = None) -> None:
        """Restore this asset's initial state in some envs, and leave the other assets alone.

        An articulation resets its whole file, loose objects too.
        """
        envs, world, backend = self._envs(env_ids), self.world, self.world.backend
        spans = _spans(self._part.model, self._loose_body)
        columns = {
            size: slice(self._first[size] + own.start, self._first[size] + own.stop) for size, own in spans.items()
        }
        for name, size in _SIZE_OF.items():
            field = backend.state(name)
            field[envs, columns[size]] = as_tensor(self._part.start[name][spans[size]], self.device, field.dtype)
        backend.state("qacc_warmstart")[envs, columns["nv"]] = backend.applied_forces()[envs, columns["nv"]] = 0
        backend.state("xfrc_applied")[envs, columns["nbody"]] = 0
        if self._loose_body is None and world.model.nhistory:
            own = [x for (_, name), x in delay_buffers(world.model).items() if name.startswith(f"{self.uid}/")]
            restart_buffers(world.scene, backend, own, envs)
        if self.uid in world.drives:
            world.drives[self.uid].reset(envs)
        if world.kinematic:
            world.kinematic.reset(envs, columns["nmocap"])
        for root in (self._root, *self._other_roots):
            world.restore_fixed_body(root, envs)
        world.changed(envs)

    def release(self) -> None:
        """Let go of the file's model and of the live buffers. The manager calls this as it closes."""
        del self._part, self._live

    def destroy(self) -> None:
        """Raises RuntimeError while the manager is open: an asset stays, since ids are promised to last."""
        if not self.world.is_closed:
            raise RuntimeError(f"{self.uid!r} cannot leave its scene; close the SimulationManager instead")

    def _rows(self, name: str, values: Any, envs: Index, *shape: int) -> Tensor:
        like = self.world.backend.state("qpos")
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
        return take(self.world.read_parameter("body_mass"), bodies)


class RigidObject(Asset):
    """One body, or a loose object of a file with whatever hangs from it."""

    @property
    def mask_id(self) -> int:
        """The object's id in `sim.mask_labels`."""
        return mask_id_of(self.actor_of(self.root_name))

    @property
    def num_variants(self) -> int:
        """How many shapes its config lists."""
        return len(self._bounds)

    @property
    def variant_ids(self) -> Tensor:
        """Which of them each env has, (B,) int64. At first, env i has variant `i % num_variants`."""
        return self.world.shapes.of(self._root)[0]

    def set_variant(self, ids: Tensor | Sequence[int] | int, env_ids: Ids = None) -> None:
        """Give envs other shapes (N,), with the pose, the mass and the scale that they have."""
        envs, shapes = self._envs(env_ids), self.world.shapes
        ids, message = self._rows("ids", ids, envs), f"{self.uid!r} has the variants 0 to {self.num_variants - 1}"
        refuse_unless((ids >= 0) & (ids < self.num_variants) & (ids % 1 == 0), message)
        if self.num_variants > 1:
            shapes.set(self._root, envs, ids.long(), shapes.of(self._root, envs)[1])

    def get_scale(self) -> Tensor:
        """The factor (B,) on its size in each env."""
        return self.world.shapes.of(self._root)[1]

    def set_scale(self, scale: Tensor | float, env_ids: Ids = None) -> None:
        """Scale it about its origin by (N,), and keep its mass. A mesh takes the nearest multiple of 0.05.

        An object with a mesh among its shapes is held to its config's `scale_range`.
        """
        envs, shapes, variants = self._envs(env_ids), self.world.shapes, self._part.variants
        if variants is None:
            raise RuntimeError(f"{self.uid!r} belongs to a file; only an object from add_rigid_object can be scaled")
        scale = self._parameter_rows("scale", scale, envs)
        refuse_unless(scale > 0, "scale must be positive")
        has_mesh = any(shape.hulls for shape in variants.shapes)
        if has_mesh:
            low, high = variants.hull_scales[[0, -1]]
            message = f"{self.uid!r} has meshes for scales from {low:g} to {high:g}: widen its config's scale_range"
            refuse_unless((scale > low - 1e-6) & (scale < high + 1e-6), message)
        if variants.needs_hulls or not has_mesh:
            shapes.set(self._root, envs, shapes.of(self._root, envs)[0], scale)

    def get_bounds(self) -> Tensor:
        """The lowest and the highest corner (B, 2, 3) of the box around each env's shape, in the object's own frame."""
        variants, scales = self.world.shapes.of(self._root)
        return self._bounds[variants] * scales[:, None, None]

    @functools.cached_property
    def _bounds(self) -> Tensor:
        part = self._part
        bounds = (
            [x.bounds for x in part.variants.shapes]
            if part.variants
            else [bounds_of(part.model, self._loose_body or 1)]
        )
        with torch.inference_mode(False):
            return as_tensor(np.array(bounds), self.device, torch.float32)

    def get_mass(self) -> Tensor:
        """The mass in each env, (B,)."""
        return self._masses(self.body_index(None)[0]).sum(1)

    def set_mass(self, mass: Tensor | float, env_ids: Ids = None) -> None:
        """Set masses (N,). The inertia scales with them."""
        envs, world, (bodies, _) = self._envs(env_ids), self.world, self.body_index(None)
        mass, nominal = self._parameter_rows("mass", mass, envs), world.nominal("body_mass")[bodies]
        refuse_unless(mass > 0, "mass must be positive")
        world.set_mass(bodies, envs, mass[:, None] * (nominal / nominal.sum()).nan_to_num(1.0))

    def set_friction(self, friction: Tensor | float, env_ids: Ids = None) -> None:
        """Set sliding frictions (N,)."""
        envs, (bodies, size) = self._envs(env_ids), self.body_index(None)
        friction = self._parameter_rows("friction", friction, envs)
        self.world.set_friction(bodies, envs, friction[:, None].expand(-1, size))


def _spans(model: mujoco.MjModel, tree: int | None) -> dict[str, slice]:
    """For each size of the state, the entries of a whole model, or those of one tree."""
    if tree is None:
        return {size: slice(0, getattr(model, size)) for size in _SIZE_OF.values()} | {"nbody": slice(1, model.nbody)}
    joint_of_qpos = np.searchsorted(model.jnt_qposadr, np.arange(model.nq), side="right") - 1
    bodies = {
        "nbody": np.arange(model.nbody),
        "nq": model.jnt_bodyid[joint_of_qpos],
        "nv": model.dof_bodyid,
        "nmocap": np.flatnonzero(model.body_mocapid >= 0),
    }
    spans = {size: slice(*np.searchsorted(model.body_rootid[own], [tree, tree + 1])) for size, own in bodies.items()}
    return dict.fromkeys(_SIZE_OF.values(), slice(0, 0)) | spans
