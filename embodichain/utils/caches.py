"""The user's cache folder, which Warp, Numba and the mesh importer all use."""

import atexit
import os
import shutil
import tempfile
import warnings
from pathlib import Path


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
