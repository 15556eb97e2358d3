"""Prints memory and threads over a long run with resets and cameras, and over many lives: python scripts/wear.py"""

import gc

import gymnasium as gym
import psutil
import torch
import tyro

import embodichain  # noqa: F401

EYE = {"uid": "eye", "sensor_type": "Camera", "width": 16, "height": 16, "latency": 0.02, "period": 0.04}
CONFIG = {
    "max_episode_steps": 50,
    "sensor": [EYE | {"extrinsics": {"parent": "head"}}],
    "observed_sensors": ["eye", "touch"],
}


def usage() -> tuple[float, int, int]:
    """Resident megabytes, threads and open files."""
    gc.collect()
    process = psutil.Process()
    return round(process.memory_info().rss / 1e6, 1), process.num_threads(), process.num_fds()


def make(num_envs: int):
    envs = gym.make_vec("EmbodiChain/QuadrupedVelocity-v0", num_envs=num_envs, config=CONFIG)
    envs.reset(seed=0)
    return envs


def long_run(env_steps: int, num_envs: int = 256) -> list[tuple[float, int, int]]:
    """The usage after each quarter."""
    envs, seen = make(num_envs), []
    for _ in range(4):
        for _ in range(env_steps // 4 // num_envs):
            envs.step(torch.rand(num_envs, 12) * 2 - 1)
        seen.append(usage())
    envs.close()
    return seen


def many_lives(cycles: int) -> list[tuple[float, int, int]]:
    """The usage after each quarter."""
    seen = []
    for _ in range(4):
        for _ in range(cycles // 4):
            envs = make(32)
            envs.step(torch.zeros(32, 12))
            envs.close()
        seen.append(usage())
    return seen


def main(env_steps: int = 1_000_000, cycles: int = 200) -> None:
    print("(MB, threads, files) after each quarter of")
    print(f"{env_steps:,} env steps:", long_run(env_steps))
    print(f"{cycles} cycles of create and close:", many_lives(cycles))


if __name__ == "__main__":
    tyro.cli(main)
