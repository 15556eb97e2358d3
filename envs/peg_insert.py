"""An arm that feels touch and force puts a square peg into a hole. `configs/peg_insert.yaml` has the scene."""

import torch
from embodichain.configs import FOLDER
from embodichain.envs.hands import (
    ScriptedHand,
    below,
    grasped,
    hand_pose,
    nearness,
    pinched,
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
from embodichain.lab.sim.sensors import CameraCfg, ContactSensorCfg, ForceTorqueCfg, TactileCfg
from embodichain.utils.config_files import overlay
from embodichain.utils.rotations import rotate, yaw_of

PADS = "left_pad", "right_pad"


def along(env: TaskEnv, asset: str, share: float) -> Tensor:
    """The point (B, 3) on an object's Z axis at a share of its height: 0 is its foot, and 1 its top."""
    pose, offset = terms.object_pose(env, asset), terms.object_size(env, asset) * (share - 0.5)
    offset[:, :2] = 0
    return pose[:, :3] + rotate(pose[:, 3:], offset)


def to_grip(env: TaskEnv) -> Tensor:
    """The way (B, 3) from the hand to where it should hold the peg."""
    return along(env, "peg", 0.8) - hand_pose(env)[:, :3]


def to_hole(env: TaskEnv) -> Tensor:
    """The way (B, 3) from the peg's foot to the middle of the hole's mouth. Its Z is how deep the peg is in."""
    return along(env, "socket", 1) - along(env, "peg", 0)


def misalignment(env: TaskEnv) -> Tensor:
    """The least turn (B,) about Z that squares the peg with the hole."""
    peg, socket = (yaw_of(env.asset(uid).live.pose[:, 3:]) for uid in ("peg", "socket"))
    return shortest_turn(socket - peg, torch.pi / 2)


def inserted(env: TaskEnv, depth: float) -> Tensor:
    """The peg's foot is at least `depth` metres down the hole."""
    way = to_hole(env)
    return (way[:, :2].norm(dim=1) < terms.object_size(env, "peg")[:, 0] / 2) & (way[:, 2] >= depth)


def progress(env: TaskEnv, reach: float, align: float) -> Tensor:
    """Up to 1 for reaching the peg, 1 for grasping it, 2 for bringing it to the hole, square, and 4 to 8 within it."""
    way = to_hole(env)
    brought = nearness(way, reach) + nearness(torch.cat([way, 0.02 * misalignment(env)[:, None]], 1), align)
    within = 4 + 4 * way[:, 2] / terms.object_size(env, "socket")[:, 2]
    return within.where(inserted(env, 0), nearness(to_grip(env), reach) + pinched(env) * (1 + brought))


def pad_forces(env: TaskEnv) -> Tensor:
    """The sums (B, 6) over each pad's taxels: the normal force, and the shear along its X and Y."""
    pads = [[terms.sensor_data(env, uid, key).sum((1, 2)) for key in ("normal", "shear")] for uid in PADS]
    return torch.column_stack([force for pad in pads for force in pad])


def scripted_action(env: TaskEnv) -> Tensor:
    """A policy (B, 7) for the default actions, from the true state: pick the peg up, line it up, and push it home."""
    hand, peg, way, turn = ScriptedHand(env), terms.object_pose(env, "peg"), to_hole(env), misalignment(env)
    picking = hand.pick(to_grip(env), hand.turn_to(yaw_of(peg[:, 3:]), torch.pi / 2))

    miss = way[:, :2].norm(dim=1) + 0.02 * turn.abs()
    is_in = inserted(env, 0.005)[:, None]
    goes_in = (miss < 0.0015) | is_in[:, 0]
    way[:, :2] *= torch.where(miss < 0.02, 1, (1 - way[:, 2] / 0.01).clamp(0, 1))[:, None]  # First up, over the socket.
    way[:, 2] += torch.where(goes_in, 0.001 - terms.object_size(env, "socket")[:, 2], 0.004 + miss.clamp(max=0.015))
    aiming = hand.steer(way, turn, True, held=peg).where(grasped(env)[:, None], picking)
    pushing = hand.steer(way * way.new_tensor([0, 0, 1]), 0, True)  # From here on, the hole guides it.
    return pushing.where(is_in, aiming)


def peg_insert() -> TaskCfg:
    """The task with its default config."""
    onboard = proprioception() | {
        "pads": TermCfg(pad_forces, scale=0.1),
        "wrist_force": TermCfg(terms.sensor_data, {"sensor": "wrench", "key": "force"}, scale=0.1),
        "wrist_torque": TermCfg(terms.sensor_data, {"sensor": "wrench", "key": "torque"}),
        "action": TermCfg(terms.latest_action),
    }
    hidden = {
        "to_grip": TermCfg(to_grip),
        "peg": TermCfg(terms.object_pose, {"asset": "peg"}),
        "to_hole": TermCfg(to_hole),
        "misalignment": TermCfg(misalignment),
    }
    task = TaskCfg(
        instruction="Insert the peg into the hole.",
        robot=RobotCfg(uid="robot"),
        sensor=[
            *(TactileCfg(uid=uid) for uid in PADS),
            ForceTorqueCfg(uid="wrench"),
            CameraCfg(uid="wrist", enable_depth=False, enable_mask=False),
            ContactSensorCfg(uid="touch", rigid_uid_list=["peg"]),
            CameraCfg(uid="film", visualization_role="record"),
        ],
        observed_sensors=[*PADS, "wrist"],
        histories={"fingers": HistoryCfg(sensor="touch", asset="robot", against="peg")},
        actions={"arm": EndEffectorDeltaActionCfg(link="grasp"), "gripper": JointPositionActionCfg()},
        observations={"policy": ObservationGroupCfg(onboard), "critic": ObservationGroupCfg(onboard | hidden)},
        rewards={"progress": RewardCfg(progress), "action_rate": RewardCfg(terms.action_rate)},
        terminations={"dropped": TermCfg(below, {"asset": "peg"})},
        metrics={"success": TermCfg(inserted)},
        events={
            "socket": EventCfg(terms.place_on_surface, params={"assets": "socket", "surface": "table"}),
            "peg": EventCfg(terms.place_on_surface, params={"assets": "peg", "surface": "table", "avoid": "socket"}),
        },
    )
    return overlay(task, FOLDER / "peg_insert.yaml")
