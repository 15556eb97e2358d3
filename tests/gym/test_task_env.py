"""The env's contract, on a cart that glides along X at 1 m/s."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from cart import ZERO, beyond, position, step
from gymnasium.vector import AutoresetMode
from scenes import ARM, close

from embodichain.lab.gym import (
    Action,
    ActionCfg,
    Command,
    CommandCfg,
    EndEffectorDeltaActionCfg,
    EventCfg,
    ObservationGroupCfg,
    RewardCfg,
    TaskCfg,
    TaskEnv,
    TermCfg,
    VelocityCommandCfg,
    terms,
    to_numpy,
)
from embodichain.lab.sim.cfg import RobotCfg
from embodichain.utils import configclass


@pytest.mark.backends("warp", "mjx")
def test_same_step_returns_the_new_episode_and_keeps_the_final_observation(cart):
    envs = cart()
    *_, terminated, truncated, info = step(envs, 9)
    assert not (terminated.any() or truncated.any() or info["_final_obs"].any() or info["_log"].any())
    obs, reward, terminated, truncated, info = envs.step(ZERO)
    assert truncated.all() and not terminated.any() and info["_final_obs"].all() and info["_log"].all()
    close(info["final_obs"]["x"], 0.2)
    close(obs["x"], 0)
    close(reward, 3 * 0.2 * 0.02)
    close(info["log"]["x"], 3 * 0.02 * sum(0.02 * i for i in range(1, 11)))
    close(envs.step(ZERO)[4]["log"]["x"], 3 * 0.02 * 0.02)


@pytest.mark.backends("warp", "mjx")
def test_next_step_spends_a_step_on_the_reset_and_ignores_its_action(cart):
    envs = cart("NextStep")
    obs, _, _, truncated, info = step(envs, 10)
    assert truncated.all() and "final_obs" not in info
    close(obs["x"], 0.2)
    obs, reward, terminated, truncated, info = envs.step(ZERO + np.nan)
    assert not (obs["x"].any() or reward.any() or terminated.any() or truncated.any() or info["diverged"].any())
    assert not step(envs, 9)[3].any() and envs.step(ZERO)[3].all()


@pytest.mark.parametrize("mode", ["SameStep", "NextStep"])
def test_w1_the_logged_sums_grow_by_each_steps_reward_across_the_ends_of_episodes(cart, mode):
    envs, before = cart(mode), 0
    for _ in range(25):
        _, reward, *_, info = envs.step(ZERO)
        close(info["log"]["x"] - before, reward)
        before = info["log"]["x"] * ~info["_log"]


def test_disabled_leaves_resets_to_the_mask(cart):
    envs = cart(AutoresetMode.DISABLED)
    close(step(envs, 10)[0]["x"], 0.2)
    options = {"reset_mask": np.array([True, False])}
    close(envs.reset(options=options)[0]["x"], [[0], [0.2]])
    assert envs.step(ZERO)[3].tolist() == [False, True] and "reset_mask" in options


@pytest.mark.parametrize("time_out", [False, True])
def test_a_termination_can_be_a_time_out_and_rewards_see_it(cart, time_out):
    envs = cart(
        terminations={"far": TermCfg(beyond, {"x": 0.05}, time_out=time_out)},
        rewards={"x": None, "end": RewardCfg(terms.termination, weight=50)},
    )
    _, reward, terminated, truncated, _ = step(envs, 3)
    assert (terminated.all(), truncated.all()) == (not time_out, time_out)
    close(reward, 0 if time_out else 1)


def test_history_runs_oldest_first_and_never_leaks_across_a_reset(cart):
    envs = cart(observations={"x": {"history": 3, "terms": {"x": {"scale": 100}}}})
    assert envs.single_observation_space["x"].shape == (3,)
    close(step(envs, 2)[0]["x"], [0, 2, 4])
    close(envs.reset(options={"reset_mask": [False, True]})[0]["x"], [[0, 2, 4], [0, 0, 0]])
    obs, *_, info = step(envs, 8)
    close(info["final_obs"]["x"][0], [16, 18, 20])
    close(obs["x"], [[0, 0, 0], [12, 14, 16]])


class CallCounter:
    def __init__(self, env, start):
        self.start, self.calls = start, torch.zeros(env.num_envs)

    def __call__(self, env, gain):
        self.calls = self.calls + 1
        return torch.stack([self.calls * gain, env.rng.normal()], 1)

    def reset(self, env_ids):
        self.calls[env_ids] = self.start


def test_another_envs_end_advances_no_noise_and_no_term_state(cart):
    group = {"own": ObservationGroupCfg({"count": TermCfg(CallCounter, {"start": 5, "gain": 2}, noise=0.01)})}
    calm, busy = cart(observations=group), cart(observations=group)
    for count in range(2, 9):
        busy.episode_length_buf = torch.tensor([9 * (count % 2), count])
        if count == 4:
            busy.reset(options={"reset_mask": [True, False]})
        expected, actual = calm.step(ZERO)[0]["own"], busy.step(ZERO)[0]["own"]
        assert torch.equal(actual[1], expected[1])
        close(expected[:, 0], (5 + count) * 2, 0.01)


def test_interval_events_and_commands_keep_their_periods_from_each_reset(cart):
    fired, seen = [], []
    envs = cart(
        events={
            "tick": EventCfg(lambda env, env_ids: fired.append(env.episode_length_buf[env_ids].tolist()), (0.06, 0.06))
        },
        commands={"velocity": VelocityCommandCfg(every=(0.08, 0.08), forward=(2, 3))},
        curriculum={"level": TermCfg(lambda env, env_ids: seen.append(position(env)[env_ids]))},
    )
    commands = [envs.commands["velocity"][0, 0].item()]
    commands += [(envs.step(ZERO), envs.commands["velocity"][0, 0].item())[1] for _ in range(14)]
    assert fired == [[3, 3], [6, 6], [9, 9], [3, 3]]
    assert [i for i in range(1, 15) if commands[i] != commands[i - 1]] == [4, 8, 10, 14]
    assert all(2 <= command <= 3 for command in commands)
    close(torch.stack(seen), [[0.2, 0.2]])


def test_actions_are_clamped_to_their_space_and_scaled(cart):
    envs = cart()
    envs.step(np.array([[0.5], [1e30]]))
    close(envs.robot.get_qvel(), [[1 + 5 * 0.02], [1 + 10 * 0.02]])
    assert envs.action.tolist() == [[0.5], [1]] and envs.single_action_space == gym.spaces.Box(-1, 1, (1,))


@configclass
class LateForceCfg(ActionCfg):
    def build(self, env):
        return Action(1, lambda action: None, lambda substep: env.robot.set_control(env.action * (substep == 3)))


def test_an_action_can_work_substep_by_substep(cart):
    envs = cart(actions={"force": {"action_type": "LateForce"}})
    envs.step(ZERO + 1)
    close(envs.robot.get_qvel(), 1.005)


def test_end_effector_deltas_move_the_tip_where_they_point(mjcf):
    drives = {"stiffness": 3000, "damping": 30}
    robot = RobotCfg(fpath=mjcf(ARM), joint_drive_props=drives, init_qpos=[0.3, 1.0, -0.9])
    action = EndEffectorDeltaActionCfg(link="tip", position_scale=0.005, rotation_scale=None, damping=0.001)
    envs = TaskEnv(
        TaskCfg(sim={"num_envs": 3, "gravity": (0, 0, 0)}, substeps=40, robot=robot, actions={"tip": action})
    )
    envs.reset()
    start = envs.robot.get_link_pose("tip")
    envs.step(torch.eye(3))
    close((envs.robot.get_link_pose("tip") - start)[:, :3], 0.005 * np.eye(3), 5e-4)


def test_random_streams_are_uniform_normal_and_unrelated(cart):
    rng = cart().rng
    uniform, normal = rng.uniform(2, 4, 20000), rng.normal(1, 3, 20000)
    close(uniform.quantile(torch.tensor([0, 0.25, 0.5, 1]), 1).T, [2, 2.5, 3, 4], 0.03)
    close(torch.stack([normal.mean(1), normal.std(1)], 1), [1, 3], 0.08)
    close(torch.corrcoef(torch.cat([uniform, uniform.roll(1, 1)])), np.eye(4), 0.03)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rewards": {"x": {"params": {"gian": 1}}}}, "rewards.x: unknown parameter 'gian'"),
        ({"rewards": {"x": {"func": terms.joint_velocities}}}, r"rewards.x: .*\(2,\), got \(2, 1\)"),
        ({"rewards": {"x": {"func": terms.feet_slip}}}, "rewards.x: unknown history 'feet'"),
        ({"terminations": {"far": {"func": beyond}}}, "terminations.far: .*'x'"),
        ({"terminations": {"far": {"func": position}}}, "booleans"),
        ({"terminations": {"far": {"func": terms.tilted, "noise": 1}}}, "noise has no meaning"),
        ({"events": {"launch": {"func": position}}}, "events.launch: the term cannot be called"),
        ({"actions": {"force": {"action_type": "JointPositionAction"}}}, "not position drives"),
        ({"observed_sensors": ["eye"]}, "observed_sensors: unknown sensor 'eye'"),
    ],
)
def test_a_faulty_task_is_refused_when_it_is_built(cart, changes, message):
    with pytest.raises(ValueError, match=message):
        cart(**changes)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda envs: envs.step(torch.zeros(1)), r"shape \(2, 1\), got \(1,\)"),
        (lambda envs: envs.reset(seed=-1), "seed"),
        (lambda envs: envs.reset(seed=[1]), "list of 2"),
        (lambda envs: envs.reset(options={"reset_mask": [0, 1]}), "boolean"),
        (lambda envs: envs.reset(options={"reset_mask": [True]}), "reset_mask.*shape"),
        (lambda envs: envs.reset(options={"mask": [True, True]}), "'reset_mask'"),
    ],
)
def test_a_bad_call_changes_nothing(cart, call, message):
    envs = cart()
    step(envs, 2)
    with pytest.raises(ValueError, match=message):
        call(envs)
    close(envs.step(ZERO)[0]["x"], 0.06)


@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_every_mode_shows_the_curriculum_and_the_learner_the_same_end(cart, mode):
    seen = []
    envs = cart(
        mode,
        curriculum={"level": TermCfg(lambda env, env_ids: seen.append([*position(env), *env.truncated.tolist()]))},
        events={"warp": EventCfg(lambda env, env_ids: env.robot.set_qpos(9.0, env_ids=env_ids), every=(0.2, 0.2))},
    )
    obs, *_, info = step(envs, 10)
    close(info.get("final_obs", obs)["x"], 0.2)
    step(envs, 2), envs.reset()
    assert len(seen) == 1
    close(seen, [[0.2, 0.2, 1, 1]])


def test_assigned_commands_and_reused_action_tensors_take_effect(cart):
    envs = cart(
        commands={"velocity": VelocityCommandCfg()}, observations={"goal": {"terms": {"v": {"func": terms.command}}}}
    )
    envs.commands["velocity"] = torch.tensor([0.7, 0, 0.1])
    envs.step(action := torch.zeros(2, 1))
    action.data = torch.full((2, 1), 0.5)
    close(envs.step(action)[0]["goal"], [0.7, 0, 0.1])
    close(envs.action, 0.5)


def test_an_event_keeps_what_it_stores_at_a_reset(cart):
    levels = torch.zeros(2)

    class Randomize:
        def __call__(self, env, env_ids, level: float):
            levels[env_ids] = level

        def reset(self, env_ids):
            levels[env_ids] = 0

    cart(events={"level": EventCfg(Randomize, params={"level": "2.5"})})
    assert levels.tolist() == [2.5, 2.5]
    with pytest.raises(ValueError, match=r"events\.level: level: .*number, got '0,5'"):
        cart(events={"level": EventCfg(Randomize, params={"level": "0,5"})})


def test_metrics_and_termination_flags_show_the_state_before_the_reset(cart):
    envs = cart(
        metrics={"x": TermCfg(position), "success": TermCfg(beyond, {"x": 0.05})},
        terminations={"far": TermCfg(beyond, {"x": 0.05}), "farther": TermCfg(beyond, {"x": 9})},
    )
    infos = [envs.step(ZERO)[4] for _ in range(4)]
    close([info["metrics"]["x"][0] for info in infos], [0.02, 0.04, 0.06, 0.02])
    for flags in ([x["metrics"]["success"] for x in infos], [x["terminations"]["far"] for x in infos]):
        assert torch.stack(flags).T.tolist() == [[False, False, True, False]] * 2
    assert not any(info["terminations"]["farther"].any() for info in infos)


@pytest.mark.parametrize("group", [None, "x"])
def test_o11_the_numpy_view_ends_episodes_as_gymnasiums_own_vector_env_does(cart, group):
    envs = cart(metrics={"x": TermCfg(position)})
    ours = to_numpy(envs, group)
    theirs = gym.vector.SyncVectorEnv(
        [lambda limit=limit: gym.make("CartPole-v1", max_episode_steps=limit) for limit in (9, 2)],
        autoreset_mode=AutoresetMode.SAME_STEP,
    )
    theirs.reset(seed=0)
    envs.episode_length_buf = torch.tensor([0, 8])
    for _ in range(2):
        info, expected = ours.step(ZERO)[4], theirs.step([0, 0])[4]
        assert ("final_obs" in info, "final_info" in info) == ("final_obs" in expected, "final_info" in expected)
    assert info["final_obs"].dtype == expected["final_obs"].dtype and info["final_obs"][0] is None
    assert all(np.array_equal(info[key], expected[key]) for key in ("_final_obs", "_final_info"))
    assert info["final_obs"][1] in ours.single_observation_space
    close(info["final_obs"][1] if group else info["final_obs"][1]["x"], 0.04)
    close(info["final_info"]["metrics"]["x"][1], 0.04)
    envs.episode_length_buf = torch.tensor([0, 9])
    first, second = gym.wrappers.vector.DictInfoToList(ours).step(ZERO)[4]
    assert "final_info" not in first and "final_obs" not in first
    close(second["final_info"]["log"]["x"], 3 * 0.02 * 0.02)


class Clock(Command):
    """The seconds since it was last drawn, plus a start, and the number of its draws in this episode."""

    live_fields = ("start",)

    def __init__(self, cfg, env):
        super().__init__(cfg, env)
        self.draws = torch.zeros(env.num_envs)

    def sample(self, env_ids):
        self.draws[env_ids] += 1
        return torch.stack([torch.full((len(env_ids),), self.cfg.start), self.draws[env_ids]], 1)

    def update(self, command):
        command[:, 0] += self.env.control_dt

    def reset(self, env_ids):
        self.draws[env_ids] = 0


@configclass
class ClockCfg(CommandCfg):
    start: float = 0.0
    unit: str = "s"

    def build(self, env):
        return Clock(self, env)


def test_a_command_with_state_updates_resets_and_is_restored(cart):
    envs = cart(
        commands={"clock": ClockCfg(start=1, every=(0.08, 0.08))},
        observations={"x": {"terms": {"x": TermCfg(terms.command, {"name": "clock"})}}},
    )
    close(step(envs, 5)[0]["x"], [1.02, 2])
    state = envs.get_state()
    close(envs.reset(options={"reset_mask": [True, False]})[0]["x"], [[1, 1], [1.02, 2]])
    step(envs, 4), envs.set_state(state)
    envs.cfg.commands["clock"].start = 2
    obs, *_, info = step(envs, 5)
    close(info["final_obs"]["x"], [2.04, 3])
    close(obs["x"], [2, 1])
    envs.cfg.commands["clock"].unit = "ms"
    with pytest.raises(ValueError, match=r"commands\.clock\.unit: .*live_fields of Clock"):
        envs.step(ZERO)
