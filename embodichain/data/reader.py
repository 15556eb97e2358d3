"""Reading recorded episodes."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch
import yaml
from tensordict import TensorDict

from embodichain.data.episode_file import FORMAT_VERSION, INDEX, NO_SEED, dataset_key, h5py, is_transition
from embodichain.utils.names import match


class EpisodeEntry(NamedTuple):
    """Where an episode is, and what is known of it without reading it."""

    number: int
    env_id: int
    seed: int | None
    """`reset` with this seed starts it again. Format version 1 has none."""
    success: bool
    """Whether the task has a metric `success`, and that was true at the end."""
    first_row: int
    steps: int
    path: Path


class Recording(Sequence[TensorDict]):
    """The finished episodes of every shard in a folder, in the order of their starts. `recording[i]` reads one whole.

    Attributes:
        entries: An `EpisodeEntry` for each.
        config: The task's resolved config, as plain data.
        instruction: The task's sentence, or None.
        joint_names: Those of each articulation, by uid.
    """

    def __init__(self, folder: Path | str, only_successes: bool = False) -> None:
        folder = Path(folder).expanduser()
        self.paths = sorted([*folder.glob("episode*.h5"), *folder.glob("rank_*/episode*.h5")])
        if not self.paths:
            raise FileNotFoundError(f"{folder} holds no finished episode")
        entries = sorted((x for path in self.paths for x in _entries_of(path)), key=lambda x: (x.path.parent, x.number))
        self.entries = [entry for entry in entries if entry.success or not only_successes]
        if not self.entries:
            raise ValueError(f"none of the {len(entries)} episodes in {folder} is marked as a success")
        with _opened(self.paths[0]) as file:
            self.config: dict[str, Any] = yaml.safe_load(file.attrs["config"])
            self.mask_labels = {int(mask): name for mask, name in json.loads(file.attrs["mask_labels"]).items()}
            self.control_dt = float(file.attrs["control_dt"])
            self.instruction: str | None = file.attrs.get("instruction") or None
            self.joint_names: dict[str, list[str]] = json.loads(file.attrs.get("joint_names", "{}"))
            self.names = _names_in(file)
            """Those of the datasets."""

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, index: Any) -> Any:
        return [self.read(own) for own in range(len(self))[index]] if isinstance(index, slice) else self.read(index)

    def read(self, index: int, steps: slice = slice(None), keys: str | Sequence[str] = ".*") -> TensorDict:
        """A run of an episode's steps, with batch size [T], from the datasets that regular expressions match.

        `action`, `reward`, `terminated`, `truncated`, `diverged` and `metrics` are those of each step. The other keys
        describe the state before it, and the same keys under "next" the state after it.
        """
        if not isinstance(steps, slice) or steps.step not in (None, 1):
            raise ValueError(f"steps must be a run of steps, such as slice(5, 8), got {steps}")
        names = [self.names[own] for own in match("dataset", keys, ["/".join(dataset_key(x)) for x in self.names])]
        rows, data = range(self.entries[index].steps)[steps], dict[Any, torch.Tensor]()
        for name, values in self.datasets(index, names, rows).items():
            data[key := dataset_key(name)] = torch.from_numpy(values[: len(rows)])
            if not is_transition(name):
                data["next", *key] = torch.from_numpy(values[1:].copy())
        return TensorDict(data, [len(rows)])

    def datasets(self, index: int, names: Sequence[str], steps: range | None = None) -> dict[str, Any]:
        """An episode's arrays as they are stored: T rows of what a step gives, and T + 1 of the state."""
        entry = self.entries[index]
        first, count = (entry.first_row, entry.steps) if steps is None else (entry.first_row + steps.start, len(steps))
        with _opened(entry.path) as file:
            return {name: file[name][first : first + count + (not is_transition(name))] for name in names}


def _entries_of(path: Path) -> list[EpisodeEntry]:
    with _opened(path) as file:
        if file.attrs["format_version"] == 1:
            number = int("".join(filter(str.isdecimal, path.stem)) or 0)
            return [EpisodeEntry(number, int(file.attrs["env_id"]), None, False, 0, len(file["reward"]), path)]
        columns = [file[INDEX][name][:].tolist() for name in EpisodeEntry._fields[:-1]]
    entries = [EpisodeEntry._make([*row, path]) for row in zip(*columns, strict=True)]
    return [entry._replace(seed=None) if entry.seed == NO_SEED else entry for entry in entries]


def _names_in(file: Any) -> list[str]:
    names: list[str] = []
    file.visititems(lambda name, item: names.append(name) if isinstance(item, h5py.Dataset) else None)
    return [name for name in names if dataset_key(name)[0] != INDEX]


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with h5py.File(path, locking=False) as file:
            if (version := file.attrs.get("format_version")) not in (1, FORMAT_VERSION):
                raise ValueError(f"{path} has format version {version}, and this release reads 1 and {FORMAT_VERSION}")
            yield file
    except OSError as error:
        raise OSError(f"cannot read {path}: {error}") from None
