"""OpenCV's two lens models. A point of the image is (u - cx) / fx, (v - cy) / fy."""

from functools import lru_cache
from typing import Any

import numpy as np
import warp as wp

wp.set_module_options({"enable_backward": False})

PINHOLE, BROWN_CONRADY, FISHEYE = range(3)
LENS_MODELS = {"brown_conrady": BROWN_CONRADY, "fisheye": FISHEYE}

Coefficients: Any = wp.types.vector(9, float)
"""In OpenCV's order: k1, k2, p1, p2, k3, k4, k5, k6; or k1 to k4 for a fisheye. Last comes `_fold`."""

_ITERATIONS = 20
_CLOSE_ENOUGH = 2e-6
_WIDEST_ANGLE = 1.562  # Radians. A pixel's depth along the axis needs its ray in front of the camera.


@lru_cache(64)
def coefficients_of(model: int, given: tuple[float, ...]) -> Any:
    """For a kernel, from OpenCV's list."""
    k = (*given, *[0.0] * 8)[:8]
    return Coefficients(*k, _fold(model, k))


def _fold(model: int, k: tuple[float, ...]) -> float:
    """The radius, or a fisheye's angle, at which the image stops growing. Rays past it would show as ghosts."""
    angles = np.linspace(0, _WIDEST_ANGLE, 4096)
    reach, above, below = (angles, k[:4], ()) if model == FISHEYE else (np.tan(angles), (k[0], k[1], k[4]), k[5:])
    radii = reach * np.polyval([*above[::-1], 1], reach**2) / np.polyval([*below[::-1], 1], reach**2)
    return float(reach[np.argmin(np.diff(radii, append=-np.inf) > 0)])


@wp.func
def _brown_conrady_ray(k: Coefficients, seen: wp.vec2) -> wp.vec3:
    point = seen * wp.min(0.8 * k[8] / wp.max(wp.length(seen), 1e-9), 1.0)
    turn = wp.int32(0)
    while turn < _ITERATIONS:
        x, y, r2 = point[0], point[1], wp.length_sq(point)
        above, below = 1.0 + r2 * (k[0] + r2 * (k[1] + r2 * k[4])), 1.0 + r2 * (k[5] + r2 * (k[6] + r2 * k[7]))
        if r2 > k[8] * k[8] or below < 1e-6:
            break
        gain = above / below
        slope = (
            k[0] + r2 * (2.0 * k[1] + 3.0 * r2 * k[4]) - gain * (k[5] + r2 * (2.0 * k[6] + 3.0 * r2 * k[7]))
        ) / below
        tangential = wp.vec2(
            2.0 * k[2] * x * y + k[3] * (r2 + 2.0 * x * x), k[2] * (r2 + 2.0 * y * y) + 2.0 * k[3] * x * y
        )
        error = point * gain + tangential - seen
        xx = gain + 2.0 * (slope * x * x + k[2] * y) + 6.0 * k[3] * x
        yy = gain + 2.0 * (slope * y * y + k[3] * x) + 6.0 * k[2] * y
        xy = 2.0 * (slope * x * y + k[2] * x + k[3] * y)
        determinant = xx * yy - xy * xy
        if determinant < 1e-6 or gain <= 0.0:  # Here the model folds back on itself.
            break
        if wp.length(error) < _CLOSE_ENOUGH:
            return wp.vec3(x, y, 1.0)
        point -= wp.vec2(yy * error[0] - xy * error[1], xx * error[1] - xy * error[0]) / determinant
        turn += 1
    return wp.vec3()


@wp.func
def _fisheye_ray(k: Coefficients, seen: wp.vec2) -> wp.vec3:
    radius = wp.max(wp.length(seen), 1e-9)
    angle, turn = wp.min(radius, wp.min(0.8 * k[8], 1.0)), wp.int32(0)
    while turn < _ITERATIONS:
        a2 = angle * angle
        error = angle * (1.0 + a2 * (k[0] + a2 * (k[1] + a2 * (k[2] + a2 * k[3])))) - radius
        slope = 1.0 + a2 * (3.0 * k[0] + a2 * (5.0 * k[1] + a2 * (7.0 * k[2] + 9.0 * a2 * k[3])))
        if slope < 1e-6:
            break
        if wp.abs(error) < _CLOSE_ENOUGH:
            point = seen * (wp.tan(angle) / radius)
            return wp.vec3(point[0], point[1], 1.0)
        angle = wp.clamp(angle - error / slope, 0.0, k[8])
        turn += 1
    return wp.vec3()


@wp.func
def ray_through(model: int, coefficients: Coefficients, seen: wp.vec2) -> wp.vec3:
    """The ray, with a Z of 1, that the lens brings to a point; or zero if there is none."""
    if model == BROWN_CONRADY:
        return _brown_conrady_ray(coefficients, seen)
    if model == FISHEYE:
        return _fisheye_ray(coefficients, seen)
    return wp.vec3(seen[0], seen[1], 1.0)


@wp.func
def image_point(model: int, k: Coefficients, ray: wp.vec2) -> wp.vec2:
    """The inverse of `ray_through`, for a ray's X and Y at a Z of 1."""
    x, y, r2 = ray[0], ray[1], wp.length_sq(ray)
    if model == FISHEYE:
        radius = wp.max(wp.sqrt(r2), 1e-9)
        angle = wp.atan(radius)
        a2 = angle * angle
        return ray * (angle * (1.0 + a2 * (k[0] + a2 * (k[1] + a2 * (k[2] + a2 * k[3])))) / radius)
    above, below = 1.0 + r2 * (k[0] + r2 * (k[1] + r2 * k[4])), 1.0 + r2 * (k[5] + r2 * (k[6] + r2 * k[7]))
    tangential = wp.vec2(2.0 * k[2] * x * y + k[3] * (r2 + 2.0 * x * x), k[2] * (r2 + 2.0 * y * y) + 2.0 * k[3] * x * y)
    return ray * (above / wp.max(below, 1e-6)) + tangential
