"""Reward terms, each (B,). Costs are positive, so they take a negative weight."""

import torch
from torch import Tensor
from torch.linalg import vecdot

from embodichain.lab.gym.task_env import TaskEnv
from embodichain.lab.gym.terms.observations import joint_positions
from embodichain.utils.names import as_list


def _squared_norm(vectors: Tensor) -> Tensor:
    return vecdot(vectors, vectors)


def track_linear_velocity(env: TaskEnv, tolerance: float = 0.5, command: str = "velocity") -> Tensor:
    """1 at the commanded planar velocity, 1/e at an error of `tolerance` m/s."""
    error = env.robot.get_local_velocity()[:, :2] - env.commands[command][:, :2]
    return _squared_norm(error).mul_(-1 / tolerance**2).exp_()


def track_yaw_rate(env: TaskEnv, tolerance: float = 0.5, command: str = "velocity") -> Tensor:
    """1 at the commanded yaw rate, 1/e at an error of `tolerance` rad/s."""
    error = env.robot.get_local_velocity()[:, 5] - env.commands[command][:, 2]
    return error.square_().mul_(-1 / tolerance**2).exp_()


def vertical_velocity(env: TaskEnv) -> Tensor:
    """The square of the base's velocity along its own Z."""
    return env.robot.get_local_velocity()[:, 2].square()


def roll_pitch_rate(env: TaskEnv) -> Tensor:
    """The squared angular velocity about the base's X and Y."""
    return _squared_norm(env.robot.get_local_velocity()[:, 3:5])


def tilt(env: TaskEnv) -> Tensor:
    """The squared sine of the base's tilt."""
    return _squared_norm(env.robot.get_projected_gravity()[:, :2])


def joint_effort(env: TaskEnv) -> Tensor:
    """The sum of the drives' squared efforts."""
    return _squared_norm(env.robot.get_qf())


def joint_deviation(env: TaskEnv) -> Tensor:
    """The sum of the joints' squared distances from the default pose."""
    return _squared_norm(joint_positions(env))


def action_rate(env: TaskEnv) -> Tensor:
    """The squared change of the action."""
    return _squared_norm(env.action - env.last_action)


def termination(env: TaskEnv) -> Tensor:
    """1 on the step that ends an episode other than by a time-out."""
    return env.terminated.float()


class JointLimits:
    """How far, in sum, the joints are outside the middle `share` of their ranges."""

    def __init__(self, env: TaskEnv, share: float = 0.9) -> None:
        low, high = env.robot.qpos_limits.unbind(1)
        margin = ((high - low) * (1 - share) / 2).nan_to_num(posinf=0)
        self._low, self._high = low + margin, high - margin

    def __call__(self, env: TaskEnv) -> Tensor:
        qpos = env.robot.get_qpos()
        return qpos.sub_(qpos.clamp(self._low, self._high)).abs_().sum(1)


class FeetAirTime:
    """At each landing, the flight's seconds less `target`, with flights counted up to `maximum`.

    It pays nothing for a foot's first landing after a reset, which is the drop from the initial
    pose; for flights under `minimum`, which are a foot's chatter; or while `command` is near zero.
    """

    def __init__(self, env: TaskEnv, history: str = "feet") -> None:
        self._history = env.histories[history]
        self._has_landed = torch.zeros_like(self._history.found)

    def __call__(
        self,
        env: TaskEnv,
        target: float = 0.25,
        minimum: float = 0.1,
        maximum: float = 0.5,
        command: str | None = "velocity",
    ) -> Tensor:
        flight = self._history.landed_air_time
        counts = (flight >= minimum).logical_and_(self._has_landed)
        self._has_landed.logical_or_(self._history.found)
        reward = flight.clamp_(max=maximum).sub_(target).mul_(counts).sum(1)
        return reward if command is None else reward.mul_(_squared_norm(env.commands[command]) > 0.1**2)

    def reset(self, env_ids: Tensor) -> None:
        self._has_landed.index_fill_(0, env_ids, False)


class FeetSlip:
    """The sum of the squared horizontal speeds of the feet that touch.

    Speeds are those of the history's links, or of `sites`, one per link, where a link's origin is not at its sole.
    """

    def __init__(self, env: TaskEnv, history: str = "feet", sites: list[str] | None = None) -> None:
        self._history = env.histories[history]
        cfg = env.cfg.histories[history]
        self._asset = env.sim.get_articulation(cfg.asset)
        links = [self._asset.link_names[index] for index in self._asset.find_links(cfg.links or ".*")]
        self._frames = links if sites is None else as_list(sites)
        if len(self._frames) != len(links):
            raise ValueError(f"sites needs one name for each of the links {links}, got {sites}")

    def __call__(self, env: TaskEnv) -> Tensor:
        velocity = self._asset.get_link_velocity(self._frames)
        x, y = velocity.select(2, 0), velocity.select(2, 1)
        return (x * x).addcmul_(y, y).mul_(self._history.contact).sum(1)
