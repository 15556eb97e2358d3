"""`embodichain demo`."""

import math
import pkgutil
import tempfile
import time
from pathlib import Path
from typing import Any

import gymnasium as gym
import torch
from PIL import Image
from rich.console import Console
from rich.progress import track
from rich.table import Table

from embodichain.cli.footfalls import Footfalls
from embodichain.lab.gym.feet import foot_names
from embodichain.lab.sim.sensors import StereoCameraCfg
from embodichain.learn.policy import SHIPPED_RUN, Policy
from embodichain.registry import VELOCITY_TASK
from embodichain.utils.cores import SerialTorch
from embodichain.viz.camera_sheet import save_camera_sheet

_CHATTER = 0.1  # Seconds; a shorter flight is no step.
_SECONDS_FILMED = 2.0
_STEPS_PER_FRAME = 2
_FILMED = {
    "commands": {"velocity": {"forward": (0.8, 0.8), "lateral": (0, 0), "yaw": (0, 0), "standing": 0}},
    "events": {"push": None, "start_pose": None},
    "sensor": {"film": {"width": 360, "height": 220, "intrinsics": (520, 520, 180, 110)}},
}


def run_demo(num_envs: int, seconds: float, out: Path, trains: bool) -> None:
    """Run a new or the shipped policy, print the throughput and the air times, and write pictures into `out`."""
    if not 1 <= seconds < math.inf:
        raise ValueError(f"--seconds must be at least 1, got {seconds}")
    out.mkdir(parents=True, exist_ok=True)
    console = Console(markup=False, highlight=False, soft_wrap=True)
    with tempfile.TemporaryDirectory() as run:
        if trains:
            from embodichain.cli.train_run import run_training

            console.print("Teaching a quadruped to walk (the first run also compiles the kernels)")
            run_training(VELOCITY_TASK, [], Path(run), resume=False)
        _walk(console, Path(run) if trains else SHIPPED_RUN.path, num_envs, seconds, out)
    with console.status("Lifting a cube"):
        _lift(out / "cameras.png")
    console.print(f"Wrote the stereo camera's images to {out / 'cameras.png'}")


def _lift(out: Path) -> None:
    envs: Any = gym.make_vec("EmbodiChain/ArmLift-v0", config={"observed_sensors": []})
    envs.reset(seed=0)
    policy = pkgutil.resolve_name("embodichain.envs.arm_lift:scripted_action")
    for _ in range(45):
        envs.step(policy(envs))
    extrinsics = StereoCameraCfg.ExtrinsicsCfg(eye=(0.95, -0.8, 0.9), target=(0.28, 0, 0.65))
    options = dict.fromkeys(("enable_normal", "enable_disparity", "enable_shadows", "enable_antialiasing"), True)
    data = envs.sim.add_sensor(StereoCameraCfg.from_dict({"extrinsics": extrinsics, **options})).get_data()[0]
    save_camera_sheet(out, {key: data[key] for key in ("color", "color_right", "disparity", "depth", "mask", "normal")})
    envs.close()


def _walk(console: Console, run: Path, num_envs: int, seconds: float, out: Path) -> None:
    with console.status("Building the scene"):
        policy = Policy(run, _FILMED, num_envs=num_envs, films=True)
        envs = policy.env
        obs = envs.reset(seed=0)[0]
    names, footfalls = foot_names(envs), Footfalls(envs)
    steps = round(seconds / envs.control_dt)
    flights, air_time = torch.zeros(2, len(names))
    falls, elapsed, frames = 0, 0.0, []

    for step in track(range(steps), f"Walking {num_envs} quadrupeds", console=console):
        with SerialTorch():
            started = time.perf_counter()
            obs, _, terminated, *_ = envs.step(policy(obs))
            elapsed += time.perf_counter() - started
        falls += int(terminated.sum())
        landed = envs.histories["feet"].landed_air_time
        flights += (landed >= _CHATTER).sum(0)
        air_time += (landed * (landed >= _CHATTER)).sum(0)
        footfalls.sample()
        if step % _STEPS_PER_FRAME == 0 and steps - step <= _SECONDS_FILMED / envs.control_dt:
            frames.append(Image.fromarray(envs.render()[0]))

    rate, threads = num_envs * steps / elapsed, envs.sim.world.threads
    console.print(
        f"{rate:,.0f} env steps/s on {threads} threads, {rate * envs.control_dt:,.0f}x real time; {falls} falls"
    )
    table = Table("foot", "steps per robot", "mean air time")
    for name, count, total in zip(names, flights.tolist(), air_time.tolist(), strict=True):
        table.add_row(name, f"{count / num_envs:.1f}", f"{total / count:.3f} s" if count else "none")
    console.print(table)

    milliseconds = 1000 * _STEPS_PER_FRAME * envs.control_dt
    frames[0].save(out / "walk.gif", save_all=True, append_images=frames[1:], duration=milliseconds, loop=0)
    footfalls.save_diagram(out / "gait.png")
    console.print(f"Wrote a film of one to {out / 'walk.gif'}, and its gait diagram to {out / 'gait.png'}")
    envs.close()
