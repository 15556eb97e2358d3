"""An HDF5 file of episodes. It gets its name only when it is whole and on the disk, so nothing later can harm it."""

import bisect
import contextlib
import io
import marshal
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from embodichain.utils.extras import needs_extra

with needs_extra("record"):
    import h5py
    from isal import isal_zlib

FORMAT_VERSION = 2
"""Version 1 has one episode in each file, and no index."""

INDEX = "episodes"
NO_SEED = -1

_TRANSITIONS = ("action", "reward", "terminated", "truncated", "diverged", "metrics")
_SLASH = "%2F"
_LARGE_ROW_BYTES, _CHUNK_BYTES, _MOST_CHUNK_ROWS = 2**11, 2**17, 8
_BLOCK_BYTES = 2**21
_LEAST_SAVING, _CHUNKS_LEFT_PLAIN = 0.35, 15

_Chunk = tuple[str, int, bytes, bool]  # A dataset's name, the first row, the rows, and whether they are deflated.
_Run = tuple[bytes, list[_Chunk]]  # Some rows of the small datasets, and the same rows of the large ones.


class Layout:
    """How rows like these (B, ...) are stored. An episode grows by `run` rows at a time, which is a power of two.

    The small datasets travel as one record, since their cost is the number of calls. The large ones are deflated
    as they come.
    """

    def __init__(self, rows: Mapping[str, np.ndarray], run: int) -> None:
        self.fields = {name: (values.dtype, values.shape[1:]) for name, values in rows.items()}
        self.chunk_rows = {
            name: min(power_of_two(_CHUNK_BYTES // size), _MOST_CHUNK_ROWS, run)
            for name, values in rows.items()
            if (size := values[0].nbytes) >= _LARGE_ROW_BYTES and not is_transition(name)
        }
        self.small = np.dtype([(name, *own) for name, own in self.fields.items() if name not in self.chunk_rows])
        self.alignment = max(self.chunk_rows.values(), default=1)
        self._plain_chunks_due = dict.fromkeys(rows, 0)

    def chunk(self, name: str, first_row: int, rows: Any) -> _Chunk:
        """Some bytes of a dataset, deflated unless that has lately saved little: noise is slowest and gains least.

        HDF5's own deflate is four times slower, and runs on one thread at a time.
        """
        if self._plain_chunks_due[name] > 0:
            self._plain_chunks_due[name] -= 1
            return name, first_row, bytes(rows), False
        deflated = isal_zlib.compress(rows, 0)
        if len(deflated) > (1 - _LEAST_SAVING) * len(rows):
            self._plain_chunks_due[name] = _CHUNKS_LEFT_PLAIN
        return name, first_row, deflated, True


@dataclass(eq=False)
class Episode:
    """One that is not saved yet. All but its last run of rows wait in a plain, hidden file."""

    folder: Path
    number: int
    env_id: int
    seed: int
    success: bool = False
    rows: int = 0
    nbytes: int = 0
    _last: _Run = field(default=(b"", []), repr=False)
    _has_file: bool = False

    def append(self, layout: Layout, small: np.ndarray, large: Mapping[str, np.ndarray], is_last: bool) -> None:
        """Add a run of contiguous rows."""
        chunks = [
            layout.chunk(name, self.rows + first, rows)
            for name, values in large.items()
            for first, rows in _in_chunks(values, layout.chunk_rows[name])
        ]
        self.rows += len(small)
        self.nbytes += small.nbytes + sum(len(chunk[2]) for chunk in chunks)
        if is_last:
            self._last = small.tobytes(), chunks
        else:
            self._has_file = True
            with _explained(self._path), self._path.open("ab") as stream:
                marshal.dump((small.tobytes(), chunks), stream)

    def runs(self) -> Iterator[_Run]:
        """All that was appended."""
        if self._has_file:
            with self._path.open("rb") as stream:
                while stream.peek(1):
                    yield marshal.load(stream)
        yield self._last

    def discard(self) -> None:
        """Remove its hidden file."""
        if self._has_file:
            with contextlib.suppress(OSError):
                self._path.unlink()

    @property
    def _path(self) -> Path:
        return self.folder / f".episode_{self.number:06}.rows"


def write_episodes(episodes: Sequence[Episode], layout: Layout, attributes: Mapping[str, Any], pool: Executor) -> None:
    """Save ended episodes one after another in a new file, which is named after the first."""
    path = episodes[0].folder / f"episodes_{episodes[0].number:06}.h5"
    partial, rows = path.with_name(f".{path.stem}.partial"), np.array([episode.rows for episode in episodes])
    *firsts, total = np.r_[0, (-(-rows // layout.alignment) * layout.alignment).cumsum()].tolist()
    index = {name: [getattr(x, name) for x in episodes] for name in ("number", "env_id", "seed", "success")}
    try:
        with _explained(path):
            with _PatientFile(partial, "w+") as stream:
                with h5py.File(stream, "w", libver=("v110", "v110")) as file:
                    file.attrs.update({"format_version": FORMAT_VERSION, **attributes})
                    for name, values in (index | {"first_row": firsts, "steps": rows - 1}).items():
                        file[f"{INDEX}/{name}"] = values
                    _write_rows(file, dict(zip(firsts, episodes, strict=True)), total, layout, pool)
                os.fsync(stream.fileno())
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _write_rows(file: Any, episodes: Mapping[int, Episode], total: int, layout: Layout, pool: Executor) -> None:
    """The small datasets are taken apart in blocks that fit in the cache, each of which gives one chunk of each."""
    small, datasets = layout.small, {}
    block_rows = min(max(_BLOCK_BYTES // small.itemsize, 1), total)
    for name, (dtype, shape) in layout.fields.items():
        chunk = layout.chunk_rows.get(name, block_rows), *shape
        datasets[name] = file.create_dataset(name, (total, *shape), dtype, chunks=chunk, compression="gzip").id

    def write(chunks: list[_Chunk], first: int = 0) -> None:
        for name, row, data, is_deflated in chunks:
            place = first + row, *[0] * len(layout.fields[name][1])
            datasets[name].write_direct_chunk(place, data, filter_mask=int(not is_deflated))

    def taken_apart(first: int) -> list[_Chunk]:
        # A step's action and reward arrive with the state after it, and are stored beside the state before it.
        block = np.zeros(block_rows + 1, small)
        for start, run in runs[max(bisect.bisect(starts, first) - 1, 0) : bisect.bisect(starts, first + block_rows)]:
            own = np.frombuffer(run, f"V{small.itemsize}")[max(first - start, 0) : first + len(block) - start]
            block.view(own.dtype)[max(start - first, 0) :][: len(own)] = own
        columns = {name: block[name][1:] if is_transition(name) else block[name][:-1] for name in small.names or ()}
        return [layout.chunk(name, first, rows.copy().data.cast("B")) for name, rows in columns.items()]

    runs = []
    for first, episode in episodes.items():
        start = first
        for packed, chunks in episode.runs():
            runs.append((start, packed))
            start += len(packed) // small.itemsize
            write(chunks, first)
    starts = [start for start, _ in runs]
    for chunks in pool.map(taken_apart, range(0, total, block_rows)):
        write(chunks)


@contextlib.contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror or error}. The episodes before it are whole") from None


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


def is_transition(name: str) -> bool:
    """Whether a dataset has a row for each step. The others have one more, for the state before the first."""
    return name.partition("/")[0] in _TRANSITIONS


def dataset_name(*key: str) -> str:
    """The path of a nested key. To HDF5 a slash, as in the uid of a file's loose object, would start a group."""
    return "/".join(part.replace("/", _SLASH) for part in key)


def dataset_key(name: str) -> tuple[str, ...]:
    """The inverse of `dataset_name`."""
    return tuple(part.replace(_SLASH, "/") for part in name.split("/"))


def power_of_two(most: int) -> int:
    """The largest that is not above `most`, and at least 1."""
    return 1 << max(most.bit_length() - 1, 0)


def _in_chunks(rows: np.ndarray, steps: int) -> list[tuple[int, Any]]:
    """The bytes of each chunk, after its first row."""
    data, size = rows.reshape(-1).view(np.uint8), steps * rows.itemsize * math.prod(rows.shape[1:])
    chunks: list[Any] = [data[first : first + size] for first in range(0, len(data), size)]
    if chunks and len(chunks[-1]) < size:
        chunks[-1] = bytes(chunks[-1]).ljust(size, b"\0")
    return [(index * steps, chunk) for index, chunk in enumerate(chunks)]
