"""`embodichain bench`."""

import importlib.util
import math
import platform
from pathlib import Path
from statistics import median

import mujoco
from rich.console import Console
from rich.table import Table

from embodichain.bench import steps as measure
from embodichain.bench.projection import projected_share
from embodichain.lab.gym.task_files import load_task
from embodichain.lab.sim.scene.importers.file_lookup import existing_file
from embodichain.registry import VELOCITY_TASK
from embodichain.utils.config_files import ConfigSource
from embodichain.utils.cores import usable_cores

_ENVS_FOR_MEMORY = _ENVS_FOR_PROJECTION = 4096
_PROJECTED_CORES = 16
_ROUGH_TASK = "EmbodiChain/QuadrupedRough-v0"


INSTALL = 'is not installed. To compare with it, run in the checkout: pip install ".[bench]"'

console = Console(markup=False, highlight=False)


def introduce(sizes: tuple[int, ...], seconds: float, robots: tuple[Path, ...]) -> None:
    """Refuse bad arguments before anything is timed, and name the machine."""
    if not 0 < seconds < math.inf or not sizes or min(sizes) < 1:
        raise ValueError(f"--seconds and --num-envs must be positive, got {seconds} and {sizes}")
    for path in robots:
        existing_file(str(path))
    console.print(
        f"{usable_cores()} {platform.machine()} cores, MuJoCo {mujoco.__version__}. Medians of alternating rounds."
    )


def report_steps(
    task: str, changes: list[ConfigSource], sizes: tuple[int, ...], seconds: float, with_envpool: bool
) -> None:
    """Print the env steps/s at each batch size, a projection to more cores, an env's memory, and EnvPool's speed."""
    cfg = load_task(task, *changes)
    console.print(f"{task}: env steps/s with random actions and resets.")
    table = Table("envs", "env.step", "bare physics", "share of bare")
    for size in sizes:
        with console.status(f"Timing {size} envs"):
            ours, bare = measure.against_bare_physics(cfg, size, seconds)
        table.add_row(
            f"{size:,}",
            f"{median(ours):,.0f}",
            f"{median(bare):,.0f}",
            f"{measure.median_ratio(ours, bare):.1%}",
        )
    console.print(table)

    if cfg.sim.device == "cpu" and cfg.sim.backend in ("auto", "mujoco"):
        size = min(max(sizes), _ENVS_FOR_PROJECTION)
        tasks = {task: cfg} | (
            {_ROUGH_TASK: load_task(_ROUGH_TASK)} if task == VELOCITY_TASK and not any(changes) else {}
        )
        console.print(f"Projection, not a measurement, from {size:,} envs:")
        for name, task_cfg in tasks.items():
            with console.status("Timing the part that runs on one core"):
                serial, share = projected_share(task_cfg, size, seconds, _PROJECTED_CORES)
            console.print(
                f"{name}: {1e6 * serial / size:.2f} µs of each env's step runs on one core, "
                f"which gives {share:.0%} of bare physics on {_PROJECTED_CORES} cores."
            )

    with console.status("Measuring memory"):
        console.print(f"Memory: {measure.bytes_per_env(cfg, _ENVS_FOR_MEMORY) / 1000:.1f} KB for each added env")

    if with_envpool and importlib.util.find_spec("envpool") is None:
        console.print(f"EnvPool {INSTALL}")
    elif with_envpool:
        with console.status("Timing EnvPool"):
            rates = measure.against_envpool(seconds)
        table = Table(f"Go1, {measure.ENVPOOL_ENVS} envs", "env.step", "against EnvPool")
        names = (
            f"EnvPool {measure.ENVPOOL_TASK}",
            "ours, the same solver options",
            "ours, converged solver (default)",
        )
        for name, own in zip(names, rates, strict=True):
            table.add_row(name, f"{median(own):,.0f}", f"{measure.median_ratio(own, rates[0]):.2f}x")
        console.print(table)
