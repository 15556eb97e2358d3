"""The depth that matching two images would give, from the true depths of both eyes."""

import warp as wp

wp.set_module_options({"enable_backward": False})

_SAME_SURFACE = 0.99  # A depth's least share of another that it does not hide.


@wp.kernel
def match_eyes(
    into_right: wp.transform,
    baseline: float,
    disparity_std: float,
    disparity_quantum: float,
    lenses: wp.array2d[wp.vec4],
    envs: wp.array[wp.int64],
    left: wp.array3d[float],
    right: wp.array3d[float],
    draws: wp.array3d[float],
    depth: wp.array3d[float],
    shifts: wp.array3d[float],
) -> None:
    """A thread per pixel of (N, H, W). `into_right` takes the left eye's optical frame to the right's.

    `shifts` gets each pixel's error of disparity.
    """
    height, width = left.shape[1], left.shape[2]
    n, row, column = wp.tid() // (height * width), (wp.tid() // width) % height, wp.tid() % width
    own, other, z = lenses[0, int(envs[n])], lenses[1, int(envs[n])], left[n, row, column]
    depth[n, row, column] = 0.0
    point = wp.vec3((float(column) + 0.5 - own[2]) / own[0], (float(row) + 0.5 - own[3]) / own[1], 1.0) * z
    seen = wp.transform_point(into_right, point)
    if z <= 0.0 or seen[2] <= 0.0:
        return
    u, v = other[0] * seen[0] / seen[2] + other[2], other[1] * seen[1] / seen[2] + other[3]
    if wp.min(u, v) < 0.0 or u >= float(width) or v >= float(height):
        return
    # On a slope the four pixels around the point have depths on both sides of its own.
    is_hidden = wp.bool(True)
    for corner in range(4):
        around = right[
            n,
            wp.clamp(int(v - 0.499) + corner // 2, 0, height - 1),
            wp.clamp(int(u - 0.499) + corner % 2, 0, width - 1),
        ]
        is_hidden = is_hidden and around > 0.0 and around < _SAME_SURFACE * seen[2]
    disparity = own[0] * baseline / z
    measured = disparity + disparity_std * draws[n, row, column]
    if disparity_quantum > 0.0:
        measured = wp.round(measured / disparity_quantum) * disparity_quantum
    if measured > 0.0 and not is_hidden:
        depth[n, row, column] = own[0] * baseline / measured
        shifts[n, row, column] = measured - disparity
