"""A task as a TorchRL environment."""

from typing import Any

import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode
from tensordict import TensorDict, TensorDictBase

from embodichain.lab.gym.task_env import task_env_of
from embodichain.utils.extras import needs_extra

with needs_extra("torchrl"):
    from torchrl.data import Bounded, Categorical, Composite, Unbounded
    from torchrl.envs import EnvBase


class TorchRLEnv(EnvBase):
    """Batch size [B]. Observations keep their keys and dtypes, sensors nested under "sensor".

    TorchRL resets the envs that end, so `envs` must be made with `autoreset_mode="disabled"`.
    """

    def __init__(self, envs: Any) -> None:
        env = task_env_of(envs, AutoresetMode.DISABLED)
        super().__init__(device=env.device, batch_size=torch.Size([env.num_envs]))
        self.task_env = env
        self._next_seed: int | None = None
        limit = env.action.new_tensor(env.action_space.high)  # type: ignore[attr-defined]
        self.action_spec = Bounded(-limit, limit, limit.shape, device=env.device)
        self.observation_spec = self._spec_of(env.observation_space)
        self.reward_spec = Unbounded((env.num_envs, 1), device=env.device)
        flag = Categorical(2, (env.num_envs, 1), device=env.device, dtype=torch.bool)
        self.done_spec = Composite(
            {key: flag.clone() for key in ("done", "terminated", "truncated")}, shape=self.batch_size
        )
        self.is_closed = False

    def close(self, *, raise_if_closed: bool = True) -> None:
        self.task_env.close()
        super().close(raise_if_closed=raise_if_closed)

    def _set_seed(self, seed: int | None) -> None:
        self._next_seed = seed

    def _reset(self, tensordict: TensorDictBase | None, **kwargs: Any) -> TensorDict:
        mask = None if tensordict is None else tensordict.get("_reset", None)
        seed, self._next_seed = self._next_seed, None
        return self.task_env.reset(seed=seed, options=None if mask is None else {"reset_mask": mask.reshape(-1)})[0]

    def _step(self, tensordict: TensorDictBase) -> TensorDict:
        obs, reward, terminated, truncated, info = self.task_env.step(tensordict["action"])
        for key, value in (
            ("reward", reward),
            ("terminated", terminated),
            ("truncated", truncated),
            ("done", info["_log"]),
        ):
            obs.set(key, value[:, None])
        return obs

    def _spec_of(self, space: Any) -> Any:
        if isinstance(space, spaces.Dict):
            return Composite(
                {key: self._spec_of(own) for key, own in space.items()}, shape=self.batch_size, device=self.device
            )
        dtype = getattr(torch, space.dtype.name)
        if dtype is torch.bool:
            return Categorical(2, space.shape, device=self.device, dtype=dtype)
        return Unbounded(space.shape, device=self.device, dtype=dtype)
