"""Goals that a task gives its policy. Terms read them from `env.commands[name]`."""

from typing import TYPE_CHECKING, ClassVar

from torch import Tensor

from embodichain.utils import Config, configclass
from embodichain.utils.field_types import Fraction, Period, Range

if TYPE_CHECKING:
    from embodichain.lab.gym.task_env import TaskEnv


@configclass(kw_only=True)
class CommandCfg(Config):
    """The base of command configs. In a dict, `command_type` names the class, without its "Cfg"."""

    type_key: ClassVar[str] = "command_type"

    every: Period | None = None
    """The shortest and longest life of a command in seconds. None draws one only at reset."""

    def sample(self, env: "TaskEnv", env_ids: Tensor) -> Tensor:
        """New commands (N, D) for some envs, drawn from `env.rng`."""
        raise NotImplementedError


@configclass(kw_only=True)
class VelocityCommandCfg(CommandCfg):
    """(forward, lateral, yaw) in the root's axes, in m/s and rad/s."""

    every: Period | None = (5.0, 10.0)
    forward: Range = (-1.0, 1.0)
    lateral: Range = (0.0, 0.0)
    yaw: Range = (0.0, 0.0)
    standing: Fraction = 0.0
    """The share of commands that are zero."""

    def sample(self, env: "TaskEnv", env_ids: Tensor) -> Tensor:
        low, high = zip(self.forward, self.lateral, self.yaw, (0.0, 1.0), strict=True)
        velocity, lottery = env.rng.uniform(low, high, env_ids=env_ids).split_with_sizes((3, 1), 1)
        return velocity * (lottery > self.standing)
