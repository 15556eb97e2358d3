"""`embodichain record`."""

import contextlib
from pathlib import Path

from rich.console import Console
from rich.progress import Progress

from embodichain.cli.driver import Driver
from embodichain.data import RecordEpisodes
from embodichain.data.episode_file import PATTERN
from embodichain.learn.ranks import Ranks, derived_seed
from embodichain.utils.config_files import ConfigSource, nested


def run_record(
    source: str,
    changes: list[ConfigSource],
    out: Path,
    episodes: int,
    num_envs: int,
    seed: int,
    policy: str | None,
    device: str | None,
) -> None:
    """Record this rank's share of `episodes`. The ranks never talk to each other."""
    if episodes < 1 or num_envs < 1 or seed < 0:
        raise ValueError("--episodes and --num-envs must be at least 1, and --seed at least 0")
    ranks, console = Ranks(), Console(markup=False, highlight=False, soft_wrap=True)
    if not (share := len(range(ranks.rank, episodes, ranks.size))):
        return
    place = {"sim.num_threads": ranks.cores} if ranks.size > 1 else {}
    place |= {} if device is None else {"sim.device": ranks.own_device(device)}  # type: ignore[dict-item]
    driver = Driver(source, [*changes, nested(place)], min(num_envs, share), policy, default="random")
    with contextlib.closing(driver.env):
        if driver.env.max_episode_steps is None:
            raise ValueError("this task has no time limit: give the episodes one with --set max_episode_steps=1000")
        driver.envs = recorder = RecordEpisodes(driver.env, out, share)
        try:
            with Progress(console=console, transient=True, disable=ranks.rank > 0) as bar:
                task = bar.add_task("Recording", total=share)
                driver.reset(derived_seed(seed, ranks.rank))
                while recorder.finished < share:
                    driver.step()
                    bar.update(task, completed=recorder.finished)
        finally:
            recorder.close()  # After Ctrl-C, it waits for the episodes that are being written.
            console.print(f"Wrote {len(list(recorder.shard.glob(PATTERN)))} episodes to {recorder.shard}")
