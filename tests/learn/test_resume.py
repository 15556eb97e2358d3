"""`embodichain train --resume`, after what really happens to runs."""

import os
import pty
import shutil
import signal
import subprocess
import sys
import time

import pytest
import yaml
from glide import GLIDE
from scenes import RELEASED_RUN, TESTS_ON_PATH

from embodichain.cli import main
from embodichain.learn.policy import Policy
from embodichain.learn.run_folder import RunFolder, read_checkpoint
from embodichain.learn.training import Training


def train(out, *words):
    main(["train", *map(str, words), f"--out={out}"])


def steps_of(out):
    return [row["env_steps"] for row in RunFolder(out).read_progress()]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    train(out := tmp_path_factory.mktemp("run"), GLIDE, "--max-steps=640")
    return out


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "run")


class Promote:
    """A curriculum that puts envs on the hardest level and doubles a weight, but only the first time."""

    def __init__(self, env):
        self.calls = 0

    def __call__(self, env, env_ids):
        if not self.calls:
            env.terrain.levels[:] = 5
            env.cfg.rewards["tilt"].weight *= 2
        self.calls += 1

    def reset(self, env_ids):
        pass


@pytest.mark.parametrize("num_envs", [4, 6])
def test_o9_the_curriculums_levels_and_its_terms_state_go_on(tmp_path, monkeypatch, num_envs):
    seen, iterate = [], Training.iterate

    def watched(self):
        row, env = iterate(self), self.env
        seen.append((env.terrain.levels.tolist(), env.cfg.rewards["tilt"].weight))
        return row

    monkeypatch.setattr(Training, "iterate", watched)
    monkeypatch.setitem(sys.modules, "my_terms", sys.modules[__name__])
    task = {
        "task": "EmbodiChain/QuadrupedRough-v0",
        "max_episode_steps": 5,
        "terrain": {"tile_size": 2},
        "rewards": {"tilt": {"weight": -1}},
        "curriculum": {"levels": {"func": "my_terms:Promote"}},
    }
    (config := tmp_path / "task.yaml").write_text(yaml.safe_dump(task))
    train(tmp_path / "run", config, "--num-envs=4", "--max-steps=1")
    train(tmp_path / "run", "--resume", f"--num-envs={num_envs}", "--max-steps=129")
    assert seen == [([5] * 4, -2), ([5] * num_envs, -2)]
    with Policy(tmp_path / "run") as policy:
        assert policy.env.cfg.rewards["tilt"].weight == -2


def test_a_run_of_the_first_release_resumes(tmp_path):
    run = shutil.copytree(RELEASED_RUN, tmp_path / "run")
    before = read_checkpoint(RunFolder(run).checkpoints()[-1])
    assert "curriculum" not in before
    train(run, "--resume", "--num-envs=8", f"--max-steps={before['env_steps'] + 1}")
    assert steps_of(run) == [before["env_steps"] + 8 * 24]
    assert RunFolder(run).read_progress()[0]["train/terminations_per_minute"] == 0


@pytest.mark.parametrize("lose", [shutil.rmtree, lambda folder: [path.unlink() for path in folder.iterdir()]])
def test_o9_a_run_that_lost_its_checkpoints_is_refused_and_nothing_is_erased(run, lose):
    lose(run / "checkpoints")
    before = contents(run)
    with pytest.raises(SystemExit, match=r"640 env steps, but there is no checkpoint in .*checkpoints"):
        train(run, "--resume", "--max-steps=960")
    assert contents(run) == before


def test_o9_a_run_that_ended_before_its_first_checkpoint_starts_again(tmp_path, monkeypatch):
    with monkeypatch.context() as patched, pytest.raises(SystemExit):
        patched.setattr(RunFolder, "write_checkpoint", lambda *_: sys.exit())
        train(tmp_path, GLIDE, "--max-steps=320")
    train(tmp_path, "--resume")
    assert steps_of(tmp_path) == [320] and len(RunFolder(tmp_path).checkpoints()) == 1


@pytest.mark.parametrize("tail", [b"\0\0\0\n\0", b'{"env_st\0\0\0: 1}\n\0{"env_steps": 960}\n\r\n'])
def test_o9_a_log_that_a_power_cut_left_with_nul_bytes_resumes(run, tail):
    with (run / "progress.jsonl").open("ab") as progress:
        progress.write(tail)
    train(run, "--resume", "--max-steps=960")
    assert steps_of(run) == [320, 640, 960]


def test_a_damaged_line_of_the_log_is_named(run):
    (log := run / "progress.jsonl").write_bytes(log.read_bytes().replace(b": 640,", b": 640"))
    with pytest.raises(SystemExit, match=r"line 2 of .*progress.jsonl is damaged"):
        train(run, "--resume")


def test_o9_a_run_whose_terminal_closes_is_saved(tmp_path):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "embodichain", "train", GLIDE, f"--out={tmp_path}", "--max-steps=1e9"]
    command = ["env", "--default-signal=HUP", *command] if sys.platform == "linux" else command  # Under nohup too.
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=TESTS_ON_PATH) as process:
        try:
            while len(steps_of(tmp_path)) < 2:
                assert process.poll() is None, os.read(ours, 10_000)
                time.sleep(0.05)
            os.close(ours), os.close(theirs)
            process.send_signal(signal.SIGHUP)
            process.wait(120)
        finally:
            process.kill()
    assert read_checkpoint(RunFolder(tmp_path).checkpoints()[-1])["env_steps"] == steps_of(tmp_path)[-1]


def test_o9_a_run_under_nohup_goes_on(tmp_path, monkeypatch):
    iterate, before = Training.iterate, signal.signal(signal.SIGHUP, signal.SIG_IGN)
    monkeypatch.setattr(Training, "iterate", lambda self: signal.raise_signal(signal.SIGHUP) or iterate(self))
    try:
        train(tmp_path, GLIDE, "--max-steps=640")
    finally:
        signal.signal(signal.SIGHUP, before)
    assert steps_of(tmp_path) == [320, 640]
