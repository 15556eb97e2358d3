"""How a policy's output becomes the robot's controls."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import torch
from torch import Tensor

from embodichain.lab.sim import Robot
from embodichain.utils import MISSING, Config, configclass
from embodichain.utils.field_types import NonNegative, Positive
from embodichain.utils.names import by_name, match
from embodichain.utils.tensors import as_index, listed_ids

if TYPE_CHECKING:
    from embodichain.lab.gym.task_env import TaskEnv


@dataclass
class Action:
    """`size` columns of the action, and what to do with them."""

    size: int
    apply: Callable[[Tensor], object]
    """Called with (B, size) at the start of each step."""
    before_substep: Callable[[int], object] | None = None
    """For actuator models. It makes the step slower, as substeps then run one by one."""


@configclass(kw_only=True)
class ActionCfg(Config):
    """The base of action configs. In a dict, `action_type` names the class, without its "Cfg"."""

    type_key: ClassVar[str] = "action_type"

    limit: Positive = 1.0
    """The action space runs from -limit to limit, and actions are clamped to it."""

    def build(self, env: "TaskEnv") -> Action:
        """Bind this config to an env."""
        raise NotImplementedError


@configclass(kw_only=True)
class JointPositionActionCfg(ActionCfg):
    """Position targets: `robot.default_control + scale * action`."""

    controls: str | list[str] = ".*"
    scale: float | dict[str, float] = 1.0
    """One number, or a number per regular expression."""

    def build(self, env: "TaskEnv") -> Action:
        ids = _controls(env.robot, self.controls, "position")
        return _scaled(env.robot, ids, self.scale, env.robot.default_control[ids])


@configclass(kw_only=True)
class JointTorqueActionCfg(ActionCfg):
    """Controls of effort drives, or of a file's motors: `scale * action`."""

    controls: str | list[str] = ".*"
    scale: float | dict[str, float] = 1.0

    def build(self, env: "TaskEnv") -> Action:
        ids = _controls(env.robot, self.controls, "effort")
        return _scaled(env.robot, ids, self.scale, torch.zeros(len(ids), device=env.device))


@configclass(kw_only=True)
class EndEffectorDeltaActionCfg(ActionCfg):
    """A move of a link or site from where it is, in arena axes, by damped least squares on position drives."""

    link: str = MISSING
    controls: str | list[str] = ".*"
    position_scale: Positive = 0.02
    """Metres per unit of the first three columns."""
    rotation_scale: Positive | None = 0.1
    """Radians per unit of three more columns, a rotation vector. None leaves the orientation free."""
    damping: NonNegative = 0.05

    def build(self, env: "TaskEnv") -> Action:
        robot, ids = env.robot, _controls(env.robot, self.controls, "position")
        if indirect := [robot.control_names[i] for i in ids if robot.control_joints[i] is None]:
            raise ValueError(f"the controls {indirect} drive no single joint: leave them out of `controls`")
        joints = as_index([robot.joint_names.index(str(robot.control_joints[i])) for i in ids], env.device)
        chosen = listed_ids(ids, len(robot.control_names), env.device)
        scales = [self.position_scale] * 3 + ([self.rotation_scale] * 3 if self.rotation_scale else [])
        scale = torch.tensor(scales, device=env.device)
        regulariser = torch.eye(len(scales), device=env.device) * max(self.damping**2, 1e-8)
        robot.get_jacobian(self.link)  # An unknown link fails now, not in the first step.

        def apply(action: Tensor) -> None:
            jacobian = robot.get_jacobian(self.link)[:, : len(scales), joints]
            move = torch.linalg.solve_ex(jacobian @ jacobian.mT + regulariser, (action * scale)[..., None]).result
            robot.set_control(robot.get_qpos()[:, joints] + (jacobian.mT @ move)[..., 0], chosen)

        return Action(len(scales), apply)


def _controls(robot: Robot, patterns: str | list[str], kind: str) -> list[int]:
    if not robot.control_names:
        raise ValueError("the robot has no actuators: give it joint_drive_props")
    ids = match("control", patterns, robot.control_names)
    if others := [robot.control_names[i] for i in ids if robot.control_types[i] != kind]:
        raise ValueError(f"the controls {others} are not {kind} drives: give the robot joint_drive_props that are")
    return ids


def _scaled(robot: Robot, ids: list[int], scale: float | dict[str, float], offset: Tensor) -> Action:
    names = [robot.control_names[i] for i in ids]
    scales = by_name("control", scale, names)
    if unscaled := [name for name in names if name not in scales]:
        raise ValueError(f"scale has no value for the controls {unscaled}")
    return Action(len(ids), robot.control_map(ids, offset, offset.new_tensor([scales[name] for name in names])))
