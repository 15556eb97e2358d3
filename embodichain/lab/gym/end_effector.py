"""Actions that steer a hand. Each moves a target pose, which position drives or torques make the hand follow."""

import math
from typing import TYPE_CHECKING, Any, Literal

import mujoco
import torch
from torch import Tensor

from embodichain.lab.gym.actions import Action, DriveActionCfg
from embodichain.lab.sim import Articulation
from embodichain.utils import MISSING, Config, configclass
from embodichain.utils.field_types import NonNegative, Positive, Vec3
from embodichain.utils.rotations import pose_error, quat_multiply, quat_of_rotation_vector
from embodichain.utils.tensors import as_index, listed_ids

if TYPE_CHECKING:
    from embodichain.lab.gym.task_env import TaskEnv

_LAG = 0.25  # Seconds. An error that the hand's speed will close within this time is the drives' lag, and no sag.
_CORRECTION_TIME = 0.08  # Seconds in which a sag is made up for.


@configclass
class OperationalSpaceCfg(Config):
    """Torques that make the hand accelerate as a damped spring would, whatever the arm's inertia."""

    stiffness: Positive = 400.0
    """The acceleration for each metre or radian of error, in 1/s^2."""
    damping_ratio: NonNegative = 1.0
    posture_stiffness: Positive = 25.0
    """Pulls the joints towards the default pose, in ways that do not move the hand. In 1/s^2."""


@configclass(kw_only=True)
class EndEffectorActionCfg(DriveActionCfg):
    """The base of the actions that steer a link or a site: three columns for its position, and three for its turn."""

    link: str = MISSING
    position_scale: Positive = 0.02
    """Metres per unit of the first three columns."""
    rotation_scale: Positive | None = 0.1
    """Radians per unit of three more columns, a rotation vector. None leaves the orientation free."""
    damping: NonNegative = 0.05
    """Of the least squares, which keeps the joints calm near a singularity."""
    max_position_error: Positive = 0.02
    """The metres by which the target may stay ahead of a hand that is held back."""
    max_rotation_error: Positive = 0.2
    """The same in radians."""
    operational_space: OperationalSpaceCfg | None = None
    """Follow the target by torques on effort drives. None takes inverse kinematics on position drives."""


@configclass(kw_only=True)
class EndEffectorDeltaActionCfg(EndEffectorActionCfg):
    """A move of the hand in arena axes."""

    relative_to: Literal["target", "measured"] = "target"
    """Moves add up to a target pose, which the hand holds under a load. From the "measured" pose, any sag adds up."""

    def build(self, env: "TaskEnv") -> Action:
        return EndEffectorDelta(self, env, accumulates=self.relative_to == "target")


@configclass(kw_only=True)
class EndEffectorPoseActionCfg(EndEffectorActionCfg):
    """A pose for the hand: `center` plus a shift, and its default orientation turned about arena axes."""

    position_scale: Positive = 0.5
    rotation_scale: Positive | None = math.pi
    center: Vec3 | None = None
    """In the arena frame. None is where the hand is in the robot's default pose."""
    max_speed: Positive = 0.5
    """The m/s at which the target goes towards a pose."""
    max_turn_rate: Positive = 2.5
    """The same in rad/s."""

    def build(self, env: "TaskEnv") -> Action:
        return EndEffectorPose(self, env)


class EndEffectorDelta(Action):
    """`target_arena_pose` (B, 7) starts at the hand's pose in each episode's first step.

    A move or an error is (B, size): a shift, and then a rotation vector if the orientation is not free.
    """

    def __init__(self, cfg: EndEffectorActionCfg, env: "TaskEnv", accumulates: bool = True) -> None:
        robot, ids = cfg.drives(env, "effort" if cfg.operational_space else "position")
        if indirect := [robot.control_names[i] for i in ids if robot.control_joints[i] is None]:
            raise ValueError(f"the controls {indirect} drive no single joint: leave them out of `controls`")
        scales = [cfg.position_scale] * 3 + ([cfg.rotation_scale] * 3 if cfg.rotation_scale else [])
        super().__init__(len(scales))
        self._cfg: Any = cfg
        self._robot, self._accumulates = robot, accumulates
        self._joints = as_index([robot.joint_names.index(str(robot.control_joints[i])) for i in ids], env.device)
        self._controls = listed_ids(ids, len(robot.control_names), env.device)
        self.target_arena_pose = robot.get_link_pose(cfg.link)
        if not self._jacobian().any():
            raise ValueError(f"none of the controls {[robot.control_names[i] for i in ids]} moves {cfg.link!r}")
        self._has_target = torch.zeros(env.num_envs, dtype=torch.bool, device=env.device)
        self._scale = self.target_arena_pose.new_tensor(scales)
        self._max_error = self._scale.new_tensor([cfg.max_position_error, cfg.max_rotation_error][: self.size // 3])
        self._regulariser = torch.ones_like(self._scale).diag() * max(cfg.damping**2, 1e-8)
        self._control_limits = robot.control_limits[ids].unbind(1)
        if cfg.operational_space:
            drives = [env.sim.physics_model.actuator(f"{robot.uid}/{robot.control_names[i]}") for i in ids]
            self._effort_per_control = self._scale.new_tensor([x.gainprm[0] * x.gear.flat[0] for x in drives])
            self._posture, self.before_substep = robot.default_qpos[self._joints], self._set_torques
        else:
            self._gain, self.sets_controls_only = min(env.control_dt / _CORRECTION_TIME, 0.5), True
            self._first_lead = self._scale.new_tensor(_gravity_efforts(env, robot, ids)) / robot.default_gains(ids)[0]

    def apply(self, action: Tensor) -> None:
        jacobian, pose = self._jacobian(), self._robot.get_link_pose(self._cfg.link)
        error = self._error(pose) * self._accumulates
        lag = _LAG * _times(jacobian, self._robot.get_qvel()[:, self._joints])
        allowed = self._max_error + 3 * _lengths(lag)
        # A hand that is held back drags its target along, and so builds up neither an error nor a force.
        kept = _within(error, allowed)
        move = self._move(action * self._scale, pose, kept)
        if not self._cfg.operational_space:
            sag = (kept - lag).clamp(kept.clamp(max=0), kept.clamp(min=0))
            self._set_positions(jacobian, move, kept - error + self._gain * sag, allowed + self._max_error)
        self.target_arena_pose.copy_(_moved(pose, kept + move))
        self._has_target.fill_(True)

    def reset(self, env_ids: Tensor) -> None:
        self._has_target.index_fill_(0, env_ids, False)

    def state_tensors(self) -> dict[str, Tensor]:
        """What a snapshot keeps."""
        return {"target_pose": self.target_arena_pose, "has_target": self._has_target}

    def _move(self, scaled_action: Tensor, pose: Tensor, error: Tensor) -> Tensor:
        """The move of a target that is `error` ahead of the hand's `pose`."""
        return scaled_action

    def _jacobian(self) -> Tensor:
        return self._robot.get_jacobian(self._cfg.link)[:, : self.size, self._joints]

    def _error(self, pose: Tensor) -> Tensor:
        return pose_error(self.target_arena_pose, pose)[:, : self.size].where(self._has_target[:, None], 0)

    def _set_positions(self, jacobian: Tensor, move: Tensor, correction: Tensor, longest_lead: Tensor) -> None:
        """Damped least squares. The drives' targets keep the lead over the joints with which they carry a load."""
        robot = self._robot
        inverse = torch.linalg.solve_ex(jacobian @ jacobian.mT + self._regulariser, jacobian).result.mT
        qpos = robot.get_qpos()[:, self._joints]
        if not self._accumulates:
            return robot.set_control(qpos + _times(inverse, move), self._controls)
        lead = torch.where(self._has_target[:, None], robot.get_control()[:, self._controls] - qpos, self._first_lead)
        lead = lead + _times(inverse, correction)
        lead = lead * (longest_lead / _lengths(_times(jacobian, lead))).amin(1, True).clamp(max=1)
        robot.set_control((qpos + lead + _times(inverse, move)).clamp(*self._control_limits), self._controls)

    def _set_torques(self, substep: int) -> None:
        """Khatib's operational-space control, with the posture in the hand's null space."""
        robot, joints, gains = self._robot, self._joints, self._cfg.operational_space
        (mass, bias), jacobian = robot.get_dynamics(), self._jacobian()
        mass, qpos, qvel = mass[:, joints][:, :, joints], robot.get_qpos()[:, joints], robot.get_qvel()[:, joints]
        error = self._error(robot.get_link_pose(self._cfg.link))
        wanted = _spring(error, _times(jacobian, qvel), gains.stiffness, gains.damping_ratio)
        posture = _spring(self._posture - qpos, qvel, gains.posture_stiffness, 1.0)
        mobility = jacobian @ torch.linalg.solve_ex(mass, jacobian.mT).result + self._regulariser
        wrench = torch.linalg.solve_ex(mobility, (wanted - _times(jacobian, posture))[..., None]).result[..., 0]
        efforts = _times(jacobian.mT, wrench) + _times(mass, posture) + bias[:, joints]
        robot.set_control((efforts / self._effort_per_control).clamp(*self._control_limits), self._controls)


class EndEffectorPose(EndEffectorDelta):
    """Its target goes towards the action's pose at a limited speed."""

    def __init__(self, cfg: EndEffectorPoseActionCfg, env: "TaskEnv") -> None:
        super().__init__(cfg, env)
        self._origin = self.target_arena_pose[:1].clone()
        if cfg.center is not None:
            self._origin[:, :3] = self._origin.new_tensor(cfg.center)
        self._stride = env.control_dt * self._scale.new_tensor([cfg.max_speed, cfg.max_turn_rate][: self.size // 3])

    def action_for(self, pose: Tensor) -> Tensor:
        """The columns (B, size) that ask for arena-frame poses (B, 7)."""
        return pose_error(pose, self._origin)[:, : self.size] / self._scale

    def _move(self, scaled_action: Tensor, pose: Tensor, error: Tensor) -> Tensor:
        way = pose_error(_moved(self._origin, scaled_action), _moved(pose, error))
        return _within(way[:, : self.size], self._stride)


def _gravity_efforts(env: "TaskEnv", robot: Articulation, control_ids: list[int]) -> list[float]:
    """What some drives must apply to hold the robot in its default pose."""
    data = mujoco.MjData(model := env.sim.physics_model)
    mujoco.mj_resetDataKeyframe(model, data, 0)
    mujoco.mj_forward(model, data)
    dofs = [model.joint(f"{robot.uid}/{robot.control_joints[i]}").dofadr[0] for i in control_ids]
    return (data.qfrc_bias - data.qfrc_gravcomp)[dofs].tolist()


def _spring(error: Tensor, velocity: Tensor, stiffness: float, damping_ratio: float) -> Tensor:
    return stiffness * error - 2 * damping_ratio * math.sqrt(stiffness) * velocity


def _moved(pose: Tensor, move: Tensor) -> Tensor:
    shift, turn = torch.nn.functional.pad(move, (0, 6 - move.shape[1])).split(3, 1)
    return torch.cat([pose[:, :3] + shift, quat_multiply(quat_of_rotation_vector(turn), pose[:, 3:])], 1)


def _within(moves: Tensor, longest: Tensor) -> Tensor:
    return moves * (longest / _lengths(moves)).clamp(max=1).repeat_interleave(3, 1)


def _times(matrices: Tensor, vectors: Tensor) -> Tensor:
    return (matrices * vectors[:, None]).sum(2)


def _lengths(moves: Tensor) -> Tensor:
    """The lengths (B, 1 or 2) of the shift, and of the turn if there is one."""
    return moves.unflatten(1, (-1, 3)).norm(dim=2)
