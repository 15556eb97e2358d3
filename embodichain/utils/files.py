"""Writing files safely, and the user's cache folder, which Warp, Numba and the mesh importer all use."""

import atexit
import os
import shutil
import tempfile
import warnings
from pathlib import Path


def write_whole(path: Path, data: bytes) -> None:
    """Replace `path` in one step, so that a kill or a full disk leaves the old file or the whole new one."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        partial.unlink(missing_ok=True)


def cache_home() -> Path:
    """As the XDG specification has it."""
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()


def replace_read_only_cache() -> None:
    """If the folder cannot be written, give this process and its children a private one until it exits."""
    home = cache_home().absolute()
    if not os.access(next(folder for folder in (home, *home.parents) if os.access(folder, os.F_OK)), os.W_OK):
        os.environ["XDG_CACHE_HOME"] = tempfile.mkdtemp(prefix="embodichain-")
        atexit.register(shutil.rmtree, os.environ["XDG_CACHE_HOME"], ignore_errors=True)
        warnings.warn(f"{home} is read-only, so each start compiles anew: set XDG_CACHE_HOME", stacklevel=2)
