"""Snapshots: everything that differs between envs, as a TensorDict with a row for each."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor

from embodichain.lab.sim.assets import Terrain
from embodichain.lab.sim.physics.world_state import mark_restored, restore_extras, world_extras, world_tensors
from embodichain.utils.tensors import Ids, listed_ids

if TYPE_CHECKING:
    from embodichain.lab.sim.manager import SimulationManager

FORMAT_VERSION = 1

Tree = Mapping[str, Any]
"""Dicts within dicts, whose leaves are tensors (B, ...)."""


def take_snapshot(sim: "SimulationManager", env_ids: Ids, more: Tree) -> TensorDict:
    """A copy of some envs' rows. `more` has the live tensors of whoever owns the simulation."""
    envs, world, looks = listed_ids(env_ids, sim.num_envs, sim.device), sim.world, sim.appearance
    extras = {"world": world_extras(world), "paints": looks.paints, "lights": looks.lights}
    extras["data"] = {uid: sensor.kept_data() for uid, sensor in sim.sensors.items()}
    version = torch.full((sim.num_envs,), FORMAT_VERSION, device=sim.device)
    tree = TensorDict({"format_version": version, "live": _live(sim) | dict(more), "extras": extras}, [sim.num_envs])
    return tree.apply(lambda values: values[envs.to(values.device)], batch_size=[len(envs)], filter_empty=False)


def restore_snapshot(sim: "SimulationManager", state: TensorDictBase, env_ids: Ids, more: Tree) -> None:
    """Write `state` into some envs. It has a row for each of them, one row for all, or a row for every env."""
    envs, world, looks = listed_ids(env_ids, sim.num_envs, sim.device), sim.world, sim.appearance
    if not isinstance(state, TensorDictBase) or "format_version" not in state or state.ndim > 1:
        raise ValueError("expected a snapshot from get_state, or some of its rows")
    if (state["format_version"] != FORMAT_VERSION).any():
        raise ValueError(
            f"this release reads snapshots of format version {FORMAT_VERSION}, not {state['format_version'].max()}"
        )
    if state.numel() == 1:
        state = state.reshape(1).expand(len(envs))
    elif len(state) == sim.num_envs != len(envs):
        state = state.apply(lambda values: values[envs.to(values.device)], batch_size=[len(envs)], filter_empty=False)
    elif len(state) != len(envs):
        raise ValueError(f"the snapshot has {len(state)} rows, for {len(envs)} of {sim.num_envs} envs")
    saved = _leaves(state["live"])
    _check_fit({key: x for key, x in saved.items() if more or key[0] != "task"}, _leaves(_live(sim) | dict(more)))
    if not len(envs):
        return

    extras = state["extras"].to(sim.device)
    restore_extras(world, dict(extras["world"].items()), envs)  # First, since it may replace the backend.
    for key, live in _leaves(_live(sim) | dict(more)).items():
        live[envs.to(live.device)] = saved[key].to(live)
    mark_restored(world, envs)
    looks.make_room(extras["paints"].shape[1])
    looks.paints[envs] = torch.nn.functional.pad(
        extras["paints"], (0, 0, 0, looks.paints.shape[1] - extras["paints"].shape[1])
    )
    lights = dict(extras.get("lights", {}).items())
    for name in lights.keys() | looks.lights.keys():
        looks.change_of(name)[envs] = lights.get(name, 0.0)
    for uid, sensor in sim.sensors.items():
        sensor.restored(extras.get(("data", uid), {}), envs)


def _live(sim: "SimulationManager") -> dict[str, Any]:
    terrains = {uid: {"levels": x.levels, "kinds": x.kinds} for uid, x in sim.assets.items() if isinstance(x, Terrain)}
    sensors = {
        uid: x.state_tensors() | ({"flaws": x.flaws.state_tensors()} if x.flaws else {})
        for uid, x in sim.sensors.items()
    }
    return {"world": world_tensors(sim.world), "terrain": terrains, "sensor": sensors}


def _leaves(tree: Any) -> dict[tuple[str, ...], Tensor]:
    leaves: dict[tuple[str, ...], Tensor] = {}
    for key, value in tree.items():
        leaves |= (
            {(key,): value} if isinstance(value, Tensor) else {(key, *rest): x for rest, x in _leaves(value).items()}
        )
    return {key: values for key, values in leaves.items() if values.shape[1:].numel()}


def _check_fit(saved: dict[tuple[str, ...], Tensor], live: dict[tuple[str, ...], Tensor]) -> None:
    for key in live | saved:
        there, here = (tuple(own[key].shape[1:]) if key in own else "absent" for own in (saved, live))
        if there != here:
            raise ValueError(
                f"the snapshot is of another scene or task: {'.'.join(key)} is {there} in it, and {here} here"
            )
