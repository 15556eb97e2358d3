"""A legged robot follows motion clips. `configs/motion_tracking.yaml` has the robot, its clip and the numbers."""

from typing import Any

import torch
from embodichain.configs import FOLDER
from torch import Tensor

from embodichain.lab.gym import (
    EventCfg,
    HistoryCfg,
    MotionCommandCfg,
    MotionOffsetActionCfg,
    ObservationGroupCfg,
    RewardCfg,
    TaskCfg,
    TaskEnv,
    TermCfg,
    terms,
)
from embodichain.lab.sim.cfg import RobotCfg
from embodichain.lab.sim.sensors import ArticulationContactFilterCfg, ContactSensorCfg
from embodichain.utils.config_files import overlay
from embodichain.utils.rotations import rotate_inverse, rotation_error


def motion(env: TaskEnv) -> Any:
    """The `MotionCommand`. Its `errors` are the reference less the robot."""
    return env.command_manager.terms["motion"]


def closeness(errors: Tensor, tolerance: float) -> Tensor:
    """1 without errors (B, links, ...), and 1/e where their root mean square over the links is `tolerance`."""
    return torch.exp(errors.square().flatten(1).sum(1) / -(errors.shape[1] * tolerance**2))


def anchor_position(env: TaskEnv, tolerance: float) -> Tensor:
    return closeness(motion(env).errors.anchor_position[:, None], tolerance)


def anchor_orientation(env: TaskEnv, tolerance: float) -> Tensor:
    return closeness(motion(env).errors.anchor_turn[:, None], tolerance)


def balance(env: TaskEnv, tolerance: float) -> Tensor:
    """The capture point lies as far from the feet as in the clip."""
    return torch.exp(motion(env).errors.balance[:, :2].norm(dim=1) / -tolerance)


def link_positions(env: TaskEnv, tolerance: float) -> Tensor:
    return closeness(motion(env).errors.link_positions, tolerance)


def link_orientations(env: TaskEnv, tolerance: float) -> Tensor:
    return closeness(motion(env).errors.link_angles, tolerance)


def link_velocities(env: TaskEnv, tolerance: float) -> Tensor:
    return closeness(motion(env).errors.link_velocities[..., :3], tolerance)


def link_spins(env: TaskEnv, tolerance: float) -> Tensor:
    return closeness(motion(env).errors.link_velocities[..., 3:], tolerance)


def foot_contacts(env: TaskEnv) -> Tensor:
    """The share of the feet that are down or up as in the clip."""
    clip = motion(env)
    return (env.histories[clip.cfg.history].live.found == clip.frames.contacts[clip.frame]).float().mean(1)


def lost_track(env: TaskEnv, height: float, angle: float, distance: float) -> Tensor:
    """The anchor is `height` metres too high or low or `angle` radians off, or a link is `distance` metres off."""
    errors = motion(env).errors
    is_off = (errors.anchor_position[:, 2].abs() > height) | (errors.anchor_turn.norm(dim=1) > angle)
    return is_off | (errors.link_positions.norm(dim=2).amax(1) > distance)


def clip_ended(env: TaskEnv) -> Tensor:
    """This step has reached the clip's last frame."""
    return motion(env).frames.steps_left[motion(env).frame] == 0


def finished(env: TaskEnv) -> Tensor:
    """It has done so without losing track."""
    return clip_ended(env) & ~env.terminated


def turn_to_reference(env: TaskEnv) -> Tensor:
    """The rotation vector (B, 3) from the anchor's orientation to the clip's, in the anchor's axes, as from an IMU."""
    clip = motion(env)
    quat = env.robot.get_link_pose(clip.anchor_name)[:, 3:]
    return rotate_inverse(quat, rotation_error(clip.frames.poses[clip.frame, clip.anchor, 3:], quat))


def posture_errors(env: TaskEnv) -> Tensor:
    """The errors (B, 3 + 3 L) of the balance and of the links' places from the anchor, in the root's axes.

    A real robot can work them out from its IMU and its encoders.
    """
    errors = motion(env).errors
    shifts = torch.cat([errors.balance[:, None], errors.link_positions], 1)
    shifts[:, 1:, 2] -= errors.anchor_position[:, 2:]
    return rotate_inverse(env.robot.live.pose[:, None, 3:], shifts).flatten(1)


def anchor_error(env: TaskEnv) -> Tensor:
    """The way (B, 3) from the anchor to the clip's, in the root's axes."""
    return rotate_inverse(env.robot.live.pose[:, 3:], motion(env).errors.anchor_position)


def correction(env: TaskEnv) -> Tensor:
    """Cost: the squared action, which is what the policy adds to the clip."""
    return env.action.square().sum(1)


class MeanError:
    """A metric: the episode's mean error so far, of the links' positions in metres or of the joints' in radians."""

    def __init__(self, env: TaskEnv) -> None:
        self.total, self.steps = env.action.new_zeros(2, env.num_envs)

    def __call__(self, env: TaskEnv, of_joints: bool = False) -> Tensor:
        clip = motion(env)
        if of_joints:
            self.total += (env.robot.live.qpos - clip.frames.qpos[clip.frame]).abs().mean(1)
        else:
            self.total += clip.errors.link_positions.norm(dim=2).mean(1)
        self.steps += 1
        return self.total / self.steps

    def reset(self, env_ids: Tensor) -> None:
        self.total.index_fill_(0, env_ids, 0)
        self.steps.index_fill_(0, env_ids, 0)


def motion_tracking() -> TaskCfg:
    """The task with its default config."""
    onboard = {
        "command": TermCfg(terms.command, {"name": "motion"}),
        "turn_to_reference": TermCfg(turn_to_reference),
        "posture_errors": TermCfg(posture_errors),
        "angular_velocity": TermCfg(terms.base_angular_velocity, scale=0.25),
        "gravity": TermCfg(terms.projected_gravity),
        "joint_positions": TermCfg(terms.joint_positions),
        "joint_velocities": TermCfg(terms.joint_velocities, scale=0.05),
        "action": TermCfg(terms.latest_action),
    }
    privileged = {
        "linear_velocity": TermCfg(terms.base_linear_velocity),
        "anchor_error": TermCfg(anchor_error),
        "foot_contact": TermCfg(terms.in_contact),
    }
    of_anchor = anchor_position, anchor_orientation, balance
    of_links = link_positions, link_orientations, link_velocities, link_spins
    others = foot_contacts, correction, terms.feet_slip, terms.action_rate, terms.joint_limits, terms.termination
    task = TaskCfg(
        robot=RobotCfg(uid="robot"),
        sensor=[ContactSensorCfg(uid="touch", articulation_cfg_list=[ArticulationContactFilterCfg("robot")])],
        histories={"feet": HistoryCfg(sensor="touch", asset="robot", against="static")},
        actions={"joints": MotionOffsetActionCfg()},
        commands={"motion": MotionCommandCfg()},
        observations={"policy": ObservationGroupCfg(onboard), "critic": ObservationGroupCfg(onboard | privileged)},
        rewards={func.__name__: RewardCfg(func) for func in (*of_anchor, *of_links, *others)},
        terminations={"lost_track": TermCfg(lost_track), "clip_ended": TermCfg(clip_ended, time_out=True)},
        metrics={
            "success": TermCfg(finished),
            "link_error": TermCfg(MeanError),
            "joint_error": TermCfg(MeanError, {"of_joints": True}),
        },
        events={"push": EventCfg(terms.push)},
    )
    return overlay(task, FOLDER / "motion_tracking.yaml")
