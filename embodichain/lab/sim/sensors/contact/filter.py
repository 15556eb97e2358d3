"""Which actors a contact sensor watches, and whether a history could ever see a contact through it."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from embodichain.lab.sim.assets import Articulation
from embodichain.lab.sim.physics import World
from embodichain.lab.sim.scene.actors import with_named_geoms
from embodichain.lab.sim.sensors.contact.actors import (
    FIRST_GEOM_ID,
    UNKNOWN_ID,
    describe,
    find_actors,
    link_actor,
    split_ids,
)
from embodichain.lab.sim.sensors.contact.cfg import ContactSensorCfg
from embodichain.lab.sim.sensors.contact.history import ContactHistory

if TYPE_CHECKING:
    from embodichain.lab.sim.manager import SimulationManager


def watched_actors(sim: "SimulationManager", cfg: ContactSensorCfg) -> list[int]:
    """The actors that a config lists, each once."""
    actors = []
    for uid in cfg.rigid_uid_list:
        if isinstance(sim.assets.get(uid), Articulation):
            raise ValueError(f"{uid!r} is an articulation: list it in articulation_cfg_list")
        actors += find_actors(sim, uid, None)
    for links in cfg.articulation_cfg_list:
        actors += find_actors(sim, links.articulation_uid, links.link_name_list or ".*")
    actors = list(dict.fromkeys(actors))
    if not actors:
        raise ValueError(f"sensor {cfg.uid!r} watches nothing: fill rigid_uid_list or articulation_cfg_list")
    if cfg.filter_need_both_actor and len(actors) == 1:
        raise ValueError(
            f"sensor {cfg.uid!r} could never report a contact: filter_need_both_actor=True needs two actors"
        )
    return actors


def geoms_among(world: World, *ids: Tensor | None) -> set[int]:
    """The `Actors.geom_numbers` of the geoms that some ids name."""
    numbers = {x for own in ids if own is not None for x in split_ids(own, world.num_envs)[0].unique().tolist()}
    return {number - FIRST_GEOM_ID for number in numbers if number >= FIRST_GEOM_ID}


def geom_labels(world: World, numbers: set[int]) -> np.ndarray:
    """For each geom of the model that is stepped, its number if that is among `numbers`, or else -1."""
    named = {name: number for name, number in world.scene.actors.geom_numbers.items() if number in numbers}
    return with_named_geoms(world.model, np.full(world.model.ngeom, -1), named)


def check_history(
    sim: "SimulationManager", cfg: ContactSensorCfg, watched: list[int], history: ContactHistory, labels: np.ndarray
) -> None:
    """Raise if the sensor's filter would hide contacts that the history asks for. `labels` are `geom_labels`."""
    tracked = _named_actors(sim, "actor_ids", history.actor_ids)
    given = history.counterpart_ids
    others = {} if given is None else _named_actors(sim, "counterpart_ids", given)
    wants_unknown = history.include_unknown_counterpart or (given is not None and bool((given == UNKNOWN_ID).any()))
    hidden = [name for actor, name in tracked.items() if link_actor(sim, actor) not in watched]
    hidden_others = [name for actor, name in others.items() if link_actor(sim, actor) not in watched]
    hidden_others += ["unknown counterparts"] * wants_unknown
    if cfg.filter_need_both_actor:
        hidden += hidden_others
    elif given is not None and not hidden_others:
        hidden = []  # Every contact that counts passes the filter through its counterpart.
    if hidden:
        raise ValueError(f"sensor {cfg.uid!r} does not watch {', '.join(hidden)}, so a history cannot see them touch")

    model = sim.physics_model
    collides = (model.geom_contype | model.geom_conaffinity) != 0
    collides[np.r_[model.pair_geom1, model.pair_geom2]] = True
    seen = np.where(labels < 0, sim.world.scene.geom_actors(model), FIRST_GEOM_ID + labels)
    if not set(tracked) & set(seen[collides]):
        raise ValueError(f"{', '.join(tracked.values())} could never touch anything: no geom there collides")


def _named_actors(sim: "SimulationManager", name: str, ids: Tensor) -> dict[int, str]:
    if len(ids) != sim.num_envs:
        raise ValueError(f"{name} must have a row for each of the {sim.num_envs} envs, got {len(ids)}")
    actors, envs = split_ids(ids, sim.num_envs)
    is_named = ids != UNKNOWN_ID
    examples = dict(zip(actors[is_named].tolist(), ids[is_named].tolist(), strict=True))
    infos = {actor: describe(sim, example) for actor, example in examples.items()}
    if (is_named & (envs >= 0) & (envs != torch.arange(sim.num_envs, device=ids.device)[:, None])).any():
        raise ValueError(f"{name} has an env's actor in another env's row; pass what get_actor_ids returns")
    return {
        actor: "/".join(filter(None, (info.uid, info.geom_name or info.link_name))) for actor, info in infos.items()
    }
