"""A rigid object's config, turned into a part."""

import warnings

import mujoco
import numpy as np
from mujoco import mjtGeom

from embodichain.lab.sim.cfg import RigidObjectCfg
from embodichain.lab.sim.scene.friction import LEAST_FRICTION
from embodichain.lab.sim.scene.part import Part, configured_pose, existing_file, start_of
from embodichain.lab.sim.shapes import CapsuleCfg, CubeCfg, CylinderCfg, MeshCfg, ShapeCfg, SphereCfg

_CLEARLY_CONCAVE = 0.8  # A mesh's share of the volume of its hull.
_HIDDEN_GROUP = 3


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
    if isinstance(cfg.shape, MeshCfg) and not cfg.shape.collision_fpaths and _is_concave(model):
        warnings.warn(
            f"{cfg.shape.fpath} is concave, but collides as its convex hull; "
            "give its convex parts in MeshCfg.collision_fpaths",
            stacklevel=3,
        )
    return Part(uid, spec, model, start_of(mujoco.MjData(model)), friction=cfg.friction)


def _add_shape(spec: mujoco.MjSpec, body: mujoco.MjsBody, shape: ShapeCfg) -> mujoco.MjsGeom:
    """Add the shape's geoms, and return the one that is seen."""
    match shape:
        case CubeCfg():
            return body.add_geom(type=mjtGeom.mjGEOM_BOX, size=np.array(shape.size) / 2)
        case SphereCfg():
            return body.add_geom(type=mjtGeom.mjGEOM_SPHERE, size=(shape.radius, 0, 0))
        case CapsuleCfg() | CylinderCfg():
            kind = mjtGeom.mjGEOM_CAPSULE if isinstance(shape, CapsuleCfg) else mjtGeom.mjGEOM_CYLINDER
            return body.add_geom(type=kind, size=(shape.radius, shape.height / 2, 0))
        case MeshCfg():
            for index, fpath in enumerate([shape.fpath, *shape.collision_fpaths]):
                name = f"mesh_{index}"
                spec.add_mesh(name=name, file=existing_file(fpath), scale=np.ones(3) * shape.scale)
                body.add_geom(type=mjtGeom.mjGEOM_MESH, meshname=name, group=_HIDDEN_GROUP if index else 0)
            seen = body.geoms[0]
            if shape.collision_fpaths:
                seen.contype = seen.conaffinity = seen.density = 0
            return seen
    raise TypeError(f"{type(shape).__name__} is not a shape that can be built")


def _paint(spec: mujoco.MjSpec, geom: mujoco.MjsGeom, cfg: RigidObjectCfg) -> None:
    if cfg.rgba is not None:
        geom.rgba = cfg.rgba
    if cfg.texture is not None:
        spec.add_texture(name="texture", type=mujoco.mjtTexture.mjTEXTURE_2D, file=existing_file(cfg.texture))
        spec.add_material(name="material").textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = "texture"
        geom.material = "material"


def _is_concave(model: mujoco.MjModel) -> bool:
    """Whether the model's only mesh fills clearly less than its hull."""
    hull_face_count = model.mesh_graph[1]
    hull_faces = model.mesh_graph[-3 * hull_face_count :].reshape(-1, 3)  # The graph ends with them.
    volume, hull = (abs(np.linalg.det(model.mesh_vert[faces]).sum()) for faces in (model.mesh_face, hull_faces))
    return bool(volume < _CLEARLY_CONCAVE * hull)
