"""A term's config, bound to an env."""

import functools
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from embodichain.lab.gym.cfg import EventCfg, RewardCfg, TermCfg
from embodichain.lab.gym.live_config import Path, cannot_change, value_at
from embodichain.utils.config import ConfigError, checked_value, validator_of
from embodichain.utils.names import unknown

if TYPE_CHECKING:
    from embodichain.lab.gym.task_env import TaskEnv

_OPTIONS = {"noise": 0.0, "scale": 1.0, "time_out": False}


@contextmanager
def config_path(*path: str) -> Iterator[None]:
    """Make an error say which part of the task's config caused it."""
    try:
        yield
    except ValueError as error:
        raise ConfigError(str(error), *path) from error
    except Exception as error:
        error.add_note(f"while building {'.'.join(path)}")
        raise


class Term:
    """`call()`, or `call(env_ids)`, runs the term at `path` in `env.cfg` with its env and its params."""

    def __init__(self, env: "TaskEnv", path: Path, options: tuple[str, ...] = (), takes_ids: bool = False) -> None:
        """`options` names the optional fields of a TermCfg that mean something where this term stands."""
        self._env, self.path, self._options, self._takes_ids = env, path, options, takes_ids
        self.func: Any = self.cfg.func
        """The function, or the instance of the class."""
        self._constructor_params: list[str] = []
        with config_path(*path):
            self._check_options()
            if isinstance(self.func, type):
                names = _parameter_names(self.func)
                self._constructor_params = names[1:]
                self.func = self.func(*[env][: len(names)], **_typed(self.func, _among(self.cfg.params, names[1:])))
            self._bind_params()
        self.has_state = hasattr(self.func, "reset")

    @property
    def cfg(self) -> Any:
        """Its entry in `env.cfg`, as it is now."""
        cfg: TermCfg | RewardCfg | EventCfg = value_at(self._env.cfg, self.path)
        return cfg

    def follow(self, change: Path) -> None:
        """Take up the change of a field of `cfg`, or raise."""
        field, *inside = change[len(self.path) :] or ["func"]
        if field == "func":
            raise cannot_change(change)
        if field == "params" and inside and inside[0] in set(self._constructor_params) - set(self._call_params):
            raise cannot_change(change, "only the term's constructor reads it")
        with config_path(*self.path):
            self._check_options()
            if field == "params":
                self._bind_params()

    def checked_value(self, flat: bool) -> Tensor:
        """Run the term once, and raise unless it returns (B,) or, if it need not be `flat`, (B, ...)."""
        with config_path(*self.path):
            value, size = self.call(), self._env.num_envs
            if not isinstance(value, Tensor) or (value.shape if flat else value.shape[:1]) != (size,):
                got = tuple(value.shape) if isinstance(value, Tensor) else type(value).__name__
                raise ValueError(f"the term must return a tensor ({size},{'' if flat else ' ...'}), got {got}")
        return value

    def _check_options(self) -> None:
        for option, default in _OPTIONS.items():
            if option not in self._options and getattr(self.cfg, option, default) != default:
                raise ValueError(f"{option} has no meaning for this kind of term")

    def _bind_params(self) -> None:
        given, signature = self.cfg.params, inspect.signature(self.func)
        takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in signature.parameters.values())
        self._call_params = _parameter_names(self.func)[1:]
        for name in given:
            if not takes_any and name not in (valid := [*self._constructor_params, *self._call_params]):
                raise ValueError(unknown("parameter", name, valid))
        params = _typed(self.func, given if takes_any else _among(given, self._call_params))
        try:
            signature.bind(self._env, *["env_ids"] * self._takes_ids, **params)
        except TypeError as error:
            raise ValueError(f"the term cannot be called: {error}") from None
        self.call: Callable[..., Any] = functools.partial(self.func, self._env, **params)


def stacked(terms: Mapping[str, Term], like: Tensor) -> Tensor:
    """The values (terms, B) of terms that return (B,), with the dtype and device of `like` (..., B)."""
    if not terms:
        return like[:0]
    values = torch.stack([term.call() for term in terms.values()])
    if values.shape[1:] != like.shape[1:]:
        raise ValueError(f"the terms {list(terms)} must return {tuple(like.shape[1:])}, got {tuple(values.shape[1:])}")
    return values if values.dtype is like.dtype and values.device == like.device else values.to(like)


def state_of(holder: Any, num_envs: int) -> dict[str, Tensor]:
    """A term's, an action's or a command's state: its `state_tensors()`, or else its tensor attributes (B, ...)."""
    if hasattr(holder, "state_tensors"):
        return holder.state_tensors()
    return {name: x for name, x in vars(holder).items() if isinstance(x, Tensor) and x.shape[:1] == (num_envs,)}


@contextmanager
def undone(holders: Iterable[Any], tensors: Iterable[Tensor], except_in: Tensor | None = None) -> Iterator[None]:
    """Undo what the block does to `tensors` and to the holders' tensor attributes, but in the envs of a mask (B,)."""

    def restored(before: Tensor, after: Tensor) -> Tensor:
        if except_in is None or before.shape[:1] != except_in.shape:
            return before
        return torch.where(except_in.view(-1, *[1] * (before.ndim - 1)), after, before)

    attributes = [
        (x, name, own, own.clone()) for x in holders for name, own in vars(x).items() if isinstance(own, Tensor)
    ]
    copies = [(tensor, tensor.clone()) for tensor in tensors]
    yield
    for tensor, before in copies:
        tensor.copy_(restored(before, tensor))
    for holder, name, original, before in attributes:
        after = getattr(holder, name)
        values = restored(before, after)
        setattr(holder, name, original.copy_(values) if after is original else values)


def _parameter_names(func: Callable[..., Any]) -> list[str]:
    parameters = inspect.signature(func).parameters.values()
    return [p.name for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]


def _among(params: Mapping[str, Any], names: list[str]) -> dict[str, Any]:
    return {name: value for name, value in params.items() if name in names}


def _typed(func: Callable[..., Any], params: Mapping[str, Any]) -> dict[str, Any]:
    """`params`, converted to the types that the function gives them. Annotations in quotes are not checked."""
    hints = {name: parameter.annotation for name, parameter in inspect.signature(func).parameters.items()}
    hints = {
        name: hint for name, hint in hints.items() if hint is not inspect.Parameter.empty and not isinstance(hint, str)
    }
    return {
        name: checked_value(name, x, validator_of(hints[name])) if name in hints else x for name, x in params.items()
    }
