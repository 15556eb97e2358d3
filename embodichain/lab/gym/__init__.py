"""Tasks as Gymnasium environments."""

from embodichain.lab.gym import terms
from embodichain.lab.gym.actions import Action, ActionCfg, DriveActionCfg, JointPositionActionCfg, JointTorqueActionCfg
from embodichain.lab.gym.adapters import to_numpy
from embodichain.lab.gym.cfg import EventCfg, HistoryCfg, ObservationGroupCfg, RewardCfg, TaskCfg, TermCfg
from embodichain.lab.gym.commands import Command, CommandCfg, GaitClockCfg, VelocityCommandCfg
from embodichain.lab.gym.end_effector import EndEffectorDeltaActionCfg, EndEffectorPoseActionCfg, OperationalSpaceCfg
from embodichain.lab.gym.motion import MotionCommandCfg, MotionOffsetActionCfg
from embodichain.lab.gym.pose_command import PoseCommandCfg
from embodichain.lab.gym.task_env import TaskEnv
from embodichain.registry import register_env

__all__ = [
    "Action",
    "ActionCfg",
    "Command",
    "CommandCfg",
    "DriveActionCfg",
    "EndEffectorDeltaActionCfg",
    "EndEffectorPoseActionCfg",
    "EventCfg",
    "GaitClockCfg",
    "HistoryCfg",
    "JointPositionActionCfg",
    "JointTorqueActionCfg",
    "MotionCommandCfg",
    "MotionOffsetActionCfg",
    "ObservationGroupCfg",
    "OperationalSpaceCfg",
    "PoseCommandCfg",
    "RewardCfg",
    "TaskCfg",
    "TaskEnv",
    "TermCfg",
    "VelocityCommandCfg",
    "register_env",
    "terms",
    "to_numpy",
]
