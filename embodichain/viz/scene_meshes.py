"""A model's visible geoms as trimesh meshes in their bodies' frames."""

from collections.abc import Iterator

import mujoco
import numpy as np
import trimesh
from mujoco import mjtGeom
from PIL import Image

from embodichain.lab.sim.render.geometry import rgba_of, visible_geoms
from embodichain.lab.sim.render.geometry.meshes import hfield_triangles, mesh_triangles


def body_meshes(model: mujoco.MjModel, variants: np.ndarray) -> Iterator[tuple[int, int, trimesh.Trimesh]]:
    """Each geom's body, its entry in `Scene.geom_variants`, and its mesh. Endless planes are left out.

    The sites of mocap bodies come too, since they mark goals.
    """
    for site in visible_geoms(model, "site"):
        body = int(model.site_bodyid[site])
        if model.body_mocapid[body] >= 0 and (mesh := _primitive(model.site_type[site], model.site_size[site])):
            yield body, -1, _dressed(model, site, "site", mesh, None)
    for geom in np.union1d(visible_geoms(model), np.flatnonzero(variants >= 0)).astype(int):
        if model.geom_type[geom] != mjtGeom.mjGEOM_PLANE or model.geom_size[geom, :2].all():
            mesh, uvs = _shape(model, geom)
            yield int(model.geom_bodyid[geom]), int(variants[geom]), _dressed(model, geom, "geom", mesh, uvs)


def _dressed(
    model: mujoco.MjModel, index: int, kind: str, mesh: trimesh.Trimesh, uvs: np.ndarray | None
) -> trimesh.Trimesh:
    """The mesh of a geom or a site, in its colour and its place."""
    pose = trimesh.transformations.quaternion_matrix(getattr(model, f"{kind}_quat")[index])
    pose[:3, 3], rgba = getattr(model, f"{kind}_pos")[index], rgba_of(model, index, kind)
    material = trimesh.visual.material.PBRMaterial(
        baseColorFactor=np.append(rgba[:3] ** 2.2, rgba[3]).astype(float),  # glTF's colours are linear.
        baseColorTexture=None if uvs is None else _texture(model, index),
        metallicFactor=0.0,
        roughnessFactor=0.8,
        alphaMode="BLEND" if rgba[3] < 1 else "OPAQUE",
    )
    mesh.visual = trimesh.visual.TextureVisuals(uv=uvs, material=material)
    return mesh.apply_transform(pose)


def _primitive(kind: int, size: np.ndarray) -> trimesh.Trimesh | None:
    make = trimesh.creation
    match mjtGeom(kind):
        case mjtGeom.mjGEOM_PLANE:
            return make.box((2 * size[0], 2 * size[1], 1e-4))
        case mjtGeom.mjGEOM_BOX:
            return make.box(2 * size)
        case mjtGeom.mjGEOM_SPHERE:
            return make.icosphere(3, size[0])
        case mjtGeom.mjGEOM_ELLIPSOID:
            return make.icosphere(3).apply_scale(size)
        case mjtGeom.mjGEOM_CAPSULE:
            return make.capsule(2 * size[1], size[0], [16, 16])
        case mjtGeom.mjGEOM_CYLINDER:
            return make.cylinder(size[0], 2 * size[1])
    return None


def _shape(model: mujoco.MjModel, geom: int) -> tuple[trimesh.Trimesh, np.ndarray | None]:
    if (mesh := _primitive(model.geom_type[geom], model.geom_size[geom])) is not None:
        return mesh, None
    is_field = model.geom_type[geom] == mjtGeom.mjGEOM_HFIELD
    triangles = (hfield_triangles if is_field else mesh_triangles)(model, model.geom_dataid[geom])
    points = triangles.corners.reshape(-1, 3)
    uvs = None if triangles.uvs is None else triangles.uvs.reshape(-1, 2) * (1, -1) + (0, 1)
    return trimesh.Trimesh(points, np.arange(len(points)).reshape(-1, 3), process=uvs is None), uvs


def _texture(model: mujoco.MjModel, geom: int) -> Image.Image | None:
    material = model.geom_matid[geom]
    if material < 0 or (texture := model.mat_texid[material, int(mujoco.mjtTextureRole.mjTEXROLE_RGB)]) < 0:
        return None
    return Image.fromarray(model.texture(texture).data.squeeze()) if model.tex_adr[texture] >= 0 else None
