"""Observation groups, with their noise and history, and the observed sensors."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from gymnasium import spaces
from tensordict import TensorDict
from torch import Tensor

from embodichain.lab.gym.cfg import ObservationGroupCfg
from embodichain.lab.gym.columns import TermValues, refresher
from embodichain.lab.gym.observation_group import ObservationGroup
from embodichain.lab.gym.term import Term, config_path
from embodichain.utils.memory import large_zeros

if TYPE_CHECKING:
    from embodichain.lab.gym.task_env import TaskEnv


class Observations:
    """Builds `obs`, a TensorDict of batch size [B]. A function that several groups use runs once."""

    def __init__(self, env: "TaskEnv") -> None:
        self._env = env
        self._everyone = torch.arange(env.num_envs, device=env.device)
        self._is_new = torch.zeros(env.num_envs, dtype=torch.bool, device=env.device)
        self._has_new = False
        self.terms: list[Term] = []
        self._values: dict[object, TermValues] = {}
        self._groups = {name: self._group(name, cfg) for name, cfg in env.cfg.observations.items()}
        self._refresh = refresher(env, self._values.values())
        with config_path("observed_sensors"):
            self._sensors = {uid: env.sim.get_sensor(uid) for uid in env.cfg.observed_sensors}
            if films := [uid for uid, sensor in self._sensors.items() if not sensor.is_observed]:
                raise ValueError(f'the cameras {films} have visualization_role="record", and are no observation')
        if self._sensors and "sensor" in self._groups:
            raise ValueError('an observation group cannot be named "sensor", where the observed sensors go')
        example = self.peek(self._everyone)
        self.space = _space_of(example)
        self._layout = {key: (value.shape, value.dtype) for key, value in example.items(True, True)}

    def begin_episode(self, env_ids: Tensor) -> None:
        """Make the next observation of some envs the start of a new history."""
        self._is_new.index_fill_(0, env_ids, True)
        self._has_new = True

    def observe(self, sensors: Collection[str] | None = None, copy: bool = True) -> dict[str, Any]:
        """Advance every env's noise and history by one step. `batched` makes an observation of the result.

        `sensors` leaves the other sensors unread. Without `copy`, their data are their live buffers.
        """
        return self._assembled(self._written(self._everyone, torch.empty_like, keeps=True), None, sensors, copy)

    def batched(self, data: dict[str, Any]) -> TensorDict:
        """`data` as a TensorDict."""
        return TensorDict(data, batch_size=[self._env.num_envs], device=self._env.device)

    def observe_only(self, env_ids: Tensor) -> TensorDict:
        """Advance some envs. The others repeat the groups of their last observation."""
        with self._state_kept(except_in=env_ids):
            return self.batched(self._assembled(self._written(env_ids, torch.clone, keeps=True)))

    def peek(self, env_ids: Tensor, sensors: Collection[str] | None = None) -> TensorDict:
        """What `observe` would return for some envs, with no noise, history or term advanced."""
        with self._state_kept():
            groups = self._written(env_ids, torch.zeros_like, keeps=False)
            return self.batched(self._assembled(groups, env_ids, sensors))

    def latest(self) -> TensorDict:
        """The last observation again."""
        return self.batched(self._assembled({name: group.last.clone() for name, group in self._groups.items()}))

    def state_tensors(self) -> dict[str, Tensor]:
        """The live tensors that a snapshot keeps."""
        return {name: group.last for name, group in self._groups.items()}

    def zeros(self) -> TensorDict:
        """An observation of the right shape, and no meaning."""
        device = self._env.device
        return self.batched({key: large_zeros(shape, dtype, device) for key, (shape, dtype) in self._layout.items()})

    def _group(self, name: str, cfg: ObservationGroupCfg) -> ObservationGroup:
        if not cfg.terms:
            raise ValueError(f"observations.{name} has no terms")
        values = []
        for term_name, term_cfg in cfg.terms.items():
            with config_path("observations", name, "terms", term_name):
                term = Term(self._env, term_cfg, uses=("noise", "scale"))
                is_plain = all(isinstance(value, str | float | int) for value in term_cfg.params.values())
                key = (id(term_cfg.func), *term_cfg.params.items()) if is_plain else term
                if key not in self._values:
                    self.terms.append(term)
                    self._values[key] = TermValues(term, flat=False)
            values.append(self._values[key])
        return ObservationGroup(self._env, cfg, values, self._is_new)

    def _written(self, env_ids: Tensor, blank: Callable[[Tensor], Tensor], keeps: bool) -> dict[str, Tensor]:
        self._refresh()
        data = {name: group.write(env_ids, blank(group.last), keeps) for name, group in self._groups.items()}
        if keeps and self._has_new:
            self._is_new.zero_()
            self._has_new = False
        return data

    def _assembled(
        self,
        data: dict[str, Any],
        env_ids: Tensor | None = None,
        sensors: Collection[str] | None = None,
        copy: bool = True,
    ) -> dict[str, Any]:
        def own_rows(live: Tensor) -> Tensor:
            assert env_ids is not None
            return large_zeros(live.shape, live.dtype, live.device).index_copy_(0, env_ids, live[env_ids])

        if self._sensors:
            data["sensor"] = {
                uid: sensor.get_data(copy=copy) if env_ids is None else sensor.get_data(copy=False).apply(own_rows)
                for uid, sensor in self._sensors.items()
                if sensors is None or uid in sensors
            }
        return data

    @contextmanager
    def _state_kept(self, except_in: Tensor | None = None) -> Iterator[None]:
        """Undo what the block does to the random streams and to the tensors of terms with state."""
        holders = [term.stateful for term in self.terms if term.stateful is not None]
        saved = [(self._env.rng, "states", self._env.rng.states)]
        saved += [(x, name, value) for x in holders for name, value in vars(x).items() if isinstance(value, Tensor)]
        before = [value.clone() for _, _, value in saved]
        yield
        for (holder, name, original), values in zip(saved, before, strict=True):
            after = getattr(holder, name)
            if except_in is not None and values.shape[:1] == (self._env.num_envs,):
                values[except_in] = after[except_in]
            setattr(holder, name, original.copy_(values) if after is original else values)


def _space_of(batch: Any) -> spaces.Space[Any]:
    """The space of one env's row of a tensor or a TensorDict."""
    if not isinstance(batch, Tensor):
        return spaces.Dict([(key, _space_of(value)) for key, value in batch.items()])
    dtype = batch[:0].numpy(force=True).dtype
    if dtype.kind == "f":
        return spaces.Box(-np.inf, np.inf, tuple(batch.shape[1:]), dtype.type)
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return spaces.Box(low, high, tuple(batch.shape[1:]), dtype.type)
