"""The left-right mirror, and networks that keep to it."""

import pytest
import torch
from embodichain.configs import FOLDER
from public_files import MENAGERIE
from scenes import VELOCITY_TASK, close

from embodichain.lab.gym import TaskEnv, TermCfg, terms
from embodichain.lab.gym.task_files import load_task
from embodichain.learn.mirror import NotSymmetric, find_mirror
from embodichain.learn.ranks import Ranks
from embodichain.learn.training import Training

pytestmark = pytest.mark.filterwarnings("ignore:.*sets options")


def mirror_of(task, config, inputs=("policy", "critic")):
    env = TaskEnv(load_task(task, config))
    try:
        return env, env.robot.joint_names, find_mirror(env, list(inputs))
    finally:
        env.close()


def test_the_go1s_mirror_is_what_geometry_says():
    imu = {"uid": "imu", "sensor_type": "Imu", "offset": {"parent": "robot"}, "noise": {"ang_vel": {"std": 5}}}
    config = {
        "robot": {"fpath": str(MENAGERIE / "unitree_go1/go1.xml")},
        "histories": {"feet": {"geoms": ["FR", "FL", "RR", "RL"]}, "body": {"links": "trunk"}},
        "observations": {"critic": {"history": 2}},
        "sensor": [imu],
        "observed_sensors": ["imu"],
    }
    env, joints, mirror = mirror_of(VELOCITY_TASK, config, ["critic", "imu/ang_vel"])
    assert [joints[i] for i in mirror.action.order] == [x[0] + {"R": "L", "L": "R"}[x[1]] + x[2:] for x in joints]
    assert mirror.action.signs.tolist() == [-1, 1, 1] * 4
    assert mirror.inputs["imu/ang_vel"](torch.tensor([1.0, 2, 3])).tolist() == [-1, 2, -3]
    values = torch.arange(1.0, len(mirror.inputs["critic"].order) + 1)
    own, image = (
        {k: x[at] for k, at in env.observation_layout["critic"].items()}
        for x in (values, mirror.inputs["critic"](values))
    )
    for term, signs in {"gravity": [1, -1, 1], "linear_velocity": [1, -1, 1], "command": [1, -1, -1]}.items():
        close(image[term], own[term] * torch.tensor(signs))
    close(image["foot_contact"], own["foot_contact"][[1, 0, 3, 2]])
    close(image["joint_velocities"], mirror.action(own["joint_velocities"]))


def test_a_height_scan_is_mirrored_ray_by_ray():
    env, _, mirror = mirror_of("EmbodiChain/QuadrupedRough-v0", {"terrain": {"levels": 1, "tile_size": 2}})
    columns, rays = env.observation_layout["policy"]["height_scan"], env.cfg.sensor[-1].rays()[0]
    close(rays[mirror.inputs["policy"].order[columns] - columns.start], rays * [1, -1, 1])


def test_headings_a_gait_clock_and_the_terms_of_the_feet_keep_the_mirror():
    costs = [terms.gait_schedule, terms.FootClearance, terms.soft_landing, terms.joint_power, terms.stand_still]
    seen = {"clock": TermCfg(terms.command, {"name": "clock"}), "heights": TermCfg(terms.FootHeights)}
    config = {
        "commands": {"velocity": {"heading": [-3, 3]}, "clock": {"command_type": "GaitClock"}},
        "observations": {"policy": {"terms": seen}},
        "rewards": {cost.__name__: {"func": cost} for cost in costs},
    }
    env, _, mirror = mirror_of(VELOCITY_TASK, config)
    image = mirror.inputs["policy"](torch.arange(-44.0, 7))
    close(image[-6:], [-1, -2, 4, 3, 6, 5])  # Half a stride later, and left for right.
    close(mirror.inputs["policy"].signs[env.observation_layout["policy"]["command"]], [1, -1, -1])


def leans_left(env):
    return env.robot.live.gravity[:, 1]


def left_of_straight(env):
    return env.robot.live.gravity[:, 1:2].clamp(min=0)


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        ({"robot": {"init_qpos": {"front_left_swing": 1.1}}}, "has no mirror image in the starting pose"),
        ({"actions": {"legs": {"controls": "(?!front_left_knee).*"}}}, "and its mirror image differently"),
        ({"robot": {"joint_drive_props": {"stiffness": {".*": 30, ".*left.*": 5}}}}, "under mirrored motions"),
        ({"rewards": {"lean": {"func": leans_left}}}, "the reward 'lean'"),
        ({"observations": {"policy": {"terms": {"lean": {"func": left_of_straight}}}}}, "policy.lean"),
    ],
)
def test_what_is_not_symmetric_is_named(config, reason):
    with pytest.raises(NotSymmetric, match=reason):
        mirror_of(VELOCITY_TASK, config)


def test_a_load_on_one_side_is_found_by_the_physics(tmp_path):
    load = '<freejoint/><geom size="0.03" pos="0 0.12 0.05" mass="4"/>'
    (path := tmp_path / "robot.xml").write_text(
        (FOLDER / "robots/quadruped.xml").read_text().replace("<freejoint/>", load)
    )
    with pytest.raises(NotSymmetric, match="mirrored motions"):
        mirror_of(VELOCITY_TASK, {"robot": {"fpath": str(path)}})


@pytest.mark.parametrize(
    "train",
    [
        {"bfloat16": True},
        {"actor": {"memory": "lstm", "memory_size": 7}, "critic": {"memory": "gru"}},
        {"algorithm": "sac", "sac": {"num_warmup_transitions": 8, "num_updates": 2, "batch_size": 16}},
    ],
)
def test_a_trained_actor_answers_a_mirrored_observation_with_the_mirrored_action(train):
    training = Training(load_task(VELOCITY_TASK, {"train": train | {"num_envs": 4}}), Ranks())
    training.iterate(), training.iterate()
    mirror, actor = find_mirror(training.env, ["policy"]), training.algorithm.get_policy()
    actor.reset()
    for obs in torch.randn(3, 5, 45):
        own, image = actor({"policy": torch.cat([obs, mirror.inputs["policy"](obs)])}).detach().chunk(2)
        assert (own - image).abs().max() > 1e-3
        close(image, mirror.action(own), 1e-5)
    training.env.close()
