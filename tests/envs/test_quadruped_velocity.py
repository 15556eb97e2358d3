import gymnasium as gym
import pytest
import torch
import trot
from scenes import VELOCITY_TASK, G, close

from embodichain.lab.gym import terms

CALM = {"events": {"push": None}, "max_episode_steps": None}
FORWARD = {"commands": {"velocity": {"forward": [0.5, 0.5], "standing": 0}}}


def started(config, num_envs=4):
    envs = gym.make_vec(VELOCITY_TASK, num_envs=num_envs, config=config)
    envs.reset(seed=0)
    return envs


def test_it_stands_on_its_feet_under_zero_actions_and_earns_no_air_time():
    envs = started(CALM | FORWARD | {"robot": {"init_pos": (0, 0, 0.38)}})
    for _ in range(200):
        _, _, terminated, _, info = envs.step(torch.zeros(4, 12))
        assert not terminated.any()
    close(envs.robot.get_mass().sum(1), 12.6, 1e-4)
    close(envs.histories["feet"].force.sum(1) / (12.6 * G), [0, 0, 1], 0.02)
    assert envs.histories["feet"].contact.all() and not info["log"]["feet_air_time"].any()


@pytest.mark.parametrize("standing", [0, 1])
def test_a_trot_is_rewarded_for_the_flights_that_the_feets_heights_show(standing):
    params = {"target": 0.05, "minimum": 0.1, "maximum": 1}
    rewards = {"feet_air_time": {"weight": 50, "params": params}}
    commands = {"velocity": {"forward": [0.5, 0.5], "standing": standing}}
    envs = started(CALM | {"rewards": rewards, "commands": commands, "substeps": 1}, num_envs=1)
    feet = [name for name in envs.robot.link_names if name.endswith("foot")]
    aloft, flights = torch.zeros(4), []
    for step in range(800):
        is_up = envs.robot.get_link_pose(feet)[0, :, 2] > 0.022
        flights += [seconds + 0.005 for seconds in aloft[~is_up].tolist() if seconds > 0.1]
        aloft = (aloft + 0.005) * is_up
        _, _, terminated, _, info = envs.step(trot.trot_action(step * 0.005, envs.robot.default_qpos)[None])
        assert not terminated
    assert len(flights) == pytest.approx(4 * 4 / trot.PERIOD, abs=5)
    rewards = info["log"]["feet_air_time"].item() / (50 * envs.control_dt)
    assert rewards == pytest.approx(0 if standing else sum(flight - 0.05 for flight in flights), rel=0.1)


@pytest.mark.parametrize("standing", [0, 1])
def test_single_stance_counts_the_time_that_the_feets_heights_show_one_of_two_aloft(standing):
    histories = {"front": {"sensor": "touch", "asset": "robot", "links": "(?i)f.*_foot"}}
    commands = {"velocity": {"forward": [0.5, 0.5], "standing": standing}}
    envs = started(CALM | {"histories": histories, "commands": commands, "substeps": 1}, num_envs=1)
    feet = [name for name in envs.robot.link_names if name.endswith("foot") and name.lower().startswith("f")]
    seconds, rewards, expected = 0, [], []
    for step in range(600):
        is_up = envs.robot.get_link_pose(feet)[0, :, 2] > 0.022
        seconds = (seconds + 0.005) * (is_up.sum().item() == 1)
        envs.step(trot.trot_action(step * 0.005, envs.robot.default_qpos)[None])
        rewards.append(terms.single_stance(envs, "front", 0.1).item()), expected.append(min(seconds, 0.1))
    assert len(feet) == 2 and max(expected) == 0.1
    assert rewards == pytest.approx([0] * 600 if standing else expected, abs=0.011)


def test_the_policy_sees_the_critics_first_columns_with_noise():
    obs = started({}, num_envs=200).step(torch.zeros(200, 12))[0]
    assert (obs["policy"].shape[1], obs["critic"].shape[1]) == (45, 57)
    half_widths = [0.2 * 0.25] * 3 + [0.05] * 3 + [0] * 3 + [0.01] * 12 + [1.5 * 0.05] * 12 + [0] * 12
    close((obs["policy"] - obs["critic"][:, :45]).abs().amax(0), half_widths, 0.004)


def test_body_contact_ends_the_episode():
    envs = started(CALM | {"terminations": {"tilted": None}})
    envs.robot.set_local_pose([0, 0, 0.049, 1, 0, 0, 0], [2])
    assert envs.step(torch.zeros(4, 12))[2].tolist() == [False, False, True, False]


def test_resets_spread_the_heading_and_pushes_change_the_velocity():
    envs = started({"events": {"push": {"every": [0.04, 0.04], "params": {"speed": 3}}}}, num_envs=200)
    axes = envs.robot.get_local_pose(to_matrix=True)
    close(axes[:, 2, 2], 1)
    assert axes[:, :2, 0].mean(0).norm() < 0.2
    speeds = [(envs.step(torch.zeros(200, 12)), envs.robot.get_velocity()[:, :2].abs().max())[1] for _ in range(2)]
    assert speeds[0] < 0.3 and 2.7 < speeds[1] < 3.3


@pytest.mark.filterwarnings("ignore:.*sets options")
def test_another_legged_robot_needs_only_a_config(robots, tmp_path):
    (tmp_path / "g1.yaml").write_text(f"""
robot:
  fpath: {robots / "unitree_g1/scene.xml"}
  joint_drive_props: {{stiffness: 150, damping: 5}}
histories:
  feet: {{links: .*_ankle_roll_link}}
  body: {{links: torso_link}}
""")
    envs = started(tmp_path / "g1.yaml", num_envs=2)
    touched = torch.zeros(2, 2, dtype=torch.bool)
    for _ in range(20):
        envs.step(torch.zeros(2, 37))
        touched |= envs.histories["feet"].found
    assert touched.all()
