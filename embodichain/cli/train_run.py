"""`embodichain train`: starting a run or resuming one, and never harming one."""

import contextlib
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from embodichain.lab.gym import TaskCfg
from embodichain.lab.gym.task_files import from_resolved, load_task, to_resolved
from embodichain.learn.ranks import Ranks
from embodichain.learn.run_folder import RunFolder
from embodichain.learn.training import Training
from embodichain.utils.config_files import ConfigSource, anchored, flattened, nested, overlay

_MAY_CHANGE = ("train.max_steps", "train.num_envs", "train.checkpoint_seconds", "sim.device", "sim.num_threads")
_LOCK = ".lock"


def run_training(task: str | None, changes: list[ConfigSource], out: Path, resume: bool) -> None:
    """Only rank 0 touches `out`, so other machines need not see it."""
    folder = RunFolder(out)
    is_stored = resume and folder.config_path.exists()
    with Ranks() as ranks, contextlib.ExitStack() as held:

        def plan() -> tuple[dict[str, Any], dict[str, Any] | None]:
            if is_stored:
                held.enter_context(_locked(folder))
                return to_resolved(_resumed(folder, task, changes)), folder.last_checkpoint()
            if task is None:
                raise ValueError(f"{out} holds no run to resume" if resume else "name a task's id or a config file")
            _check_unused(folder)
            return to_resolved(load_task(task, *changes)), None

        def claim() -> None:
            if not is_stored:
                held.enter_context(_locked(folder))
                _check_unused(folder)
            if checkpoint is None:
                folder.mark_unsaved()
            folder.write_config(cfg)

        resolved, checkpoint = ranks.from_first(plan)
        cfg = from_resolved(anchored(resolved, Path.cwd()))
        training = Training(cfg, ranks, checkpoint)  # First, so that a bad config leaves no folder behind.
        held.callback(training.env.close)
        ranks.from_first(claim)
        if not training.run(folder):
            if ranks.rank == 0:
                print("Stopped and saved. Add --resume to go on.", file=sys.stderr)
            sys.exit(130)


def _check_unused(folder: RunFolder) -> None:
    if folder.config_path.exists():
        raise FileExistsError(f"{folder.path} already holds a run: add --resume to go on, or choose another --out")
    if folder.path.exists() and any(not entry.name.startswith(".") for entry in folder.path.iterdir()):
        raise FileExistsError(f"{folder.path} is not empty: choose another --out")


@contextlib.contextmanager
def _locked(folder: RunFolder) -> Iterator[None]:
    try:
        lock = FileLock(folder.path / _LOCK).acquire(blocking=False)
    except Timeout:
        raise OSError(f"another process is training in {folder.path}") from None
    with lock:
        yield


def _resumed(folder: RunFolder, task: str | None, changes: list[ConfigSource]) -> TaskCfg:
    """The stored config. What the command asks for must agree with it, but for `_MAY_CHANGE`."""
    stored = folder.read_config()
    asked = load_task(task or str(folder.config_path), *changes)
    unasked = stored if task is None else load_task(asked.task)
    was, wanted, default = (flattened(to_resolved(cfg)) for cfg in (stored, asked, unasked))
    named = {"task"}.union(*(flattened(change) for change in changes if isinstance(change, Mapping)))
    given = [key for key in wanted | default if key in named or wanted.get(key) != default.get(key)]
    for key in given:
        if key not in _MAY_CHANGE and wanted.get(key) != was.get(key):
            raise ValueError(
                f"the run in {folder.path} has {key}={was.get(key)!r}, not {wanted.get(key)!r}. "
                f"A resumed run may change only {', '.join(_MAY_CHANGE)}"
            )
    return overlay(stored, nested({key: wanted[key] for key in given if key in _MAY_CHANGE}))
