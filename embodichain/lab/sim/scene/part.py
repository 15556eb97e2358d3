"""One asset, compiled alone and ready to join a scene."""

from dataclasses import dataclass, field
from typing import Any

import mujoco
import numpy as np

from embodichain.lab.sim.cfg import EntityCfg

START_FIELDS = ("qpos", "qvel", "act", "ctrl", "mocap_pos", "mocap_quat")


@dataclass(eq=False)
class Part:
    """An asset's spec, model and initial state. Ids in them are local: body 0 is the asset's own world."""

    uid: str
    spec: mujoco.MjSpec
    model: mujoco.MjModel
    start: dict[str, np.ndarray]
    """The initial value of each of START_FIELDS."""
    root: int = 1
    friction: float | None = None
    """Friction that the user gave, which overrules that of whatever it touches."""
    options: dict[str, Any] = field(default_factory=dict)
    """What the file's <option> sets."""
    bottom: float = 0.0
    """How far down the ground must sink to be out of this part's way."""

    def root_start_pose(self) -> np.ndarray:
        """The root's initial pose (7,), with an xyzw quaternion."""
        data = mujoco.MjData(self.model)
        for name, values in self.start.items():
            setattr(data, name, values)
        mujoco.mj_kinematics(self.model, data)
        return np.r_[data.xpos[self.root], np.roll(data.xquat[self.root], -1)]


def start_of(data: mujoco.MjData) -> dict[str, np.ndarray]:
    """The state in `data`, in the form of `Part.start`."""
    return {name: getattr(data, name).copy() for name in START_FIELDS}


def quat_of_rpy(radians: Any) -> np.ndarray:
    """The wxyz quaternion of a roll, a pitch and a yaw about fixed axes."""
    mujoco.mju_euler2Quat(quat := np.zeros(4), radians, "XYZ")
    return quat


def configured_pose(cfg: EntityCfg) -> tuple[np.ndarray | None, np.ndarray | None]:
    """The position and the wxyz quaternion that `cfg` asks for; None for what it leaves open."""
    if cfg.init_local_pose is not None:
        mujoco.mju_mat2Quat(quat := np.zeros(4), cfg.init_local_pose[:3, :3].flatten())
        return cfg.init_local_pose[:3, 3], quat
    position = None if cfg.init_pos is None else np.array(cfg.init_pos)
    return position, None if cfg.init_rot is None else quat_of_rpy(np.radians(cfg.init_rot))
