"""`embodichain eval`, `play` and `export`."""

import json
import math
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import track
from rich.table import Table

from embodichain.cli.footfalls import Footfalls
from embodichain.learn.evaluation import evaluate
from embodichain.learn.policy import Policy
from embodichain.learn.ranks import derived_seed
from embodichain.utils.config_files import ConfigSource, flattened
from embodichain.utils.extras import needs_extra

_FRAMES_PER_SECOND = 25


def run_eval(run: Path, changes: list[ConfigSource], episodes: int, seed: int, as_json: bool) -> None:
    """Print the metrics of `evaluate`."""
    if episodes < 1 or seed < 0:
        raise ValueError(f"--episodes must be at least 1 and --seed at least 0, got {episodes} and {seed}")
    with Policy(run, *changes, num_envs=episodes) as policy:
        metrics = evaluate(policy, seed)
    if as_json:
        return print(json.dumps(metrics, indent=2))
    table = Table("metric", "value")
    for name, value in flattened(metrics).items():
        table.add_row(name, f"{value:,}" if isinstance(value, int) else f"{value:.3f}")
    Console(markup=False).print(table)


def run_play(run: Path, changes: list[ConfigSource], seconds: float, seed: int, out: Path | None) -> None:
    """Film one env into play.mp4 and, if it has feet, draw gait.png."""
    with needs_extra("train"):
        import imageio_ffmpeg
    if not 0 < seconds < math.inf or seed < 0:
        raise ValueError(f"--seconds must be positive and --seed at least 0, got {seconds} and {seed}")
    console = Console(markup=False, highlight=False, soft_wrap=True)
    with Policy(run, *changes, films=True) as policy:
        if not policy.env.cfg.has_film:
            raise ValueError('this task has no camera with visualization_role="record": add one with --config')
        env, out = policy.env, out or policy.folder.path
        out.mkdir(parents=True, exist_ok=True)
        obs, ended = env.reset(seed=derived_seed(seed))[0], None
        footfalls = Footfalls(env) if "feet" in env.histories else None
        stride = max(1, round(1 / (_FRAMES_PER_SECOND * env.control_dt)))
        size, rate = env.render()[0].shape[1::-1], 1 / (stride * env.control_dt)
        # Absolute, or ffmpeg would read a name such as "-x" or "tcp:x" as an option or an address.
        video: Any = imageio_ffmpeg.write_frames(str(out.absolute() / "play.mp4"), size, fps=rate, macro_block_size=2)
        video.send(None)
        for step in track(range(max(2, round(seconds / env.control_dt))), "Filming", console=console, transient=True):
            if step % stride == 0:
                video.send(env.render()[0])
            obs, *_, info = env.step(policy(obs, ended))
            ended = info["_log"]
            if footfalls:
                footfalls.sample()
        video.close()
        console.print(f"Wrote {out / 'play.mp4'}")
        if footfalls:
            footfalls.save_diagram(out / "gait.png")
            console.print(f"Wrote {out / 'gait.png'}")


def run_export(run: Path, changes: list[ConfigSource], out: Path | None) -> None:
    """Write policy.onnx."""
    from embodichain.learn.onnx_export import export_onnx

    with Policy(run, *changes, {"sim": {"device": "cpu"}}, num_envs=8) as policy:
        out = out or policy.folder.path / "policy.onnx"
        out.parent.mkdir(parents=True, exist_ok=True)
        print(f"Wrote {out}; its actions are within {export_onnx(policy, out):.1e} of torch's")
