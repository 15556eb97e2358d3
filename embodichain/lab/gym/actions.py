"""How a policy's output acts on the scene."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import mujoco
import torch
from torch import Tensor

from embodichain.lab.sim import Articulation
from embodichain.utils import Config, configclass
from embodichain.utils.field_types import Positive
from embodichain.utils.names import by_name, match

if TYPE_CHECKING:
    from embodichain.lab.gym.task_env import TaskEnv

_REACH = 1.0  # Radians.


class Action:
    """`size` columns of the policy's action, and what to do with them.

    Pass the functions, or define them in a subclass. A subclass keeps its state in tensor attributes
    (B, ...), which snapshots hold.
    """

    apply: Any
    """Called with the columns (B, size) at the start of each step."""
    before_substep: Any = None
    """Called with each substep's index, for actuator models. It makes the step slower, as substeps run one by one."""
    limits: list[float] | None = None
    """For each column, the `limit` where its config has none. None is 1."""
    mapping: dict[str, Any] = {}
    """For an exported bundle: how the columns become controls, as plain data."""
    sets_controls_only = False
    """Whether `apply` changes nothing in the world but controls. A delay then costs almost nothing."""

    def __init__(
        self,
        size: int,
        apply: Callable[[Tensor], object] | None = None,
        before_substep: Callable[[int], object] | None = None,
    ) -> None:
        self.size = size
        if apply is not None:
            self.apply = apply
        if before_substep is not None:
            self.before_substep = before_substep

    def reset(self, env_ids: Tensor) -> None:
        """Forget the last episode of some envs. It is called after the reset events."""


@configclass(kw_only=True)
class ActionCfg(Config):
    """The base of action configs. In a dict, `action_type` names the class, without its "Cfg"."""

    type_key: ClassVar[str] = "action_type"

    limit: Positive | None = None
    """The action space runs from -limit to limit, and actions are clamped to it. None leaves it to the action: 1,
    or for position targets as much more as lets a hinge go 1 rad from its default."""

    def build(self, env: "TaskEnv") -> Action:
        """The action for one env."""
        raise NotImplementedError(f"{type(self).__name__} must define build")


@configclass(kw_only=True)
class DriveActionCfg(ActionCfg):
    """The base of the actions that set an articulation's controls."""

    asset: str | None = None
    """The articulation's uid. None is the task's robot."""
    controls: str | list[str] = ".*"
    """Names or regular expressions."""

    def drives(self, env: "TaskEnv", kind: str) -> tuple[Articulation, list[int]]:
        """The articulation and the ids of the chosen controls, which must be of a `kind` in `control_types`."""
        robot = env.articulation(self.asset)
        if not robot.control_names:
            raise ValueError(f"{robot.uid!r} has no actuators: give it joint_drive_props")
        ids = match("control", self.controls, robot.control_names)
        if others := [robot.control_names[i] for i in ids if robot.control_types[i] != kind]:
            raise ValueError(f"the controls {others} are not {kind} drives: give the robot joint_drive_props that are")
        return robot, ids


@configclass(kw_only=True)
class JointPositionActionCfg(DriveActionCfg):
    """Position targets: `robot.default_control + scale * action`."""

    scale: float | dict[str, float] = 1.0
    """One number, or a number per regular expression."""

    def after_overlay(self, changes: Mapping[str, Any]) -> None:
        """A task's limit of 1 was chosen for its own scale, and would hold a smaller one to a few degrees."""
        if "scale" in changes and "limit" not in changes and self.limit == 1:
            self.limit = None

    def build(self, env: "TaskEnv") -> Action:
        robot, ids = self.drives(env, "position")
        action, default = _scaled(robot, ids, self.scale, robot.default_control[ids]), robot.default_control[ids, None]
        rooms = (robot.control_limits[ids] - default).abs().amax(1).clamp(max=_REACH).tolist()
        scales = by_name("control", self.scale, [robot.control_names[i] for i in ids])
        action.limits = [
            max(room / abs(scale), 1.0)
            if (scale := scales[robot.control_names[i]]) and _turns_a_hinge(robot, i)
            else 1.0
            for i, room in zip(ids, rooms, strict=True)
        ]
        return action


@configclass(kw_only=True)
class JointTorqueActionCfg(DriveActionCfg):
    """Controls of effort drives, or of a file's motors: `scale * action`."""

    scale: float | dict[str, float] = 1.0
    """One number, or a number per regular expression."""

    def build(self, env: "TaskEnv") -> Action:
        robot, ids = self.drives(env, "effort")
        return _scaled(robot, ids, self.scale, torch.zeros_like(robot.default_control[ids]))


def _turns_a_hinge(robot: Articulation, control: int) -> bool:
    joint, model = robot.control_joints[control], robot.world.model
    return joint is not None and model.joint(f"{robot.uid}/{joint}").type[0] == int(mujoco.mjtJoint.mjJNT_HINGE)


def _scaled(robot: Articulation, ids: list[int], scale: float | dict[str, float], offset: Tensor) -> Action:
    names = [robot.control_names[i] for i in ids]
    scales = by_name("control", scale, names)
    if unscaled := [name for name in names if name not in scales]:
        raise ValueError(f"scale has no value for the controls {unscaled}")
    action = Action(len(ids), robot.control_map(ids, offset, offset.new_tensor([scales[name] for name in names])))
    action.sets_controls_only = True
    action.mapping = {"asset": robot.uid, "controls": names, "offset": offset.tolist()}
    action.mapping["scale"] = [scales[name] for name in names]
    return action
