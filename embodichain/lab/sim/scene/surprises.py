"""What a user should be warned of when a part joins a scene."""

from collections.abc import Iterator

import mujoco
import numpy as np

from embodichain.lab.sim.scene.assembly import GROUND_ACTOR, Scene
from embodichain.lab.sim.scene.floors import GROUND, floors_of
from embodichain.lab.sim.scene.options import drastic_options, lost_options
from embodichain.lab.sim.scene.part import Part

_DEEP_IN_THE_GROUND = 0.03


def surprises(scene: Scene) -> Iterator[str]:
    """A message for each surprise that the scene's last part brings. It raises if that part cannot join."""
    *earlier, part = scene.parts
    alone = Scene(scene.cfg, [part])
    if alone.physics_model.nbody == 1:
        return
    if scene.cfg.ground and not any(other.bottom for other in earlier):
        yield from _ground_surprises(part, alone)
    if part.options and (lost := lost_options(part, scene.physics_model.opt)):
        yield f"the file of {part.uid!r} sets options that are not used: {', '.join(lost)}"
    others = [other for other in earlier if other.model.nbody > 1]
    known = drastic_options(scene.cfg, others) if len(others) > 1 else set()
    if others and (shared := drastic_options(scene.cfg, scene.parts) - known):
        yield f"one file's options apply to every asset in the scene: {', '.join(sorted(shared))}"


def _ground_surprises(part: Part, alone: Scene) -> Iterator[str]:
    for _, height in floors_of(part.spec, part.model):
        if abs(height) > _DEEP_IN_THE_GROUND:
            yield f"the floor of {part.uid!r}, at {height:g} m, is replaced by the ground at 0; ground=False keeps it"
    model = alone.physics_model
    data = mujoco.MjData(model)
    mujoco.mj_resetDataKeyframe(model, data, 0)
    mujoco.mj_kinematics(model, data)
    mujoco.mj_collision(model, data)
    on_ground = (alone.geom_actors(model)[data.contact.geom] == GROUND_ACTOR).any(axis=1)
    if (depth := -data.contact.dist[on_ground].min(initial=0)) > _DEEP_IN_THE_GROUND:
        yield f"{part.uid!r} starts {depth:.3f} m inside the ground; raise its init_pos"
    ground = model.geom(GROUND)
    collides = (model.geom_contype & ground.conaffinity | model.geom_conaffinity & ground.contype) != 0
    is_paired = ground.id in np.r_[model.pair_geom1, model.pair_geom2]
    if alone.free_joints and not (is_paired or collides[model.geom_bodyid > 0].any()):
        yield f"{part.uid!r} will fall through the ground: none of its geoms has bit 1 in contype or conaffinity"
