"""The scene's state on whichever engine, kept across the addition of assets."""

import dataclasses
import math
import warnings
from typing import Any

import mujoco
import numpy as np
import torch
from torch import Tensor

from embodichain.lab.sim.cfg import SimulationManagerCfg
from embodichain.lab.sim.physics.backend import LOAD_WIDTH, STATE_FIELDS, Backend, Sampling
from embodichain.lab.sim.physics.contact_rows import ContactRows
from embodichain.lab.sim.physics.delays import delay_buffers, restart_buffers
from embodichain.lab.sim.physics.drives import Drives
from embodichain.lab.sim.physics.engines import check_scene, checked_engine, make_backend
from embodichain.lab.sim.physics.kinematic import KinematicMotion
from embodichain.lab.sim.physics.object_shapes import ObjectShapes
from embodichain.lab.sim.physics.pose_kernels import check_poses, place_free_body, spin_free_body
from embodichain.lab.sim.scene import Part, Scene
from embodichain.lab.sim.scene.checks import scene_warnings
from embodichain.utils.cores import usable_cores
from embodichain.utils.kernels import Launchers
from embodichain.utils.memory import check_fits
from embodichain.utils.tensors import ALL, Index, host_rows, known_ids, put, refuse_unless, upload

# What an env takes at least, with its contact rows and a task's buffers.
_BYTES_PER_ENV, _BYTES_PER_BODY, _BYTES_PER_DOF = 4000, 200, 300


class World:
    """Owns the backend, and builds it anew, with the state carried over, once the scene has grown."""

    is_closed = False

    def __init__(self, cfg: SimulationManagerCfg) -> None:
        self.device, self.engine = checked_engine(cfg)
        self.num_envs = cfg.num_envs
        self._check_memory(Scene(cfg, []))
        self.threads = min(cfg.num_threads or usable_cores(), cfg.num_envs)
        check_fits(int(cfg.solver_memory_mb * 2**20), f"solver_memory_mb={cfg.solver_memory_mb:g}")
        self.scene = Scene(cfg, [])
        self.contacts = ContactRows(cfg.num_envs, self.device)
        self.revision = 0
        """Rises with every change of the world, so that a `Staleness` can tell when to recompute."""
        self.changed_at = np.zeros(cfg.num_envs, np.int64)
        """For each env, the revision at which it last moved or looked different."""
        self.faults = torch.zeros(cfg.num_envs, dtype=torch.uint8, device=self.device)
        """For each env, the bits that `backend.py` names."""
        self._deferred: tuple[Tensor, Tensor, Tensor] | None = None
        self._load_bodies: list[int] = []
        self.recorded_loads = torch.zeros(cfg.num_envs, 0, LOAD_WIDTH, dtype=torch.float32, device=self.device)
        self.has_loads = np.zeros(cfg.num_envs, bool)
        self._built: tuple[Scene, Backend] | None = None
        self._kinematic: KinematicMotion | None = None
        self._is_time_step_open = cfg.physics_dt is None
        self.keeps_time_step = False
        """Once something counts in substeps, a file that is added can no longer shorten them."""
        self.varied_parameters: set[str] = set()
        self.friction: Tensor | None = None
        """(B, bodies + 1), as `Scene.body_friction`, once one has been set."""
        self._nominal: tuple[Scene | None, dict[str, Tensor]] = None, {}
        self.moved_fixed_bodies: set[int] = set()
        self.shapes = ObjectShapes(self)
        self.drives: dict[str, Drives] = {}
        """By the uid of each file."""
        self.networks: list[Any] = []
        """Those of all the `drives`. While there are any, substeps are taken one by one."""
        self.launchers = Launchers(self.device)
        """Launches that are bound to the backend's memory, and are dropped with it."""
        self._all_envs = torch.arange(cfg.num_envs, device=self.device)

    @property
    def backend(self) -> Backend:
        """The engine, for the present scene."""
        return self._present_backend()

    @property
    def model(self) -> mujoco.MjModel:
        """The model that the backend steps."""
        return self.scene.physics_model

    @property
    def kinematic(self) -> KinematicMotion | None:
        """The motion of the mocap bodies, if there are any."""
        self._present_backend()
        return self._kinematic

    def add(self, part: Part) -> None:
        """Append a part to the scene."""
        cfg = self.scene.cfg.replace(physics_dt=self.scene.dt) if self.keeps_time_step else self.scene.cfg
        has_other_centres = bool(part.variants and (len(part.variants.shapes) > 1 or part.variants.needs_hulls))
        shifts_mass = self.scene.shifts_mass or has_other_centres
        scene = dataclasses.replace(self.scene, cfg=cfg, parts=[*self.scene.parts, part], shifts_mass=shifts_mass)
        check_scene(self.engine, scene)
        self._check_memory(scene)
        for message in scene_warnings(scene, is_too_late=self.keeps_time_step and self._is_time_step_open):
            warnings.warn(message, stacklevel=4)
        if part.variants:
            self.shapes.add(self.scene.total("nbody") + 1, part)
        if part.is_file:
            with torch.inference_mode(False):
                self.drives[part.uid] = Drives(self, part)
            self.networks += self.drives[part.uid].networks
        self.scene = scene
        self.redraw(ALL)

    def fit_time_step(self, period: float) -> None:
        """Shorten the time step as little as makes `period` a whole number of substeps, and keep it so."""
        dt = period / math.ceil(period / self.scene.dt - 1e-9)
        if not math.isclose(dt, self.scene.dt):
            if self.keeps_time_step:
                raise RuntimeError(
                    f"the time step of {self.scene.dt:g} s is in use, and {period:g} s is no multiple of it"
                )
            self._change_scene(cfg=self.scene.cfg.replace(physics_dt=dt))
        self.keeps_time_step = True

    def read_sensors(self, names: tuple[str, ...]) -> None:
        """Have the engine compute these of the files' sensors, and no others."""
        if names != self.scene.sensors:
            self._change_scene(sensors=names)

    def close(self) -> None:
        """Free the engine, its threads and the models, though sensors and assets may still point here."""
        self.launchers.clear()
        vars(self).clear()
        self.__class__ = _ClosedWorld  # type: ignore[assignment]

    def step(self, substeps: int, sampling: Sampling) -> None:
        """Advance by at most MAX_SUBSTEPS."""
        backend = self.backend
        self.run_networks(advances=True)
        self._note_move(ALL)
        self.keeps_time_step = True
        self.contacts.serial += 1
        self.contacts.substeps = substeps
        if self._kinematic is None:
            backend.step(substeps, self.contacts, sampling)
        else:
            self._kinematic.before_step()
            backend.step(substeps, self.contacts, sampling)
            self._kinematic.after_step(substeps)
        self.has_loads[:] = True

    def run_networks(self, advances: bool = False) -> None:
        """Bring the efforts of the drives that have a network up to date."""
        for network in self.networks:
            network.run(advances)

    def controls_in_force(self) -> Tensor:
        """The controls (B, nu) of the next substep, with those that were deferred until then."""
        controls = self.backend.state("ctrl").clone()
        if self._deferred is not None:
            columns, late, waits = self._deferred
            is_due = (waits == 0)[:, None] & ~late.isnan()
            controls[:, columns] = late.to(controls).where(is_due, controls[:, columns])
        return controls

    def frames(self) -> tuple[Tensor, Tensor]:
        """The arena-frame poses (B, F, 7) and velocities (B, F, 6) of the bodies, followed by the sites."""
        poses, velocities = self.backend.frames()
        if self._kinematic is not None:
            self._kinematic.write_velocities(poses, velocities)
        return poses, velocities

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
        self._catch_up_loads()
        return self.recorded_loads[:, self._load_bodies.index(body)]

    def readings(self) -> Tensor:
        """The `sensordata` (B, ...) of the files' sensors that are read, as fresh as `loads`."""
        self._catch_up_loads()
        return self.backend.readings()

    def reset(self, envs: Index) -> None:
        """Restore the initial state of some envs. Masses, frictions and gains stay as they were set."""
        self.backend.reset(envs)
        self.contacts.clear(envs)
        for drives in self.drives.values() if self.networks else ():
            drives.reset(envs)
        if self._kinematic is not None:
            self._kinematic.reset(envs)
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
        """A field as the scene's model has it. It must not be written to."""
        if self._nominal[0] is not self.scene:
            self._nominal = self.scene, {}
        if name not in (known := self._nominal[1]):
            with torch.inference_mode(False):
                known[name] = upload(getattr(self.model, name), self.device)
        return known[name]

    def new_revision(self) -> None:
        """Note a change that moves no env and leaves its looks alone."""
        self.revision += 1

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
            self.new_revision()

    def set_pose(self, body: int, envs: Index, pose: Tensor) -> None:
        """Place a top-level body at `pose` (N, 7) float64. A free one keeps its arena-frame velocity."""
        is_good = torch.empty(pose.shape[0], dtype=torch.bool, device=self.device)
        self.launchers[check_poses](pose.shape[0], poses=pose, is_good=is_good)
        refuse_unless(is_good, "a pose must be finite, with a quaternion that is not zero")
        if body in self.scene.free_joints:
            self._on_free_body(place_free_body, body, envs, poses=pose)
        else:
            position, quat = pose[:, :3], torch.nn.functional.normalize(pose[:, 3:])
            if (mocap := int(self.model.body_mocapid[body])) >= 0 and self.kinematic:
                self.kinematic.place(mocap, envs, position, quat)
            else:
                self.moved_fixed_bodies.add(body)
                self._place_fixed(body, envs, position, quat.roll(1, 1))
        self.changed(envs)

    def placed_pose(self, body: int, envs: Index) -> Tensor:
        """The pose (N, 7) float64 that `set_pose` sets. For a body on hinges and sliders, that is where it rests."""
        if body in self.scene.free_joints:
            first = self.scene.free_joints[body][0]
            position, quat = self.backend.state("qpos")[envs, first : first + 7].split([3, 4], 1)
        elif (mocap := int(self.model.body_mocapid[body])) >= 0:
            position, quat = (self.backend.state(name)[envs, mocap] for name in ("mocap_pos", "mocap_quat"))
        else:
            position, quat = (self.read_parameter(name)[envs, body] for name in ("body_pos", "body_quat"))
        return torch.cat([position, quat.roll(-1, 1)], 1).double()

    def set_velocity(self, body: int, envs: Index, linear: Tensor | None, angular: Tensor | None) -> None:
        """Set a free or kinematic body's velocities (N, 3), at its origin and in arena axes."""
        if body in self.scene.free_joints:
            if linear is not None:
                first = self.scene.free_joints[body][1]
                put(self.backend.state("qvel"), envs, slice(first, first + 3), linear)
            if angular is not None:
                self._on_free_body(spin_free_body, body, envs, spins=angular)
        elif (mocap := int(self.model.body_mocapid[body])) >= 0 and self.kinematic:
            self.kinematic.set_velocity(mocap, envs, linear, angular)
        else:
            raise RuntimeError(f"{self.model.body(body).name!r} is not free to move, so it takes no velocity")
        self.changed(envs)

    def set_mass(self, bodies: Index, envs: Index, mass: Tensor) -> None:
        """Set masses (N, bodies), and scale each body's nominal inertia with its mass."""
        nominal_mass, nominal_inertia = (
            self.nominal("body_mass")[bodies],
            self.shapes.nominal("body_inertia", envs)[:, bodies],
        )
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
            self._change_scene(shifts_mass=True)

    def shift_mass(self, bodies: Index, envs: Index, shifts: Tensor) -> None:
        """Put centres of mass at `shifts` (N, bodies, 3) from their nominal places, in the bodies' axes."""
        self.allow_mass_shifts()
        centres = self.parameter("body_ipos")
        put(centres, envs, bodies, (self.shapes.nominal("body_ipos", envs)[:, bodies] + shifts).to(centres))
        self.backend.refresh_constants(envs)
        self.changed(envs)

    def set_friction(self, bodies: Index, envs: Index, friction: Tensor) -> None:
        """Set the sliding friction (N, bodies) of all the geoms of some bodies."""
        backend = self.backend
        if self.friction is None:
            self.friction = self._configured_friction()
        put(self.friction, envs, bodies, friction.double())
        backend.set_friction(envs, self.friction[envs])
        self.changed(envs, moved=False)

    def _present_backend(self) -> Backend:
        if self._built is None or self._built[0] is not self.scene:
            with torch.inference_mode(False):
                return self._build()
        return self._built[1]

    def _change_scene(self, **changes: Any) -> None:
        scene = dataclasses.replace(self.scene, **changes)
        check_scene(self.engine, scene)
        self.scene = scene
        self.new_revision()

    def _catch_up_loads(self) -> None:
        backend = self.backend
        if len(behind := np.flatnonzero(~self.has_loads)):
            self.run_networks()
            backend.recompute_loads(known_ids(behind, self.num_envs, self.device))
            self.has_loads[:] = True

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

    def _configured_friction(self) -> Tensor:
        with torch.inference_mode(False):
            return upload(self.scene.body_friction(), self.device).repeat(self.num_envs, 1)

    def _build(self) -> Backend:
        new = make_backend(self.engine, self.scene, self.faults, self.threads)
        if self._load_bodies:
            self._record_loads(new)
        if self._deferred is not None:
            new.defer_controls(*self._deferred)
        kinematic = KinematicMotion(self.scene, new) if self.model.nmocap else None
        if self._built is not None:
            self._carry_over(*self._built, new)
        self.shapes.write_into(new)
        if self._kinematic and kinematic:
            for name, values in kinematic.state_tensors().items():
                _copy_into_start(values, self._kinematic.state_tensors()[name])
            kinematic.restored()
        friction = self._configured_friction()
        if self.friction is not None:
            _copy_into_start(friction, self.friction[:, :-1])
            self.friction = friction
        if (
            self.friction is not None
            or np.isfinite(self.scene.body_friction()).any()
            or self.scene.bouncy_geoms().any()
        ):
            new.set_friction(ALL, friction)
        self._built, self._kinematic = (self.scene, new), kinematic
        self.launchers.clear()
        return new

    def _carry_over(self, scene: Scene, old: Backend, new: Backend) -> None:
        for name in set(STATE_FIELDS) - {"history"}:
            _copy_into_start(new.state(name), old.state(name))
        _copy_into_start(new.applied_forces(), old.applied_forces())
        _copy_into_start(new.drive_loads(), old.drive_loads())
        _copy_into_start(new.motors(), old.motors())
        if scene.sensors == self.scene.sensors:
            _copy_into_start(new.readings(), old.readings())
        else:
            self.has_loads[:] = False
        known, buffers = delay_buffers(scene.physics_model), delay_buffers(self.model)
        restart_buffers(self.scene, new, buffers.values(), ALL)
        for key in known.keys() & buffers.keys() if scene.dt == self.scene.dt else ():
            new.state("history")[:, buffers[key].columns] = old.state("history")[:, known[key].columns]
        for name in self.varied_parameters:
            _copy_into_start(new.parameter(name), old.parameter(name))
        if self.varied_parameters & {"body_mass", "body_ipos", "dof_armature"}:
            new.refresh_constants(ALL)


class _ClosedWorld:
    """What is left of a world, so that an asset or a sensor that outlives it says why it cannot be read."""

    is_closed = True

    def __getattr__(self, name: str) -> Any:
        raise (AttributeError if name.startswith("__") else RuntimeError)("this SimulationManager is closed")


def _copy_into_start(larger: Tensor, smaller: Tensor) -> None:
    larger[tuple(slice(size) for size in smaller.shape)] = smaller
