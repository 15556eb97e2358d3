"""Keeping `env.commands` up to date."""

from typing import TYPE_CHECKING, Any

from torch import Tensor

from embodichain.lab.gym.commands import Command
from embodichain.lab.gym.live_config import Path, cannot_change
from embodichain.lab.gym.managers.term import config_path
from embodichain.utils.names import NamedTable
from embodichain.utils.tensors import all_ids

if TYPE_CHECKING:
    from embodichain.lab.gym.task_env import TaskEnv


class CommandManager:
    """Keeps `env.commands`.

    Attributes:
        terms: Each `Command` by its name, for a term that needs more of one than its value.
        held: For a command's name, an env and the value (D,) that it keeps there, as when a person steers.
    """

    def __init__(self, env: "TaskEnv") -> None:
        self._env = env
        self.held: dict[str, tuple[int, Tensor]] = {}
        self.terms: NamedTable[Command] = NamedTable("command", {})
        for name, cfg in env.cfg.commands.items():
            with config_path("commands", name):
                self.terms[name] = cfg.build(env)
                value = self.terms[name].sample(all_ids(env.num_envs, env.device))
                env.commands[name] = value.float().clone() if value.is_floating_point() else value.clone()

    def update(self) -> None:
        """Let each command take its step."""
        for name, command in self.terms.items():
            command.cfg = self._env.cfg.commands[name]
            command.update(self._env.commands[name])
        self._hold()

    def resample(self, name: str, env_ids: Tensor) -> None:
        """Draw one command anew in some envs."""
        value = self._env.commands[name]
        value.index_copy_(0, env_ids, self.terms[name].sample(env_ids).to(value.dtype))
        self._hold()

    def reseed(self, env_ids: Any) -> None:
        """Tell the commands which envs have new seeds."""
        for command in self.terms.values():
            command.reseed(env_ids)

    def reset(self, env_ids: Tensor) -> None:
        """Start every command anew in some envs."""
        for name, command in self.terms.items():
            command.cfg = self._env.cfg.commands[name]
            command.reset(env_ids)
            self.resample(name, env_ids)

    def follow(self, change: Path) -> None:
        """Take up a change of a command's config, or raise."""
        command = self.terms[change[1]]
        if len(change) == 2:
            raise cannot_change(change)
        if type(command) is not Command and change[2] not in ("every", *command.live_fields):
            raise cannot_change(change, f"it is not among the live_fields of {type(command).__name__}")

    def _hold(self) -> None:
        for name, (env, value) in self.held.items():
            self._env.commands[name][env] = value
