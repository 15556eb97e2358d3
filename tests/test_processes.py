"""What the program around a simulation does: ending, forking, closing, and setting torch's global state."""

import contextlib
import gc
import subprocess
import sys
import weakref

import gymnasium as gym
import mujoco
import numpy as np
import pytest
import torch
from scenes import VELOCITY_TASK, add_ball, add_camera, add_dog, add_touch, run, track
from tensordict import TensorDict

from embodichain import registered_ids
from embodichain.lab.sim import SimulationManager, SimulationManagerCfg
from embodichain.lab.sim.terrain_cfg import TerrainCfg

# Each ending runs in a forked child, to save the imports, and the alarm turns a hang into a failure.
ENDINGS = """
import atexit, gc, os, signal, sys, threading, time
handlers = []
atexit.register(lambda: [handler() for handler in handlers])  # Before the import, so it runs after our own.
import gymnasium as gym, torch, embodichain

def make():
    envs = gym.make_vec("EmbodiChain/CartpoleCamera-v0", num_envs=8, config={"sim": {"num_threads": 2}})
    envs.reset(seed=0)
    step(envs)
    return envs

def step(envs):
    envs.step(torch.zeros(8, 1))

def in_daemon(work):
    stop = threading.Event()
    def loop():
        while not stop.is_set():
            work()
    (thread := threading.Thread(target=loop, daemon=True)).start()
    time.sleep(0.1)
    return stop, thread

def daemon_steps():
    for envs in [make(), make(), make()]:
        in_daemon(lambda envs=envs: step(envs))

def daemon_takes_a_long_step():
    in_daemon(lambda envs=make(): envs.sim.update(20_000))

def handler_steps():
    envs = make()
    handlers.extend([lambda: step(envs), envs.close])

def handler_joins_a_daemon():
    stop, thread = in_daemon(lambda envs=make(): step(envs))
    handlers.extend([stop.set, thread.join])

def child_steps():
    try:
        step(parents)
    except RuntimeError as error:
        assert "fork" in str(error)

def child_closes():
    parents.close()

def child_collects():
    del globals()["parents"]
    gc.collect()

parents = make()
for name in sys.argv[1:]:
    if not (child := os.fork()):
        signal.alarm(100)
        globals()[name]()
        sys.exit()
    assert (code := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) == 0, f"{name} ended with {code}"
step(parents)
"""


def check_endings(*names):
    result = subprocess.run([sys.executable, "-c", ENDINGS, *names], capture_output=True, text=True, timeout=600)
    assert result.returncode == 0 and "Traceback" not in result.stderr, result.stderr


def test_o4_a_program_ends_cleanly_while_a_daemon_thread_or_an_exit_handler_steps():
    check_endings("daemon_steps", "daemon_takes_a_long_step", "handler_steps", "handler_joins_a_daemon")


def test_o5_a_forked_child_never_waits_for_its_parents_threads():
    check_endings("child_steps", "child_closes", "child_collects")


def full_manager():
    sim = SimulationManager(SimulationManagerCfg(num_envs=2))
    dog, ball = add_dog(sim, init_pos=(0, 0, 0.4)), add_ball(sim, init_pos=(1, 0, 0.1))
    terrain = sim.add_terrain(TerrainCfg(levels=1, tile_size=2))
    history = track(add_touch(sim, robot="dog"), "dog")
    add_camera(sim, enable_position=True, extrinsics={"parent": "dog", "eye": (1, 1, 1), "target": (0, 0, 0)})
    sim.add_sensor({"sensor_type": "StereoCamera", "width": 32, "height": 24, "left_to_right_pos": (0.0613, 0, 0)})
    noisy = {"latency": 0.02, "noise": {"lin_acc": {"std": 1, "bias": 1, "drift": 1}}}
    sim.add_sensor({"sensor_type": "Imu", "offset": {"parent": "head"}, **noisy})
    for kind, noise in {"ForceTorque": {}, "HeightScan": {}, "Lidar": {"distance": {"std": 0.1}}}.items():
        sim.add_sensor({"sensor_type": kind, "offset": {"parent": "rear_left_calf"}, "noise": noise})
    return sim, dog, ball, terrain, history


def large_things():
    """The models, specs and tensors with a row for each of 1,237 envs that any object holds."""
    held = {id(x): x for owner in gc.get_objects() for x in gc.get_referents(owner)}.values()
    return [
        weakref.ref(x)
        for x in held
        if type(x) in (mujoco.MjModel, mujoco.MjSpec) or (type(x) is torch.Tensor and 1237 in x.shape)
    ]


@contextlib.contextmanager
def frees_what_it_makes():
    gc.collect()
    before = {id(x()) for x in large_things()}
    gc.disable()
    try:
        yield
        left = [x() for x in large_things() if id(x()) not in before]
        assert not [x for x in left if isinstance(x, mujoco.MjModel | mujoco.MjSpec)]
        assert sum(x.nbytes for x in left) < 1237 * 500, [x.shape for x in left]
    finally:
        gc.enable()


def test_o6_closing_a_manager_frees_its_memory_while_it_and_its_entities_are_still_held():
    with frees_what_it_makes():
        sim, *entities = full_manager()
        with sim:
            run(sim, 1)
            entities += [*sim.sensors.values(), len(sim.get_observations().keys()), len(sim.get_state())]


def test_o6_closing_an_env_frees_its_memory():
    with frees_what_it_makes():
        envs = gym.make_vec("EmbodiChain/QuadrupedRough-v0", num_envs=1237)
        envs.reset(seed=0)
        envs.step(torch.zeros(1237, 12))
        envs.close()


@contextlib.contextmanager
def float64_by_default():
    torch.set_default_dtype(torch.float64)
    try:
        yield
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


@contextlib.contextmanager
def bfloat16_autocast():
    with torch.autocast("cpu", torch.bfloat16):
        yield
        assert torch.is_autocast_enabled("cpu")


def assert_same(ours, expected):
    for key, values in expected.items(True, True):
        assert ours[key].dtype == values.dtype and torch.equal(ours[key], values), key


def task_results(task):
    envs = gym.make_vec(task, num_envs=2, config={"max_episode_steps": 3})
    first = envs.reset(seed=0)[0]
    steps = [envs.step(torch.full(envs.action_space.shape, 0.25)) for _ in range(5)]
    results = {str(index): {"obs": step[0], "reward": step[1]} for index, step in enumerate(steps)}
    return TensorDict({"first": first, "restored": envs.set_state(envs.get_state()), **results})


def manager_results(seed=3):
    sim, dog, ball, terrain, history = full_manager()
    sim.seed(seed)
    ball.set_local_pose(ball.get_local_pose(to_matrix=True))
    ball.set_mass(2.0), ball.set_friction(0.3), ball.set_velocity([0.1, 0, 0]), dog.set_control([0.1] * 12)
    sim.appearance.vary_lights(gain=0.9)
    run(sim, 10)
    sim.set_state(sim.get_state())
    results = {
        "sensors": sim.get_observations(),
        "poses": {uid: x.get_arena_pose(to_matrix=True) for uid, x in sim.sensors.items() if uid != "touch"},
        "links": dog.get_link_pose(dog.link_names, to_matrix=True),
        "jacobian": dog.get_jacobian("rear_left_calf"),
        "velocity": dog.get_velocity(),
        "heights": terrain.get_heights(ball.get_local_pose()),
        "force": history.force,
        "air_time": history.current_air_time,
    }
    return TensorDict(results)


@pytest.mark.parametrize("task", [*registered_ids(), None])
def test_o7_torchs_default_dtype_and_autocast_change_no_result(task):
    results = manager_results if task is None else lambda: task_results(task)
    expected = results()
    for setting in (float64_by_default, bfloat16_autocast):
        with setting():
            assert_same(results(), expected)


def test_o7_numpys_integers_are_seeds_and_sizes():
    assert_same(manager_results(np.int64(3)), manager_results(3))
    plain, numpys = (gym.make_vec(VELOCITY_TASK, num_envs=kind(2)).reset(seed=kind(3))[0] for kind in (int, np.int64))
    assert_same(numpys, plain)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"observations": {"policy": {"history": 10**9}}}, "history.* GB of memory"),
        ({"sensor": {"touch": {"max_contacts_per_env": 10**10}}}, "GB of memory"),
        ({"sim": {"solver_memory_mb": 1e9}}, "solver_memory_mb.* GB of memory"),
        ({"sim": {"iterations": 10**12}}, "sim.iterations: .*less than"),
        ({"terrain": {"tiles": {"obstacles": {"count": 10**9}}}}, "count: .*10000"),
    ],
)
def test_o10_a_size_past_the_machine_is_refused_by_name(changes, message):
    with pytest.raises(ValueError, match=message):
        gym.make_vec("EmbodiChain/QuadrupedRough-v0", num_envs=4, config=changes)
