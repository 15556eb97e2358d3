"""Observation groups, with their noise and history, and the observed sensors."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from gymnasium import spaces
from tensordict import TensorDict
from torch import Tensor

from embodichain.lab.gym.cfg import ObservationGroupCfg
from embodichain.lab.gym.term import Term, config_path

if TYPE_CHECKING:
    from embodichain.lab.gym.task_env import TaskEnv


class Observations:
    """Builds `obs`, a TensorDict of batch size [B]. A function that several groups use runs once."""

    def __init__(self, env: "TaskEnv") -> None:
        self._env = env
        self.terms: list[Term] = []
        self._slots: dict[object, int] = {}
        self._widths: list[int] = []
        self._groups = {name: self._group(name, cfg) for name, cfg in env.cfg.observations.items()}
        with config_path("observed_sensors"):
            self._sensors = {uid: env.sim.get_sensor(uid) for uid in env.cfg.observed_sensors}
        if self._sensors and "sensor" in self._groups:
            raise ValueError('an observation group cannot be named "sensor", where the observed sensors go')
        example = self.peek()
        self.space = _space_of(example)
        self._blanks = {key: value[0].clone() for key, value in example.items(True, True)}

    def observe(self, restarted: Tensor | None) -> TensorDict:
        """Advance every env's noise and history by one step. The `restarted` envs begin a new history."""
        return self._assembled(
            {name: self._groups[name].advance(x, restarted) for name, x in self._frames().items()}
        )

    def restart(self, env_ids: Tensor) -> TensorDict:
        """Begin a new history in some envs. The others repeat their last observation."""
        with self._state_kept(except_in=env_ids):
            frames = self._frames()
        return self._assembled({name: self._groups[name].restart(x, env_ids) for name, x in frames.items()})

    def peek(self) -> TensorDict:
        """What `observe` would return, with no noise, history or term advanced."""
        with self._state_kept():
            frames = self._frames()
        return self._assembled({name: self._groups[name].stacked(frame) for name, frame in frames.items()})

    def zeros(self) -> TensorDict:
        """An observation of the right shape, and no meaning."""
        size = self._env.num_envs
        data = {key: blank.new_zeros((size, *blank.shape)) for key, blank in self._blanks.items()}
        return TensorDict(data, batch_size=[size], device=self._env.device)

    def _group(self, name: str, cfg: ObservationGroupCfg) -> "_Group":
        if not cfg.terms:
            raise ValueError(f"observations.{name} has no terms")
        slots = []
        for term_name, term_cfg in cfg.terms.items():
            with config_path("observations", name, "terms", term_name):
                term = Term(self._env, term_cfg, uses=("noise", "scale"))
                is_plain = all(isinstance(value, str | float | int) for value in term_cfg.params.values())
                key = (id(term_cfg.func), *term_cfg.params.items()) if is_plain else term
                if key not in self._slots:
                    self._slots[key] = len(self.terms)
                    self.terms.append(term)
                    self._widths.append(term.checked_value(flat=False)[0].numel())
            slots.append(self._slots[key])
        return _Group(self._env, cfg, slots, [self._widths[slot] for slot in slots])

    def _frames(self) -> dict[str, Tensor]:
        size = self._env.num_envs
        values = [
            value if (value := term.call()).ndim == 2 else value.reshape(size, -1) for term in self.terms
        ]
        return {name: group.frame(values) for name, group in self._groups.items()}

    def _assembled(self, data: dict[str, Any]) -> TensorDict:
        if self._sensors:
            data["sensor"] = {uid: sensor.get_data() for uid, sensor in self._sensors.items()}
        return TensorDict(data, batch_size=[self._env.num_envs], device=self._env.device)

    @contextmanager
    def _state_kept(self, except_in: Tensor | None = None) -> Iterator[None]:
        """Undo what the block does to the random streams and to the tensors of terms with state."""
        holders = [term.stateful for term in self.terms if term.stateful is not None]
        saved = [(self._env.rng, "states", self._env.rng.states)]
        saved += [
            (x, name, value) for x in holders for name, value in vars(x).items() if isinstance(value, Tensor)
        ]
        before = [value.clone() for _, _, value in saved]
        yield
        for (holder, name, original), values in zip(saved, before, strict=True):
            after = getattr(holder, name)
            if except_in is not None and values.shape[:1] == (self._env.num_envs,):
                values[except_in] = after[except_in]
            setattr(holder, name, original.copy_(values) if after is original else values)


class _Group:
    def __init__(self, env: "TaskEnv", cfg: ObservationGroupCfg, slots: list[int], widths: list[int]) -> None:
        self._rng, self._slots, self._history, self._width = env.rng, slots, cfg.history, sum(widths)
        noise, scale = (
            torch.tensor(
                np.repeat([getattr(term, option) for term in cfg.terms.values()], widths), device=env.device
            )
            for option in ("noise", "scale")
        )
        self._noise = noise.float() if noise.any() else None
        self._scale = scale.float() if (scale != 1).any() else None
        self._last = torch.zeros(
            env.num_envs, self._width * self._history, dtype=torch.float32, device=env.device
        )

    def frame(self, values: list[Tensor]) -> Tensor:
        frame = torch.cat([values[slot] for slot in self._slots], 1).float()
        if self._noise is not None:
            frame.addcmul_(self._rng.uniform(-1.0, 1.0, self._width), self._noise)
        return frame if self._scale is None else frame.mul_(self._scale)

    def stacked(self, frame: Tensor) -> Tensor:
        return frame if self._history == 1 else torch.cat([self._last[:, self._width :], frame], 1)

    def advance(self, frame: Tensor, restarted: Tensor | None) -> Tensor:
        stack = self.stacked(frame)
        if restarted is not None and self._history > 1:
            stack[restarted] = frame[restarted].repeat(1, self._history)
        self._last.copy_(stack)
        return stack

    def restart(self, frame: Tensor, env_ids: Tensor) -> Tensor:
        self._last[env_ids] = frame[env_ids].repeat(1, self._history)
        return self._last.clone()


def _space_of(batch: Any) -> spaces.Space[Any]:
    """The space of one env's row of a tensor or a TensorDict."""
    if not isinstance(batch, Tensor):
        return spaces.Dict([(key, _space_of(value)) for key, value in batch.items()])
    dtype = batch[:0].numpy(force=True).dtype
    if dtype.kind == "f":
        return spaces.Box(-np.inf, np.inf, tuple(batch.shape[1:]), dtype.type)
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return spaces.Box(low, high, tuple(batch.shape[1:]), dtype.type)
