"""`embodichain train`, and the commands that read its runs."""

import json
import pathlib
import shutil
import sys

import imageio_ffmpeg
import matplotlib.image
import numpy as np
import onnxruntime
import pytest
import torch
from glide import GLIDE
from scenes import VELOCITY_TASK, close
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from embodichain.cli import main
from embodichain.learn.policy import SHIPPED_RUN, Policy
from embodichain.learn.run_folder import RunFolder, read_checkpoint

ITERATION = 16 * 20


def run(*words):
    main([str(word) for word in words])


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def actor_of(folder):
    return read_checkpoint(RunFolder(folder).checkpoints()[-1])["actor_state_dict"]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    out = tmp_path_factory.mktemp("runs") / "première [run]"
    run("train", GLIDE, "--out", out, "--seed", 3, "--max-steps", "6.4e3", "--set", "train.ppo.learning_rate=1e-2")
    return out


@pytest.fixture
def copy(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "copy")


def metrics(capsys, *words):
    capsys.readouterr()
    run("eval", *words, "--json")
    return json.loads(capsys.readouterr().out)


def test_training_learns_and_leaves_its_files(trained, capsys):
    result = metrics(capsys, trained, "--episodes", 4)
    assert result["return"] > 2 and result["env_steps"] == 6400 and result["episode_seconds"] == pytest.approx(0.4)
    assert result["rewards"]["near"] == pytest.approx(result["return"])
    logged = EventAccumulator(str(trained / "tensorboard")).Reload().Scalars("reward/near")
    assert [event.step for event in logged] == list(range(ITERATION, 6401, ITERATION))
    assert logged[-1].value > logged[0].value + 3
    assert matplotlib.image.imread(trained / "learning_curve.png").std() > 0.05


def test_the_logged_reward_is_the_mean_per_second(tmp_path):
    alive = "rewards.alive={func: embodichain.lab.gym.terms:tilt, weight: 3}"
    run("train", GLIDE, "--out", tmp_path, "--max-steps", 640, "--set", alive, "robot.init_rot=[90, 0, 0]")
    close([row["reward/alive"] for row in RunFolder(tmp_path).read_progress()], [3, 3], 1e-4)


def test_metrics_terminations_and_the_curriculum_are_logged_and_scored(tmp_path, capsys):
    """The cart is on its side, so it is tilted from the start, and every episode takes one step."""
    terms = "embodichain.lab.gym.terms"
    changes = [
        "robot.init_rot=[90, 0, 0]",
        f"metrics={{success: {{func: '{terms}:tilted'}}, tilt: {{func: '{terms}:tilt'}}}}",
        f"terminations.fell={{func: '{terms}:tilted'}}",
        "curriculum.seen={func: 'glide:envs_seen'}",
    ]
    run("train", GLIDE, "--out", tmp_path, "--max-steps", 1, "--set", *changes)
    (row,) = RunFolder(tmp_path).read_progress()
    close([row[f"{kind}/{name}"] for kind in ("metric", "final_metric") for name in ("success", "tilt")], 1)
    close([row["terminations_per_minute/fell"], row["terminations_per_minute/too_far"]], [3000, 0], 0.01)
    assert row["curriculum/seen"] == 16
    result = metrics(capsys, tmp_path, "--episodes", 4)
    assert result["success_rate"] == 1 and result["terminations"] == {"too_far": 0, "fell": 1}
    upright = metrics(capsys, tmp_path, "--episodes", 4, "--set", "robot.init_rot=[30, 0, 0]")
    assert upright["success_rate"] == 0 and upright["metrics"]["tilt"] == pytest.approx(0.25, abs=1e-5)


def test_a_runs_config_trains_the_same_weights_again_and_another_seed_does_not(trained, tmp_path):
    run("train", trained / "config.yaml", "--out", tmp_path / "same")
    torch.testing.assert_close(actor_of(tmp_path / "same"), actor_of(trained), rtol=0, atol=0)
    run("train", trained / "config.yaml", "--out", tmp_path / "other", "--seed", 4, "--max-steps", 1)
    assert (
        RunFolder(tmp_path / "other").read_progress()[0]["train/reward"]
        != RunFolder(trained).read_progress()[0]["train/reward"]
    )


@pytest.mark.parametrize("task", [[], [GLIDE], [GLIDE, "--seed", "3"]])
def test_resuming_goes_on_from_the_checkpoint(copy, task):
    with (copy / "progress.jsonl").open("a") as progress:  # What a kill leaves after the last checkpoint.
        progress.write('{"env_steps": 6720}\n{"env_st')
    run("train", *task, "--out", copy, "--resume", "--max-steps", 7040)
    rows = RunFolder(copy).read_progress()
    assert [row["env_steps"] for row in rows] == list(range(ITERATION, 7041, ITERATION))
    assert rows[-2]["train/reward"] > rows[0]["train/reward"] + 3
    assert RunFolder(copy).read_config().train.seed == 3


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([GLIDE], "already holds a run"),
        ([GLIDE, "--resume", "--seed", "0"], "train.seed=3, not 0"),
        (["--resume", "--set", "rewards.near.weight=2"], "rewards.near.weight=1.0, not 2.0"),
        ([VELOCITY_TASK, "--resume"], "has task="),
    ],
)
def test_a_run_is_never_overwritten(copy, words, message):
    before = contents(copy)
    with pytest.raises(SystemExit, match=message):
        run("train", *words, "--out", copy)
    assert contents(copy) == before


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["EmbodiChain/Quadruped-v0"], "nearest valid ones are 'EmbodiChain/Quadruped"),
        ([GLIDE, "--set", "train.ppo.gama=1"], r"train.ppo.*'gama'.*'gamma'"),
        ([GLIDE, "--set", "substeps"], "KEY=VALUE"),
        ([GLIDE, "--set", "train.actor.inputs=[polcy]"], "train.actor.inputs.*'policy'"),
        ([GLIDE, "--max-steps", "0"], "max_steps"),
        ([GLIDE, "--device", "cuda:99"], "cuda"),
        (["--resume"], "no run to resume"),
        (["absent.yaml"], "absent.yaml"),
    ],
)
def test_bad_input_names_its_cause_and_leaves_no_folder(tmp_path, words, message):
    with pytest.raises(SystemExit, match=message):
        run("train", *words, "--out", tmp_path / "run")
    assert not list(tmp_path.iterdir())


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(SystemExit, match="not empty"):
        run("train", GLIDE, "--out", tmp_path, "--resume")


def test_a_missing_extra_says_how_to_install_it(trained, monkeypatch):
    monkeypatch.setitem(sys.modules, "imageio_ffmpeg", None)
    with pytest.raises(SystemExit, match=r'pip install "\.\[train\]"'):
        run("play", trained)


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return pathlib.Path.touch, (self.path,)


def test_a_checkpoint_cannot_run_code(copy, tmp_path):
    torch.save({"format_version": 1, "env_steps": Payload(tmp_path / "ran")}, RunFolder(copy).checkpoints()[-1])
    with pytest.raises(SystemExit, match="more than tensors"):
        run("eval", copy)
    assert not (tmp_path / "ran").exists()


def test_damaged_and_newer_files_are_named(copy):
    path = RunFolder(copy).checkpoints()[-1]
    whole, weights = path.read_bytes(), actor_of(copy)["mlp.0.weight"].numpy().tobytes()
    for damaged in (whole[:-100], whole.replace(weights, weights[::-1])):
        path.write_bytes(damaged)
        with pytest.raises(SystemExit, match=f"{path.name} is damaged"):
            run("eval", copy)
    torch.save({"format_version": 2}, path)
    with pytest.raises(SystemExit, match="format version 2"):
        run("eval", copy)


def test_a_pixel_policy_trains_and_exports_with_any_batch_size(tmp_path):
    run("train", "EmbodiChain/CartpoleCamera-v0", "--out", tmp_path, "--num-envs", 4, "--max-steps", 128)
    run("export", tmp_path)
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    with Policy(tmp_path) as policy:
        obs = policy.env.reset(seed=5)[0]
        frames = np.stack([obs["sensor", "eye", "color"].numpy()] * 2, 1)
        close(session.run(["actions"], {"eye/color": frames})[0], policy(obs).clamp(-1, 1))


def test_the_shipped_policy_walks(capsys):
    result = metrics(capsys, SHIPPED_RUN.path, "--episodes", 16)
    assert result["velocity_error"] < 0.2 and result["fall_rate"] == 0
    assert len(result["feet"]) == 4
    assert all(0.15 < foot["air_time"] < 0.5 and foot["steps_per_second"] > 1 for foot in result["feet"].values())


def test_eval_measures_a_robot_that_cannot_move(capsys):
    still = ["actions.legs.scale=0", "events.push=null", "max_episode_steps=100"]
    command = "commands.velocity={forward: [0.6, 0.6], lateral: [0.8, 0.8], standing: 0}"
    result = metrics(capsys, SHIPPED_RUN.path, "--episodes", 2, "--set", *still, command)
    assert result["velocity_error"] == pytest.approx(1, abs=0.02)
    assert result["air_time"] == result["fall_rate"] == 0
    limp = metrics(capsys, SHIPPED_RUN.path, "--episodes", 2, "--set", *still, "robot.joint_drive_props.stiffness=0.1")
    assert limp["fall_rate"] == 1 and limp["episode_seconds"] < 2


def test_onnx_acts_as_the_shipped_policy_does(tmp_path):
    run("export", SHIPPED_RUN.path, "--out", tmp_path / "walk.onnx")
    assert sys.prefix.encode() not in (tmp_path / "walk.onnx").read_bytes()
    session = onnxruntime.InferenceSession(tmp_path / "walk.onnx")
    with Policy(SHIPPED_RUN.path, num_envs=3) as policy:
        obs = policy.env.reset(seed=1)[0]
        close(session.run(None, {"policy": obs["policy"].numpy()})[0], policy(obs).clamp(-1, 1), 1e-4)


def test_play_films_in_real_time_and_draws_the_gait(tmp_path):
    small = ["sensor.film.width=97", "sensor.film.height=64"]
    run("play", SHIPPED_RUN.path, "--seconds", 1, "--out", tmp_path, "--set", *small)
    header, *frames = imageio_ffmpeg.read_frames(str(tmp_path / "play.mp4"))
    assert header["duration"] == pytest.approx(1, abs=0.05) and len(set(frames)) == 25
    assert matplotlib.image.imread(tmp_path / "gait.png")[..., :3].std() > 0.1


def test_a_task_in_the_working_folder_trains_and_its_nan_reward_is_named(tmp_path, monkeypatch):
    (tmp_path / "my_terms.py").write_text("def broken(env):\n    return env.action[:, 0] * float('nan')\n")
    monkeypatch.chdir(tmp_path), monkeypatch.setattr(sys, "path", list(sys.path))
    with pytest.raises(SystemExit, match="NaN or inf into reward/mine after 0"):
        main(["train", VELOCITY_TASK, "--out", "run", "--num-envs", "4", "--set", "rewards.mine.func=my_terms:broken"])
