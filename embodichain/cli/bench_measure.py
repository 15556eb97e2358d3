"""The measurements of `embodichain bench`. Contenders take turns in short rounds, so that noise hits them alike."""

import importlib.resources
import multiprocessing
import statistics
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import psutil
import torch
from mujoco.batch import Batch

from embodichain.cli import VELOCITY_TASK
from embodichain.configs import FOLDER
from embodichain.lab.sim.physics.backend import STATE_FIELDS
from embodichain.utils.config_files import read_config

ENVPOOL_TASK = "Go1JoystickFlatTerrain-v1"
ENVPOOL_ENVS = 256  # It takes 51 MB for each.

_GO1_SCENE = "mujoco/playground/assets/mujoco_playground/_src/locomotion/go1/xmls/scene_mjx_feetonly_flat_terrain.xml"
_GO1_SOLVER = {"iterations": 1, "ls_iterations": 5, "integrator": "euler"}
_WARM_UP_SECONDS = 10.0  # Of simulated time: long enough for pushes and new commands to be under way.
_ENV_STEPS_PER_ROUND = 8192

Round = Callable[[], float]
"""Runs some steps, and returns their env steps per second."""


def against_bare_physics(task: str, config: Path | None, num_envs: int, seconds: float) -> tuple[list[float], ...]:
    """Each round's env steps/s for `env.step`, and for `Batch.step` on the same model.

    The bare batch replays states and controls that the env went through. Left to itself, it would fill
    with fallen robots, whose many contacts would flatter the env.
    """
    envs = _running(task, config, num_envs)
    sim = envs.sim
    bare = Batch(sim.physics_model, num_envs, sim.world.threads)
    steps = min(max(_ENV_STEPS_PER_ROUND // num_envs, 2), 100)
    run = _stepper(envs, steps)

    def replay() -> float:
        starts = []

        def record_and_update(*arguments: Any) -> None:
            starts.append({name: sim.world.backend.state(name).numpy().copy() for name in STATE_FIELDS})
            type(sim).update(sim, *arguments)

        sim.update = record_and_update
        run()
        del sim.update
        elapsed = 0.0
        for start in starts:
            for name, values in start.items():
                bare.bind(name)[:] = values
            elapsed += _timed(bare.step, None, envs.cfg.substeps)
        return steps * num_envs / elapsed

    rates = take_turns([run, replay], seconds)
    envs.close()
    return rates


def against_envpool(seconds: float) -> tuple[list[float], ...]:
    """Each round's env steps/s on EnvPool's Go1 scene: EnvPool's, ours with its solver options, ours by default."""
    import envpool

    config = read_config(FOLDER / "go1_playground.yaml")
    config["robot"]["fpath"] = str(importlib.resources.files("envpool_assets_mujoco_large") / _GO1_SCENE)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* sets options that are not used")
        ours = [
            _running(VELOCITY_TASK, config | {"sim": config["sim"] | solver}, ENVPOOL_ENVS)
            for solver in (_GO1_SOLVER, {})
        ]
    peer = envpool.make(ENVPOOL_TASK, "gymnasium", num_envs=ENVPOOL_ENVS, num_threads=ours[0].sim.world.threads)
    peer.reset()
    _stepper(peer, 100)()
    rates = take_turns([_stepper(envs, _ENV_STEPS_PER_ROUND // ENVPOOL_ENVS) for envs in (peer, *ours)], seconds)
    for envs in (peer, *ours):
        envs.close()
    return rates


def bytes_per_env(task: str, config: Path | None, num_envs: int) -> float:
    """The resident memory that each env of a running batch adds, in a new process."""
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_added_memory, task, config, num_envs).result() / num_envs


def median_ratio(rates: list[float], baseline: list[float]) -> float:
    """The median over rounds of one contender's speed over another's."""
    return statistics.median(rate / base for rate, base in zip(rates, baseline, strict=True))


def _added_memory(task: str, config: Path | None, num_envs: int) -> int:
    kept, resident = [], []
    for size in (16, num_envs):  # The small batch loads every library and kernel.
        envs = gym.make_vec(task, num_envs=size, config=config)
        envs.reset(seed=0)
        _stepper(envs, 20)()
        kept.append(envs)
        resident.append(psutil.Process().memory_info().rss)
    return resident[1] - resident[0]


def _running(task: str, config: Any, num_envs: int) -> Any:
    """A batch in the steady state of training, in which time limits fall evenly over the steps."""
    envs: Any = gym.make_vec(task, num_envs=num_envs, config=config)
    envs.reset(seed=0)
    if envs.max_episode_steps:
        envs.episode_length_buf[:] = torch.from_numpy(
            np.random.default_rng(0).integers(envs.max_episode_steps, size=num_envs)
        )
    # In a large batch, what the timers add is too little to be worth minutes of warm-up.
    _stepper(envs, min(round(_WARM_UP_SECONDS / envs.control_dt), 600_000 // num_envs))()
    return envs


def _stepper(envs: Any, steps: int) -> Round:
    rng = np.random.default_rng(steps)
    space = getattr(envs, "single_action_space", envs.action_space)
    num_envs = getattr(envs, "num_envs", ENVPOOL_ENVS)

    def run() -> float:
        elapsed = 0.0
        for _ in range(steps):
            actions = rng.uniform(space.low, space.high, (num_envs, *space.shape)).astype(space.dtype)
            elapsed += _timed(envs.step, actions)
        return steps * num_envs / elapsed

    return run


def take_turns(contenders: list[Round], seconds: float, rounds: int = 3) -> tuple[list[float], ...]:
    """Each contender's rate in each round, for `seconds` and at least `rounds`."""
    rates: tuple[list[float], ...] = tuple([] for _ in contenders)
    deadline = time.perf_counter() + seconds
    while len(rates[0]) < rounds or time.perf_counter() < deadline:
        for own, run in zip(rates, contenders, strict=True):
            own.append(run())
    return rates


def _timed(function: Callable[..., object], *arguments: object) -> float:
    started = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - started
