"""A body's motion as the body itself sees it. One kernel, as torch would take some twenty calls."""

import warp as wp

wp.set_module_options({"enable_backward": False})


@wp.kernel
def to_local_motion(
    poses: wp.array3d[float],
    velocities: wp.array3d[float],
    body: int,
    motion: wp.array2d[wp.vec3],
) -> None:
    env = wp.tid()
    pose, velocity = poses[env, body], velocities[env, body]
    quat = wp.quat(pose[3], pose[4], pose[5], pose[6])
    motion[env, 0] = wp.quat_rotate_inv(quat, wp.vec3(velocity[0], velocity[1], velocity[2]))
    motion[env, 1] = wp.quat_rotate_inv(quat, wp.vec3(velocity[3], velocity[4], velocity[5]))
    motion[env, 2] = wp.quat_rotate_inv(quat, wp.vec3(0.0, 0.0, -1.0))
