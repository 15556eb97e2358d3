"""rsl_rl's actors and critics, from a task's `train` config."""

import itertools
import math
from typing import Any

import torch
from rsl_rl.models import CNNModel, MLPModel, QCNNModel, QMLPModel, RNNModel
from rsl_rl.modules import RNN, GaussianDistribution
from tensordict import TensorDict
from torch import Tensor

from embodichain.lab.gym import TaskEnv
from embodichain.lab.gym.train_cfg import NetworkCfg
from embodichain.learn.inputs import observation_keys
from embodichain.utils.config import ConfigError
from embodichain.utils.memory import check_fits

_LOG_ROOT_TAU = math.log(math.tau) / 2
_FIRST_ACTIONS = 0.1  # The factor on a new actor's last layer, so that it starts near the default pose.


class Gaussian(GaussianDistribution):
    """rsl_rl's, with what depends on the standard deviation alone computed once and not for every sample."""

    def update(self, mlp_output: Tensor) -> None:
        self._mean, self._std = mlp_output.float(), self.log_std_param.exp()

    def sample(self) -> Tensor:
        """While it learns, PPO asks for samples that it never reads."""
        return self._mean if self._mean.requires_grad else torch.randn_like(self._mean).mul_(self._std).add_(self._mean)

    @property
    def mean(self) -> Tensor:
        return self._mean

    @property
    def std(self) -> Tensor:
        return self._std.detach().expand_as(self._mean)

    @property
    def entropy(self) -> Tensor:
        return (self.log_std_param.sum() + self.output_dim * (_LOG_ROOT_TAU + 0.5)).expand(self._mean.shape[:-1])

    def log_prob(self, outputs: Tensor) -> Tensor:
        distance = ((outputs - self._mean) / self._std).square().sum(-1)
        return -0.5 * distance - (self.log_std_param.sum() + self.output_dim * _LOG_ROOT_TAU)

    def kl_divergence(self, old_params: tuple[Tensor, ...], new_params: tuple[Tensor, ...]) -> Tensor:
        old_std, std = (params[1].flatten(0, -2)[0] for params in (old_params, new_params))
        ratio = (old_std / std).square()
        return 0.5 * (((old_params[0] - new_params[0]) / std).square().sum(-1) + (ratio - 1 - ratio.log()).sum())


class RecurrentCNNModel(CNNModel):
    """Convolutions, then a recurrent layer, then a perceptron. rsl_rl has each pair of these but the first."""

    is_recurrent = True
    reset, get_hidden_state = RNNModel.reset, RNNModel.get_hidden_state
    detach_hidden_state = RNNModel.detach_hidden_state

    def __init__(self, *args: Any, rnn_type: str, rnn_hidden_dim: int, **options: Any) -> None:
        self.latent_dim = rnn_hidden_dim
        super().__init__(*args, **options)
        self.rnn = RNN(self.obs_dim + self.cnn_latent_dim, rnn_hidden_dim, 1, rnn_type)

    def get_latent(self, obs: Any, masks: Tensor | None = None, hidden_state: Any = None) -> Tensor:
        if masks is None:
            return self.rnn(super().get_latent(obs)).squeeze(0)
        return self.rnn(super().get_latent(obs.flatten(0, 1)).unflatten(0, obs.shape), masks, hidden_state)

    def _get_latent_dim(self) -> int:
        return self.latent_dim


def input_names(env: TaskEnv) -> dict[str, list[str]]:
    """What the actor sees, and the critic if the algorithm has one."""
    train = env.cfg.train
    names = {"actor": train.actor.inputs or ["policy"]}
    if train.algorithm != "distillation":
        names["critic"] = train.critic.inputs or (["critic"] if "critic" in env.cfg.observations else names["actor"])
    for role, own in names.items():
        try:
            observation_keys(env, own)
        except ValueError as error:
            raise ConfigError(str(error), "train", role, "inputs") from None
    return names


def all_inputs(env: TaskEnv) -> list[str]:
    """What either of the two sees."""
    return list(dict.fromkeys(name for names in input_names(env).values() for name in names))


def build_actor(env: TaskEnv, obs: TensorDict) -> MLPModel:
    """An untrained one, from torch's global generator, for the `NetworkInputs` `obs`."""
    train = env.cfg.train
    if not env.cfg.actions:
        raise ConfigError("a task needs some for a policy to be trained on it", "actions")
    noise: dict[str, Any] = {"class_name": Gaussian, "init_std": train.initial_std, "std_type": "log"}
    if train.algorithm == "distillation":
        noise |= {"init_std": train.distillation.noise, "learn_std": False}
    elif train.algorithm == "sac":
        limit = env.single_action_space.high  # type: ignore[attr-defined]
        noise = {"class_name": "SquashedGaussianDistribution", "init_std": train.initial_std}
        noise["action_range"] = (-limit).tolist(), limit.tolist()
    actor = _model(env, obs, "actor", env.action.shape[1], distribution_cfg=noise)
    with torch.no_grad():
        for weights in actor.mlp.output_layer.parameters():
            weights[: env.action.shape[1]] *= _FIRST_ACTIONS
    return actor


def build_critic(env: TaskEnv, obs: TensorDict, outputs: int = 1) -> MLPModel:
    """As `build_actor`. SAC's takes the action too."""
    action = {"action_dim": env.action.shape[1]} if env.cfg.train.algorithm == "sac" else {}
    return _model(env, obs, "critic", outputs, **action)


def _model(env: TaskEnv, obs: TensorDict, role: str, outputs: int, **options: Any) -> MLPModel:
    network, names = getattr(env.cfg.train, role), input_names(env)
    sizes = [obs.select(*names[role])[0].bytes() // 4, *network.hidden_dims]
    weights = sum(a * b for a, b in itertools.pairwise(sizes))
    weights += 4 * network.memory_size * (sizes[0] + network.memory_size) * bool(network.memory)
    check_fits(16 * weights, f"the {role}, with the hidden_dims {network.hidden_dims},", env.device)
    if images := [name for name in names[role] if obs[name].ndim == 4]:
        options["cnn_cfg"] = _convolutions(network, {name: min(obs[name].shape[2:]) for name in images})
    if network.memory:
        if env.cfg.train.algorithm == "sac":
            raise ConfigError("SAC has no recurrent networks", "train", role, "memory")
        options |= {"rnn_type": network.memory, "rnn_hidden_dim": network.memory_size}
        kinds = RNNModel, RecurrentCNNModel
    else:
        kinds = (QMLPModel, QCNNModel) if "action_dim" in options else (MLPModel, CNNModel)
    options |= {"hidden_dims": network.hidden_dims, "activation": network.activation, "obs_normalization": True}
    return kinds[bool(images)](obs, names, role, outputs, **options).to(env.device)


def _convolutions(network: NetworkCfg, shorter_sides: dict[str, int]) -> dict[str, Any]:
    for name, pixels in shorter_sides.items():
        for _, kernel, stride in network.convolutions:
            pixels = (pixels - kernel) // stride + 1
        if pixels < 1 or not network.convolutions:
            raise ConfigError(f"the convolutions {network.convolutions} do not fit the image {name!r}", "train")
    channels, kernels, strides = zip(*network.convolutions, strict=True)
    return {"output_channels": channels, "kernel_size": kernels, "stride": strides, "activation": network.activation}
