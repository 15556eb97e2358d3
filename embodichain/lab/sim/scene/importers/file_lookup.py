"""Finding a robot's file, and the files that a URDF names."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from embodichain.utils.config_files import MENAGERIE, anchored
from embodichain.utils.extras import needs_extra


def existing_file(fpath: str) -> Path:
    """An absolute path, so that later compilations do not depend on the working directory."""
    path = _in_menagerie(fpath) if fpath.startswith(MENAGERIE) else Path(anchored(fpath, Path.cwd(), "fpath"))
    if not path.is_file():
        raise FileNotFoundError(f"there is no file {path}")
    return path


def urdf_resource(name: str, urdf: Path, mesh_folder: str = "") -> Path:
    """The file behind a relative path, or a `package://`, `model://` or `file://` address."""
    scheme, _, rest = name.replace("\\", "/").rpartition("://")
    places = [
        place for text in dict.fromkeys([rest, unquote(rest)]) for place in _places(scheme, text, urdf, mesh_folder)
    ]
    if (found := next((place for place in places if place.is_file()), None)) is None:
        hint = "; keep the package's folders as shipped, or set ROS_PACKAGE_PATH" * (scheme in ("package", "model"))
        raise FileNotFoundError(f"{urdf} names {name!r}, and there is no such file{hint}")
    return found


def _places(scheme: str, text: str, urdf: Path, mesh_folder: str) -> Iterator[Path]:
    """Likeliest first."""
    if scheme not in ("package", "model"):
        yield from (urdf.parent / mesh_folder / text, urdf.parent / text, urdf.parent.parent / text)
        return
    text = text.lstrip("/")  # Some write three slashes.
    package, _, inside = text.partition("/")
    folders = list(Path(os.path.normpath(urdf)).parents)
    yield from (folder / inside for folder in folders if package in (folder.name, _package_name(folder)))
    yield from (folder / text for folder in folders)
    for root in filter(None, os.environ.get("ROS_PACKAGE_PATH", "").split(os.pathsep)):
        yield from (Path(root, text), Path(root).parent / text)
    yield from (Path(root, "share", text) for root in os.environ.get("AMENT_PREFIX_PATH", "").split(os.pathsep) if root)
    yield from (folder / inside for folder in folders[:3])  # The package's folder was renamed.


def _package_name(folder: Path) -> str | None:
    manifest = folder / "package.xml"
    found = re.search(rb"<name>\s*([\w-]+)", manifest.read_bytes()) if os.access(manifest, os.R_OK) else None
    return found[1].decode() if found else None


def _in_menagerie(fpath: str) -> Path:
    with needs_extra("menagerie"):
        import mujoco_menagerie
    name, _, entry = fpath.removeprefix(MENAGERIE).partition("/")
    try:
        robot = mujoco_menagerie.get(name)
        return robot.xml(entry.removesuffix(".xml") or robot.default_model).absolute()
    except mujoco_menagerie.MenagerieError as error:
        raise ValueError(f"cannot get {fpath!r}: {error}") from None
