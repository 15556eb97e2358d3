"""One episode's HDF5 file. It gets its name only when it is whole and on the disk, so nothing later can harm it."""

import contextlib
import io
import math
import os
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from embodichain.utils.extras import needs_extra

with needs_extra("record"):
    import h5py
    from isal import isal_zlib

FORMAT_VERSION = 1
PATTERN = "episode_*.h5"
TRANSITIONS = ("action", "reward", "terminated", "truncated")
"""These have a row for each step. All else has one more, for the state before the first."""

_CHUNK_BYTES, _CHUNK_STEPS = 2**16, 128
_ONE_FILE_AT_A_TIME = threading.Lock()  # h5py's own lock would change hands at every call.


class Blank:
    """The file that each episode starts as, since copying datasets is far quicker than creating them.

    `rows` has one row of each dataset. Episodes will grow by `steps` rows at a time, which is a power of two.
    """

    def __init__(self, rows: Mapping[str, np.ndarray], steps: int, attributes: Mapping[str, Any]) -> None:
        steps = min(steps, _CHUNK_STEPS)
        self.chunk_steps = {name: min(power_of_two(_CHUNK_BYTES // row.nbytes), steps) for name, row in rows.items()}
        with h5py.File(image := io.BytesIO(), "w", libver=("v110", "v110")) as file:
            file.attrs.update({"format_version": FORMAT_VERSION, "env_id": 0, **attributes})
            for name, row in rows.items():
                shape, most, chunk = ((size, *row.shape) for size in (0, None, self.chunk_steps[name]))
                file.create_dataset(name, shape, row.dtype, maxshape=most, chunks=chunk, compression="gzip")
        self.image = image.getvalue()


class EpisodeFile:
    """It is open only while it grows, since thousands may be under way."""

    def __init__(self, folder: Path, number: int, env: int, blank: Blank) -> None:
        self._path = folder / f"episode_{number:06}.h5"
        self._partial, self._env, self._blank = folder / f".{self._path.name}.partial", env, blank
        self._length = 0

    def append(self, rows: Mapping[str, np.ndarray], is_last: bool) -> None:
        """Add contiguous rows (T, ...) to the datasets of those names."""
        chunks = {name: _compressed(values, self._blank.chunk_steps[name]) for name, values in rows.items()}
        try:
            with _PatientFile(self._partial, "r+" if self._length else "w+") as stream:
                if not self._length:
                    stream.write(self._blank.image)
                self._extend(stream, rows, chunks)
                if is_last:
                    os.fsync(stream.fileno())
            if is_last:
                self._partial.replace(self._path)
        except OSError as error:
            raise OSError(
                f"cannot write {self._path}: {error.strerror or error}. The episodes before it are whole"
            ) from None
        self._length += len(rows["reward"])

    def discard(self) -> None:
        """Remove an unfinished episode."""
        with contextlib.suppress(OSError):
            self._partial.unlink()

    def _extend(self, stream: io.FileIO, rows: Mapping[str, np.ndarray], chunks: dict[str, dict[int, bytes]]) -> None:
        with _ONE_FILE_AT_A_TIME, h5py.File(stream, "r+") as file:
            if not self._length:
                h5py.h5a.open(file.id, b"env_id").write(np.array(self._env))
            for name, values in rows.items():
                dataset, corner = h5py.h5d.open(file.id, name.encode()), (0,) * (values.ndim - 1)
                dataset.set_extent((self._length + len(values), *values.shape[1:]))
                for first, chunk in chunks[name].items():
                    dataset.write_direct_chunk((self._length + first, *corner), chunk)


class _PatientFile(io.FileIO):
    """Keeps a failed write to itself until it closes, since HDF5 crashes the process when it hears of one."""

    _failure: OSError | None = None

    def write(self, data: Any) -> int:
        left = memoryview(data)
        try:
            while left:
                left = left[super().write(left) :]
        except OSError as error:
            self._failure = error
        return len(data)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self._failure = error
            return 0

    def __exit__(self, *_: object) -> None:
        self.close()
        if self._failure is not None:
            raise self._failure


def power_of_two(most: int) -> int:
    """The largest that is not above `most`, and at least 1."""
    return 1 << max(most.bit_length() - 1, 0)


def _compressed(rows: np.ndarray, steps: int) -> dict[int, bytes]:
    """Chunks by their first row. HDF5's own deflate is four times slower, and runs on one thread at a time."""
    data, size = rows.reshape(-1).view(np.uint8), steps * rows.itemsize * math.prod(rows.shape[1:])
    chunks: list[Any] = [data[first : first + size] for first in range(0, len(data), size)]
    if chunks and len(chunks[-1]) < size:
        chunks[-1] = bytes(chunks[-1]).ljust(size, b"\0")
    return {index * steps: isal_zlib.compress(chunk, 0) for index, chunk in enumerate(chunks)}
