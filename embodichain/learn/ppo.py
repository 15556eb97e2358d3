"""Building rsl_rl's PPO from a task's `train` config."""

import contextlib
import io
import itertools
from types import SimpleNamespace
from typing import Any

from rsl_rl.algorithms import PPO
from tensordict import TensorDict

from embodichain.lab.gym import TaskEnv
from embodichain.lab.gym.train_cfg import NetworkCfg
from embodichain.learn.inputs import observation_keys
from embodichain.utils.config import ConfigError
from embodichain.utils.memory import check_fits


def input_names(env: TaskEnv) -> dict[str, list[str]]:
    """What the actor and the critic see."""
    train = env.cfg.train
    actor = train.actor.inputs or ["policy"]
    names = {
        "actor": actor,
        "critic": train.critic.inputs or (["critic"] if "critic" in env.cfg.observations else actor),
    }
    for role, own in names.items():
        try:
            observation_keys(env, own)
        except ValueError as error:
            raise ConfigError(str(error), "train", role, "inputs") from None
    return names


def all_inputs(env: TaskEnv) -> list[str]:
    """What either of the two sees."""
    return list(dict.fromkeys(name for names in input_names(env).values() for name in names))


def build_ppo(env: TaskEnv, obs: TensorDict, rank: int = 0, world_size: int = 1) -> PPO:
    """Untrained networks, from torch's global generator, for the `NetworkInputs` `obs`."""
    train, names = env.cfg.train, input_names(env)
    if not env.cfg.actions:
        raise ConfigError("a task needs some for a policy to be trained on it", "actions")
    check_fits(2 * obs.bytes() * train.steps_per_iteration, f"a rollout of {env.num_envs} envs", env.device)

    def model(network: NetworkCfg, inputs: list[str]) -> dict[str, Any]:
        weights = sum(a * b for a, b in itertools.pairwise([obs.select(*inputs)[0].bytes() // 4, *network.hidden_dims]))
        check_fits(16 * weights, f"a network with the hidden_dims {network.hidden_dims}", env.device)
        cfg = {"hidden_dims": network.hidden_dims, "activation": network.activation, "obs_normalization": True}
        images = [name for name in inputs if obs[name].ndim == 4]
        if not images:
            return cfg | {"class_name": "MLPModel"}
        for name in images:
            _check_convolutions(network, name, min(obs[name].shape[2:]))
        layers = dict(
            zip(("output_channels", "kernel_size", "stride"), zip(*network.convolutions, strict=True), strict=True)
        )
        return cfg | {"class_name": "CNNModel", "cnn_cfg": layers | {"activation": network.activation}}

    noise = {"class_name": "GaussianDistribution", "init_std": train.initial_std, "std_type": "log"}
    cfg = {
        "algorithm": {"class_name": PPO, **train.ppo.to_dict()},
        "actor": model(train.actor, names["actor"]) | {"distribution_cfg": noise},
        "critic": model(train.critic, names["critic"]),
        "obs_groups": names,
        "num_steps_per_env": train.steps_per_iteration,
        "multi_gpu": {"global_rank": rank, "world_size": world_size} if world_size > 1 else None,
    }
    with contextlib.redirect_stdout(io.StringIO()):  # It prints both networks.
        return PPO.construct_algorithm(
            obs, SimpleNamespace(num_envs=env.num_envs, num_actions=env.action.shape[1]), cfg, str(env.device)
        )


def _check_convolutions(network: NetworkCfg, name: str, pixels: int) -> None:
    for _, kernel, stride in network.convolutions:
        pixels = (pixels - kernel) // stride + 1
    if pixels < 1 or not network.convolutions:
        raise ConfigError(f"the convolutions {network.convolutions} do not fit the image {name!r}", "train")
