"""`@configclass`: dataclasses whose fields pydantic validates, on creation and on assignment."""

import dataclasses
import functools
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from types import GenericAlias
from typing import Any, ClassVar, Self, TypeVar, dataclass_transform, get_origin, get_type_hints, overload

import numpy as np
from mujoco import MjSpec
from pydantic import ConfigDict, TypeAdapter, ValidationError
from pydantic_core import core_schema

from embodichain.utils.names import unknown

T = TypeVar("T")

MISSING: Any = dataclasses.MISSING
"""The default of a field that must be given before its config is used."""


class ConfigError(ValueError):
    """A bad key or value, with the path that leads to it."""

    def __init__(self, problem: str, *path: object) -> None:
        super().__init__(f"{'.'.join(map(str, path))}: {problem}" if path else problem)
        self.problem, self.path = problem, path


class Config:
    """The methods of every config. `@configclass` adds them to a class that does not derive from this."""

    type_key: ClassVar[str | None] = None
    """In a family of configs, the dict key that names the class, such as "sensor_type"."""

    @classmethod
    def type_name(cls) -> str:
        """This class's value for `type_key`."""
        return cls.__name__.removesuffix("Cfg")

    @classmethod
    def family(cls) -> dict[str, type[Self]]:
        """The classes that `from_dict` can pick, by `type_name`."""
        members = {cls.type_name(): cls}
        for subclass in cls.__subclasses__():
            members |= subclass.family()
        return {name: member for name, member in members.items() if "type_key" not in vars(member)}

    @classmethod
    def from_dict(cls, init_dict: Mapping[str, Any]) -> Self:
        """Build a config from nested dicts, as `to_dict` or a YAML file gives them."""
        values = {str(key): value for key, value in init_dict.items()}
        if cls.type_key is None:
            return cls(**values)
        family = cls.family()
        name = values.pop(cls.type_key, None)
        if name is None and "type_key" in vars(cls):
            raise ConfigError(f"{cls.type_key} is needed: one of {', '.join(family)}")
        if name is not None and str(name) not in family:
            raise ConfigError(unknown(cls.type_key, name, family))
        return family.get(name, cls)(**values)

    def to_dict(self) -> dict[str, Any]:
        """Nested plain data that `from_dict` turns back into this config. Missing fields are left out."""
        tag = {self.type_key: self.type_name()} if self.type_key else {}
        return tag | {name: _plain(value) for name, value in fields_of(self).items() if value is not MISSING}

    def replace(self, **kwargs: Any) -> Self:
        """An independent copy with some fields changed."""
        return type(self)(**{**_copied(fields_of(self)), **kwargs})

    def copy(self, **kwargs: Any) -> Self:
        """The same as `replace`."""
        return self.replace(**kwargs)

    def validate(self, prefix: str = "") -> list[str]:
        """The paths of the fields that are still MISSING. Without a `prefix`, any is a TypeError."""
        missing = list(_missing(self, prefix))
        if missing and not prefix:
            raise TypeError(f"{type(self).__name__} needs a value for: {', '.join(missing)}")
        return missing

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> core_schema.CoreSchema:
        def convert(value: Any) -> Any:
            if not isinstance(value, cls | Mapping):
                raise ConfigError(f"expected a {cls.__name__} or a dict, got {value!r}")
            return cls.from_dict(value) if isinstance(value, Mapping) else value

        return core_schema.no_info_plain_validator_function(convert)


@overload
def configclass(cls: type[T], /) -> type[T]: ...
@overload
def configclass(**options: bool) -> Callable[[type[T]], type[T]]: ...
@dataclass_transform()
def configclass(cls: Any = None, /, **options: bool) -> Any:
    """Make a validated dataclass. Defaults may be mutable or MISSING; `options` go to `dataclass`."""
    if cls is None:
        return lambda cls: configclass(cls, **options)
    for name, annotation in inspect.get_annotations(cls).items():
        default = vars(cls).get(name, MISSING)
        is_shared = get_origin(annotation) is ClassVar or str(annotation).startswith("ClassVar")
        if not is_shared and not isinstance(default, dataclasses.Field):
            setattr(cls, name, dataclasses.field(default_factory=functools.partial(_copied, default)))
    cls = dataclasses.dataclass(cls, **options)
    for name, member in vars(Config).items():
        if not hasattr(cls, name):
            setattr(cls, name, member)
    assign_fields = cls.__init__
    positional = [field.name for field in dataclasses.fields(cls) if not field.kw_only]

    @functools.wraps(assign_fields)
    def __init__(self: Any, /, *args: Any, **kwargs: Any) -> None:
        checked = [_checked(cls, name, value) for name, value in zip(positional, args, strict=False)]
        keywords = {name: _checked(cls, name, value) for name, value in kwargs.items()}
        assign_fields(self, *checked, *args[len(checked) :], **keywords)

    cls.__init__ = __init__
    if not options.get("frozen"):
        cls.__setattr__ = _checked_setattr
    return cls


def is_config(value: object) -> bool:
    """Whether `value` is an instance of a `@configclass`."""
    return dataclasses.is_dataclass(value) and not isinstance(value, type) and hasattr(value, "from_dict")


def fields_of(config: Any) -> dict[str, Any]:
    """A config's values by field name, not copied."""
    return {field.name: getattr(config, field.name) for field in dataclasses.fields(config)}


def _checked_setattr(self: Any, name: str, value: Any) -> None:
    object.__setattr__(self, name, value if name.startswith("_") else _checked(type(self), name, value))


def validator_of(hint: Any) -> TypeAdapter[Any]:
    """What `checked_value` needs to check a value against a type."""
    settings = ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False, coerce_numbers_to_str=True)
    # Inside a tuple, as pydantic takes no settings for a type that is itself a dataclass.
    wrapped: Any = GenericAlias(tuple, hint)
    return TypeAdapter(wrapped, config=settings)


@functools.cache
def _validators(cls: Any) -> dict[str, TypeAdapter[Any]]:
    hints = get_type_hints(cls, include_extras=True)
    return {field.name: validator_of(hints[field.name]) for field in dataclasses.fields(cls)}


def _checked(cls: Any, name: str, value: Any) -> Any:
    validators = _validators(cls)
    if name not in validators:
        raise ConfigError(unknown(f"{cls.__name__} key", name, validators))
    return value if value is MISSING else checked_value(name, value, validators[name])


def checked_value(name: str, value: Any, validator: TypeAdapter[Any]) -> Any:
    """`value` converted to the validator's type, or a ConfigError whose path starts at `name`."""
    try:
        checked = validator.validate_python((value,))[0]
    except ValidationError as error:
        # Of a union's complaints, the most telling is one that got past the check of the type.
        detail = min(error.errors(), key=lambda detail: (_is_of_another_type(detail), -len(detail["loc"])))
        path = [part for part in detail["loc"][1:] if "[" not in str(part) and "float" not in str(part)]
        cause = detail.get("ctx", {}).get("error")
        if isinstance(cause, ConfigError):
            raise ConfigError(cause.problem, name, *path, *cause.path) from None
        raise ConfigError(f"{detail['msg']}, got {detail['input']!r}", name, *path) from None
    _refuse_booleans_as_numbers(value, checked, name)
    return checked


def _is_of_another_type(detail: Any) -> bool:
    return detail["type"].endswith("_type") or "or a dict, got" in detail["msg"]


def _refuse_booleans_as_numbers(given: Any, checked: Any, *path: object) -> None:
    """pydantic would take `weight: false` for 0, and `substeps: true` for 1."""
    if isinstance(given, bool | np.bool_) and type(checked) in (int, float):
        raise ConfigError(f"expected a number, got {given}", *path)
    if isinstance(given, Mapping) and isinstance(checked, dict):
        for (key, item), own in zip(given.items(), checked.values(), strict=False):
            _refuse_booleans_as_numbers(item, own, *path, key)
    elif isinstance(given, list | tuple) and isinstance(checked, list | tuple):
        for index, (item, own) in enumerate(zip(given, checked, strict=False)):
            _refuse_booleans_as_numbers(item, own, *path, index)


def _copied(value: Any) -> Any:
    # Copying a bound method would copy its owner. A spec is copied by whoever loads it.
    if value is MISSING or callable(value) or isinstance(value, MjSpec):
        return value
    if is_config(value):
        return value.replace()
    if isinstance(value, dict):
        return {key: _copied(item) for key, item in value.items()}
    return [_copied(item) for item in value] if isinstance(value, list) else deepcopy(value)


def _plain(value: Any) -> Any:
    if is_config(value):
        return value.to_dict()
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, np.ndarray):
        return value.tolist()
    module, name = getattr(value, "__module__", ""), getattr(value, "__qualname__", "")
    is_importable = callable(value) and getattr(sys.modules.get(module), name, None) is value
    return f"{module}:{name}" if is_importable else value


def _missing(value: Any, path: str) -> Iterator[str]:
    if value is MISSING:
        yield path
    elif is_config(value):
        yield from _missing(fields_of(value), path)
    elif isinstance(value, Mapping | list):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _missing(item, f"{path}.{key}" if path else str(key))
