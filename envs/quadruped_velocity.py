"""A legged robot follows velocity commands on flat ground.

This file says what the task is made of. `configs/quadruped_velocity.yaml` gives the robot and the numbers.
"""

from embodichain.configs import FOLDER

from embodichain.lab.gym import (
    EventCfg,
    HistoryCfg,
    JointPositionActionCfg,
    ObservationGroupCfg,
    RewardCfg,
    TaskCfg,
    TermCfg,
    VelocityCommandCfg,
    terms,
)
from embodichain.lab.sim.cfg import RobotCfg
from embodichain.lab.sim.sensors import ArticulationContactFilterCfg, ContactSensorCfg
from embodichain.utils.config_files import overlay


def quadruped_velocity() -> TaskCfg:
    """The task with its default config."""
    # What a real robot can measure. The critic has it without noise, and what only a simulator knows.
    onboard = {
        "angular_velocity": TermCfg(terms.base_angular_velocity, scale=0.25),
        "gravity": TermCfg(terms.projected_gravity),
        "command": TermCfg(terms.command),
        "joint_positions": TermCfg(terms.joint_positions),
        "joint_velocities": TermCfg(terms.joint_velocities, scale=0.05),
        "action": TermCfg(terms.latest_action),
    }
    privileged = {
        "linear_velocity": TermCfg(terms.base_linear_velocity),
        "height": TermCfg(terms.base_height),
        "foot_contact": TermCfg(terms.in_contact),
        "foot_air_time": TermCfg(terms.air_time),
    }
    task = TaskCfg(
        robot=RobotCfg(uid="robot"),
        sensor=[ContactSensorCfg(uid="touch", articulation_cfg_list=[ArticulationContactFilterCfg("robot")])],
        histories={
            "feet": HistoryCfg(sensor="touch", asset="robot", against="static"),
            "body": HistoryCfg(sensor="touch", asset="robot", against="static"),
        },
        actions={"legs": JointPositionActionCfg()},
        commands={"velocity": VelocityCommandCfg()},
        observations={
            "policy": ObservationGroupCfg(onboard),
            "critic": ObservationGroupCfg(onboard | privileged),
        },
        rewards={
            "track_linear_velocity": RewardCfg(terms.track_linear_velocity),
            "track_closely": RewardCfg(terms.track_linear_velocity),
            "track_yaw_rate": RewardCfg(terms.track_yaw_rate),
            "feet_air_time": RewardCfg(terms.FeetAirTime),
            "feet_slip": RewardCfg(terms.feet_slip),
            "uneven_gait": RewardCfg(terms.uneven_gait),
            "airborne": RewardCfg(terms.airborne),
            "vertical_velocity": RewardCfg(terms.vertical_velocity),
            "roll_pitch_rate": RewardCfg(terms.roll_pitch_rate),
            "tilt": RewardCfg(terms.tilt),
            "joint_effort": RewardCfg(terms.joint_effort),
            "joint_deviation": RewardCfg(terms.joint_deviation),
            "joint_limits": RewardCfg(terms.joint_limits),
            "action_rate": RewardCfg(terms.action_rate),
            "termination": RewardCfg(terms.termination),
        },
        terminations={
            "body_contact": TermCfg(terms.touched, {"history": "body"}),
            "tilted": TermCfg(terms.tilted),
        },
        events={
            "start_pose": EventCfg(terms.randomize_root),
            "start_joints": EventCfg(terms.RandomizeJoints),
            "push": EventCfg(terms.push),
        },
    )
    return overlay(task, FOLDER / "quadruped_velocity.yaml")
