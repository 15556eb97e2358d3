"""Putting the pieces of mesh files into a spec."""

import re
from pathlib import Path
from typing import Any

import mujoco
import numpy as np
from mujoco import mjtMeshInertia

from embodichain.lab.sim.scene.importers.mesh_files import MESH_SUFFIXES, MeshPiece, read_mesh

HIDDEN_GROUP = 3

_THINNEST_HULL = 1e-5  # Metres.


class MeshAssets:
    """Each method returns the attributes of the geoms for one file. A file and scale are stored once."""

    def __init__(self, spec: mujoco.MjSpec) -> None:
        self._spec = spec
        self._geoms: dict[tuple[Any, ...], list[dict[str, Any]]] = {}
        self._materials: dict[int, str] = {}
        self._pieces: dict[Path, list[MeshPiece]] = {}

    def visuals(self, path: Path, scale: np.ndarray) -> list[dict[str, Any]]:
        """A geom for each piece, with `rgba` or `material` where the file gives one."""
        if (key := ("visual", path, *scale)) not in self._geoms:
            pieces = self._read(path)
            self._geoms[key] = [
                self._mesh(x, scale, mjtMeshInertia.mjMESH_INERTIA_SHELL) | self._look(x) for x in pieces
            ]
        return self._geoms[key]

    def hulls(self, path: Path, scale: np.ndarray) -> list[dict[str, Any]]:
        """One convex geom; or one for each object of an OBJ file, as tools for convex decomposition write them."""
        if (key := ("hull", path, *scale)) not in self._geoms:
            pieces = self._read(path)
            if path.suffix.lower() != ".obj" or any(_is_flat(piece.vertices * scale) for piece in pieces):
                pieces = [joined(pieces)]
            if _is_flat(pieces[0].vertices * scale):
                raise ValueError(f"the mesh {path} is flat, so it has no volume to collide with")
            plain = [MeshPiece(piece.vertices, piece.faces) for piece in pieces]
            self._geoms[key] = [self._mesh(piece, scale, mjtMeshInertia.mjMESH_INERTIA_CONVEX) for piece in plain]
        return self._geoms[key]

    def _read(self, path: Path) -> list[MeshPiece]:
        if path not in self._pieces:
            self._pieces[path] = read_mesh(path)
        return self._pieces[path]

    def _mesh(self, piece: MeshPiece, scale: np.ndarray, inertia: Any) -> dict[str, Any]:
        mesh = self._spec.add_mesh(name=f"mesh_{len(self._spec.meshes)}", scale=scale, inertia=inertia)
        _fill(mesh, piece)
        return {"type": mujoco.mjtGeom.mjGEOM_MESH, "meshname": mesh.name}

    def _look(self, piece: MeshPiece) -> dict[str, Any]:
        if piece.texture is None:
            return {} if piece.rgba is None else {"rgba": piece.rgba}
        if (key := hash((piece.texture.tobytes(), str(piece.rgba)))) not in self._materials:
            self._materials[key] = add_textured_material(self._spec, piece.texture, piece.rgba)
        return {"material": self._materials[key]}


def add_textured_material(spec: mujoco.MjSpec, pixels: np.ndarray, rgba: Any = (1, 1, 1, 1)) -> str:
    """Store an image (H, W, 3) uint8. Returns the material's name."""
    name, (height, width, _) = f"texture_{len(spec.textures)}", pixels.shape
    texture = spec.add_texture(name=name, type=mujoco.mjtTexture.mjTEXTURE_2D, width=width, height=height, nchannel=3)
    texture.data = pixels.tobytes()
    spec.add_material(name=name, rgba=rgba, specular=0.2).textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = name
    return name


def joined(pieces: list[MeshPiece]) -> MeshPiece:
    """The pieces as one, which keeps texture coordinates only if there was just one."""
    if len(pieces) == 1:
        return pieces[0]
    firsts = np.cumsum([0] + [len(piece.vertices) for piece in pieces])
    faces = [piece.faces + first for piece, first in zip(pieces, firsts, strict=False)]
    return MeshPiece(np.concatenate([piece.vertices for piece in pieces]), np.concatenate(faces))


def convert_foreign_meshes(spec: mujoco.MjSpec) -> None:
    """Read in those meshes of an MJCF file that MuJoCo has no decoder for."""
    for mesh in spec.meshes:
        name = Path(mesh.file).name if spec.strippath else mesh.file
        path = Path(spec.modelfiledir, mesh.compiler.meshdir, name)
        kind = path.suffix.lower()
        if kind in MESH_SUFFIXES and kind != ".obj" and path.is_file() and (kind != ".stl" or _is_text_stl(path)):
            mesh.file = mesh.content_type = ""
            _fill(mesh, joined(read_mesh(path)))


def _is_text_stl(path: Path) -> bool:
    with path.open("rb") as file:
        return re.match(rb"\s*solid[^\n]*\s*facet\s", file.read(1000), re.IGNORECASE) is not None


def _fill(mesh: mujoco.MjsMesh, piece: MeshPiece) -> None:
    padding = [piece.vertices.mean(0, keepdims=True)] * (len(piece.vertices) < 4)  # MuJoCo wants four.
    mesh.uservert, mesh.userface = np.concatenate([piece.vertices, *padding]).ravel(), piece.faces.ravel()
    if piece.uvs is not None:
        mesh.usertexcoord, mesh.userfacetexcoord = piece.uvs.ravel(), np.arange(len(piece.uvs))


def _is_flat(points: np.ndarray) -> bool:
    return bool(np.linalg.eigvalsh(np.cov(points.T))[0] < _THINNEST_HULL**2)
