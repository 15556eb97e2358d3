"""Each built-in term against its formula, on what `env.step` gives while a quadruped trots, hops and falls."""

import gymnasium as gym
import mujoco
import numpy as np
import pytest
import torch
import trot
from scenes import ARM, QUADRUPED, VELOCITY_TASK, close

from embodichain.lab.gym import (
    EventCfg,
    JointPositionActionCfg,
    ObservationGroupCfg,
    RewardCfg,
    TaskCfg,
    TaskEnv,
    TermCfg,
    terms,
)
from embodichain.lab.sim.cfg import ArticulationCfg, RobotCfg

ENVS, STEPS = 4, 70
KNEES = [2, 5, 8, 11]
MORE = {
    "rewards": {
        "single_stance": RewardCfg(terms.single_stance, 2, {"history": "front", "longest": 0.1}),
        "knee_deviation": RewardCfg(terms.joint_deviation, 3, {"joints": ".*(calf|knee).*"}),
        "joint_limits": {"params": {"share": 0.3}},
        "feet_air_time": {"params": {"target": 0.1, "minimum": 0.1, "maximum": 0.2}},
        "track_linear_velocity": {"params": {"tolerance": 0.35}},
        "track_closely": {"params": {"tolerance": 0.2}},
        "track_yaw_rate": {"params": {"tolerance": 0.5}},
    },
    "histories": {"front": {"sensor": "touch", "asset": "robot", "links": "front.*_foot"}},
    "observations": {
        "critic": {
            "terms": {
                "forces": TermCfg(terms.contact_forces, scale=0.01),
                "knees": TermCfg(terms.joint_positions, {"joints": ".*(calf|knee).*"}),
                "impulses": TermCfg(terms.sensor_data, {"sensor": "touch", "key": "impulse"}),
            }
        }
    },
    "commands": {"velocity": {"every": None, "standing": 0}},
    "terminations": {"tilted": {"params": {"degrees": 40}}},
    "events": {"push": None},
}


def formulas(envs, env, has_landed):
    """Every term's value in one env. The robot's state comes from plain MuJoCo."""
    model, world = envs.sim.physics_model, envs.get_state([env])["live", "world"][0]
    data, twist = mujoco.MjData(model), np.zeros(6)
    data.qpos, data.qvel = world["qpos"].numpy(), world["qvel"].numpy()
    mujoco.mj_forward(model, data)
    mujoco.mj_objectVelocity(model, data, mujoco.mjtObj.mjOBJ_XBODY, 1, twist, 1)
    spin, speed, down = twist[:3], twist[3:], -data.xmat[1].reshape(3, 3)[2]
    command, angles = envs.commands["velocity"][env].numpy(), data.qpos[7:]
    offsets, (low, high) = angles - model.key_qpos[0, 7:], model.jnt_range[1:].T
    feet, front, body = (
        {name: getattr(history, name)[env].numpy() for name in vars(history.live) if not name.startswith("exact")}
        for history in (envs.histories[name] for name in ("feet", "front", "body"))
    )
    moves = np.linalg.norm(command) > 0.1
    flights = [t for t, counts in zip(feet["landed_air_time"], has_landed, strict=True) if counts and t >= 0.1 - 1e-6]
    phases = np.where(front["contact"], front["current_contact_time"], front["current_air_time"])
    ends = {
        "tilted": np.degrees(np.arccos(-down[2])) > 40,
        "body_contact": np.linalg.norm(body["peak_force"], axis=1).max() > 1,
    }
    rewards = {
        "track_linear_velocity": np.exp(-np.sum((speed - command)[:2] ** 2) / 0.35**2),
        "track_closely": np.exp(-np.sum((speed - command)[:2] ** 2) / 0.2**2),
        "track_yaw_rate": np.exp(-((spin[2] - command[2]) ** 2) / 0.5**2),
        "feet_air_time": moves * sum(min(t, 0.2) - 0.1 for t in flights),
        "feet_slip": np.sum(feet["slip_speed"] ** 2),
        "uneven_gait": sum(
            np.maximum(feet[f"last_{x}_time"], feet[f"current_{x}_time"]).clip(max=0.5).var()
            for x in ("air", "contact")
        ),
        "airborne": not feet["contact"].any(),
        "single_stance": (moves and front["contact"].sum() == 1) * min(*phases, 0.1),
        "vertical_velocity": speed[2] ** 2,
        "roll_pitch_rate": np.sum(spin[:2] ** 2),
        "tilt": np.sin(np.arccos(-down[2])) ** 2,
        "joint_effort": np.sum(world["applied_forces"][6:].numpy() ** 2),
        "joint_deviation": np.sum(offsets**2),
        "knee_deviation": np.sum(offsets[KNEES] ** 2),
        "joint_limits": np.maximum(np.abs(angles - (low + high) / 2) - 0.3 * (high - low) / 2, 0).sum(),
        "termination": any(ends.values()),
    }
    observations = {
        "angular_velocity": 0.25 * spin,
        "gravity": down,
        "command": command,
        "joint_positions": offsets,
        "joint_velocities": 0.05 * data.qvel[6:],
        "linear_velocity": speed,
        "height": data.qpos[2:3],
        "foot_contact": feet["contact"],
        "foot_air_time": feet["current_air_time"],
        "forces": 0.01 * feet["force"].ravel(),
        "knees": offsets[KNEES],
        "impulses": envs.sim.get_sensor("touch").get_data()["impulse"][env].numpy(),
    }
    return rewards, observations, ends


@pytest.fixture(scope="module")
def rollout():
    """By section and name, what the steps gave and what the formulas give."""
    envs = gym.make_vec(VELOCITY_TASK, num_envs=ENVS, config=MORE, autoreset_mode="Disabled")
    envs.reset(seed=0)
    envs.commands["velocity"][1] = 0
    pairs, sums, last = {}, dict.fromkeys(envs.cfg.rewards, 0), torch.zeros(ENVS, 12)
    has_landed = np.zeros((ENVS, 4), bool)
    for step in range(STEPS):
        if step == 30:
            envs.robot.set_velocity([[0, 0, 1.5], [0, 2, 1]], [[0, 0, 0], [-9, 0, 0]], env_ids=[2, 3])
        action = trot.trot_action(step * envs.control_dt, envs.robot.default_qpos).clamp(-1, 1).repeat(ENVS, 1)
        obs, reward, *_, info = envs.step(action)
        given = {name: total - sums[name] for name, total in info["log"].items()}
        close(reward, sum(given.values()), 1e-4)
        for env in range(ENVS):
            rewards, observations, ends = formulas(envs, env, has_landed[env])
            rewards["action_rate"], observations["action"] = (action - last)[env].square().sum(), action[env]
            rows = {("terminations", x): (info["terminations"][x][env], value) for x, value in ends.items()}
            for name, cfg in envs.cfg.rewards.items():
                rows["rewards", name] = given[name][env] / (cfg.weight * envs.control_dt), rewards[name]
            for name, columns in envs.observation_layout["critic"].items():
                rows["observations", name] = obs["critic"][env, columns], observations[name]
            for key, pair in rows.items():
                pairs.setdefault(key, []).append([np.asarray(x, float) for x in pair])
        sums, last = info["log"], action
        has_landed |= envs.histories["feet"].found.numpy()
    return envs, {key: np.array(rows).swapaxes(0, 1) for key, rows in pairs.items()}


def test_what_a_step_gives_equals_each_terms_formula(rollout):
    for key, (given, expected) in rollout[1].items():
        assert np.ptp(expected) > 0, key
        np.testing.assert_allclose(given, expected, rtol=1e-3, atol=1e-4 * np.abs(expected).max(), err_msg=str(key))


def test_that_covers_every_term_that_runs_at_each_step_on_flat_ground(rollout):
    used = {term.cfg.func for term in rollout[0].all_terms()}
    modules = [f"{terms.__name__}.{name}" for name in ("rewards", "feet", "observations", "terminations")]
    legged = {terms.gait_schedule, terms.FootHeights, terms.FootClearance, terms.soft_landing}
    legged |= {terms.joint_power, terms.stand_still}  # In test_legged_terms.py.
    assert {x for name in terms.__all__ if (x := getattr(terms, name)).__module__ in modules} <= used | legged


def test_a_copy_of_a_term_with_another_index_runs_at_every_step():
    def knee_deviation(env):
        return env.asset().live.qpos_offset[:, KNEES].square().sum(1)

    rewards = {"knee_deviation": MORE["rewards"]["knee_deviation"], "copy": RewardCfg(knee_deviation, 3)}
    envs = gym.make_vec(VELOCITY_TASK, num_envs=2, config={"rewards": rewards})
    envs.reset(seed=0)
    log = [envs.step(torch.full((2, 12), 0.5))[4]["log"] for _ in range(5)][-1]
    assert torch.equal(log["copy"], log["knee_deviation"]) and (log["copy"] > 0.005).all()


def test_an_observation_term_returns_the_callers_own_tensor(rollout):
    envs = rollout[0]
    for term in envs.observation_manager.terms.values():
        if term.func is not terms.sensor_data:
            before = term.call().clone()
            term.call().fill_(7)
            assert torch.equal(term.call(), before), term.path


def test_two_robots_from_two_files_are_both_driven_observed_and_rewarded(mjcf):
    def of(asset):
        return {
            f"{asset}_{func.__name__}": TermCfg(func, {"asset": asset})
            for func in (terms.joint_positions, terms.base_height)
        }

    task = TaskCfg(
        sim={"num_envs": 2},
        robot=RobotCfg(uid="dog", fpath=QUADRUPED, joint_drive_props={"stiffness": 200, "damping": 3}),
        articulation=[
            ArticulationCfg(
                uid="arm", fpath=mjcf(ARM), init_pos=(2, 0, 1), joint_drive_props={"stiffness": 2000, "damping": 40}
            )
        ],
        actions={"legs": JointPositionActionCfg(scale=0.1), "arm": JointPositionActionCfg(asset="arm", scale=0.5)},
        observations={"policy": ObservationGroupCfg(of("dog") | of("arm"))},
        rewards={"bent": RewardCfg(terms.joint_deviation, params={"asset": "arm"})},
        events={"start": EventCfg(terms.RandomizeJoints, params={"asset": "arm", "offset": 0.3})},
    )
    envs = TaskEnv(task)
    layout, start = envs.observation_layout["policy"], envs.reset(seed=0)[0]["policy"]
    assert start[:, layout["arm_joint_positions"]].all() and not start[:, layout["dog_joint_positions"]].any()
    action = torch.tensor([[0.0, 0.5, -1] * 4 + [1, -0.5, 0.2], [0.0, -0.5, 1] * 4 + [-1, 0.4, 0]])
    obs, reward, *_ = [envs.step(action) for _ in range(60)][-1]
    close(obs["policy"][:, layout["dog_joint_positions"]], 0.1 * action[:, :12], 0.04)
    close(obs["policy"][:, layout["arm_joint_positions"]], 0.5 * action[:, 12:], 0.005)
    close(obs["policy"][:, layout["arm_base_height"]], 1)
    close(reward / envs.control_dt, (0.5 * action[:, 12:]).square().sum(1), 0.005)
    with pytest.raises(ValueError, match=r"actions\.arm: unknown articulation 'am'.*'arm'"):
        TaskEnv(task.replace(actions={"arm": JointPositionActionCfg(asset="am")}))


def test_the_layout_names_the_latest_step_of_a_history():
    envs = gym.make_vec(VELOCITY_TASK, config={"observations": {"policy": {"history": 3}}})
    envs.reset(seed=0)
    obs = [envs.step(torch.full((1, 12), value))[0] for value in (0.1, 0.2, 0.3)][-1]
    assert envs.observation_layout["policy"]["action"] == slice(123, 135)
    close(obs["policy"].view(3, 45)[:, 33:].T, [0.1, 0.2, 0.3])


def test_a_steps_results_can_go_into_a_network_that_learns():
    envs, network = gym.make_vec(VELOCITY_TASK, num_envs=2), torch.nn.Linear(45, 1)
    envs.reset(seed=0)
    obs, reward, *_ = envs.step(torch.zeros(2, 12))
    (network(obs["policy"])[:, 0] * reward).sum().backward()
    close(network.weight.grad[0], reward @ obs["policy"])


def test_a_large_batch_is_the_same_on_one_thread_and_on_three():
    """From some thousand envs on, the step's kernels are divided among the threads."""
    results = []
    for threads in (1, 3):
        config = {"sim": {"num_threads": threads}, "substeps": 1, "robot": {"init_pos": (0, 0, 0.3)}}
        envs = gym.make_vec(VELOCITY_TASK, num_envs=3001, config=config | {"max_episode_steps": 2})
        envs.reset(seed=0)
        steps = [envs.step(torch.linspace(-1, 1, 3001)[:, None].expand(-1, 12)) for _ in range(3)]
        results.append([x for step in steps for x in (*step[0].values(), step[1], *step[4]["final_obs"].values())])
        assert envs.histories["feet"].found.any()
    assert all(map(torch.equal, *results))
