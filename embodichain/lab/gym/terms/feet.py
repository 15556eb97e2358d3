"""Reward terms that shape a gait, each (B,), from the contact history of the feet."""

import torch
import warp as wp
from torch import Tensor

from embodichain.lab.gym.bound_terms import PerEnv, bound_term
from embodichain.lab.gym.task_env import TaskEnv
from embodichain.lab.sim.sensors.contact.history_kernels import BodyContact

wp.set_module_options({"enable_backward": False})

STANDING_STILL = 0.1  # The norm of a command, below which the robot is not meant to step.


@wp.func
def _asks_to_move(command: wp.array[float]) -> bool:
    demand = wp.float32(0.0)
    for column in range(command.shape[0]):
        demand += command[column] * command[column]
    return wp.sqrt(demand) > STANDING_STILL


@wp.kernel
def _air_time(
    feet: wp.array2d[BodyContact],
    has_landed: wp.array2d[wp.bool],
    commands: wp.array2d[float],
    target: float,
    minimum: float,
    maximum: float,
    out: wp.array[float],
) -> None:
    env = wp.tid()
    total = wp.float32(0.0)
    for foot in range(feet.shape[1]):
        flight = feet[env, foot].landed_air_time
        if has_landed[env, foot] and flight > 0.0 and flight >= minimum:
            total += wp.min(flight, maximum) - target
        if feet[env, foot].found:
            has_landed[env, foot] = True
    out[env] = wp.where(_asks_to_move(commands[env]), total, 0.0)


@wp.kernel
def _single_stance(
    feet: wp.array2d[BodyContact], commands: wp.array2d[float], longest: float, out: wp.array[float]
) -> None:
    env = wp.tid()
    seconds, standing = wp.float32(longest), wp.int32(0)
    for foot in range(feet.shape[1]):
        own = feet[env, foot]
        seconds = wp.min(seconds, float(wp.where(own.contact, own.current_contact_time, own.current_air_time)))
        standing += int(own.contact)
    out[env] = wp.where(standing == 1 and _asks_to_move(commands[env]), seconds, 0.0)


@wp.kernel
def _slip(feet: wp.array2d[BodyContact], out: wp.array[float]) -> None:
    env = wp.tid()
    total = wp.float32(0.0)
    for foot in range(feet.shape[1]):
        total += feet[env, foot].slip_speed * feet[env, foot].slip_speed
    out[env] = total


@wp.kernel
def _unevenness(feet: wp.array2d[BodyContact], longest: float, out: wp.array[float]) -> None:
    env = wp.tid()
    total, squares = wp.vec2(), wp.float32(0.0)
    for foot in range(feet.shape[1]):
        own = feet[env, foot]
        flight, stance = (
            wp.max(own.last_air_time, float(own.current_air_time)),
            wp.max(own.last_contact_time, float(own.current_contact_time)),
        )
        times = wp.min(wp.vec2(flight, stance), wp.vec2(longest))
        total += times
        squares += wp.length_sq(times)
    count = float(feet.shape[1])
    out[env] = wp.max(squares / count - wp.length_sq(total / count), 0.0)


@wp.kernel
def _airborne(feet: wp.array2d[BodyContact], out: wp.array[float]) -> None:
    env = wp.tid()
    out[env] = 1.0
    for foot in range(feet.shape[1]):
        if feet[env, foot].contact:
            out[env] = 0.0


class FeetAirTime(PerEnv):
    """At each landing, the flight's seconds less `target`, with flights counted up to `maximum`.

    It pays nothing for a foot's first landing after a reset, which is the drop from the initial
    pose; for flights under `minimum`, which are a foot's chatter; or while `command` is near zero.
    """

    def __init__(
        self,
        env: TaskEnv,
        history: str = "feet",
        target: float = 0.25,
        minimum: float = 0.1,
        maximum: float = 0.5,
        command: str | None = "velocity",
    ) -> None:
        feet = env.histories[history]
        self._has_landed = torch.zeros_like(feet.found)
        always_moving = torch.ones(env.num_envs, 1, dtype=torch.float32, device=env.device)
        super().__init__(
            env,
            _air_time,
            feet=feet.bodies,
            has_landed=self._has_landed,
            commands=always_moving if command is None else env.commands[command],
            target=target,
            minimum=minimum,
            maximum=maximum,
        )

    def reset(self, env_ids: Tensor) -> None:
        self._has_landed.index_fill_(0, env_ids, False)


@bound_term
def single_stance(env: TaskEnv, history: str = "feet", longest: float = 0.4, command: str = "velocity") -> PerEnv:
    """For a biped that is told to move: the seconds for which it has stood on just one foot, up to `longest`.

    It pays from the moment that a foot lifts, so it leads out of a shuffle, whose flights `FeetAirTime` ignores.
    """
    feet = env.histories[history].bodies
    return PerEnv(env, _single_stance, feet=feet, commands=env.commands[command], longest=longest)


@bound_term
def feet_slip(env: TaskEnv, history: str = "feet") -> PerEnv:
    """The sum of the squared speeds at which the feet slide over what they touch."""
    return PerEnv(env, _slip, feet=env.histories[history].bodies)


@bound_term
def uneven_gait(env: TaskEnv, history: str = "feet", longest: float = 0.5) -> PerEnv:
    """The variance of the feet's latest flights, plus that of their stances; each counts up to `longest` s."""
    return PerEnv(env, _unevenness, feet=env.histories[history].bodies, longest=longest)


@bound_term
def airborne(env: TaskEnv, history: str = "feet") -> PerEnv:
    """1 while no foot touches."""
    return PerEnv(env, _airborne, feet=env.histories[history].bodies)


def foot_names(env: TaskEnv) -> list[str]:
    """The links of the history "feet"."""
    sensor = env.sim.get_sensor(env.cfg.histories["feet"].sensor)
    return [(x := sensor.get_actor_info(actor)).link_name or x.uid for actor in env.histories["feet"].actor_ids[0]]
