"""`embodichain eval`, `play` and `export`."""

import contextlib
import json
import math
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import track
from rich.table import Table

from embodichain.cli.driver import Driver
from embodichain.cli.footfalls import Footfalls
from embodichain.lab.gym import TaskEnv
from embodichain.lab.gym.motion import motion_of
from embodichain.lab.sim.sensors import Camera, CameraCfg
from embodichain.learn.evaluation import evaluate
from embodichain.learn.policy import Policy
from embodichain.learn.ranks import derived_seed
from embodichain.learn.run_folder import RunFolder
from embodichain.learn.sweep import FACTORS, swept_events
from embodichain.utils.config_files import ConfigSource, flattened
from embodichain.utils.extras import needs_extra
from embodichain.viz.ghost import Ghost
from embodichain.viz.sweep_plot import save_sweep

_FRAMES_PER_SECOND = 25
_VIEW = np.array([0.55, -0.75, 0.37])


def run_eval(
    source: str, changes: list[ConfigSource], policy: str | None, episodes: int, seed: int, as_json: bool
) -> None:
    """Print the metrics of `evaluate`: of one policy, or of each run in the folder of `train --seeds`."""

    def score(source: str) -> dict[str, Any]:
        return _score(source, changes, policy, episodes, seed)

    runs = {run.path.name: score(str(run.path)) for run in RunFolder(Path(source)).seeds()}
    if as_json:
        return print(json.dumps(runs or score(source), indent=2))
    columns = {name: flattened(metrics) for name, metrics in (runs or {"value": score(source)}).items()}
    table = Table("metric", *columns, *["mean", "spread"] * bool(runs))
    for name in next(iter(columns.values())):
        values = [column.get(name, math.nan) for column in columns.values()]
        cells = [*values, np.mean(values), np.std(values, ddof=len(values) > 1)] if runs else values
        table.add_row(name, *(f"{x:,.0f}" if isinstance(values[0], int) else f"{x:.3f}" for x in cells))
    Console(markup=False).print(table)


def run_sweep(
    source: str, changes: list[ConfigSource], policy: str | None, episodes: int, seed: int, as_json: bool
) -> None:
    """Print the metrics at each value of each of `FACTORS`, and draw them into sweep.png."""
    driver = Driver(source, changes, 1, policy, default=None)
    with contextlib.closing(env := driver.env):
        trials = list(swept_events(env.cfg, env.robot.has_free_root))
    results: dict[str, dict[float, Any]] = {}
    for name, value, change in track(trials, "Sweeping", console=Console(stderr=True), transient=True):
        scores = results.setdefault(name, {})[value] = _score(source, [*changes, change], policy, episodes, seed)
    rate = next(name for name in ("success_rate", "fall_rate", "termination_rate") if name in scores)
    metrics = [rate, "velocity_error" if "velocity_error" in scores else "return"]
    out = (driver.run.folder.path if driver.run else Path()) / "sweep.png"
    save_sweep(out, {FACTORS[name].label: own for name, own in results.items()}, metrics)
    if as_json:
        return print(json.dumps(results, indent=2))
    table = Table("factor", "value", *metrics, caption=f"Drawn in {out}")
    for name, value, _ in trials:
        table.add_row(name, f"{value:g}", *(f"{results[name][value][metric]:.3f}" for metric in metrics))
    Console(markup=False).print(table)


def _score(source: str, changes: list[ConfigSource], policy: str | None, episodes: int, seed: int) -> dict[str, Any]:
    if episodes < 1 or seed < 0:
        raise ValueError(f"--episodes must be at least 1 and --seed at least 0, got {episodes} and {seed}")
    driver = Driver(source, changes, episodes, policy, default=None)
    with contextlib.closing(driver.env):
        driver.reset(derived_seed(seed))
        steps = {"env_steps": driver.run.env_steps} if driver.run and not policy else {}
        return steps | evaluate(driver.env, driver.act, seed)


def run_play(
    source: str, changes: list[ConfigSource], policy: str | None, seconds: float, seed: int, out: Path | None
) -> None:
    """Film one env into play.mp4 and, if it has feet, draw gait.png."""
    with needs_extra("train"):
        import imageio_ffmpeg
    if not 0 < seconds < math.inf or seed < 0:
        raise ValueError(f"--seconds must be positive and --seed at least 0, got {seconds} and {seed}")
    console = Console(markup=False, highlight=False, soft_wrap=True)
    driver = Driver(source, changes, 1, policy, default=None, films=True)
    with contextlib.closing(env := driver.env), contextlib.ExitStack() as held:
        out = out or (driver.run.folder.path if driver.run else Path())
        out.mkdir(parents=True, exist_ok=True)
        driver.reset(derived_seed(seed))
        films = [x for x in env.sim.sensors.values() if isinstance(x, Camera) and not x.is_observed]
        camera, motion = films[0] if films else _own_camera(env), motion_of(env)
        ghost = held.enter_context(contextlib.closing(Ghost(motion, camera))) if motion and policy != "clip" else None

        def frame() -> np.ndarray:
            image = camera.capture()(0)
            return ghost.over(image) if ghost else image

        footfalls = Footfalls(env) if "feet" in env.histories else None
        stride = max(1, round(1 / (_FRAMES_PER_SECOND * env.control_dt)))
        size, rate = frame().shape[1::-1], 1 / (stride * env.control_dt)
        # Absolute, or ffmpeg would read a name such as "-x" or "tcp:x" as an option or an address.
        video: Any = imageio_ffmpeg.write_frames(str(out.absolute() / "play.mp4"), size, fps=rate, macro_block_size=2)
        video.send(None)
        for step in track(range(max(2, round(seconds / env.control_dt))), "Filming", console=console, transient=True):
            if step % stride == 0:
                video.send(frame())
            driver.step()
            if footfalls:
                footfalls.sample()
        video.close()
        console.print(f"Wrote {out / 'play.mp4'}")
        if footfalls:
            footfalls.save_diagram(out / "gait.png")
            console.print(f"Wrote {out / 'gait.png'}")


def _own_camera(env: TaskEnv) -> Any:
    """For a task without a "record" camera: one that has in view all that can move, and follows the robot's root."""
    model, mask = env.sim.mj_model, env.sim.mj_model.body_weldid[env.sim.mj_model.geom_bodyid] > 0
    places = env.sim.world.frames()[0][0, model.geom_bodyid[mask].tolist(), :3].numpy(force=True)
    reach = (np.linalg.norm(model.geom_pos[mask], axis=1) + model.geom_rbound[mask])[:, None]
    low, high = ((places - reach).min(0), (places + reach).max(0)) if mask.any() else (np.zeros(3), np.ones(3))
    target, mount = (low + high) / 2, {}
    if env.cfg.robot:
        target = target - env.robot.get_local_pose()[0, :3].numpy(force=True)
        mount = {"parent": env.robot.uid, "turns_with_parent": False}
    extrinsics = mount | {"eye": target + 1.5 * np.linalg.norm(high - low) * _VIEW, "target": target}
    looks = {"visualization_role": "record", "enable_shadows": True, "enable_antialiasing": True, "far": 1000}
    return env.sim.add_sensor(CameraCfg.from_dict(looks | {"extrinsics": extrinsics}))


def run_export(run: Path, changes: list[ConfigSource], out: Path | None) -> None:
    """Write policy.onnx, and its bundle beside it."""
    from embodichain.learn.bundle import describe, write_bundle
    from embodichain.learn.onnx_export import export_onnx

    with Policy(run, *changes, {"sim": {"device": "cpu"}}, num_envs=8) as policy:
        out = out or policy.folder.path / "policy.onnx"
        out.parent.mkdir(parents=True, exist_ok=True)
        description = describe(policy, out.name)
        print(f"Wrote {out}; its actions are within {export_onnx(policy, out, description):.1e} of torch's")
        write_bundle(policy, description, out.parent)
        print(f"Wrote {out.with_name('deploy.yaml')}, and the scene and a runner into {out.with_name('deploy')}")
