"""A task as rsl_rl's `VecEnv`."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from gymnasium.vector import AutoresetMode
from rsl_rl.env import VecEnv
from tensordict import TensorDict
from torch import Tensor

from embodichain.lab.gym.task_env import task_env_of
from embodichain.learn.inputs import NetworkInputs, sensors_in
from embodichain.utils.cores import SerialTorch


class RslRlEnv(VecEnv):
    """Resets `envs` with `seed`. Its observations are those of `inputs`, as `NetworkInputs` gives them.

    `extras` has `time_outs` (B,); the step's `diverged`, `terminations` and `metrics`; `sums` (terms, B), each reward
    term's sum over the episode so far; and `log`, with the sums and the metrics of the episodes that ended.
    In a step in which one ends, `final_obs` has the `final_inputs` that it ended with. None is all of the inputs.
    """

    def __init__(
        self,
        envs: Any,
        inputs: Sequence[str] | None = None,
        frames: int = 1,
        seed: int | None = None,
        curriculum_state: Mapping[str, Any] | None = None,
        final_inputs: Sequence[str] | None = None,
    ) -> None:
        """`curriculum_state` is what `TaskEnv.get_curriculum_state` gave in a run that is to go on."""
        self.env = task_env_of(envs, AutoresetMode.SAME_STEP)
        self.cfg, self.device, self.num_envs = self.env.cfg, self.env.device, self.env.num_envs
        self.num_actions = self.env.action.shape[1]
        self.max_episode_length = self.env.max_episode_steps or 1  # rsl_rl draws starting ages below it.
        self._log_names = [f"Episode_Reward/{name}" for name in self.cfg.rewards]
        self.inputs = NetworkInputs(self.env, inputs, frames)
        self._final_inputs = list(self.inputs.keys if final_inputs is None else final_inputs)
        self._final_sensors = sensors_in({name: self.inputs.keys[name] for name in self._final_inputs})
        obs = self.env.reset(seed=seed)[0]
        self._obs = self.inputs(self.env.load_curriculum_state(curriculum_state) if curriculum_state else obs)

    @property
    def episode_length_buf(self) -> Tensor:
        return self.env.episode_length_buf

    @episode_length_buf.setter
    def episode_length_buf(self, steps: Tensor) -> None:
        self.env.episode_length_buf = steps

    def get_observations(self) -> TensorDict:
        return self._obs

    def step(self, actions: Tensor) -> tuple[TensorDict, Tensor, Tensor, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(
            actions, sensors=self._final_sensors, final_obs=bool(self._final_inputs)
        )
        ended, extras = info["_log"], {key: info[key] for key in ("diverged", "terminations", "metrics")}
        with SerialTorch():
            extras["time_outs"] = truncated > terminated  # An env that falls on its last step has no future.
            extras["sums"] = torch.stack([*info["log"].values()]) if info["log"] else reward.new_empty(0, len(reward))
            if ended.any():
                extras["log"] = dict(zip(self._log_names, extras["sums"][:, ended].unbind(), strict=True))
                extras["log"] |= {f"Metrics/{name}": x[ended].float() for name, x in info["metrics"].items()}
                if self._final_inputs:
                    extras["final_obs"] = self.inputs.final(info["final_obs"], self._final_inputs)
            self._obs = self.inputs(obs, ended)
        return self._obs, reward, ended, extras
