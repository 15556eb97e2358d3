"""Timing cameras beside MuJoCo Warp's renderer, on the same model, poses and views."""

import functools
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

import mujoco
import mujoco_warp
import numpy as np
import warp as wp
from rich.markup import escape
from rich.table import Table

from embodichain.bench import scenes
from embodichain.bench.report import console
from embodichain.bench.steps import Round, median_ratio, take_turns, timed
from embodichain.lab.sim import SimulationManagerCfg
from embodichain.lab.sim.sensors import CameraCfg, StereoCameraCfg
from embodichain.utils.graphs import on_torch_stream

_PEER_PIXELS = 16 * 64 * 64  # On the CPU its speed does not depend on the batch, and it is slow.
DEPTH_ALONE: dict[str, Any] = {"enable_color": False, "enable_mask": False}

Timer = Callable[[Callable[[], object]], float]


@dataclass
class Case:
    """One row of the table."""

    name: str
    shot: Callable[[SimulationManagerCfg], scenes.Shot]
    size: tuple[int, int] = (64, 64)
    num_envs: int = 256
    options: dict[str, bool] = field(default_factory=dict)
    eyes: int = 1


def cases(robots: tuple[Path, ...]) -> Iterator[Case]:
    """Each subject at two small sizes; then the rest, on the first robot if there is one."""
    subjects: dict[str, Any] = {"24 primitives": scenes.primitives}
    subjects |= {path.stem: functools.partial(scenes.robot, path) for path in robots}
    for name, shot in subjects.items():
        yield Case(name, shot)
        yield Case(name, shot, (128, 128))
    name, shot = list(subjects.items())[min(len(robots), 1)]
    yield Case(f"{name}, depth alone", shot, options=DEPTH_ALONE)
    yield Case(f"{name}, stereo", shot, options={"enable_disparity": True}, eyes=2)
    for path in robots:
        yield Case(f"{path.stem}, close up", functools.partial(scenes.robot, path, close_up=True), num_envs=64)
    yield Case("height field", scenes.height_field, num_envs=64)
    yield Case(name, shot, (640, 480), 1)
    yield Case(name, shot, (640, 480), 16)


def time_case(case: Case, seconds: float, device: str = "cpu") -> tuple[list[float], ...]:
    """Each round's frames/s: ours, then the peer's. A stereo pair is one frame."""
    shot = case.shot(SimulationManagerCfg(num_envs=case.num_envs, device=device))
    kind = StereoCameraCfg if case.eyes == 2 else CameraCfg
    with shot.sim as sim:
        camera = sim.add_sensor(kind.from_dict(shot.camera_fields(*case.size) | case.options))
        return side_by_side([reader(camera), warp_renderer(camera)], seconds)


def side_by_side(contenders: list[Round], seconds: float) -> tuple[list[float], ...]:
    """`take_turns`, after a round that is not counted."""
    take_turns(contenders, 0, rounds=1)
    return take_turns(contenders, seconds)


def reader(sensor: Any, timer: Timer = timed) -> Round:
    """A round that reads a sensor in every env, with the kinematics and the copy that this takes."""
    subject = sensor.sim.get_articulation("subject")

    def run() -> float:
        subject.set_qpos(subject.get_qpos())  # So that everything is computed again.
        return sensor.num_instances / timer(sensor.get_data)

    return run


def warp_renderer(camera: Any, timer: Timer = timed, least_envs: int = 1) -> Round:
    """A round in which MuJoCo Warp draws what a camera does. It raises if the two do not see the same."""
    sim, cfg, size = camera.sim, camera.cfg, (camera.cfg.width, camera.cfg.height)
    few = min(sim.num_envs, max(_PEER_PIXELS // (cfg.width * cfg.height), least_envs))
    worlds = few if sim.device.type == "cpu" else sim.num_envs
    is_stereo = isinstance(cfg, StereoCameraCfg)
    poses = camera.get_left_right_arena_pose() if is_stereo else [camera.get_arena_pose(to_matrix=True)]
    spec, (fx, fy, cx, cy) = sim.world.scene.full_spec(), cfg.get_intrinsics()
    lens = {"resolution": size, "sensor_size": size, "focal_length": (fx, fy)}
    lens["principal_length"] = cfg.width / 2 - cx, cfg.height / 2 - cy
    eyes = [spec.worldbody.add_camera(name=f"eye_{eye}", **lens).name for eye in range(len(poses))]
    spec.option.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONTACT
    spec.option.noslip_iterations = 0  # It would be refused, and nothing is stepped.
    model = spec.compile()
    model.vis.map.znear = cfg.near / model.stat.extent
    with on_torch_stream(sim.device), warnings.catch_warnings(action="ignore"):  # They are about physics.
        peer_model, data = mujoco_warp.put_model(model), mujoco_warp.make_data(model, nworld=worlds)
        for name in ("qpos", "mocap_pos", "mocap_quat") if model.nmocap else ("qpos",):
            own = wp.to_torch(getattr(data, name))
            own[:] = sim.world.backend.state(name)[:worlds].reshape(own.shape)
        for stage in (mujoco_warp.kinematics, mujoco_warp.com_pos, mujoco_warp.camlight):
            stage(peer_model, data)
        for name, pose in zip(eyes, poses, strict=True):
            wp.to_torch(data.cam_xpos)[:, model.camera(name).id] = pose[:worlds, :3, 3]
            wp.to_torch(data.cam_xmat)[:, model.camera(name).id] = pose[:worlds, :3, :3]
        outputs = {"render_rgb": cfg.enable_color, "render_depth": cfg.enable_depth, "render_seg": cfg.enable_mask}
        context = mujoco_warp.create_render_context(model, worlds, size, cam_active=eyes, render_skybox=True, **outputs)

    def render() -> None:
        with on_torch_stream(sim.device):
            mujoco_warp.refit_bvh(peer_model, data, context)
            mujoco_warp.render(peer_model, data, context)

    render()
    ours = camera.get_data()["depth"][:worlds].flatten(1).numpy(force=True)
    check_same(ours, context.depth_data.numpy()[:, : ours.shape[1]], "MuJoCo Warp")
    return lambda: worlds / timer(render)


def check_same(ours: np.ndarray, theirs: np.ndarray, peer: str) -> None:
    """Raise unless a peer found our distances."""
    if ours.any() and (share := np.isclose(ours, theirs, rtol=0.01)[ours > 0].mean()) < 0.9:
        raise RuntimeError(f"{peer} agrees with only {share:.0%} of our depths, so the times would not compare")


def report_cameras(robots: tuple[Path, ...], seconds: float, device: str = "cpu") -> None:
    """Print the frames/s of each camera case."""
    table = Table("colour, depth and mask", "size", "envs", "frames/s", "MuJoCo Warp", "ratio")
    for case in cases(robots):
        with console.status(f"Timing {escape(case.name)}"):
            ours, peer = time_case(case, seconds, device)
        ratio = median_ratio(ours, peer)
        rates = f"{median(ours):,.0f}", f"{median(peer):,.1f}", f"{ratio:.1f}x"
        table.add_row(case.name, "{}x{}".format(*case.size), str(case.num_envs), *rates)
    console.print(table)
