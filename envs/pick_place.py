"""An arm puts an object, which differs between envs, into a bowl. `configs/pick_place.yaml` has the scene."""

import torch
from embodichain.configs import FOLDER
from embodichain.envs.hands import (
    ScriptedHand,
    arm_action,
    below,
    grasped,
    grip,
    hand_pose,
    hand_tilt,
    nearness,
    offset_to,
    proprioception,
    shortest_turn,
)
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
from embodichain.lab.sim.sensors import CameraCfg, ContactSensorCfg
from embodichain.utils.config_files import overlay
from embodichain.utils.rotations import yaw_of


def to_bowl(env: TaskEnv) -> Tensor:
    """The way (B, 3) from the object's middle to where it would just clear the middle of the bowl's rim."""
    offset = (terms.object_pose(env, "bowl") - terms.object_pose(env, "object"))[:, :3]
    offset[:, 2] += (terms.object_size(env, "bowl") + terms.object_size(env, "object"))[:, 2] / 2
    return offset


def turn_to_grasp(env: TaskEnv) -> Tensor:
    """The least turn (B,) about Z after which the fingers would close across the object's narrow side."""
    length, width = terms.object_size(env, "object")[:, :2].unbind(1)
    yaw = yaw_of(env.asset("object").live.pose[:, 3:]) + torch.pi / 2 * (width > length)
    is_square = (length - width).abs() < 0.1 * length
    return shortest_turn(yaw - yaw_of(hand_pose(env)[:, 3:]), torch.pi / (1 + is_square))


def over_bowl(env: TaskEnv, way: Tensor) -> Tensor:
    """The object, which has the `way` (B, 3) to go, is in the bowl or would fall into it."""
    return way[:, :2].norm(dim=1) < 0.35 * terms.object_size(env, "bowl")[:, 0]


def placed(env: TaskEnv) -> Tensor:
    """The object reaches at least 1 cm down into the bowl, and no finger touches it."""
    way = to_bowl(env)
    return over_bowl(env, way) & (way[:, 2] > 0.01) & ~env.histories["fingers"].found.any(1)


def progress(env: TaskEnv, reach: float, lift: float, carry: float) -> Tensor:
    """Up to 1 for reaching the object, 1 for gripping it, 2 for lifting it over the rim and 3 for carrying it.

    Over the bowl it is 7 to 9, as the gripper opens, and 10 once the object is placed.
    """
    way = to_bowl(env)
    lifted = (0.8 - way[:, 2] / lift).clamp(0, 1)
    carried = 1 + lifted * (2 + 3 * (1 - way.norm(dim=1) / carry).clamp(min=0))
    fetching = nearness(offset_to(env, "object"), reach) + grip(env) * carried
    return torch.where(placed(env), 10, fetching.where(~over_bowl(env, way), 8 + env.action[:, -1]))


def scripted_action(env: TaskEnv) -> Tensor:
    """A policy (B, 7) for the default actions, from the true state: pick the object up, carry it over, and let go."""
    hand = ScriptedHand(env)
    picking = hand.pick(offset_to(env, "object"), turn_to_grasp(env))

    way, bowl_width = to_bowl(env), terms.object_size(env, "bowl")[:, 0]
    is_over = torch.where(hand.was_closing, way[:, :2].norm(dim=1) < 0.12 * bowl_width, over_bowl(env, way))
    way[:, :2] *= (1 - way[:, 2:] / 0.03).clamp(0, 1)  # First up, to clear the rim.
    way[:, 2] += 0.02
    carrying = hand.steer(way, 0, ~is_over)

    leaving = hand.steer((offset_to(env, "object") + 0.1) * way.new_tensor([0, 0, 1]), 0, False)
    return carrying.where(grasped(env)[:, None], leaving.where(is_over[:, None], picking))


def pick_place() -> TaskCfg:
    """The task with its default config."""
    onboard = proprioception() | {"action": TermCfg(terms.latest_action)}
    hidden = {
        "to_object": TermCfg(offset_to, {"target": "object"}),
        "turn_to_grasp": TermCfg(turn_to_grasp),
        "size": TermCfg(terms.object_size, {"asset": "object"}),
        "to_bowl": TermCfg(to_bowl),
    }
    task = TaskCfg(
        instruction="Put the object into the bowl.",
        robot=RobotCfg(uid="robot"),
        sensor=[
            CameraCfg(uid="wrist", enable_depth=False, enable_mask=False),
            CameraCfg(uid="front", enable_depth=False, enable_mask=False),
            ContactSensorCfg(uid="touch", rigid_uid_list=["object"]),
            CameraCfg(uid="film", visualization_role="record"),
        ],
        observed_sensors=["wrist", "front"],
        histories={"fingers": HistoryCfg(sensor="touch", asset="robot", against="object")},
        actions={"arm": EndEffectorDeltaActionCfg(link="grasp"), "gripper": JointPositionActionCfg()},
        observations={"policy": ObservationGroupCfg(onboard), "critic": ObservationGroupCfg(onboard | hidden)},
        rewards={
            "progress": RewardCfg(progress),
            "tilt": RewardCfg(hand_tilt),
            "arm_action": RewardCfg(arm_action),
            "action_rate": RewardCfg(terms.action_rate),
        },
        terminations={"dropped": TermCfg(below, {"asset": "object"})},
        metrics={"success": TermCfg(placed), "grasped": TermCfg(grasped)},
        events={
            "shape": EventCfg(terms.randomize_shape, params={"asset": "object"}),
            "bowl": EventCfg(terms.place_on_surface, params={"assets": "bowl", "surface": "table"}),
            "object": EventCfg(
                terms.place_on_surface, params={"assets": "object", "surface": "table", "avoid": "bowl"}
            ),
        },
    )
    return overlay(task, FOLDER / "pick_place.yaml")
