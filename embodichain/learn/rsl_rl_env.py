"""A task as rsl_rl's `VecEnv`."""

from collections.abc import Sequence
from typing import Any

from gymnasium.vector import AutoresetMode
from tensordict import TensorDict
from torch import Tensor

from embodichain.lab.gym.task_env import task_env_of
from embodichain.learn.inputs import NetworkInputs
from embodichain.utils.cores import SerialTorch
from embodichain.utils.extras import needs_extra

with needs_extra("train"):
    from rsl_rl.env import VecEnv


class RslRlEnv(VecEnv):
    """Resets `envs` with `seed`. Its observations are those of `inputs`, as `NetworkInputs` gives them.

    `extras` has `time_outs` and `diverged` (B,); `sums` (terms, B), each reward term's sum over the episode so far;
    and `log`, with those of the episodes that ended.
    """

    def __init__(
        self, envs: Any, inputs: Sequence[str] | None = None, frames: int = 1, seed: int | None = None
    ) -> None:
        self.env = task_env_of(envs, AutoresetMode.SAME_STEP)
        self.cfg, self.device, self.num_envs = self.env.cfg, self.env.device, self.env.num_envs
        self.num_actions = self.env.action.shape[1]
        self.max_episode_length = self.env.max_episode_steps or 1  # rsl_rl draws starting ages below it.
        self._log_names = [f"Episode_Reward/{name}" for name in self.cfg.rewards]
        self.inputs = NetworkInputs(self.env, inputs, frames)
        self._obs = self.inputs(self.env.reset(seed=seed)[0])

    @property
    def episode_length_buf(self) -> Tensor:
        return self.env.episode_length_buf

    @episode_length_buf.setter
    def episode_length_buf(self, steps: Tensor) -> None:
        self.env.episode_length_buf = steps

    def get_observations(self) -> TensorDict:
        return self._obs

    def step(self, actions: Tensor) -> tuple[TensorDict, Tensor, Tensor, dict[str, Any]]:
        obs, reward, masks, sums, _ = self.env.step_unpacked(actions, self.inputs.sensors, lean=True)
        terminated, truncated, ended, _, diverged = masks.unbind()
        with SerialTorch():
            # An env that falls on its last step has no future to bootstrap from.
            extras: dict[str, Any] = {"time_outs": truncated > terminated, "diverged": diverged, "sums": sums}
            if ended.any():
                extras["log"] = dict(zip(self._log_names, sums[:, ended].unbind(), strict=True))
            self._obs = self.inputs(obs, ended)
        return self._obs, reward, ended, extras
