"""The backend on MuJoCo Warp. Torch tensors are views of its arrays, and its work is replayed as graphs."""

from collections.abc import Callable, Hashable

import mujoco_warp as mjw
import numpy as np
import torch
import warp as wp
from mujoco import mjtGeom
from torch import Tensor

from embodichain.lab.sim.physics.array_backend import DERIVED_CONSTANTS, ArrayBackend
from embodichain.lab.sim.physics.array_kernels import ContactPool
from embodichain.lab.sim.physics.backend import DIVERGED, TOO_MANY_CONSTRAINTS, TOO_MANY_CONTACTS
from embodichain.lab.sim.scene import Scene
from embodichain.lab.sim.scene.surfaces import LEAST_FRICTION, SLIDING_CONDIM, firm_solref
from embodichain.utils.graphs import Graphs, on_torch_stream
from embodichain.utils.kernels import struct_of
from embodichain.utils.tensors import Index, upload

wp.set_module_options({"enable_backward": False})

_OVERFLOW = mjw.OverflowType
_CONTACT_OVERFLOW = int(_OVERFLOW.BROADPHASE | _OVERFLOW.NARROWPHASE | _OVERFLOW.CCD)
_CONSTRAINT_OVERFLOW = int(_OVERFLOW.NEFC | _OVERFLOW.NJMAX_NNZ)
_BAD_ACCELERATION = int(_OVERFLOW.BADQACC)
_Friction = wp.types.vector(5, float)


@wp.kernel
def _take_overflow(overflow: wp.array[int], faults: wp.array[wp.uint8]) -> None:
    bits = overflow[wp.tid()]
    found = wp.where((bits & _BAD_ACCELERATION) != 0, DIVERGED, 0)
    found = found | wp.where((bits & _CONTACT_OVERFLOW) != 0, TOO_MANY_CONTACTS, 0)
    faults[wp.tid()] = wp.uint8(found | wp.where((bits & _CONSTRAINT_OVERFLOW) != 0, TOO_MANY_CONSTRAINTS, 0))


@wp.kernel
def _overrule_friction(
    count: wp.array[int],
    pool: ContactPool,
    overruled: wp.array2d[float],
    owners: wp.array[int],
    bouncy: wp.array[wp.bool],
    firm: wp.vec2,
    friction: wp.array[_Friction],
    solreffriction: wp.array[wp.vec2],
    dim: wp.array[int],
) -> None:
    index = wp.tid()
    geoms = pool.geom[index]
    if index < count[0] and wp.min(geoms) >= 0:
        if bouncy[geoms[0]] or bouncy[geoms[1]]:
            solreffriction[index] = firm
        lower = wp.min(overruled[pool.env[index], owners[geoms[0]]], overruled[pool.env[index], owners[geoms[1]]])
        if wp.isfinite(lower):
            friction[index][0] = wp.max(lower, LEAST_FRICTION)
            friction[index][1] = wp.max(lower, LEAST_FRICTION)
            dim[index] = wp.where(lower < LEAST_FRICTION, 1, wp.max(dim[index], SLIDING_CONDIM))


@wp.kernel
def _place_geoms(
    geom_body: wp.array[int],
    geom_pos: wp.array2d[wp.vec3],
    geom_quat: wp.array2d[wp.quat],
    xpos: wp.array2d[wp.vec3],
    xquat: wp.array2d[wp.quat],
    geom_xpos: wp.array2d[wp.vec3],
    geom_xquat: wp.array2d[wp.quat],
) -> None:
    """This engine places fixed geoms only once. Its quaternions hold wxyz."""
    env, geom = wp.tid()
    outer, inner = xquat[env, geom_body[geom]], geom_quat[env % geom_quat.shape[0], geom]
    turn = wp.quat(outer[1], outer[2], outer[3], outer[0])
    quat = turn * wp.quat(inner[1], inner[2], inner[3], inner[0])
    geom_xpos[env, geom] = xpos[env, geom_body[geom]] + wp.quat_rotate(turn, geom_pos[env % geom_pos.shape[0], geom])
    geom_xquat[env, geom] = wp.quat(quat[3], quat[0], quat[1], quat[2])


def buffer_sizes(scene: Scene) -> tuple[int, int]:
    """The room for contacts and for constraint rows in each env: the config's, or enough to lie on the ground."""
    model, cfg = scene.physics_model, scene.cfg
    moving = (model.body_weldid[model.geom_bodyid] > 0) & ((model.geom_contype | model.geom_conaffinity) != 0)
    kinds = model.geom_type[moving]
    points = np.select([kinds == mjtGeom.mjGEOM_SPHERE, kinds == mjtGeom.mjGEOM_CAPSULE], [1, 2], 4).sum()
    # A robot with many links touches with few at once. Loose objects also touch each other.
    contacts = cfg.max_contacts or int(
        min(points, 48) * (1 + bool(model.nhfield or scene.solid_geoms()))
        + 8 * len(scene.free_joints)
        + 8
        + 4 * model.npair
    )
    rows_per_contact = 2 * (max(3, *model.geom_condim, *model.pair_dim, 0) - 1)
    others = 6 * model.neq + np.count_nonzero(model.dof_frictionloss) + model.jnt_limited.sum() + 2 * model.ntendon
    return contacts, cfg.max_constraints or int(others + rows_per_contact * contacts)


class WarpBackend(ArrayBackend):
    """Its own `reset_data` is not used: on env 0 that empties the contact pool of every env."""

    def __init__(self, scene: Scene, faults: Tensor) -> None:
        self._device, self._num_envs = faults.device, len(faults)
        model, (contacts, constraints) = scene.physics_model, buffer_sizes(scene)
        with on_torch_stream(self._device):
            try:
                self._m = mjw.put_model(model)
            except NotImplementedError as error:
                raise ValueError(f'the backend "warp" cannot run this scene: {error}') from None
            self._m.opt.warn_overflow = False
            self._d = mjw.make_data(model, self._num_envs, nconmax=contacts, njmax=constraints)
            pool = self._d.contact
            self._contact_ids = wp.array(np.arange(self._d.naconmax), dtype=int)
            arrays = {name: getattr(pool, name) for name in ("geom", "pos", "frame", "dist", "surfacevel")}
            self._pool = struct_of(
                ContactPool, env=pool.worldid, force=wp.zeros(len(pool.dist), wp.spatial_vector), **arrays
            )
        self._views: dict[str, Tensor] = {}
        self._parameters: dict[str, Tensor] = {}
        self._friction: Tensor | None = None
        self._bouncy, self._geom_owners = (upload(x, self._device) for x in (scene.bouncy_geoms(), scene.geom_owners()))
        self._has_misplaced_geoms = False
        self.graphs = Graphs(self._device)
        super().__init__(scene, faults, min(2 * contacts, constraints))

    def _array(self, name: str) -> Tensor:
        if name not in self._views:
            with torch.inference_mode(False):
                unused = torch.zeros(self._num_envs, 0, dtype=torch.float32, device=self._device)  # It has no plugins.
                self._views[name] = unused if name == "plugin_state" else wp.to_torch(getattr(self._d, name))
        return self._views[name]

    def parameter(self, name: str) -> Tensor:
        if name not in self._parameters:
            shared = getattr(self._m, name)
            with torch.inference_mode(False):
                own = self._parameters[name] = wp.to_torch(shared).repeat_interleave(self._num_envs, 0)
            setattr(self._m, name, wp.from_torch(own, shared.dtype))
            self.graphs.clear()  # They hold the shared array's address.
        self._has_misplaced_geoms |= name in ("body_pos", "geom_pos")
        return self._parameters[name]

    def set_friction(self, envs: Index, friction: Tensor) -> None:
        if self._friction is None:
            with torch.inference_mode(False):
                self._friction = self._applied.new_full((self._num_envs, friction.shape[1]), torch.inf)
            inputs = [
                self._d.nacon,
                self._pool,
                wp.from_torch(self._friction),
                wp.from_torch(self._geom_owners),
                wp.from_torch(self._bouncy),
                wp.vec2(firm_solref(self._model.opt.timestep)),
                self._d.contact.friction,
                self._d.contact.solreffriction,
                self._d.contact.dim,
            ]
            self._m.callback.contactfilter = lambda m, d: wp.launch(_overrule_friction, d.naconmax, inputs)
            self.graphs.clear()
        self._friction[envs] = friction.float()

    def set_surface_velocities(self, geoms: Tensor, velocities: Tensor) -> None:
        self._m.flg_surfacevel = True  # `parameter` drops the graphs that were captured without it.
        self.parameter("geom_surfacevel")[:, geoms] = velocities

    def _run(self, key: Hashable, work: Callable[[], None]) -> None:
        self.graphs.run(key, work)

    def _advance(self, with_loads: bool) -> None:
        self._m.opt.run_rne_postconstraint = with_loads
        self._d.overflow.zero_()  # It is sticky.
        mjw.step(self._m, self._d)
        # It gives 0 past the pool's end, which an overflow leaves `nacon` beyond, and for what has no constraint.
        mjw.contact_force(self._m, self._d, self._contact_ids, False, self._pool.force)
        wp.launch(_take_overflow, self._num_envs, [self._d.overflow, wp.from_torch(self._engine_faults)])

    def _keep_applied_forces(self) -> None:
        wp.copy(wp.from_torch(self._applied), self._d.qfrc_actuator)

    def _kinematics(self) -> None:
        for stage in (mjw.kinematics, mjw.com_pos, mjw.com_vel):
            stage(self._m, self._d)

    def _dynamics(self, with_loads: bool) -> None:
        self._m.opt.run_rne_postconstraint = with_loads
        mjw.forward(self._m, self._d)

    def _set_constants(self) -> None:
        for name in DERIVED_CONSTANTS:
            self.parameter(name)
        groups = mjw.SetConstGroup.FIXED | mjw.SetConstGroup.INERT0
        self._run(("constants",), lambda: mjw.set_const(self._m, self._d, groups, restore=False))

    def _catch_up(self) -> None:
        def place() -> None:
            m, d = self._m, self._d
            mjw.kinematics(m, d)
            wp.launch(
                _place_geoms,
                d.geom_xpos.shape,
                [m.geom_bodyid, m.geom_pos, m.geom_quat, d.xpos, d.xquat, d.geom_xpos, d.geom_xquat],
            )

        if self._has_misplaced_geoms:
            self._has_misplaced_geoms = False
            self._run(("geoms",), place)
        super()._catch_up()
