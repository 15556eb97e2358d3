"""Noticing what has changed in a config that is in use."""

import operator
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np
from torch import Tensor

from embodichain.utils.config import ConfigError, is_config

Path = tuple[Any, ...]
"""The field names, dict keys and list indices that lead to a value."""

_UNREAD = ("task", "train")  # No env reads these.
_END, _ABSENT = object(), object()


def cannot_change(path: Path, reason: str = "the env was built with it") -> ConfigError:
    """The error for a change of `env.cfg` that could have no effect."""
    return ConfigError(f"this cannot change in a running env, as {reason}. Put it back, or make a new env.", *path)


def value_at(cfg: Any, path: Path) -> Any:
    """What a path leads to."""
    for key in path:
        cfg = cfg[key] if isinstance(cfg, dict | list) else getattr(cfg, key)
    return cfg


def set_value_at(cfg: Any, path: Path, value: Any) -> None:
    """Assign to the place that a path leads to."""
    parent = value_at(cfg, path[:-1])
    (operator.setitem if isinstance(parent, dict | list) else setattr)(parent, path[-1], value)


class ConfigWatch:
    """Compares a config with what it last was. Finding that nothing has changed takes a few microseconds."""

    def __init__(self, cfg: Any) -> None:
        self._cfg: Any
        self._contents: list[Iterable[Any]]
        self._objects: list[Any]
        self._accepted, contents = _walk(cfg)
        self._first = dict(self._accepted)
        self._remember(cfg, contents)

    def changes(self, cfg: Any) -> Iterator[Path]:
        """The path of each change, outermost first. If the caller raises at one, it comes up again the next time."""
        if cfg is self._cfg and all(map(operator.is_, chain.from_iterable(self._contents), self._objects)):
            return
        self._cfg = None
        values, contents = _walk(cfg)
        for path in _differences(self._accepted, values):
            yield path
            self._accepted[path] = values.get(path, _ABSENT)
        self._remember(cfg, contents)

    def changed_values(self, cfg: Any) -> list[tuple[Path, Any]]:
        """The paths and values of the numbers, texts, flags and tuples of them that differ from the first."""

        def is_plain(value: Any) -> bool:
            return all(map(is_plain, value)) if type(value) is tuple else type(value) in _PLAIN

        values = _walk(cfg)[0]
        changed = [(path, values.get(path, _ABSENT)) for path in _differences(self._first, values)]
        return [(path, value) for path, value in changed if is_plain(value)]

    def _remember(self, cfg: Any, contents: list[Iterable[Any]]) -> None:
        self._cfg, self._contents = cfg, [*contents, [_END]]
        self._objects = list(chain.from_iterable(self._contents))


_PLAIN = (bool, int, float, str, type(None))


def _walk(cfg: Any) -> tuple[dict[Path, Any], list[Iterable[Any]]]:
    """Every value in a config by its path, and live views of all that its containers hold.

    A container's own value is its class, or the list of its keys.
    """
    values: dict[Path, Any] = {}
    contents: list[Iterable[Any]] = []

    def visit(value: Any, path: Path) -> None:
        items: Iterable[tuple[Any, Any]] = ()
        if type(value) in _PLAIN:
            values[path] = value
        elif isinstance(value, dict):
            values[path], items = list(value), value.items()
            contents.extend([value.keys(), value.values()])
        elif isinstance(value, list):
            values[path], items = list(range(len(value))), enumerate(value)
            contents.append(value)
        elif is_config(value):
            values[path], items = type(value), vars(value).items()
            contents.append(vars(value).values())
        else:
            values[path] = value
        for key, item in items:
            if path or key not in _UNREAD:
                visit(item, (*path, key))

    visit(cfg, ())
    return values, contents


def _differences(old: dict[Path, Any], new: dict[Path, Any]) -> list[Path]:
    def differ(before: Any, after: Any) -> bool:
        if before is after:
            return False
        if type(before) is not type(after) or isinstance(before, Tensor):
            return True
        return not np.array_equal(before, after) if isinstance(before, np.ndarray) else bool(before != after)

    return sorted((path for path in new | old if differ(old.get(path, _ABSENT), new.get(path, _ABSENT))), key=len)
