"""Looking things up by name or pattern, with errors that say what would have worked."""

import difflib
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

from torch import Tensor

from embodichain.utils.tensors import checked_values

T = TypeVar("T")

Patterns = str | Sequence[str]

Names = str | list[str]
"""`Patterns`, as the type of a config's field or of a term's parameter."""


def unknown(kind: str, name: object, valid: Iterable[str]) -> str:
    """The message for a `name` that is not among the `valid` ones."""
    valid = list(valid)
    if not valid:
        return f"unknown {kind} {name!r}: there is none yet"
    nearest = difflib.get_close_matches(str(name), valid, n=5, cutoff=0)
    return f"unknown {kind} {name!r}; the nearest valid ones are {', '.join(map(repr, nearest))}"


def lookup(kind: str, name: str, table: Mapping[str, T]) -> T:
    """`table[name]`, or a ValueError that names the nearest keys."""
    if name not in table:
        raise ValueError(unknown(kind, name, table))
    return table[name]


def as_list(names: Patterns) -> list[str]:
    """One name or several, as a list."""
    return [names] if isinstance(names, str) else list(names)


def match(kind: str, patterns: Patterns, names: Sequence[str]) -> list[int]:
    """Indices of the names that regular expressions match in full: by pattern, then in the names' order.

    A pattern that is itself one of the names selects just that name. Every pattern must match.
    """
    found: list[int] = []
    for pattern in as_list(patterns):
        try:
            expression = re.compile(re.escape(pattern) if pattern in names else pattern)
        except re.error as error:
            raise ValueError(f"{kind} pattern {pattern!r} is not a regular expression: {error}") from None
        hits = [index for index, name in enumerate(names) if expression.fullmatch(name)]
        if not hits:
            raise ValueError(unknown(kind, pattern, names))
        found += hits
    return list(dict.fromkeys(found))


def by_name(kind: str, values: float | Mapping[str, float] | None, names: Sequence[str]) -> dict[str, float]:
    """Spread one value, or a value per pattern, over names. A later pattern wins."""
    if values is None:
        return {}
    if not isinstance(values, Mapping):
        return dict.fromkeys(names, values)
    return {names[i]: value for pattern, value in values.items() for i in match(kind, pattern, names)}


class NamedTable(dict[str, T]):
    """A dict whose missing keys raise the error of `lookup`. Its entries stay: a tensor is assigned in place."""

    def __init__(self, kind: str, entries: Mapping[str, T]) -> None:
        super().__init__(entries)
        self._kind = kind

    def __missing__(self, name: str) -> T:
        return lookup(self._kind, name, self)

    def __setitem__(self, name: str, value: Any) -> None:
        if name not in self:
            super().__setitem__(name, value)
        elif isinstance(entry := self[name], Tensor):
            entry.copy_(checked_values(name, value, tuple(entry.shape), entry))
        else:
            raise TypeError(f"the {self._kind} {name!r} cannot be replaced")
