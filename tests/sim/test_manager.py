import mujoco
import numpy as np
import psutil
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scenes import DT, G, add_ball, add_box, add_dog, add_touch, close, run, track

from embodichain.lab.sim import SimulationManager, SimulationManagerCfg
from embodichain.lab.sim.cfg import RigidObjectCfg, RobotCfg
from embodichain.lab.sim.shapes import CapsuleCfg, CylinderCfg, MeshCfg


def test_adding_assets_after_stepping_keeps_the_state(make_sim):
    poses = []
    for grows in (False, True):
        sim = make_sim(2)
        dog = add_dog(sim)
        dog.set_control(dog.default_qpos + 0.2, env_ids=[1])
        dog.set_gains(stiffness=60, env_ids=[0])
        dog.set_mass(8.0, "trunk", env_ids=[1])
        run(sim, 10)
        if grows:
            ball = add_ball(sim, init_pos=(5, 0, 9))
        run(sim, 10)
        poses.append(dog.get_link_pose(dog.link_names))
    close(poses[1], poses[0])
    close(ball.get_velocity()[:, 2], -G * 40 * DT)


@pytest.mark.parametrize(
    "env_ids",
    [[2, 0], (2, 0), np.array([2, 0], np.uint8), torch.tensor([2, 0], dtype=torch.int32), torch.tensor([2, 0])],
)
def test_values_follow_the_order_of_env_ids(make_sim, env_ids):
    ball = add_ball(make_sim(3))
    ball.set_velocity(torch.tensor([[1.0, 0, 0], [2.0, 0, 0]]), env_ids=env_ids)
    assert ball.get_velocity()[:, 0].tolist() == [2, 0, 1]
    ball.sim.reset(torch.tensor([False, False, True]))
    ball.sim.reset([])
    assert ball.get_velocity()[:, 0].tolist() == [2, 0, 0]


@given(st.integers(0, 2**32), st.sampled_from(["dynamic", "kinematic", "static"]), st.booleans())
def test_a_pose_reads_back_as_set_until_a_reset(seed, body_type, as_matrix):
    rng = np.random.default_rng(seed)
    with SimulationManager(SimulationManagerCfg(num_envs=2, ground=False, gravity=(0, 0, 0))) as sim:
        box = add_box(sim, body_type=body_type, init_rot=(0, 0, 90))
        start = box.get_local_pose(to_matrix=True)
        rotation = np.linalg.qr(rng.normal(size=(3, 3)))[0]
        matrix = np.eye(4)
        matrix[:3, :3], matrix[:3, 3] = rotation * np.linalg.det(rotation), rng.normal(size=3)
        box.set_local_pose(matrix[None], [1])
        if not as_matrix:
            box.set_local_pose(box.get_local_pose()[1] * torch.tensor([1, 1, 1, 3, 3, 3, 3]), [1])
        sim.update(2)
        close(box.get_local_pose(to_matrix=True), np.stack([start[0], matrix]))
        (box if as_matrix else sim).reset([1])
        close(box.get_local_pose(to_matrix=True), start)


def test_init_rot_is_roll_pitch_yaw_about_fixed_axes(make_sim):
    box = add_box(make_sim(ground=False), init_rot=(90, 0, 90))
    close(box.get_local_pose(to_matrix=True)[0, :3, :3], [[0, 0, 1], [1, 0, 0], [0, 1, 0]])


def test_velocities_are_in_arena_axes_whatever_the_pose(make_sim):
    sim = make_sim(ground=False, gravity=(0, 0, 0))
    ball = add_ball(sim, init_rot=(90, 0, 0))
    ball.set_velocity([1, 0, 0], [0, 0, 2])
    ball.set_local_pose([0, 0, 0, 0, 0, 0, 1])
    close(ball.get_velocity(), [1, 0, 0, 0, 0, 2])
    sim.update(100)
    close(ball.get_local_pose(), [0.5, 0, 0, 0, 0, np.sin(0.5), np.cos(0.5)])


def test_a_wrench_lasts_until_a_reset(make_sim):
    sim = make_sim(2, ground=False)
    ball = add_ball(sim, mass=2)
    ball.set_external_wrench(force=[4, 0, 2 * G])
    sim.reset([0])
    run(sim, 5)
    close(ball.get_velocity()[:, :3], [[0, 0, -G * 0.1], [0.2, 0, 0]])


def test_a_moved_static_object_collides_where_it_is(make_sim):
    sim = make_sim(2)
    table, ball = add_box(sim, body_type="static", init_pos=(3, 0, 0.1)), add_ball(sim, init_pos=(0, 0, 0.3))
    table.set_local_pose([0, 0, 0.1, 0, 0, 0, 1], [1])
    run(sim, 60)
    close(ball.get_local_pose()[:, 2], [0.05, 0.25], 1e-3)


@pytest.mark.parametrize(("shape", "height"), [(CapsuleCfg(0.1, 0.4), 0.3), (CylinderCfg(0.1, 0.4), 0.2)])
def test_round_shapes_have_their_full_length_and_mass(make_sim, shape, height):
    sim = make_sim()
    body = sim.add_rigid_object(RigidObjectCfg(shape=shape, mass=3, init_pos=(0, 0, 0.35)))
    run(sim, 40)
    close(body.get_local_pose()[0, 2], height, 1e-3)
    close(body.get_mass(), 3)


def write_boxes(path, *centres):
    corners = [(x, y, z) for x in (-0.1, 0.1) for y in (-0.1, 0.1) for z in (-0.1, 0.1)]
    quads = np.array([(1, 2, 4, 3), (5, 7, 8, 6), (1, 5, 6, 2), (3, 4, 8, 7), (1, 3, 7, 5), (2, 6, 8, 4)])
    lines = [f"v {x + centre} {y} {z}" for centre in centres for x, y, z in corners]
    lines += ["f {} {} {} {}".format(*quad + 8 * box) for box in range(len(centres)) for quad in quads]
    path.write_text("\n".join(lines))
    return path


def test_a_mesh_collides_as_the_parts_that_are_given(make_sim, tmp_path):
    whole = write_boxes(tmp_path / "both.obj", -0.5, 0.5)
    parts = [write_boxes(tmp_path / f"{side}.obj", side) for side in (-0.5, 0.5)]
    sim = make_sim()
    mesh = sim.add_rigid_object(RigidObjectCfg(shape=MeshCfg(whole, 2, parts), mass=5, init_pos=(0, 0, 0.2)))
    balls = [add_ball(sim, f"ball_{x}", init_pos=(x, 0, 0.5)) for x in (0, 1)]
    run(sim, 60)
    close([ball.get_local_pose()[0, 2] for ball in balls], [0.05, 0.45], 3e-3)
    close(mesh.get_mass(), 5)


def test_a_diverged_env_is_reset_with_one_warning_and_nothing_printed(make_sim, capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sim = make_sim(3)
    dog = add_dog(sim)
    history = track(add_touch(sim, robot="dog"), "dog")
    run(sim, 5)
    capfd.readouterr()
    dog.set_velocity([np.nan, 0, 0], env_ids=[0])
    dog.set_control(np.nan, env_ids=[2])
    with pytest.warns(UserWarning, match=r"envs \[0, 2\] diverged"):
        sim.update(4)
    assert sim.last_diverged.tolist() == [True, False, True] and history.found.any(1).tolist() == [False, True, False]
    close(dog.get_qpos()[[0, 2]], dog.default_qpos)
    dog.set_qvel(1e30, env_ids=[1])
    sim.update(4)
    assert sim.last_diverged.tolist() == [False, True, False]
    sim.update(4)
    assert sim.last_diverged is None and capfd.readouterr() == ("", "") and not list(tmp_path.iterdir())


BAD_CALLS = [
    (lambda sim, dog: sim.reset([0, 2]), IndexError, "from 0 to 1, got 2"),
    (lambda sim, dog: sim.reset(torch.tensor([-1])), IndexError, "got -1"),
    (lambda sim, dog: sim.reset([0.5]), ValueError, "integers"),
    (lambda sim, dog: sim.reset([True]), ValueError, r"shape \(2,\)"),
    (lambda sim, dog: sim.update(0), ValueError, "positive"),
    (lambda sim, dog: dog.set_qpos(torch.zeros(2, 11)), ValueError, r"\(2, 12\).*\(2, 11\)"),
    (lambda sim, dog: dog.set_qpos(torch.zeros(2, 1), [12]), IndexError, "joint_ids"),
    (lambda sim, dog: dog.set_velocity([1, 1, 1], [1, 1]), ValueError, "ang_vel"),
    (lambda sim, dog: dog.set_local_pose([[0, 0, 1, 0, 0, 0, 1], [0] * 7]), ValueError, "quaternion"),
    (lambda sim, dog: dog.set_local_pose(torch.ones(2, 4, 4)), ValueError, "rotation"),
    (lambda sim, dog: dog.set_mass(0.0), ValueError, "positive"),
    (lambda sim, dog: dog.set_gains(50.0, -1.0), ValueError, "damping"),
    (lambda sim, dog: dog.get_link_pose("trunc"), ValueError, "'trunc'.* are 'trunk'"),
    (lambda sim, dog: dog.find_joints("(knee"), ValueError, "regular expression"),
    (lambda sim, dog: sim.get_robot("dgo"), ValueError, "'dog'"),
    (lambda sim, dog: add_box(sim, "dog"), ValueError, "taken"),
    (lambda sim, dog: sim.add_robot(RobotCfg(fpath="absent.xml")), FileNotFoundError, "absent.xml"),
    (lambda sim, dog: sim.add_robot(RobotCfg(fpath=__file__)), ValueError, "test_manager.py"),
    (lambda sim, dog: add_dog(sim, "other", init_qpos={"elbow": 1}), ValueError, "unknown joint 'elbow'"),
]


@pytest.mark.parametrize(("call", "error", "message"), BAD_CALLS)
def test_a_bad_call_is_explained_and_changes_nothing(make_sim, call, error, message):
    sims = make_sim(2), make_sim(2)
    dogs = [add_dog(sim) for sim in sims]
    for sim in sims:
        run(sim, 3)
        if sim is sims[0]:
            with pytest.raises(error, match=message):
                call(sim, dogs[0])
        run(sim, 3)
    assert torch.equal(dogs[0].get_qpos(), dogs[1].get_qpos()) and list(sims[0].assets) == ["dog"]


def test_closing_frees_the_threads_and_refuses_further_use():
    process = psutil.Process()
    with SimulationManager(SimulationManagerCfg(num_envs=8, num_threads=5)) as sim:
        dog, touch = add_dog(sim), add_touch(sim, robot="dog")
        dog.set_local_pose(dog.get_local_pose())
        dog.get_link_pose("head")
        sim.update()
        threads = process.num_threads()
    sim.close()
    assert process.num_threads() == threads - 4
    for call in (sim.update, sim.reset, sim.get_observations, dog.get_qpos, touch.get_data, lambda: add_box(sim)):
        with pytest.raises(RuntimeError, match="closed"):
            call()


def test_a_step_leaves_the_profiler_of_plain_mujoco_running():
    model = mujoco.MjModel.from_xml_string("<mujoco><worldbody><geom size='1'/></worldbody></mujoco>")
    data = mujoco.MjData(model)
    with SimulationManager() as sim:
        sim.update()
    mujoco.mj_step(model, data, 100)
    assert data.timer[mujoco.mjtTimer.mjTIMER_STEP].duration > 0
