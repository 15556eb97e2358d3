"""What must hold for every built-in task."""

import copy
import subprocess
import sys

import gymnasium as gym
import moviepy
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env, data_equivalence
from gymnasium.vector import AutoresetMode
from gymnasium.wrappers import vector as wrappers

import embodichain
from embodichain.lab.gym import to_numpy
from embodichain.lab.gym.adapters import as_numpy

TASKS = [task for task in embodichain.registered_ids() if task.startswith("EmbodiChain/")]

pytestmark = pytest.mark.parametrize("task", TASKS)


def actions(envs, count):
    envs.action_space.seed(0)
    return [envs.action_space.sample() for _ in range(count)]


def leaves(value):
    if isinstance(value, torch.Tensor):
        return [value]
    return [leaf for item in (value if isinstance(value, tuple | list) else value.values()) for leaf in leaves(item)]


def same(first, second, rows=slice(None)):
    return all(torch.equal(a[rows], b[rows]) for a, b in zip(leaves(first), leaves(second), strict=True))


def observing_every_sensor(task):
    envs = gym.make_vec(task)
    envs.close()
    uids = [cfg.uid for cfg in envs.cfg.sensor if getattr(cfg, "visualization_role", None) != "record"]
    return {"observed_sensors": uids, "max_episode_steps": 7}


def test_it_is_registered_without_heavy_imports(task):
    script = f"import sys, embodichain, gymnasium; gymnasium.spec({task!r}); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"torch", "mujoco", "warp", "numba"} & set(loaded)


@pytest.mark.filterwarnings("ignore:.*A Box observation space m..imum value is .?infinity")
def test_the_single_env_passes_gymnasiums_checker(task):
    with gym.make(task) as env:
        check_env(env)
        obs, reward, terminated, *_ = env.step(env.action_space.sample())
        assert obs in env.observation_space and (type(reward), type(terminated)) == (float, bool)


@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_outputs_lie_in_their_spaces(task, mode):
    envs = to_numpy(gym.make_vec(task, num_envs=3, autoreset_mode=mode, config=observing_every_sensor(task)))
    assert envs.reset(seed=0)[0] in envs.observation_space and envs.metadata["autoreset_mode"] is mode
    for action in actions(envs, 10):
        obs, reward, terminated, truncated, info = envs.step(action)
        assert obs in envs.observation_space
        assert all(row is None or row in envs.single_observation_space for row in info.get("final_obs", ()))
        assert (reward.dtype, terminated.dtype, truncated.dtype, reward.shape) == (np.float32, bool, bool, (3,))


def test_the_three_entry_points_agree_and_env_i_takes_seed_plus_i(task):
    vector, batched, single = gym.make_vec(task, num_envs=2), gym.make(task, num_envs=2), gym.make(task)
    assert isinstance(batched, gym.Env) and batched.unwrapped.sim.num_envs == 2
    assert single.unwrapped.control_dt == vector.unwrapped.control_dt
    first = vector.reset(seed=5)[0]
    assert same(first, batched.reset(seed=[5, 6])[0]) and not same(first[0:1], first[1:2])
    assert data_equivalence(single.reset(seed=6)[0], as_numpy(first[1]), exact=True)
    for action in actions(vector, 3):
        result = vector.step(action)
        assert same(result, batched.step(torch.from_numpy(action)))
        obs, reward, *_ = single.step(action[1])
        assert data_equivalence(obs, as_numpy(result[0][1]), exact=True) and reward == result[1][1]


def test_time_limits_given_to_gymnasium(task):
    with pytest.raises(ValueError, match=r"config=.*max_episode_steps"):
        gym.make(task, num_envs=2, max_episode_steps=3)
    for env in (
        gym.make_vec(task, max_episode_steps=3),
        gym.make(task, max_episode_steps=3, config={"max_episode_steps": 2}),
    ):
        env.reset(seed=0)
        assert [bool(env.step(env.action_space.sample() * 0)[3]) for _ in range(3)] == [False, False, True]


def test_the_batched_env_takes_assigned_episode_lengths_but_no_num_envs_from_a_config(task):
    env = gym.make(task, num_envs=2, config={"max_episode_steps": 5})
    env.reset(seed=0)
    env.unwrapped.episode_length_buf = torch.tensor([4, 0])
    assert env.step(env.action_space.sample())[3].tolist() == [True, False]
    with pytest.raises(ValueError, match="pass the number as num_envs="):
        gym.make_vec(task, config={"sim": {"num_envs": 8}})


def test_outputs_belong_to_the_caller(task):
    kept, scribbled = (gym.make_vec(task, num_envs=2, config=observing_every_sensor(task)) for _ in range(2))
    outputs, copies = [], []
    for action in [None, *actions(kept, 9), None]:
        results = [envs.reset(seed=0) if action is None else envs.step(action) for envs in (kept, scribbled)]
        assert same(*results)
        for leaf in leaves([results[1], scribbled.sim.get_observations()]):
            leaf.fill_(1)
        outputs.append((results[0], kept.sim.get_observations()))
        copies.append(copy.deepcopy(outputs[-1]))
    assert same(outputs, copies)


@pytest.mark.parametrize("mode", [AutoresetMode.SAME_STEP, AutoresetMode.NEXT_STEP])
def test_resetting_one_env_leaves_the_other_bit_identical(task, mode):
    calm, busy = (gym.make_vec(task, num_envs=2, autoreset_mode=mode) for _ in range(2))
    calm.reset(seed=0), busy.reset(seed=0)
    for count, action in enumerate(actions(calm, 60)):
        expected, actual = calm.step(action), busy.step(action)
        assert same(expected[:4], actual[:4], rows=1)
        if count % 3 == 2:
            assert same(busy.reset(options={"reset_mask": np.array([True, False])})[0], expected[0], rows=1)


@pytest.mark.parametrize("source", ["action", "velocity"])
def test_a_nan_ends_its_own_env_with_one_warning(task, source):
    healthy, sick = (gym.make_vec(task, num_envs=3, config=observing_every_sensor(task)) for _ in range(2))
    healthy.reset(seed=0), sick.reset(seed=0)
    with pytest.warns(UserWarning, match=r"envs \[1\] diverged") as caught:
        for count, action in enumerate(actions(sick, 4)):
            expected = healthy.step(action)
            if count % 2 and source == "action":
                action[1, 0] = np.nan
            elif count % 2:
                sick.robot.set_qvel(np.nan, env_ids=[1])
            result = sick.step(action)
            assert result[4]["diverged"].tolist() == result[2].tolist() == [False, count % 2 == 1, False]
            assert all(leaf.isfinite().all() for leaf in leaves(result)) and same(result[:4], expected[:4], [0, 2])
    assert len(caught) == 1 and sick.episode_length_buf.tolist() == [4, 0, 4]


def test_a_seed_fixes_the_rollout_whatever_the_threads_or_torchs_generator(task):
    rollouts = []
    for threads in (1, 3):
        envs = gym.make_vec(task, num_envs=5, config={"sim": {"num_threads": threads}, "max_episode_steps": 12})
        envs.reset(seed=threads), envs.step(envs.action_space.sample())
        rollouts.append([envs.reset(seed=0)])
        for action in actions(envs, 30):
            torch.rand(threads)
            before = torch.get_rng_state(), torch.get_num_threads()
            rollouts[-1].append(envs.step(action))
            assert torch.equal(before[0], torch.get_rng_state()) and before[1] == torch.get_num_threads()
    assert same(*rollouts)


def test_it_steps_in_and_out_of_inference_mode_and_tracks_no_gradients(task):
    envs = gym.make_vec(task, num_envs=2, config=observing_every_sensor(task))
    with torch.inference_mode():
        envs.reset(seed=0)
        for action in actions(envs, 8):
            envs.step(action)
    envs.reset()
    for action in actions(envs, 8):
        result = envs.step(torch.tensor(action, requires_grad=True))
        assert not any(leaf.requires_grad or leaf.is_inference() for leaf in leaves(result))


@pytest.mark.parametrize("mode", [AutoresetMode.SAME_STEP, AutoresetMode.NEXT_STEP])
def test_gymnasiums_episode_statistics_match_the_logged_sums(task, mode):
    envs = to_numpy(gym.make_vec(task, num_envs=3, autoreset_mode=mode, max_episode_steps=5))
    envs = wrappers.NormalizeReward(wrappers.RecordEpisodeStatistics(envs))
    envs.reset(seed=0)
    infos = [info for action in actions(envs, 12) if "episode" in (info := envs.step(action)[4])]
    assert len(infos) == 2
    for info in infos:
        assert info["episode"]["l"].tolist() == [5] * 3 and info["_log"].all()
        np.testing.assert_allclose(sum(info["log"].values()), info["episode"]["r"], atol=1e-5)


@pytest.mark.parametrize("flatten", [False, True])
def test_gymnasium_normalizes_its_observations(task, flatten):
    envs = gym.make_vec(task, num_envs=8, autoreset_mode=AutoresetMode.NEXT_STEP)
    envs = wrappers.FlattenObservation(to_numpy(envs)) if flatten else to_numpy(envs, group="critic")
    envs = wrappers.NormalizeObservation(envs)
    envs.reset(seed=0)
    observed = np.concatenate([envs.step(action)[0] for action in actions(envs, 30)])
    assert abs(observed.mean()) < 0.5 and 0.3 < observed.std() < 2


def test_it_must_be_reset_first_and_not_be_closed(task):
    envs = gym.make_vec(task, num_envs=2)
    with pytest.raises(gym.error.ResetNeeded):
        envs.step(envs.action_space.sample())
    envs.close()
    for call in (envs.reset, lambda: envs.step(envs.action_space.sample())):
        with pytest.raises(RuntimeError, match="closed"):
            call()


@pytest.mark.parametrize("is_vector", [False, True])
def test_gymnasium_records_its_video(task, is_vector, tmp_path):
    options = {"render_mode": "rgb_array", "config": {"sensor": {"film": {"width": 96, "height": 64}}}}
    if is_vector:
        env = to_numpy(gym.make_vec(task, num_envs=2, autoreset_mode=AutoresetMode.NEXT_STEP, **options))
        env = wrappers.RecordVideo(env, str(tmp_path / "videos"), record_first_only=True)
    else:
        env = gym.wrappers.RecordVideo(gym.make(task, **options), str(tmp_path / "videos"))
    env.reset(seed=0)
    for action in actions(env, 4):
        env.step(action)
    env.close()
    with moviepy.VideoFileClip(next((tmp_path / "videos").glob("*.mp4"))) as clip:
        assert tuple(clip.size) == (96, 64) and clip.get_frame(0).std() > 10
