"""One arm picks up a baton and hands it to another in the air. `configs/handover.yaml` has the scene."""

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
    PoseCommandCfg,
    RewardCfg,
    TaskCfg,
    TaskEnv,
    TermCfg,
    terms,
)
from embodichain.lab.sim.cfg import ArticulationCfg, RobotCfg
from embodichain.lab.sim.sensors import CameraCfg, ContactSensorCfg
from embodichain.utils.config_files import overlay
from embodichain.utils.rotations import rotate, yaw_of

ARMS = "giver", "taker"
"""The uids of the arms, and the names of their fingers' histories. The taker stands further along X."""


def to_grip(env: TaskEnv, arm: str) -> Tensor:
    """The way (B, 3) from an arm's hand to where it should hold the baton: a sixth of the length from its own end."""
    pose, reach = terms.object_pose(env, "baton"), terms.object_size(env, "baton") / 3
    reach[:, 1:] = 0
    return pose[:, :3] + rotate(pose[:, 3:], reach if arm == "taker" else -reach) - hand_pose(env, arm)[:, :3]


def to_meeting(env: TaskEnv) -> Tensor:
    """The way (B, 3) from the baton's middle to where the hands are to meet."""
    return (env.commands["meeting"] - terms.object_pose(env, "baton"))[:, :3]


class HandedOver:
    """The taker alone holds the baton, which has touched nothing but the arms since both held it."""

    def __init__(self, env: TaskEnv) -> None:
        self.was_shared = torch.zeros(env.num_envs, dtype=torch.bool, device=env.device)

    def __call__(self, env: TaskEnv) -> Tensor:
        self.was_shared |= grasped(env, "giver") & grasped(env, "taker")
        self.was_shared &= ~env.histories["put_down"].found.any(1)
        return self.was_shared & grasped(env, "taker") & ~env.histories["giver"].found.any(1)

    def reset(self, env_ids: Tensor) -> None:
        self.was_shared.index_fill_(0, env_ids, False)


class Progress(HandedOver):
    """Up to 1 each for reaching, grasping and carrying, then for the taker's reach and grasp; 8 once handed over."""

    def __call__(self, env: TaskEnv, tolerance: float = 0.1) -> Tensor:
        taking = nearness(to_grip(env, "taker"), tolerance) + grasped(env, "taker")
        carrying = 1 + nearness(to_meeting(env), 2 * tolerance) + taking * ~env.histories["put_down"].found.any(1)
        giving = nearness(to_grip(env, "giver"), tolerance) + pinched(env, "giver") * carrying
        return torch.where(super().__call__(env), 8, giving)


def scripted_action(env: TaskEnv) -> Tensor:
    """A policy (B, 14) for the default actions, from the true state."""
    giver, taker = ScriptedHand(env, "giver"), ScriptedHand(env, "taker", first_column=7)
    yaw, way = yaw_of(terms.object_pose(env, "baton")[:, 3:]), to_meeting(env)
    is_given, is_taken = grasped(env, "giver"), (env.histories["taker"].current_contact_time > 0.2).all(1)
    up = way.new_tensor([0, 0, 0.1])

    picking = giver.pick(to_grip(env, "giver"), giver.turn_to(yaw, torch.pi))
    carrying = giver.steer(way, shortest_turn(-yaw, torch.pi), True)
    leaving = giver.steer((to_grip(env, "giver") + up) * ~env.histories["giver"].found.any(1, True), 0, False)
    giving = leaving.where(is_taken[:, None], carrying.where(is_given[:, None], picking))

    waiting = taker.steer(to_grip(env, "taker") + way + up, 0, False)
    receiving = taker.pick(to_grip(env, "taker"), taker.turn_to(yaw, torch.pi))
    holding = taker.steer(0 * way, 0, True)
    is_offered = is_given & (way.norm(dim=1) < 0.03)
    taking = holding.where(grasped(env, "taker")[:, None], receiving.where(is_offered[:, None], waiting))
    return torch.cat([giving, taking], 1)


def handover() -> TaskCfg:
    """The task with its default config."""
    onboard = {f"{arm}_{name}": term for arm in ARMS for name, term in proprioception(arm, arm).items()}
    onboard |= {"meeting": TermCfg(terms.command, {"name": "meeting"}), "action": TermCfg(terms.latest_action)}
    hidden = {f"{arm}_to_grip": TermCfg(to_grip, {"arm": arm}) for arm in ARMS}
    hidden |= {"baton": TermCfg(terms.object_pose, {"asset": "baton"}), "to_meeting": TermCfg(to_meeting)}
    task = TaskCfg(
        instruction="Hand the baton over to the other arm.",
        robot=RobotCfg(uid="giver"),
        articulation=[ArticulationCfg(uid="taker")],
        sensor=[
            CameraCfg(uid="front", enable_depth=False, enable_mask=False),
            ContactSensorCfg(uid="touch", rigid_uid_list=["baton"]),
            CameraCfg(uid="film", visualization_role="record"),
        ],
        observed_sensors=["front"],
        histories={
            **{arm: HistoryCfg(sensor="touch", asset=arm, against="baton") for arm in ARMS},
            "put_down": HistoryCfg(sensor="touch", asset="baton", against="table"),
        },
        actions={
            "giver": EndEffectorDeltaActionCfg(link="grasp"),
            "giver_gripper": JointPositionActionCfg(),
            "taker": EndEffectorDeltaActionCfg(asset="taker", link="grasp"),
            "taker_gripper": JointPositionActionCfg(asset="taker"),
        },
        commands={"meeting": PoseCommandCfg(marker="meeting")},
        observations={"policy": ObservationGroupCfg(onboard), "critic": ObservationGroupCfg(onboard | hidden)},
        rewards={"progress": RewardCfg(Progress), "action_rate": RewardCfg(terms.action_rate)},
        terminations={"dropped": TermCfg(below, {"asset": "baton"})},
        metrics={"success": TermCfg(HandedOver)},
        events={"baton": EventCfg(terms.place_on_surface, params={"assets": "baton", "surface": "table"})},
    )
    return overlay(task, FOLDER / "handover.yaml")
