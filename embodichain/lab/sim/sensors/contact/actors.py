"""Contact actor ids, which are unique across envs, and what they stand for.

A scene numbers its actors alike in every env (see `Actors`). An id adds the env to that. A named geom
has an id too, by which a history can tell it from the rest of its link.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
import warp as wp
from torch import Tensor

from embodichain.lab.sim.assets import Articulation, Asset
from embodichain.lab.sim.physics import World
from embodichain.lab.sim.scene import GROUND, GROUND_ACTOR, mask_id_of
from embodichain.utils.names import Patterns, as_list, lookup, match

if TYPE_CHECKING:
    from embodichain.lab.sim.manager import SimulationManager

GROUND_ID = 1  # Not 0, which fills the invalid rows.
UNKNOWN_ID = -1
REJECTED_ID = -2  # Marks a row that no history may count.
FIRST_GEOM_ID = 2**30


@dataclass(frozen=True)
class ContactActorInfo:
    """What an actor id stands for. `link_name` is None outside articulations; a shared actor's `env_id` is -1."""

    actor_id: int
    uid: str
    link_name: str | None
    env_id: int
    mask_id: int
    geom_name: str | None = None


@wp.func
def actor_id(actor: int, env: int, num_envs: int) -> int:
    if actor < 0:
        return UNKNOWN_ID
    if actor == GROUND_ACTOR:
        return GROUND_ID
    return GROUND_ID + actor * num_envs + env


def ids_of(actors: Sequence[int], world: World) -> Tensor:
    """`actor_id` of named actors in every env, (B, actors) int32."""
    numbers = torch.tensor(actors, dtype=torch.int32, device=world.device)
    envs = torch.arange(world.num_envs, dtype=torch.int32, device=world.device)[:, None]
    return GROUND_ID + (numbers * world.num_envs + envs) * (numbers != GROUND_ACTOR)


def geom_ids_of(numbers: Sequence[int], world: World) -> Tensor:
    """The ids (B, geoms) int32 of geoms, from their `Actors.geom_numbers`."""
    envs = torch.arange(world.num_envs, device=world.device)[:, None]
    return (FIRST_GEOM_ID + torch.tensor(numbers, device=world.device) * world.num_envs + envs).int()


def split_ids(ids: Tensor, num_envs: int) -> tuple[Tensor, Tensor]:
    """The actor and the env of each id. The ground's env is -1, and a geom's number is above FIRST_GEOM_ID."""
    is_geom = ids >= FIRST_GEOM_ID
    own = torch.where(is_geom, ids - FIRST_GEOM_ID, ids - GROUND_ID)
    return own // num_envs + FIRST_GEOM_ID * is_geom, torch.where(ids == GROUND_ID, -1, own % num_envs)


def find_actors(sim: "SimulationManager", uid: str, links: Patterns | None) -> list[int]:
    """The ground, a rigid object, "uid/name" of furniture, or the links of an articulation; None selects all its links.

    A pattern that matches no link is tried on the articulation's furniture.
    """
    fixtures = sim.world.scene.actors.of_furniture | ({GROUND: GROUND_ACTOR} if sim.cfg.ground else {})
    asset = lookup("uid", uid, {**fixtures, **sim.assets})
    if links is not None and not isinstance(asset, Articulation):
        raise ValueError(f"{uid!r} is not an articulation, so it has no links to name")
    if not isinstance(asset, Asset):
        return [fixtures[uid]]
    names = list(asset.body_ids)
    if links is not None and isinstance(asset, Articulation):
        names = [name for pattern in as_list(links) for name in _links_or_furniture(asset, pattern)]
    actors = [asset.actor_of(name) for name in dict.fromkeys(names)]
    return actors if isinstance(asset, Articulation) else list(dict.fromkeys(actors))


def find_geoms(sim: "SimulationManager", uid: str, geoms: Patterns) -> list[int]:
    """The `Actors.geom_numbers` of an articulation's geoms."""
    names = sim.get_articulation(uid).geom_names
    return [sim.world.scene.actors.geom_numbers[f"{uid}/{names[i]}"] for i in match(f"geom of {uid!r}:", geoms, names)]


def describe(sim: "SimulationManager", actor_id: int) -> ContactActorInfo:
    """Look an id up in the scene."""
    if actor_id == GROUND_ID and sim.cfg.ground:
        return ContactActorInfo(actor_id, GROUND, None, -1, mask_id_of(GROUND_ACTOR))
    actor, env = (int(x) for x in split_ids(torch.tensor(actor_id), sim.num_envs))
    geom, actors = None, sim.world.scene.actors
    if actor - FIRST_GEOM_ID in (geoms := {number: name for name, number in actors.geom_numbers.items()}):
        geom, actor = geoms[actor - FIRST_GEOM_ID].partition("/")[2], link_actor(sim, actor)
    for name, furniture in actors.of_furniture.items():
        if furniture == actor:
            uid, _, name = name.partition("/")
            return ContactActorInfo(actor_id, uid, name, env, mask_id_of(actor), name)
    for asset in sim.assets.values():
        for link in asset.body_ids:
            if asset.actor_of(link) == actor:
                link_name = link if isinstance(asset, Articulation) else None
                return ContactActorInfo(actor_id, asset.uid, link_name, env, mask_id_of(actor), geom)
    reason = "it marks a counterpart that is no named actor" if actor_id == UNKNOWN_ID else "the scene has none such"
    raise ValueError(f"cannot describe actor id {actor_id}: {reason}")


def link_actor(sim: "SimulationManager", actor: int) -> int:
    """The actor that contact rows give for a number from `split_ids`: for a geom, that of its link."""
    if actor < FIRST_GEOM_ID:
        return actor
    scene = sim.world.scene
    name = next(name for name, number in scene.actors.geom_numbers.items() if number == actor - FIRST_GEOM_ID)
    uid, _, geom = name.partition("/")
    model = next(part.model for part in scene.parts if part.uid == uid)
    return sim.assets[uid].actor_of(model.body(model.geom(geom).bodyid[0]).name)


def _links_or_furniture(asset: Articulation, pattern: str) -> list[str]:
    names = asset.link_names + asset.furniture_names
    found = [names[index] for index in match(f"link of {asset.uid!r}:", pattern, names)]
    return [name for name in found if name in asset.body_ids] or found
