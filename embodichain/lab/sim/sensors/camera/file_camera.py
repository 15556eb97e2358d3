"""The cameras that MJCF files define: their mounts, their tracking modes and their lenses."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import mujoco
import numpy as np
import torch
import warp as wp
from mujoco import mjtCamLight

from embodichain.lab.sim.render.shading.lights import body_masses, body_range, centre_of
from embodichain.lab.sim.sensors.mount import Mount
from embodichain.utils.kernels import Launcher
from embodichain.utils.names import unknown
from embodichain.utils.tensors import upload

if TYPE_CHECKING:
    from embodichain.lab.sim.manager import SimulationManager

wp.set_module_options({"enable_backward": False})


@wp.kernel
def _place(
    frames: wp.array2d[wp.transform],
    masses: wp.array[wp.vec4],
    anchor: wp.vec2i,
    turns: bool,
    target: wp.vec2i,
    local: wp.array[wp.transform],
    offset: wp.array[wp.transform],
    envs: wp.array[wp.int64],
    out: wp.array[wp.transform],
) -> None:
    """`anchor` and `target` are from `body_range`. There is no target if it starts at -1."""
    env = int(envs[wp.tid()])
    parent = frames[env, anchor[0]]
    if not turns:
        parent = wp.transform(centre_of(anchor, frames[env], masses), wp.quat_identity())
    pose = parent * local[env]
    if target[0] >= 0:
        eye = wp.transform_get_translation(pose)
        back = eye - centre_of(target, frames[env], masses)
        back = wp.where(wp.length_sq(back) > 0.0, wp.normalize(back), wp.vec3(1.0, 0.0, 0.0))
        right = wp.vec3(-back[1], back[0], 0.0)
        right = wp.where(wp.length_sq(right) > 0.0, wp.normalize(right), wp.vec3(1.0, 0.0, 0.0))
        aim = wp.quat_from_matrix(wp.matrix_from_cols(right, wp.cross(back, right), back))
        pose = wp.transform(eye, aim * wp.transform_get_rotation(local[env]))
    out[env] = pose * offset[0]


class FileMount(Mount):
    """Moves as MuJoCo moves a file's camera.

    `local` is in the body's frame. A camera that tracks has it from the point that it follows, in arena axes. One that
    looks at a target is turned by it after it has been aimed.
    """

    def __init__(self, sim: "SimulationManager", name: str) -> None:
        model = sim.mj_model
        index = _index_of(model, name)
        if model.cam_projection[index] != mujoco.mjtProjection.mjPROJ_PERSPECTIVE:
            raise ValueError(f"the camera {name!r} is orthographic, and only perspective cameras can be drawn")
        mode, body, target = mjtCamLight(model.cam_mode[index]), model.cam_bodyid[index], model.cam_targetbodyid[index]
        offsets = {mjtCamLight.mjCAMLIGHT_TRACK: model.cam_pos0, mjtCamLight.mjCAMLIGHT_TRACKCOM: model.cam_poscom0}
        is_aimed = target >= 0 and mode in (mjtCamLight.mjCAMLIGHT_TARGETBODY, mjtCamLight.mjCAMLIGHT_TARGETBODYCOM)
        quat = np.array((1.0, 0, 0, 0) if is_aimed else model.cam_quat[index])
        if mode in offsets:
            mujoco.mju_mat2Quat(quat, model.cam_mat0[index].ravel())
        pose = np.r_[offsets.get(mode, model.cam_pos)[index], np.roll(quat, -1)]
        super().__init__(sim.world, torch.tensor(pose, dtype=torch.float32), "fully")
        self.body = int(body)
        self._lens = float(model.cam_fovy[index]), model.cam_sensorsize[index].copy(), model.cam_intrinsic[index].copy()
        aimed_at = body_range(model, target, mode == mjtCamLight.mjCAMLIGHT_TARGETBODYCOM) if is_aimed else (-1, -1)
        self._place = Launcher(
            _place,
            sim.device,
            masses=upload(body_masses(model), sim.device),
            anchor=wp.vec2i(*body_range(model, body, mode == mjtCamLight.mjCAMLIGHT_TRACKCOM)),
            turns=mode not in offsets,
            target=wp.vec2i(*aimed_at),
            local=self.local,
        )

    @property
    def is_attached(self) -> bool:
        return self.body > 0

    def attach(self, nodes: Sequence[Any]) -> None:
        raise ValueError("a camera with from_file is mounted as its file says")

    def intrinsics(self, width: int, height: int) -> tuple[float, float, float, float]:
        """As in MuJoCo's renderer, `fovy` spans the image's height, and a `sensorsize` spans the whole image."""
        fovy, sensor, lens = self._lens
        if not sensor.all():
            focal = height / 2 / math.tan(math.radians(fovy / 2))
            return focal, focal, width / 2, height / 2
        fx, fy, right, up = (lens.reshape(2, 2) / sensor * (width, height)).ravel().tolist()
        return fx, fy, width / 2 - right, height / 2 - up


def _index_of(model: mujoco.MjModel, name: str) -> int:
    names = [model.camera(index).name for index in range(model.ncam)]
    found = [own for own in names if own == name] or [own for own in names if own and own.partition("/")[2] == name]
    if not found:
        raise ValueError(unknown("camera for from_file:", name, [own for own in names if own]))
    if len(found) > 1:
        raise ValueError(f"from_file {name!r} is ambiguous: it could be {' or '.join(map(repr, found))}")
    return names.index(found[0])
