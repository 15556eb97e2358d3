"""The description of a task."""

from collections.abc import Mapping
from typing import Any, ClassVar

from embodichain.lab.gym.actions import ActionCfg
from embodichain.lab.gym.commands import CommandCfg
from embodichain.lab.gym.train_cfg import TrainCfg
from embodichain.lab.sim.cfg import (
    ArticulationCfg,
    JointDrivePropertiesCfg,
    LightCfg,
    RigidObjectCfg,
    RobotCfg,
    SimulationManagerCfg,
)
from embodichain.lab.sim.sensors import SensorCfg
from embodichain.lab.sim.terrain_cfg import TerrainCfg
from embodichain.utils import MISSING, Config, configclass
from embodichain.utils.field_types import Count, Function, NonNegative, Period


@configclass
class TermCfg(Config):
    """`func(env, **params)`, or a class with that `__call__` and a `reset(env_ids)` if it has state.

    A class's constructor is given `env` and those of `params` that it names. Only the `params` that
    `__call__` names can change while the env runs.
    """

    func: Function = MISSING
    params: dict[str, Any] = {}
    noise: NonNegative = 0.0
    """Observations only: the half-width of uniform noise, added before `scale`."""
    scale: float = 1.0
    """Observations only."""
    time_out: bool = False
    """Terminations only: report the end as `truncated`, not as `terminated`."""


@configclass
class RewardCfg(Config):
    """A term that returns (B,), which is multiplied by `weight` and by `control_dt`."""

    func: Function = MISSING
    weight: float = 1.0
    params: dict[str, Any] = {}


@configclass
class EventCfg(Config):
    """A term `func(env, env_ids, **params)` that changes some envs."""

    func: Function = MISSING
    every: Period | None = None
    """The shortest and longest wait in seconds, drawn per env. None runs the event at each reset."""
    params: dict[str, Any] = {}


@configclass
class ObservationGroupCfg(Config):
    """Terms joined into one vector; with a `history`, that many steps' vectors, oldest first."""

    terms: dict[str, TermCfg] = {}
    history: Count = 1


@configclass
class HistoryCfg(Config):
    """A `ContactHistory` on an asset's links or geoms, or on a rigid object."""

    sensor: str = MISSING
    asset: str = MISSING
    links: str | list[str] | None = None
    """Names or regular expressions. None is the whole asset."""
    geoms: str | list[str] | None = None
    """Names or regular expressions of the asset's geoms, to track these in place of links."""
    without_geoms: str | list[str] | None = None
    """Geoms whose contacts do not count, such as the foot of a shin."""
    against: str | list[str] | None = None
    """Uids, "uid/link" patterns, or "static" for all that is fixed to the world. None is anything."""
    force_threshold: NonNegative = 0.0


@configclass(kw_only=True)
class TaskCfg(Config):
    """A scene, and the terms that make a learning problem of it."""

    merged_by_uid: ClassVar[tuple[str, ...]] = ("sensor",)
    keyed_by_uid: ClassVar[tuple[str, ...]] = ("sensor", "rigid_object", "articulation", "light")

    task: str | None = None
    """In a file, the id of the task that it is laid over."""
    instruction: str | None = None
    """What to do, in a sentence. Recordings keep it, for policies that read language."""
    sim: SimulationManagerCfg = SimulationManagerCfg()
    substeps: Count = 4
    max_episode_steps: Count | None = 1000
    robot: RobotCfg | None = None
    fallback_drives: JointDrivePropertiesCfg | None = None
    """The drives of the task's own robot. While `robot` has just these, a file with position servos keeps its own.

    A config that gives the robot gains sets this to None.
    """
    terrain: TerrainCfg | None = None
    articulation: list[ArticulationCfg] = []
    rigid_object: list[RigidObjectCfg] = []
    light: list[LightCfg] = []
    sensor: list[SensorCfg] = []
    observed_sensors: list[str] = []
    """The uids of the sensors whose data goes into `obs["sensor", uid]`."""
    histories: dict[str, HistoryCfg] = {}
    actions: dict[str, ActionCfg] = {}
    commands: dict[str, CommandCfg] = {}
    observations: dict[str, ObservationGroupCfg] = {}
    rewards: dict[str, RewardCfg] = {}
    terminations: dict[str, TermCfg] = {}
    metrics: dict[str, TermCfg] = {}
    """Terms (B,) that are reported in `info["metrics"]` and logged. One named "success" is scored by `eval`."""
    events: dict[str, EventCfg] = {}
    curriculum: dict[str, TermCfg] = {}
    """Terms `func(env, env_ids, **params)` that see envs as their episodes end. Training logs what they return."""
    train: TrainCfg = TrainCfg()

    def after_overlay(self, changes: Mapping[str, Any]) -> None:
        """Note which drives were chosen for the robot, and which only came with the task."""
        robot = changes.get("robot", {})
        drives = robot.get("joint_drive_props", {}) if isinstance(robot, Mapping) else None
        gives_gains = not isinstance(drives, Mapping) or drives.keys() & {"stiffness", "damping", "drive_type"}
        if gives_gains and "fallback_drives" not in changes:
            self.fallback_drives = None

    @property
    def has_film(self) -> bool:
        """Whether there is a "record" camera for `render()`."""
        return any(not sensor.is_observed for sensor in self.sensor)
