"""Heading commands, the gait clock, the terms of the feet, curricula, and how far actions reach."""

import gymnasium as gym
import mujoco
import numpy as np
import pytest
import torch
import trot
from scenes import VELOCITY_TASK, close

from embodichain.lab.gym import GaitClockCfg, TermCfg, terms
from embodichain.utils.rotations import quat_of_yaw, wrap_angle, yaw_of

CALM = {"events": {"push": None}, "terminations": {"body_contact": None}}


def make(num_envs=4, **config):
    envs = gym.make_vec(VELOCITY_TASK, num_envs=num_envs, config=CALM | config)
    envs.reset(seed=0)
    return envs


def step(envs, steps=1):
    return [envs.step(torch.zeros(envs.num_envs, 12)) for _ in range(steps)][-1]


def test_a_heading_command_turns_the_short_way_and_leaves_standing_envs_alone():
    envs = make(64, commands={"velocity": {"heading": [3, 3], "heading_gain": 0.8, "standing": 0.25}})
    pose = envs.robot.get_local_pose()
    pose[:, 3:] = quat_of_yaw(torch.linspace(-3, 3, 64))
    envs.robot.set_local_pose(pose)
    command = step(envs)[0]["critic"][:, envs.observation_layout["critic"]["command"]]
    moves, left = command[:, :2].any(1), wrap_angle(3 - yaw_of(envs.robot.live.pose[:, 3:]))
    close(command[:, 2], (0.8 * left).clamp(-1, 1) * moves)
    assert 8 < (~moves).sum() < 24 and left[0] < 0
    envs.cfg.commands["velocity"].heading_share = 0
    envs.reset()
    drawn = envs.commands["velocity"].clone()
    step(envs)
    assert torch.equal(envs.commands["velocity"], drawn)


@pytest.mark.parametrize(
    ("options", "pairs"),
    [({}, [0, 1, 1, 0]), ({"offsets": {"front.*": 0, "rear.*": 0.5}, "stance": 0.7}, [0, 0, 1, 1])],
)
def test_the_clock_keeps_time_and_its_reward_counts_the_feet_that_follow_it(options, pairs):
    envs = make(
        commands={"velocity": {"standing": 0, "every": None}, "clock": GaitClockCfg(frequency=2.5, **options)},
        metrics={"gait": TermCfg(terms.gait_schedule)},
    )
    envs.commands["velocity"][3] = 0
    start = torch.atan2(*envs.commands["clock"].T).numpy() / (2 * np.pi)
    for index in range(30):
        envs.robot.set_velocity([0, 0, 2.0 * (index == 12)], env_ids=[0])
        reward = step(envs)[4]["metrics"]["gait"]
        is_down = (start[:, None] + 2.5 * 0.02 * index - np.multiply(pairs, 0.5)) % 1 < options.get("stance", 0.5)
        is_down[3] = True
        close(reward, (is_down == envs.histories["feet"].contact.numpy()).mean(1))
    close(envs.commands["clock"][:, 0], np.sin(2 * np.pi * (start + 1.5)), 1e-4)


def test_the_terms_of_feet_and_joints_follow_plain_mujoco_while_a_robot_trots_on_a_step():
    tiles = {"step": {"tile_type": "Stairs", "step_height": [0, 0.03], "step_width": 0.35, "platform": 0.2}}
    functions = [terms.FootClearance, terms.soft_landing, terms.joint_power, terms.stand_still]
    envs = make(
        2,
        terrain={
            "levels": 1,
            "tile_size": 1,
            "tiles": tiles,
        },
        robot={"init_pos": [0.2, 0, 0.35]},
        events={"push": None, "start_pose": None},
        commands={"velocity": {"standing": 0, "every": None}},
        observations={"feet": {"terms": {"heights": TermCfg(terms.FootHeights)}}},
        metrics={function.__name__: TermCfg(function) for function in functions},
    )
    envs.commands["velocity"][1] = 0
    model, seen, grounds, twist = envs.sim.physics_model, [], set(), np.zeros(6)
    data, feet = mujoco.MjData(model), np.flatnonzero(model.geom_size[:, 0] == 0.022)
    for index in range(40):
        obs, *_, info = envs.step(trot.trot_action(0.02 * index, envs.robot.default_qpos).repeat(2, 1))
        for env, state in enumerate(envs.get_state()["live", "world"]):
            data.qpos, data.qvel = state["qpos"].numpy(), state["qvel"].numpy()
            mujoco.mj_forward(model, data)
            ground = 0.03 * (abs(data.geom_xpos[feet, :2]).max(1) < 0.15)
            heights, speeds = data.geom_xpos[feet, 2] - 0.022 - ground, []
            for foot in feet:
                mujoco.mj_objectVelocity(model, data, mujoco.mjtObj.mjOBJ_GEOM, foot, twist, 0)
                speeds.append(np.linalg.norm(twist[3:5]))
            history = envs.histories["feet"]
            expected = [
                abs(heights - 0.08) @ speeds,
                history.peak_force[env][history.first_contact[env]].norm(dim=1).sum().item(),
                abs(state["applied_forces"].numpy() * data.qvel).sum(),
                abs(data.qpos - model.key_qpos[0])[7:].sum() * (env == 1),
            ]
            close(obs["feet"][env], heights)
            close([values[env] for values in info["metrics"].values()], expected, 1e-3)
            seen.append(expected)
            grounds |= set(ground)
    assert (np.max(seen, 0) > 0.05).all() and grounds == {0, 0.03}


def test_a_ramp_moves_a_weight_a_range_and_a_parameter_and_they_take_effect():
    ends = {
        "rewards.airborne.weight": -10.5,
        "commands.velocity.forward": [3, 3],
        "events.start_joints.params.offset": 0,
    }
    ramps = {key[:3]: TermCfg(terms.Ramp, {"setting": key, "end": end, "steps": [2, 6]}) for key, end in ends.items()}
    envs = make(curriculum=ramps, max_episode_steps=2, commands={"velocity": {"standing": 0}})
    step(envs, 4)
    assert envs.cfg.rewards["airborne"].weight == -5.5 and envs.cfg.commands["velocity"].forward == (1, 2)
    step(envs, 4)
    close(envs.commands["velocity"][:, 0], 3)
    close(envs.robot.live.qpos_offset, 0)
    with pytest.raises(ValueError, match=r"curriculum.it: the config has no rewards.tlit.weight"):
        make(curriculum={"it": TermCfg(terms.Ramp, {"setting": "rewards.tlit.weight", "end": 1, "steps": [0, 1]})})


@pytest.mark.parametrize(("forward", "widest"), [((0, 0), (-0.15, 0.3)), ((2, 2), (2, 2))])
def test_commands_widen_only_while_they_are_followed(forward, widest):
    envs = make(
        curriculum={"wider": TermCfg(terms.WidenCommands, {"forward": [-0.15, 2], "threshold": 0.4})},
        commands={"velocity": {"forward": forward, "lateral": [0, 0], "standing": 0}},
        max_episode_steps=5,
    )
    step(envs, 15)
    close(envs.cfg.commands["velocity"].forward, widest)


@pytest.mark.parametrize(
    ("action", "reach"), [({"scale": 0.25}, [0.8, 1, 1]), ({"scale": 0.25, "limit": 1}, 0.25), ({"scale": 2}, 2)]
)
def test_actions_reach_a_radian_within_the_joints_range_unless_a_limit_is_given(action, reach):
    envs = make(1, actions={"legs": action})
    envs.step(torch.full((1, 12), 100.0))
    close((envs.robot.get_control() - envs.robot.default_control).view(4, 3), reach)
    close(envs.single_action_space.high, envs.action[0])
