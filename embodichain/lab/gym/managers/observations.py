"""Observation groups, with their noise, scale and history, and the observed sensors."""

from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
import warp as wp
from gymnasium import spaces
from tensordict import TensorDict
from torch import Tensor

from embodichain.lab.gym.live_config import Path, cannot_change, value_at
from embodichain.lab.gym.managers.term import Term, config_path, undone
from embodichain.utils.config import ConfigError
from embodichain.utils.kernels import Launcher, in_one_pass
from embodichain.utils.memory import check_fits, large_zeros
from embodichain.utils.rng import advanced, unit_draw
from embodichain.utils.tensors import all_ids, upload

if TYPE_CHECKING:
    from embodichain.lab.gym.task_env import TaskEnv

wp.set_module_options({"enable_backward": False})

_VALUES_WORTH_DIVIDING = 2**17
_BYTES_PER_VALUE = 22  # In the latest, the returned and the final observation, and in the space's bounds.


@wp.func
def _floats(address: wp.uint64, count: int) -> wp.array[float]:
    return wp.array(ptr=address, shape=(count,), dtype=float)


@wp.kernel
def _assemble(
    first_thread: int,
    places: wp.array[wp.vec3l],
    sources: wp.array[int],
    widths: wp.array[int],
    scale_and_noise: wp.array[wp.vec2],
    step_width: int,
    random_states: wp.array[wp.int64],
    is_new: wp.array[wp.bool],
    envs: wp.array[wp.int64],
    advances: int,
    last: wp.array2d[float],
    out: wp.array2d[float],
) -> None:
    """Each term's values are read where the term left them, as joining them first would take one core too long.

    Row `sources[term]` of `places` has their address and their two strides.
    """
    env = int(envs[first_thread + wp.tid()])
    size = out.shape[1]
    row, kept = _floats(out[env].ptr, size), _floats(last[env].ptr, size)
    older = size - step_width
    start = older
    state = wp.uint64(random_states[env])
    for term in range(widths.shape[0]):
        width, scale, noise = widths[term], scale_and_noise[term][0], scale_and_noise[term][1]
        place = places[sources[term]]
        address, step = place[0] + wp.int64(4 * env) * place[1], int(place[2])
        values = _floats(wp.uint64(address), width * step + 1)
        target = _floats(row.ptr + wp.uint64(4 * start), width)
        if noise == 0.0:
            for column in range(width):
                target[column] = values[column * step] * scale
        else:
            for column in range(width):
                state = advanced(state)
                target[column] = (values[column * step] + noise * (2.0 * unit_draw(state) - 1.0)) * scale
        start += width
    random_states[env] = wp.int64(state)
    for column in range(older):
        row[column] = wp.where(is_new[env], row[older + column % step_width], kept[column + step_width])
    for column in range(size * advances):
        kept[column] = row[column]


class _Group:
    """One observation vector. `last` (B, history * width) is the latest, with the oldest step first."""

    def __init__(self, env: "TaskEnv", name: str, widths: dict[str, int], is_new: Tensor) -> None:
        """Where `is_new` (B,) is true, an env has no earlier steps, and its present one stands in for them."""
        self._env, self._name = env, name
        self.paths = [("observations", name, "terms", term) for term in widths]
        history, ends = env.cfg.observations[name].history, np.cumsum(list(widths.values())).tolist()
        size = history * ends[-1]
        what = f"observations.{name} with a history of {history:,} steps in {env.num_envs:,} envs"
        check_fits(_BYTES_PER_VALUE * env.num_envs * size, what, env.device)
        self.last = torch.zeros(env.num_envs, size, dtype=torch.float32, device=env.device)
        older = size - ends[-1]
        self.layout = {x: slice(older + end - widths[x], older + end) for x, end in zip(widths, ends, strict=True)}
        self._assemble = Launcher(
            _assemble,
            env.device,
            divides_from=_VALUES_WORTH_DIVIDING // max(size, 1),
            widths=upload(list(widths.values()), env.device, torch.int32),
            step_width=ends[-1],
            random_states=env.rng.states,
            is_new=is_new,
            last=self.last,
            out=self.last,
        )

    def read_config(self, rows_of_places: dict[Path, int]) -> None:
        """Take the terms' scales and noises from `env.cfg`, and note where `write` will find each term's values."""
        rows = [(term.scale, term.noise) for term in self._env.cfg.observations[self._name].terms.values()]
        self._assemble.bind(scale_and_noise=upload(rows, self._env.device, torch.float32))
        self._assemble.bind(sources=upload([rows_of_places[x] for x in self.paths], self._env.device, torch.int32))

    def write(self, places: Tensor, env_ids: Tensor, out: Tensor, advances: bool) -> Tensor:
        """Fill some rows of `out`, which is like `last`, with the next observation; and of `last` if it `advances`."""
        self._assemble.swap("out", out)
        self._assemble(env_ids.shape[0], places=places, envs=env_ids, advances=int(advances))
        return out


class ObservationManager:
    """Builds `obs`, a TensorDict of batch size [B]. A term that stands in several groups runs once.

    Attributes:
        terms: The terms that run, by their paths in the config.
        layout: For each group, each term's columns in the latest step.
    """

    def __init__(self, env: "TaskEnv") -> None:
        self._env, self._everyone = env, all_ids(env.num_envs, env.device)
        self._is_new = torch.zeros(env.num_envs, dtype=torch.bool, device=env.device)
        self.terms: dict[Path, Term] = {}
        self._shapes: dict[Path, torch.Size] = {}
        self._twins: dict[Path, Path] = {}
        self._groups = {name: self._group(name) for name in env.cfg.observations}
        self._read_config()
        self.layout = {name: group.layout for name, group in self._groups.items()}
        with config_path("observed_sensors"):
            self._sensors = {uid: env.sim.get_sensor(uid) for uid in env.cfg.observed_sensors}
            if unobserved := [uid for uid, sensor in self._sensors.items() if not sensor.is_observed]:
                raise ValueError(f'the cameras {unobserved} have visualization_role="record", and are no observation')
        if self._sensors and "sensor" in self._groups:
            raise ValueError('an observation group cannot be named "sensor", where the observed sensors go')
        example = self.final(self._everyone)
        self.space = _space_of(example)
        self._leaves = {key: (value.shape, value.dtype) for key, value in example.items(True, True)}

    def observe(self, sensors: Collection[str] | None = None) -> TensorDict:
        """Advance every env's noise and history by one step. `sensors` leaves the other sensors unread."""
        return self._with_sensors(self._written(self._everyone, torch.empty_like, advances=True), sensors)

    def observe_only(self, env_ids: Tensor) -> TensorDict:
        """Advance some envs. The others repeat the groups of their last observation."""
        with self._undone(except_in=torch.zeros_like(self._is_new).index_fill_(0, env_ids, True)):
            return self._with_sensors(self._written(env_ids, torch.clone, advances=True))

    def final(self, env_ids: Tensor, sensors: Collection[str] | None = None) -> TensorDict:
        """What `observe` would return for some envs, and zeros for the others. No noise, history or term advances."""
        with self._undone():
            return self._with_sensors(self._written(env_ids, _zeros_like, advances=False), sensors, env_ids)

    def latest(self) -> TensorDict:
        """The last observation again."""
        return self._with_sensors({name: group.last.clone() for name, group in self._groups.items()})

    def zeros(self) -> TensorDict:
        """An observation of the right shape, and no meaning."""
        device = self._env.device
        return self._batched({key: large_zeros(shape, dtype, device) for key, (shape, dtype) in self._leaves.items()})

    def reset(self, env_ids: Tensor) -> None:
        """Make the next observation of some envs the start of a new history."""
        self._is_new.index_fill_(0, env_ids, True)

    def state_tensors(self) -> dict[str, Tensor]:
        """The live tensors that a snapshot keeps."""
        return {name: group.last for name, group in self._groups.items()}

    def follow(self, change: Path) -> None:
        """Take up a change of a term's config, or raise."""
        if len(change) < 5 or change[4] == "func":
            raise cannot_change(change)
        for path, twin in list(self._twins.items()):
            if change[:4] in (path, twin) and self._key(path) != self._key(twin):
                if self.terms[twin].has_state:
                    raise cannot_change(change, "several groups share this term's state: change it in all of them")
                self.terms[path], self._shapes[path] = Term(self._env, path, ("noise", "scale")), self._shapes[twin]
                del self._twins[path]
        if change[:4] in self.terms:
            self.terms[change[:4]].follow(change)
        self._read_config()

    def _read_config(self) -> None:
        rows = {path: row for row, path in enumerate(self.terms)}
        for group in self._groups.values():
            group.read_config(rows | {path: rows[twin] for path, twin in self._twins.items()})

    def _key(self, path: Path) -> object:
        """Equal for terms that are sure to give the same values."""
        cfg = value_at(self._env.cfg, path)
        is_plain = all(isinstance(value, str | float | int) for value in cfg.params.values())
        return (id(cfg.func), *cfg.params.items()) if is_plain else path

    def _group(self, name: str) -> _Group:
        widths = {}
        for term_name in self._env.cfg.observations[name].terms:
            path = "observations", name, "terms", term_name
            if twin := next((other for other in self.terms if self._key(other) == self._key(path)), None):
                self._twins[path] = twin
            else:
                self.terms[path] = Term(self._env, path, ("noise", "scale"))
                self._shapes[path] = self.terms[path].checked_value(flat=False).shape
            widths[term_name] = self._shapes[twin or path][1:].numel()
        if not widths:
            raise ValueError(f"observations.{name} has no terms")
        return _Group(self._env, name, widths, self._is_new)

    def _written(self, env_ids: Tensor, blank: Callable[[Tensor], Tensor], advances: bool) -> dict[str, Any]:
        values, device = [], self._env.device
        places: list[int] = []
        for path, term in self.terms.items():
            if (value := term.call()).shape != self._shapes[path]:
                shapes = f"{tuple(self._shapes[path])} to {tuple(value.shape)}"
                raise ConfigError(f"an observation must keep its shape, and this one went from {shapes}", *path)
            if value.dtype is not torch.float32 or value.device != device:
                value = value.to(device, torch.float32)
            value = value if value.ndim == 2 else value.reshape(len(value), -1)
            values.append(value)  # It must outlive the kernels, which get only its address.
            places += value.data_ptr(), *value.stride()
        table = upload(np.array(places, np.int64).reshape(-1, 3), device)
        with in_one_pass():
            groups = {name: x.write(table, env_ids, blank(x.last), advances) for name, x in self._groups.items()}
        if advances:
            self._is_new.zero_()
        return groups

    def _with_sensors(
        self, groups: dict[str, Any], sensors: Collection[str] | None = None, env_ids: Tensor | None = None
    ) -> TensorDict:
        def own_rows(live: Tensor) -> Tensor:
            assert env_ids is not None
            return _zeros_like(live).index_copy_(0, env_ids, live[env_ids])

        readings = {
            uid: sensor.get_data() if env_ids is None else sensor.get_data(copy=False).apply(own_rows)
            for uid, sensor in self._sensors.items()
            if sensors is None or uid in sensors
        }
        return self._batched(groups | {"sensor": readings} if readings else groups)

    def _batched(self, data: dict[Any, Any]) -> TensorDict:
        return TensorDict(data, batch_size=[self._env.num_envs], device=self._env.device)

    def _undone(self, except_in: Tensor | None = None) -> Any:
        return undone([term.func for term in self.terms.values() if term.has_state], [self._env.rng.states], except_in)


def _zeros_like(values: Tensor) -> Tensor:
    return large_zeros(values.shape, values.dtype, values.device)


def _space_of(batch: Any) -> spaces.Space[Any]:
    """The space of one env's row of a tensor or a TensorDict."""
    if not isinstance(batch, Tensor):
        return spaces.Dict([(key, _space_of(value)) for key, value in batch.items()])
    dtype = batch[:0].numpy(force=True).dtype
    if dtype.kind == "f":
        return spaces.Box(-np.inf, np.inf, tuple(batch.shape[1:]), dtype.type)
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return spaces.Box(low, high, tuple(batch.shape[1:]), dtype.type)
