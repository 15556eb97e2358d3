"""Parts and the ground, joined into one model."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import mujoco
import numpy as np
from mujoco import mjtGeom, mjtObj

from embodichain.lab.sim.cfg import LONGEST_DT, SimulationManagerCfg
from embodichain.lab.sim.scene import floors, surfaces
from embodichain.lab.sim.scene.actors import Actors
from embodichain.lab.sim.scene.confinement import confine
from embodichain.lab.sim.scene.look import complete_look
from embodichain.lab.sim.scene.options import adopt_settings, scene_options
from embodichain.lab.sim.scene.part import Part

T = TypeVar("T")

_KEY_FIELDS = {
    "qpos": "qpos",
    "qvel": "qvel",
    "act": "act",
    "ctrl": "ctrl",
    "mpos": "mocap_pos",
    "mquat": "mocap_quat",
}


@dataclass(eq=False)
class Scene:
    """An unchanging list of parts. Models are compiled when first read.

    Parts are laid out in order, so a longer list keeps the ids of bodies, joints and actuators.
    """

    cfg: SimulationManagerCfg
    parts: list[Part]
    shifts_mass: bool = False
    """Lets centres of mass move later, which costs lone bodies a shortcut in MuJoCo."""
    sensors: tuple[str, ...] = ()
    """The files' sensors that are read, and so are part of `physics_model`."""
    _derived: dict[object, Any] = field(default_factory=dict, init=False)

    def derived(self, compute: Callable[[mujoco.MjModel], T]) -> T:
        """`compute(self.model)`, worked out once."""
        if compute not in self._derived:
            self._derived[compute] = compute(self.model)
        return self._derived[compute]

    def total(self, size: str) -> int:
        """The sum of a model size, such as "nq", over the parts: where the next part's entries begin."""
        return sum(getattr(part.model, size) - (size == "nbody") for part in self.parts)

    @cached_property
    def dt(self) -> float:
        """The time step: the config's, or the longest that every part allows."""
        return self.cfg.physics_dt or min([LONGEST_DT, *(part.longest_dt for part in self.parts)])

    @cached_property
    def options(self) -> dict[str, Any]:
        """As `scene_options`, which raises if the parts cannot share a scene."""
        return scene_options(self.cfg, self.parts, self.dt)

    @cached_property
    def actors(self) -> Actors:
        """What contacts and masks can name."""
        return Actors(self.parts, self.cfg.ground)

    @cached_property
    def model(self) -> mujoco.MjModel:
        """The whole scene. Names are "uid/name", and keyframe 0 is the initial state."""
        model = self._compiled(self.full_spec())
        surfaces.write_priorities(model, self.geom_friction(model))
        return model

    def full_spec(self) -> mujoco.MjSpec:
        """A new spec of the whole scene."""
        spec = self._spec()
        complete_look(spec, self.parts)
        return spec

    @cached_property
    def physics_model(self) -> mujoco.MjModel:
        """`model` without what plays no part in motion: visual geoms, lights, cameras and unread sensors.

        The frictions of `body_friction` are not in it, since the backends write them into contacts.
        """
        spec = self._spec()
        for sensor in [sensor for sensor in spec.sensors if sensor.name not in self.sensors]:
            spec.delete(sensor)
        has_camera = any(mjtObj.mjOBJ_CAMERA in (sensor.objtype, sensor.reftype) for sensor in spec.sensors)
        for element in [*spec.lights, *([] if has_camera else spec.cameras)]:
            spec.delete(element)
        if not any(sensor.type == mujoco.mjtSensor.mjSENS_RANGEFINDER for sensor in spec.sensors):
            spec.discard_visual()
        for part in self.parts:
            if part.variants and part.variants.needs_hulls:
                part.variants.add_hulls(spec, part.uid)
        return self._compiled(spec)

    @cached_property
    def free_joints(self) -> dict[int, tuple[int, int]]:
        """For each body with a free joint, where that starts in qpos and in qvel."""
        model = self.physics_model
        joints = np.flatnonzero(model.jnt_type == mujoco.mjtJoint.mjJNT_FREE)
        return {int(model.jnt_bodyid[j]): (int(model.jnt_qposadr[j]), int(model.jnt_dofadr[j])) for j in joints}

    @cached_property
    def start(self) -> mujoco.MjData:
        """The initial state of `physics_model`. Delayed actuators have had their initial controls for ever."""
        model = self.physics_model
        mujoco.mj_resetDataKeyframe(model, data := mujoco.MjData(model), 0)
        for actuator in np.flatnonzero(model.actuator_history[:, 0]):
            controls = data.ctrl[model.actuator_ctrladr[actuator] :][: model.actuator_ctrlnum[actuator]]
            mujoco.mj_initCtrlHistory(
                model, data, actuator, None, np.tile(controls, model.actuator_history[actuator, 0])
            )
        return data

    def geom_actors(self, model: mujoco.MjModel) -> np.ndarray:
        """The actor of each geom in one of the two models."""
        return self.actors.of_geoms(model)

    def solid_geoms(self) -> range:
        """The geoms of `physics_model` that are terrains' solids."""
        end = int(self.physics_model.body_geomnum[0])
        return range(end - len(self.actors.solid_bodies), end)

    def geom_variants(self) -> np.ndarray:
        """For each geom of `model`, the variant of its body in which alone it is seen, whatever its group; or -1."""
        variants = np.full(self.model.ngeom, -1, np.int32)
        for part in self.parts:
            if part.variants:
                variants[self.model.geom_bodyid == self.model.body(f"{part.uid}/body").id] = part.variants.of_geoms
        return variants

    def body_friction(self) -> np.ndarray:
        """The configured friction of the ground, of each other body, and last of files' world geoms; inf if none."""
        return self._by_owner(self.cfg.ground_friction, [part.friction for part in self.parts], None, np.inf)

    def geom_owners(self) -> np.ndarray:
        """For each geom of `physics_model`, its entry in `body_friction`, as int32."""
        return self.actors.geom_owners(self.physics_model) % np.int32(self.physics_model.nbody + 1)

    def geom_friction(self, model: mujoco.MjModel) -> np.ndarray:
        """`body_friction` for each geom of one of the two models."""
        return self.body_friction()[self.actors.geom_owners(model)]

    def bouncy_geoms(self) -> np.ndarray:
        """The mask of the geoms in `physics_model` that have a bounce."""
        shared = self.cfg.contact_bounce
        bounces = self._by_owner(shared, [part.bounce or shared for part in self.parts], shared, 0)
        return bounces[self.geom_owners()] > 0

    def _by_owner(self, ground: Any, of_parts: list[Any], furniture: Any, default: float) -> np.ndarray:
        bodies = [x for part, x in zip(self.parts, of_parts, strict=True) for _ in range(1, part.model.nbody)]
        return np.array([default if value is None else value for value in [ground, *bodies, furniture]], float)

    def _spec(self) -> mujoco.MjSpec:
        spec, height = mujoco.MjSpec(), floors.ground_height(self.parts) if self.cfg.ground else None
        for name, value in self.options.items():
            setattr(spec.option, name, value)
        spec.memory = int(self.cfg.solver_memory_mb * 2**20)
        if height is not None:
            ground = spec.worldbody.add_geom(name=floors.GROUND, type=mjtGeom.mjGEOM_PLANE, size=(0, 0, 1))
            ground.friction, ground.pos[2] = (surfaces.LEAST_FRICTION, 0, 0), height
            surfaces.set_springs(spec, None, self.cfg, self.dt)
        for part in self.parts:
            child = part.spec.copy()
            floors.place_floors(child, part, height)
            confine(child, part, self.options, self.cfg)
            surfaces.set_springs(child, part, self.cfg, self.dt)
            adopt_settings(child, spec)
            spec.attach(child, prefix=f"{part.uid}/", frame=spec.worldbody.add_frame())
        for part in self.parts:  # Last among the world's geoms, as `solid_geoms` says.
            if part.solids:
                surfaces.set_springs(child := part.solids.copy(), part, self.cfg, self.dt)
                adopt_settings(child, spec)
                child.default.name = "solids"  # As MJCF, the scene may not have two classes of one name.
                spec.attach(child, prefix=f"{part.uid}/", frame=spec.worldbody.add_frame())
        if height is not None:
            floors.share_out_contacts(spec, self.parts)
        for body in spec.bodies[1:] if self.shifts_mass else ():
            body.simple = False
        for element in (*spec.actuators, *spec.sensors):  # A file's buffers were sized for its own time step.
            period = getattr(element, "interval", [0])[0] or self.dt
            element.nsample = max(element.nsample, math.ceil(element.delay / period - 1e-6))
        start = {key: [x for part in self.parts for x in part.start[name].flat] for key, name in _KEY_FIELDS.items()}
        spec.add_key(name="start", **start)
        return spec

    def _compiled(self, spec: mujoco.MjSpec) -> mujoco.MjModel:
        model = spec.compile()
        friction = self.geom_friction(model)
        slides = np.isfinite(friction) & (friction >= surfaces.LEAST_FRICTION)
        model.geom_condim[slides] = model.geom_condim[slides].clip(surfaces.SLIDING_CONDIM)
        slides = slides[model.pair_geom1] | slides[model.pair_geom2]
        model.pair_dim[slides] = model.pair_dim[slides].clip(surfaces.SLIDING_CONDIM)
        return model
