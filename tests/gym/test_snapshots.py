import shutil

import gymnasium as gym
import pytest
import torch
from scenes import QUADRUPED, VELOCITY_TASK, add_ball, add_box, add_touch, close, run, track
from tensordict import TensorDict

from embodichain.lab.gym import EventCfg, TaskEnv, terms
from embodichain.lab.gym.task_files import load_task

EVERYTHING = {
    "max_episode_steps": 9,
    "terrain": {"levels": 2, "tile_size": 2},
    "events": {
        **{
            name: EventCfg(getattr(terms, f"Randomize{name}"))
            for name in ("Mass", "CenterOfMass", "Friction", "Gains", "ActionDelay", "Color", "Lights")
        },
        "camera": EventCfg(terms.RandomizeCamera, params={"sensor": "eye"}),
        "push": {"every": (0.04, 0.1)},
    },
    "observations": {"policy": {"history": 3}},
    "sensor": [
        {
            "uid": "eye",
            "sensor_type": "Camera",
            "width": 16,
            "height": 12,
            "period": 0.05,
            "latency": 0.03,
            "extrinsics": {"parent": "robot", "eye": (1, 0, 0), "target": (0, 0, 0)},
        },
        {
            "uid": "imu",
            "sensor_type": "Imu",
            "offset": {"parent": "head"},
            "noise": {"lin_acc": {"std": 1, "bias": 1, "drift": 1}},
        },
        {"uid": "knee", "sensor_type": "ForceTorque", "offset": {"parent": "rear_left_calf"}},
    ],
    "observed_sensors": ["eye", "imu", "knee", "touch"],
}


def rough(mode="SameStep"):
    return gym.make_vec("EmbodiChain/QuadrupedRough-v0", num_envs=3, config=EVERYTHING, autoreset_mode=mode)


def rollout(envs, steps):
    actions = torch.rand(steps, 1, 12, generator=torch.Generator().manual_seed(steps)).expand(-1, 3, -1) * 2 - 1
    results = [envs.step(action) for action in actions]
    return torch.stack([TensorDict({"obs": x[0], "reward": x[1], "log": x[4]["log"]}, [3]) for x in results], 1)


@pytest.mark.parametrize(("mode", "steps"), [("SameStep", 13), ("NextStep", 9)])
def test_a_restored_run_repeats_bit_for_bit_here_and_in_a_new_env(tmp_path, mode, steps):
    envs = rough(mode)
    envs.reset(seed=0)
    last = rollout(envs, steps)["obs"][:, -1]
    envs.get_state().memmap(tmp_path)
    expected = rollout(envs, 20)
    for own in (envs, rough(mode)):
        assert (own.set_state(TensorDict.load_memmap(tmp_path)) == last).all()
        assert (rollout(own, 20) == expected).all()


def test_some_envs_can_be_restored_and_one_can_be_cloned():
    envs = rough()
    envs.reset(seed=0)
    rollout(envs, 5)
    state, expected = envs.get_state(), rollout(envs, 12).exclude(("obs", "sensor", "touch", "user_ids"))
    later = envs.get_state([0])
    envs.set_state(state, env_ids=[2])
    envs.set_state(state[2], env_ids=[1])
    assert torch.equal(envs.get_state([0])["live", "world", "qpos"], later["live", "world", "qpos"])
    repeated = rollout(envs, 12).exclude(("obs", "sensor", "touch", "user_ids"))
    assert (repeated[2] == expected[2]).all() and (repeated[1] == expected[2]).all()


@pytest.mark.backends("warp", "mjx")
def test_what_was_set_after_a_snapshot_is_undone(make_sim):
    sim = make_sim(2)
    table, ball = add_box(sim, edge=1, body_type="static"), add_ball(sim, init_pos=(0, 0, 1.06))
    touch = add_touch(sim, "ball")
    history = track(touch, "ball")
    ball.set_velocity([1, 0, 0])
    run(sim, 4)
    state, rows = sim.get_state(), touch.get_data()
    run(sim, 10)
    expected = ball.get_local_pose(), history.force, history.current_contact_time
    ball.set_mass(5.0), ball.set_friction(0.01), table.set_local_pose([0, 0, 0, 0, 0, 0, 1])
    sim.update(3)
    sim.set_state(state)
    assert (touch.get_data() == rows).all() and rows["is_valid"].any()
    run(sim, 10)
    for ours, theirs in zip(
        (ball.get_local_pose(), history.force, history.current_contact_time), expected, strict=True
    ):
        close(ours, theirs, 1e-3)


def test_a_snapshot_that_does_not_fit_changes_nothing(make_sim):
    sim, other = make_sim(3), make_sim(3)
    ball = add_ball(sim)
    add_ball(other), add_ball(other, "second")
    state = sim.get_state()
    ball.set_velocity([1, 0, 0])
    newer = state.clone().set("format_version", state["format_version"] + 1)
    for snapshot, message in (
        (other.get_state(), "another scene.*qpos"),
        (state[:2], "2 rows"),
        (newer, "versions 1 and 2, not 3"),
        ({}, "get_state"),
    ):
        with pytest.raises(ValueError, match=message):
            sim.set_state(snapshot)
    close(ball.get_velocity()[:, 0], 1)
    envs = gym.make_vec(VELOCITY_TASK)
    with pytest.raises(ValueError, match=r"task.* is absent in it"):
        envs.set_state(envs.sim.get_state())


def small_task(num_envs=2, **changes):
    ball = {"uid": "ball", "shape": {"shape_type": "Sphere", "radius": 0.1}, "init_pos": (1, 0, 1)}
    scene = {"sim": {"num_envs": num_envs}, "terrain": {"levels": 2, "tile_size": 2}, "rigid_object": [ball]}
    return TaskEnv(load_task("EmbodiChain/QuadrupedRough-v0", scene, changes))


@pytest.fixture(scope="module")
def snapshot():
    env = small_task()
    env.reset(seed=0)
    env.step(torch.ones_like(env.action))
    return env.get_state([1]), env.step(torch.ones_like(env.action))[0]["policy"][1]


@pytest.mark.parametrize(
    ("changes", "difference"),
    [
        ({"terrain": {"seed": 1}}, "terrain .its seed"),
        ({"sim": {"physics_dt": 0.004}}, "physics_dt is 0.005 in it, and 0.004 here"),
        ({"robot": {"joint_drive_props": {"damping": 0.7001}}}, "its drives' gains [^;]*$"),
        ({"sim": {"gravity": (0, 0, -9.8)}}, "its gravity$"),
        ({"sim": {"tolerance": 1e-9}}, "its option tolerance$"),
        ({"terrain": {"friction": 0.5}}, "frictions"),
        ({"robot": {"self_collision": False}}, "collision filters"),
        ({"rigid_object": {"ball": {"mass": 1.01}}}, "its masses and inertias$"),
        ({"rigid_object": {"ball": {"shape": {"radius": 0.11}}}}, "collision shapes"),
        ({"rigid_object": {"ball": {"init_pos": (0, 1, 1)}}}, "initial state"),
    ],
)
def test_o8_a_snapshot_of_another_scene_is_refused_by_its_difference(snapshot, changes, difference):
    env = small_task(**changes)
    env.reset(seed=1)
    before = env.get_state()
    with pytest.raises(ValueError, match=f"another scene.*{difference}"):
        env.set_state(snapshot[0])
    assert (env.get_state() == before).all()


def test_o8_a_snapshot_holds_across_what_plays_no_part_in_motion(snapshot, tmp_path):
    env = small_task(
        3,
        sim={"num_threads": 1, "solver_memory_mb": 32},
        robot={"fpath": shutil.copy(QUADRUPED, tmp_path)},
        terrain={"rgba": (1, 0, 0, 1)},
        rigid_object={"ball": {"rgba": (0, 1, 0, 1)}},
        light=[{"uid": "lamp"}],
    )
    env.set_state(snapshot[0])
    assert (env.step(torch.ones_like(env.action))[0]["policy"] == snapshot[1]).all()


@pytest.mark.backends("warp", default=False)
def test_o8_a_snapshot_moves_between_backends(make_sim):
    sims = make_sim(backend="mujoco", device="cpu"), make_sim(2)
    balls = [add_ball(sim, init_pos=(0, 0, 1)) for sim in sims]
    run(sims[0], 5)
    sims[1].set_state(sims[0].get_state())
    for sim in sims:
        run(sim, 5)
    close(balls[1].get_local_pose(), balls[0].get_local_pose())
