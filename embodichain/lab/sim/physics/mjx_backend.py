"""The backend on MJX. Torch tensors are the master copy, and pass to and from jitted functions through DLPack."""

import copy
import functools
import os
from collections.abc import Callable
from typing import Any

import mujoco
import numpy as np
import torch
from mujoco.batch import Batch
from torch import Tensor

from embodichain.lab.sim.physics.array_backend import DERIVED_CONSTANTS, ArrayBackend
from embodichain.lab.sim.physics.array_kernels import ContactPool
from embodichain.lab.sim.physics.backend import STATE_FIELDS
from embodichain.lab.sim.scene import Scene
from embodichain.lab.sim.scene.surfaces import LEAST_FRICTION, firm_solref
from embodichain.utils.extras import needs_extra
from embodichain.utils.kernels import struct_of
from embodichain.utils.tensors import Index, host_rows, upload

# Or JAX takes three quarters of a GPU for itself, in each process. It reads this when it first uses a device.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

with needs_extra("mjx"):
    import jax
    import jax.numpy as jnp
    from mujoco import mjx
    from mujoco.mjx._src.constraint import _kbi
    from mujoco.mjx._src.math import quat_mul, rotate
    from mujoco.mjx._src.support import contact_force_dim

_KINEMATICS = ("xpos", "xquat", "subtree_com", "cvel", "cdof")
_DYNAMICS = ("qacc", "qfrc_actuator", "actuator_force", "qfrc_smooth", "qfrc_constraint", "sensordata")
_BIASES = ("qfrc_bias", "qfrc_gravcomp")
_LOADS = ("cacc", "cfrc_int")
_CONTACT = ("geom", "pos", "frame", "dist")

Arrays = dict[str, Any]


def check_supported(model: mujoco.MjModel, device: Any = None) -> Any:
    """The model in MJX, on a JAX device or else on the CPU, or a ValueError that names what MJX lacks."""
    device = device or jax.devices("cpu")[0]
    try:
        if model.nhistory:
            raise NotImplementedError("the delay and the interval of actuators and sensors are not implemented.")
        if model.geom_adhesion.any() or model.pair_adhesion.any():
            raise NotImplementedError("the adhesion of geoms is not implemented.")
        model = copy.copy(model)
        model.geom_surfacevel[:], model.flg_surfacevel = 0, False  # `_with_moving_surfaces` stands in for MJX there.
        with jax.default_device(device):
            return mjx.put_model(model, device, impl="jax")
    except NotImplementedError as error:
        raise ValueError(f'the backend "mjx" cannot run this scene: {error}') from None


class MjxBackend(ArrayBackend):
    """MJX has a slot for every contact that could ever happen, so nothing overflows."""

    def __init__(self, scene: Scene, faults: Tensor) -> None:
        model, num_envs, device = scene.physics_model, len(faults), faults.device
        try:
            place = jax.devices(device.type)[device.index or 0]
        except (RuntimeError, IndexError):
            raise ValueError(f'JAX has no device {device}: install it with pip install "jax[cuda13]"') from None
        self._place, self._m = place, check_supported(model, place)
        with jax.default_device(place):
            self._d = mjx.make_data(self._m, place, impl="jax")
        if not (self._d._impl.contact.dim > 1).any():  # Its elliptic solver fails on a scene without friction.
            self._m = self._m.tree_replace({"opt.cone": mjx.ConeType.PYRAMIDAL})
        slots, example = len(self._d._impl.contact.dist), mujoco.MjData(model)

        def zeros(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
            return torch.zeros(num_envs, *shape, dtype=dtype, device=device)

        names = (*STATE_FIELDS, *_KINEMATICS, *_DYNAMICS, *_LOADS, *_BIASES, "M")
        self._arrays = {name: zeros(*np.shape(getattr(example, name))) for name in names}
        self._arrays |= {
            "geom": zeros(slots, 2, dtype=torch.int32),
            "pos": zeros(slots, 3),
            "frame": zeros(slots, 3, 3),
        }
        self._arrays |= {"dist": zeros(slots), "force": zeros(slots, 6), "surfacevel": zeros(slots, 3)}
        pool = {name: self._arrays[name].flatten(0, 1) for name in (*_CONTACT, "force", "surfacevel")}
        envs = torch.arange(num_envs, dtype=torch.int32, device=device).repeat_interleave(slots)
        self._pool = struct_of(ContactPool, env=envs, **pool)
        self._parameters: dict[str, Tensor] = {}
        self._friction = zeros(model.ngeom) + torch.inf
        self._geom_owners = upload(scene.geom_owners(), device)
        self._surfaces = {
            "friction": self._friction,
            "bouncy": zeros(model.ngeom) + upload(scene.bouncy_geoms(), device),
        }
        if model.geom_surfacevel.any():
            self._surfaces["velocity"] = zeros(model.ngeom, 6) + upload(model.geom_surfacevel, device, torch.float32)
        self._old_constants, self._host_batch = np.zeros(num_envs, bool), None
        self._jitted = functools.cache(functools.partial(_jitted, self._m, self._d))
        super().__init__(scene, faults, max(slots, 1))

    def parameter(self, name: str) -> Tensor:
        if name not in self._parameters:
            with torch.inference_mode(False):
                shared = upload(getattr(self._model, name), self._device, torch.float32)
                self._parameters[name] = shared.expand(len(self._friction), *shared.shape).clone()
        return self._parameters[name]

    def set_friction(self, envs: Index, friction: Tensor) -> None:
        self._friction[envs] = friction[:, self._geom_owners].float()

    def set_surface_velocities(self, geoms: Tensor, velocities: Tensor) -> None:
        if "velocity" not in self._surfaces:
            with torch.inference_mode(False):
                self._surfaces["velocity"] = self._friction.new_zeros(*self._friction.shape, 6)
        self._surfaces["velocity"][:, geoms] = velocities

    def refresh_constants(self, envs: Index) -> None:
        super().refresh_constants(envs)
        self._old_constants[host_rows(envs)] = True

    def _array(self, name: str) -> Tensor:
        return self._arrays[name]

    def _advance(self, with_loads: bool) -> None:
        self._call(_step, self._write_loads is not None)  # One compiled function serves every substep.

    def _kinematics(self) -> None:
        self._call(_kinematics, False)

    def _dynamics(self, with_loads: bool) -> None:
        self._call(_dynamics, with_loads)

    def _set_constants(self) -> None:
        """MJX has no mj_setConst, so MuJoCo's own runs on the host."""
        batch: Any = self._host_batch or Batch(self._model, len(self._friction))
        for name in self._parameters.keys() & {"body_mass", "body_inertia", "body_ipos", "dof_armature"}:
            batch.expand(name)[:] = self._parameters[name].numpy(force=True)
        batch.set_const(np.flatnonzero(self._old_constants))
        for name in DERIVED_CONSTANTS:
            if self.parameter(name).numel():
                self.parameter(name).copy_(torch.from_numpy(batch.expand(name)))
        self._old_constants[:], self._host_batch = False, batch

    def _call(self, stage: Callable[..., Arrays], with_loads: bool) -> None:
        def to_jax(tensors: dict[str, Tensor]) -> Arrays:
            return {name: jax.dlpack.from_dlpack(x) for name, x in tensors.items() if x.numel()}

        if not self._model.nv:  # MJX needs something that moves.
            stage = _poses
        # DLPack takes only the tensors of torch's current GPU.
        with jax.default_device(self._place), torch.cuda.device(self._device if self._device.type == "cuda" else -1):
            state = to_jax({name: self._arrays[name] for name in STATE_FIELDS})
            results = self._jitted(stage, with_loads)(state, to_jax(self._parameters), to_jax(self._surfaces))
            jax.block_until_ready(results)  # It reads the tensors that are about to be written.
            for name, values in results.items():
                if values.size:
                    self._arrays[name].copy_(torch.from_dlpack(values))


def _jitted(model: Any, data: Any, stage: Callable[..., Arrays], with_loads: bool) -> Callable[..., Arrays]:
    def of_one_env(state: Arrays, parameters: Arrays, surfaces: Arrays) -> Arrays:
        typed = {name: values.astype(getattr(data, name).dtype) for name, values in state.items()}
        with jax.default_matmul_precision("highest"):  # A GPU's default has three digits.
            return stage(model.replace(**parameters), data.replace(**typed), surfaces, with_loads)

    return jax.jit(jax.vmap(of_one_env))


def _fields(d: Any, names: tuple[str, ...]) -> Arrays:
    return {name: getattr(d._impl if name in _LOADS else d, name) for name in names}


def _poses(m: Any, d: Any, surfaces: Arrays, with_loads: bool) -> Arrays:
    """For a scene in which no body has a joint."""
    positions, quats = list(m.body_pos), list(m.body_quat)
    for body, (parent, mocap) in enumerate(zip(m.body_parentid, m.body_mocapid, strict=True)):
        if mocap >= 0:
            positions[body], quats[body] = d.mocap_pos[mocap], d.mocap_quat[mocap]
        elif parent:
            positions[body] = positions[parent] + rotate(positions[body], quats[parent])
            quats[body] = quat_mul(quats[parent], quats[body])
    return {"xpos": jnp.stack(positions), "xquat": jnp.stack(quats)}


def _kinematics(m: Any, d: Any, surfaces: Arrays, with_loads: bool) -> Arrays:
    return _fields(mjx.com_vel(m, mjx.com_pos(m, mjx.kinematics(m, d))), _KINEMATICS)


def _forward(m: Any, d: Any, surfaces: Arrays, with_loads: bool) -> Any:
    """`mjx.forward`, with what was set of `surfaces`. The compiler drops the constraints that are made twice."""
    d = mjx.fwd_position(m, d)
    if (contact := d._impl.contact).dist.size:
        lower = surfaces["friction"][contact.geom].min(1, keepdims=True)
        sliding = jnp.where(jnp.isfinite(lower), jnp.maximum(lower, LEAST_FRICTION), contact.friction[:, :2])
        is_bouncy = surfaces["bouncy"][contact.geom].any(1, keepdims=True)
        solref = jnp.where(is_bouncy, jnp.array(firm_solref(m.opt.timestep)), contact.solreffriction)
        contact = contact.replace(friction=contact.friction.at[:, :2].set(sliding), solreffriction=solref)
        d = mjx.make_constraint(m, d.tree_replace({"_impl.contact": contact}))
        d = _with_moving_surfaces(m, d, surfaces["velocity"]) if "velocity" in surfaces else d
    d = mjx.sensor_vel(m, mjx.fwd_velocity(m, mjx.sensor_pos(m, d)))
    d = mjx.fwd_acceleration(m, mjx.fwd_actuation(m, d))
    d = mjx.sensor_acc(m, mjx.solve(m, d) if d._impl.efc_J.size else d.replace(qacc=d.qacc_smooth))
    return mjx.rne_postconstraint(m, d) if with_loads else d


def _surface_velocities(d: Any, velocities: Any) -> Any:
    """MuJoCo's `surfacevel` (contacts, 3): of the second geom over the first, along both tangents and in spin."""
    contact = d._impl.contact
    twists = jnp.einsum("csij,cshj->cshi", d.geom_xmat[contact.geom], velocities[contact.geom].reshape(-1, 2, 2, 3))
    linear = twists[:, :, 0] + jnp.cross(twists[:, :, 1], contact.pos[:, None] - d.geom_xpos[contact.geom])
    slide, spin = (jnp.einsum("cij,cj->ci", contact.frame, x[:, 1] - x[:, 0]) for x in (linear, twists[:, :, 1]))
    return jnp.c_[slide[:, 1:], spin[:, 0]]


def _with_moving_surfaces(m: Any, d: Any, velocities: Any) -> Any:
    """Friction damps the surfaces' own velocities along with the bodies'."""
    contact, aref, is_elliptic = d._impl.contact, d._impl.efc_aref, m.opt.cone == mjx.ConeType.ELLIPTIC
    solref = jnp.where(
        contact.solreffriction.any(1, keepdims=True) & is_elliptic, contact.solreffriction, contact.solref
    )
    damping = jax.vmap(lambda solref, solimp: _kbi(m, solref, solimp, 0.0)[1])(solref, contact.solimp)
    drag = (damping * (contact.dist < contact.includemargin))[:, None] * _surface_velocities(d, velocities)
    for axis in range(3):
        slots = np.flatnonzero(contact.dim > axis + 1)
        rows, own = contact.efc_address[slots], drag[slots, axis]
        if is_elliptic:
            aref = aref.at[rows + 1 + axis].add(-own)
        else:
            own *= contact.friction[slots, axis]
            aref = aref.at[rows + 2 * axis].add(-own).at[rows + 2 * axis + 1].add(own)
    return d.tree_replace({"_impl.efc_aref": aref})


def _dynamics(m: Any, d: Any, surfaces: Arrays, with_loads: bool) -> Arrays:
    d = _forward(m, d, surfaces, with_loads)
    inertia = mjx.full_m(m, d)[np.repeat(np.arange(m.nv), m.M_rownnz), m.M_colind]
    return _fields(d, _KINEMATICS + _DYNAMICS + _BIASES + _LOADS * with_loads) | {"M": inertia}


def _step(m: Any, d: Any, surfaces: Arrays, with_loads: bool) -> Arrays:
    d = _forward(m, d, surfaces, with_loads)
    slides = {"surfacevel": _surface_velocities(d, surfaces["velocity"])} if "velocity" in surfaces else {}
    contact, force = d._impl.contact, jnp.zeros((len(d._impl.contact.dist), 6))
    for dim in set(contact.dim):
        own, slots = contact_force_dim(m, d, dim)
        force = force.at[slots].set(own)
    if m.nu:  # As in MuJoCo, a drive that is at its limit gives the integrator no damping.
        least, most = m.actuator_forcerange.T
        is_free = ~m.actuator_forcelimited.astype(bool) | ((least < d.actuator_force) & (d.actuator_force < most))
        m = m.replace(actuator_biasprm=m.actuator_biasprm.at[:, 2].multiply(is_free))
    after = (mjx.euler if m.opt.integrator == mjx.IntegratorType.EULER else mjx.implicit)(m, d)
    contacts = {name: getattr(contact, name) for name in _CONTACT} | {"force": force} | slides
    changed = ("time", "qpos", "qvel", "act", "qacc_warmstart")
    return _fields(d, _KINEMATICS + _DYNAMICS + _LOADS * with_loads) | _fields(after, changed) | contacts
