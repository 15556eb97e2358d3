"""Reading recorded episodes."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import yaml
from tensordict import TensorDict

from embodichain.data.episode_file import FORMAT_VERSION, PATTERN, TRANSITIONS, dataset_key, h5py
from embodichain.utils.names import match


class Recording(Sequence[TensorDict]):
    """The finished episodes of every shard in a folder. `recording[i]` reads one whole."""

    def __init__(self, folder: Path | str) -> None:
        folder = Path(folder).expanduser()
        self.paths = sorted([*folder.glob(PATTERN), *folder.glob(f"rank_*/{PATTERN}")])
        if not self.paths:
            raise FileNotFoundError(f"{folder} holds no finished episode")
        with self._opened(0) as file:
            self.config: dict[str, Any] = yaml.safe_load(file.attrs["config"])
            """The task's resolved config, as plain data."""
            self.mask_labels = {int(mask): name for mask, name in json.loads(file.attrs["mask_labels"]).items()}
            self.control_dt = float(file.attrs["control_dt"])

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: Any) -> Any:
        return [self.read(own) for own in range(len(self))[index]] if isinstance(index, slice) else self.read(index)

    def read(self, index: int, steps: slice = slice(None), keys: str | Sequence[str] = ".*") -> TensorDict:
        """A run of an episode's steps, with batch size [T], from the datasets that regular expressions match.

        `action`, `reward`, `terminated`, `truncated` and `diverged` are those of each step. The other keys
        describe the state before it, and the same keys under "next" the state after it.
        """
        if not isinstance(steps, slice) or steps.step not in (None, 1):
            raise ValueError(f"steps must be a run of steps, such as slice(5, 8), got {steps}")
        with self._opened(index) as file:
            names: list[str] = []
            file.visititems(lambda name, item: names.append(name) if isinstance(item, h5py.Dataset) else None)
            rows, data = range(len(file["reward"]))[steps], dict[Any, torch.Tensor]()
            for name in (names[own] for own in match("dataset", keys, ["/".join(dataset_key(x)) for x in names])):
                values = torch.from_numpy(file[name][rows.start : rows.start + len(rows) + (name not in TRANSITIONS)])
                key = dataset_key(name)
                data[key] = values[: len(rows)]
                if name not in TRANSITIONS:
                    data["next", *key] = values[1:].clone()
        return TensorDict(data, [len(rows)])

    @contextmanager
    def _opened(self, index: int) -> Iterator[Any]:
        path = self.paths[index]
        try:
            with h5py.File(path, locking=False) as file:
                if (version := file.attrs.get("format_version")) != FORMAT_VERSION:
                    raise ValueError(f"{path} has format version {version}, and this release reads {FORMAT_VERSION}")
                yield file
        except OSError as error:
            raise OSError(f"cannot read {path}: {error}") from None
