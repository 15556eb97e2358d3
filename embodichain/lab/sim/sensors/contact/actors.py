"""Contact actor ids, which are unique across envs, and what they stand for.

A scene numbers its actors alike in every env (see `Scene.geom_actors`). An id adds the env to that.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
import warp as wp
from torch import Tensor

from embodichain.lab.sim.assets import Articulation
from embodichain.lab.sim.scene import GROUND, GROUND_ACTOR, mask_id_of
from embodichain.utils.names import Patterns, lookup, match

if TYPE_CHECKING:
    from embodichain.lab.sim.manager import SimulationManager

GROUND_ID = 1  # Not 0, which fills the invalid rows.
UNKNOWN_ID = -1
REJECTED_ID = -2  # Marks a row that no history may count.


@dataclass(frozen=True)
class ContactActorInfo:
    """What an actor id stands for. `link_name` is None outside articulations; a shared actor's `env_id` is -1."""

    actor_id: int
    uid: str
    link_name: str | None
    env_id: int
    mask_id: int


@wp.func
def actor_id(actor: int, env: int, num_envs: int) -> int:
    if actor < 0:
        return UNKNOWN_ID
    if actor == GROUND_ACTOR:
        return GROUND_ID
    return GROUND_ID + actor * num_envs + env


def ids_of(actors: Sequence[int], sim: "SimulationManager") -> Tensor:
    """`actor_id` of named actors in every env, (B, actors) int32."""
    numbers = torch.tensor(actors, dtype=torch.int32, device=sim.device)
    envs = torch.arange(sim.num_envs, dtype=torch.int32, device=sim.device)[:, None]
    return GROUND_ID + (numbers * sim.num_envs + envs) * (numbers != GROUND_ACTOR)


def split_ids(ids: Tensor, num_envs: int) -> tuple[Tensor, Tensor]:
    """The actor and the env of each id. The ground's env is -1."""
    return (ids - GROUND_ID) // num_envs, torch.where(ids == GROUND_ID, -1, (ids - GROUND_ID) % num_envs)


def find_actors(sim: "SimulationManager", uid: str, links: Patterns | None) -> list[int]:
    """The ground, a rigid object, or the links of an articulation; None selects all its links."""
    asset = lookup("uid", uid, {**sim.assets, **({GROUND: None} if sim.cfg.ground else {})})
    if links is not None and not isinstance(asset, Articulation):
        raise ValueError(f"{uid!r} is not an articulation, so it has no links to name")
    if asset is None:
        return [GROUND_ACTOR]
    bodies = list(asset.body_ids.values())
    return bodies if links is None else [bodies[i] for i in match(f"link of {uid!r}:", links, list(asset.body_ids))]


def describe(sim: "SimulationManager", actor_id: int) -> ContactActorInfo:
    """Look an id up in the scene."""
    if actor_id == GROUND_ID and sim.cfg.ground:
        return ContactActorInfo(actor_id, GROUND, None, -1, mask_id_of(GROUND_ACTOR))
    actor, env = divmod(actor_id - GROUND_ID, sim.num_envs)
    for asset in sim.assets.values():
        for link, body in asset.body_ids.items():
            if body == actor:
                name = link if isinstance(asset, Articulation) else None
                return ContactActorInfo(actor_id, asset.uid, name, env, mask_id_of(actor))
    reason = "it marks a counterpart that is no named actor" if actor_id == UNKNOWN_ID else "the scene has none such"
    raise ValueError(f"cannot describe actor id {actor_id}: {reason}")
