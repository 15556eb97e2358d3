"""A term's config, bound to an env."""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from torch import Tensor

from embodichain.lab.gym.bound_terms import Buffer
from embodichain.lab.gym.cfg import EventCfg, RewardCfg, TermCfg
from embodichain.utils.config import ConfigError, checked_value, validator_of
from embodichain.utils.names import unknown

if TYPE_CHECKING:
    from embodichain.lab.gym.task_env import TaskEnv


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
    """`call(*extra)` runs the term with its env and params."""

    def __init__(self, env: "TaskEnv", cfg: TermCfg | RewardCfg | EventCfg, uses: tuple[str, ...] = ()) -> None:
        """`uses` names the optional fields of a TermCfg that mean something where this term stands."""
        for option in ("noise", "scale", "time_out"):
            if isinstance(cfg, TermCfg) and option not in uses and getattr(cfg, option) != getattr(TermCfg(), option):
                raise ValueError(f"{option} has no meaning for this kind of term")
        func: Any = cfg.func
        known = []
        if isinstance(func, type):
            known = _parameter_names(func)
            func = func(*[env][: len(known)], **_typed(func, _among(cfg.params, known[1:])))
        parameters = inspect.signature(func).parameters.values()
        takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
        names = _parameter_names(func)[1:]
        for name in cfg.params:
            if not takes_any and name not in (valid := [*known[1:], *names]):
                raise ValueError(unknown("parameter", name, valid))
        params = _typed(func, cfg.params if takes_any else _among(cfg.params, names))
        self.call: Callable[..., Any] = functools.partial(func, env, **params)
        if getattr(func, "bind_once", None) is getattr(func, "__wrapped__", ...):
            self.check_arguments()
            self.call = func.bind_once(env, **params)
        if type(func).__call__ is Buffer.__call__:
            self.call = func
        self.stateful: Any = func if hasattr(func, "reset") else None
        """The object that holds the term's state, if it has any."""
        self._num_envs = env.num_envs

    def check_arguments(self, *extra: object) -> None:
        """Raise unless the term can be called with `extra` after the env."""
        try:
            inspect.signature(self.call).bind(*extra)
        except TypeError as error:
            raise ValueError(f"the term cannot be called: {error}") from None

    def checked_value(self, flat: bool) -> Tensor:
        """Run the term once, and raise unless it returns (B,) or, if it need not be `flat`, (B, ...)."""
        self.check_arguments()
        value = self.call()
        if not isinstance(value, Tensor) or (value.shape if flat else value.shape[:1]) != (self._num_envs,):
            got = tuple(value.shape) if isinstance(value, Tensor) else type(value).__name__
            raise ValueError(f"the term must return a tensor ({self._num_envs},{'' if flat else ' ...'}), got {got}")
        return value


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
