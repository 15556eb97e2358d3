"""Parts and the ground, joined into one model."""

import warnings
from functools import cached_property

import mujoco
import numpy as np
import torch
from mujoco import mjtGeom

from embodichain.lab.sim.cfg import SimulationManagerCfg
from embodichain.lab.sim.scene.friction import friction_parameters
from embodichain.lab.sim.scene.options import lost_options, scene_options
from embodichain.lab.sim.scene.part import Part

GROUND = "default_plane"

# An actor is what a contact row can name: the ground, or else a body, by its id in the model.
GROUND_ACTOR = 0
UNNAMED_ACTOR = -1

_DEEP_IN_THE_GROUND = 0.03
_GLOBAL_SETTINGS = ("option", "visual", "memory", "nconmax", "njmax", "nstack", "nkey")
_KEY_FIELDS = {
    "qpos": "qpos",
    "qvel": "qvel",
    "act": "act",
    "ctrl": "ctrl",
    "mpos": "mocap_pos",
    "mquat": "mocap_quat",
}


class Scene:
    """An unchanging list of parts. Models are compiled when first read.

    Parts are laid out in order, so a longer list keeps the ids of bodies, joints and actuators.
    """

    def __init__(self, cfg: SimulationManagerCfg, parts: list[Part]) -> None:
        self.cfg, self.parts = cfg, parts

    def extended(self, part: Part) -> "Scene":
        """A scene with one more part. It raises if that cannot join, and warns of what it loses."""
        scene = Scene(self.cfg, [*self.parts, part])
        _warn_if_buried(part, Scene(self.cfg, [part]))
        if part.options and (lost := lost_options(part, scene.physics_model.opt)):
            warnings.warn(f"the file of {part.uid!r} sets options that are not used: {', '.join(lost)}", stacklevel=5)
        return scene

    def total(self, size: str) -> int:
        """The sum of a model size, such as "nq", over the parts: where the next part's entries begin."""
        return sum(getattr(part.model, size) - (size == "nbody") for part in self.parts)

    @cached_property
    def model(self) -> mujoco.MjModel:
        """The whole scene. Names are "uid/name", and keyframe 0 is the initial state."""
        return self._compiled(self._spec())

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

    def actor_friction(self) -> torch.Tensor:
        """The configured friction of each actor, inf where there is none. The last is UNNAMED_ACTOR's."""
        values = [self.cfg.ground_friction]
        values += [part.friction for part in self.parts for _ in range(1, part.model.nbody)]
        return torch.tensor([np.inf if value is None else value for value in [*values, None]], dtype=torch.float64)

    def _spec(self) -> mujoco.MjSpec:
        spec = mujoco.MjSpec()
        for name, value in scene_options(self.cfg, self.parts).items():
            setattr(spec.option, name, value)
        spec.memory = int(self.cfg.solver_memory_mb * 2**20)
        if self.cfg.ground:
            spec.worldbody.add_geom(name=GROUND, type=mjtGeom.mjGEOM_PLANE, size=(0, 0, 1), friction=(0, 0, 0))
        for part in self.parts:
            child = part.spec.copy()
            floors = _floors(child, part.model) if self.cfg.ground else []
            for name in _GLOBAL_SETTINGS:  # They are settled; attach would warn of each difference.
                setattr(child, name, getattr(spec, name))
            spec.attach(child, prefix=f"{part.uid}/", frame=spec.worldbody.add_frame())
            for floor in floors:
                _replace_by_ground(spec, floor)
        start = {key: [x for part in self.parts for x in part.start[name].flat] for key, name in _KEY_FIELDS.items()}
        spec.add_key(name="start", **start)
        return spec

    def _compiled(self, spec: mujoco.MjSpec) -> mujoco.MjModel:
        model = spec.compile()
        friction = self.actor_friction()[self.geom_actors(model).tolist()]
        for name, values in friction_parameters(model, friction[None]).items():
            getattr(model, name)[:] = values[0].numpy()
        return model


def _floors(spec: mujoco.MjSpec, model: mujoco.MjModel) -> list[mujoco.MjsGeom]:
    """The planes of a file that face up and cannot move."""
    is_plane = (model.geom_type == mjtGeom.mjGEOM_PLANE) & (model.body_weldid[model.geom_bodyid] == 0)
    if not is_plane.any():
        return []
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    is_floor = is_plane & (data.geom_xmat[:, 8] > 1 - 1e-9)
    return [geom for geom, chosen in zip(spec.geoms, is_floor, strict=True) if chosen]


def _replace_by_ground(spec: mujoco.MjSpec, floor: mujoco.MjsGeom) -> None:
    ground = spec.geom(GROUND)
    ground.contype |= floor.contype
    ground.conaffinity |= floor.conaffinity
    references = [(pair, field) for pair in spec.pairs for field in ("geomname1", "geomname2")]
    for sensor in spec.sensors:
        kinds = {"objname": sensor.objtype, "refname": sensor.reftype}
        references += [(sensor, field) for field, kind in kinds.items() if kind == mujoco.mjtObj.mjOBJ_GEOM]
    for element, field in references:
        if floor.name and getattr(element, field) == floor.name:
            setattr(element, field, GROUND)
    spec.delete(floor)


def _warn_if_buried(part: Part, alone: Scene) -> None:
    model = alone.physics_model
    data = mujoco.MjData(model)
    mujoco.mj_resetDataKeyframe(model, data, 0)
    mujoco.mj_kinematics(model, data)
    mujoco.mj_collision(model, data)
    on_ground = (alone.geom_actors(model)[data.contact.geom] == GROUND_ACTOR).any(axis=1)
    depth = -data.contact.dist[on_ground].min(initial=0)
    if depth > _DEEP_IN_THE_GROUND:
        warnings.warn(f"{part.uid!r} starts {depth:.3f} m inside the ground; raise its init_pos", stacklevel=6)
