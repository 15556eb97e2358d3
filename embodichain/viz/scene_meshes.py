"""What cameras see of a scene, as trimesh meshes in their bodies' frames and in one env's colours and textures."""

import functools
from typing import Any, NamedTuple

import numpy as np
import trimesh
import warp as wp
from PIL import Image

from embodichain.lab.sim import SimulationManager
from embodichain.lab.sim.render import AtlasBuilder
from embodichain.lab.sim.render.geometry import meshes, shapes
from embodichain.lab.sim.render.geometry.meshes import Meshes
from embodichain.lab.sim.render.intersect.primitives import primitive_normals
from embodichain.lab.sim.render.lanes import Vectors, spread
from embodichain.lab.sim.render.model import Drawn, drawn_in, with_textures
from embodichain.lab.sim.render.shading import materials
from embodichain.lab.sim.render.shading.materials import Material, texture_points
from embodichain.lab.sim.scene import mask_id_of
from embodichain.utils.kernels import struct_of

wp.set_module_options({"enable_backward": False})

_ENDLESS_AS = 100.0  # The half size, in metres, of a plane without an end.


class Look(NamedTuple):
    """What `Appearance` has changed of a piece in one env."""

    paint: tuple[float, ...] = (0.0,) * 4
    """A colour and its share."""
    texture: tuple[float, ...] = (0.0,) * 4
    """A number in the pool, the repeats in a metre of the unscaled mesh, and the offset."""


class SceneMeshes:
    """`pieces` are the geoms, and the sites of mocap bodies, since those mark goals."""

    def __init__(self, sim: SimulationManager) -> None:
        self._sim, self._atlas, scene = sim, AtlasBuilder(), sim.world.scene
        self._model = model = with_textures(sim.mj_model)
        number_of = functools.cache(functools.partial(self._atlas.add_from, model))
        drawn = drawn_in(model, mask_id_of(scene.geom_actors(model)), scene.geom_variants(), {}, number_of)
        self.pieces = [x for x in drawn if x.kind == "geom" or (x.kind == "site" and model.body_mocapid[x.body] >= 0)]

    def looks(self, env: int) -> list[Look]:
        """Each piece's look in an env."""
        appearance, plain = self._sim.appearance, Look()
        paints, textures, forms = (
            dict(enumerate(map(tuple, table[env].tolist())))
            for table in (appearance.paints, appearance.textures, self._sim.world.shapes.looks)
        )
        looks = []
        for piece in self.pieces:
            number, repeats, *offset = textures.get(piece.mask_id, plain.texture)
            texture = (number, repeats * forms.get(piece.body, (0, 1))[1], *offset) if number else plain.texture
            looks.append(Look(paints.get(piece.body, plain.paint), texture))
        return looks

    def mesh(self, piece: Drawn, look: Look) -> trimesh.Trimesh:
        """A piece in its body's frame."""
        (corners, uvs), fields, images = self._triangles(piece), dict(piece.material), None
        if number := int(look.texture[0]):
            fields |= {"colour": (1, 1, 1), "mapping": materials.ALONG_AXES}
            fields |= {"uv_scale": (look.texture[1],) * 3, "uv_shift": look.texture[2:]}
            images = self._sim.appearance.get_texture(number)[None]
        elif "texture" in fields:
            images = self._atlas.images(fields["texture"])
        if images is not None and fields["mapping"] != materials.FROM_CORNERS:
            uvs = _mapped(corners, piece.shape, fields, len(images))
        colour = np.array(fields["colour"]) * (1 - look.paint[3]) + np.array(look.paint[:3]) * look.paint[3]
        material = trimesh.visual.material.PBRMaterial(
            baseColorFactor=np.append(colour**2.2, fields["alpha"]).astype(float),  # glTF's colours are linear.
            baseColorTexture=None if images is None else Image.fromarray(np.vstack(list(images))),
            metallicFactor=0.0,
            roughnessFactor=0.8,
            alphaMode="BLEND" if fields["alpha"] < 1 else "OPAQUE",
            doubleSided=piece.shape["kind"] == shapes.MESH,
        )
        uv = None if images is None or uvs is None else uvs.reshape(-1, 2) * (1, -1) + (0, 1)
        visual, points = trimesh.visual.TextureVisuals(uv=uv, material=material), corners.reshape(-1, 3)
        pose = trimesh.transformations.quaternion_matrix(np.roll(piece.shape["pose"][3:], 1))
        pose[:3, 3] = piece.shape["pose"][:3]
        return trimesh.Trimesh(points, np.arange(len(points)).reshape(-1, 3), visual=visual).apply_transform(pose)

    def _triangles(self, piece: Drawn) -> tuple[np.ndarray, np.ndarray | None]:
        """The corners (T, 3, 3), and a mesh's own texture coordinates (T, 3, 2)."""
        if piece.mesh is None:
            return _primitive(piece.shape["kind"], piece.shape["size"]).triangles, None
        read = meshes.hfield_triangles if piece.mesh[0] == shapes.HFIELD else meshes.mesh_triangles
        triangles = read(self._model, piece.mesh[1])
        return triangles.corners, triangles.uvs


def _primitive(kind: int, size: np.ndarray) -> trimesh.Trimesh:
    make = trimesh.creation
    match kind:
        case shapes.PLANE:
            x, y = np.where(size[:2] < shapes.ENDLESS, size[:2], _ENDLESS_AS)
            return trimesh.Trimesh([(-x, -y, 0), (x, -y, 0), (x, y, 0), (-x, y, 0)], [(0, 1, 2), (0, 2, 3)])
        case shapes.BOX:
            return make.box(2 * size)
        case shapes.CAPSULE:
            return make.capsule(2 * size[1], size[0], [16, 16])
        case shapes.CYLINDER:
            return make.cylinder(size[0], 2 * size[1])
    return make.icosphere(3).apply_scale(size)


@wp.kernel
def _map_triangles(
    no_meshes: Meshes, material: Material, kind: int, half: wp.vec3, corners: wp.array[wp.mat33], out: wp.array[Vectors]
) -> None:
    """`texture_points` of each triangle's corners, and then of its middle."""
    own = corners[wp.tid()]
    middle = (own[0] + own[1] + own[2]) / 3.0
    points = wp.matrix_from_cols(own[0], own[1], own[2], middle)
    if material.mapping == materials.CUBE:  # A box's corner lies on three of the faces.
        points += (spread(middle) - points) * 1e-3
    normals = spread(wp.normalize(wp.cross(own[1] - own[0], own[2] - own[0])))
    if kind == shapes.CAPSULE and material.mapping == materials.AROUND:
        normals = primitive_normals(kind, wp.vec3(half[0], half[2] - half[0], 0.0), points)
    on_texture, _density = texture_points(
        no_meshes, material.mapping, material, kind, half, 1.0, wp.vec4(), points, normals, False
    )
    out[wp.tid()] = on_texture


def _mapped(corners: np.ndarray, shape: dict[str, Any], fields: dict[str, Any], faces: int) -> np.ndarray:
    """Texture coordinates (T, 3, 2) as cameras have them. A cube's `faces` lie one above the other."""
    scale, shift = wp.vec3(*fields["uv_scale"]), wp.vec2(*fields.get("uv_shift", (0, 0)))
    material = struct_of(Material, mapping=fields["mapping"], uv_scale=scale, uv_shift=shift)
    out = wp.empty(len(corners), dtype=Vectors, device="cpu")
    triangles = wp.array(corners.astype(np.float32), dtype=wp.mat33, device="cpu")
    arguments = [Meshes(), material, shape["kind"], wp.vec3(*shape["half"]), triangles, out]
    wp.launch(_map_triangles, len(corners), arguments, device="cpu")
    points, middles = np.split(out.numpy().mT, [3], 1)
    u, v, face = np.where(points[..., 2:] == middles[..., 2:], points, middles).transpose(2, 0, 1)
    if fields["mapping"] == materials.AROUND:  # Or a triangle on the seam would wear the whole texture.
        u -= np.round((u - middles[..., 0]) / scale[0]) * scale[0]
    return np.dstack([u, (face + v) / faces if faces > 1 else v])
