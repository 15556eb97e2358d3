"""Starting from another run: its networks as the first weights, or its policy as a teacher."""

import itertools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rsl_rl.models import MLPModel
from tensordict import TensorDict
from torch import Tensor

from embodichain.lab.gym import TaskCfg, TaskEnv
from embodichain.lab.gym.task_files import load_task
from embodichain.learn.inputs import is_image, observation_keys, value_at
from embodichain.learn.networks import input_names
from embodichain.learn.policy import Policy
from embodichain.learn.run_folder import RunFolder
from embodichain.utils.config import ConfigError

_TEACHER = "train", "distillation", "teacher"
_LAYERS = "hidden_dims", "activation", "convolutions", "memory", "memory_size"
_INHERITED_SAMPLES = 50_000  # What old statistics of the inputs count as, so that a changed task soon outweighs them.


class Teacher:
    """The policy that `train.distillation.teacher` names.

    Attributes:
        task: The student's task, with copies of the teacher's observation groups under names of their own.
        inputs: What the teacher sees in that task.
    """

    def __init__(self, student: TaskCfg) -> None:
        if (run := student.train.distillation.teacher) is None:
            raise ConfigError("name the run to learn from", "train", "distillation", "teacher")
        with Policy(run) as policy:
            self._actor, own, keys = policy.actor, policy.env.cfg, policy.inputs.keys
        self.task = student.copy()
        groups = {name: f"teacher_{name}" for name in keys if name in own.observations}
        self.task.observations = self.task.observations | {new: own.observations[old] for old, new in groups.items()}
        self.task.observed_sensors = list(dict.fromkeys([*student.observed_sensors, *sorted(policy.inputs.sensors)]))
        self.inputs = [groups.get(name, name) for name in keys]
        self._actor.obs_groups = [groups.get(name, name) for name in self._actor.obs_groups]

    def actor_for(self, env: TaskEnv, obs: TensorDict) -> MLPModel:
        """Its network, once that is known to fit the student's env."""
        actor = self._actor.to(env.device).requires_grad_(False)
        try:
            shape = actor(obs).shape
        except RuntimeError as error:
            raise ConfigError(f"its inputs {self.inputs} have other sizes in this task ({error})", *_TEACHER) from None
        if shape != env.action.shape:
            raise ConfigError(f"it gives {shape[1]} actions, and this task takes {env.action.shape[1]}", *_TEACHER)
        actor.reset()
        return actor


def with_inherited_networks(cfg: TaskCfg) -> TaskCfg:
    """Give a config the layers of the run that it starts from, where it has only its task's default ones."""
    if cfg.train.init_from:
        old, default = RunFolder.of(Path(cfg.train.init_from)).read_config().train, load_task(cfg.task).train
        for role, field in itertools.product(("actor", "critic"), _LAYERS):
            if getattr(own := getattr(cfg.train, role), field) == getattr(getattr(default, role), field):
                setattr(own, field, getattr(getattr(old, role), field))
    return cfg


def start_from(run: str, env: TaskEnv, actor: MLPModel, critics: Sequence[MLPModel]) -> None:
    """Load another run's policy, and its critics if it had the same algorithm.

    Inputs are matched term by term. A new one starts with weights of zero, so the policy first acts as it did.
    """
    with Policy(run) as policy:
        old = {role: _columns(policy.env, names) for role, names in input_names(policy.env).items()}
        saved, train = policy.checkpoint, policy.env.cfg.train
    has_same_critics = bool(critics) and train.algorithm == env.cfg.train.algorithm
    for role in ("actor", "critic")[: 1 + has_same_critics]:
        if (activation := getattr(train, role).activation) != getattr(env.cfg.train, role).activation:
            raise ConfigError(f"its {role} is another network, with the activation {activation}", "train", "init_from")
    new = {role: _columns(env, names) for role, names in input_names(env).items()}
    _load("actor", actor, policy.actor.state_dict(), old["actor"], new["actor"])
    for index, critic in enumerate(critics if has_same_critics else ()):
        prefix = f"{index % 2}." if len(critics) > 1 else ""
        weights = saved["critic_state_dict"]
        weights = {name.removeprefix(prefix): x for name, x in weights.items() if name.startswith(prefix)}
        _load("critic", critic, weights, old["critic"], new["critic"])


def _columns(env: TaskEnv, names: list[str]) -> list[tuple[Any, ...]]:
    """A label for each column of a network's inputs, but for images."""
    labels: list[tuple[Any, ...]] = []
    for name, key in observation_keys(env, names).items():
        if name in env.observation_layout:
            widths = {term: columns.stop - columns.start for term, columns in env.observation_layout[name].items()}
            ages = reversed(range(env.cfg.observations[name].history))
            labels += [(name, age, term, size, i) for age in ages for term, size in widths.items() for i in range(size)]
        elif not is_image(env, key):
            size = math.prod(value_at(env.single_observation_space, key).shape)
            labels += [(name, size, index) for index in range(size)]
    return labels


def _load(role: str, model: MLPModel, saved: dict[str, Tensor], old: list[Any], new: list[Any]) -> None:
    places = {label: index for index, label in enumerate(old)}
    kept = [index for index, label in enumerate(new) if label in places]
    sources = [places[new[index]] for index in kept]
    if new and not kept:
        raise ConfigError(f"its {role} has none of this one's inputs", "train", "init_from")
    weights, first = model.state_dict(), "rnn.rnn.weight_ih_l0" if model.is_recurrent else "mlp.0.weight"
    for name in weights.keys() | saved.keys():
        own, given = weights.get(name), saved.get(name)
        takes_inputs = name == first or name.startswith("obs_normalizer._")
        shape = own is not None and ((len(own), own.shape[1] - len(new) + len(old)) if takes_inputs else own.shape)
        if own is None or given is None or given.shape != shape:
            raise ConfigError(f"its {role} is another network, or has other actions: see {name}", "train", "init_from")
        given = given.to(own.device)
        if takes_inputs:
            own.mul_(name != first)
            own[:, kept], own[:, len(new) :] = given[:, sources], given[:, len(old) :]
        else:
            own.copy_(given.clamp(max=_INHERITED_SAMPLES) if name == "obs_normalizer.count" else given)
