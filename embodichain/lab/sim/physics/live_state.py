"""What is read of an asset on every step, gathered by one kernel. A free root needs no kinematics for it."""

from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
import warp as wp

from embodichain.lab.sim.physics.staleness import Staleness
from embodichain.utils.kernels import Launcher, for_each_precision, spread_over

if TYPE_CHECKING:
    from embodichain.lab.sim.physics.world import World

wp.set_module_options({"enable_backward": False})


@wp.func
def _vector(row: wp.array[Any], at: int) -> wp.vec3:
    return wp.vec3(float(row[at]), float(row[at + 1]), float(row[at + 2]))


@for_each_precision
@wp.kernel
def _gather(
    first_thread: int,
    changed_at: wp.array[wp.int64],
    seen: wp.int64,
    all_qpos: wp.array2d[Any],
    all_qvel: wp.array2d[Any],
    all_forces: wp.array2d[float],
    free_joint: wp.vec2i,
    poses: wp.array2d[float],
    velocities: wp.array2d[float],
    columns: wp.array[wp.vec2i],
    default_qpos: wp.array[float],
    pose: wp.array[wp.transform],
    velocity: wp.array[wp.spatial_vector],
    linear_velocity: wp.array[wp.vec3],
    angular_velocity: wp.array[wp.vec3],
    gravity: wp.array[wp.vec3],
    qpos: wp.array2d[float],
    qpos_offset: wp.array2d[float],
    qvel: wp.array2d[float],
    applied_effort: wp.array2d[float],
) -> None:
    env = first_thread + wp.tid()
    if changed_at[env] <= seen:
        return
    if free_joint[0] >= 0:
        position = _vector(all_qpos[env], free_joint[0])
        quat = wp.normalize(wp.quat(_vector(all_qpos[env], free_joint[0] + 4), float(all_qpos[env, free_joint[0] + 3])))
        linear = _vector(all_qvel[env], free_joint[1])
        angular = wp.quat_rotate(quat, _vector(all_qvel[env], free_joint[1] + 3))
    else:
        position = _vector(poses[env], 0)
        quat = wp.quat(_vector(poses[env], 3), poses[env, 6])
        linear = _vector(velocities[env], 0)
        angular = _vector(velocities[env], 3)
    pose[env] = wp.transform(position, quat)
    velocity[env] = wp.spatial_vector(linear, angular)
    to_local = wp.transpose(wp.quat_to_matrix(quat))
    linear_velocity[env] = to_local * linear
    angular_velocity[env] = to_local * angular
    gravity[env] = to_local * wp.vec3(0.0, 0.0, -1.0)
    for joint in range(columns.shape[0]):
        at = columns[joint]
        angle = float(all_qpos[env, at[0]])
        qpos[env, joint] = angle
        qpos_offset[env, joint] = angle - default_qpos[joint]
        qvel[env, joint] = float(all_qvel[env, at[1]])
        applied_effort[env, joint] = all_forces[env, at[1]]


class LiveState:
    """Buffers that are overwritten as the world changes. Read them; clone what you keep or change.

    Attributes:
        pose, velocity: (B, 7) and (B, 6), of the root in the arena frame.
        linear_velocity, angular_velocity: (B, 3), of the root in its own axes.
        gravity: (B, 3), the arena's -Z as a unit vector in the root's axes.
        qpos, qvel: (B, J), of the hinge and slide joints.
        qpos_offset: (B, J), `qpos` less the initial joint positions.
        applied_effort: (B, J), of the drives in the substep just taken; 0 after a reset.
    """

    def __init__(self, world: "World", root: int, columns: np.ndarray, default_qpos: torch.Tensor) -> None:
        """`columns` (J, 2) has each joint's place in the scene's qpos and qvel."""

        def zeros(width: int) -> torch.Tensor:
            return torch.zeros(world.num_envs, width, dtype=torch.float32, device=world.device)

        self.pose, self.velocity = zeros(7), zeros(6)
        self.linear_velocity, self.angular_velocity, self.gravity = zeros(3), zeros(3), zeros(3)
        self.qpos, self.qpos_offset, self.qvel, self.applied_effort = (zeros(len(columns)) for _ in range(4))
        self._arguments = vars(self) | {
            "columns": torch.tensor(columns.tolist(), dtype=torch.int32, device=world.device).view(-1, 2),
            "default_qpos": default_qpos,
        }
        self.stale = Staleness(world.num_envs)
        self._root, self._serial = root, -1

    def refresh(self, world: "World") -> None:
        """Catch up with the world."""
        backend, free_joint = world.backend, world.scene.free_joints.get(self._root)
        if (gather := world.launchers.get(self)) is None:
            gather = world.launchers[self] = Launcher(
                _gather[backend.state("qpos").dtype],
                world.device,
                changed_at=torch.from_numpy(world.changed_at) if self.pose.is_cpu else self._always_changed(),
                all_qpos=backend.state("qpos"),
                all_qvel=backend.state("qvel"),
                all_forces=backend.applied_forces(),
                free_joint=wp.vec2i(*free_joint or (-1, -1)),
                **self._arguments,
            )
        if free_joint is None:
            poses, velocities = world.frames()
            gather.bind(poses=poses[:, self._root], velocities=velocities[:, self._root])
        has_stepped, self._serial = world.contacts.serial != self._serial, world.contacts.serial
        with nullcontext() if has_stepped else spread_over(None):  # Between steps, few envs change.
            gather(world.num_envs, seen=self.stale.revision)
        self.stale.clear(world)

    def _always_changed(self) -> torch.Tensor:
        """A GPU gathers every env sooner than the host could say which ones."""
        return torch.full((len(self.pose),), 2**62, dtype=torch.int64, device=self.pose.device)
