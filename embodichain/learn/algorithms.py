"""rsl_rl's PPO, SAC and distillation, from a task's `train` config."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from rsl_rl.algorithms import PPO, SAC, Distillation
from rsl_rl.models import MLPModel
from rsl_rl.storage import ReplayBuffer, RolloutStorage
from tensordict import TensorDict
from torch import Tensor

from embodichain.lab.gym import TaskEnv
from embodichain.learn.networks import build_actor, build_critic
from embodichain.utils.config import ConfigError
from embodichain.utils.memory import check_fits

_VALUE_BINS = 101


class Ppo(PPO):
    """rsl_rl's PPO, but a time-out bootstraps from `extras["final_obs"]` and not from the state before it.

    `critic_learning_rate` does not follow the adaptive schedule, as the actor's does.
    """

    learning_rate: float
    desired_kl: float

    def __init__(
        self,
        *args: Any,
        action_limit: Tensor,
        critic_learning_rate: float | None = None,
        bounds_loss_coef: float = 0.0,
        decay_from: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(*args, **options)
        actor, critic = list(self.actor.parameters()), list(self.critic.parameters())
        groups = [actor + critic] if critic_learning_rate is None else [actor, critic]
        self.optimizer = torch.optim.Adam([{"params": own} for own in groups], self.learning_rate, fused=True)
        self._decay_from, self._factor = decay_from or math.inf, 1.0
        self._first_rate, self._first_kl = self.learning_rate, self.desired_kl
        if rate := critic_learning_rate:
            self.optimizer.register_step_pre_hook(lambda adam, *_: adam.param_groups[1].update(lr=rate * self._factor))

        def add_bounds_loss(module: Any, inputs: Any, output: Tensor) -> None:
            """As a gradient, since rsl_rl has no place for another loss."""
            if output.requires_grad:
                means = output.detach()
                excess = (means - means.clamp(-action_limit, action_limit)).to(means.dtype)
                output.register_hook(lambda grad: grad.add(excess, alpha=bounds_loss_coef / means[..., 0].numel()))

        if bounds_loss_coef:
            self.actor.mlp.register_forward_hook(add_bounds_loss)

    def decay(self, env_steps: int) -> None:
        """Take the rates for a run of that age."""
        self._factor = min(self._decay_from / max(env_steps, 1), 1.0)
        self.desired_kl = self._factor * self._first_kl
        if self.schedule == "fixed":
            self.learning_rate = self.optimizer.param_groups[0]["lr"] = self._factor * self._first_rate

    def process_env_step(self, obs: TensorDict, rewards: Tensor, dones: Tensor, extras: dict[str, Any]) -> Any:
        if "final_obs" in extras:
            memory = self.critic.get_hidden_state()
            final_values = self.critic(extras["final_obs"]).detach().squeeze(1)
            self.critic.reset(hidden_state=memory)
            bootstrapped = rewards + self.gamma * final_values.where(extras["time_outs"], 0)
        else:
            bootstrapped = rewards
        return super().process_env_step(obs, bootstrapped, dones, {}) | {"Training/mean_reward": rewards}


class _Rollouts(RolloutStorage):
    def mini_batch_generator(self, num_mini_batches: int, num_epochs: int = 8) -> Iterator[Any]:
        """rsl_rl gathers the same mini-batches anew in every epoch."""
        return iter(list(super().mini_batch_generator(num_mini_batches, 1)) * num_epochs)


def build_algorithm(env: TaskEnv, obs: TensorDict, teacher: MLPModel | None, rank: int, world_size: int) -> Any:
    """With untrained networks, from torch's global generator, for the `NetworkInputs` `obs`."""
    train, device, actor = env.cfg.train, str(env.device), build_actor(env, obs)
    settings = getattr(train, train.algorithm).to_dict() | {
        "device": device,
        "use_mixed_precision": train.bfloat16 and has_bfloat16(env.device),
        "multi_gpu_cfg": {"global_rank": rank, "world_size": world_size} if world_size > 1 else None,
    }
    if train.algorithm == "sac":
        capacity = min(settings.pop("replay_buffer_capacity"), train.step_limit)
        least = max(train.sac.num_return_steps, math.ceil(train.sac.num_warmup_transitions / env.num_envs))
        slots = max(capacity // env.num_envs, least, train.steps_per_iteration)
        check_fits(2 * obs.bytes() * slots, f"a replay buffer of {slots * env.num_envs:,} steps", env.device)
        outputs = _VALUE_BINS if train.sac.critic_loss_type == "categorical" else 1
        critics = [build_critic(env, obs, outputs) for _ in range(2)]
        replay = ReplayBuffer(env.num_envs, slots * env.num_envs, least, device=device)
        return SAC(actor, critics, replay, num_bins=_VALUE_BINS, **settings)

    check_fits(2 * obs.bytes() * train.steps_per_iteration, f"a rollout of {env.num_envs} envs", env.device)
    rollout = env.num_envs, train.steps_per_iteration, obs, env.action.shape[1:], device
    if train.algorithm == "ppo":
        limit = env.action.new_tensor(env.action_manager.space.high)
        return Ppo(actor, build_critic(env, obs), _Rollouts("rl", *rollout), action_limit=limit, **settings)
    del settings["teacher"], settings["noise"]
    usual = train.steps_per_iteration if actor.is_recurrent else 1
    length = settings["gradient_length"] = settings["gradient_length"] or usual
    if train.steps_per_iteration % length:
        raise ConfigError("it must divide steps_per_iteration", "train", "distillation", "gradient_length")
    return Distillation(actor, teacher, RolloutStorage("distillation", *rollout), **settings)


def critics_of(algorithm: Any) -> list[MLPModel]:
    """PPO's one, SAC's two and then their targets, or none."""
    if isinstance(algorithm, SAC):
        return [*algorithm.critics, *algorithm.target_critics]
    return [algorithm.critic] if isinstance(algorithm, PPO) else []


def optimizers_of(algorithm: Any) -> list[torch.optim.Optimizer]:
    """Those that change its networks."""
    is_sac = isinstance(algorithm, SAC)
    return [algorithm.actor_optimizer, algorithm.critic_optimizer] if is_sac else [algorithm.optimizer]


def has_bfloat16(device: torch.device) -> bool:
    """Whether the device multiplies in bfloat16 itself. Where that is emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return any(torch.cpu.get_capabilities().get(name) for name in ("bf16", "avx512_bf16", "amx_bf16"))
