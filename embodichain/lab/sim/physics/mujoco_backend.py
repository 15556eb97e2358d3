"""The CPU backend: MuJoCo's batch API on its own thread pool. `Backend` documents the methods."""

import copy
from typing import Any

import mujoco
import numpy as np
import torch
from torch import Tensor

from embodichain.lab.sim.physics import mujoco_callbacks as callbacks
from embodichain.lab.sim.physics.backend import STATE_FIELDS, Sampling
from embodichain.lab.sim.physics.contact_rows import ContactRows
from embodichain.lab.sim.physics.motors import motor_tables
from embodichain.lab.sim.physics.mujoco_callbacks import ACCELERATION, ACTUATION, FRAMES, STALE
from embodichain.lab.sim.physics.mujoco_native import NativeBatch
from embodichain.lab.sim.physics.speed_limits import speed_limit_tables
from embodichain.lab.sim.scene import Scene
from embodichain.lab.sim.scene.surfaces import firm_solref
from embodichain.utils.tensors import ALL, Index, host_rows

_STATE_NAMES = {"qacc_warmstart": "warmstart", "plugin_state": "plugin"}
_OWN_BOUNDS = ("geom_rbound", "geom_aabb")  # For a mesh, `set_const` would put back those of the shared model.
_CREEP = 1e-100  # MuJoCo skips surface velocities in a model whose own are all zero.


class MujocoBackend:
    """A `Backend` in which an env is one row of state; threads, not envs, own the MjData."""

    def __init__(self, scene: Scene, faults: Tensor, threads: int) -> None:
        model, num_envs = scene.physics_model, len(faults)
        self._model = model
        solids = _skipped_solids(scene)
        self._batch = NativeBatch(_without_kinematics(_with_moving_surfaces(model), solids), num_envs, threads)
        self._states = self._batch.states()
        data = scene.start
        self._start = np.empty(self._states.shape[1])
        mujoco.mj_getState(model, data, self._start, mujoco.mjtState.mjSTATE_INTEGRATION)
        self._fields = {name: self._state_view(name, np.shape(getattr(data, name))) for name in STATE_FIELDS}
        self._parameters: dict[str, Tensor] = {}

        frame_count, (places, speed_limits) = model.nbody + model.nsite, speed_limit_tables(scene)
        self._arrays = {
            "geom_actor": scene.geom_actors(model),
            "frame_body": np.r_[: model.nbody, model.site_bodyid].astype(np.int32),
            "geom_body": model.geom_bodyid.astype(np.int32),
            "body_root": model.body_rootid.astype(np.int32),
            "progress": np.zeros(num_envs, np.int32),
            "wanted_rows": np.zeros(num_envs, np.int32),
            "faults": faults.numpy(),
            "stages": np.zeros(num_envs, np.uint8),
            "poses": np.zeros((num_envs, frame_count, 7), np.float32),
            "velocities": np.zeros((num_envs, frame_count, 6), np.float32),
            "applied_forces": np.zeros((num_envs, model.nv), np.float32),
            "actuator_forces": np.zeros((num_envs, model.nv), np.float32),
            "accelerations": np.zeros((num_envs, model.nv), np.float32),
            "readings": np.zeros((num_envs, model.nsensordata), np.float32),
            "geom_owner": scene.geom_owners(),
            "solid_poses": _geom_poses(model, solids),
            "bouncy": scene.bouncy_geoms(),
            "limited_places": places,
            "speed_limits": speed_limits,
            "drive_loads": np.zeros((num_envs, len(places)), np.float32),
            "uncut_controls": np.zeros((num_envs, len(places))),
        }
        for name in ("gainprm", "biasprm") if len(places) else ():
            self._arrays[name] = self.parameter(f"actuator_{name}").numpy()
        motor_places, motors = motor_tables(scene)
        self._arrays |= {"motor_places": motor_places, "motors": np.tile(motors, (num_envs, 1, 1))}
        if len(motors):
            self.parameter("actuator_forcerange")  # For the callbacks to write to.
        self._tensors = {name: torch.from_numpy(array) for name, array in self._arrays.items()}
        self._job = callbacks.new_job()
        self._job_address = self._job.ctypes.data
        self._set(**{name: array.ctypes.data for name, array in self._arrays.items()})
        self._set(
            **{size: getattr(model, size) for size in ("nbody", "nsite", "nv", "ngeom", "nactuator", "nsensordata")}
        )
        self._set(first_solid=solids.start, solid_count=len(solids), motor_count=len(motors))
        self._set(limited_count=len(places), firm_solref=firm_solref(scene.dt))
        self._set(dt=model.opt.timestep, is_discrete=model.opt.integrator == mujoco.mjtIntegrator.mjINT_DISCRETE)
        self._set(needs_full_forward=self._job["is_discrete"] or _actuation_needs_full_forward(model))
        self._has_old_constants, self._any_old_constants = np.zeros(num_envs, bool), False
        self._common_stage = STALE
        self._stage_read = STALE
        self._has_actuation = False  # In any env: only then does a new control outdate anything.
        self.reset(ALL)

    def state(self, name: str) -> Tensor:
        return self._fields[name]

    def parameter(self, name: str) -> Tensor:
        if name not in self._parameters:
            with torch.inference_mode(False):
                self._parameters[name] = torch.from_numpy(self._batch.expand(name, getattr(self._model, name)))
        return self._parameters[name]

    def set_friction(self, envs: Index, friction: Tensor) -> None:
        if "friction" not in self._arrays:
            self._arrays["friction"] = np.full((len(self._states), friction.shape[1]), np.inf)
            self._set(friction=self._arrays["friction"].ctypes.data)
        self._arrays["friction"][host_rows(envs)] = friction.numpy()

    def set_surface_velocities(self, geoms: Tensor, velocities: Tensor) -> None:
        self.parameter("geom_surfacevel")[:, geoms] = velocities + _CREEP

    def use_geoms(self, body: int, geoms: slice, envs: Index, is_used: Tensor) -> None:
        for name in ("geom_contype", "geom_conaffinity"):
            self.parameter(name)[envs, geoms] = is_used.int()
        self.parameter("body_bvhadr")[envs, body] = -1  # Its hierarchy of boxes fits only the model's own geoms.
        self.parameter("body_sameframe")[envs, body] *= bool(self._model.body_simple[body])
        self.parameter("geom_sameframe")[envs, geoms] = 0

    def changed(self, envs: Index, moved: bool) -> None:
        stages, rows = self._arrays["stages"], host_rows(envs)
        if moved:
            stages[rows] = STALE
        elif self._has_actuation:
            stages[rows] = np.minimum(stages[rows], FRAMES)
        self._common_stage = STALE

    def refresh_constants(self, envs: Index) -> None:
        self._has_old_constants[host_rows(envs)] = self._any_old_constants = True

    def step(self, substeps: int, contacts: ContactRows, sampling: Sampling) -> None:
        # What was read after the last call will be read again, and costs less while the env is loaded.
        stage = min(self._stage_read, ACTUATION) if substeps > 1 else STALE
        self._stage_read = self._common_stage = STALE
        self._has_actuation = stage > FRAMES
        self._arrays["progress"].fill(0)
        self._arrays["stages"].fill(STALE)
        self._set(substeps=substeps, stage=stage, bounds=contacts.bounds.data_ptr(), lost=contacts.lost.data_ptr())
        unfinished = None
        while True:
            self._set(rows=contacts.rows.bytes.data_ptr(), capacity=contacts.capacity, any_unfinished=0)
            self._apply(callbacks.step.address, unfinished, save=True)
            if not self._job["any_unfinished"]:
                break
            unfinished = np.flatnonzero(self._arrays["progress"] < substeps).astype(np.int32)
            contacts.grow(int(self._arrays["wanted_rows"].max()) * 5 // 4)
        self._common_stage = stage
        sampling.launch()

    def reset(self, envs: Index) -> None:
        self._states[host_rows(envs)] = self._start
        self._arrays["applied_forces"][host_rows(envs)] = self._arrays["drive_loads"][host_rows(envs)] = 0
        self.changed(envs, moved=True)

    def frames(self) -> tuple[Tensor, Tensor]:
        self._derive(FRAMES)
        return self._tensors["poses"], self._tensors["velocities"]

    def applied_forces(self) -> Tensor:
        return self._tensors["applied_forces"]

    def drive_loads(self) -> Tensor:
        return self._tensors["drive_loads"]

    def motors(self) -> Tensor:
        return self._tensors["motors"]

    def readings(self) -> Tensor:
        return self._tensors["readings"]

    def actuator_forces(self) -> Tensor:
        self._derive(ACTUATION)
        return self._tensors["actuator_forces"]

    def accelerations(self) -> Tensor:
        self._derive(ACCELERATION)
        return self._tensors["accelerations"]

    def jacobian(self, frame: int) -> Tensor:
        jacobians = np.empty((len(self._states), 6, self._model.nv))
        self._set(jacobian_frame=frame, jacobians=jacobians.ctypes.data)
        self._apply(callbacks.jacobian.address)
        return torch.from_numpy(jacobians)

    def inertia_and_bias(self) -> tuple[Tensor, Tensor]:
        inertias, biases = (np.empty((len(self._states), size)) for size in (self._model.nC, self._model.nv))
        self._set(nC=self._model.nC, inertias=inertias.ctypes.data, biases=biases.ctypes.data)
        self._apply(callbacks.inertia_and_bias.address)
        return torch.from_numpy(inertias), torch.from_numpy(biases)

    def record_loads(self, bodies: Tensor, loads: Tensor) -> None:
        arrays = {
            "load_bodies": bodies.numpy(),
            "loads": loads.numpy(),
            "old_qvel": np.zeros((len(loads), self._model.nv)),
        }
        self._arrays |= arrays
        self._set(load_count=len(bodies), **{name: array.ctypes.data for name, array in arrays.items()})

    def defer_controls(self, columns: Tensor, controls: Tensor, waits: Tensor) -> None:
        arrays = {"deferred_columns": columns.numpy(), "deferred_controls": controls.numpy(), "waits": waits.numpy()}
        self._arrays |= arrays
        self._set(deferred_count=len(columns), **{name: array.ctypes.data for name, array in arrays.items()})

    def recompute_loads(self, env_ids: Tensor) -> None:
        self._apply(callbacks.loads.address, host_rows(env_ids).astype(np.int32))

    def _derive(self, stage: int) -> None:
        """Bring the envs that are behind `stage`, and only those, up to it."""
        self._stage_read = max(self._stage_read, stage)
        if self._common_stage < stage:
            behind = (self._arrays["stages"] < stage).nonzero()[0].astype(np.int32)
            if len(behind):
                self._has_actuation |= stage > FRAMES
                self._set(stage=stage)
                self._apply(callbacks.derive.address, behind)
            self._common_stage = stage

    def _apply(self, callback: int, ids: np.ndarray | None = None, save: bool = False) -> None:
        if self._any_old_constants:  # Put off until now, since one reset's events may change masses several times.
            old = np.flatnonzero(self._has_old_constants).astype(np.int32)
            kept = {name: self._parameters[name].numpy()[old] for name in _OWN_BOUNDS if name in self._parameters}
            self._batch.set_const(old)
            for name, values in kept.items():
                self._parameters[name].numpy()[old] = values
            self._has_old_constants[:] = self._any_old_constants = False
        self._batch.apply(callback, self._job_address, ids, save)

    def _set(self, **values: Any) -> None:
        for name, value in values.items():
            self._job[name] = value

    def _state_view(self, name: str, shape: tuple[int, ...]) -> Tensor:
        bit = int(getattr(mujoco.mjtState, f"mjSTATE_{_STATE_NAMES.get(name, name).upper()}"))
        start, size = mujoco.mj_stateSize(self._model, bit - 1), mujoco.mj_stateSize(self._model, bit)
        return torch.from_numpy(self._states)[:, start : start + size].view(len(self._states), *shape)


def _with_moving_surfaces(model: mujoco.MjModel) -> mujoco.MjModel:
    """The model, ready for `set_surface_velocities`."""
    if (on_mocap := model.body_mocapid[model.body_rootid[model.geom_bodyid]] >= 0).any():
        model = copy.copy(model)
        model.geom_surfacevel[on_mocap] += _CREEP
        model.flg_surfacevel = True
    return model


def _skipped_solids(scene: Scene) -> range:
    """The terrain's solids that kinematics can skip. Rays need it, and collisions go by a count of geoms under 2."""
    has_rays = (scene.physics_model.sensor_type == mujoco.mjtSensor.mjSENS_RANGEFINDER).any()
    has_no_midphase = scene.physics_model.opt.disableflags & int(mujoco.mjtDisableBit.mjDSBL_MIDPHASE)
    return range(0) if has_rays or has_no_midphase else scene.solid_geoms()[2:]


def _geom_poses(model: mujoco.MjModel, geoms: range) -> np.ndarray:
    """The position, the quaternion and the matrix of some of the world's geoms, (geoms, 16)."""
    if not geoms:
        return np.zeros((0, 16))
    mujoco.mj_kinematics(model, data := mujoco.MjData(model))
    return np.c_[data.geom_xpos, data.geom_xquat, data.geom_xmat][geoms]


def _without_kinematics(model: mujoco.MjModel, solids: range) -> mujoco.MjModel:
    """A model that does not place the world's last geoms in every substep. Its midphase still finds them."""
    if solids:
        model = copy.copy(model)
        model.body_geomnum[0] -= len(solids)
        model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_AUTORESET)  # The callbacks see to that.
    return model


def _actuation_needs_full_forward(model: mujoco.MjModel) -> bool:
    """Whether actuator forces rest on more than kinematics: on contacts, flexes or plugins."""
    has_adhesion = (model.actuator_trntype == mujoco.mjtTrn.mjTRN_BODY).any() or model.geom_adhesion.any()
    return bool(has_adhesion or model.pair_adhesion.any() or model.nflex or model.nplugin)
