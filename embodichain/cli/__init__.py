"""The `embodichain` command. Its modules import torch only when they run, so that help is instant."""

import sys
from pathlib import Path
from typing import Literal

import tyro
from gymnasium.error import Error as GymnasiumError

from embodichain.registry import registered_ids

VELOCITY_TASK = "EmbodiChain/QuadrupedVelocity-v0"


def list_tasks() -> None:
    """Print the ids of the built-in tasks."""
    print("\n".join(registered_ids()))


def demo(num_envs: int = 256, seconds: float = 6.0, out: Path = Path()) -> None:
    """Trot a batch of quadrupeds, and draw their gait. Then lift a cube, and show what a stereo camera sees.

    Args:
        num_envs: How many robots to step.
        seconds: Simulated time.
        out: The folder to write gait.png and cameras.png into.
    """
    from embodichain.cli.demo_run import run_demo

    run_demo(num_envs, seconds, out)


def bench(
    task: str = VELOCITY_TASK,
    config: Path | None = None,
    num_envs: tuple[int, ...] = (256, 1024, 4096, 16384),
    seconds: float = 10.0,
    envpool: bool = True,
    only: Literal["steps", "cameras"] | None = None,
    robots: tuple[Path, ...] = (),
) -> None:
    """Time env.step beside bare MuJoCo and beside EnvPool, and cameras beside MuJoCo Warp.

    Args:
        task: The task's id.
        config: A YAML or JSON file to lay over the task's defaults.
        num_envs: The batch sizes to time.
        seconds: About how long to time each comparison.
        envpool: Whether to compare with EnvPool's Go1 task, which needs 13 GB of memory.
        only: One of the two halves.
        robots: MJCF files of mesh robots to time the cameras on.
    """
    from embodichain.cli import bench_report

    bench_report.introduce(num_envs, seconds, robots)
    if only != "cameras":
        bench_report.report_steps(task, config, num_envs, seconds, envpool)
    if only != "steps":
        bench_report.report_cameras(robots, seconds / 2)


def main(args: list[str] | None = None) -> None:
    """Run a subcommand. Bad input ends in one line, not in a traceback."""
    try:
        commands = {"list": list_tasks, "demo": demo, "bench": bench}
        tyro.extras.subcommand_cli_from_dict(commands, prog="embodichain", args=args)
    except (ValueError, OSError, GymnasiumError) as error:
        sys.exit(f"embodichain: {error}")
