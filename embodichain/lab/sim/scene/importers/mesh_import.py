"""From what trimesh reads to `MeshPiece`s."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import trimesh
from PIL import Image

from embodichain.lab.sim.scene.importers.mesh_files import LARGEST_TEXTURE, MeshPiece

_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tga", ".bmp", ".tif", ".tiff", ".webp")


class _Resolver(trimesh.resolvers.FilePathResolver):
    """Notes the files that could not be used, which trimesh passes over in silence."""

    def __init__(self, path: Path, read_beside: Callable[[str], bytes]) -> None:
        super().__init__(str(path))
        self._read, self.problems = read_beside, dict[str, str]()

    def get(self, name: str) -> bytes:
        try:
            data = self._read(name)
            if name.strip().lower().endswith(_IMAGE_SUFFIXES):
                Image.open(io.BytesIO(data)).load()
            return data
        except OSError as error:
            self.problems[name] = f"{name.strip()} ({error.strerror or error})"
            raise


def import_mesh(path: Path, read_beside: Callable[[str], bytes]) -> tuple[list[MeshPiece], list[str]]:
    """The pieces, and a description of each file that they had to do without. `read_beside` reads those."""
    resolver, kind = _Resolver(path, read_beside), path.suffix.lower()[1:]
    options: dict[str, Any] = {"split_objects": True} if kind == "obj" else {}
    try:
        scene = trimesh.load_scene(io.BytesIO(path.read_bytes()), kind, resolver, process=False, **options)
        placed = [(scene.geometry[name], matrix) for matrix, name in map(scene.graph.get, scene.graph.nodes_geometry)]
        pieces = [
            _piece(mesh, matrix) for mesh, matrix in placed if isinstance(mesh, trimesh.Trimesh) and len(mesh.faces)
        ]
    except Exception as error:  # Its parsers raise whatever they run into.
        raise ValueError(f"the mesh {path} is damaged: {type(error).__name__}: {error}") from None
    if not (pieces := [piece for piece in pieces if len(piece.faces)]):
        raise ValueError(f"the mesh {path} has no triangles: it is empty, cut short, or no {kind.upper()} file")
    return pieces, list(resolver.problems.values())


def _piece(mesh: trimesh.Trimesh, matrix: np.ndarray) -> MeshPiece:
    metres = trimesh.units.unit_conversion(mesh.units, "meters") if mesh.units else 1.0
    points = trimesh.transform_points(mesh.vertices, matrix) * metres
    if not np.isfinite(points).all():
        raise ValueError("a vertex is not finite")
    welded = trimesh.Trimesh(points, mesh.faces, process=True)
    is_inside_out = welded.volume < 0 if welded.is_watertight else np.linalg.det(matrix[:3, :3]) < 0
    kept, turn = welded.area_faces > 1e-14, slice(None, None, -1 if is_inside_out else 1)
    piece = MeshPiece(np.float32(welded.vertices), np.int32(welded.faces[kept, turn]))  # type: ignore[arg-type]
    visual: Any = mesh.visual
    if visual.kind in ("vertex", "face"):
        piece.rgba = visual.main_color / 255
    elif visual.kind == "texture":
        is_pbr = isinstance(material := visual.material, trimesh.visual.material.PBRMaterial)
        colour, image = (
            (material.baseColorFactor, material.baseColorTexture) if is_pbr else (material.diffuse, material.image)
        )
        if image is not None and visual.uv is not None and image.format:  # Without a format it is trimesh's stand-in.
            image = image.convert("RGB")
            image.thumbnail((LARGEST_TEXTURE, LARGEST_TEXTURE))
            piece.texture = np.array(image)
            piece.uvs = (visual.uv[mesh.faces[kept, turn]].reshape(-1, 2) * (1, -1) + (0, 1)).astype(np.float32)
            piece.rgba = np.ones(4) if colour is None or not is_pbr else colour / 255
        elif image is None and colour is not None:
            piece.rgba = colour / 255
    return piece
