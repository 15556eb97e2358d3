"""What a user should be warned of when a part joins a scene."""

import copy
import dataclasses
from collections.abc import Iterator

import mujoco

from embodichain.lab.sim.scene.actors import GROUND_ACTOR
from embodichain.lab.sim.scene.assembly import Scene
from embodichain.lab.sim.scene.floors import ground_height
from embodichain.lab.sim.scene.options import lost_options, scene_options
from embodichain.lab.sim.scene.part import Part

_DEEP_IN_THE_GROUND = 0.03


def scene_warnings(scene: Scene, is_too_late: bool) -> Iterator[str]:
    """A message for each surprise that the scene's last part brings. It raises if that part cannot join.

    `is_too_late` says that the time step was left to the files, but can no longer change.
    """
    *earlier, part = scene.parts
    scene_options(scene.cfg, scene.parts, scene.dt)  # It raises if the parts disagree.
    alone = Scene(scene.cfg, [dataclasses.replace(part, solids=None)])
    if alone.physics_model.nbody == 1:
        return
    if scene.cfg.ground:
        yield from _moved_floors(earlier, part)
        if not any(other.bottom < 0 for other in earlier):
            yield from _bad_starts(part, alone)
    if is_too_late and part.longest_dt < scene.dt and "timestep" not in part.options:
        yield f"{part.uid!r} needs substeps of {part.longest_dt:g} s: add it before stepping, or set physics_dt"
    if part.options and (lost := lost_options(part, scene.physics_model.opt)):
        yield f"the file of {part.uid!r} sets options that are not used: {', '.join(lost)}"


def _moved_floors(earlier: list[Part], part: Part) -> Iterator[str]:
    before, height = ground_height(earlier), ground_height([*earlier, part])
    if (
        part.floors
        and part.bottom > height + _DEEP_IN_THE_GROUND
        and not any(x.solids or x.model.nhfield for x in earlier)
    ):
        moved = f"at {part.bottom:g} m, is replaced by the ground at {height:g}"
        yield f"the floor of {part.uid!r}, {moved}; ground=False keeps it"
    standing = [other.uid for other in earlier if other.model.nv]
    if standing and not (part.solids or part.model.nhfield) and height < before - _DEEP_IN_THE_GROUND:
        yield f"{part.uid!r} takes the ground under {standing} down to {height:g} m; raise its init_pos to keep it up"


def _bad_starts(part: Part, alone: Scene) -> Iterator[str]:
    model, data = alone.physics_model, copy.copy(alone.start)
    mujoco.mj_kinematics(model, data)
    mujoco.mj_collision(model, data)
    is_ground = alone.geom_actors(model) == GROUND_ACTOR
    if (depth := -data.contact.dist[is_ground[data.contact.geom].any(axis=1)].min(initial=0)) > _DEEP_IN_THE_GROUND:
        yield f"{part.uid!r} starts {depth:.3f} m inside the ground; raise its init_pos"
    collides = ((model.geom_contype | model.geom_conaffinity)[model.geom_bodyid > 0] & 1).any()
    if part.trees[0] in alone.free_joints and not (part.floors or collides):
        yield f"{part.uid!r} will fall through the ground: none of its geoms has bit 1 in contype or conaffinity"
