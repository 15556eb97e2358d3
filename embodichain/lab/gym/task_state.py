"""What a task carries from step to step, for snapshots, and from episode to episode, for resumed training."""

from typing import TYPE_CHECKING, Any

import torch
from tensordict import TensorDictBase
from torch import Tensor

from embodichain.lab.gym.live_config import Path
from embodichain.lab.gym.managers.term import state_of
from embodichain.lab.sim import Terrain

if TYPE_CHECKING:
    from embodichain.lab.gym.task_env import TaskEnv


def holders_of_state(env: "TaskEnv") -> dict[str, Any]:
    """Every term that has a `reset`, every command and every action, by its place in the config."""
    holders = {term.path: term.func for term in env.all_terms() if term.has_state}
    holders |= {("commands", name): command for name, command in env.command_manager.terms.items()}
    holders |= {("actions", name): action for name, action in env.action_manager.terms.items()}
    return {_dotted(path): holder for path, holder in holders.items()}


def upgraded_snapshot(env: "TaskEnv", state: Any, live: dict[str, Any]) -> Any:
    """A snapshot of format version 1 with its "task" part in today's layout, which `live` has. Others pass as they are.

    Version 1 numbered the terms, kept nothing of commands and actions, and delayed controls in place of actions.
    """
    if not isinstance(state, TensorDictBase) or ("live", "task") not in state.keys(True):
        return state
    if state.get("format_version", torch.zeros(())).ne(1).any():
        return state
    state = state.reshape(-1).to(env.device).clone()
    task, size = state["live", "task"], state.numel()
    numbered = {int(key.partition("_")[0]): value for key, value in task.pop("terms", {}).items()}
    old_paths = [_dotted(term.path) for term in env.all_terms() if term.has_state and term.path[0] != "metrics"]
    old = {path: numbered.get(index, {}) for index, path in enumerate(old_paths)}
    for path, tensors in live["holders"].items():
        for name, values in tensors.items():
            blank = values.new_zeros(size, *values.shape[1:])
            task["holders", path, name] = old[path].get(name, blank) if path in old else blank
    if live["delay"] and ("delay", "history") in task.keys(True):
        controls, delays = task.pop(("delay", "history")), task["delay", "substeps"]
        earlier = task["last_action"][:, None].expand(-1, live["delay"]["queue"].shape[1] - 1, -1)
        task["delay", "queue"] = torch.cat([task["action"][:, None], earlier], 1)
        in_force = controls[torch.arange(size, device=env.device), delays // env.substeps]
        state["live", "world", "ctrl"][:, env.robot.control_columns()] = in_force.to(state["live", "world", "ctrl"])
    return state


def term_tensors(env: "TaskEnv") -> dict[str, dict[str, Tensor]]:
    """The live state (B, ...) of all the `holders_of_state`."""
    return {path: state_of(holder, env.num_envs) for path, holder in holders_of_state(env).items()}


def saved_attributes(env: "TaskEnv") -> dict[str, dict[str, Any]]:
    """Copies of the tensors and numbers that the terrains, the terms' objects and the commands hold."""
    return {
        path: {
            name: value.detach().to("cpu", copy=True) if isinstance(value, Tensor) else value
            for name, value in attributes.items()
            if isinstance(value, Tensor) or type(value) in (bool, int, float)
        }
        for path, attributes in _attributes(env).items()
    }


def load_attributes(env: "TaskEnv", saved: dict[str, dict[str, Any]], num_envs: int) -> None:
    """Write back the `saved_attributes` of `num_envs` envs. A larger batch takes their rows in turn."""
    rows = torch.arange(env.num_envs, device="cpu") % num_envs
    for path, attributes in _attributes(env).items():
        for name, value in saved.get(path, {}).items():
            live = attributes.get(name)
            if not isinstance(value, Tensor):
                attributes[name] = value
                continue
            if value.shape[:1] == (num_envs,) and not (isinstance(live, Tensor) and live.shape == value.shape):
                value = value[rows]
            if isinstance(live, Tensor) and live.shape == value.shape:
                if not torch.equal(live, value := value.to(live)):  # A constant may be a view that takes no writes.
                    live.detach().copy_(value)
            else:
                attributes[name] = value.to(env.device, copy=True)


def _attributes(env: "TaskEnv") -> dict[str, dict[str, Any]]:
    objects = {_dotted(term.path): term.func for term in env.all_terms() if isinstance(term.cfg.func, type)}
    tables = {path: vars(holder) for path, holder in (objects | holders_of_state(env)).items()}
    terrains = {uid: x for uid, x in env.sim.assets.items() if isinstance(x, Terrain)}
    return tables | {f"terrain.{uid}": {"levels": x.levels, "kinds": x.kinds} for uid, x in terrains.items()}


def _dotted(path: Path) -> str:
    return ".".join(path)
