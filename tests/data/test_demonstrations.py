"""Successes, seeds, replays and LeRobot's format. `scripts/check_lerobot.py` reads that with the real package."""

import json
from pathlib import Path

import av
import gymnasium as gym
import numpy as np
import pytest
import torch
from glide import GLIDE
from pyarrow import parquet
from scenes import VELOCITY_TASK, centre_of, close

from embodichain.cli import main
from embodichain.data import RecordEpisodes, Recording, replay
from embodichain.data.lerobot import make_env, write_lerobot
from embodichain.utils.rotations import relative_pose

CART, LIFT = "EmbodiChain/CartpoleCamera-v0", "EmbodiChain/ArmLift-v0"
GOES_RIGHT = {"metrics": {"success": {"func": "glide:too_far", "params": {"x": 0.0}}}}


def recorded(folder, task, config, episodes, num_envs=2, **options):
    envs = gym.make_vec(task, num_envs=num_envs, config=config, autoreset_mode="next_step")
    envs, rng = RecordEpisodes(envs, folder, episodes, **options), torch.Generator().manual_seed(0)
    envs.reset(seed=7)
    while envs.finished < episodes:
        envs.step(2 * torch.rand(envs.action_space.shape, generator=rng) - 1)
    envs.close()
    return Recording(folder)


def test_only_successes_are_kept_until_there_are_enough(tmp_path):
    everything = recorded(tmp_path / "all", GLIDE, GOES_RIGHT, 12)
    went_right = [bool(x["next", "qpos", "Robot_0"][-1] > 0) for x in everything]
    assert [entry.success for entry in everything.entries] == went_right and 0 < sum(went_right) < 12
    assert len(Recording(tmp_path / "all", only_successes=True)) == sum(went_right)
    kept = recorded(tmp_path / "kept", GLIDE, GOES_RIGHT, 12, only_successes=True, buffer_bytes=1000)
    assert len(kept) == 12 and all(x["next", "qpos", "Robot_0"][-1] > 0 for x in kept)
    assert not list(tmp_path.glob("*/*/.*"))
    command = ["record", GLIDE, "--out", str(tmp_path), "--only-successes", "--policy", "zero", "--episodes", "64"]
    with pytest.raises(SystemExit, match='metric that is named "success"'):
        main(command)
    with pytest.raises(SystemExit, match="hardly ever succeeds"):
        main([*command, "--set", "metrics.success.func=glide:too_far"])


def test_a_seed_and_the_actions_repeat_any_episode(tmp_path):
    config = {"max_episode_steps": 6, "instruction": "Follow the command, s'il te plaît"}
    recording = recorded(tmp_path, VELOCITY_TASK, config, 5)
    assert len({entry.seed for entry in recording.entries}) == 5 and recording.instruction == config["instruction"]
    envs, episode = gym.make_vec(VELOCITY_TASK, num_envs=1, config=config), recording[4]
    obs, _ = envs.reset(seed=recording.entries[4].seed)
    for step in episode:
        assert torch.equal(obs["policy"][0], step["observation", "policy"])
        assert torch.equal(envs.robot.get_velocity()[0], step["velocity", "robot"])
        assert torch.equal(envs.robot.get_qvel()[0], step["qvel", "robot"])
        assert torch.equal(envs.commands["velocity"][0], step["command", "velocity"])
        obs, *_ = envs.step(step["action"][None])


def test_a_replay_shows_the_same_episodes_to_old_and_new_cameras(tmp_path):
    shapes = [{"shape_type": "Cube", "size": [0.04] * 3}, {"shape_type": "Sphere", "radius": 0.02}]
    config = {
        "max_episode_steps": 5,
        "rigid_object": {"cube": {"shape": shapes, "scale_range": [1, 1.2]}},
        "events": {"shape": {"func": "embodichain.lab.gym.terms:randomize_shape", "params": {"asset": "cube"}}},
    }
    before = recorded(tmp_path / "before", LIFT, config, 3)
    top = "{sensor_type: Camera, width: 80, height: 60, extrinsics: {eye: [0.7, 0, 0.6], target: [0.45, 0, 0.42]}}"
    changes = ["--set", f"sensor.new={top}", "sensor.stereo=null", "observed_sensors=[]", "events.shape=null"]
    main(["replay", str(tmp_path / "before"), "--out", str(tmp_path / "after"), "--num-envs", "2", *changes])
    after = Recording(tmp_path / "after")
    assert [x.seed for x in after.entries] == [x.seed for x in before.entries]
    cube = next(mask for mask, name in after.mask_labels.items() if name == "cube")
    for old, new in zip(before, after, strict=True):
        assert torch.equal(old["action"], new["action"]) and "stereo" not in new["sensor"]
        assert torch.equal(old["sensor", "touch", "impulse"], new["sensor", "touch", "impulse"])
        assert (old["sensor", "wrist", "depth"] - new["sensor", "wrist", "depth"]).abs().gt(1e-4).float().mean() < 1e-3
        last = new[-1]["next"]
        x, y, z = relative_pose(last["pose", "new"], last["pose", "cube"])[:3]
        pixel = last["intrinsics", "new"] @ torch.stack([x / -z, y / z, z / z])
        close(centre_of(last["sensor", "new", "mask"] == cube), pixel[:2], 1.0)
    with pytest.raises(ValueError, match=r"sensor\.wrist\.latency=0"):
        replay(before, tmp_path / "late", {"sensor": {"wrist": {"latency": 0.1}}})


def test_a_dataset_has_each_episodes_frames_at_the_times_that_it_says(tmp_path, monkeypatch):
    monkeypatch.setattr("embodichain.data.lerobot._SECONDS_PER_FILE", 0.5)
    config = {"max_episode_steps": 8, "instruction": "Balance", "sensor": {"eye": {"width": 63}}}
    recording, out = recorded(tmp_path / "ours", CART, config, 3), tmp_path / "dataset"
    main(["convert", str(tmp_path / "ours"), "--out", str(out)])
    info, key = json.loads((out / "meta/info.json").read_text()), "observation.images.eye"
    assert (info["fps"], info["total_frames"], info["features"][key]["shape"]) == (25, 24, [64, 64, 3])
    entries = parquet.read_table(out / "meta/episodes").to_pylist()
    assert [entry["data/file_index"] for entry in entries] == [0, 0, 1] and entries[0]["tasks"] == ["Balance"]
    table = parquet.read_table(out / "data")
    for entry, episode in zip(entries, recording, strict=True):
        rows = table[entry["dataset_from_index"] : entry["dataset_to_index"]].to_pydict()
        close(rows["action"], episode["action"][:, 0], 0)
        close(rows["observation.state"], episode["qpos", "cartpole"], 0)
        place = {name: entry[f"videos/{key}/{name}"] for name in ("chunk_index", "file_index")}
        with av.open(out / info["video_path"].format(video_key=key, **place)) as film:
            frames = {round(frame.time, 4): frame.to_ndarray(format="rgb24") for frame in film.decode(video=0)}
        found = np.stack([frames[round(entry[f"videos/{key}/from_timestamp"] + x, 4)] for x in rows["timestamp"]])
        errors = abs(found[:, None, :, :63] - episode["sensor", "eye", "color"][..., :3].float().numpy()).mean(
            (2, 3, 4)
        )
        assert errors.diagonal().max() < 3 and errors[3:].argmin(1).tolist() == [3, 4, 5, 6, 7]
    with pytest.raises(SystemExit, match="already holds meta"):
        main(["record", CART, "--out", str(out), "--format", "lerobot"])
    main(["record", GLIDE, "--out", str(tmp_path / "direct"), "--format", "lerobot", "--episodes", "2"])
    assert sorted(path.name for path in (tmp_path / "direct").iterdir()) == ["data", "meta"]


def test_lerobots_env_observes_what_a_dataset_has(tmp_path):
    config = {"max_episode_steps": 2, "instruction": "Lift"}
    episode, envs = recorded(tmp_path, LIFT, config, 1, num_envs=1)[0], make_env(1, task=LIFT, config=config)
    obs, _ = envs.reset(seed=[7])
    for step in episode:
        assert obs in envs.observation_space
        close(obs["agent_pos"][0], step["qpos", "robot"], 0)
        close(obs["pixels"]["stereo_right"][0], step["sensor", "stereo", "color_right"][..., :3], 0)
        obs, *_, info = envs.step(step["action"][None].numpy())
    assert info["final_info"]["is_success"].tolist() == [False] and envs.call("task_description") == ("Lift",)
    envs.close()


def test_a_recording_of_version_1_opens_replays_and_converts(tmp_path):
    old = Recording(Path(__file__).parent / "version_1")
    episode = old[0]
    assert episode["truncated"].tolist() == [False, False, True] and old.entries[0].seed is None
    close(episode["next", "qpos", "cartpole"][:2], episode["qpos", "cartpole"][1:], 0)
    replay(old, tmp_path / "again")
    difference = Recording(tmp_path / "again")[0]["sensor", "eye", "color"].int() - episode["sensor", "eye", "color"]
    assert difference.abs().gt(20).float().mean() < 0.005
    write_lerobot(old, tmp_path / "dataset")
    close(parquet.read_table(tmp_path / "dataset/data")["action"], episode["action"][:, 0], 0)
