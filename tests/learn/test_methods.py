"""Recurrent policies, SAC, distillation, fine-tuning and seeds, through the commands."""

import json
import shutil

import imageio_ffmpeg
import matplotlib.image
import numpy as np
import onnxruntime
import pytest
import torch
from glide import GLIDE
from rsl_rl.modules import GaussianDistribution
from scenes import RELEASED_RUN, close

from embodichain.cli import main
from embodichain.lab.gym.task_files import load_task
from embodichain.learn.evaluation import evaluate
from embodichain.learn.networks import Gaussian
from embodichain.learn.policy import Policy
from embodichain.learn.ranks import Ranks
from embodichain.learn.run_folder import RunFolder
from embodichain.learn.training import Training

QUICKLY = "train.ppo.learning_rate=1e-2"
# The goal's side shows in the first of six steps. Pushing toward it earns 0.2 in each of the others.
RECALL = [
    "max_episode_steps=6",
    "commands.goal={command_type: VelocityCommand}",
    "observations.policy.terms.x.func=glide:goal_at_first",
    "rewards.near.func=glide:toward_goal",
]


def run(*words):
    main([str(word) for word in words])


def score(capsys, *words):
    capsys.readouterr()
    run("eval", *words, "--episodes", 16, "--json")
    return json.loads(capsys.readouterr().out)


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    run("train", GLIDE, "--out", out := tmp_path_factory.mktemp("teacher"), "--max-steps", 6400, "--set", QUICKLY)
    return out


@pytest.mark.parametrize("memory", ["gru", "lstm"])
def test_a_recurrent_policy_recalls_what_it_saw_in_torch_and_in_onnx(tmp_path, capsys, memory):
    networks = [f"train.{role}={{memory: {memory}, memory_size: 8}}" for role in ("actor", "critic")]
    small = ["train.steps_per_iteration=12", "train.ppo.num_mini_batches=1"]
    run("train", GLIDE, "--out", tmp_path, "--max-steps", 5000, "--set", QUICKLY, *RECALL, *networks, *small)
    assert score(capsys, tmp_path)["return"] > 0.7  # Without a memory, the best is about 0.
    run("export", tmp_path)
    session, kept = (
        onnxruntime.InferenceSession(tmp_path / "policy.onnx"),
        np.zeros((2, 8 + 8 * (memory == "lstm")), "f"),
    )
    for seen in ([[1], [-1]], [[0], [0]], [[0], [0]]):
        actions, kept = session.run(["actions", "next_memory"], {"policy": np.float32(seen), "memory": kept})
    assert np.sign(actions[:, 0]).tolist() == [1, -1]


def test_a_recurrent_policy_sees_images(tmp_path):
    small = ["train.actor.memory=gru", "train.frames=1", "train.ppo.num_mini_batches=2", "max_episode_steps=7"]
    run(
        "train", "EmbodiChain/CartpoleCamera-v0", "--out", tmp_path, "--num-envs", 2, "--max-steps", 64, "--set", *small
    )
    run("export", tmp_path)
    assert [x.name for x in onnxruntime.InferenceSession(tmp_path / "policy.onnx").get_inputs()] == [
        "eye/color",
        "memory",
    ]


def test_sac_learns_resumes_and_exports(tmp_path, capsys):
    sac = "train.sac={num_warmup_transitions: 320, batch_size: 64, num_updates: 24, actor_learning_rate: 0.01}"
    changes = ["train.algorithm=sac", sac, "train.sac.critic_learning_rate=0.01", "train.critic.hidden_dims=[32]"]
    run("train", GLIDE, "--out", tmp_path, "--max-steps", 3200, "--set", *changes)
    run("train", "--out", tmp_path, "--resume", "--max-steps", 4800)
    assert score(capsys, tmp_path)["return"] > 2
    run("export", tmp_path)
    assert onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(None, {"policy": np.zeros((1, 1), "f")})[0] > 0.3


def test_a_student_with_other_inputs_acts_as_its_teacher_and_outlives_it(teacher, tmp_path, capsys):
    copy, student = shutil.copytree(teacher, tmp_path / "teacher"), tmp_path / "student"
    other = "observations.policy.terms={x: null, gap: {func: 'glide:to_the_mark'}}"
    run("distill", copy, "--out", student, "--max-steps", 3200, "--set", other)
    run("distill", copy, "--out", student, "--resume", "--max-steps", 4800, "--set", other)
    shutil.rmtree(copy)
    assert score(capsys, student)["return"] == pytest.approx(score(capsys, teacher)["return"], rel=0.15)
    assert list(RunFolder(student).read_config().observations) == ["policy"]


def test_fine_tuning_starts_with_the_old_policy_whatever_the_new_terms_show(teacher, tmp_path):
    terms = {"x": None, "gap": {"func": "glide:to_the_mark"}}
    cfg = load_task(GLIDE, {"observations": {"policy": {"terms": terms}}, "train": {"init_from": str(teacher)}})
    with pytest.raises(ValueError, match="none of this one's inputs"):
        Training(cfg, Ranks())
    cfg.observations["policy"].terms |= load_task(GLIDE).observations["policy"].terms  # Now the second column.
    training, inputs = Training(cfg, Ranks()), torch.randn(16, 2)
    with Policy(teacher) as old:
        close(training.algorithm.actor({"policy": inputs}).detach(), old({"policy": inputs[:, 1:]}), 1e-5)
    training.env.close()
    for change in ("train.actor.hidden_dims=[9]", "train.critic.activation=tanh"):
        with pytest.raises(SystemExit, match="another network"):
            run("train", GLIDE, "--out", tmp_path, "--init-from", teacher, "--set", change)


def test_a_released_run_is_fine_tuned_on_rough_ground_and_still_walks(tmp_path, capsys):
    small = ["terrain.levels=1", "terrain.tile_size=2", "train.ppo.learning_rate=1e-5"]
    task = ["EmbodiChain/QuadrupedRough-v0", "--num-envs", 4, "--max-steps", 1, "--set", *small]
    run("train", *task, "--out", tmp_path, "--init-from", RELEASED_RUN)
    assert "without the left-right mirror, as the networks" in capsys.readouterr().out
    assert score(capsys, tmp_path, "--set", "max_episode_steps=60")["velocity_error"] < 0.35


def test_a_run_stops_at_its_goal_and_trials_leave_the_training_alone(tmp_path, capsys):
    def train(name, *settings):
        main(["train", GLIDE, "--out", str(tmp_path / name), "--resume", "--set", *settings])
        return Policy(tmp_path / name, num_envs=4)

    goal = "train.goal={ranges: {return: [0.6, 9]}, first_steps: 300, last_steps: 50000, episodes: 4}"
    stopped = train("goal", "train.max_steps=null", goal)
    printed = capsys.readouterr().out
    assert "Short of the goal" in printed and printed.count("The goal is met") == 1
    assert evaluate(stopped.env, stopped, 0)["return"] >= 0.6 and stopped.env_steps < 50_000
    counted = train("counted", f"train.max_steps={stopped.env_steps}")
    assert all(map(torch.equal, stopped.actor.parameters(), counted.actor.parameters()))
    assert train("goal", "train.max_steps=null").env_steps == stopped.env_steps
    assert train("goal", f"train.max_steps={stopped.env_steps + 1}").env_steps == stopped.env_steps + 320

    unknown = "train.goal={ranges: {retrun: [0, 9]}, first_steps: 300, last_steps: 640, episodes: 4}"
    assert train("unknown", "train.max_steps=null", unknown).env_steps == 640
    assert "cannot be met" in capsys.readouterr().out
    with pytest.raises(SystemExit, match="without max_steps needs a goal"):
        train("endless", "train.max_steps=null")


def test_seeds_give_one_table_and_one_plot(tmp_path, capsys):
    run("train", GLIDE, "--out", tmp_path, "--seeds", 0, 5, "--max-steps", 640)
    assert "spread" in capsys.readouterr().out
    scores = score(capsys, tmp_path)
    assert list(scores) == ["seed_0", "seed_5"] and scores["seed_0"]["return"] != scores["seed_5"]["return"]
    assert matplotlib.image.imread(tmp_path / "learning_curve.png").std() > 0.05
    for words, message in ([[7, 5], "already holds"], [[1, 1], "different"], [[1, "--seed", 1], "not both"]):
        with pytest.raises(SystemExit, match=message):
            run("train", GLIDE, "--out", tmp_path, "--seeds", *words)
    assert not (tmp_path / "seed_7").exists()


def test_any_policy_is_scored_and_filmed_without_a_camera(tmp_path, capsys):
    assert score(capsys, GLIDE, "--policy", "zero")["return"] == pytest.approx(0, abs=1e-5)
    assert score(capsys, GLIDE, "--policy", "glide:to_the_mark")["return"] > 2.5
    run("play", GLIDE, "--policy", "glide:to_the_mark", "--seconds", 0.2, "--out", tmp_path)
    header, first, *_ = imageio_ffmpeg.read_frames(str(tmp_path / "play.mp4"))
    picture, (width, height) = np.frombuffer(first, np.uint8).astype(int), header["size"]
    assert np.abs(np.diff(picture.reshape(height, width, 3)[height // 2], axis=0)).max() > 20  # The ball's edge.
    with pytest.raises(SystemExit, match="--policy"):
        run("eval", GLIDE)


def test_weights_and_biases_gets_the_figures_offline(tmp_path, monkeypatch):
    folders = dict.fromkeys(["WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"], str(tmp_path))
    for name, value in (folders | {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}).items():
        monkeypatch.setenv(name, value)
    run("train", GLIDE, "--out", tmp_path / "run", "--max-steps", 640, "--set", "train.wandb_project=carts")
    (log,) = tmp_path.glob("run/wandb/offline-run-*/*.wandb")
    assert repr(RunFolder(tmp_path / "run").read_progress()[1]["reward/near"]).encode() in log.read_bytes()


def test_a_time_out_bootstraps_from_the_state_that_the_episode_ended_in():
    training = Training(load_task(GLIDE, {"max_episode_steps": 3, "train": {"steps_per_iteration": 3}}), Ranks())
    ppo, env = training.algorithm, training.adapter
    env.episode_length_buf = torch.zeros(16)
    with torch.no_grad():
        for _ in range(3):
            ppo.act(env.get_observations())
            obs, reward, ended, extras = env.step(torch.ones(16, 1))
            ppo.process_env_step(obs, reward, ended, extras)
        x = (reward / env.env.control_dt / 10)[:, None]  # The reward is 10 x a second.
        assert x.min() > 0.1 and not obs["policy"].any()
        close(ppo.storage.rewards[2], reward[:, None] + 0.99 * ppo.critic({"policy": x}), 1e-5)
    env.env.close()


def test_our_gaussian_is_rsl_rls():
    torch.manual_seed(0)
    (old, mean, actions), log_std, results = torch.randn(3, 2, 500, 4), torch.randn(4) / 2, []
    for kind in (Gaussian, GaussianDistribution):
        (noise := kind(4, std_type="log")).update(old)
        before, noise.log_std_param.data = noise.params, log_std
        noise.update(mean)
        (noise.log_prob(actions).mean() + 2 * noise.entropy.mean()).backward()
        results.append([noise.log_prob(actions), noise.kl_divergence(before, noise.params), noise.log_std_param.grad])
        close(((noise.sample() - mean) / log_std.exp()).std((0, 1)).detach(), 1, 0.1)
    torch.testing.assert_close(*results)
