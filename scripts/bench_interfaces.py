"""Times every task through every interface, beside `env.step` and bare physics: python scripts/bench_interfaces.py

It needs the extras record, sb3, torchrl and train.
"""

import os
import subprocess
import sys
import tempfile
import warnings
from functools import partial
from importlib.resources import files
from statistics import median

import gymnasium as gym
import torch
import tyro

import embodichain
from embodichain.bench.steps import against_bare_physics, median_ratio, running, stepper, take_turns, timed
from embodichain.data import RecordEpisodes
from embodichain.lab.gym import TaskCfg, TaskEnv, to_numpy
from embodichain.lab.gym.adapters import BatchedEnv
from embodichain.lab.gym.task_files import load_task
from embodichain.lab.sim.sensors import Camera
from embodichain.learn.networks import all_inputs
from embodichain.learn.rsl_rl_env import RslRlEnv
from embodichain.learn.sb3_env import Sb3Env
from embodichain.learn.torchrl_env import TorchRLEnv
from embodichain.registry import VELOCITY_TASK
from embodichain.utils.config_files import overlay

ANT = {"robot": {"fpath": str(files("gymnasium.envs") / "mujoco/assets/ant.xml")}}
MOST_RECORDED_IMAGES = 1024  # In a step. ArmLift's 2,048 envs would fill 3 GB.
COLUMNS = (
    "task | envs | steps/s | of bare | manager | make | numpy | rsl_rl | SB3 | TorchRL | recorder"
    " | build, s | first step, ms | reset one, ms"
)


def row(cfg: TaskCfg, num_envs: int, seconds: float) -> list[str]:
    """Each interface's speed is a share of `env.step`'s, in the same rounds."""
    made: list[TaskEnv] = []
    build = timed(lambda: made.append(TaskEnv(overlay(cfg, {"sim": {"num_envs": num_envs}}))) or made[0].reset(seed=0))
    first = timed(made[0].step, torch.zeros_like(made[0].action))
    reset = timed(lambda: made[0].reset(options={"reset_mask": torch.arange(num_envs) == 0}))
    made[0].close()
    ours, bare = against_bare_physics(cfg, num_envs, seconds / 4, warm_up=20 * num_envs)

    same, manual = (running(cfg, num_envs, mode, num_envs) for mode in ("same_step", "disabled"))
    cameras = [uid for uid in cfg.observed_sensors if isinstance(same.sim.get_sensor(uid), Camera)]
    colours = [f"{uid}/color" for uid in cameras]  # An adapter would skip a camera that is no input.
    inputs, torchrl = list(dict.fromkeys([*all_inputs(same), *colours])), TorchRLEnv(manual)
    rsl_rl, sb3, state = RslRlEnv(same, inputs), Sb3Env(same, inputs), [torchrl.reset()]

    def manager(actions: object) -> None:
        same.sim.update(same.substeps)
        for uid in cfg.observed_sensors:
            same.sim.get_sensor(uid).get_data()

    def step_torchrl(actions: object) -> None:
        state[0] = torchrl.step_and_maybe_reset(state[0].set("action", torch.as_tensor(actions)))[1]

    steps = same.step, manager, BatchedEnv(same).step, to_numpy(same).step, rsl_rl.step, sb3.step, step_torchrl
    count = max(min(round(median(ours) * seconds / 100 / num_envs), 50), 1)
    plain, *others = take_turns([stepper(same, count, step) for step in steps], seconds)
    same.close(), manual.close()
    shares = [f"{median_ratio(own, base):.0%}" for own, base in [(ours, bare), *((rates, plain) for rates in others)]]
    return [
        f"{num_envs:,}",
        f"{median(plain):,.0f}",
        *shares,
        f"{recorder_share(cfg, num_envs):.0%}" if num_envs * len(colours) <= MOST_RECORDED_IMAGES else "",
        f"{build:.1f}",
        f"{1e3 * first:,.0f}",
        f"{1e3 * reset:,.1f}",
    ]


def recorder_share(cfg: TaskCfg, num_envs: int, steps: int = 50) -> float:
    """Over episodes of at most `steps`, until the last of the first ones is on the disk."""
    envs = running(cfg.replace(max_episode_steps=steps), num_envs, "next_step", num_envs)
    envs.reset(seed=0)
    plain = stepper(envs, steps)()
    with tempfile.TemporaryDirectory() as folder:
        (recorder := RecordEpisodes(envs, folder)).reset(seed=0)
        seconds = steps * num_envs / stepper(envs, steps, recorder.step)() + timed(recorder.save)
        recorder.close()
    return steps * num_envs / seconds / plain


def single_envs(seconds: float) -> None:
    """One numpy env from `gym.make`, stepped and reset by hand."""

    def round_of(env: gym.Env):
        def episode_steps() -> None:
            for action in actions:
                if any(env.step(action)[2:4]):
                    env.reset()

        env.reset(seed=0), env.action_space.seed(0)
        actions = [env.action_space.sample() for _ in range(200)]
        return lambda: len(actions) / timed(episode_steps)

    envs = {
        "Ant-v5": gym.make("Ant-v5"),
        "ours, on its model": gym.make(VELOCITY_TASK, config=load_task("embodichain:ant.yaml", ANT).to_dict()),
    }
    envs |= {name: gym.make(name) for name in embodichain.registered_ids()}
    rates = take_turns([round_of(env) for env in envs.values()], seconds)
    print("\n| gym.make | steps/s | against Ant-v5 |\n| --- | --- | --- |")
    for name, own in zip(envs, rates, strict=True):
        print(f"| {name} | {median(own):,.0f} | {median_ratio(own, rates[0]):.2f} |")


def starts() -> None:
    """A new process, up to its first step. The first time, its caches of kernels are empty."""

    def seconds(code: str, caches: str) -> str:
        variables = os.environ | {"WARP_CACHE_PATH": caches, "NUMBA_CACHE_DIR": caches}
        run = partial(subprocess.run, env=variables, check=True, capture_output=True)
        return f"{timed(run, [sys.executable, '-c', code]):.1f}"

    imports = "import embodichain, gymnasium"
    step = "; e = gymnasium.make('{}'); e.reset(); e.step(e.action_space.sample())"
    programs = {"`import embodichain`": imports, "`import torch`, for scale": "import torch"}
    programs |= {name: imports + step.format(name) for name in (VELOCITY_TASK, "EmbodiChain/PickPlace-v0")}
    print("\n| seconds | first start | later |\n| --- | --- | --- |")
    for name, code in programs.items():
        with tempfile.TemporaryDirectory() as caches:
            print(f"| {name} | {seconds(code, caches)} | {seconds(code, caches)} |", flush=True)


def main(num_envs: tuple[int, ...] = (1, 256, 2048), seconds: float = 3.0, only: str = "") -> None:
    """Print Markdown tables. `only` is a part of a task's name, "single" or "starts"."""
    warnings.filterwarnings("ignore", ".* sets options that are not used")
    tasks = {name.partition("/")[2][:-3]: load_task(name) for name in embodichain.registered_ids()}
    tasks["Ant"] = load_task("embodichain:ant.yaml", ANT)
    print(f"| {COLUMNS} |\n|{' --- |' * (COLUMNS.count('|') + 1)}")
    for name, cfg in tasks.items():
        for size in num_envs if only in name else ():
            print(f"| {' | '.join([name, *row(cfg, size, seconds)])} |", flush=True)
    if only in "single":
        single_envs(2 * seconds)
    if only in "starts":
        starts()


if __name__ == "__main__":
    tyro.cli(main)
