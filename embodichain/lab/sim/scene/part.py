"""One asset, compiled alone and ready to join a scene."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import mujoco
import numpy as np

from embodichain.lab.sim.cfg import LONGEST_DT, ActuatorNetworkCfg, EntityCfg
from embodichain.lab.sim.scene.variants import Variants

UNNAMED_FLOOR = "unnamed_floor"
"""How the name begins that we give a floor without one. It does not make furniture of it."""

START_FIELDS = ("qpos", "qvel", "act", "ctrl", "eq_active", "mocap_pos", "mocap_quat")


class Motor(NamedTuple):
    """It gives efforts within `limit` of 0, and within `stall` of `-slope * speed`."""

    limit: float
    stall: float
    slope: float


@dataclass(eq=False)
class Part:
    """An asset's spec, model and initial state. Ids in them are local: body 0 is the asset's own world."""

    uid: str
    spec: mujoco.MjSpec
    model: mujoco.MjModel
    start: dict[str, np.ndarray]
    """The initial value of each of START_FIELDS."""
    trees: tuple[int, ...] = (1,)
    """The top-level bodies of the asset itself, its root first. A file's others are furniture or loose objects."""
    objects: tuple[int, ...] = ()
    """The top-level bodies of a file's loose objects."""
    floors: dict[str, np.ndarray] = field(default_factory=dict)
    """The planes that are a file's floor, with their poses (7,) in the arena, quaternions wxyz."""
    bottom: float = 0.0
    """The highest that the ground can lie without being in this part's way."""
    is_file: bool = False
    friction: float | None = None
    """Friction that the user gave, which overrules that of whatever it touches."""
    softness: float | None = None
    bounce: float | None = None
    options: dict[str, Any] = field(default_factory=dict)
    """What the file's <option> sets."""
    longest_dt: float = LONGEST_DT
    max_velocity: dict[str, float] = field(default_factory=dict)
    """The speed limits of drives, by their joints' names."""
    motors: dict[str, Motor] = field(default_factory=dict)
    """The drives that have a torque-speed curve or a network, by their actuators' names."""
    networks: list[tuple[ActuatorNetworkCfg, Any, list[str]]] = field(default_factory=list)
    """Each with its session in ONNX Runtime, and the names of its actuators."""
    variants: Variants | None = None
    """A rigid object's."""
    solids: mujoco.MjSpec | None = None
    """A terrain's named geoms, which act as its body's. They join the world, where MuJoCo searches them fastest."""

    def named_geoms(self) -> list[Any]:
        """The model's views of the geoms that the file gives a name."""
        geoms = map(self.model.geom, range(self.model.ngeom))
        return [geom for geom in geoms if geom.name and not geom.name.startswith(UNNAMED_FLOOR)]

    def furniture(self, has_ground: bool) -> list[str]:
        """The named geoms of the world body, but for floors that lie in the ground."""
        return [x.name for x in self.named_geoms() if x.bodyid == 0 and not (has_ground and x.name in self.floors)]

    def start_data(self) -> mujoco.MjData:
        """The initial state, with its kinematics."""
        data = mujoco.MjData(self.model)
        for name, values in self.start.items():
            setattr(data, name, values)
        mujoco.mj_kinematics(self.model, data)
        return data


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
