"""Moving the elements of a spec. A pose is (7,): a position and a wxyz quaternion."""

from typing import Any

import mujoco
import numpy as np

IDENTITY = np.array([0.0, 0, 0, 1, 0, 0, 0])


def product(outer: np.ndarray, inner: np.ndarray) -> np.ndarray:
    """The pose `inner`, which is given in the frame `outer`, in the frame that `outer` is given in."""
    mujoco.mju_mulPose(position := np.zeros(3), quat := np.zeros(4), outer[:3], outer[3:], inner[:3], inner[3:])
    return np.r_[position, quat]


def inverse(pose: np.ndarray) -> np.ndarray:
    """The pose that undoes `pose`."""
    mujoco.mju_negPose(position := np.zeros(3), quat := np.zeros(4), pose[:3], pose[3:])
    return np.r_[position, quat]


def rotated(pose: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """A direction (3,), turned by the rotation of `pose`."""
    mujoco.mju_rotVecQuat(result := np.zeros(3), vector, pose[3:])
    return result


def set_pose(element: Any, pose: np.ndarray) -> None:
    """Put a body or a geom at `pose` in its parent body, whatever frames and angles the file gave it."""
    element.set_frame(element.parent.add_frame())
    element.pos, element.quat, element.alt.type = pose[:3], pose[3:], mujoco.mjtOrientation(0)


def carry(spec: mujoco.MjSpec, model: mujoco.MjModel, move: np.ndarray) -> None:
    """Move everything in a spec by one rigid motion of the arena. `model` is the spec as it was."""
    world = spec.worldbody
    outermost = [
        element
        for kind in (world.frames, world.bodies, world.geoms, world.sites, world.cameras, world.lights)
        for element in kind
        if element.frame is None
    ]
    frame = world.add_frame(pos=move[:3], quat=move[3:])
    for element in outermost:
        element.set_frame(frame)
    for index, equality in enumerate(spec.equalities):
        if equality.objtype == mujoco.mjtObj.mjOBJ_BODY:
            _carry_anchors(equality, model, index, move)


def _carry_anchors(equality: mujoco.MjsEquality, model: mujoco.MjModel, index: int, move: np.ndarray) -> None:
    """A constraint to the world gives its anchor and its orientation in the world's frame."""
    data, ends = model.eq_data[index].copy(), (model.eq_obj1id[index], model.eq_obj2id[index])
    is_weld = equality.type == mujoco.mjtEq.mjEQ_WELD
    for side in np.flatnonzero(np.equal(ends, 0)):
        anchor = slice(0, 3) if side == is_weld else slice(3, 6)
        data[anchor] = move[:3] + rotated(move, data[anchor])
        if is_weld:
            relative = np.r_[0, 0, 0, data[6:10]]
            data[6:10] = (product(relative, inverse(move)) if side else product(move, relative))[3:]
        equality.data = data
