"""Writing poses and velocities in our conventions into MuJoCo's state. A thread per selected env.

A free joint holds a wxyz quaternion, a linear velocity in arena axes, and an angular one in its own.
"""

from typing import Any

import warp as wp

from embodichain.utils.kernels import for_each_precision

wp.set_module_options({"enable_backward": False})


@wp.func
def _vector(row: wp.array[Any], at: int) -> wp.vec3d:
    return wp.vec3d(wp.float64(row[at]), wp.float64(row[at + 1]), wp.float64(row[at + 2]))


@wp.func
def _store(row: wp.array[Any], at: int, vector: wp.vec3d) -> None:
    for axis in range(3):
        row[at + axis] = row.dtype(vector[axis])


@wp.func
def _orientation(qpos: wp.array[Any], joint: int) -> wp.quatd:
    return wp.normalize(wp.quatd(_vector(qpos, joint + 4), wp.float64(qpos[joint + 3])))


@wp.kernel
def check_poses(poses: wp.array2d[wp.float64], is_good: wp.array[wp.bool]) -> None:
    pose = poses[wp.tid()]
    length = wp.length(wp.quatd(_vector(pose, 3), pose[6]))
    is_good[wp.tid()] = wp.isfinite(_vector(pose, 0)) and wp.isfinite(length) and length > wp.float64(1e-6)


@for_each_precision
@wp.kernel
def place_free_body(
    poses: wp.array2d[wp.float64],
    envs: wp.array[wp.int64],
    qpos: wp.array2d[Any],
    qvel: wp.array2d[Any],
    qpos_at: int,
    qvel_at: int,
) -> None:
    pose = poses[wp.tid()]
    env = int(envs[wp.tid()])
    quat = wp.normalize(wp.quatd(_vector(pose, 3), pose[6]))
    spin = wp.quat_rotate(_orientation(qpos[env], qpos_at), _vector(qvel[env], qvel_at + 3))
    _store(qvel[env], qvel_at + 3, wp.quat_rotate_inv(quat, spin))
    _store(qpos[env], qpos_at, _vector(pose, 0))
    qpos[env, qpos_at + 3] = qpos.dtype(quat[3])
    _store(qpos[env], qpos_at + 4, wp.vec3d(quat[0], quat[1], quat[2]))


@for_each_precision
@wp.kernel
def spin_free_body(
    spins: wp.array2d[Any],
    envs: wp.array[wp.int64],
    qpos: wp.array2d[Any],
    qvel: wp.array2d[Any],
    qpos_at: int,
    qvel_at: int,
) -> None:
    env = int(envs[wp.tid()])
    _store(
        qvel[env],
        qvel_at + 3,
        wp.quat_rotate_inv(_orientation(qpos[env], qpos_at), _vector(spins[wp.tid()], 0)),
    )
