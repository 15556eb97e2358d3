"""Reading STL, OBJ, DAE, glTF and PLY files through trimesh, with a cache that notices edits."""

import contextlib
import hashlib
import io
import json
import os
import re
import warnings
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath
from typing import Any
from urllib.parse import unquote

import numpy as np
from PIL import Image

from embodichain.utils.files import cache_home, write_whole

MESH_SUFFIXES = (".stl", ".obj", ".dae", ".glb", ".gltf", ".ply")

_GLTF_SUFFIXES = (".glb", ".gltf")
_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tga", ".bmp", ".tif", ".tiff", ".webp")
_CACHE_VERSION = 2


@dataclass
class MeshPiece:
    """The triangles of one object and material, in metres."""

    vertices: np.ndarray
    """(V, 3), each once."""
    faces: np.ndarray
    """(T, 3), anticlockwise from outside."""
    rgba: np.ndarray | None = None
    uvs: np.ndarray | None = None
    """(T * 3, 2) for the faces' corners, from the top left of a texture."""
    texture: np.ndarray | None = None
    """(H, W, 3) uint8."""


def read_mesh(
    path: Path, gltf_up: str = "y", convert: Callable[[list[MeshPiece]], list[MeshPiece]] | None = None
) -> list[MeshPiece]:
    """A file's pieces, or what `convert` makes of their shapes, which is cached too.

    A material or texture file that cannot be used warns, and leaves the pieces plain.
    """
    if path.suffix.lower() not in MESH_SUFFIXES:
        raise ValueError(f"{path} is not a mesh of a known kind: {', '.join(MESH_SUFFIXES)}")
    key = hashlib.sha256(os.fsencode(f"{path.absolute()} {convert and convert.__name__}")).hexdigest()
    folder = os.environ.get("EMBODICHAIN_CACHE") or cache_home() / "embodichain"
    cache = Path(folder).expanduser() / f"{key}.npz"
    if (pieces := _cached(cache)) is None:
        files = _SideFiles(path)
        pieces = _imported(path, files)
        pieces, problems = (convert(pieces), []) if convert else (pieces, list(files.problems.values()))
        for problem in problems:
            warnings.warn(f"{path} is drawn without {problem}", stacklevel=2)
        if not problems:
            _store(cache, files.digests, pieces)
    if gltf_up == "y" and path.suffix.lower() in _GLTF_SUFFIXES:
        return [replace(x, vertices=x.vertices[:, [0, 2, 1]] * np.array([1, -1, 1], np.float32)) for x in pieces]
    return pieces


def joined(pieces: list[MeshPiece]) -> MeshPiece:
    """The pieces' triangles as one, with texture coordinates if they all have some."""
    firsts = np.cumsum([0] + [len(piece.vertices) for piece in pieces], dtype=np.int32)
    faces = [piece.faces + first for piece, first in zip(pieces, firsts, strict=False)]
    uvs = [piece.uvs for piece in pieces if piece.uvs is not None]
    vertices = np.concatenate([piece.vertices for piece in pieces])
    return MeshPiece(vertices, np.concatenate(faces), uvs=np.concatenate(uvs) if len(uvs) == len(pieces) else None)


class _SideFiles:
    """Reads the materials, textures and buffers that a mesh names. trimesh would pass over a bad one in silence."""

    def __init__(self, mesh: Path) -> None:
        self._folder = mesh.absolute().parent
        self.digests = {str(mesh.absolute()): _digest(mesh)}
        self.problems: dict[str, str] = {}

    def get(self, name: str) -> bytes:
        written = PureWindowsPath(unquote(name.strip().removeprefix("file://")))
        # Exporters often write the path that the texture had on the artist's machine.
        places = [self._folder / written.as_posix(), self._folder / written.name]
        self.digests |= {str(place): _digest(place) for place in places}
        try:
            data = next((place for place in places if place.is_file()), places[0]).read_bytes()
            if written.suffix.lower() in _IMAGE_SUFFIXES:
                Image.open(io.BytesIO(data)).load()
            return data
        except OSError as error:
            self.problems[name] = f"{name.strip()} ({error.strerror or error})"
            raise

    __getitem__ = get


def _imported(path: Path, files: Any) -> list[MeshPiece]:
    import trimesh  # Importing it takes longer than a cached load.

    suffix = path.suffix.lower()
    options: dict[str, Any] = {"split_objects": True} if suffix == ".obj" else {}
    try:
        data = _without_broken_materials(path.read_bytes(), files) if suffix == ".dae" else path.read_bytes()
        scene = trimesh.load_scene(io.BytesIO(data), suffix[1:], files, process=False, **options)
        pieces = []
        textures: dict[int, np.ndarray] = {}
        for matrix, name in map(scene.graph.get, scene.graph.nodes_geometry):
            if not isinstance(mesh := scene.geometry[name], trimesh.Trimesh) or not len(mesh.faces):
                continue
            metres = trimesh.units.unit_conversion(mesh.units, "meters") if mesh.units else 1.0
            points = trimesh.transform_points(mesh.vertices, matrix) * metres
            if not np.isfinite(points).all():
                raise ValueError("a vertex is not finite")
            welded = trimesh.Trimesh(points, mesh.faces, process=True)
            is_inside_out = welded.volume < 0 if welded.is_watertight else np.linalg.det(matrix[:3, :3]) < 0
            kept, turn = welded.area_faces > 1e-14, slice(None, None, -1 if is_inside_out else 1)
            if kept.any():
                pieces.append(MeshPiece(welded.vertices.astype(np.float32), welded.faces[kept, turn].astype(np.int32)))
                _add_look(pieces[-1], mesh.visual, mesh.faces[kept, turn], textures)
                if suffix in _GLTF_SUFFIXES:
                    _apply_alpha_mode(pieces[-1], getattr(mesh.visual, "material", None))
    except Exception as error:  # Its parsers raise whatever they run into.
        raise ValueError(f"the mesh {path} is damaged: {type(error).__name__}: {error}") from None
    if not pieces:
        raise ValueError(f"the mesh {path} has no triangles: it is empty, cut short, or no {suffix[1:].upper()} file")
    return pieces


def _without_broken_materials(dae: bytes, files: _SideFiles) -> bytes:
    """pycollada would drop, in silence, every object that uses a material which it cannot read."""
    import collada

    looks = re.sub(rb"<(library_(?:geometries|visual_scenes|nodes))\b[^>]*(?<!/)>.*?</\1>", b"", dae, flags=re.DOTALL)
    sound = {x.id for x in collada.Collada(io.BytesIO(looks), ignore=[collada.DaeError]).materials}

    def kept(use: re.Match[bytes]) -> bytes:
        if (target := re.search(rb"target=.#?([^\"']*)", use[0])) is None or (name := target[1].decode()) in sound:
            return use[0]
        files.problems[name] = f"its material {name} (it is damaged)"
        return b""

    return re.sub(rb"<instance_material\b[^>]*?(?:/>|>.*?</instance_material>)", kept, dae, flags=re.DOTALL)


def _add_look(piece: MeshPiece, visual: Any, corners: np.ndarray, textures: dict[int, np.ndarray]) -> None:
    """`corners` (T, 3) index trimesh's vertices. Pieces with one image share its entry in `textures`."""
    if visual.kind in ("vertex", "face"):
        piece.rgba = visual.main_color / 255
    if visual.kind != "texture":
        return
    is_pbr = hasattr(material := visual.material, "baseColorFactor")
    colour, image = (
        (material.baseColorFactor, material.baseColorTexture) if is_pbr else (material.diffuse, material.image)
    )
    if visual.uv is not None and len(visual.uv) > corners.max():
        piece.uvs = (visual.uv[corners].reshape(-1, 2) * (1, -1) + (0, 1)).astype(np.float32)
    if image is None:
        piece.rgba = None if colour is None else colour / 255
    elif piece.uvs is not None and image.format:  # Without a format it is trimesh's stand-in.
        if id(image) not in textures:
            textures[id(image)] = np.array(image.convert("RGB"))
        piece.texture = textures[id(image)]
        piece.rgba = colour / 255 if is_pbr and colour is not None else np.ones(4)


def _apply_alpha_mode(piece: MeshPiece, material: Any) -> None:
    """In glTF an alpha means translucency only in the mode BLEND."""
    if piece.rgba is not None and (mode := getattr(material, "alphaMode", None)) != "BLEND":
        cutoff = 0 if mode != "MASK" else 0.5 if material.alphaCutoff is None else material.alphaCutoff
        piece.rgba[3] = piece.rgba[3] >= cutoff


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else ""


def _cached(cache: Path) -> list[MeshPiece] | None:
    try:
        with np.load(cache) as file:
            version, sources, pieces = json.loads(file["index"].item())
            if version != _CACHE_VERSION or any(_digest(Path(name)) != digest for name, digest in sources.items()):
                return None
            arrays = dict(file)
            return [MeshPiece(**{field: arrays[name] for field, name in piece.items()}) for piece in pieces]
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
        return None


def _store(cache: Path, sources: dict[str, str], pieces: list[MeshPiece]) -> None:
    """Arrays are named by their identity, so that a texture which pieces share is stored once."""
    arrays: dict[str, Any] = {str(id(x)): x for piece in pieces for x in vars(piece).values() if x is not None}
    names = [{field: str(id(x)) for field, x in vars(piece).items() if x is not None} for piece in pieces]
    np.savez(buffer := io.BytesIO(), index=json.dumps([_CACHE_VERSION, sources, names]), **arrays)
    with contextlib.suppress(OSError):  # Without a cache, each load converts anew.
        cache.parent.mkdir(parents=True, exist_ok=True)
        write_whole(cache, buffer.getvalue())
