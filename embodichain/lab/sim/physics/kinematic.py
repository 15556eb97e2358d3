"""The velocities of kinematic bodies. To MuJoCo they are mocap bodies, which have a pose but never a velocity."""

import mujoco
import numpy as np
import torch
from torch import Tensor

from embodichain.lab.sim.physics.backend import Backend
from embodichain.lab.sim.scene import Scene
from embodichain.utils.rotations import quat_multiply, quat_of_rotation_vector, rotate_inverse, rotation_error
from embodichain.utils.tensors import ALL, Index, upload

LONGEST_PAUSE = 0.2
"""Seconds. A body that is placed after a longer rest, or faster than FASTEST, has jumped there."""
FASTEST = (5.0, 50.0)
"""In m/s and rad/s."""


class KinematicMotion:
    """A body that is placed again and again moves at the velocity between its last two poses, for as long as lay
    between them. One that was given a velocity moves on at it. Either way its surfaces drag what touches them.

    Attributes:
        velocity: (B, mocap bodies, 6), linear then angular, at the body's origin and in arena axes.
        age: (B, mocap bodies), the substeps since the body was last placed.
        lasts: (B, mocap bodies), the age at which its velocity ends; -1 if that was set, and moves the body.
    """

    def __init__(self, scene: Scene, backend: Backend) -> None:
        model, position = scene.physics_model, backend.state("mocap_pos")
        self._backend, self._dt = backend, scene.dt
        self.velocity = position.new_zeros(*position.shape[:2], 6)
        self.age, self.lasts = torch.zeros(2, *position.shape[:2], dtype=torch.int64, device=position.device)
        self.is_used = self.coasts = False  # In any env, ever.
        self._fastest = position.new_tensor(FASTEST)

        mujoco.mj_kinematics(model, data := mujoco.MjData(model))
        carrier = np.where(model.body_weldid == model.body_weldid[model.body_rootid], model.body_rootid, 0)
        mocap = model.body_mocapid[carrier]
        geoms = np.flatnonzero((mocap[model.geom_bodyid] >= 0) & (model.geom_contype | model.geom_conaffinity != 0))
        frame_body = np.r_[: model.nbody, model.site_bodyid]
        frames = np.flatnonzero(mocap[frame_body] >= 0)
        self._geoms, self._geom_mocap, self._frames, self._frame_mocap = (
            upload(ids, position.device, torch.int64)
            for ids in (geoms, mocap[model.geom_bodyid[geoms]], frames, mocap[frame_body[frames]])
        )
        transforms = [_twist_transform(data, carrier[model.geom_bodyid[geom]], geom) for geom in geoms.tolist()]
        self._to_geoms, self._own_surface = (
            upload(x, position.device, position.dtype) for x in (transforms, model.geom_surfacevel[geoms])
        )

    def state_tensors(self) -> dict[str, Tensor]:
        """For snapshots, live."""
        return {"mocap_velocity": self.velocity, "mocap_age": self.age, "mocap_lasts": self.lasts}

    def restored(self) -> None:
        """Call this after writing to `state_tensors`."""
        self.is_used |= bool(self.lasts.any())
        self.coasts |= bool((self.lasts < 0).any())
        self.update_surfaces()

    def place(self, mocap: int, envs: Index, position: Tensor, quat: Tensor) -> None:
        """Put a body at `position` (N, 3) and the xyzw `quat` (N, 4)."""
        positions, quats = (self._backend.state(name)[:, mocap] for name in ("mocap_pos", "mocap_quat"))
        position, quat, age = position.to(positions), quat.to(quats), self.age[envs, mocap]
        move = torch.stack([position - positions[envs], rotation_error(quat, quats[envs].roll(-1, 1))], 1)
        seconds = age.to(move).clamp(min=1) * self._dt
        velocity = move / seconds[:, None, None]
        is_smooth = (seconds < LONGEST_PAUSE + self._dt / 2) & (velocity.norm(dim=2) < self._fastest).all(1)
        stays = (age == 0) | (self.lasts[envs, mocap] < 0)
        velocity = velocity.flatten(1) * is_smooth[:, None]
        self.velocity[envs, mocap] = self.velocity[envs, mocap].where(stays[:, None], velocity)
        self.lasts[envs, mocap] = self.lasts[envs, mocap].where(stays, age)
        self.age[envs, mocap] = 0
        positions[envs], quats[envs] = position, quat.roll(1, 1)
        self.is_used = True
        self.update_surfaces()

    def set_velocity(self, mocap: int, envs: Index, linear: Tensor | None, angular: Tensor | None) -> None:
        """Keep a body moving at either or both (N, 3), until it is reset or they are zero."""
        for half, values in enumerate((linear, angular)):
            if values is not None:
                self.velocity[envs, mocap, 3 * half : 3 * half + 3] = values.to(self.velocity)
        self.lasts[envs, mocap] = -self.velocity[envs, mocap].any(1).long()
        self.is_used = self.coasts = True
        self.update_surfaces()

    def reset(self, envs: Index, mocaps: slice = ALL) -> None:
        """Bring some bodies to rest."""
        for values in self.state_tensors().values():
            values[envs, mocaps] = 0
        self.update_surfaces()

    def before_step(self) -> None:
        """End the velocities of bodies that were not placed again in time."""
        if self.is_used:
            self.velocity *= ((self.age < self.lasts) | (self.lasts < 0))[..., None]
            self.update_surfaces()

    def after_step(self, substeps: int) -> None:
        """Move the bodies that coast."""
        self.age += substeps
        if self.coasts:
            move = self.velocity * (self.lasts < 0)[..., None] * (substeps * self._dt)
            self._backend.state("mocap_pos").add_(move[..., :3])
            quats = self._backend.state("mocap_quat")
            quats.copy_(quat_multiply(quat_of_rotation_vector(move[..., 3:]), quats.roll(-1, 2)).roll(1, 2))
            self._backend.changed(ALL, moved=True)

    def write_velocities(self, poses: Tensor, velocities: Tensor) -> None:
        """Fill in the frames that ride on kinematic bodies, among those of `Backend.frames`."""
        if self.is_used:
            linear, angular = self.velocity[:, self._frame_mocap].split(3, 2)
            arm = poses[:, self._frames, :3] - self._backend.state("mocap_pos")[:, self._frame_mocap]
            velocities[:, self._frames] = torch.cat([linear + angular.cross(arm, dim=2), angular], 2).float()

    def update_surfaces(self) -> None:
        """Tell the engine how each geom's surface moves."""
        if self.is_used and len(self._geoms):
            quats = self._backend.state("mocap_quat").roll(-1, 2)
            local = torch.cat([rotate_inverse(quats, half) for half in self.velocity.split(3, 2)], 2)
            surface = (self._to_geoms * local[:, self._geom_mocap, None]).sum(3)
            self._backend.set_surface_velocities(self._geoms, surface + self._own_surface)


def _twist_transform(data: mujoco.MjData, body: int, geom: int) -> np.ndarray:
    """The matrix (6, 6) from a body's velocity in its own frame to that of a geom on it, in the geom's."""
    body_axes, geom_axes = data.xmat[body].reshape(3, 3), data.geom_xmat[geom].reshape(3, 3)
    arm, turn = (data.geom_xpos[geom] - data.xpos[body]) @ body_axes, geom_axes.T @ body_axes
    return np.block([[turn, turn @ np.cross(np.eye(3), arm).T], [np.zeros((3, 3)), turn]])
