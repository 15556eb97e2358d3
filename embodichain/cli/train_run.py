"""`embodichain train`: starting a run or resuming one, and never harming one."""

import contextlib
import importlib
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from embodichain.cli.policy_runs import run_eval
from embodichain.lab.gym import TaskCfg
from embodichain.lab.gym.task_files import from_resolved, load_task, to_resolved
from embodichain.learn.ranks import Ranks
from embodichain.learn.run_folder import RunFolder
from embodichain.learn.training import Training
from embodichain.learn.transfer import with_inherited_networks
from embodichain.utils.config_files import ConfigSource, anchored, flattened, nested, overlay
from embodichain.utils.extras import needs_extra
from embodichain.viz.learning_curve import save_spread

_MAY_CHANGE = (
    "train.max_steps",
    "train.num_envs",
    "train.checkpoint_seconds",
    "train.wandb_project",
    "sim.device",
    "sim.num_threads",
)
_LOCK = ".lock"
_STUDENT_STEPS = 200_000
_EPISODES_PER_SEED = 128


def run_training(
    task: str | None, changes: list[ConfigSource], out: Path, resume: bool, seeds: Sequence[int] = ()
) -> None:
    """One run in `out`, or one under it for each of `seeds`. Only rank 0 touches it, so others need not see it."""
    folder = RunFolder(out)
    with Ranks() as ranks:
        if not seeds:
            return _train(ranks, task, changes, folder, resume)
        ranks.from_first(lambda: _check_seeds(seeds, changes, folder, resume))
        for seed in seeds:
            _train(ranks, task, [*changes, nested({"train.seed": seed})], folder.of_seed(seed), resume)
    if ranks.rank == 0:
        save_spread(folder.path / "learning_curve.png", [run.read_progress() for run in folder.seeds()])
        if folder.seeds()[0].read_config().max_episode_steps:
            run_eval(str(folder.path), [], None, _EPISODES_PER_SEED, seed=0, as_json=False)


def run_distillation(teacher: Path, changes: list[ConfigSource], out: Path, resume: bool, seeds: Sequence[int]) -> None:
    """`run_training` on the teacher's config."""
    (run := RunFolder.of(teacher)).read_config()  # For its message, if this is no run.
    student = {"algorithm": "distillation", "distillation": {"teacher": str(teacher)}, "init_from": None}
    steps = {} if resume and RunFolder(out).config_path.exists() else {"max_steps": _STUDENT_STEPS}
    run_training(str(run.config_path), [{"train": student | steps}, *changes], out, resume, seeds)


def _check_seeds(seeds: Sequence[int], changes: list[ConfigSource], folder: RunFolder, resume: bool) -> None:
    if min(seeds) < 0 or len(set(seeds)) < len(seeds):
        raise ValueError(f"--seeds must be different numbers from 0 up, got {list(seeds)}")
    if any("train.seed" in flattened(change) for change in changes if isinstance(change, Mapping)):
        raise ValueError("give --seed or --seeds, not both")
    if not folder.seeds():
        _check_unused(folder)
    for seed in () if resume else seeds:
        _check_unused(folder.of_seed(seed))


def _train(ranks: Ranks, task: str | None, changes: list[ConfigSource], folder: RunFolder, resume: bool) -> None:
    is_stored = resume and folder.config_path.exists()
    with contextlib.ExitStack() as held:

        def plan() -> tuple[dict[str, Any], dict[str, Any] | None]:
            if is_stored:
                held.enter_context(_locked(folder))
                return to_resolved(_resumed(folder, task, changes)), folder.last_checkpoint()
            if task is None:
                raise ValueError(
                    f"{folder.path} holds no run to resume" if resume else "name a task's id or a config file"
                )
            _check_unused(folder)
            return to_resolved(with_inherited_networks(load_task(task, *changes))), None

        def claim() -> None:
            if not is_stored:
                held.enter_context(_locked(folder))
                _check_unused(folder)
            if checkpoint is None:
                folder.mark_unsaved()
            folder.write_config(cfg)

        resolved, checkpoint = ranks.from_first(plan)
        cfg = from_resolved(anchored(resolved, Path.cwd()))
        if cfg.train.wandb_project:
            with needs_extra("wandb"):
                importlib.import_module("wandb")
        training = Training(cfg, ranks, checkpoint)  # First, so that a bad config leaves no folder behind.
        held.callback(training.close)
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
