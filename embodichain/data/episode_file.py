"""One episode's HDF5 file. It gets its name only when it is whole and on the disk, so nothing later can harm it."""

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from embodichain.utils.extras import needs_extra

with needs_extra("record"):
    import h5py

FORMAT_VERSION = 1
PATTERN = "episode_*.h5"
TRANSITIONS = ("action", "reward", "terminated", "truncated")
"""These have a row for each step. All else has one more, for the state before the first."""

_CHUNK_BYTES = 2**18
_INDEX_BYTES = 2**14
_BYTES_WORTH_CHUNKS = 2**15


class EpisodeFile:
    """It is opened only to append, since thousands may be under way."""

    def __init__(self, folder: Path, number: int, attributes: Mapping[str, Any]) -> None:
        self._path = folder / f"episode_{number:06}.h5"
        self._partial, self._attributes = folder / f".{self._path.name}.partial", attributes
        self._is_begun = False

    def append(self, rows: Mapping[str, np.ndarray], is_last: bool) -> None:
        """Add rows (T, ...) to the datasets of those names."""
        try:
            # HDF5 crashes the process when a write fails, so only Python's writes ever ask the disk for room.
            if self._is_begun:
                room = sum(x.nbytes + 2 * _steps_per_chunk(x) * x[0].nbytes + _INDEX_BYTES for x in rows.values())
                self._append_bytes(bytes(room + room // 8))
                with h5py.File(self._partial, "r+", locking=False) as file:  # As it closes, it gives back the rest.
                    self._extend(file, rows)
            else:
                with h5py.File(self._partial, "w", driver="core", backing_store=False) as file:
                    self._begin(file, rows, is_last)
                    file.flush()
                    self._append_bytes(file.id.get_file_image())
            self._is_begun = True
            if is_last:
                with self._partial.open("r+b") as stream:
                    os.fsync(stream.fileno())
                self._partial.replace(self._path)
        except OSError as error:
            raise OSError(
                f"cannot write {self._path}: {error.strerror or error}. The episodes before it are whole"
            ) from None

    def discard(self) -> None:
        """Remove an unfinished episode."""
        with contextlib.suppress(OSError):
            self._partial.unlink()

    def _append_bytes(self, data: bytes) -> None:
        with self._partial.open("ab") as stream:
            stream.write(data)

    def _begin(self, file: Any, rows: Mapping[str, np.ndarray], is_whole: bool) -> None:
        file.attrs.update({"format_version": FORMAT_VERSION, **self._attributes})
        for name, values in rows.items():
            shape, steps = values.shape[1:], _steps_per_chunk(values)
            data = values[1:] if name in TRANSITIONS else values
            if is_whole and data.nbytes < _BYTES_WORTH_CHUNKS:
                file.create_dataset(name, data=data)
            else:
                file.create_dataset(name, data=data, maxshape=(None, *shape), chunks=(steps, *shape), compression="lzf")

    def _extend(self, file: Any, rows: Mapping[str, np.ndarray]) -> None:
        for name, values in rows.items():
            dataset = file[name]
            dataset.resize(len(dataset) + len(values), 0)
            dataset[-len(values) :] = values


def _steps_per_chunk(rows: np.ndarray) -> int:
    return min(max(_CHUNK_BYTES // rows[0].nbytes, 1), 128)
