"""One episode's HDF5 file. It gets its name only when it is whole and on the disk, so nothing later can harm it."""

import contextlib
import io
import itertools
import marshal
import math
import os
import threading
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from embodichain.utils.extras import needs_extra

with needs_extra("record"):
    import h5py
    from isal import isal_zlib

FORMAT_VERSION = 1
PATTERN = "episode_*.h5"
TRANSITIONS = ("action", "reward", "terminated", "truncated", "diverged")
"""These have a row for each step. All else has one more, for the state before the first."""

_SLASH = "%2F"
_CHUNK_BYTES, _CHUNK_STEPS = 2**16, 128
_ONE_FILE_AT_A_TIME = threading.Lock()  # h5py's own lock would change hands at every call.

_Chunk = tuple[str, int, bytes]  # A dataset's name, the first row, and the deflated rows.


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
    """Until the episode ends, its compressed chunks wait in a plain file, which is far quicker to open."""

    def __init__(self, folder: Path, number: int, env: int, blank: Blank) -> None:
        self._path, self._env, self._blank = folder / f"episode_{number:06}.h5", env, blank
        self._waiting, self._partial = (folder / f".{self._path.stem}.{kind}" for kind in ("chunks", "partial"))
        self._waiting_steps = 0

    def append(self, rows: Mapping[str, np.ndarray], is_last: bool) -> None:
        """Add contiguous rows (T, ...) to the datasets of those names."""
        chunks = [
            (name, self._waiting_steps + first, chunk)
            for name, values in rows.items()
            for first, chunk in _compressed(values, self._blank.chunk_steps[name])
        ]
        try:
            if is_last:
                shapes = {name: (self._waiting_steps + len(own), *own.shape[1:]) for name, own in rows.items()}
                self._finish(shapes, itertools.chain(self._earlier_chunks(), chunks))
            else:
                with self._waiting.open("ab") as stream:
                    marshal.dump(chunks, stream)
                self._waiting_steps += len(rows["reward"])
        except OSError as error:
            raise OSError(
                f"cannot write {self._path}: {error.strerror or error}. The episodes before it are whole"
            ) from None

    def discard(self) -> None:
        """Remove all but a finished episode's file."""
        for path in (self._waiting, self._partial):
            with contextlib.suppress(OSError):
                path.unlink()

    def _earlier_chunks(self) -> Iterator[_Chunk]:
        if self._waiting_steps:
            with self._waiting.open("rb") as stream:
                while stream.peek(1):
                    yield from marshal.load(stream)

    def _finish(self, shapes: Mapping[str, tuple[int, ...]], chunks: Iterable[_Chunk]) -> None:
        with _PatientFile(self._partial, "w+") as stream:
            stream.write(self._blank.image)
            with _ONE_FILE_AT_A_TIME, h5py.File(stream, "r+") as file:
                h5py.h5a.open(file.id, b"env_id").write(np.array(self._env))
                datasets = {name: h5py.h5d.open(file.id, name.encode()) for name in shapes}
                for name, shape in shapes.items():
                    datasets[name].set_extent(shape)
                for name, first, chunk in chunks:
                    datasets[name].write_direct_chunk((first, *[0] * len(shapes[name][1:])), chunk)
            os.fsync(stream.fileno())
        self._partial.replace(self._path)
        self.discard()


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


def dataset_name(*key: str) -> str:
    """The path of a nested key. To HDF5 a slash, as in the uid of a file's loose object, would start a group."""
    return "/".join(part.replace("/", _SLASH) for part in key)


def dataset_key(name: str) -> tuple[str, ...]:
    """The inverse of `dataset_name`."""
    return tuple(part.replace(_SLASH, "/") for part in name.split("/"))


def power_of_two(most: int) -> int:
    """The largest that is not above `most`, and at least 1."""
    return 1 << max(most.bit_length() - 1, 0)


def _compressed(rows: np.ndarray, steps: int) -> list[tuple[int, bytes]]:
    """Each chunk after its first row. HDF5's own deflate is four times slower, and runs on one thread at a time."""
    data, size = rows.reshape(-1).view(np.uint8), steps * rows.itemsize * math.prod(rows.shape[1:])
    chunks: list[Any] = [data[first : first + size] for first in range(0, len(data), size)]
    if chunks and len(chunks[-1]) < size:
        chunks[-1] = bytes(chunks[-1]).ljust(size, b"\0")
    return [(index * steps, isal_zlib.compress(chunk, 0)) for index, chunk in enumerate(chunks)]
