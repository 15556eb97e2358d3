"""Goals that a task gives its policy. Terms read them from `env.commands[name]`."""

import math
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from embodichain.lab.gym.feet import Feet, foot_names
from embodichain.utils import Config, configclass
from embodichain.utils.field_types import Fraction, Period, Positive, Range
from embodichain.utils.names import by_name
from embodichain.utils.rotations import wrap_angle, yaw_of
from embodichain.utils.tensors import upload

if TYPE_CHECKING:
    from embodichain.lab.gym.task_env import TaskEnv


class Command:
    """A command in a running env. Subclass it for one that has state, or that changes between draws.

    Keep the state in tensor attributes (B, ...), which snapshots hold.
    """

    live_fields: ClassVar[tuple[str, ...]] = ()
    """The fields of `self.cfg` that a subclass reads anew at each use, so that they may change while the env runs."""

    def __init__(self, cfg: Any, env: "TaskEnv") -> None:
        self.cfg, self.env = cfg, env

    def sample(self, env_ids: Tensor) -> Tensor:
        """New commands (N, D) for some envs, drawn from `env.rng`: after their reset, or when their timer runs out."""
        return self.cfg.sample(self.env, env_ids)

    def update(self, command: Tensor) -> None:
        """Change `command` (B, D) in place. It is called once in each step, after the rewards."""

    def reset(self, env_ids: Tensor) -> None:
        """Forget the last episode of some envs. `sample` follows."""

    def reseed(self, env_ids: Tensor) -> None:
        """Forget what outlasts an episode in some envs, so that a new seed alone decides what follows."""

    def mirror(self, env_ids: Tensor) -> None:
        """Turn some envs' state into its left-right mirror image. Training does so to find a task's symmetry."""


@configclass(kw_only=True)
class CommandCfg(Config):
    """The base of command configs. In a dict, `command_type` names the class, without its "Cfg".

    A subclass defines `sample`, or `build` if its command has state.
    """

    type_key: ClassVar[str] = "command_type"

    every: Period | None = None
    """The shortest and longest life of a command in seconds. None draws one only at reset."""

    def sample(self, env: "TaskEnv", env_ids: Tensor) -> Tensor:
        """New commands (N, D) for some envs, drawn from `env.rng`."""
        raise NotImplementedError(f"{type(self).__name__} must define sample or build")

    def build(self, env: "TaskEnv") -> Command:
        """The command for one env."""
        return Command(self, env)


@configclass(kw_only=True)
class VelocityCommandCfg(CommandCfg):
    """(forward, lateral, yaw) in the root's axes, in m/s and rad/s."""

    every: Period | None = (5.0, 10.0)
    forward: Range = (-1.0, 1.0)
    lateral: Range = (0.0, 0.0)
    yaw: Range = (0.0, 0.0)
    standing: Fraction = 0.0
    """The share of commands that are zero."""
    heading: Range | None = None
    """Directions to face, in radians about the arena's Z. The yaw rate then steers there, within the range `yaw`."""
    heading_gain: Positive = 0.5
    """The yaw rate for each radian that is left to turn."""
    heading_share: Fraction = 1.0
    """Of the commands. The others keep the yaw rate that they drew."""

    def build(self, env: "TaskEnv") -> Command:
        return Command(self, env) if self.heading is None else HeadingCommand(self, env)

    def sample(self, env: "TaskEnv", env_ids: Tensor) -> Tensor:
        if self.heading is not None:
            raise ValueError("a velocity command cannot get a heading in a running env: make a new env")
        return self.velocities(env, env_ids)

    def velocities(self, env: "TaskEnv", env_ids: Tensor) -> Tensor:
        """Draws (N, 3) from the three ranges."""
        low, high = zip(self.forward, self.lateral, self.yaw, (0.0, 1.0), strict=True)
        velocity, lottery = env.rng.uniform(low, high, env_ids=env_ids).split_with_sizes((3, 1), 1)
        return velocity * (lottery > self.standing)


class HeadingCommand(Command):
    """A velocity command that steers towards `heading` (B,), where `has_heading` (B,) is true."""

    live_fields = ("forward", "lateral", "yaw", "standing", "heading", "heading_gain", "heading_share")

    def __init__(self, cfg: VelocityCommandCfg, env: "TaskEnv") -> None:
        super().__init__(cfg, env)
        if not cfg.yaw[0] < 0 < cfg.yaw[1]:
            raise ValueError(f"to turn to a heading, yaw must reach to both sides of 0; got {cfg.yaw}")
        self.heading = torch.zeros(env.num_envs, dtype=torch.float32, device=env.device)
        self.has_heading = torch.zeros_like(self.heading, dtype=torch.bool)

    def sample(self, env_ids: Tensor) -> Tensor:
        cfg, (low, high) = self.cfg, self.cfg.heading or (0.0, 0.0)
        command = cfg.velocities(self.env, env_ids)
        self.heading[env_ids], lottery = self.env.rng.uniform((low, 0.0), (high, 1.0), env_ids=env_ids).unbind(1)
        steers = self.has_heading[env_ids] = (lottery < cfg.heading_share * bool(cfg.heading)) & command.any(1)
        command[:, 2] = self._yaw_rates()[env_ids].where(steers, command[:, 2])
        return command

    def update(self, command: Tensor) -> None:
        command[:, 2] = self._yaw_rates().where(self.has_heading, command[:, 2])

    def mirror(self, env_ids: Tensor) -> None:
        self.heading[env_ids] = 2 * yaw_of(self.env.robot.live.pose[env_ids, 3:]) - self.heading[env_ids]

    def _yaw_rates(self) -> Tensor:
        error = wrap_angle(self.heading - yaw_of(self.env.robot.live.pose[:, 3:]))
        return (self.cfg.heading_gain * error).clamp(*self.cfg.yaw)


@configclass(kw_only=True)
class GaitClockCfg(CommandCfg):
    """The sine and the cosine of a stride's phase, which starts at random. The reward `gait_schedule` goes with it."""

    frequency: Positive = 2.0
    """Strides a second."""
    stance: Fraction = 0.5
    """The share of a stride that a foot spends on the ground."""
    offsets: dict[str, Fraction] | None = None
    """When in the stride each foot lands, by regular expressions. None has neighbours alternate: a walk on two feet,
    a trot on four, and a tripod on six."""
    history: str = "feet"

    def build(self, env: "TaskEnv") -> Command:
        return GaitClock(self, env)


class GaitClock(Command):
    """`phase` (B,) runs from 0 to 1 in each stride."""

    live_fields = ("frequency", "stance")

    def __init__(self, cfg: GaitClockCfg, env: "TaskEnv") -> None:
        super().__init__(cfg, env)
        names, places = foot_names(env, cfg.history), Feet(env, cfg.history).start_places
        is_right = places[:, 1] < 0
        ahead = ((places[:, 0] > places[:, :1]) & (is_right == is_right[:, None])).sum(1)  # Feet on its own side.
        given = (
            dict(zip(names, (ahead + is_right) % 2 / 2, strict=True))
            if cfg.offsets is None
            else by_name("foot", cfg.offsets, names)
        )
        if missing := [name for name in names if name not in given]:
            raise ValueError(f"offsets has no value for the feet {missing}")
        opposite = np.linalg.norm(places - places[0] * (1, -1, 1), axis=1).argmin()
        self._mirror_shift = float(given[names[opposite]] - given[names[0]])
        self._offsets = upload([[float(given[name]) for name in names]], env.device, torch.float32)
        self.phase = torch.zeros(env.num_envs, dtype=torch.float32, device=env.device)

    def stances(self) -> Tensor:
        """Which feet (B, K) should be on the ground."""
        return (self.phase[:, None] - self._offsets) % 1 < self.cfg.stance

    def sample(self, env_ids: Tensor) -> Tensor:
        self.phase[env_ids] = self.env.rng.uniform(env_ids=env_ids)
        return self._hands()[env_ids]

    def update(self, command: Tensor) -> None:
        self.phase.add_(self.cfg.frequency * self.env.control_dt).remainder_(1)
        command.copy_(self._hands())

    def mirror(self, env_ids: Tensor) -> None:
        self.phase[env_ids] += self._mirror_shift

    def state_tensors(self) -> dict[str, Tensor]:
        """What a snapshot keeps."""
        return {"phase": self.phase}

    def _hands(self) -> Tensor:
        return torch.stack([torch.sin(angle := math.tau * self.phase), torch.cos(angle)], 1)
