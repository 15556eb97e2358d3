"""The scene's state on whichever engine, kept across the addition of assets."""

import warnings
from typing import Any

import mujoco
import numpy as np
import torch
from torch import Tensor

from embodichain.lab.sim.cfg import SimulationManagerCfg
from embodichain.lab.sim.physics.backend import LOAD_WIDTH, STATE_FIELDS, Backend, Sampling
from embodichain.lab.sim.physics.contact_rows import ContactRows
from embodichain.lab.sim.physics.engines import check_scene, checked_engine, make_backend
from embodichain.lab.sim.physics.pose_kernels import check_poses, place_free_body, spin_free_body
from embodichain.lab.sim.scene import Part, Scene
from embodichain.lab.sim.scene.surprises import surprises
from embodichain.utils.cores import usable_cores
from embodichain.utils.kernels import Launchers
from embodichain.utils.memory import check_fits
from embodichain.utils.tensors import ALL, Index, host_rows, known_ids, put, refuse_unless, upload

# What an env takes at least, with its contact rows and a task's buffers.
_BYTES_PER_ENV, _BYTES_PER_BODY, _BYTES_PER_DOF = 4000, 200, 300


class World:
    """Owns the backend, and builds it anew, with the state carried over, once the scene has grown."""

    def __init__(self, cfg: SimulationManagerCfg) -> None:
        self.device, self.engine = checked_engine(cfg)
        self.num_envs = cfg.num_envs
        self._check_memory(Scene(cfg, []))
        self.threads = min(cfg.num_threads or usable_cores(), cfg.num_envs)
        self.scene = Scene(cfg, [])
        self.contacts = ContactRows(cfg.num_envs, self.device)
        self.revision = 0
        """Rises with every change of the world, so that a reader can tell when to recompute."""
        self.changed_at = np.zeros(cfg.num_envs, np.int64)
        """For each env, the revision at which it last moved."""
        self.faults = torch.zeros(cfg.num_envs, dtype=torch.uint8, device=self.device)
        """For each env, the bits that `backend.py` names."""
        self._deferred: tuple[Tensor, Tensor, Tensor] | None = None
        self._load_bodies: list[int] = []
        self.recorded_loads = torch.zeros(cfg.num_envs, 0, LOAD_WIDTH, dtype=torch.float32, device=self.device)
        self.has_loads = np.zeros(cfg.num_envs, bool)
        self._built: tuple[Scene, Backend] | None = None
        self.varied_parameters: set[str] = set()
        self.friction: Tensor | None = None
        """(B, actors), as `Scene.actor_friction`, once one has been set."""
        self._nominal: tuple[Scene | None, dict[str, Tensor]] = None, {}
        self.moved_fixed_bodies: set[int] = set()
        self.launchers = Launchers(self.device)
        """Launches that are bound to the backend's memory, and are dropped with it."""
        self._all_envs = torch.arange(cfg.num_envs, device=self.device)

    @property
    def backend(self) -> Backend:
        """The engine, for the present scene."""
        if self._built is None or self._built[0] is not self.scene:
            with torch.inference_mode(False):
                return self._build()
        return self._built[1]

    @property
    def model(self) -> mujoco.MjModel:
        """The model that the backend steps."""
        return self.scene.physics_model

    def add(self, part: Part) -> None:
        """Append a part to the scene."""
        scene = Scene(self.scene.cfg, [*self.scene.parts, part], self.scene.shifts_mass)
        check_scene(self.engine, scene)
        self._check_memory(scene)
        for message in surprises(scene):
            warnings.warn(message, stacklevel=4)
        self.scene = scene
        self.revision += 1

    def close(self) -> None:
        """Free the engine and its threads."""
        self._built = None
        self.launchers.clear()

    def step(self, substeps: int, sampling: Sampling) -> None:
        """Advance by at most MAX_SUBSTEPS."""
        backend = self.backend
        self._note_move(ALL)
        self.contacts.serial += 1
        self.contacts.substeps = substeps
        backend.step(substeps, self.contacts, sampling)
        self.has_loads[:] = True

    def frames(self) -> tuple[Tensor, Tensor]:
        """The arena-frame poses (B, F, 7) and velocities (B, F, 6) of the bodies, followed by the sites."""
        return self.backend.frames()

    def watch_loads(self, body: int) -> None:
        """Make `loads` work for a body."""
        if body not in self._load_bodies:
            self._load_bodies.append(body)
            with torch.inference_mode(False):
                self.recorded_loads = self.recorded_loads.new_zeros(self.num_envs, len(self._load_bodies), LOAD_WIDTH)
            self._record_loads(self.backend)
            self.has_loads[:] = False

    def defer_controls(self, columns: Tensor, controls: Tensor, waits: Tensor) -> None:
        """`Backend.defer_controls`, also on later backends."""
        self._deferred = columns, controls, waits
        self.backend.defer_controls(*self._deferred)

    def loads(self, body: int) -> Tensor:
        """A body's load (B, LOAD_WIDTH) in the substep just taken; or now, in an env that was since moved."""
        backend = self.backend
        if len(behind := np.flatnonzero(~self.has_loads)):
            backend.recompute_loads(known_ids(behind, self.num_envs, self.device))
            self.has_loads[:] = True
        return self.recorded_loads[:, self._load_bodies.index(body)]

    def reset(self, envs: Index) -> None:
        """Restore the initial state of some envs. Masses, frictions and gains stay as they were set."""
        self.backend.reset(envs)
        self.contacts.clear(envs)
        for body in self.moved_fixed_bodies:
            self.restore_fixed_body(body, envs)
        self._note_move(envs)

    def restore_fixed_body(self, body: int, envs: Index) -> None:
        """Undo `set_pose` on a fixed body, whose pose is no part of the state."""
        if body in self.moved_fixed_bodies:
            self._place_fixed(body, envs, self.nominal("body_pos")[body], self.nominal("body_quat")[body])

    def write(self, name: str, envs: Index, columns: Index, values: Tensor, moved: bool = True) -> None:
        """Write a block of a state field, in MuJoCo's conventions."""
        put(self.backend.state(name), envs, columns, values)
        self.changed(envs, moved)

    def parameter(self, name: str) -> Tensor:
        """A per-env field (B, ...) of bodies or actuators. Call `changed` after a write."""
        self.varied_parameters.add(name)
        return self.backend.parameter(name)

    def read_parameter(self, name: str) -> Tensor:
        """The values of `parameter`, without the cost of giving each env its own."""
        if name in self.varied_parameters:
            return self.backend.parameter(name)
        return self.nominal(name).expand(self.num_envs, *self.nominal(name).shape)

    def nominal(self, name: str) -> Tensor:
        """A field as the scene's model has it, or "geom_actors". It must not be written to."""
        if self._nominal[0] is not self.scene:
            self._nominal = self.scene, {}
        if name not in (known := self._nominal[1]):
            values = self.scene.geom_actors(self.model) if name == "geom_actors" else getattr(self.model, name)
            with torch.inference_mode(False):
                known[name] = upload(values, self.device)
        return known[name]

    def redraw(self, envs: Index) -> None:
        """Note that some envs look different."""
        self.revision += 1
        self.changed_at[host_rows(envs)] = self.revision

    def changed(self, envs: Index, moved: bool = True) -> None:
        """Note a write to some envs. `moved` is False if poses and velocities still hold."""
        self.backend.changed(envs, moved)
        if moved:
            self._note_move(envs)
        else:
            self.revision += 1

    def set_pose(self, body: int, envs: Index, pose: Tensor) -> None:
        """Place a free, mocap or fixed top-level body at `pose` (N, 7) float64. Its arena-frame velocity stays."""
        is_good = torch.empty(pose.shape[0], dtype=torch.bool, device=self.device)
        self.launchers[check_poses](pose.shape[0], poses=pose, is_good=is_good)
        refuse_unless(is_good, "a pose must be finite, with a quaternion that is not zero")
        if body in self.scene.free_joints:
            self._on_free_body(place_free_body, body, envs, poses=pose)
        elif self.model.body_jntnum[body]:
            raise RuntimeError(f"{self.model.body(body).name!r} moves on joints of its own: use set_qpos")
        else:
            position, quat = pose[:, :3], torch.nn.functional.normalize(pose[:, 3:]).roll(1, 1)
            if (mocap := int(self.model.body_mocapid[body])) >= 0:
                for name, values in (("mocap_pos", position), ("mocap_quat", quat)):
                    self.backend.state(name)[envs, mocap] = values.to(self.backend.state(name))
            else:
                self.moved_fixed_bodies.add(body)
                self._place_fixed(body, envs, position, quat)
        self.changed(envs)

    def set_velocity(self, body: int, envs: Index, linear: Tensor | None, angular: Tensor | None) -> None:
        """Set a free body's velocities (N, 3), at its origin and in arena axes."""
        if body not in self.scene.free_joints:
            raise RuntimeError(f"{self.model.body(body).name!r} is not free to move, so it takes no velocity")
        if linear is not None:
            first = self.scene.free_joints[body][1]
            put(self.backend.state("qvel"), envs, slice(first, first + 3), linear)
        if angular is not None:
            self._on_free_body(spin_free_body, body, envs, spins=angular)
        self.changed(envs)

    def set_mass(self, bodies: Index, envs: Index, mass: Tensor) -> None:
        """Set masses (N, bodies), and scale each body's nominal inertia with its mass."""
        nominal_mass, nominal_inertia = self.nominal("body_mass")[bodies], self.nominal("body_inertia")[bodies]
        message = "mass must be positive, and 0 for a link without mass, which has no inertia to scale"
        refuse_unless((nominal_mass > 0) == (mass > 0), message)
        inertia = self.parameter("body_inertia")
        put(self.parameter("body_mass"), envs, bodies, mass.to(inertia))
        put(inertia, envs, bodies, (nominal_inertia * (mass / nominal_mass).nan_to_num()[..., None]).to(inertia))
        self.backend.refresh_constants(envs)
        self.changed(envs, moved=False)

    def allow_mass_shifts(self) -> None:
        """Get ready for `shift_mass`, which may take a new model."""
        if not self.scene.shifts_mass:
            self.scene = Scene(self.scene.cfg, self.scene.parts, shifts_mass=True)
            self.revision += 1

    def shift_mass(self, bodies: Index, envs: Index, shifts: Tensor) -> None:
        """Put centres of mass at `shifts` (N, bodies, 3) from their nominal places, in the bodies' axes."""
        self.allow_mass_shifts()
        centres = self.parameter("body_ipos")
        put(centres, envs, bodies, (self.nominal("body_ipos")[bodies] + shifts).to(centres))
        self.backend.refresh_constants(envs)
        self.changed(envs)

    def set_friction(self, bodies: Index, envs: Index, friction: Tensor) -> None:
        """Set the sliding friction (N, bodies) of all the geoms of some bodies."""
        backend = self.backend
        if self.friction is None:
            self.friction = self._configured_friction()
        put(self.friction, envs, bodies, friction.double())
        self._apply_friction(backend, envs)
        self.changed(envs, moved=False)

    def _check_memory(self, scene: Scene) -> None:
        per_env = _BYTES_PER_ENV + _BYTES_PER_BODY * scene.total("nbody") + _BYTES_PER_DOF * scene.total("nv")
        check_fits(self.num_envs * per_env, f"a simulation of {self.num_envs:,} envs", self.device)

    def _note_move(self, envs: Index) -> None:
        self.redraw(envs)
        self.has_loads[host_rows(envs)] = False

    def _record_loads(self, backend: Backend) -> None:
        backend.record_loads(upload(self._load_bodies, self.device, torch.int32), self.recorded_loads)

    def _on_free_body(self, kernel: dict[torch.dtype, Any], body: int, envs: Index, **values: Tensor) -> None:
        qpos, qvel = self.backend.state("qpos"), self.backend.state("qvel")
        ids = self._all_envs[envs] if isinstance(envs, slice) else envs
        qpos_at, qvel_at = self.scene.free_joints[body]
        launch = self.launchers[kernel[qpos.dtype]]
        launch(ids.shape[0], envs=ids, qpos=qpos, qvel=qvel, qpos_at=qpos_at, qvel_at=qvel_at, **values)

    def _place_fixed(self, body: int, envs: Index, position: Tensor, quat: Tensor) -> None:
        for name, values in (("body_pos", position), ("body_quat", quat)):
            self.parameter(name)[envs, body] = values.to(self.parameter(name))

    def _apply_friction(self, backend: Backend, envs: Index) -> None:
        assert self.friction is not None
        backend.set_friction(envs, self.friction[envs][:, self.nominal("geom_actors")])

    def _configured_friction(self) -> Tensor:
        with torch.inference_mode(False):
            return upload(self.scene.actor_friction(), self.device).repeat(self.num_envs, 1)

    def _build(self) -> Backend:
        new = make_backend(self.engine, self.scene, self.faults, self.threads)
        if self._load_bodies:
            self._record_loads(new)
        if self._deferred is not None:
            new.defer_controls(*self._deferred)
        if self._built is not None:
            old = self._built[1]
            for name in STATE_FIELDS:
                _copy_into_start(new.state(name), old.state(name))
            _copy_into_start(new.applied_forces(), old.applied_forces())
            for name in self.varied_parameters:
                _copy_into_start(new.parameter(name), old.parameter(name))
            if self.varied_parameters & {"body_mass", "body_ipos"}:
                new.refresh_constants(ALL)
        if self.friction is not None:
            known, self.friction = self.friction, self._configured_friction()
            _copy_into_start(self.friction, known[:, :-1])
            self._apply_friction(new, ALL)
        self._built = self.scene, new
        self.launchers.clear()
        return new


def _copy_into_start(larger: Tensor, smaller: Tensor) -> None:
    larger[tuple(slice(size) for size in smaller.shape)] = smaller
