import gymnasium as gym
import numpy as np
import pytest
import torch
from embodichain.configs import FOLDER
from embodichain.envs import arm_lift
from scenes import centre_of, close

ARM, CARTPOLE = "EmbodiChain/ArmLift-v0", "EmbodiChain/CartpoleCamera-v0"


def is_red(colour):
    return (colour[..., 0] > 60) & (colour[..., 0] > 3 * colour[..., 1].int())


def test_the_scripted_policy_lifts_the_cube_and_every_sensor_sees_it():
    envs = gym.make_vec(ARM, num_envs=12)
    envs.reset(seed=0)
    for _ in range(60):
        obs, reward, terminated, *_ = envs.step(arm_lift.scripted_action(envs))
        assert not terminated.any()
    assert (arm_lift.rise(envs) > 0.15).all() and (reward > 6.5 * envs.control_dt).all()
    close(envs.histories["fingers"].force.sum(1), [0, 0, -0.06 * 9.81], 0.05)
    assert (is_red(obs["sensor", "wrist", "color"]).float().mean((1, 2)) > 0.08).all()
    stereo, cube = obs["sensor", "stereo"], arm_lift.cube_pose(envs)[:, :3]
    eye = envs.sim.get_sensor("stereo").get_arena_pose(to_matrix=True)
    depth = -((cube - eye[:, :3, 3]) * eye[:, :3, 2]).sum(1)
    for env in range(12):
        close(60 * 0.06 / stereo["disparity"][env][is_red(stereo["color"][env])].median(), depth[env] - 0.015, 0.02)


def test_joint_actions_are_a_config_away():
    envs = gym.make_vec(ARM, config=FOLDER / "arm_lift_joints.yaml")
    envs.reset(seed=0)
    for _ in range(20):
        envs.step(torch.tensor([[0.3, -0.2, 0, 0.1, 0, 0, 1]]))
    close(envs.robot.get_qpos() - envs.robot.default_qpos, [0.3, -0.2, 0, 0.1, 0, 0, 0.02, 0.02], 0.01)


def test_final_images_show_the_fallen_pole_and_the_returned_ones_the_new_episode():
    envs = gym.make_vec(CARTPOLE, num_envs=2, config={"events": {"start": None}})
    first = envs.reset(seed=0)[0]["sensor", "eye", "color"]
    assert first.shape == (2, 64, 64, 4)
    envs.robot.set_qpos([0, 0.85], env_ids=[1])
    obs, _, terminated, _, info = envs.step(torch.zeros(2, 1))
    assert terminated.tolist() == [False, True] and torch.equal(obs["sensor", "eye", "color"], first)
    column = centre_of(is_red(info["final_obs"]["sensor", "eye", "color"][1]))[0]
    close(column, 32 + 60 * 0.5 * np.sin(0.85) / 2.84, 0.6)


def test_render_keeps_its_moment_and_draws_only_what_is_read():
    envs = gym.make_vec(
        CARTPOLE, num_envs=20_000, render_mode="rgb_array", config={"observed_sensors": [], "sensor": {"eye": None}}
    )
    envs.reset(seed=0)
    frames, now = envs.render(), envs.render()[7]  # Drawing all would take 24 GB.
    envs.robot.set_qpos([1, 0.5])
    assert len(frames) == 20_000 and np.array_equal(frames[7], now) and not np.array_equal(envs.render()[7], now)
    assert (now.shape, now.dtype) == ((480, 640, 3), np.uint8) and not envs.sim.get_observations().keys()


def test_a_record_camera_is_no_observation_and_rendering_needs_one():
    with pytest.raises(ValueError, match="no observation"):
        gym.make_vec(CARTPOLE, config={"observed_sensors": ["film"]})
    with pytest.raises(ValueError, match='visualization_role="record"'):
        gym.make_vec(CARTPOLE, render_mode="rgb_array", config={"sensor": {"film": None}})


def test_one_object_is_changed_by_its_uid():
    envs = gym.make_vec("EmbodiChain/ArmLift-v0", config={"rigid_object": {"cube": {"mass": 2}}})
    assert envs.sim.get_rigid_object("cube").get_mass().item() == 2 and len(envs.cfg.rigid_object) > 1
