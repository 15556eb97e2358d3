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
    """Each geom's body, its entry in `Scene.geom_variants`, and its mesh. Endless planes are left out."""
    for geom in np.union1d(visible_geoms(model), np.flatnonzero(variants >= 0)).astype(int):
        if model.geom_type[geom] != mjtGeom.mjGEOM_PLANE or model.geom_size[geom, :2].all():
            mesh, uvs = _shape(model, geom)
            pose = trimesh.transformations.quaternion_matrix(model.geom_quat[geom])
            pose[:3, 3] = model.geom_pos[geom]
            colour = np.append(rgba_of(model, geom)[:3] ** 2.2, rgba_of(model, geom)[3])  # glTF's colours are linear.
            material = trimesh.visual.material.PBRMaterial(
                baseColorFactor=colour.astype(float),
                baseColorTexture=None if uvs is None else _texture(model, geom),
                metallicFactor=0.0,
                roughnessFactor=0.8,
                alphaMode="BLEND" if colour[3] < 1 else "OPAQUE",
            )
            mesh.visual = trimesh.visual.TextureVisuals(uv=uvs, material=material)
            yield int(model.geom_bodyid[geom]), int(variants[geom]), mesh.apply_transform(pose)


def _shape(model: mujoco.MjModel, geom: int) -> tuple[trimesh.Trimesh, np.ndarray | None]:
    size, make = model.geom_size[geom], trimesh.creation
    match mjtGeom(model.geom_type[geom]):
        case mjtGeom.mjGEOM_PLANE:
            return make.box((2 * size[0], 2 * size[1], 1e-4)), None
        case mjtGeom.mjGEOM_BOX:
            return make.box(2 * size), None
        case mjtGeom.mjGEOM_SPHERE:
            return make.icosphere(3, size[0]), None
        case mjtGeom.mjGEOM_ELLIPSOID:
            return make.icosphere(3).apply_scale(size), None
        case mjtGeom.mjGEOM_CAPSULE:
            return make.capsule(2 * size[1], size[0], [16, 16]), None
        case mjtGeom.mjGEOM_CYLINDER:
            return make.cylinder(size[0], 2 * size[1]), None
        case kind:
            triangles = (hfield_triangles if kind == mjtGeom.mjGEOM_HFIELD else mesh_triangles)(
                model, model.geom_dataid[geom]
            )
    points = triangles.corners.reshape(-1, 3)
    uvs = None if triangles.uvs is None else triangles.uvs.reshape(-1, 2) * (1, -1) + (0, 1)
    return trimesh.Trimesh(points, np.arange(len(points)).reshape(-1, 3), process=uvs is None), uvs


def _texture(model: mujoco.MjModel, geom: int) -> Image.Image | None:
    material = model.geom_matid[geom]
    if material < 0 or (texture := model.mat_texid[material, int(mujoco.mjtTextureRole.mjTEXROLE_RGB)]) < 0:
        return None
    return Image.fromarray(model.texture(texture).data.squeeze()) if model.tex_adr[texture] >= 0 else None
