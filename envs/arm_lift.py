"""An arm lifts a cube off a table. `configs/arm_lift.yaml` has the scene and the numbers."""

import torch
from embodichain.configs import FOLDER
from embodichain.envs.hands import arm_action, grip
from torch import Tensor

from embodichain.lab.gym import (
    EndEffectorDeltaActionCfg,
    EventCfg,
    HistoryCfg,
    JointPositionActionCfg,
    ObservationGroupCfg,
    RewardCfg,
    TaskCfg,
    TaskEnv,
    TermCfg,
    terms,
)
from embodichain.lab.sim.cfg import RobotCfg
from embodichain.lab.sim.sensors import CameraCfg, ContactSensorCfg, StereoCameraCfg
from embodichain.utils.config_files import overlay
from embodichain.utils.rotations import quat_to_matrix, yaw_of


def hand_pose(env: TaskEnv, site: str = "grasp") -> Tensor:
    """The pose (B, 7) of the point between the fingers."""
    return env.robot.get_link_pose(site)


def cube_pose(env: TaskEnv) -> Tensor:
    """(B, 7) in the arena frame."""
    return env.sim.get_rigid_object("cube").get_local_pose()


def own_hand_pose(env: TaskEnv) -> Tensor:
    """`hand_pose` of the site that the critic sees as "hand", so that another arm's config names it in few places."""
    return hand_pose(env, **env.cfg.observations["critic"].terms["hand"].params)


def to_cube(env: TaskEnv) -> Tensor:
    """The way (B, 3) from between the fingers to the cube, in arena axes."""
    return (cube_pose(env) - own_hand_pose(env))[:, :3]


def reach(env: TaskEnv, tolerance: float, site: str = "grasp") -> Tensor:
    """1 with the cube between the fingers, falling off over `tolerance` metres."""
    return 1 - ((cube_pose(env) - hand_pose(env, site))[:, :3].norm(dim=1) / tolerance).tanh()


def hand_tilt(env: TaskEnv) -> Tensor:
    """Cost: 0 while the hand's Z is vertical, and 1 when it is level."""
    return 1 - quat_to_matrix(own_hand_pose(env)[:, 3:])[:, 2, 2].abs()


def grasped(env: TaskEnv) -> Tensor:
    """Every finger touches the cube."""
    return env.histories["fingers"].found.all(1)


def rise(env: TaskEnv) -> Tensor:
    """The cube's height above where it starts."""
    return cube_pose(env)[:, 2] - env.sim.get_rigid_object("cube").default_pose[2]


def lift(env: TaskEnv, height: float) -> Tensor:
    """From 0 to 1 as the hand lifts the cube by `height` metres. Squeezing it up into the hand does not count."""
    return ((rise(env) - to_cube(env)[:, 2].clamp(min=0)) / height).clamp(0, 1) * grasped(env)


def holds_aloft(env: TaskEnv, height: float) -> Tensor:
    """The grasped cube is at least `height` metres up."""
    return (rise(env) >= height) & grasped(env)


def dropped(env: TaskEnv, depth: float) -> Tensor:
    """The cube has fallen off the table."""
    return rise(env) < -depth


def scripted_action(env: TaskEnv) -> Tensor:
    """A policy (B, 7) for the default actions, from the true state: go above the cube, descend, close, and lift."""
    hand, cube = own_hand_pose(env), cube_pose(env)
    offset = (cube - hand)[:, :3]
    is_holding = grasped(env)
    is_above = offset[:, :2].norm(dim=1) < 0.01
    offset[:, :2] *= ~is_holding[:, None]
    offset[:, 2] = torch.where(is_holding, 0.2 - rise(env), offset[:, 2] + 0.06 * ~is_above)
    # A cube looks the same after a quarter turn, so take the shortest turn that squares the hand with it.
    yaw = yaw_of(cube[:, 3:]) - yaw_of(hand[:, 3:])
    turn = ((yaw + torch.pi / 4) % (torch.pi / 2) - torch.pi / 4) * ~is_holding
    hand_axes = quat_to_matrix(hand[:, 3:])
    level = torch.stack([hand_axes[:, 1, 2], -hand_axes[:, 0, 2]], 1) * hand_axes[:, 2, 2:].sign()
    opening = torch.where(is_holding | (offset.norm(dim=1) < 0.008), -1.0, 1.0)
    return torch.cat([8 * offset, 2 * level, 2 * turn[:, None], opening[:, None]], 1).clamp(-1, 1)


def arm_lift() -> TaskCfg:
    """The task with its default config. `configs/arm_lift_joints.yaml` switches it to joint actions."""
    onboard = {
        "joint_positions": TermCfg(terms.joint_positions),
        "joint_velocities": TermCfg(terms.joint_velocities, scale=0.1),
        "hand": TermCfg(hand_pose),
        "finger_contact": TermCfg(terms.in_contact, {"history": "fingers"}),
        "action": TermCfg(terms.latest_action),
    }
    task = TaskCfg(
        robot=RobotCfg(uid="robot"),
        sensor=[
            CameraCfg(uid="wrist", enable_mask=False),
            StereoCameraCfg(uid="stereo", enable_depth=False, enable_mask=False, enable_disparity=True),
            ContactSensorCfg(uid="touch", rigid_uid_list=["cube"]),
            CameraCfg(uid="film", visualization_role="record"),
        ],
        observed_sensors=["wrist", "stereo"],
        histories={"fingers": HistoryCfg(sensor="touch", asset="robot", against="cube")},
        actions={"arm": EndEffectorDeltaActionCfg(), "gripper": JointPositionActionCfg()},
        observations={
            "policy": ObservationGroupCfg(onboard),
            "critic": ObservationGroupCfg(onboard | {"cube": TermCfg(cube_pose), "to_cube": TermCfg(to_cube)}),
        },
        rewards={
            "reach": RewardCfg(reach),
            "grasp": RewardCfg(grip),
            "lift": RewardCfg(lift),
            "tilt": RewardCfg(hand_tilt),
            "arm_action": RewardCfg(arm_action),
            "action_rate": RewardCfg(terms.action_rate),
        },
        terminations={"dropped": TermCfg(dropped)},
        metrics={"success": TermCfg(holds_aloft)},
        events={"place_cube": EventCfg(terms.randomize_root, params={"asset": "cube"})},
    )
    return overlay(task, FOLDER / "arm_lift.yaml")
