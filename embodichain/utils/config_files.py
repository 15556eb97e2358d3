"""Reading YAML and JSON configs, and laying them over defaults."""

import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from importlib import resources
from pathlib import Path
from typing import Any

from embodichain.utils.config import ConfigError, fields_of, is_config
from embodichain.utils.names import unknown
from embodichain.utils.yaml_text import NOTHING, read_yaml

ConfigSource = str | os.PathLike[str] | Mapping[str, Any]

MENAGERIE = "menagerie:"
"""Starts the name of a robot in MuJoCo Menagerie, in place of a path."""

_PATH_KEYS = ("fpath", "collision_fpaths", "texture", "texture_folder", "camera_info", "init_from", "teacher")
_OURS = "embodichain:"  # Starts a path inside this package's configs.


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if repeated := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
        raise ValueError(f"the key {repeated[0]!r} is repeated")
    return dict(pairs)


@contextmanager
def errors_of(source: ConfigSource) -> Iterator[None]:
    """Make a ConfigError in the block name the file that it is about, once."""
    try:
        yield
    except ConfigError as error:
        if isinstance(source, Mapping) or str(error).startswith(f"{source}: "):
            raise
        raise ConfigError(f"{source}: {error}") from None


def read_config(source: str | os.PathLike[str]) -> dict[str, Any]:
    """The contents of a YAML or JSON file, with the file paths in it resolved from its folder."""
    path = Path(anchored(os.fspath(source), Path(), "fpath"))
    try:
        if path.suffix.lower() == ".json":
            data = json.loads(path.read_bytes(), object_pairs_hook=_without_repeats)
        else:
            data = read_yaml(path.read_bytes())
        if data is not NOTHING and not isinstance(data, dict | None):
            raise ValueError(f"expected keys and values at the top level, got {data!r:.60}")
        return anchored(data, path.absolute().parent) if isinstance(data, dict) else {}
    except ValueError as error:
        raise ConfigError(f"{source}: {error}") from None
    except RecursionError:
        raise ConfigError(f"{source}: it is nested too deeply") from None


def read_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """A command line's "a.b=value" words as nested dicts. Values are YAML, and paths start at the working folder."""
    values = {}
    for word in assignments:
        key, equals, text = word.partition("=")
        if not (key and equals and text):
            raise ConfigError(f"expected KEY=VALUE, such as rewards.tilt.weight=-1; got {word!r}")
        try:
            values[key] = text if key.endswith(".fpath") else read_yaml(text, "params" in key.split("."))
        except ValueError as error:
            raise ConfigError(f"{text!r:.80} is not YAML: {error}", key) from None
        if values[key] is NOTHING:
            raise ConfigError(f"{text!r} gives no value; write null to remove one, and put a # in quotes", key)
    return anchored(nested(values), Path.cwd())


def nested(values: Mapping[str, Any]) -> dict[str, Any]:
    """Values under dotted keys, as dicts within dicts."""
    tree: dict[str, Any] = {}
    for dotted, value in values.items():
        *parents, leaf = dotted.split(".")
        branch = tree
        for parent in parents:
            if not isinstance(branch := branch.setdefault(parent, {}), dict):
                raise ConfigError(f"{parent} is also given a value of its own", dotted)
        if leaf in branch:
            raise ConfigError("a key inside it is also given a value", dotted)
        branch[leaf] = value
    return tree


def flattened(data: Mapping[str, Any]) -> dict[str, Any]:
    """The inverse of `nested`."""
    leaves: dict[str, Any] = {}
    for key, value in data.items():
        inner = flattened(value) if isinstance(value, Mapping) else None
        leaves |= {key: value} if inner is None else {f"{key}.{rest}": leaf for rest, leaf in inner.items()}
    return leaves


def overlay(defaults: Any, source: ConfigSource) -> Any:
    """A copy of the config `defaults` with a file or a dict laid over it.

    Dicts merge, and None removes a dict's entry. Lists replace, except those in the class's
    `merged_by_uid`. Those in its `keyed_by_uid` also take the form `{uid: changes}`, which merges.
    A class that must know what was given defines `after_overlay(changes)`.
    """
    with errors_of(source):
        return _merged(defaults, source if isinstance(source, Mapping) else read_config(source))


def anchored(value: Any, folder: Path, key: object = None) -> Any:
    """Plain data with each relative file path in it started at `folder`."""
    if isinstance(value, dict):
        return {name: anchored(item, folder, name) for name, item in value.items()}
    if isinstance(value, list):
        return [anchored(item, folder, key) for item in value]
    if key not in _PATH_KEYS or not isinstance(value, str) or value.startswith(MENAGERIE):
        return value
    if value.startswith(_OURS):
        return _our_folder() + value.removeprefix(_OURS)
    return str(folder / Path(value).expanduser())


def portable_path(path: str) -> str:
    """`path` as a config can name it on any machine, if it is one of this package's files."""
    ours = _our_folder()
    return _OURS + Path(path.removeprefix(ours)).as_posix() if path.startswith(ours) else path


def _our_folder() -> str:
    return f"{resources.files('embodichain.configs')}{os.sep}"


def _merged(base: Any, changes: Any) -> Any:
    if not isinstance(changes, Mapping):
        return changes
    if isinstance(base, dict):
        if absent := [key for key, change in changes.items() if change is None and key not in base]:
            raise ConfigError("cannot remove " + unknown("entry", absent[0], base))
        for key, change in changes.items():
            if key not in base and isinstance(change, Mapping):
                _check_new_entry(key, change, base)
        merged = base | _merged_entries(base, changes)
        return {key: value for key, value in merged.items() if changes.get(key, ...) is not None}
    if not is_config(base) or changes.get(base.type_key, base.type_name()) != base.type_name():
        return changes
    fields = fields_of(base)
    changes = {str(key): value for key, value in changes.items() if key != base.type_key}
    keyed = [
        name
        for name, change in changes.items()
        if change and name in getattr(base, "merged_by_uid" if isinstance(change, list | tuple) else "keyed_by_uid", ())
    ]
    for name in keyed:
        fields[name], changes[name] = _by_uid(name, fields[name]), _by_uid(name, changes[name])
    merged = _merged_entries(fields, changes)
    config = base.replace(**merged | {name: list(merged[name].values()) for name in keyed})
    if hasattr(config, "after_overlay"):
        config.after_overlay(changes)
    return config


def _check_new_entry(key: str, entry: Mapping[str, Any], siblings: Mapping[str, Any]) -> None:
    """An entry that does not say what it is may be an old one under a mistyped name."""
    for sibling in siblings.values():
        needed = "func" if hasattr(sibling, "func") else getattr(sibling, "type_key", None)
        if needed is not None and needed not in entry:
            raise ConfigError(f"a new entry needs its {needed}; if it is not new: " + unknown("entry", key, siblings))


def _merged_entries(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = {}
    for key, change in changes.items():
        try:
            is_params = key == "params" and isinstance(change, Mapping)  # There None is a value like any other.
            merged[key] = {**base.get(key, {}), **change} if is_params else _merged(base.get(key), change)
        except ConfigError as error:
            raise ConfigError(error.problem, key, *error.path) from None
    return merged


def _by_uid(name: str, entries: Any) -> dict[Any, Any]:
    if isinstance(entries, Mapping):
        return {uid: {"uid": uid, **item} if isinstance(item, Mapping) else item for uid, item in entries.items()}
    if not isinstance(entries, list):
        raise ConfigError(f"expected a list, got {entries!r}", name)
    uids = [item.get("uid") if isinstance(item, Mapping) else getattr(item, "uid", None) for item in entries]
    if None in uids or len(set(uids)) < len(uids):
        raise ConfigError(f"entries merge by uid, so each needs its own; got {uids}", name)
    return dict(zip(uids, entries, strict=True))
