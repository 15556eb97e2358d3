"""Terms that shape a gait, from the contact history of the feet. All but `FootHeights` are rewards, (B,)."""

import torch
from torch import Tensor

from embodichain.lab.gym.commands import GaitClock
from embodichain.lab.gym.feet import Feet
from embodichain.lab.gym.task_env import TaskEnv

STANDING_STILL = 0.1
"""The norm of a command, below which the robot is not meant to step."""


def is_told_to_move(env: TaskEnv, command: str = "velocity") -> Tensor:
    """Where (B,) a command is not near zero."""
    return env.commands[command].square().sum(1) > STANDING_STILL**2


class FeetAirTime:
    """At each landing, the flight's seconds less `target`, with flights counted up to `maximum`.

    It gives nothing for a foot's first landing after a reset, which is the drop from the initial
    pose; for flights under `minimum`, which are a foot's chatter; or while `command` is near zero.
    """

    def __init__(self, env: TaskEnv, history: str = "feet") -> None:
        self._feet = env.histories[history].live
        self._has_landed = torch.zeros_like(self._feet.found)

    def __call__(
        self,
        env: TaskEnv,
        target: float = 0.25,
        minimum: float = 0.1,
        maximum: float = 0.5,
        command: str | None = "velocity",
    ) -> Tensor:
        flight = self._feet.landed_air_time
        is_step = self._has_landed & (flight >= max(minimum, 1e-9))
        self._has_landed |= self._feet.found
        reward = ((flight.clamp(max=maximum) - target) * is_step).sum(1)
        return reward if command is None else reward * is_told_to_move(env, command)

    def reset(self, env_ids: Tensor) -> None:
        self._has_landed.index_fill_(0, env_ids, False)


def single_stance(env: TaskEnv, history: str = "feet", longest: float = 0.4, command: str = "velocity") -> Tensor:
    """For a biped that is told to move: the seconds for which it has stood on just one foot, up to `longest`.

    It counts from the moment that a foot lifts, so it leads out of a shuffle, whose flights `FeetAirTime` ignores.
    """
    feet = env.histories[history].live
    seconds = (feet.current_contact_time + feet.current_air_time).amin(1).clamp(max=longest)
    return seconds * ((feet.contact.sum(1) == 1) & is_told_to_move(env, command))


def feet_slip(env: TaskEnv, history: str = "feet") -> Tensor:
    """The sum of the squared speeds at which the feet slide over what they touch."""
    return env.histories[history].live.slip_speed.square().sum(1)


def uneven_gait(env: TaskEnv, history: str = "feet", longest: float = 0.5) -> Tensor:
    """The variance of the feet's latest flights, plus that of their stances; each counts up to `longest` s."""
    feet = env.histories[history].live
    flights = feet.last_air_time.maximum(feet.current_air_time)
    stances = feet.last_contact_time.maximum(feet.current_contact_time)
    seconds = torch.stack([flights.T, stances.T]).clamp(max=longest)  # (2, feet, B)
    # `Tensor.var` takes ten times as long.
    return (seconds - seconds.mean(1, keepdim=True)).square().mean(1).sum(0)


def airborne(env: TaskEnv, history: str = "feet") -> Tensor:
    """1 while no foot touches."""
    return (~env.histories[history].live.contact.any(1)).float()


def soft_landing(env: TaskEnv, history: str = "feet") -> Tensor:
    """The sum of the peak forces, in newtons, on the feet that have landed in this step."""
    feet = env.histories[history].live
    return (feet.peak_force_norm * feet.first_contact).sum(1)


def gait_schedule(env: TaskEnv, clock: str = "clock", command: str | None = "velocity") -> Tensor:
    """The share of the feet that are down or up as a gait clock says. While `command` is near zero, all belong down."""
    if not isinstance(gait := env.command_manager.terms[clock], GaitClock):
        raise ValueError(f"the command {clock!r} is no GaitClock")
    stances = gait.stances() if command is None else gait.stances() | ~is_told_to_move(env, command)[:, None]
    return (env.histories[gait.cfg.history].live.contact == stances).float().mean(1)


class FootHeights:
    """An observation: each sole's height (B, K) over the terrain under it."""

    def __init__(self, env: TaskEnv, history: str = "feet") -> None:
        self._feet = Feet(env, history)

    def __call__(self, env: TaskEnv) -> Tensor:
        return self._feet.heights_and_velocities()[0]


class FootClearance:
    """The sum of the soles' distances from `target` metres over the terrain, each times the foot's horizontal speed."""

    def __init__(self, env: TaskEnv, history: str = "feet") -> None:
        self._feet = Feet(env, history)

    def __call__(self, env: TaskEnv, target: float = 0.08) -> Tensor:
        heights, velocities = self._feet.heights_and_velocities()
        return ((heights - target).abs() * velocities[..., :2].norm(dim=2)).sum(1)
