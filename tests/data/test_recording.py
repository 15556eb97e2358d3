import signal
import subprocess
import sys
import time
import warnings

import gymnasium as gym
import h5py
import pytest
import torch
from glide import GLIDE
from scenes import TESTS_ON_PATH, TORCHRUN, close

from embodichain.cli import main
from embodichain.data import RecordEpisodes, Recording
from embodichain.lab.gym.task_files import from_resolved
from embodichain.lab.sim.sensors import CameraCfg
from embodichain.learn.policy import SHIPPED_RUN


@pytest.mark.parametrize("buffer_bytes", [1, 500, 2**20])
def test_episodes_read_back_as_they_happened(tmp_path, buffer_bytes):
    config = {"terminations": {"too_far": {"params": {"x": 0.5}}}}
    envs = gym.make_vec(GLIDE, num_envs=3, config=config, autoreset_mode="next_step")
    envs = RecordEpisodes(envs, tmp_path, episodes=5, buffer_bytes=buffer_bytes)
    envs.reset(seed=0)
    for _ in range(45):
        envs.step(torch.tensor([[0.0], [7.0], [-0.5]]))
    envs.close()
    recording = Recording(tmp_path)
    assert [len(episode) for episode in recording] == [20, 6, 20, 6, 6]
    assert sorted((tmp_path / "rank_0").iterdir()) == recording.paths
    fast, slow = recording[3], recording[2]
    assert fast["action"].tolist() == [[1]] * 6 and fast["terminated"].tolist() == [False] * 5 + [True]
    assert slow["truncated"].tolist() == [False] * 19 + [True] and slow["observation", "policy"][0] == 0
    close(slow["next", "pose", "Robot_0"][:, 0], -2.5 * (0.02 * torch.arange(1, 21) - 0.01), 0.006)
    close(slow["reward"], 0.2 * slow["next", "observation", "policy"][:, 0])
    part = recording.read(2, slice(5, 8), ["reward", "observation/.*"])
    assert (part == slow[5:8].select(*part.keys(True, True))).all()


@pytest.mark.parametrize("buffer_bytes", [1, 2**18, 2**19, 2**28])  # Runs of 1, 4, 8 and 1,024 steps.
def test_every_row_is_what_the_env_gave_wherever_episodes_end_in_the_buffer(tmp_path, buffer_bytes, monkeypatch):
    monkeypatch.setattr("embodichain.data.episode_file._BLOCK_BYTES", 1500)  # A few rows.
    envs = gym.make_vec("EmbodiChain/CartpoleCamera-v0", num_envs=3, autoreset_mode="next_step", max_episode_steps=17)
    envs, rng = RecordEpisodes(envs, tmp_path, buffer_bytes=buffer_bytes), torch.Generator().manual_seed(0)
    under_way = [[(image, None)] for image in envs.reset(seed=0)[0]["sensor", "eye", "color"]]
    expected = list(enumerate(under_way))
    for _ in range(120):
        envs.unwrapped.episode_length_buf += 17 * (torch.rand(3, generator=rng) < 0.08)
        has_ended = envs.unwrapped.terminated | envs.unwrapped.truncated
        obs, reward, *_ = envs.step(torch.rand(3, 1, generator=rng) - 0.5)
        for env in range(3):
            if has_ended[env]:
                under_way[env] = []
                expected.append((env, under_way[env]))
            under_way[env].append((obs["sensor", "eye", "color"][env], reward[env]))
    envs.close()
    recording = Recording(tmp_path)
    assert len(recording) >= len(expected) - 3 and {1, 8, 17} <= {len(episode) for episode in recording}
    for entry, episode in zip(recording.entries, recording, strict=True):
        env, rows = expected[entry.number]
        images, rewards = zip(*rows, strict=True)
        assert torch.equal(episode["sensor", "eye", "color"], torch.stack(images[:-1]))
        assert torch.equal(episode["next", "sensor", "eye", "color"], torch.stack(images[1:]))
        assert torch.equal(episode["reward"], torch.stack(rewards[1:]))
        assert entry.env_id == env


def test_images_come_with_what_it_takes_to_use_them_and_to_replay_them(tmp_path):
    policy = ["--policy", "embodichain.envs.arm_lift:scripted_action", "--set", "max_episode_steps=12"]
    main(
        [
            "record",
            "EmbodiChain/ArmLift-v0",
            "--out",
            str(tmp_path),
            "--episodes",
            "2",
            *policy,
            "sensor.wrist.enable_mask=true",
        ]
    )
    recording = Recording(tmp_path)
    step = recording[1][8]
    cube = next(mask for mask, name in recording.mask_labels.items() if name == "cube")
    rows, columns = (step["sensor", "wrist", "mask"] == cube).nonzero().T
    rays = torch.stack([columns + 0.5, rows + 0.5, torch.ones(len(rows))], 1) @ step["intrinsics", "wrist"].inverse().T
    distances = (rays * step["sensor", "wrist", "depth"][rows, columns, None]).norm(dim=1)
    assert len(rows) > 20 and step["intrinsics", "stereo"].shape == (2, 3, 3)
    close(distances, (step["pose", "cube"] - step["pose", "wrist"])[:3].norm(), 0.035)
    assert from_resolved(recording.config).max_episode_steps == 12 and recording.control_dt == 0.04


def test_a_run_is_recorded_with_its_policy_and_nothing_is_overwritten(tmp_path):
    command = [
        "record",
        str(SHIPPED_RUN.path),
        "--out",
        str(tmp_path),
        "--episodes",
        "1",
        "--set",
        "max_episode_steps=100",
    ]
    main([*command, "commands.velocity={forward: [1, 1], yaw: [0, 0], standing: 0}"])
    poses = Recording(tmp_path)[0]["pose", "robot"]
    assert (poses[-1] - poses[0])[:2].norm() > 1.4
    with pytest.raises(SystemExit, match="already holds a recording"):
        main(command)


def recorder_of(folder, **config):
    return RecordEpisodes(gym.make_vec(GLIDE, num_envs=2, config=config, autoreset_mode="next_step"), folder)


def test_a_shard_belongs_to_one_recorder_until_it_closes_with_nothing_written(tmp_path):
    first = recorder_of(tmp_path)
    with pytest.raises(FileExistsError, match="claimed"):
        recorder_of(tmp_path)
    first.close()
    second = recorder_of(tmp_path)
    first.close()
    assert second.shard.is_dir()


@pytest.mark.parametrize("gap", ["step", "set_state", "interrupt"])
def test_an_episode_with_a_gap_is_never_finished(tmp_path, gap):
    envs, push = recorder_of(tmp_path), torch.ones(2, 1)
    envs.reset(seed=0)
    state = envs.unwrapped.get_state()
    envs.step(push)
    with pytest.raises(ValueError, match="actions must have shape"):  # This leaves no gap.
        envs.step(torch.ones(3))
    envs.step(push)
    if gap == "interrupt":
        envs.unwrapped.sim.advance = lambda *_: signal.raise_signal(signal.SIGINT)
        with pytest.raises(KeyboardInterrupt):
            envs.step(push)
        del envs.unwrapped.sim.advance
    else:
        getattr(envs.unwrapped, gap)(push if gap == "step" else state)
    with pytest.raises(gym.error.ResetNeeded, match="would have a gap"):
        envs.step(push)
    envs.reset()
    while not envs.finished:
        envs.step(push)
    assert [len(episode) for episode in Recording(tmp_path)] == [20, 20]


def test_a_diverged_step_is_marked_and_the_next_state_is_a_copy(tmp_path):
    envs = recorder_of(tmp_path, max_episode_steps=3)
    envs.reset(seed=0)
    with warnings.catch_warnings(action="ignore"):
        for push in (1, 1, torch.nan):
            envs.step(torch.tensor([[1], [push]], dtype=torch.float32))
    whole, broken = Recording(tmp_path)
    assert not whole["diverged"].any() and broken["diverged"].tolist() == [False, False, True]
    whole["observation", "policy"].zero_()
    assert (whole["next", "observation", "policy"] > 0).all()


def test_data_that_the_files_have_no_place_for_are_refused(tmp_path):
    envs = recorder_of(tmp_path)
    envs.reset(seed=0)
    envs.unwrapped.sim.add_sensor(CameraCfg(uid="late", width=8, height=8))
    with pytest.raises(ValueError, match=r"sensor/late/.* was empty"):
        envs.step(torch.ones(2, 1))


def test_a_kill_loses_no_finished_episode(tmp_path):
    command = [sys.executable, "-m", "embodichain", "record", GLIDE, "--out", tmp_path, "--episodes", "100000"]
    with subprocess.Popen(command, env=TESTS_ON_PATH) as process:
        while process.poll() is None and len(list(tmp_path.glob("*/episodes_*"))) < 3:
            time.sleep(0.01)
        process.kill()
    recording = Recording(tmp_path)
    assert len(recording) >= 40 and all(episode["truncated"][-1] for episode in recording)


@pytest.mark.parametrize("share_that_fits", [0, 0.3, 0.8, 0.9, 0.98])
@pytest.mark.parametrize("buffer_bytes", [500, 2**20])
def test_a_write_that_fails_is_named_and_loses_no_finished_episode(tmp_path, buffer_bytes, share_that_fits):
    resource = pytest.importorskip("resource")
    envs = RecordEpisodes(
        gym.make_vec(GLIDE, num_envs=2, autoreset_mode="next_step"), tmp_path, None, buffer_bytes, save_every=0
    )
    envs.reset(seed=0)
    for _ in range(25):
        envs.step(torch.zeros(2, 1))
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    room = int(share_that_fits * Recording(tmp_path).paths[0].stat().st_size)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))  # Writes now fail part-way, as on a full disk.
    try:
        with pytest.raises(OSError, match=r"episodes?_00000[23].*before it are whole"):
            for _ in range(25):
                envs.step(torch.zeros(2, 1))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits), signal.signal(signal.SIGXFSZ, handler)
    assert [len(episode) for episode in Recording(tmp_path)] == [20, 20]
    while envs.finished < 4:  # With room again it goes on, without the episodes that have a gap.
        envs.step(torch.zeros(2, 1))
    envs.close()
    assert [len(episode) for episode in Recording(tmp_path)] == [20] * 4 and len(list(tmp_path.glob("*/*"))) == 2


def test_each_rank_writes_its_own_shard(tmp_path):
    command = [sys.executable, *TORCHRUN, "-m", "embodichain", "record", GLIDE, "--out", tmp_path, "--episodes", "5"]
    subprocess.run(command, env=TESTS_ON_PATH, check=True, timeout=180)
    recording = Recording(tmp_path)
    assert [x.path.parent.name for x in recording.entries] == ["rank_0"] * 3 + ["rank_1"] * 2
    assert len({episode["action"][0].item() for episode in recording}) == 5

    with h5py.File(recording.paths[0], "r+") as file:
        file.attrs["format_version"] = 3
    with pytest.raises(ValueError, match="format version 3"):
        Recording(tmp_path)
    recording.paths[1].write_bytes(recording.paths[1].read_bytes()[:999])
    with pytest.raises(OSError, match=r"cannot read .*rank_1/episodes_000000"):
        recording[4]
