"""`embodichain bench`."""

import importlib.util
import math
import platform
from pathlib import Path
from statistics import median

import mujoco
from rich.console import Console
from rich.table import Table

from embodichain.cli import bench_measure as measure
from embodichain.utils.cores import usable_cores

_ENVS_FOR_MEMORY = 4096


def run_bench(task: str, config: Path | None, sizes: tuple[int, ...], seconds: float, with_envpool: bool) -> None:
    """Measure, and print a table for each comparison."""
    if not 0 < seconds < math.inf or not sizes or min(sizes) < 1:
        raise ValueError(f"--seconds and --num-envs must be positive, got {seconds} and {sizes}")
    console = Console(markup=False, highlight=False)
    console.print(f"{task}: {usable_cores()} {platform.machine()} cores, MuJoCo {mujoco.__version__}")
    console.print("Env steps/s with random actions and resets; medians over alternating rounds.")

    table = Table("envs", "env.step", "bare Batch.step", "share of bare")
    for size in sizes:
        with console.status(f"Timing {size} envs"):
            ours, bare = measure.against_bare_physics(task, config, size, seconds)
        table.add_row(
            f"{size:,}",
            f"{median(ours):,.0f}",
            f"{median(bare):,.0f}",
            f"{measure.median_ratio(ours, bare):.1%}",
        )
    console.print(table)

    with console.status("Measuring memory"):
        console.print(
            f"Memory: {measure.bytes_per_env(task, config, _ENVS_FOR_MEMORY) / 1000:.1f} KB for each added env"
        )

    if with_envpool and importlib.util.find_spec("envpool") is None:
        console.print('EnvPool is not installed. To compare with it, run in the checkout: pip install ".[bench]"')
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
