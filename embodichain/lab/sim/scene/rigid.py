"""A rigid object's config, turned into a part."""

import mujoco
import numpy as np
from mujoco import mjtGeom

from embodichain.lab.sim.cfg import RigidObjectCfg
from embodichain.lab.sim.scene.importers.file_lookup import existing_file
from embodichain.lab.sim.scene.importers.mesh_geoms import HIDDEN_GROUP, MeshAssets
from embodichain.lab.sim.scene.part import Part, configured_pose, start_of
from embodichain.lab.sim.scene.surfaces import LEAST_FRICTION
from embodichain.lab.sim.shapes import CapsuleCfg, CubeCfg, CylinderCfg, MeshCfg, ShapeCfg, SphereCfg


def rigid_part(uid: str, cfg: RigidObjectCfg) -> Part:
    """Compile one body named "body"."""
    spec = mujoco.MjSpec()
    position, quat = configured_pose(cfg)
    body = spec.worldbody.add_body(name="body", pos=position, quat=quat, mocap=cfg.body_type == "kinematic")
    if cfg.body_type == "dynamic":
        body.add_freejoint(name="root")
    _paint(spec, _add_shape(spec, body, cfg.shape), cfg)
    if cfg.body_type != "dynamic":
        for geom in body.geoms:
            geom.friction = (LEAST_FRICTION, 0, 0)  # MuJoCo takes the larger friction: the other body's.
    try:
        scale = cfg.mass / spec.compile().body_mass[1]
        for geom in body.geoms:
            geom.density *= scale
        model = spec.compile()
    except ValueError as error:
        raise ValueError(f"cannot build rigid object {uid!r} from {cfg.shape}: {error}") from None
    return Part(
        uid,
        spec,
        model,
        start_of(mujoco.MjData(model)),
        friction=cfg.friction,
        softness=cfg.softness,
        bounce=cfg.bounce,
    )


def _add_shape(spec: mujoco.MjSpec, body: mujoco.MjsBody, shape: ShapeCfg) -> list[mujoco.MjsGeom]:
    """Add the shape's geoms, and return those that are seen."""
    match shape:
        case CubeCfg():
            return [body.add_geom(type=mjtGeom.mjGEOM_BOX, size=np.array(shape.size) / 2)]
        case SphereCfg():
            return [body.add_geom(type=mjtGeom.mjGEOM_SPHERE, size=(shape.radius, 0, 0))]
        case CapsuleCfg() | CylinderCfg():
            kind = mjtGeom.mjGEOM_CAPSULE if isinstance(shape, CapsuleCfg) else mjtGeom.mjGEOM_CYLINDER
            return [body.add_geom(type=kind, size=(shape.radius, shape.height / 2, 0))]
        case MeshCfg():
            meshes, scale = MeshAssets(spec, shape.gltf_up, shape.collision), np.ones(3) * shape.scale
            for fpath in shape.collision_fpaths or [shape.fpath]:
                for hull in meshes.hulls(existing_file(fpath), scale):
                    body.add_geom(**hull, group=HIDDEN_GROUP)
            visuals = meshes.visuals(existing_file(shape.fpath), scale)
            return [body.add_geom(**geom, contype=0, conaffinity=0, density=0) for geom in visuals]
    raise TypeError(f"{type(shape).__name__} is not a shape that can be built")


def _paint(spec: mujoco.MjSpec, geoms: list[mujoco.MjsGeom], cfg: RigidObjectCfg) -> None:
    if cfg.texture is not None:
        spec.add_texture(name="texture", type=mujoco.mjtTexture.mjTEXTURE_2D, file=str(existing_file(cfg.texture)))
        spec.add_material(name="material").textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = "texture"
    for geom in geoms:
        if cfg.texture is not None:
            geom.material, geom.rgba = "material", mujoco.MjSpec().default.geom.rgba
        if cfg.rgba is not None:
            geom.rgba = cfg.rgba
