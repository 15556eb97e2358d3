"""A rigid object's config, turned into a part."""

import warnings

import mujoco
import numpy as np
from mujoco import mjtGeom

from embodichain.lab.sim.cfg import RigidObjectCfg
from embodichain.lab.sim.scene.importers.file_lookup import existing_file
from embodichain.lab.sim.scene.importers.mesh_geoms import HIDDEN_GROUP, MeshAssets
from embodichain.lab.sim.scene.part import Part, configured_pose, start_of
from embodichain.lab.sim.scene.surfaces import LEAST_FRICTION
from embodichain.lab.sim.shapes import CapsuleCfg, CubeCfg, CylinderCfg, MeshCfg, ShapeCfg, SphereCfg

_CLEARLY_CONCAVE = 0.8  # A mesh's share of the volume of its hull.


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


def _is_concave(model: mujoco.MjModel) -> bool:
    """Whether a mesh that collides fills clearly less than its hull."""
    for mesh in np.flatnonzero(model.mesh_graphadr >= 0):
        graph, vertices = model.mesh_graph[model.mesh_graphadr[mesh] :], model.mesh_vert[model.mesh_vertadr[mesh] :]
        hull_faces = graph[2 + 3 * graph[0] + 3 * graph[1] :][: 3 * graph[1]].reshape(
            -1, 3
        )  # The graph ends with them.
        faces = model.mesh_face[model.mesh_faceadr[mesh] :][: model.mesh_facenum[mesh]]
        volume, hull = (abs(np.linalg.det(vertices[own]).sum()) for own in (faces, hull_faces))
        if volume < _CLEARLY_CONCAVE * hull:
            return True
    return False
