"""How `embodichain train` trains a task. The env itself reads none of this."""

from typing import Annotated, Literal

from pydantic import Field

from embodichain.utils import Config, configclass
from embodichain.utils.field_types import Count, Fraction, NonNegative, Positive


@configclass
class NetworkCfg(Config):
    """A perceptron. Each image first passes through convolutions of its own."""

    inputs: list[str] | None = None
    """Observation groups and "uid/key" sensor data. None is the group "policy", or "critic" for a critic."""
    hidden_dims: list[Count] = [128, 128]
    activation: Literal["elu", "relu", "selu", "tanh"] = "relu"
    """On a CPU, learning with "elu" takes a third longer."""
    convolutions: list[tuple[Count, Count, Count]] = [(16, 8, 4), (32, 4, 2)]
    """Each layer's channels, kernel size and stride."""


@configclass
class PpoCfg(Config):
    """The arguments of rsl_rl's PPO, under its names."""

    num_learning_epochs: Count = 5
    num_mini_batches: Count = 4
    learning_rate: Positive = 1e-3
    schedule: Literal["adaptive", "fixed"] = "adaptive"
    desired_kl: Positive = 0.01
    clip_param: Positive = 0.2
    gamma: Fraction = 0.99
    lam: Fraction = 0.95
    entropy_coef: NonNegative = 0.005
    value_loss_coef: NonNegative = 1.0
    max_grad_norm: Positive = 1.0


@configclass
class TrainCfg(Config):
    """A training run."""

    seed: Annotated[int, Field(ge=0)] = 0
    num_envs: Count = 512
    """On each rank."""
    max_steps: Count = 5_000_000
    """Env steps, over all ranks. Training stops after the iteration that reaches them."""
    steps_per_iteration: Count = 24
    """What each env contributes to one update."""
    checkpoint_seconds: NonNegative = 60.0
    frames: Count = 1
    """How many of a camera's latest images the networks see."""
    initial_std: Positive = 0.5
    """Of the exploration noise on the actions."""
    actor: NetworkCfg = NetworkCfg()
    critic: NetworkCfg = NetworkCfg()
    ppo: PpoCfg = PpoCfg()
