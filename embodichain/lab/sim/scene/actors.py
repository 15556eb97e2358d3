"""Actors: what a contact row or a pixel of a mask can name. They are numbered alike in every env.

The ground comes first, and then each part's bodies and furniture, so a longer scene keeps its numbers.
"""

from typing import Any

import mujoco
import numpy as np

from embodichain.lab.sim.scene.floors import GROUND
from embodichain.lab.sim.scene.part import Part

GROUND_ACTOR = 0
UNNAMED_ACTOR = -1


def mask_id_of(actor: Any) -> Any:
    """What a camera's mask shows for an actor. 0 is left for a miss."""
    return actor - UNNAMED_ACTOR + 1


class Actors:
    """The actors of a list of parts.

    Attributes:
        of_bodies: The actor of each of the scene's bodies. What is welded into a loose object shares its number.
        of_furniture: The actor of each named geom of a file's world body, by "uid/name".
        geom_numbers: A number for each named geom, by "uid/name", which also lasts as the scene grows.
        solid_bodies: The body that each of the terrains' solids belongs to, by "uid/name".
        has_scenery: Whether a camera could see what is no actor: unnamed geoms and sites of the world, or tendons.
    """

    def __init__(self, parts: list[Part], has_ground: bool) -> None:
        bodies, count, geoms = [UNNAMED_ACTOR], GROUND_ACTOR, 0
        self.of_furniture: dict[str, int] = {}
        self.geom_numbers: dict[str, int] = {}
        self.has_scenery = False
        self.solid_bodies: dict[str, int] = {}
        self._ground = [GROUND] if has_ground else []
        for part in parts:
            model, own = part.model, np.arange(part.model.nbody)
            if part.solids:
                self.solid_bodies |= {f"{part.uid}/{geom.name}": len(bodies) for geom in part.solids.geoms}
            is_merged = np.isin(model.body_rootid, part.objects) & (model.body_weldid == model.body_rootid)
            bodies += (count + np.where(is_merged, model.body_rootid, own))[1:].tolist()
            count += model.nbody - 1
            furniture, floors = part.furniture(has_ground), list(part.floors) * has_ground
            for name in furniture:
                self.of_furniture[f"{part.uid}/{name}"] = count = count + 1
            self._ground += [f"{part.uid}/{name}" for name in floors]
            self.geom_numbers |= {f"{part.uid}/{x.name}": geoms + x.id for x in part.named_geoms() if x.bodyid > 0}
            named = len(furniture) + sum(model.geom(name).bodyid[0] == 0 for name in floors)
            self.has_scenery |= bool(model.body_geomnum[0] > named or model.ntendon or 0 in model.site_bodyid)
            geoms += model.ngeom
        self.of_bodies = np.array(bodies, np.int32)

    def of_geoms(self, model: mujoco.MjModel) -> np.ndarray:
        """The actor of each geom in a model of the scene."""
        named = self.of_furniture | dict.fromkeys(self._ground, GROUND_ACTOR)
        return with_named_geoms(model, self.of_bodies[self._geom_bodies(model)], named)

    def geom_owners(self, model: mujoco.MjModel) -> np.ndarray:
        """The body of each geom, but 0 for the ground and -1 for the rest of the world body."""
        bodies = self._geom_bodies(model)
        return with_named_geoms(model, np.where(bodies > 0, bodies, -1), dict.fromkeys(self._ground, 0))

    def _geom_bodies(self, model: mujoco.MjModel) -> np.ndarray:
        return with_named_geoms(model, model.geom_bodyid, self.solid_bodies)


def with_named_geoms(model: mujoco.MjModel, values: np.ndarray, named: dict[str, int]) -> np.ndarray:
    """`values` (geoms,) as int32, but for the geoms that `named` has. A name that the model lacks is passed over."""
    values = values.astype(np.int32)
    for name, value in named.items():
        if (geom := mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_GEOM, name)) >= 0:
            values[geom] = value
    return values
