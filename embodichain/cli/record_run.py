"""`embodichain record`, `replay` and `convert`."""

import contextlib
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from rich.console import Console
from rich.progress import Progress

from embodichain.cli.driver import Driver
from embodichain.data import RecordEpisodes, Recording, replay
from embodichain.learn.ranks import Ranks, derived_seed
from embodichain.utils.config_files import ConfigSource, nested

_MOST_FAILURES_PER_SUCCESS = 200

_console = Console(markup=False, highlight=False, soft_wrap=True)


def run_record(
    source: str,
    changes: list[ConfigSource],
    out: Path,
    episodes: int,
    num_envs: int,
    seed: int,
    policy: str | None,
    device: str | None,
    only_successes: bool,
    format: str,
) -> None:
    """Record this rank's share of `episodes`. The ranks never talk to each other."""
    if episodes < 1 or num_envs < 1 or seed < 0:
        raise ValueError("--episodes and --num-envs must be at least 1, and --seed at least 0")
    ranks = Ranks()
    if not (share := len(range(ranks.rank, episodes, ranks.size))):
        return
    place = {"sim.num_threads": ranks.cores} if ranks.size > 1 else {}
    place |= {} if device is None else {"sim.device": device}  # type: ignore[dict-item]
    with _written_as(format, out) as folder:
        driver = Driver(source, [*changes, nested(place)], min(num_envs, share), policy, default="random")
        with contextlib.closing(driver.env):
            if driver.env.max_episode_steps is None:
                raise ValueError("this task has no time limit: give the episodes one with --set max_episode_steps=1000")
            driver.envs = recorder = RecordEpisodes(driver.env, folder, share, only_successes=only_successes)
            try:
                with _progress("Recording", share) as show:
                    driver.reset(derived_seed(seed, ranks.rank))
                    while recorder.finished < share:
                        driver.step()
                        show(recorder.finished)
                        if recorder.failed > max(_MOST_FAILURES_PER_SUCCESS, 2 * num_envs) * (recorder.finished + 1):
                            raise ValueError(f"{recorder.failed} episodes failed: the --policy hardly ever succeeds")
            finally:
                recorder.close()  # After Ctrl-C, it saves the episodes that have ended.
                left_out = f", and left out {recorder.failed} that failed" * only_successes
                _console.print(f"Wrote {recorder.finished} episodes to {recorder.shard}{left_out}")


def run_replay(
    source: Path,
    changes: list[ConfigSource],
    out: Path,
    num_envs: int,
    seed: int | None,
    only_successes: bool,
    format: str,
) -> None:
    """Draw a recording anew."""
    if num_envs < 1 or (seed or 0) < 0:
        raise ValueError("--num-envs must be at least 1, and --seed at least 0")
    if Ranks().size > 1:
        raise ValueError("replay runs in one process, which draws on every core")
    recording = Recording(source, only_successes)
    with _written_as(format, out) as folder:
        with _progress("Drawing", len(recording)) as show:
            replay(recording, folder, *changes, num_envs=num_envs, seed=seed, on_progress=show)
        _console.print(f"Wrote {len(recording)} episodes to {folder}")


def run_convert(source: Path, out: Path, only_successes: bool = False) -> None:
    """Write a recording as a LeRobot dataset."""
    from embodichain.data.lerobot import write_lerobot

    recording = Recording(source, only_successes)
    with _progress("Encoding", len(recording)) as show:
        write_lerobot(recording, out, show)
    _console.print(f"Wrote a LeRobot dataset of {len(recording)} episodes to {out}")


@contextlib.contextmanager
def _written_as(format: str, out: Path) -> Iterator[Path]:
    """The folder for HDF5. A LeRobot dataset is made from that at the end, so that a kill loses no saved episode."""
    if format == "hdf5":
        yield out
        return
    from embodichain.data.lerobot import check_is_free

    if Ranks().size > 1:
        raise ValueError("several ranks cannot write one LeRobot dataset: record HDF5, then run embodichain convert")
    check_is_free(out)
    yield (folder := out.expanduser() / "recording")
    run_convert(folder, out)
    shutil.rmtree(folder / "rank_0")
    with contextlib.suppress(OSError):
        folder.rmdir()


@contextlib.contextmanager
def _progress(title: str, total: int) -> Iterator[Callable[[int], None]]:
    with Progress(console=_console, transient=True, disable=Ranks().rank > 0) as bar:
        task = bar.add_task(title, total=total)
        yield lambda done: bar.update(task, completed=done)
