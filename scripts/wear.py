"""Prints each task's memory and threads over a long run with resets, and over many lives: python scripts/wear.py"""

import gc

import gymnasium as gym
import psutil
import torch
import tyro

import embodichain
from embodichain.registry import VELOCITY_TASK

EYE = {"uid": "eye", "sensor_type": "Camera", "width": 16, "height": 16, "latency": 0.02, "period": 0.04}
EXTRAS = {VELOCITY_TASK: {"sensor": [EYE | {"extrinsics": {"parent": "head"}}], "observed_sensors": ["eye", "touch"]}}


def usage() -> tuple[float, int, int]:
    """Resident megabytes, threads and open files."""
    gc.collect()
    process = psutil.Process()
    return round(process.memory_info().rss / 1e6, 1), process.num_threads(), process.num_fds()


def make(task: str, num_envs: int):
    envs = gym.make_vec(task, num_envs=num_envs, config={"max_episode_steps": 50} | EXTRAS.get(task, {}))
    envs.reset(seed=0)
    return envs


def long_run(task: str, env_steps: int, num_envs: int = 256) -> list[tuple[float, int, int]]:
    """The usage after each quarter."""
    envs, seen = make(task, num_envs), []
    for _ in range(4):
        for _ in range(env_steps // 4 // num_envs):
            envs.step(torch.rand_like(envs.action) * 2 - 1)
        seen.append(usage())
    envs.close()
    return seen


def many_lives(task: str, cycles: int) -> list[tuple[float, int, int]]:
    """The usage after each quarter."""
    seen = []
    for _ in range(4):
        for _ in range(cycles // 4):
            envs = make(task, 32)
            envs.step(torch.zeros_like(envs.action))
            envs.close()
        seen.append(usage())
    return seen


def main(env_steps: int = 200_000, cycles: int = 60) -> None:
    print("(MB, threads, files) after each quarter of")
    for task in embodichain.registered_ids():
        print(f"{task}, {env_steps:,} env steps:", long_run(task, env_steps), flush=True)
        print(f"{task}, {cycles} cycles of create and close:", many_lives(task, cycles), flush=True)


if __name__ == "__main__":
    tyro.cli(main)
