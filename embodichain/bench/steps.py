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

import numpy as np
import psutil
import torch
import warp as wp
from mujoco.batch import Batch

from embodichain.configs import FOLDER
from embodichain.lab.gym import TaskCfg, TaskEnv
from embodichain.lab.gym.task_files import from_resolved, load_task, to_resolved
from embodichain.lab.sim.physics.backend import STATE_FIELDS
from embodichain.registry import VELOCITY_TASK
from embodichain.utils.config_files import anchored, overlay, read_config
from embodichain.utils.graphs import Graphs, on_torch_stream
from embodichain.utils.memory import large_copy

ENVPOOL_TASK = "Go1JoystickFlatTerrain-v1"
ENVPOOL_ENVS = 256  # It takes 51 MB for each.

_GO1_SCENE = "mujoco/playground/assets/mujoco_playground/_src/locomotion/go1/xmls/scene_mjx_feetonly_flat_terrain.xml"
_GO1_SOLVER = {"iterations": 1, "ls_iterations": 5, "integrator": "euler"}
_WARM_UP_SECONDS = 10.0  # Of simulated time: long enough for pushes and new commands to be under way.
_ENV_STEPS_PER_ROUND = 8192

Round = Callable[[], float]
"""Runs some steps, and returns their env steps per second."""


def against_bare_physics(
    cfg: TaskCfg, num_envs: int, seconds: float, warm_up: int = 600_000
) -> tuple[list[float], ...]:
    """Each round's env steps/s for `env.step`, and on its model for `Batch.step` or graphs of `mujoco_warp.step`.

    The bare batch replays states and controls that the env went through. Left to itself, it would fill
    with fallen robots, whose many contacts would flatter the env.
    """
    envs = running(cfg, num_envs, warm_up=warm_up)
    steps = min(max(_ENV_STEPS_PER_ROUND // num_envs, 2), 100)
    run = stepper(envs, steps)
    replay = replayer(envs, run)
    rates = take_turns([run, lambda: steps * num_envs / replay(timed)], seconds)
    envs.close()
    return rates


def replayer(envs: Any, run: Round) -> Callable[[Callable[[Callable[[], object]], float]], float]:
    """A function that records a round of the env, and gives the seconds that bare physics takes for it by a timer."""
    sim = envs.sim
    load, step = (_bare_batch if sim.world.engine == "mujoco" else _bare_warp)(envs)

    def replay(timer: Callable[[Callable[[], object]], float]) -> float:
        starts = []

        def record_and_advance(*arguments: Any) -> None:
            starts.append({name: large_copy(sim.world.backend.state(name)) for name in STATE_FIELDS})
            type(sim).advance(sim, *arguments)

        sim.advance = record_and_advance
        run()
        del sim.advance
        elapsed = 0.0
        for start in starts:
            for name, values in start.items():
                if values.numel():
                    load(name, values)
            elapsed += timer(step)
        return elapsed

    return replay


def _bare_batch(envs: Any) -> tuple[Callable[[str, torch.Tensor], object], Callable[[], object]]:
    bare = Batch(envs.sim.physics_model, envs.num_envs, envs.sim.world.threads)
    return lambda name, values: np.copyto(bare.bind(name), values.numpy(), "unsafe"), lambda: bare.step(
        None, envs.substeps
    )


def _bare_warp(envs: Any) -> tuple[Callable[[str, torch.Tensor], object], Callable[[], object]]:
    import mujoco_warp

    from embodichain.lab.sim.physics.warp_backend import buffer_sizes

    scene, graphs = envs.sim.world.scene, Graphs(envs.device)
    with on_torch_stream(envs.device):
        model, (contacts, constraints) = mujoco_warp.put_model(scene.physics_model), buffer_sizes(scene)
        data = mujoco_warp.make_data(scene.physics_model, envs.num_envs, nconmax=contacts, njmax=constraints)

    def substeps() -> None:
        for _ in range(envs.substeps):
            mujoco_warp.step(model, data)

    for _ in range(2):  # To load, and to capture.
        graphs.run("step", substeps)
    return lambda name, values: wp.to_torch(getattr(data, name)).copy_(values), lambda: graphs.run("step", substeps)


def against_envpool(seconds: float) -> tuple[list[float], ...]:
    """Each round's env steps/s on EnvPool's Go1 scene: EnvPool's, ours with its solver options, ours by default."""
    import envpool

    config = read_config(FOLDER / "go1_playground.yaml")
    config["robot"]["fpath"] = str(importlib.resources.files("envpool_assets_mujoco_large") / _GO1_SCENE)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* sets options that are not used")
        ours = [
            running(load_task(VELOCITY_TASK, config, {"sim": solver}), ENVPOOL_ENVS) for solver in (_GO1_SOLVER, {})
        ]
    peer = envpool.make(ENVPOOL_TASK, "gymnasium", num_envs=ENVPOOL_ENVS, num_threads=ours[0].sim.world.threads)
    peer.reset()
    stepper(peer, 100)()
    rates = take_turns([stepper(envs, _ENV_STEPS_PER_ROUND // ENVPOOL_ENVS) for envs in (peer, *ours)], seconds)
    for envs in (peer, *ours):
        envs.close()
    return rates


def bytes_per_env(cfg: TaskCfg, num_envs: int) -> float:
    """The resident memory that each env of a running batch adds, in a new process."""
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_added_memory, anchored(to_resolved(cfg), Path.cwd()), num_envs).result() / num_envs


def median_ratio(rates: list[float], baseline: list[float]) -> float:
    """The median over rounds of one contender's speed over another's."""
    return statistics.median(rate / base for rate, base in zip(rates, baseline, strict=True))


def _added_memory(resolved: dict[str, Any], num_envs: int) -> int:
    kept, resident = [], []
    for size in (16, num_envs):  # The small batch loads every library and kernel.
        envs = TaskEnv(overlay(from_resolved(resolved), {"sim": {"num_envs": size}}))
        envs.reset(seed=0)
        stepper(envs, 20)()
        kept.append(envs)
        resident.append(psutil.Process().memory_info().rss)
    return resident[1] - resident[0]


def running(cfg: TaskCfg, num_envs: int, autoreset_mode: str = "same_step", warm_up: int = 600_000) -> Any:
    """A batch in the steady state of training, in which time limits fall evenly over the steps.

    It takes at most `warm_up` env steps to get there.
    """
    envs: Any = TaskEnv(overlay(cfg, {"sim": {"num_envs": num_envs}}), autoreset_mode)
    envs.reset(seed=0)
    if envs.max_episode_steps:
        envs.episode_length_buf[:] = torch.from_numpy(
            np.random.default_rng(0).integers(envs.max_episode_steps, size=num_envs)
        )
    # In a large batch, what the timers add is too little to be worth minutes of warm-up.
    stepper(envs, min(round(_WARM_UP_SECONDS / envs.control_dt), max(warm_up // num_envs, 1)))()
    return envs


def stepper(envs: Any, steps: int, step: Callable[[np.ndarray], object] | None = None) -> Round:
    """A round of random actions, given to `step` or to `envs.step`."""
    rng = np.random.default_rng(steps)
    space = getattr(envs, "single_action_space", envs.action_space)
    num_envs = getattr(envs, "num_envs", ENVPOOL_ENVS)

    def run() -> float:
        elapsed = 0.0
        for _ in range(steps):
            actions = rng.uniform(space.low, space.high, (num_envs, *space.shape)).astype(space.dtype)
            elapsed += timed(step or envs.step, actions)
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


def timed(function: Callable[..., object], *arguments: object) -> float:
    """The seconds that a call takes, with the work that it leaves a GPU."""
    _wait_for_gpu()
    started = time.perf_counter()
    function(*arguments)
    _wait_for_gpu()
    return time.perf_counter() - started


def cpu_timed(function: Callable[..., object], *arguments: object) -> float:
    """The CPU seconds of all threads during a call. For work on one thread, other programs hardly change them."""
    started = time.process_time()
    function(*arguments)
    return time.process_time() - started


def _wait_for_gpu() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
