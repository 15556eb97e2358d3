"""Reading YAML and JSON configs, and laying them over defaults."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from embodichain.utils.config import ConfigError, fields_of, is_config
from embodichain.utils.names import unknown

ConfigSource = str | os.PathLike[str] | Mapping[str, Any]

_PATH_KEYS = ("fpath", "collision_fpaths", "texture")


class _Loader(yaml.SafeLoader):
    """Reads `5e-3` as a number, and refuses a repeated key instead of dropping its first value."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = []
        for key, _ in node.value:
            if key.value in seen:
                raise ValueError(f"line {key.start_mark.line + 1} repeats the key {key.value!r}")
            seen.append(key.value)
        return super().construct_mapping(node, deep)


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    keys = [key for key, _ in pairs]
    if repeated := [key for key in keys if keys.count(key) > 1]:
        raise ValueError(f"the key {repeated[0]!r} is repeated")
    return dict(pairs)


def read_config(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The contents of a YAML or JSON file, with the file paths in it resolved from its folder."""
    path = Path(path).expanduser()
    try:
        if path.suffix.lower() == ".json":
            data = json.loads(path.read_bytes(), object_pairs_hook=_without_repeats)
        else:
            data = yaml.load(path.read_bytes(), _Loader)
    except (yaml.YAMLError, ValueError) as error:
        raise ConfigError(f"{path}: {error}") from None
    if not isinstance(data, dict | None):
        raise ConfigError(f"{path}: expected keys and values at the top level, got {data!r:.60}")
    return _anchored(data or {}, path.absolute().parent)


def overlay(defaults: Any, source: ConfigSource) -> Any:
    """A copy of the config `defaults` with a file or a dict laid over it.

    Dicts merge, and None removes a dict's entry. Lists replace, except those in the class's
    `merged_by_uid`, which also take the form `{uid: changes}`.
    """
    if isinstance(source, Mapping):
        return _merged(defaults, source)
    changes = read_config(source)
    try:
        return _merged(defaults, changes)
    except ConfigError as error:
        raise ConfigError(f"{source}: {error}") from None


def _anchored(value: Any, folder: Path, key: object = None) -> Any:
    if isinstance(value, dict):
        return {name: _anchored(item, folder, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_anchored(item, folder, key) for item in value]
    return str(folder / Path(value).expanduser()) if key in _PATH_KEYS and isinstance(value, str) else value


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
    keyed = [name for name in getattr(base, "merged_by_uid", ()) if changes.get(name)]
    for name in keyed:
        fields[name], changes[name] = _by_uid(name, fields[name]), _by_uid(name, changes[name])
    merged = _merged_entries(fields, changes)
    return base.replace(**merged | {name: list(merged[name].values()) for name in keyed})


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
