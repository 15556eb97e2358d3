"""The shipped configs, on the makers' own files."""

import pytest
import torch
from embodichain.envs.arm_lift import grasped, rise, scripted_action
from PIL import Image
from scenes import G, close

from embodichain.cli import main
from embodichain.lab.gym import TaskEnv
from embodichain.lab.gym.task_files import load_task

pytestmark = pytest.mark.filterwarnings("ignore:.*repaired the missing or impossible inertias of depth_camera")


def task(name, fpath, changes=None):
    envs = TaskEnv(
        load_task(f"embodichain:{name}.yaml", {"robot": {"fpath": fpath}, "sim": {"num_envs": 4}}, changes or {})
    )
    envs.reset(seed=0)
    return envs


def test_the_anymal_stands_still_with_its_weight_on_its_feet(robots):
    envs = task("anymal_c", robots / "anymal_c/urdf/anymal_c.urdf", {"events": {"push": None}})
    assert envs.sim.mj_model.body_mass.sum() == pytest.approx(52.135, abs=1e-3)
    for _ in range(200):
        assert not envs.step(torch.zeros(4, 12))[2].any()
    assert envs.histories["feet"].contact.all() and envs.robot.get_velocity().abs().max() < 0.02
    close(envs.histories["feet"].force[..., 2].sum(1) / (envs.robot.get_mass().sum(1) * G), 1, 0.02)


def test_the_g1_is_rewarded_for_the_flight_of_its_two_feet(robots):
    envs = task(
        "unitree_g1", robots / "unitree_g1/scene.xml", {"commands": {"velocity": {"forward": (1, 1), "standing": 0}}}
    )
    for _ in range(10):
        envs.step(torch.zeros(4, 12))
    assert envs.histories["feet"].found.shape == (4, 2) and envs.histories["feet"].found.all()
    envs.robot.set_velocity([0, 0, 1.3])
    rewards = [envs.step(torch.zeros(4, 12))[4]["log"]["feet_air_time"] for _ in range(18)]
    assert not rewards[5].any() and (rewards[-1] > 0.1).all()


def test_the_xarm_lifts_the_cube(robots):
    envs = task("xarm7_lift", robots / "ufactory_xarm7/xarm7.xml", {"observed_sensors": []})
    for _ in range(140):
        envs.step(scripted_action(envs))
    assert (rise(envs) > 0.15).all() and grasped(envs).all()


@pytest.mark.parametrize(
    ("file", "summary"),
    [
        ("anymal_c/urdf/anymal_c.urdf", "77 links, 12 joints, 0 drives, 52.135 kg"),
        ("ufactory_xarm7/xarm7.xml", "13 joints, 8 drives"),
    ],
)
def test_inspect_lists_and_draws_a_robot(robots, tmp_path, capsys, file, summary):
    main(["inspect", str(robots / file), "--out", str(tmp_path / "robot.png")])
    assert summary in capsys.readouterr().out
    with Image.open(tmp_path / "robot.png") as picture:
        is_red = [red > 2 * green + 40 for red, green, _ in picture.resize((112, 56)).getdata()]
    assert (sum(is_red) > 100) == file.startswith("anymal")  # Only its textures are red.
