"""Long use, and rough use."""

import _thread
import runpy
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from scenes import VELOCITY_TASK

WEAR = runpy.run_path(str(Path(__file__).parents[1] / "scripts/wear.py"))


@pytest.mark.parametrize("run, sizes", [("long_run", (16_000, 32)), ("many_lives", (24,))])
def test_memory_threads_and_files_stay_flat(run, sizes):
    _, (memory, threads, files), _, last = WEAR[run](WEAR["VELOCITY_TASK"], *sizes)
    assert last[0] < memory + 10 and last[1] <= threads and last[2] <= files


def rollout(task):
    envs = gym.make_vec(task, num_envs=4)
    envs.reset(seed=0)
    return [envs.step(torch.full_like(envs.action, 0.3))[0] for _ in range(30)][-1]


def test_managers_in_threads_of_one_process_do_not_meet():
    tasks, threads = [VELOCITY_TASK, "EmbodiChain/CartpoleCamera-v0"] * 2, torch.get_num_threads()
    expected = [rollout(task) for task in tasks]
    with ThreadPoolExecutor(4) as pool:
        assert all((ours == alone).all() for ours, alone in zip(pool.map(rollout, tasks), expected, strict=True))
    assert torch.get_num_threads() == threads


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_after_ctrl_c_in_a_step_a_seeded_reset_starts_clean():
    task = "EmbodiChain/ArmLift-v0"
    envs, expected = gym.make_vec(task, num_envs=4), rollout(task)
    envs.reset(seed=1)
    for delay in np.random.default_rng(0).uniform(0.001, 0.02, 15):
        with pytest.raises(KeyboardInterrupt):
            for _ in range(5):  # Python drops an interrupt that lands in a finalizer.
                (timer := threading.Timer(delay, _thread.interrupt_main)).start()
                while timer.is_alive():
                    envs.step(torch.ones_like(envs.action))
    envs.reset(seed=0)
    assert ([envs.step(torch.full_like(envs.action, 0.3))[0] for _ in range(30)][-1] == expected).all()


PARSERS = """
import sys, time, trimesh
from embodichain.lab.sim import SimulationManager, SimulationManagerCfg
from embodichain.lab.sim.cfg import RigidObjectCfg
from embodichain.lab.sim.sensors import CameraCfg, DistortionCfg
from embodichain.lab.sim.shapes import MeshCfg

def linger(event, arguments):
    if event == "compile" and arguments[1] == "<unknown>" and len(arguments[0]) < 20:
        inside.append(event)
        time.sleep(0.02)
        counts.append(len(inside))
        inside.pop()

sim, inside, counts = SimulationManager(SimulationManagerCfg(num_envs=8, num_threads=4)), [], []
for index in range(4):
    trimesh.creation.icosphere(1, 0.1 + index / 100).export(path := f"{sys.argv[1]}/{index}.stl")
    sim.add_rigid_object(RigidObjectCfg(uid=f"rock_{index}", shape=MeshCfg(path)))
camera = sim.add_sensor(CameraCfg(width=64, height=64, distortion=DistortionCfg(coefficients=(0.1, 0, 0, 0, 0))))
sys.addaudithook(linger)
camera.get_data()
sim.renderer.is_per_pixel = True
sim.add_sensor(CameraCfg(uid="other", width=64, height=64)).get_data()
assert max(counts) == 1, counts
"""


def test_a_renderers_threads_never_parse_dtypes_at_once(tmp_path):
    """If they did, a garbage collection at the wrong moment would raise SystemError on early Python 3.11."""
    result = subprocess.run([sys.executable, "-c", PARSERS, tmp_path], capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr


ASYNC = """
import sys, gymnasium as gym, numpy as np, torch, embodichain

task = "EmbodiChain/CartpoleCamera-v0"
torch.set_num_threads(2)
ours = gym.make_vec(task, num_envs=2)
ours.reset(seed=0)
for _ in range(3):
    expected = ours.step(torch.full((2, 1), 0.3))[0]
torch.ones(512, 512).exp().sum()  # These leave threads behind, which a forked child does not get.
envs = gym.make_vec(f"embodichain:{task}", 2, "async", {"context": sys.argv[1]})
envs.reset(seed=0)
for _ in range(3):
    obs = envs.step(np.full((2, 1), 0.3, np.float32))[0]
envs.close()
assert np.array_equal(obs["sensor"]["eye"]["color"], expected["sensor", "eye", "color"])
"""


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_gymnasiums_async_vector_env_gives_what_ours_gives(context):
    """In a process of its own, as JAX objects to a fork once another test has started it."""
    result = subprocess.run([sys.executable, "-c", ASYNC, context], capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr


def test_a_batch_past_the_machines_memory_is_refused_at_once():
    with pytest.raises(ValueError, match=r"1,000,000,000 envs.* GB of memory"):
        gym.make_vec(VELOCITY_TASK, num_envs=10**9)
