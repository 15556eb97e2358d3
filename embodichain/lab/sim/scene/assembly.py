"""Parts and the ground, joined into one model."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

import mujoco
import numpy as np
from mujoco import mjtGeom

from embodichain.lab.sim.cfg import SimulationManagerCfg
from embodichain.lab.sim.scene.floors import GROUND, floors_of, replace_by_ground
from embodichain.lab.sim.scene.friction import LEAST_FRICTION, friction_parameters
from embodichain.lab.sim.scene.look import complete_look
from embodichain.lab.sim.scene.options import scene_options
from embodichain.lab.sim.scene.part import Part

T = TypeVar("T")

# An actor is what a contact row can name: the ground, or else a body, by its id in the model.
GROUND_ACTOR = 0
UNNAMED_ACTOR = -1

_GLOBAL_SETTINGS = ("option", "visual", "memory", "nconmax", "njmax", "nstack", "nkey")
_USER_SIZES = [name for name in dir(mujoco.MjSpec) if name.startswith("nuser")]
_KEY_FIELDS = {
    "qpos": "qpos",
    "qvel": "qvel",
    "act": "act",
    "ctrl": "ctrl",
    "mpos": "mocap_pos",
    "mquat": "mocap_quat",
}


def mask_id_of(actor: Any) -> Any:
    """What a camera's mask shows for an actor. 0 is left for a miss."""
    return actor - UNNAMED_ACTOR + 1


class Scene:
    """An unchanging list of parts. Models are compiled when first read.

    Parts are laid out in order, so a longer list keeps the ids of bodies, joints and actuators.
    """

    def __init__(self, cfg: SimulationManagerCfg, parts: list[Part], shifts_mass: bool = False) -> None:
        """`shifts_mass` lets centres of mass move later, which costs lone bodies a shortcut in MuJoCo."""
        self.cfg, self.parts, self.shifts_mass = cfg, parts, shifts_mass
        self._derived: dict[object, Any] = {}

    def derived(self, compute: Callable[[mujoco.MjModel], T]) -> T:
        """`compute(self.model)`, worked out once."""
        if compute not in self._derived:
            self._derived[compute] = compute(self.model)
        return self._derived[compute]

    def total(self, size: str) -> int:
        """The sum of a model size, such as "nq", over the parts: where the next part's entries begin."""
        return sum(getattr(part.model, size) - (size == "nbody") for part in self.parts)

    @cached_property
    def model(self) -> mujoco.MjModel:
        """The whole scene. Names are "uid/name", and keyframe 0 is the initial state."""
        return self._compiled(self.full_spec())

    def full_spec(self) -> mujoco.MjSpec:
        """A new spec of the whole scene."""
        spec = self._spec()
        complete_look(spec, self.parts)
        return spec

    @cached_property
    def physics_model(self) -> mujoco.MjModel:
        """`model` without what plays no part in motion: visual geoms, lights, cameras and sensors."""
        spec = self._spec()
        for element in [*spec.sensors, *spec.lights, *spec.cameras]:
            spec.delete(element)
        spec.discard_visual()
        return self._compiled(spec)

    @cached_property
    def free_joints(self) -> dict[int, tuple[int, int]]:
        """For each body with a free joint, where that starts in qpos and in qvel."""
        model = self.physics_model
        joints = np.flatnonzero(model.jnt_type == mujoco.mjtJoint.mjJNT_FREE)
        return {int(model.jnt_bodyid[j]): (int(model.jnt_qposadr[j]), int(model.jnt_dofadr[j])) for j in joints}

    def geom_actors(self, model: mujoco.MjModel) -> np.ndarray:
        """The actor of each geom in one of the two models."""
        actors = np.where(model.geom_bodyid > 0, model.geom_bodyid, UNNAMED_ACTOR).astype(np.int32)
        if self.cfg.ground:
            actors[model.geom(GROUND).id] = GROUND_ACTOR
        return actors

    @cached_property
    def has_scenery(self) -> bool:
        """Whether a file has geoms of the world itself, other than floors that the ground replaces."""
        replaced = sum(geom.parent.name == "world" for p in self.parts for geom, _ in floors_of(p.spec, p.model))
        return bool(sum(part.model.body_geomnum[0] for part in self.parts) > replaced * self.cfg.ground)

    def actor_friction(self) -> np.ndarray:
        """The configured friction of each actor, inf where there is none. The last is UNNAMED_ACTOR's."""
        values = [self.cfg.ground_friction]
        values += [part.friction for part in self.parts for _ in range(1, part.model.nbody)]
        return np.array([np.inf if value is None else value for value in [*values, None]])

    def _spec(self) -> mujoco.MjSpec:
        spec = mujoco.MjSpec()
        for name, value in scene_options(self.cfg, self.parts).items():
            setattr(spec.option, name, value)
        spec.memory = int(self.cfg.solver_memory_mb * 2**20)
        if self.cfg.ground:
            ground = spec.worldbody.add_geom(name=GROUND, type=mjtGeom.mjGEOM_PLANE, size=(0, 0, 1))
            ground.friction, ground.pos[2] = (LEAST_FRICTION, 0, 0), min([0, *(part.bottom for part in self.parts)])
        for name in _USER_SIZES:
            setattr(spec, name, max((getattr(part.model, name) for part in self.parts), default=0))
        for part in self.parts:
            child = part.spec.copy()
            floors = [geom for geom, _ in floors_of(child, part.model)] if self.cfg.ground else []
            for name in (*_GLOBAL_SETTINGS, *_USER_SIZES):  # They are settled; attach would warn of each difference.
                setattr(child, name, getattr(spec, name))
            spec.attach(child, prefix=f"{part.uid}/", frame=spec.worldbody.add_frame())
            for floor in floors:
                replace_by_ground(spec, floor)
        for body in spec.bodies[1:] if self.shifts_mass else ():
            body.simple = False
        start = {key: [x for part in self.parts for x in part.start[name].flat] for key, name in _KEY_FIELDS.items()}
        spec.add_key(name="start", **start)
        return spec

    def _compiled(self, spec: mujoco.MjSpec) -> mujoco.MjModel:
        model = spec.compile()
        for name, values in friction_parameters(model, self.actor_friction()[None, self.geom_actors(model)]).items():
            getattr(model, name)[:] = values[0]
        return model
