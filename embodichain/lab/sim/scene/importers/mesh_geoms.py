"""Putting the pieces of mesh files into a spec."""

from pathlib import Path
from typing import Any

import mujoco
import numpy as np
from mujoco import mjtMeshInertia

from embodichain.lab.sim.scene.importers.convex_parts import convex_parts, decomposed_parts, is_flat
from embodichain.lab.sim.scene.importers.mesh_files import MESH_SUFFIXES, MeshPiece, joined, read_mesh

HIDDEN_GROUP = 3

_MOST_STL_FACES = 200_000  # That MuJoCo reads.


class MeshAssets:
    """Each method returns the attributes of the geoms for one file. A file and scale are stored once."""

    def __init__(self, spec: mujoco.MjSpec, gltf_up: str = "y", collision: str = "parts") -> None:
        """`gltf_up` and `collision` are as in `MeshCfg`."""
        self._spec, self._gltf_up, self._collision = spec, gltf_up, collision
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
        """A convex geom for each part of the file."""
        if (key := ("hull", path, *scale)) not in self._geoms:
            if self._collision != "hull":
                pieces = read_mesh(
                    path, self._gltf_up, convex_parts if self._collision == "parts" else decomposed_parts
                )
            else:
                pieces = self._read(path)
                # Tools for convex decomposition write each hull as an object of an OBJ file.
                if path.suffix.lower() != ".obj" or any(is_flat(piece.vertices) for piece in pieces):
                    pieces = [joined(pieces)]
            if is_flat(joined(pieces).vertices * scale):
                raise ValueError(f"the mesh {path} is flat, so it has no volume to collide with")
            plain = [MeshPiece(piece.vertices, piece.faces) for piece in pieces]
            self._geoms[key] = [self._mesh(piece, scale, mjtMeshInertia.mjMESH_INERTIA_CONVEX) for piece in plain]
        return self._geoms[key]

    def _read(self, path: Path) -> list[MeshPiece]:
        if path not in self._pieces:
            self._pieces[path] = read_mesh(path, self._gltf_up)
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


def convert_foreign_meshes(spec: mujoco.MjSpec, gltf_up: str) -> None:
    """Read in those meshes of an MJCF file that MuJoCo's own decoders would refuse."""
    for mesh in spec.meshes:
        name = Path(mesh.file).name if spec.strippath else mesh.file
        path = Path(spec.modelfiledir, mesh.compiler.meshdir, name)
        if path.suffix.lower() in MESH_SUFFIXES and path.is_file() and not _is_read_by_mujoco(path):
            mesh.name = mesh.name or path.stem
            mesh.file = mesh.content_type = ""
            _fill(mesh, joined(read_mesh(path, gltf_up)))


def _is_read_by_mujoco(path: Path) -> bool:
    if path.suffix.lower() != ".stl":
        return path.suffix.lower() == ".obj"
    with path.open("rb") as file:
        faces = int.from_bytes(file.read(84)[80:], "little")  # In a text STL these are letters, and so are many.
    return faces <= _MOST_STL_FACES


def _fill(mesh: mujoco.MjsMesh, piece: MeshPiece) -> None:
    padding = [piece.vertices.mean(0, keepdims=True)] * (len(piece.vertices) < 4)  # MuJoCo wants four.
    mesh.uservert, mesh.userface = np.concatenate([piece.vertices, *padding]).ravel(), piece.faces.ravel()
    if piece.uvs is not None:
        mesh.usertexcoord, mesh.userfacetexcoord = piece.uvs.ravel(), np.arange(len(piece.uvs))
