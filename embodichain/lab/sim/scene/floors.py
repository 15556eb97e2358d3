"""A file's floor, and its replacement by the shared ground."""

import mujoco
from mujoco import mjtGeom

GROUND = "default_plane"


def floors_of(spec: mujoco.MjSpec, model: mujoco.MjModel) -> list[tuple[mujoco.MjsGeom, float]]:
    """The planes of a file that face up and cannot move, with their heights."""
    is_plane = (model.geom_type == mjtGeom.mjGEOM_PLANE) & (model.body_weldid[model.geom_bodyid] == 0)
    if not is_plane.any():
        return []
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    is_floor = is_plane & (data.geom_xmat[:, 8] > 1 - 1e-9)
    return [(geom, data.geom_xpos[index, 2]) for index, geom in enumerate(spec.geoms) if is_floor[index]]


def replace_by_ground(spec: mujoco.MjSpec, floor: mujoco.MjsGeom) -> None:
    """Delete an attached floor, and hand what it collides with, and what names it, to the ground."""
    ground = spec.geom(GROUND)
    ground.material = ground.material or floor.material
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
