"""The `embodichain` command. Its modules import torch only when they run, so that help is instant."""

import atexit
import gc
import os
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import tyro
from gymnasium.error import Error as GymnasiumError

from embodichain.registry import VELOCITY_TASK, registered_ids

Assignments = Annotated[tuple[tuple[str, ...], ...], tyro.conf.UseAppendAction, tyro.conf.arg(metavar="KEY=VALUE ...")]
Format = Literal["hdf5", "lerobot"]


def list_tasks() -> None:
    """Print the ids of the built-in tasks."""
    print("\n".join(registered_ids()))


def demo(num_envs: int = 256, seconds: float = 6.0, out: Path = Path(), train: bool = False) -> None:
    """Walk quadrupeds with a trained policy, and film one. Then lift a cube, and show what a stereo camera sees.

    Args:
        num_envs: How many robots to step.
        seconds: Simulated time.
        out: The folder to write walk.gif, gait.png and cameras.png into.
        train: First train the policy from nothing, in place of the one that ships.
    """
    from embodichain.cli.demo_run import run_demo

    run_demo(num_envs, seconds, out, train)


def inspect(file: tyro.conf.Positional[str], out: Path = Path("robot.png"), set: Assignments = ()) -> None:
    """List a robot's links, joints, drives and mass, and draw it.

    Args:
        file: An MJCF or URDF file, "menagerie:name", or a task's YAML or JSON file.
        out: The picture to write.
        set: Changes to the task's config, such as robot.fixed_base=false.
    """
    from embodichain.cli.inspect_run import run_inspect

    run_inspect(file, _changes(None, set), out)


def train(
    task: tyro.conf.Positional[str | None] = None,
    *,
    out: Path,
    seed: int | None = None,
    seeds: tuple[int, ...] = (),
    init_from: Path | None = None,
    num_envs: int | None = None,
    max_steps: float | None = None,
    device: str | None = None,
    resume: bool = False,
    config: Path | None = None,
    set: Assignments = (),
) -> None:
    """Train a policy with rsl_rl's PPO or SAC. Under torchrun, every rank runs this same command.

    Args:
        task: A task's id, "package.module:id" for one of your own, or a YAML or JSON file.
        out: A new folder for the run.
        seed: The defaults of this and of the other numbers are in the task's config.
        seeds: Train a run for each, in folders under --out, and compare them.
        init_from: A run, or one of its checkpoints, whose networks to start from.
        num_envs: Envs on each rank.
        max_steps: Env steps over all ranks, such as 5e6. The run then does not stop at the task's goal.
        device: Where envs and networks run.
        resume: Go on from the last checkpoint in --out, if there is one.
        config: A YAML or JSON file to lay over the task.
        set: Changes to lay over that, such as rewards.tilt.weight=-1.
    """
    from embodichain.cli.train_run import run_training

    flags = {"train.seed": seed, "train.num_envs": num_envs, "train.max_steps": max_steps, "sim.device": device}
    run_training(
        task, _changes(config, set, flags | {"train.init_from": init_from and str(init_from)}), out, resume, seeds
    )


def distill(
    teacher: tyro.conf.Positional[Path],
    *,
    out: Path,
    seed: int | None = None,
    seeds: tuple[int, ...] = (),
    num_envs: int | None = None,
    max_steps: float | None = None,
    device: str | None = None,
    resume: bool = False,
    config: Path | None = None,
    set: Assignments = (),
) -> None:
    """Train a student with other inputs to act as a trained policy does. Its task starts as the teacher's.

    Args:
        teacher: A run's folder, or one of its checkpoints.
        out: A new folder for the student's run.
        seed: As for train.
        seeds: As for train.
        num_envs: Envs on each rank.
        max_steps: Env steps over all ranks; 2e5 unless --config has another number.
        device: Where envs and networks run.
        resume: Go on from the last checkpoint in --out, if there is one.
        config: A YAML or JSON file with the student's sensors, observations and train.actor.
        set: Changes to lay over that, such as observations.policy.terms.height_scan=null.
    """
    from embodichain.cli.train_run import run_distillation

    flags = {"train.seed": seed, "train.num_envs": num_envs, "train.max_steps": max_steps, "sim.device": device}
    run_distillation(teacher, _changes(config, set, flags), out, resume, seeds)


def evaluate(
    source: tyro.conf.Positional[str],
    episodes: int | None = None,
    seed: int = 0,
    policy: str | None = None,
    sweep: bool = False,
    json: bool = False,
    config: Path | None = None,
    set: Assignments = (),
) -> None:
    """Score a policy over whole episodes, with seeds that training never uses.

    Args:
        source: A run's folder, one of its checkpoints, or the folder of train --seeds. With --policy, a task too.
        episodes: How many, each in an env of its own: 256, or 32 for each point of a sweep.
        seed: Picks the episodes.
        policy: zero, random, or package.module:name of a function of the env. By default a run's own.
        sweep: Vary friction, mass, delay and pushes, one at a time, and draw sweep.png.
        json: Print JSON in place of a table.
        config: A YAML or JSON file to lay over the run's config.
        set: Changes to lay over that, such as events.push=null.
    """
    from embodichain.cli.policy_runs import run_eval, run_sweep

    run, usual = (run_sweep, 32) if sweep else (run_eval, 256)
    run(source, _changes(config, set), policy, usual if episodes is None else episodes, seed, json)


def play(
    source: tyro.conf.Positional[str],
    seconds: float = 10.0,
    seed: int = 0,
    policy: str | None = None,
    out: Path | None = None,
    config: Path | None = None,
    set: Assignments = (),
) -> None:
    """Film a policy into play.mp4, and draw a legged robot's gait.png.

    Args:
        source: A run's folder, or one of its checkpoints. With --policy, a task's id or a YAML or JSON file too.
        seconds: Simulated time.
        seed: Picks the episode.
        policy: zero, random, clip, or package.module:name of a function of the env. By default a run's own.
        out: The folder to write into, in place of the run's or the working one.
        config: A YAML or JSON file to lay over the run's config.
        set: Changes to lay over that, such as commands.velocity.forward=[1,1].
    """
    from embodichain.cli.policy_runs import run_play

    run_play(source, _changes(config, set), policy, seconds, seed, out)


def export(
    run: tyro.conf.Positional[Path], out: Path | None = None, config: Path | None = None, set: Assignments = ()
) -> None:
    """Write a trained policy as ONNX, and beside it deploy.yaml, the scene and a runner that needs only MuJoCo.

    Args:
        run: A run's folder, or one of its checkpoints.
        out: The file to write, in place of policy.onnx in the run's folder.
        config: A YAML or JSON file to lay over the run's config.
        set: Changes to lay over that, such as a robot's new robot.fpath.
    """
    from embodichain.cli.policy_runs import run_export

    run_export(run, _changes(config, set), out)


def view(
    source: tyro.conf.Positional[str],
    num_envs: int = 4,
    policy: str | None = None,
    host: str = "127.0.0.1",
    port: int = 8080,
    config: Path | None = None,
    set: Assignments = (),
) -> None:
    """Serve a page with the scene, its sensors and its rewards, live.

    Args:
        source: A task's id, a YAML or JSON file, or a training run.
        num_envs: How many envs to step.
        policy: zero, random, clip, or package.module:name of a function of the env. By default a run's own, or
            the task's motion clip, or zero.
        host: The address to listen on. Anyone who reaches it can see and steer the page.
        port: If it is taken, the next free one is used.
        config: A YAML or JSON file to lay over the task.
        set: Changes to lay over that.
    """
    from embodichain.cli.view_run import run_view

    run_view(source, _changes(config, set), num_envs, policy, host, port)


def record(
    source: tyro.conf.Positional[str],
    *,
    out: Path,
    episodes: int = 16,
    num_envs: int = 16,
    seed: int = 0,
    policy: str | None = None,
    only_successes: bool = False,
    format: Format = "hdf5",
    device: str | None = None,
    config: Path | None = None,
    set: Assignments = (),
) -> None:
    """Write episodes to HDF5, or as a LeRobot dataset. Under torchrun each rank writes a shard of its own.

    Args:
        source: A task's id, a YAML or JSON file, or a training run.
        out: A new folder for the recording.
        episodes: How many, over all ranks.
        num_envs: Envs on each rank.
        seed: Picks the episodes.
        policy: zero, random, or package.module:name of a function of the env. By default a run's own, or random.
        only_successes: Keep only episodes that end with the metric success, and go on until there are enough.
        format: Our own, which keeps everything, or LeRobot's v3.
        device: Where the envs run.
        config: A YAML or JSON file to lay over the task.
        set: Changes to lay over that.
    """
    from embodichain.cli.record_run import run_record

    run_record(source, _changes(config, set), out, episodes, num_envs, seed, policy, device, only_successes, format)


def replay(
    recording: tyro.conf.Positional[Path],
    *,
    out: Path,
    num_envs: int = 16,
    seed: int | None = None,
    only_successes: bool = False,
    format: Format = "hdf5",
    config: Path | None = None,
    set: Assignments = (),
) -> None:
    """Draw a recording's episodes anew, through other cameras, textures and lights.

    Args:
        recording: Its folder.
        out: A new folder for the copy.
        num_envs: Episodes to draw at once.
        seed: Draws randomized looks anew. By default each episode has its own seed.
        only_successes: Leave out the other episodes.
        format: Our own, which keeps everything, or LeRobot's v3.
        config: A YAML or JSON file to lay over the recording's config.
        set: Changes to lay over that, such as sensor.wrist.width=256.
    """
    from embodichain.cli.record_run import run_replay

    run_replay(recording, _changes(config, set), out, num_envs, seed, only_successes, format)


def convert(recording: tyro.conf.Positional[Path], *, out: Path, only_successes: bool = False) -> None:
    """Write a recording as a LeRobot dataset, in format v3 with videos.

    Args:
        recording: Its folder.
        out: A new folder for the dataset.
        only_successes: Leave out the other episodes.
    """
    from embodichain.cli.record_run import run_convert

    run_convert(recording, out, only_successes)


def bench(
    task: str = VELOCITY_TASK,
    config: Path | None = None,
    set: Assignments = (),
    num_envs: tuple[int, ...] = (256, 1024, 4096, 16384),
    seconds: float = 10.0,
    envpool: bool = True,
    only: Literal["steps", "cameras", "views"] | None = None,
    robots: tuple[Path, ...] = (),
) -> None:
    """Time env.step beside bare MuJoCo and beside EnvPool, and cameras beside MuJoCo Warp and Embree.

    Args:
        task: A task's id, or a YAML or JSON file.
        config: A YAML or JSON file to lay over the task's defaults.
        set: Changes to lay over that.
        num_envs: The batch sizes to time.
        seconds: About how long to time each comparison.
        envpool: Whether to compare with EnvPool's Go1 task, which needs 13 GB of memory.
        only: One part: env steps, cameras on every core, or other people's scenes through their own cameras.
        robots: Files of mesh robots to time the cameras on.
    """
    from embodichain.bench import cameras, public_views, report

    report.introduce(num_envs, seconds, robots)
    if only in (None, "steps"):
        report.report_steps(task, _changes(config, set), num_envs, seconds, envpool)
    if only in (None, "cameras"):
        cameras.report_cameras(robots, seconds / 2)
    if only in (None, "views"):
        public_views.report_public_views(seconds / 40)


def _changes(config: Path | None, assignments: Assignments, flags: dict[str, Any] | None = None) -> list[Any]:
    """What a command lays over its task, in order."""
    from embodichain.utils.config_files import nested, read_assignments

    given = {key: value for key, value in (flags or {}).items() if value is not None}
    return [config or {}, read_assignments(word for words in assignments for word in words), nested(given)]


def main(args: list[str] | None = None) -> None:
    """Run a subcommand. Bad input ends in one line, not in a traceback."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))  # For the modules that a task's id or config names.
    # Torch reads these as it loads. Without them its idle threads spin on the cores that physics needs.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    if args is None:  # The libraries make a million lasting objects, which Python would search again and again.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
    try:
        commands: dict[str, Any] = {
            "list": list_tasks,
            "demo": demo,
            "inspect": inspect,
            "train": train,
            "distill": distill,
            "eval": evaluate,
            "play": play,
            "export": export,
            "view": view,
            "record": record,
            "replay": replay,
            "convert": convert,
            "bench": bench,
        }
        tyro.extras.subcommand_cli_from_dict(commands, prog="embodichain", args=args)
    except (ValueError, OSError, GymnasiumError, ModuleNotFoundError) as error:
        sys.exit(f"embodichain: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
