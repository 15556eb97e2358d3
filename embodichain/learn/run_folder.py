"""The files of a training run."""

import io
import json
import pickle
import zipfile
from pathlib import Path
from typing import Any, Self

import torch

from embodichain.lab.gym import TaskCfg
from embodichain.lab.gym.task_files import from_resolved, to_resolved
from embodichain.utils.config_files import errors_of, read_config
from embodichain.utils.files import write_whole
from embodichain.utils.yaml_text import write_yaml

CHECKPOINT_VERSION = 1


class RunFolder:
    """`config.yaml`, `checkpoints/step_N.pt`, and `progress.jsonl` with a line for each iteration."""

    def __init__(self, path: Path) -> None:
        self.path = path.expanduser()
        self.config_path = self.path / "config.yaml"
        self._progress = self.path / "progress.jsonl"
        self._checkpoints = self.path / "checkpoints"
        self._unsaved = self.path / ".unsaved"  # Tells a run that has no checkpoint yet from one that lost them.

    @classmethod
    def of(cls, run: Path | str) -> Self:
        """From a run's folder, or from one of its checkpoints."""
        path = Path(run).expanduser()
        return cls(path.absolute().parents[1] if path.is_file() and path.suffix == ".pt" else path)

    def of_seed(self, seed: int) -> Self:
        """Where `train --seeds` puts one of its runs."""
        return type(self)(self.path / f"seed_{seed}")

    def seeds(self) -> list[Self]:
        """The runs that `train --seeds` put in this folder."""
        found = [path.parent for path in self.path.glob(f"seed_*/{self.config_path.name}")]
        return [type(self)(path) for path in sorted(found, key=lambda path: (len(path.name), path.name))]

    def read_config(self) -> TaskCfg:
        """The task as it was trained."""
        if not self.config_path.is_file():
            raise FileNotFoundError(f"{self.path} holds no training run: it has no {self.config_path.name}")
        with errors_of(self.config_path):
            return from_resolved(read_config(self.config_path))

    def write_config(self, cfg: TaskCfg) -> None:
        """Store the task with every default filled in."""
        write_whole(self.config_path, write_yaml(to_resolved(cfg)).encode())

    def checkpoints(self) -> list[Path]:
        """In the order of their env steps."""
        return sorted(self._checkpoints.glob("step_" + "[0-9]" * 12 + ".pt"))

    def last_checkpoint(self) -> dict[str, Any] | None:
        """What to resume from. None if the run was killed before it saved any."""
        if saved := self.checkpoints():
            return read_checkpoint(saved[-1])
        if not self._unsaved.exists() and (rows := self.read_progress()):
            raise FileNotFoundError(
                f"the run has trained for {rows[-1]['env_steps']:,} env steps, but there is no checkpoint in "
                f"{self._checkpoints}. Put them back, or train {self.config_path} again with another --out"
            )
        return None

    def mark_unsaved(self) -> None:
        """Note that the run is at its start, until it writes a checkpoint."""
        self._unsaved.touch()

    def write_checkpoint(self, state: dict[str, Any]) -> None:
        """Store tensors and plain data, which include `env_steps`."""
        self._checkpoints.mkdir(exist_ok=True)
        torch.save({"format_version": CHECKPOINT_VERSION, **state}, buffer := io.BytesIO())
        write_whole(self._checkpoints / f"step_{state['env_steps']:012}.pt", buffer.getvalue())
        self._unsaved.unlink(missing_ok=True)

    def read_progress(self) -> list[dict[str, float]]:
        """The figures of each iteration.

        What follows the last line break is a line that a kill cut short. NUL bytes stand where a power cut lost some.
        """
        lines = self._progress.read_bytes().split(b"\n")[:-1] if self._progress.exists() else []
        rows = []
        for number, line in enumerate(lines, 1):
            try:
                row = json.loads(line.rpartition(b"\0")[2])
            except ValueError:
                row = None
            if isinstance(row, dict) and "env_steps" in row:
                rows.append(row)
            elif line.strip() and b"\0" not in line:
                raise ValueError(f"line {number} of {self._progress} is damaged: repair it, or delete it")
        return rows

    def add_progress(self, row: dict[str, float]) -> None:
        """Append one iteration's figures."""
        with self._progress.open("ab") as file:
            file.write(_line(row))

    def rewind_progress(self, env_steps: int) -> None:
        """Drop the iterations after a checkpoint, which are about to be run again."""
        write_whole(self._progress, b"".join(_line(x) for x in self.read_progress() if x["env_steps"] <= env_steps))


def read_checkpoint(path: Path) -> dict[str, Any]:
    """A checkpoint's tensors, on the CPU, and plain data. No code in the file is run."""
    try:
        with zipfile.ZipFile(path) as archive:  # torch does not look at its own checksums.
            if (damaged := archive.testzip()) is not None:
                raise zipfile.BadZipFile(f"{damaged} fails its checksum")
        state = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise ValueError(f"{path} holds more than tensors and plain data, and was not loaded") from None
    except (zipfile.BadZipFile, RuntimeError) as error:
        raise ValueError(f"{path} is damaged or is no checkpoint ({error})") from None
    if (version := state.get("format_version") if isinstance(state, dict) else None) != CHECKPOINT_VERSION:
        raise ValueError(f"{path} has format version {version}, and this release reads {CHECKPOINT_VERSION}")
    return state


def _line(row: dict[str, float]) -> bytes:
    return json.dumps(row).encode() + b"\n"
