"""`embodichain demo`."""

import math
import pkgutil
import time
from pathlib import Path
from typing import Any

import gymnasium as gym
import torch
from rich.console import Console
from rich.progress import track
from rich.table import Table

from embodichain.cli import VELOCITY_TASK
from embodichain.cli.trot import trot_action
from embodichain.lab.sim.sensors import StereoCameraCfg
from embodichain.viz.camera_sheet import save_camera_sheet
from embodichain.viz.gait import save_gait_diagram

_CHATTER = 0.1  # Seconds; a shorter flight is no step.
_SECONDS_DRAWN = 3.0
_UNDISTURBED = {"max_episode_steps": None, "events": {"push": None}}


def run_demo(num_envs: int, seconds: float, out: Path) -> None:
    """Step the trot, print the throughput and the air times, and write the two pictures into the folder `out`."""
    if not 1 <= seconds < math.inf:
        raise ValueError(f"--seconds must be at least 1, got {seconds}")
    out.mkdir(parents=True, exist_ok=True)
    console = Console(markup=False, highlight=False)
    _trot(console, num_envs, seconds, out / "gait.png")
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


def _trot(console: Console, num_envs: int, seconds: float, out: Path) -> None:
    with console.status("Building the scene (the first run also compiles the kernels)"):
        envs: Any = gym.make_vec(VELOCITY_TASK, num_envs=num_envs, config=_UNDISTURBED)
        envs.reset(seed=0)
    feet, touch = envs.histories["feet"], envs.sim.get_sensor("touch")
    names = [touch.get_actor_info(actor).link_name for actor in feet.actor_ids[0]]
    steps = round(seconds / envs.control_dt)
    contact, force = [], []
    flights, air_time = torch.zeros(len(names)), torch.zeros(len(names))
    falls, elapsed = 0, 0.0

    for step in track(range(steps), f"Trotting {num_envs} quadrupeds", console=console):
        actions = trot_action(step * envs.control_dt, envs.robot.default_qpos).expand(num_envs, -1)
        started = time.perf_counter()
        falls += int(envs.step(actions)[2].sum())
        elapsed += time.perf_counter() - started
        landed = feet.landed_air_time
        flights += (landed >= _CHATTER).sum(0)
        air_time += (landed * (landed >= _CHATTER)).sum(0)
        contact.append(feet.contact[0].tolist())
        force.append(feet.force[0, :, 2].tolist())

    rate, threads = num_envs * steps / elapsed, envs.sim.world.threads
    console.print(
        f"{rate:,.0f} env steps/s on {threads} threads, {rate * envs.control_dt:,.0f}x real time; {falls} falls"
    )
    table = Table("foot", "steps per robot", "mean air time")
    for name, count, total in zip(names, flights.tolist(), air_time.tolist(), strict=True):
        table.add_row(name, f"{count / num_envs:.1f}", f"{total / count:.3f} s" if count else "none")
    console.print(table)

    drawn = slice(-round(_SECONDS_DRAWN / envs.control_dt), None)
    times = [(step + 1) * envs.control_dt for step in range(steps)]
    save_gait_diagram(out, names, times[drawn], contact[drawn], force[drawn])
    console.print(f"Wrote the gait diagram to {out}")
    envs.close()
