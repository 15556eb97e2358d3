"""How `embodichain train` trains a task. The env itself reads none of this."""

from typing import Annotated, Literal

from pydantic import Field

from embodichain.utils import Config, ConfigError, configclass
from embodichain.utils.field_types import Count, FilePath, Fraction, NonNegative, Positive, Range


@configclass
class NetworkCfg(Config):
    """A perceptron. Each image first passes through convolutions of its own, and then everything through `memory`."""

    inputs: list[str] | None = None
    """Observation groups and "uid/key" sensor data. None is the group "policy", or "critic" for a critic."""
    hidden_dims: Annotated[list[Count], Field(min_length=1)] = [128, 128]
    activation: Literal["elu", "relu", "selu", "tanh"] = "relu"
    """On a CPU, learning with "elu" takes a third longer."""
    convolutions: list[tuple[Count, Count, Count]] = [(16, 8, 4), (32, 4, 2)]
    """Each layer's channels, kernel size and stride."""
    memory: Literal["gru", "lstm"] | None = None
    """A recurrent layer, which is cleared when an episode ends."""
    memory_size: Count = 64


@configclass
class PpoCfg(Config):
    """The arguments of rsl_rl's PPO, under its names, and three of our own."""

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
    use_clipped_value_loss: bool = True
    max_grad_norm: Positive = 1.0
    critic_learning_rate: Positive | None = None
    """None has the critic follow the actor's."""
    bounds_loss_coef: NonNegative = 0.0
    """On half the squared distance of the actor's output from the action space. Out there, no reward steers it."""
    decay_from: Count | None = None
    """Past this many env steps the rates, or the adaptive schedule's `desired_kl`, fall in inverse proportion."""


@configclass
class SacCfg(Config):
    """The arguments of rsl_rl's SAC, under its names."""

    num_updates: Count = 32
    """In each iteration."""
    batch_size: Count = 512
    replay_buffer_capacity: Count = 1_000_000
    num_warmup_transitions: Count = 5_000
    num_return_steps: Count = 3
    gamma: Fraction = 0.97
    tau: Fraction = 0.02
    actor_update_interval: Count = 2
    actor_learning_rate: Positive = 1e-3
    critic_learning_rate: Positive = 1e-3
    alpha_learning_rate: Positive = 1e-3
    init_alpha: Positive = 0.01
    target_entropy_std: Positive = 0.15
    critic_loss_type: Literal["categorical", "mse"] = "categorical"


@configclass
class DistillationCfg(Config):
    """The arguments of rsl_rl's Distillation, under its names, and the run to learn from."""

    teacher: FilePath | None = None
    """A run's folder, or one of its checkpoints."""
    noise: Positive = 0.1
    """The standard deviation on the student's actions while it gathers data."""
    num_learning_epochs: Count = 2
    gradient_length: Count | None = None
    """The steps that make up one update. None is 1, or a whole iteration's for a student with a memory."""
    learning_rate: Positive = 2e-3
    max_grad_norm: Positive = 1.0
    loss_type: Literal["mse", "huber"] = "mse"


@configclass
class GoalCfg(Config):
    """When a run that has no `max_steps` stops. The policy is tried each time that the run has grown by a fifth."""

    ranges: Annotated[dict[str, Range], Field(min_length=1)] = {"success_rate": (0.95, 1.0)}
    """The lowest and the highest value of figures that `eval` gives, or that `progress.jsonl` has."""
    first_steps: Count = 300_000
    """The env steps before the first trial."""
    last_steps: Count = 5_000_000
    """The env steps after which the run stops in any case."""
    episodes: Count = 128
    episode_steps: Count | None = None
    """A trial's time limit. None is the task's."""


@configclass
class TrainCfg(Config):
    """A training run."""

    algorithm: Literal["ppo", "sac", "distillation"] = "ppo"
    """Its settings are in the section of that name."""
    seed: Annotated[int, Field(ge=0)] = 0
    num_envs: Count = 512
    """On each rank."""
    max_steps: Count | None = 5_000_000
    """Env steps, over all ranks. Training stops after the iteration that reaches them. None leaves it to `goal`."""
    goal: GoalCfg | None = None
    steps_per_iteration: Count = 24
    """What each env contributes to one update."""
    checkpoint_seconds: NonNegative = 60.0
    init_from: FilePath | None = None
    """A run's folder, or one of its checkpoints, whose networks to start from."""
    frames: Count = 1
    """How many of a camera's latest images the networks see."""
    initial_std: Positive = 0.5
    """Of the exploration noise on the actions."""
    mirror: bool = False
    """Keep the networks left-right symmetric, if the robot and the task turn out to be."""
    averaging: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """The policy is the actor's mean over about this share of the run so far. 0 is the latest actor."""
    bfloat16: bool = False
    """Learn in bfloat16, if the device has it."""
    wandb_project: str | None = None
    """Log to this project of Weights & Biases too."""
    actor: NetworkCfg = NetworkCfg()
    critic: NetworkCfg = NetworkCfg()
    ppo: PpoCfg = PpoCfg()
    sac: SacCfg = SacCfg()
    distillation: DistillationCfg = DistillationCfg()

    @property
    def step_limit(self) -> int:
        """The env steps at which the run ends at the latest."""
        if self.max_steps is None and self.goal is None:
            raise ConfigError("a run without max_steps needs a goal", "train")
        return self.max_steps or self.goal.last_steps  # type: ignore[union-attr]
