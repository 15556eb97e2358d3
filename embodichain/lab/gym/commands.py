"""Goals that a task gives its policy. Terms read them from `env.commands[name]`."""

from typing import TYPE_CHECKING, Any, ClassVar

from torch import Tensor

from embodichain.utils import Config, configclass
from embodichain.utils.field_types import Fraction, Period, Range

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

    def sample(self, env: "TaskEnv", env_ids: Tensor) -> Tensor:
        low, high = zip(self.forward, self.lateral, self.yaw, (0.0, 1.0), strict=True)
        velocity, lottery = env.rng.uniform(low, high, env_ids=env_ids).split_with_sizes((3, 1), 1)
        return velocity * (lottery > self.standing)
