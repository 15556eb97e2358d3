"""Clones the PickPlace expert from images, and reports its success rate: python scripts/clone_pick_place.py

It records demonstrations, fits a small network to them, and tries that on new episodes. It needs the extra record.
"""

import contextlib
import tempfile
from pathlib import Path

import torch
import tyro
from embodichain.envs.pick_place import scripted_action
from rich.progress import track
from tensordict import TensorDict
from torch import Tensor, nn

from embodichain.data import RecordEpisodes, Recording
from embodichain.lab.gym import ObservationGroupCfg, TaskEnv, TermCfg
from embodichain.lab.gym.task_files import load_task

CAMERAS, SIZE = ("wrist", "front"), 32
SMALL_IMAGES = {"sensor": {uid: {"width": SIZE, "height": SIZE, "enable_antialiasing": True} for uid in CAMERAS}}
NOISE = 0.3
"""On the expert's moves, so that the demonstrations show how to recover from a miss."""


class Student(nn.Module):
    """From both images and from what the arm knows of itself, to an action. It sees no object's true state."""

    def __init__(self, own_state: Tensor) -> None:
        super().__init__()
        self.register_buffer("mean", own_state.mean(0))
        self.register_buffer("std", own_state.std(0) + 1e-3)
        self.eyes = nn.ModuleList(
            nn.Sequential(
                *(nn.Conv2d(3, 16, 4, 2, 1), nn.ReLU(), nn.Conv2d(16, 32, 4, 2, 1), nn.ReLU()),
                *(nn.Conv2d(32, 32, 3, 2, 1), nn.ReLU(), nn.Flatten(), nn.Linear(SIZE**2 // 2, 64), nn.LayerNorm(64)),
            )
            for _ in CAMERAS
        )
        width = 64 * len(CAMERAS) + own_state.shape[1]
        self.head = nn.Sequential(nn.Linear(width, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 7))

    def forward(self, sensors: TensorDict, own_state: Tensor) -> Tensor:
        images = [sensors[uid, "color"][..., :3].permute(0, 3, 1, 2) / 64 - 2 for uid in CAMERAS]
        seen = [eye(image) for eye, image in zip(self.eyes, images, strict=True)]
        return self.head(torch.cat([*seen, (own_state - self.mean) / self.std], 1))


def make_envs(task: str, num_envs: int, *changes: dict) -> contextlib.closing[TaskEnv]:
    # A student that saw its last action would learn to repeat it.
    own = {"sim": {"num_envs": num_envs}, "observations": {"policy": {"terms": {"action": None}}}}
    return contextlib.closing(TaskEnv(load_task(task, SMALL_IMAGES, own, *changes), "next_step"))


def demonstrate(task: str, folder: str, episodes: int, seed: int) -> None:
    """Record successes. The group "expert" has what the expert would do in each state, without the noise."""
    label = {"observations": {"expert": ObservationGroupCfg({"action": TermCfg(scripted_action)})}}
    with make_envs(task, min(episodes, 256), label) as envs:
        recorder = RecordEpisodes(envs, folder, episodes, only_successes=True)
        obs = recorder.reset(seed=seed)[0]
        while recorder.finished < episodes:
            noise = NOISE * torch.randn_like(obs["expert"]) * torch.tensor([1, 1, 1, 1, 1, 1, 0])
            obs = recorder.step(obs["expert"] + noise)[0]
            if recorder.failed > 10 * episodes:
                raise SystemExit("the expert hardly ever succeeds in this task")
        recorder.close()


def fit(recording: Recording, epochs: int, batch_size: int = 128) -> Student:
    """Regress on the expert's actions, up to a few steps after each episode's success."""
    keys, episodes = ["observation/(policy|expert)", "sensor/.*/color", "metrics/success"], []
    for index in range(len(recording)):
        episode = recording.read(index, keys=keys).exclude("next")
        episodes.append(episode[episode["metrics", "success"].cumsum(0) <= 8])
    data = torch.cat(episodes)
    student, updates = Student(data["observation", "policy"]), epochs * len(data) // batch_size + 1
    optimizer = torch.optim.AdamW(student.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-3, updates, pct_start=0.1)
    for _ in track(range(updates), "Fitting", transient=True):
        batch = data[torch.randint(len(data), (batch_size,))]
        actions = student(batch["sensor"], batch["observation", "policy"])
        optimizer.zero_grad()
        nn.functional.smooth_l1_loss(actions, batch["observation", "expert"], beta=0.1).backward()
        optimizer.step()
        schedule.step()
    return student


@torch.no_grad()
def success_rate(task: str, student: Student, episodes: int, seed: int) -> float:
    """Over one episode in each env."""
    with make_envs(task, episodes) as envs:
        obs = envs.reset(seed=seed)[0]
        has_ended, has_succeeded = torch.zeros(2, episodes, dtype=torch.bool)
        while not has_ended.all():
            obs, *_, info = envs.step(student(obs["sensor"], obs["policy"]))
            has_succeeded |= info["_log"] & ~has_ended & info["metrics"]["success"].bool()
            has_ended |= info["_log"]
    return has_succeeded.float().mean().item()


def main(
    task: str = "EmbodiChain/PickPlace-v0",
    demonstrations: int = 768,
    epochs: int = 12,
    trials: int = 256,
    seed: int = 0,
    out: Path | None = None,
) -> None:
    """`task` may be a config file too. `out` is a file for the student's weights."""
    torch.manual_seed(seed)
    with tempfile.TemporaryDirectory() as folder:
        demonstrate(task, folder, demonstrations, seed)
        student = fit(Recording(folder), epochs)
    if out:
        torch.save(student.state_dict(), out)
    rate = success_rate(task, student, trials, seed + 10**6)
    print(f"Cloned from {demonstrations} demonstrations, it succeeds in {rate:.1%} of {trials} new episodes")


if __name__ == "__main__":
    tyro.cli(main)
