"""A rigid object's config, turned into a part."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import mujoco
import numpy as np
from mujoco import mjtGeom

from embodichain.lab.sim.cfg import RigidObjectCfg
from embodichain.lab.sim.scene.importers.file_lookup import existing_file
from embodichain.lab.sim.scene.importers.mesh_files import MESH_SUFFIXES
from embodichain.lab.sim.scene.importers.mesh_geoms import HIDDEN_GROUP, MeshAssets
from embodichain.lab.sim.scene.part import Part, configured_pose, start_of
from embodichain.lab.sim.scene.surfaces import LEAST_FRICTION
from embodichain.lab.sim.scene.variants import CORNERS, MESH, SPECK, Variant, Variants, hull_scales, spare_slots
from embodichain.lab.sim.shapes import CapsuleCfg, CubeCfg, CylinderCfg, MeshCfg, ShapeCfg, SphereCfg


def rigid_part(uid: str, cfg: RigidObjectCfg) -> Part:
    """Compile one body named "body". It collides as its first variant, and holds the looks of all."""
    shapes = [own for shape in (cfg.shape if isinstance(cfg.shape, list) else [cfg.shape]) for own in _listed(shape)]
    variants = [Variant.of(_solid(uid, cfg, shape)[0].compile()) for shape in shapes]
    spec, body = _solid(uid, cfg, shapes[0])
    for kind in spare_slots(variants):
        speck = body.add_geom(type=mjtGeom(kind), pos=variants[0].first_geom["pos"], size=[SPECK] * 3, density=0)
        if kind == MESH:
            speck.meshname = (
                spec.mesh("speck") or spec.add_mesh(name="speck", uservert=(SPECK * CORNERS).ravel())
            ).name
    if len(shapes) == 1 and not isinstance(shapes[0], MeshCfg):
        seen, of_geoms = body.geoms, [-1]
    else:
        seen, of_geoms = [], [-1] * len(body.geoms)
        for geom in body.geoms:
            geom.group = HIDDEN_GROUP
        for index, shape in enumerate(shapes):
            unseen = {"group": HIDDEN_GROUP} if index else {}  # By plain MuJoCo. Cameras go by `of_geoms`.
            looks = _geoms(spec, shape, are_seen=True)
            seen += [body.add_geom(**geom, **unseen, contype=0, conaffinity=0, density=0) for geom in looks]
            of_geoms += [index if len(shapes) > 1 else -1] * len(looks)
    _paint(spec, seen, cfg)
    if cfg.body_type != "dynamic":
        for geom in body.geoms:
            geom.friction = (LEAST_FRICTION, 0, 0)  # MuJoCo takes the larger friction: the other body's.
    with _naming(uid, cfg.shape):
        model = spec.compile()
    has_mesh = any(variant.hulls for variant in variants)
    return Part(
        uid,
        spec,
        model,
        start_of(mujoco.MjData(model)),
        friction=cfg.friction,
        softness=cfg.softness,
        bounce=cfg.bounce,
        variants=Variants(variants, hull_scales(*cfg.scale_range if has_mesh else (1, 1)), np.array(of_geoms)),
    )


def _listed(shape: ShapeCfg) -> list[ShapeCfg]:
    """The shape, or one for each file of its folder."""
    if not isinstance(shape, MeshCfg) or not (folder := Path(shape.fpath).expanduser()).is_dir():
        return [shape]
    if shape.collision_fpaths:
        raise ValueError(f"{folder} is a folder, whose meshes cannot share collision_fpaths: list them one by one")
    files = [x for x in sorted(folder.rglob("*")) if x.suffix.lower() in MESH_SUFFIXES and not x.name.startswith(".")]
    if not files:
        raise ValueError(f"the folder {folder} holds no mesh: {', '.join(MESH_SUFFIXES)}")
    return [shape.replace(fpath=file) for file in files]


def _solid(uid: str, cfg: RigidObjectCfg, shape: ShapeCfg) -> tuple[mujoco.MjSpec, mujoco.MjsBody]:
    """A body with the config's mass in the geoms that a shape collides with."""
    spec, (position, quat) = mujoco.MjSpec(), configured_pose(cfg)
    body = spec.worldbody.add_body(name="body", pos=position, quat=quat, mocap=cfg.body_type == "kinematic")
    if cfg.body_type == "dynamic":
        body.add_freejoint(name="root")
    geoms = [body.add_geom(**geom) for geom in _geoms(spec, shape, are_seen=False)]
    with _naming(uid, shape):
        share = cfg.mass / spec.compile().body_mass[1]
    for geom in geoms:
        geom.density *= share
    return spec, body


@contextmanager
def _naming(uid: str, shape: object) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"cannot build rigid object {uid!r} from {shape}: {error}") from None


def _geoms(spec: mujoco.MjSpec, shape: ShapeCfg, are_seen: bool) -> list[dict[str, Any]]:
    """The attributes of the geoms that show a shape, or of those that it collides with."""
    match shape:
        case CubeCfg():
            return [{"type": mjtGeom.mjGEOM_BOX, "size": np.array(shape.size) / 2}]
        case SphereCfg():
            return [{"type": mjtGeom.mjGEOM_SPHERE, "size": (shape.radius, 0, 0)}]
        case CapsuleCfg() | CylinderCfg():
            kind = mjtGeom.mjGEOM_CAPSULE if isinstance(shape, CapsuleCfg) else mjtGeom.mjGEOM_CYLINDER
            return [{"type": kind, "size": (shape.radius, shape.height / 2, 0)}]
        case MeshCfg():
            meshes, scale = MeshAssets(spec, shape.gltf_up, shape.collision), np.ones(3) * shape.scale
            if are_seen:
                return meshes.visuals(existing_file(shape.fpath), scale)
            files = map(existing_file, shape.collision_fpaths or [shape.fpath])
            return [hull for file in files for hull in meshes.hulls(file, scale)]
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
