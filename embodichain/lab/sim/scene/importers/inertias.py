"""Repairing the inertias that MuJoCo would refuse."""

import mujoco
import numpy as np

_TOKEN_MASS = 1e-4  # Kilograms, for a link that only joins two joints.
_LEAST_RADIUS = 1e-3  # Metres of gyration.


def repair_inertias(spec: mujoco.MjSpec, frees_root: bool) -> list[str]:
    """Change as little as makes each body possible. Returns the names of those that were changed."""
    repaired = []
    for body in spec.bodies[1:]:
        if body.explicitinertial and _repair_moments(body, spec.compiler.balanceinertia, may_be_point=True):
            repaired.append(body.name)
    for body in spec.bodies[1:]:
        moves = body.joints or (frees_root and body.parent.name == "world")
        rigid = welded_to(body) if moves else []
        if not any(link.explicitinertial and link.mass and min(link.inertia) >= mujoco.mjMINVAL for link in rigid):
            points = [link for link in rigid if link.explicitinertial and link.name not in repaired]
            repaired += [x.name for x in points if _repair_moments(x, spec.compiler.balanceinertia, may_be_point=False)]
        if rigid and spec.compiler.boundmass <= 0 and all(link.explicitinertial and not link.mass for link in rigid):
            solid = [link for link in rigid if any(geom.contype or geom.conaffinity for geom in link.geoms)]
            for link in solid:  # MuJoCo then fills their collision shapes with water.
                link.explicitinertial, link.ipos = False, [np.nan] * 3
            if not solid:
                body.mass, body.inertia = _TOKEN_MASS, [_TOKEN_MASS * _LEAST_RADIUS**2] * 3
            repaired += [link.name for link in solid or [body]]
    return repaired


def welded_to(body: mujoco.MjsBody) -> list[mujoco.MjsBody]:
    """A body, and those below it that no joint separates from it."""
    return [body, *(link for child in body.bodies if not child.joints for link in welded_to(child))]


def _repair_moments(body: mujoco.MjsBody, is_balanced_later: bool, may_be_point: bool) -> bool:
    """A point mass is possible on a link that is fixed, or welded to one that has an inertia."""
    if body.mass < 0:
        raise ValueError(f"the link {body.name!r} has a negative mass")
    moments = np.array(body.inertia)
    if not np.isnan(body.fullinertia[0]):
        moments, axes = np.linalg.eigh(np.array(body.fullinertia)[[[0, 3, 4], [3, 1, 5], [4, 5, 2]]])
        mujoco.mju_mat2Quat(quat := np.zeros(4), (axes * np.sign(np.linalg.det(axes))).ravel())
        body.fullinertia, body.iquat = [np.nan] * 6, quat
    if not body.mass:
        body.inertia = np.zeros(3)
        return False
    if may_be_point and moments.min() >= 0 and 2 * moments.max() <= moments.sum():
        body.inertia = moments
        return False
    least = body.mass * _LEAST_RADIUS**2
    possible = np.where(moments > max(mujoco.mjMINVAL, 1e-6 * least), moments, least)
    # No moment can exceed the sum of the other two, so those share the shortfall.
    shortfall = 0 if is_balanced_later else max(2 * possible.max() - possible.sum(), 0)
    possible += (np.arange(3) != possible.argmax()) * shortfall * (0.5 + 1e-6)
    body.inertia = possible + (1e-12 * possible.max() if shortfall else 0)
    return not np.allclose(possible, moments, rtol=1e-9, atol=0)
