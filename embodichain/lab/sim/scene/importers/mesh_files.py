"""Reading STL, OBJ, DAE and GLB files through trimesh, with a cache that notices edits."""

import contextlib
import hashlib
import io
import json
import os
import warnings
import zipfile
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any
from urllib.parse import unquote

import numpy as np

from embodichain.utils.caches import cache_home
from embodichain.utils.files import write_whole

MESH_SUFFIXES = (".stl", ".obj", ".dae", ".glb", ".gltf", ".ply")
LARGEST_TEXTURE = 512  # Pixels along a side. The ray caster keeps 21 bytes for each.

_CACHE_VERSION = 1


@dataclass
class MeshPiece:
    """The triangles of one object and material, in metres and in the file's axes."""

    vertices: np.ndarray
    """(V, 3), each once."""
    faces: np.ndarray
    """(T, 3), anticlockwise from outside."""
    rgba: np.ndarray | None = None
    uvs: np.ndarray | None = None
    """(T * 3, 2) for the faces' corners, from the top left of `texture`."""
    texture: np.ndarray | None = None
    """(H, W, 3) uint8."""


def read_mesh(path: Path) -> list[MeshPiece]:
    """A file's pieces. A material or texture file that it cannot use warns, and leaves them plain."""
    if path.suffix.lower() not in MESH_SUFFIXES:
        raise ValueError(f"{path} is not a mesh of a known kind: {', '.join(MESH_SUFFIXES)}")
    key = hashlib.sha256(os.fsencode(path.absolute())).hexdigest()
    folder = os.environ.get("EMBODICHAIN_CACHE") or cache_home() / "embodichain"
    cache = Path(folder).expanduser() / f"{key}.npz"
    if (pieces := _cached(cache)) is not None:
        return pieces
    from embodichain.lab.sim.scene.importers.mesh_import import (
        import_mesh,  # Importing trimesh takes longer than a cached load.
    )

    sources = {str(path.absolute()): _digest(path)}

    def read_beside(name: str) -> bytes:
        written = PureWindowsPath(unquote(name.strip().removeprefix("file://")))
        # Exporters often write the path that the texture had on the artist's machine.
        places = [path.parent / written.as_posix(), path.parent / written.name]
        sources.update({str(place.absolute()): _digest(place) for place in places})
        return next((place for place in places if place.is_file()), places[0]).read_bytes()

    pieces, problems = import_mesh(path, read_beside)
    for problem in problems:
        warnings.warn(f"{path} is drawn without {problem}", stacklevel=2)
    if not problems:
        _store(cache, sources, pieces)
    return pieces


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else ""


def _cached(cache: Path) -> list[MeshPiece] | None:
    try:
        with np.load(cache) as arrays:
            version, sources, fields = json.loads(arrays["index"].item())
            if version != _CACHE_VERSION or any(_digest(Path(name)) != digest for name, digest in sources.items()):
                return None
            return [MeshPiece(**{name: arrays[f"{i}.{name}"] for name in own}) for i, own in enumerate(fields)]
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
        return None


def _store(cache: Path, sources: dict[str, str], pieces: list[MeshPiece]) -> None:
    fields = [{name: x for name, x in vars(piece).items() if x is not None} for piece in pieces]
    arrays: dict[str, Any] = {f"{i}.{name}": x for i, own in enumerate(fields) for name, x in own.items()}
    np.savez(buffer := io.BytesIO(), index=json.dumps([_CACHE_VERSION, sources, list(map(list, fields))]), **arrays)
    with contextlib.suppress(OSError):  # Without a cache, each load converts anew.
        cache.parent.mkdir(parents=True, exist_ok=True)
        write_whole(cache, buffer.getvalue())
