"""A change of `env.cfg` counts from the next step, or is refused. What a curriculum reached can be carried over."""

import io

import gymnasium as gym
import pytest
import torch
from cart import ZERO, beyond, position, step
from scenes import close

from embodichain.lab.gym import EventCfg, RewardCfg, TermCfg, VelocityCommandCfg, terms


def scaled(env, gain: float = 1.0):
    return gain * position(env)


class Offset:
    def __init__(self, env, start: float = 0.0):
        self.start = torch.full((env.num_envs,), start)

    def __call__(self, env, gain: float = 1.0):
        return gain * self.start

    def reset(self, env_ids):
        pass


def test_weights_params_and_limits_count_from_the_next_step(cart):
    envs = cart(rewards={"x": RewardCfg(scaled)}, terminations={"far": TermCfg(beyond, {"x": 9})})
    close(envs.step(ZERO)[1] / 0.02, 0.02)
    envs.cfg.rewards["x"].weight = 5
    close(envs.step(ZERO)[1] / 0.02, 5 * 0.04)
    envs.cfg.rewards["x"].params["gain"] = "2"
    close(envs.step(ZERO)[1] / 0.02, 10 * 0.06)
    envs.cfg.rewards["x"] = envs.cfg.rewards["x"].copy()  # An equal one, which is then changed.
    envs.step(ZERO)
    del envs.cfg.rewards["x"].params["gain"]
    close(envs.step(ZERO)[1] / 0.02, 5 * 0.10)
    envs.cfg.terminations["far"].params, envs.cfg.terminations["far"].time_out = {"x": 0.1}, True
    _, _, terminated, truncated, _ = envs.step(ZERO)
    assert truncated.all() and not terminated.any()
    envs.cfg.max_episode_steps = 2
    assert [envs.step(ZERO)[3].all() for _ in range(2)] == [False, True]


def test_a_term_that_two_groups_share_can_change_in_one(cart):
    group = {"terms": {"x": TermCfg(scaled)}}
    envs = cart(observations={"a": group, "b": group, "c": group})
    envs.cfg.observations["a"].terms["x"].params["gain"] = 2
    envs.cfg.observations["b"].terms["x"].scale = 10
    obs = envs.step(ZERO)[0]
    close(torch.cat([obs[name] for name in "abc"], 1), [0.04, 0.2, 0.02])
    envs.cfg.observations["c"].terms["x"].noise = 0.5
    errors = torch.cat([(obs := envs.step(ZERO)[0])["c"] - obs["b"] / 10 for _ in range(40)])
    assert 0.4 < errors.abs().max() <= 0.5


def test_timers_follow_their_periods(cart):
    fired = []
    event = EventCfg(lambda env, env_ids: fired.append(env.step_count), (10, 10))
    envs = cart(max_episode_steps=None, events={"tick": event}, commands={"v": VelocityCommandCfg(every=None)})
    envs.cfg.events["tick"].every = (0.06, 0.06)
    step(envs, 7)
    envs.cfg.events["tick"].every = None
    step(envs, 7), envs.reset()
    assert fired == [3, 6, 14]
    envs.cfg.commands["v"].every, envs.cfg.commands["v"].forward = (0.04, 0.04), (7, 7)
    assert [(envs.step(ZERO), envs.commands["v"][0, 0].item() == 7)[1] for _ in range(2)] == [False, True]


def test_a_randomizers_range_and_a_sensors_noise_are_live(cart):
    imu = {"uid": "imu", "sensor_type": "Imu", "offset": {"parent": "cart"}, "noise": {"ang_vel": {"std": 1}}}
    envs = cart(robot={"uid": "cart"}, events={"mass": EventCfg(terms.RandomizeMass)}, sensor=[imu])
    envs.cfg.events["mass"].params["scale"] = (3, 3)
    envs.cfg.sensor[0].noise["ang_vel"].std = 0
    envs.reset()
    close(envs.robot.get_mass(), 3)
    assert not envs.sim.get_sensor("imu").get_data()["ang_vel"].any()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("cfg.substeps = 2", "substeps: this cannot change"),
        ("cfg.sim.gravity = (0, 0, 0)", "sim.gravity: this cannot change"),
        ("cfg.robot.joint_drive_props.armature = 1", "robot.joint_drive_props.armature: this cannot"),
        ("cfg.actions['force'].scale = 1", "actions.force.scale: this cannot"),
        ("cfg.rewards['y'] = cfg.rewards['x']", "rewards: this cannot"),
        ("del cfg.events['launch']", "events: this cannot"),
        ("cfg.rewards['x'].func = abs", "rewards.x.func: this cannot"),
        ("cfg.observations['x'].history = 2", "observations.x.history: this cannot"),
        ("cfg.rewards['offset'].params['start'] = 5", "rewards.offset.params.start: .*constructor"),
        ("cfg.rewards['offset'].params['gian'] = 5", "rewards.offset: unknown parameter 'gian'"),
        ("cfg.rewards['offset'].params['gain'] = 'much'", "rewards.offset: gain: .*number"),
        ("cfg.metrics['x'].noise = 1", "metrics.x: noise has no meaning"),
    ],
)
def test_a_change_that_cannot_count_is_refused_until_it_is_put_back(cart, change, message):
    envs = cart(rewards={"offset": RewardCfg(Offset, params={"start": 1})}, metrics={"x": TermCfg(position)})
    original = envs.cfg.copy()
    envs.cfg.rewards["x"].weight = 100
    exec(change, {"cfg": envs.cfg})
    for call in (lambda: envs.step(ZERO), envs.reset):
        with pytest.raises(ValueError, match=message):
            call()
    envs.cfg = original
    close(envs.step(ZERO)[1] / 0.02, 3 * 0.02 + 1)


def test_an_observation_that_changes_its_width_is_refused(cart):
    envs = cart(observations={"x": {"terms": {"x": TermCfg(lambda env, n=1: torch.zeros(2, n))}}})
    envs.cfg.observations["x"].terms["x"].params["n"] = 0
    with pytest.raises(ValueError, match=r"observations\.x\.terms\.x: .*from \(2, 1\) to \(2, 0\)"):
        envs.step(ZERO)


class Harder:
    """A curriculum with a count, a value for each env, and a hand on the config."""

    def __init__(self, env):
        self.calls, self.ends = 0, torch.zeros(env.num_envs)

    def __call__(self, env, env_ids):
        self.calls += 1
        self.ends[env_ids] += 1 + env_ids
        env.cfg.rewards["tilt"].weight -= 1
        env.cfg.commands["velocity"].forward = (self.calls, self.calls)
        env.cfg.events["push"].params["speed"] = self.calls
        return {"calls": self.calls}


def test_o9_a_new_env_of_another_size_goes_on_from_a_curriculums_state():
    def make(num_envs):
        config = {
            "terrain": {"levels": 6, "tile_size": 2, "cell_size": 0.25},
            "max_episode_steps": 1,
            "commands": {"velocity": {"standing": 0}},
            "curriculum": {"harder": TermCfg(Harder)},
        }
        envs = gym.make_vec("EmbodiChain/QuadrupedRough-v0", num_envs=num_envs, config=config)
        envs.reset(seed=num_envs)
        return envs

    old, new = make(2), make(3)
    step(old, 2, torch.zeros(2, 12))
    old.terrain.levels[:] = torch.tensor([5, 4])
    torch.save(old.get_curriculum_state(), file := io.BytesIO())
    new.load_curriculum_state(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert new.terrain.levels.tolist() == [5, 4, 5] and new.step_count == 2
    close(new.robot.get_local_pose()[:, :2], new.terrain.get_origins()[:, :2], 0.31)
    close(new.commands["velocity"][:, 0], 2)
    new.step(torch.zeros(3, 12))
    assert new.event_manager.curriculum["harder"].func.ends.tolist() == [3, 6, 5]
    assert new.event_manager.curriculum_values["harder/calls"] == 3 and new.cfg.rewards["tilt"].weight == -4
