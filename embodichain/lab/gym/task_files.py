"""A task's config from its id, its files and overrides, and back into a file that stands alone."""

import importlib
import pkgutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym

from embodichain.lab.gym.cfg import TaskCfg
from embodichain.registry import registered_ids
from embodichain.utils.config import ConfigError
from embodichain.utils.config_files import ConfigSource, errors_of, overlay, portable_path, read_config
from embodichain.utils.names import unknown

FORMAT_VERSION = 2
"""Of a resolved config, which replaces a task's defaults instead of being laid over them."""

CONFIG_SUFFIXES = (".yaml", ".yml", ".json")

_FROM_TASK = "<from the task>"  # Stands for what a file cannot hold, such as a lambda.

Task = Callable[[], TaskCfg] | str


def load_task(id_or_file: str | None, *changes: ConfigSource) -> TaskCfg:
    """A registered task, or the one in a file, with `changes` laid over it in turn.

    A file is laid over the task that its key `task` names. Without that key it is a whole task.
    None is an empty one.
    """
    if id_or_file is None:
        return configured(TaskCfg, *changes)
    if Path(id_or_file).suffix.lower() not in CONFIG_SUFFIXES:
        return configured(_task_of(id_or_file), *changes).replace(task=id_or_file)
    with errors_of(id_or_file):
        base = read_config(id_or_file).get("task")
        task = TaskCfg if base is None else _task_of(str(base))
    return configured(task, id_or_file, *changes)


def configured(task: Task, *changes: ConfigSource) -> TaskCfg:
    """The config that a task's function returns, with files or dicts laid over it in turn."""
    cfg = _function_of(task)()
    for source in changes:
        with errors_of(source):
            data = dict(source if isinstance(source, Mapping) else read_config(source))
            if data.get("task") is not None and _function_of(_task_of(str(data["task"]))) is not _function_of(task):
                raise ConfigError(f"this config is for {data['task']}, which is another task", "task")
            cfg = from_resolved(data) if "format_version" in data else overlay(cfg, data)
    return cfg


def to_resolved(cfg: TaskCfg) -> dict[str, Any]:
    """Plain data that gives `cfg` back whatever the defaults are then, and wherever this package is."""

    def plain(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: plain(item) for key, item in value.items()}
        if isinstance(value, list):
            return [plain(item) for item in value]
        if type(value) is str:
            return portable_path(value)
        return value if value is None or type(value) in (bool, int, float) else _FROM_TASK

    return {"format_version": FORMAT_VERSION, **plain(cfg.to_dict())}


def from_resolved(data: Mapping[str, Any]) -> TaskCfg:
    """The inverse of `to_resolved`, for data whose paths `read_config` has resolved."""
    if (version := data.get("format_version")) not in (1, FORMAT_VERSION):
        raise ConfigError(f"this release reads versions 1 and {FORMAT_VERSION}, not {version!r}", "format_version")

    def filled(value: Any, *path: Any) -> Any:
        if isinstance(value, dict):
            return {key: filled(item, *path, key) for key, item in value.items()}
        if isinstance(value, list):
            return [filled(item, *path, index) for index, item in enumerate(value)]
        if value != _FROM_TASK:
            return value
        own: Any = load_task(str(data["task"])).to_dict()
        try:
            for key in path:
                own = own[key]
        except LookupError:
            raise ConfigError(f"the task {data['task']} no longer has this value", *path) from None
        return own

    if ":" in str(data.get("task")):
        _task_of(data["task"])  # Its module may define classes of sensors, actions and commands.
    own = filled({key: value for key, value in data.items() if key != "format_version"})
    if version == 1:
        TaskCfg.from_dict(own)  # So that a mistake in it gets its usual message.
        _upgrade(own)
    if isinstance(own.get("terrain"), dict):
        own["terrain"].setdefault("as_height_field", True)  # What a config from before that setting was run on.
    return TaskCfg.from_dict(own)


def _upgrade(data: dict[str, Any]) -> None:
    """Give the settings that version 1 lacks the values under which its runs behave as they did."""

    def pin(section: Any, **values: Any) -> None:
        if isinstance(section, dict):
            section.update(values | section)

    pin(data.setdefault("sim", {}), contact_preset="fast")
    pin(data.setdefault("train", {}), mirror=False, averaging=0.0, bfloat16=False)
    pin(data["train"].setdefault("ppo", {}), use_clipped_value_loss=True, critic_learning_rate=None)
    for robot in filter(None, [data.get("robot"), *data.get("articulation", [])]):
        pin(robot, gltf_up="z", mesh_collision="hull")
        pin(robot.get("joint_drive_props"), max_velocity=0)
    for shape in (entry.get("shape", {}) for entry in data.get("rigid_object", [])):
        if shape.get("shape_type") == "Mesh":
            pin(shape, gltf_up="z", collision="hull")
    for action in data.get("actions", {}).values():
        if action.get("action_type") == "EndEffectorDeltaAction":
            pin(action, relative_to="measured")
    for term in (term for group in data.get("observations", {}).values() for term in group.get("terms", {}).values()):
        if str(term.get("func")).endswith("terms.terrain:height_scan"):
            pin(term.setdefault("params", {}), offset=0.0)


def _function_of(task: Task) -> Callable[[], TaskCfg]:
    return pkgutil.resolve_name(task) if isinstance(task, str) else task


def _task_of(env_id: str) -> Task:
    """As in Gymnasium, "package.module:id" first imports the module that registers the id."""
    module, _, name = env_id.rpartition(":")
    try:
        if module:
            importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ConfigError(f"the task {env_id!r} cannot be imported: {error}") from None
    if name not in registered_ids():
        raise ConfigError(unknown("task", name, registered_ids()))
    return gym.spec(name).kwargs["task"]
