"""What the manipulation tasks share: terms and scripts for a hand with two fingers.

An arm needs a site named "grasp" between its fingers. When the hand points down, the site's Z points up, and the
fingers close along its Y. A gripper's action is 1 to open and -1 to close.
"""

import torch
from torch import Tensor

from embodichain.lab.gym import TaskEnv, TermCfg, terms
from embodichain.utils.rotations import quat_to_matrix, yaw_of


def hand_pose(env: TaskEnv, asset: str | None = None) -> Tensor:
    """The pose (B, 7) of the point between the fingers, in the arena frame."""
    return terms.link_pose(env, "grasp", asset)


def offset_to(env: TaskEnv, target: str, asset: str | None = None) -> Tensor:
    """The way (B, 3) from the hand to the middle of an object, in arena axes."""
    return terms.object_pose(env, target)[:, :3] - hand_pose(env, asset)[:, :3]


def grasped(env: TaskEnv, history: str = "fingers") -> Tensor:
    """Every finger touches the object."""
    return env.histories[history].found.all(1)


def pinched(env: TaskEnv, history: str = "fingers") -> Tensor:
    """The fingers press on the object from opposite sides, and do not just lean on it."""
    return env.histories[history].force.prod(1).sum(1) < 0


def grip(env: TaskEnv) -> Tensor:
    """While `pinched`, from 0 to 1 as the last action closes the gripper. Open fingers that jam on it earn nothing."""
    return pinched(env) * (1 - env.action[:, -1]) / 2


def arm_action(env: TaskEnv) -> Tensor:
    """Cost: the squared action, but for the gripper's. Without it a hand presses on the table, and never tries up."""
    return env.action[:, :-1].square().sum(1)


def hand_tilt(env: TaskEnv, asset: str | None = None) -> Tensor:
    """Cost: 0 while the hand points down, and 1 when it is level."""
    return 2 * hand_pose(env, asset)[:, 3:5].square().sum(1)


def below(env: TaskEnv, asset: str, height: float) -> Tensor:
    """An object has fallen under a height, and so off the table."""
    return env.asset(asset).live.pose[:, 2] < height


def nearness(offset: Tensor, tolerance: float) -> Tensor:
    """1 for an offset (B, ...) of zero, falling off over `tolerance` metres."""
    return 1 - (offset.norm(dim=1) / tolerance).tanh()


def proprioception(asset: str | None = None, history: str = "fingers") -> dict[str, TermCfg]:
    """What an arm knows of itself."""
    return {
        "joint_positions": TermCfg(terms.joint_positions, {"asset": asset}),
        "joint_velocities": TermCfg(terms.joint_velocities, {"asset": asset}, scale=0.1),
        "hand": TermCfg(hand_pose, {"asset": asset}),
        "finger_contact": TermCfg(terms.in_contact, {"history": history}),
    }


def shortest_turn(radians: Tensor, period: Tensor | float) -> Tensor:
    """The least turn that does as well, for a thing that looks the same after each `period`."""
    return (radians + period / 2) % period - period / 2


class ScriptedHand:
    """The moves of a script, each as an action (B, 7): the end effector's six columns, and then the gripper's.

    `first_column` is where those stand in the task's action.
    """

    def __init__(self, env: TaskEnv, asset: str | None = None, first_column: int = 0) -> None:
        self.pose, self.was_closing = hand_pose(env, asset), env.action[:, first_column + 6] < 0
        self._coasting = 0.08 * env.articulation(asset).get_link_velocity("grasp")  # How far lagging drives will go on.

    def steer(self, shift: Tensor, turn: Tensor | float, closes: Tensor | bool, held: Tensor | None = None) -> Tensor:
        """Move by `shift` (B, 3) and turn about Z. Stand upright, or stand the pose `held` (B, 7) upright."""
        up = quat_to_matrix((self.pose if held is None else held)[:, 3:])[:, :, 2]
        move = 18 * (shift - self._coasting[:, :3])
        spin = 4 * (torch.stack([up[:, 1], -up[:, 0], turn + 0 * up[:, 2]], 1) - self._coasting[:, 3:])
        grip = torch.ones_like(move[:, 0]) - 2 * closes
        return torch.column_stack([move / move.abs().amax(1, True).clamp(min=1), spin.clamp(-1, 1), grip])

    def turn_to(self, yaw: Tensor, period: float) -> Tensor:
        """The least turn (B,) about Z to `yaw`, or to whole `period`s from it."""
        return shortest_turn(yaw - yaw_of(self.pose[:, 3:]), period)

    def pick(self, shift: Tensor, turn: Tensor) -> Tensor:
        """Go above the point that is `shift` (B, 3) away, turn about Z, descend, and close."""
        shift = shift.clone()
        closes = shift.norm(dim=1) < torch.where(self.was_closing, 0.02, 0.008)
        miss = shift[:, :2].norm(dim=1) + 0.05 * turn.abs()
        shift[:, 2] += (4 * (miss - 0.01)).clamp(0, 0.07) * ~closes
        shift[:, :2] *= ~(closes & self.was_closing)[:, None]  # A finger may push the object: do not chase it.
        return self.steer(shift, turn * ~closes, closes)
