"""What the backends on MuJoCo Warp and on MJX share. `Backend` documents the public methods."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import torch
import warp as wp
from torch import Tensor

from embodichain.lab.sim.physics import array_kernels as kernels
from embodichain.lab.sim.physics.backend import STATE_FIELDS, Sampling
from embodichain.lab.sim.physics.contact_rows import ContactRows
from embodichain.lab.sim.physics.motors import motor_tables
from embodichain.lab.sim.physics.speed_limits import speed_limit_tables
from embodichain.lab.sim.scene import Scene
from embodichain.utils.kernels import Launcher, struct_of, warp_device
from embodichain.utils.tensors import ALL, Index, all_ids, upload

DERIVED_CONSTANTS = ("body_subtreemass", "body_invweight0", "dof_invweight0", "tendon_invweight0", "actuator_acc0")


class ArrayBackend(ABC):
    """An engine that keeps float32 arrays like MjData's, with a row per env, and works on all envs at once."""

    def __init__(self, scene: Scene, faults: Tensor, contacts_per_env: int) -> None:
        """A subclass calls this once `_array` and `_pool` work."""
        model, device, num_envs = scene.physics_model, faults.device, len(faults)
        self._model, self._device, self._everyone = model, device, all_ids(num_envs, device)
        self._row_capacity = contacts_per_env
        start, (places, speed_limits) = scene.start, speed_limit_tables(scene)
        self._applied, self._drive_loads, self._readings = (
            torch.zeros(num_envs, size, dtype=torch.float32, device=device)
            for size in (model.nv, len(places), model.nsensordata)
        )
        self._starts = [(self.state(x), upload(getattr(start, x), device, self.state(x).dtype)) for x in STATE_FIELDS]
        self._starts += [(values, values[0].clone()) for values in (self._applied, self._drive_loads)]
        self._starts = [(values, start) for values, start in self._starts if values.numel()]

        def ints(values: np.ndarray) -> Tensor:
            return upload(values, device, torch.int32)

        arrays = {name: self._array(name) for name in ("xpos", "xquat", "subtree_com", "cvel")}
        self._bodies = struct_of(kernels.Bodies, root=ints(model.body_rootid), **arrays)
        self._frame_body = np.r_[: model.nbody, model.site_bodyid]
        offsets = np.r_[np.tile(np.eye(7)[6], (model.nbody, 1)), np.c_[model.site_pos, np.roll(model.site_quat, -1, 1)]]
        self._poses, self._velocities = (self._applied.new_zeros(num_envs, len(offsets), width) for width in (7, 6))
        self._write_frames = Launcher(
            kernels.write_frames,
            device,
            bodies=self._bodies,
            frame_body=ints(self._frame_body),
            frame_offset=upload(offsets, device, torch.float32),
            poses=self._poses,
            velocities=self._velocities,
        )
        counts, self._engine_faults = torch.zeros_like(faults, dtype=torch.int32), torch.zeros_like(faults)
        self._append_contacts = Launcher(
            kernels.append_contacts,
            device,
            pool=self._pool,
            bodies=self._bodies,
            geom_body=ints(model.geom_bodyid),
            geom_actor=ints(scene.geom_actors(model)),
            dt=model.opt.timestep,
            counts=counts,
        )
        self._close_substep = Launcher(
            kernels.close_substep, device, engine_faults=self._engine_faults, counts=counts, faults=faults
        )
        floats = [(own.view(num_envs, -1), start.view(-1)) for own, start in self._starts if own.is_floating_point()]
        fields = [struct_of(kernels.StateField, values=values, start=start) for values, start in floats]
        table = wp.array(fields, dtype=kernels.StateField, device=warp_device(device))
        self._restart_diverged = Launcher(kernels.restart_diverged, device, fields=table, faults=faults)
        self._write_jacobian = Launcher(kernels.write_jacobian, device, bodies=self._bodies, cdof=self._array("cdof"))
        self._speed_limiters = self._bound_speed_limiters(places, speed_limits) if len(places) else None
        motor_places, motors = motor_tables(scene)
        self._motors = upload(motors, device).repeat(num_envs, 1, 1)
        self._limit_motors = self._bound_motors(motor_places) if len(motors) else None
        self._write_readings = (
            Launcher(kernels.copy_rows, device, source=self._array("sensordata"), target=self._readings)
            if model.nsensordata
            else None
        )
        self._write_loads: Launcher | None = None
        self._write_deferred: Launcher | None = None
        self._has_frames = self._has_dynamics = self._has_old_constants = False
        self.reset(ALL)

    _pool: Any
    """The `ContactPool` of the substep just taken."""

    @abstractmethod
    def parameter(self, name: str) -> Tensor: ...

    @abstractmethod
    def _array(self, name: str) -> Tensor:
        """A field of MjData, (B, ...), which stays the same tensor."""

    @abstractmethod
    def _advance(self, with_loads: bool) -> None:
        """Take one substep, and fill `_pool` and `_engine_faults`. Derived arrays are left as they were in it."""

    @abstractmethod
    def _kinematics(self) -> None:
        """Bring poses, `cdof` and `cvel` up to date."""

    @abstractmethod
    def _dynamics(self, with_loads: bool) -> None:
        """Bring everything up to date."""

    @abstractmethod
    def _set_constants(self) -> None:
        """Recompute DERIVED_CONSTANTS."""

    def _run(self, key: Hashable, work: Callable[[], None]) -> None:
        """Do work that is the same whenever `key` is."""
        work()

    def state(self, name: str) -> Tensor:
        return self._array(name)

    def use_geoms(self, body: int, geoms: slice, envs: Index, is_used: Tensor) -> None:  # noqa: B027
        """These engines pass over a mesh geom that has no mesh, and keep nothing else about a body's geoms."""

    def changed(self, envs: Index, moved: bool) -> None:
        self._has_frames, self._has_dynamics = self._has_frames and not moved, False

    def refresh_constants(self, envs: Index) -> None:
        self._has_old_constants = True

    def step(self, substeps: int, contacts: ContactRows, sampling: Sampling) -> None:
        def work() -> None:
            self._restart_diverged(len(self._everyone))
            rows = {"bounds": contacts.bounds}
            for substep in range(substeps):
                if self._write_deferred is not None:
                    self._write_deferred(len(self._everyone))
                with_loads = self._write_loads is not None and substep == substeps - 1
                self._within_limits(functools.partial(self._advance, with_loads), has_stepped=True)
                self._append_contacts(len(self._pool.env), substep=substep, rows=contacts.rows, **rows)
                self._close_substep(
                    len(self._everyone), substep=substep, capacity=contacts.capacity, lost=contacts.lost, **rows
                )
            self._keep_applied_forces()
            self._keep_loads(self._everyone)
            self._restart_diverged(len(self._everyone))
            sampling.launch()

        if contacts.capacity < (wanted := self._row_capacity * substeps):
            contacts.grow(wanted)
        self._catch_up()
        self._run(("step", substeps, contacts.rows, self._write_loads, self._write_deferred, sampling.key), work)
        self.changed(ALL, moved=True)

    def reset(self, envs: Index) -> None:
        for values, start in self._starts:
            values[envs] = start
        self.changed(envs, moved=True)

    def frames(self) -> tuple[Tensor, Tensor]:
        def work() -> None:
            self._kinematics()
            self._write_frames(self._poses.shape[0] * self._poses.shape[1])

        self._catch_up()
        if not self._has_frames:
            self._run(("frames",), work)
            self._has_frames = True
        return self._poses, self._velocities

    def applied_forces(self) -> Tensor:
        return self._applied

    def drive_loads(self) -> Tensor:
        return self._drive_loads

    def motors(self) -> Tensor:
        return self._motors

    def readings(self) -> Tensor:
        return self._readings

    def actuator_forces(self) -> Tensor:
        self._derive_dynamics()
        return self._array("qfrc_actuator")

    def accelerations(self) -> Tensor:
        self._derive_dynamics()
        return self._array("qacc")

    def jacobian(self, frame: int) -> Tensor:
        model, body = self._model, int(self._frame_body[frame])
        moves, link = np.zeros(model.nv, bool), body
        while link:
            moves, link = moves | (model.dof_bodyid == link), model.body_parentid[link]
        poses, columns = self.frames()[0][:, frame], self._applied.new_empty(*self._applied.shape, 6)
        self._write_jacobian(
            self._applied.numel(), moves_body=upload(moves, self._device), body=body, poses=poses, columns=columns
        )
        return columns.mT

    def inertia_and_bias(self) -> tuple[Tensor, Tensor]:
        self._derive_dynamics()
        return self._array("M"), self._array("qfrc_bias") - self._array("qfrc_gravcomp")

    def record_loads(self, bodies: Tensor, loads: Tensor) -> None:
        arrays = {name: self._array(name) for name in ("cacc", "cfrc_int")}
        self._write_loads = Launcher(
            kernels.write_loads, self._device, bodies=self._bodies, watched=bodies, loads=loads, **arrays
        )
        self._has_dynamics = False

    def defer_controls(self, columns: Tensor, controls: Tensor, waits: Tensor) -> None:
        arrays = {"columns": columns, "controls": controls, "waits": waits, "ctrl": self.state("ctrl")}
        self._write_deferred = Launcher(kernels.write_deferred, self._device, **arrays)

    def recompute_loads(self, env_ids: Tensor) -> None:
        self._derive_dynamics()
        self._keep_loads(env_ids)

    def _keep_loads(self, env_ids: Tensor) -> None:
        for write in filter(None, (self._write_loads, self._write_readings)):
            write(len(env_ids), envs=env_ids)

    def _bound_speed_limiters(self, places: np.ndarray, limits: np.ndarray) -> tuple[Launcher, Launcher]:
        shared = {"places": upload(places, self._device), "loads": self._drive_loads, "ctrl": self._array("ctrl")}
        shared["uncut"] = torch.zeros_like(self._drive_loads)
        gains = {name: self.parameter(f"actuator_{name}") for name in ("gainprm", "biasprm")}
        state, forces = (
            {name: self._array(name) for name in names}
            for names in (("qpos", "qvel"), ("actuator_force", "qfrc_smooth", "qfrc_constraint"))
        )
        return (
            Launcher(
                kernels.cut_controls, self._device, limits=upload(limits, self._device), **gains, **state, **shared
            ),
            Launcher(kernels.restore_controls, self._device, **forces, **shared),
        )

    def _bound_motors(self, places: np.ndarray) -> Launcher:
        arrays = {"motors": self._motors, "qvel": self._array("qvel"), "ranges": self.parameter("actuator_forcerange")}
        return Launcher(kernels.limit_motors, self._device, places=upload(places, self._device), **arrays)

    def _within_limits(self, work: Callable[[], None], has_stepped: bool) -> None:
        if self._limit_motors is not None:
            self._limit_motors(len(self._everyone))
        if self._speed_limiters is None:
            return work()
        cut, restore = self._speed_limiters
        cut(len(self._everyone))
        work()
        restore(len(self._everyone), has_stepped=has_stepped)

    def _keep_applied_forces(self) -> None:
        self._applied.copy_(self._array("qfrc_actuator"))

    def _derive_dynamics(self) -> None:
        self._catch_up()
        if not self._has_dynamics:
            with_loads = self._write_loads is not None
            work = functools.partial(self._dynamics, with_loads)
            self._run(("dynamics", with_loads), lambda: self._within_limits(work, has_stepped=False))
            self._has_dynamics = True

    def _catch_up(self) -> None:
        if self._has_old_constants:
            self._has_old_constants = False
            self._set_constants()
            self.changed(ALL, moved=True)  # That may have used the derived arrays as room to work in.
