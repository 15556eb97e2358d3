"""A trained policy, in an env of the task that it was trained on."""

from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from embodichain.configs import FOLDER
from embodichain.lab.gym import TaskCfg, TaskEnv
from embodichain.lab.gym.live_config import set_value_at
from embodichain.learn.inputs import NetworkInputs
from embodichain.learn.networks import build_actor, input_names
from embodichain.learn.ranks import Ranks
from embodichain.learn.run_folder import RunFolder, read_checkpoint
from embodichain.utils.config_files import ConfigSource, overlay

SHIPPED_RUN = RunFolder(FOLDER / "policies" / "quadruped_velocity")
"""The trained quadruped that the demo shows."""


class TaskPolicy:
    """An env of a task, and the task's `actor` without exploration noise. Its weights are still to be loaded.

    With `films`, the env builds its "record" camera if it has one.
    """

    def __init__(self, cfg: TaskCfg, autoreset_mode: str = "same_step", films: bool = False) -> None:
        cfg.sim.device = Ranks().own_device(cfg.sim.device)
        self.env = TaskEnv(cfg, autoreset_mode, "rgb_array" if films and cfg.has_film else None)
        self.env.is_trial = True
        try:
            self.inputs = NetworkInputs(self.env, input_names(self.env)["actor"], cfg.train.frames)
            with torch.random.fork_rng([]):
                self.actor = build_actor(self.env, self.inputs(self.env.reset(seed=0)[0])).eval()
        except BaseException:
            self.env.close()
            raise

    @torch.no_grad()
    def __call__(self, obs: Any, is_new: Tensor | None = None) -> Tensor:
        """Actions (B, A). `is_new` (B,) marks the envs that were just reset; None is all of them."""
        self.actor.reset(is_new)
        return self.actor(self.inputs(obs, is_new))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.env.close()


class Policy(TaskPolicy):
    """The policy of a run's last checkpoint, or of the checkpoint file `run`.

    `env` is the run's task as its curriculum left it, with `changes` laid over it.
    """

    def __init__(
        self,
        run: Path | str,
        *changes: ConfigSource,
        num_envs: int = 1,
        autoreset_mode: str = "same_step",
        films: bool = False,
    ) -> None:
        run, self.folder = Path(run).expanduser(), RunFolder.of(run)
        cfg = self.folder.read_config()
        if not (paths := [run] if run.is_file() else self.folder.checkpoints()):
            raise FileNotFoundError(f"{run} has no checkpoint yet")
        self.checkpoint = read_checkpoint(path := paths[-1])
        self.env_steps: int = self.checkpoint["env_steps"]
        reached = self.checkpoint.get("curriculum", {}).get("config", [])
        for setting, value in reached:
            set_value_at(cfg, setting, value)
        for source in ({"sim": {"num_envs": num_envs, "device": "cpu", "num_threads": None}}, *changes):
            cfg = overlay(cfg, source)
        if reached:
            cfg.curriculum = {}  # It would start anew, and undo those values.
        super().__init__(cfg, autoreset_mode, films)
        try:
            self.actor.load_state_dict(self.checkpoint.get("policy_state_dict") or self.checkpoint["actor_state_dict"])
        except RuntimeError as error:
            self.env.close()
            raise ValueError(f"{path} does not fit this config: {str(error).splitlines()[-1].strip()}") from None
