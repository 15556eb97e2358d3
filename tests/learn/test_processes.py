"""Training in processes of its own: Ctrl-C, a kill, and two ranks on loopback."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import torch
from glide import GLIDE
from scenes import TESTS_ON_PATH, TORCHRUN

from embodichain.cli import main
from embodichain.learn.run_folder import RunFolder, read_checkpoint

ENDLESS = ["--max-steps=1e9", "--set=train.checkpoint_seconds=0"]


@pytest.fixture
def start():
    started = []

    def launch(*words):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "env": TESTS_ON_PATH}
        started.append(psutil.Popen([sys.executable, *map(str, words)], **options))
        return started[-1]

    yield launch
    for process in started:
        if process.poll() is None:
            for member in [*process.children(recursive=True), process]:
                member.kill()


def await_checkpoints(process, folder, count):
    deadline = time.monotonic() + 180
    while len(folder.checkpoints()) < count:
        assert process.poll() is None, process.stdout.read()
        assert time.monotonic() < deadline
        time.sleep(0.05)


def steps_of(folder):
    return [row["env_steps"] for row in folder.read_progress()]


def test_ctrl_c_saves_and_a_second_trainer_is_kept_out(start, tmp_path):
    folder, command = RunFolder(tmp_path), ["train", GLIDE, f"--out={tmp_path}"]
    process = start("-m", "embodichain", *command, *ENDLESS)
    await_checkpoints(process, folder, 2)
    with pytest.raises(SystemExit, match="another process"):
        main([*command, "--resume"])
    process.send_signal(signal.SIGINT)
    assert "--resume" in process.communicate(timeout=60)[0] and process.returncode == 130
    stopped = read_checkpoint(folder.checkpoints()[-1])["env_steps"]
    assert stopped == steps_of(folder)[-1]
    main([*command, "--resume", f"--max-steps={stopped + 320}"])
    assert steps_of(folder) == list(range(320, stopped + 321, 320))


def test_a_killed_rank_ends_the_job_which_then_resumes(start, tmp_path):
    folder, command = RunFolder(tmp_path), [*TORCHRUN, "-m", "embodichain", "train", GLIDE, f"--out={tmp_path}"]
    job = start(*command, *ENDLESS)
    await_checkpoints(job, folder, 3)
    next(rank for rank in job.children() if rank.environ()["RANK"] == "0").kill()
    job.communicate(timeout=120)
    assert job.returncode != 0
    saved = [read_checkpoint(path)["env_steps"] for path in folder.checkpoints()]

    job = start(*command, "--resume", f"--max-steps={saved[-1] + 1280}")
    printed = job.communicate(timeout=180)[0]
    assert job.returncode == 0, printed
    assert steps_of(folder) == list(range(640, saved[-1] + 1281, 640))
    files = {path.name for path in tmp_path.iterdir() if not path.name.startswith(".")}
    assert files == {"checkpoints", "config.yaml", "learning_curve.png", "progress.jsonl", "tensorboard"}
    assert len(list((tmp_path / "tensorboard").iterdir())) == 2  # One for each job.


def test_ranks_have_equal_weights_and_rollouts_of_their_own(start, tmp_path):
    main(["train", GLIDE, f"--out={tmp_path / 'teacher'}", "--max-steps=1"])
    job = start(*TORCHRUN, __file__, tmp_path)
    printed = job.communicate(timeout=180)[0]
    assert job.returncode == 0, printed
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    torch.testing.assert_close(first["after"], second["after"], rtol=0, atol=0)
    assert not torch.equal(first["after"]["mlp.0.weight"], first["before"])
    assert not set(first["streams"].tolist()) & set(second["streams"].tolist())
    assert (first["actions"] != second["actions"]).all()
    assert len(first["others"]) == 3
    for (before, after), (_, theirs) in zip(first["others"], second["others"], strict=True):
        assert torch.equal(after, theirs) and not torch.equal(after, before)
    assert first["threads"] + second["threads"] == max(first["cores"], 2)


if __name__ == "__main__":
    from embodichain.lab.gym.task_files import load_task
    from embodichain.learn.ranks import Ranks
    from embodichain.learn.training import Training
    from embodichain.utils.cores import usable_cores

    with Ranks() as ranks:
        training = Training(load_task(GLIDE), ranks)
        state = {
            "before": training.algorithm.actor.mlp[0].weight.detach().clone(),
            "streams": training.env.rng.states.clone(),
        }
        for _ in range(3):
            training.iterate()
        state |= {"after": training.algorithm.actor.state_dict(), "actions": training.algorithm.storage.actions}
        state |= {"threads": torch.get_num_threads(), "cores": usable_cores()}
        distilled = {"algorithm": "distillation", "distillation": {"teacher": f"{sys.argv[1]}/teacher"}}
        sac, state["others"] = {"algorithm": "sac", "sac": {"num_warmup_transitions": 64, "num_updates": 2}}, []
        for method in (sac, {"actor": {"memory": "gru"}}, distilled):
            other = Training(load_task(GLIDE, {"train": method}), ranks)
            before = (weights := other.algorithm.get_policy().mlp[0].weight).detach().clone()
            other.iterate(), other.iterate()
            state["others"].append((before, weights.detach()))
        torch.save(state, Path(sys.argv[1], f"{ranks.rank}.pt"))
