"""How a policy's output acts on the scene."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import mujoco
import torch
from torch import Tensor

from embodichain.lab.sim import Articulation
from embodichain.utils import MISSING, Config, configclass
from embodichain.utils.field_types import NonNegative, Positive
from embodichain.utils.names import by_name, match
from embodichain.utils.rotations import pose_error, quat_multiply, quat_of_rotation_vector
from embodichain.utils.tensors import as_index, listed_ids

if TYPE_CHECKING:
    from embodichain.lab.gym.task_env import TaskEnv


class Action:
    """`size` columns of the policy's action, and what to do with them.

    Pass the functions, or define them in a subclass. A subclass keeps its state in tensor attributes
    (B, ...), which snapshots hold.
    """

    apply: Any
    """Called with the columns (B, size) at the start of each step."""
    before_substep: Any = None
    """Called with each substep's index, for actuator models. It makes the step slower, as substeps run one by one."""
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

    limit: Positive = 1.0
    """The action space runs from -limit to limit, and actions are clamped to it."""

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

    def build(self, env: "TaskEnv") -> Action:
        robot, ids = self.drives(env, "position")
        return _scaled(robot, ids, self.scale, robot.default_control[ids])


@configclass(kw_only=True)
class JointTorqueActionCfg(DriveActionCfg):
    """Controls of effort drives, or of a file's motors: `scale * action`."""

    scale: float | dict[str, float] = 1.0
    """One number, or a number per regular expression."""

    def build(self, env: "TaskEnv") -> Action:
        robot, ids = self.drives(env, "effort")
        return _scaled(robot, ids, self.scale, torch.zeros_like(robot.default_control[ids]))


def _scaled(robot: Articulation, ids: list[int], scale: float | dict[str, float], offset: Tensor) -> Action:
    names = [robot.control_names[i] for i in ids]
    scales = by_name("control", scale, names)
    if unscaled := [name for name in names if name not in scales]:
        raise ValueError(f"scale has no value for the controls {unscaled}")
    action = Action(len(ids), robot.control_map(ids, offset, offset.new_tensor([scales[name] for name in names])))
    action.sets_controls_only = True
    return action


@configclass(kw_only=True)
class EndEffectorDeltaActionCfg(DriveActionCfg):
    """A move of a link or site in arena axes, by damped least squares on position drives."""

    link: str = MISSING
    position_scale: Positive = 0.02
    """Metres per unit of the first three columns."""
    rotation_scale: Positive | None = 0.1
    """Radians per unit of three more columns, a rotation vector. None leaves the orientation free."""
    damping: NonNegative = 0.05
    relative_to: Literal["target", "measured"] = "target"
    """Moves add up to a target pose, which the hand holds under a load. From the "measured" pose, any sag adds up."""
    max_position_error: Positive = 0.02
    """The metres by which the target may stay ahead of a hand that is held back."""
    max_rotation_error: Positive = 0.2
    """The same in radians."""

    def build(self, env: "TaskEnv") -> Action:
        return EndEffectorDelta(self, env)


class EndEffectorDelta(Action):
    """`target_arena_pose` (B, 7) starts at the hand's pose in each episode's first step."""

    sets_controls_only = True
    _LAG = 0.25  # Seconds. An error that the hand's speed will close within this time is the drives' lag, and no sag.
    _CORRECTION_TIME = 0.08  # Seconds in which a sag is made up for.

    def __init__(self, cfg: EndEffectorDeltaActionCfg, env: "TaskEnv") -> None:
        robot, ids = cfg.drives(env, "position")
        if indirect := [robot.control_names[i] for i in ids if robot.control_joints[i] is None]:
            raise ValueError(f"the controls {indirect} drive no single joint: leave them out of `controls`")
        scales = [cfg.position_scale] * 3 + ([cfg.rotation_scale] * 3 if cfg.rotation_scale else [])
        super().__init__(len(scales))
        self._cfg, self._robot, self._gain = cfg, robot, min(env.control_dt / self._CORRECTION_TIME, 0.5)
        self._joints = as_index([robot.joint_names.index(str(robot.control_joints[i])) for i in ids], env.device)
        self._controls = listed_ids(ids, len(robot.control_names), env.device)
        self.target_arena_pose = robot.get_link_pose(cfg.link)
        self._has_target = torch.zeros(env.num_envs, dtype=torch.bool, device=env.device)
        self._scale = self.target_arena_pose.new_tensor(scales)
        self._max_error = self._scale.new_tensor([cfg.max_position_error, cfg.max_rotation_error][: self.size // 3])
        self._regulariser = torch.ones_like(self._scale).diag() * max(cfg.damping**2, 1e-8)
        self._control_limits = robot.control_limits[ids].unbind(1)
        self._first_lead = self._scale.new_tensor(_gravity_efforts(env, robot, ids)) / robot.default_gains(ids)[0]

    def apply(self, action: Tensor) -> None:
        robot, move = self._robot, action * self._scale
        jacobian = robot.get_jacobian(self._cfg.link)[:, : self.size, self._joints]
        inverse = torch.linalg.solve_ex(jacobian @ jacobian.mT + self._regulariser, jacobian).result.mT
        qpos = robot.get_qpos()[:, self._joints]
        if self._cfg.relative_to == "measured":
            return robot.set_control(qpos + _times(inverse, move), self._controls)

        pose, has_target = robot.get_link_pose(self._cfg.link), self._has_target[:, None]
        error = pose_error(self.target_arena_pose, pose)[:, : self.size].where(has_target, 0)
        lead = torch.where(has_target, robot.get_control()[:, self._controls] - qpos, self._first_lead)
        lag = self._LAG * _times(jacobian, robot.get_qvel()[:, self._joints])
        allowed = self._max_error + 3 * _lengths(lag)

        # A hand that is held back drags its target along, and so builds up neither an error nor a force.
        kept = error * (allowed / _lengths(error)).clamp(max=1).repeat_interleave(3, 1)
        sag = (kept - lag).clamp(kept.clamp(max=0), kept.clamp(min=0))
        lead = lead + _times(inverse, kept - error + self._gain * sag)
        lead = lead * ((allowed + self._max_error) / _lengths(_times(jacobian, lead))).amin(1, True).clamp(max=1)

        robot.set_control((qpos + lead + _times(inverse, move)).clamp(*self._control_limits), self._controls)
        shift, turn = torch.nn.functional.pad(kept + move, (0, 6 - self.size)).split(3, 1)
        quat = quat_multiply(quat_of_rotation_vector(turn), pose[:, 3:])
        self.target_arena_pose.copy_(torch.cat([pose[:, :3] + shift, quat], 1))
        self._has_target.fill_(True)

    def reset(self, env_ids: Tensor) -> None:
        self._has_target.index_fill_(0, env_ids, False)

    def state_tensors(self) -> dict[str, Tensor]:
        """What a snapshot keeps."""
        return {"target_pose": self.target_arena_pose, "has_target": self._has_target}


def _gravity_efforts(env: "TaskEnv", robot: Articulation, control_ids: list[int]) -> list[float]:
    """What some drives must apply to hold the robot in its default pose."""
    data = mujoco.MjData(model := env.sim.physics_model)
    mujoco.mj_resetDataKeyframe(model, data, 0)
    mujoco.mj_forward(model, data)
    dofs = [model.joint(f"{robot.uid}/{robot.control_joints[i]}").dofadr[0] for i in control_ids]
    return (data.qfrc_bias - data.qfrc_gravcomp)[dofs].tolist()


def _times(matrices: Tensor, vectors: Tensor) -> Tensor:
    return (matrices * vectors[:, None]).sum(2)


def _lengths(moves: Tensor) -> Tensor:
    """The lengths (B, 1 or 2) of the shift, and of the turn if there is one."""
    return moves.unflatten(1, (-1, 3)).norm(dim=2)
