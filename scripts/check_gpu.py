"""Runs the CUDA tests and prints the GPU's table: python scripts/check_gpu.py"""

import os
import subprocess
import sys
from pathlib import Path
from statistics import median

import tyro

from embodichain.bench import cameras, scenes
from embodichain.bench.steps import against_bare_physics, median_ratio
from embodichain.lab.gym.task_files import load_task
from embodichain.lab.sim.cfg import SimulationManagerCfg
from embodichain.lab.sim.physics.engines import checked_engine
from embodichain.registry import VELOCITY_TASK


def main(device: str = "cuda", num_envs: int = 4096, seconds: float = 10.0, tests: bool = True) -> None:
    """With `--device cpu` the same code runs on Warp's CPU device, which checks the script and no more."""
    try:
        checked_engine(SimulationManagerCfg(device=device, backend="warp"))
    except ValueError as error:
        sys.exit(str(error))
    environment, root = os.environ | {"EMBODICHAIN_TEST_DEVICE": device}, Path(__file__).parents[1]
    failed = (
        tests
        and subprocess.run([sys.executable, "-m", "pytest", "-q", "-k", "warp"], cwd=root, env=environment).returncode
    )
    print(f"| {num_envs:,} envs on {device} | ours, per s | baseline | ratio | target |\n|{' --- |' * 5}")

    def show(name: str, rates: tuple[list[float], ...], target: float) -> None:
        print(f"| {name} | {median(rates[0]):,.0f} | {median(rates[1]):,.0f} | {median_ratio(*rates):.2f} | {target} |")

    cfg = load_task(VELOCITY_TASK, {"sim": {"device": device, "backend": "warp"}})
    show("env.step, against graphs of mujoco_warp.step", against_bare_physics(cfg, num_envs, seconds), 0.85)
    for name, shot in (("primitives", scenes.primitives), ("a height field", scenes.height_field)):
        case = cameras.Case(name, shot, num_envs=num_envs)
        show(f"64x64 frames of {name}, against MuJoCo Warp's renderer", cameras.time_case(case, seconds, device), 2)
    sys.exit(failed)


if __name__ == "__main__":
    tyro.cli(main)
