"""Snapshots: everything that differs between envs, as a TensorDict with a row for each."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor

from embodichain.lab.sim.assets import Terrain
from embodichain.lab.sim.physics.world_state import mark_restored, restore_extras, world_extras, world_tensors
from embodichain.lab.sim.scene.fingerprint import differences, fingerprint
from embodichain.lab.sim.sensors.contact.history import upgraded_histories
from embodichain.utils.tensors import Ids, listed_ids, upload

if TYPE_CHECKING:
    from embodichain.lab.sim.manager import SimulationManager

FORMAT_VERSION = 2
"""Version 1 differs only in having no "scene", the fingerprint by which a snapshot of another scene is refused."""

Tree = Mapping[str, Any]
"""Dicts within dicts, whose leaves are tensors (B, ...)."""
_NOISE_MODEL = "flaws"  # The key that every format version has.


def take_snapshot(sim: "SimulationManager", env_ids: Ids, more: Tree, substeps: int = 0) -> TensorDict:
    """A copy of some envs' rows. A task passes its own live tensors as `more`, and its `substeps`."""
    envs, world = listed_ids(env_ids, sim.num_envs, sim.device), sim.world
    data = {uid: sensor.kept_data() for uid, sensor in sim.sensors.items()}
    scene = upload(np.r_[substeps, fingerprint(world.scene)], sim.device)
    tree = {
        "format_version": torch.full((sim.num_envs,), FORMAT_VERSION, device=sim.device),
        "scene": scene.expand(sim.num_envs, -1),
        "live": _live(sim) | dict(more),
        "extras": {"world": world_extras(world), **sim.appearance.saved_tensors(), "data": data},
    }
    return _rows(TensorDict(tree, [sim.num_envs]), envs)


def restore_snapshot(
    sim: "SimulationManager", state: TensorDictBase, env_ids: Ids, more: Tree, substeps: int = 0
) -> None:
    """Write `state` into some envs. It has a row for each of them, one row for all, or a row for every env."""
    envs, world = listed_ids(env_ids, sim.num_envs, sim.device), sim.world
    if not isinstance(state, TensorDictBase) or "format_version" not in state or state.ndim > 1:
        raise ValueError("expected a snapshot from get_state, or some of its rows")
    if unknown := set(state["format_version"].unique().tolist()) - {1, FORMAT_VERSION}:
        raise ValueError(f"this release reads snapshots of format versions 1 and {FORMAT_VERSION}, not {max(unknown)}")
    if state.numel() == 1:
        state = state.reshape(1).expand(len(envs))
    elif len(state) == sim.num_envs != len(envs):
        state = _rows(state, envs)
    elif len(state) != len(envs):
        raise ValueError(f"the snapshot has {len(state)} rows, for {len(envs)} of {sim.num_envs} envs")
    saved = upgraded_histories(_leaves(state["live"]))
    _check_fit({key: x for key, x in saved.items() if more or key[0] != "task"}, _leaves(_live(sim) | dict(more)))
    if "scene" in state:
        _check_scene(state["scene"].numpy(force=True), sim, substeps)
    if not len(envs):
        return

    extras = state["extras"].to(sim.device)
    restore_extras(world, dict(extras["world"].items()), envs)  # First, since it may replace the backend.
    for key, live in _leaves(_live(sim) | dict(more)).items():
        live[envs.to(live.device)] = saved[key].to(live)
    mark_restored(world, envs)
    sim.appearance.restore(extras, envs)
    for uid, sensor in sim.sensors.items():
        sensor.restored(extras.get(("data", uid), {}), envs)


def _rows(tree: TensorDictBase, envs: Tensor) -> TensorDict:
    return tree.apply(lambda values: values[envs.to(values.device)], batch_size=[len(envs)], filter_empty=False)


def _live(sim: "SimulationManager") -> dict[str, Any]:
    terrains = {uid: {"levels": x.levels, "kinds": x.kinds} for uid, x in sim.assets.items() if isinstance(x, Terrain)}
    sensors = {
        uid: x.state_tensors() | ({_NOISE_MODEL: x.noise_model.state_tensors()} if x.noise_model else {})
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


def _check_scene(saved: np.ndarray, sim: "SimulationManager", substeps: int) -> None:
    found = differences(saved[:, 1:], sim.world.scene)
    if substeps and (others := set(saved[:, 0]) - {0, substeps}):
        found.append(f"control step (substeps is {max(others):.0f} in it, and {substeps} here)")
    if found:
        raise ValueError(f"the snapshot is of another scene or task, which differs in its {'; its '.join(found)}")
