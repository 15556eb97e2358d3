"""Timing other people's scenes through their own cameras, on one thread, beside MuJoCo Warp and beside Embree.

The times are CPU seconds, and the two sides take turns, so the ratios hold on a busy machine.
"""

import importlib.util
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, product
from statistics import geometric_mean, median
from typing import Any

import mujoco
import numpy as np
from rich.table import Table

from embodichain.bench.cameras import DEPTH_ALONE, check_same, reader, side_by_side, warp_renderer
from embodichain.bench.report import INSTALL, console
from embodichain.bench.scenes import HELD_OUT, TUNED_ON, PublicScene
from embodichain.bench.steps import Round, cpu_timed, median_ratio
from embodichain.lab.sim import SimulationManager, SimulationManagerCfg
from embodichain.lab.sim.render.geometry import visible_geoms
from embodichain.lab.sim.sensors import CameraCfg, LidarCfg, OffsetCfg

SIZES = 64, 128, 224
_ENVS = 64
_PEER_ENVS = 4  # At least. A peer's speed does not depend on the batch, and Embree needs a hierarchy for each env.

Timing = tuple[str, str, tuple[list[float], ...]]
"""A camera's name, the job, and each round's frames/s: ours, then the peer's."""


class Embree:
    """Embree's scenes of a few envs' meshes. Building them is not timed, though each step would need it."""

    def __init__(self, sim: SimulationManager) -> None:
        import open3d

        model, data, self._tensor = sim.mj_model, mujoco.MjData(sim.mj_model), open3d.core.Tensor
        self._scenes = [open3d.t.geometry.RaycastingScene(nthreads=1) for _ in range(_PEER_ENVS)]
        for env, scene in enumerate(self._scenes):
            for name in ("qpos", "mocap_pos", "mocap_quat"):
                getattr(data, name).flat = sim.world.backend.state(name)[env].numpy()
            mujoco.mj_kinematics(model, data)
            for geom in visible_geoms(model):
                mesh = model.mesh(model.geom_dataid[geom])
                points = model.mesh_vert[mesh.vertadr[0] :][: mesh.vertnum[0]]
                points = points @ data.geom_xmat[geom].reshape(3, 3).T + data.geom_xpos[geom]
                faces = model.mesh_face[mesh.faceadr[0] :][: mesh.facenum[0]]
                scene.add_triangles(self._tensor(points.astype(np.float32)), self._tensor(faces.astype(np.uint32)))

    def caster(self, sensor: Any, directions: np.ndarray, near: float, key: str) -> Round:
        """A round that casts the rays (N, 3) of a sensor's frame. It raises unless they find the sensor's `key`."""
        poses = sensor.get_arena_pose(to_matrix=True)[:_PEER_ENVS].numpy()
        aims = directions @ poses[:, :3, :3].mT
        rays = [self._tensor(x) for x in np.dstack([poses[:, None, :3, 3] + near * aims, aims]).astype(np.float32)]

        def cast() -> list[Any]:
            return [scene.cast_rays(own, nthreads=1)["t_hit"] for scene, own in zip(self._scenes, rays, strict=True)]

        ours = sensor.get_data()[key][:_PEER_ENVS].flatten(1).numpy()
        check_same(ours, np.stack([hits.numpy() for hits in cast()]) + near, "Embree")
        return lambda: _PEER_ENVS / cpu_timed(cast)


def against_warp(scene: PublicScene, seconds: float) -> Iterator[Timing]:
    """Colour, depth and mask through each camera. The jobs are "colour 64" and so on."""
    with scene.load(SimulationManagerCfg(num_envs=_ENVS, num_threads=1)) as sim:
        for name, size in product(scene.cameras, SIZES):
            camera = sim.add_sensor(CameraCfg(from_file=f"subject/{name}", width=size, height=size))
            yield name, f"colour {size}", _compared(camera, warp_renderer(camera, cpu_timed, _PEER_ENVS), seconds)


def against_embree(scene: PublicScene, seconds: float) -> Iterator[Timing]:
    """The scene's meshes alone, as Embree has no solids. The jobs are "depth 64" and so on, and "lidar"."""
    with scene.load(SimulationManagerCfg(num_envs=_ENVS, num_threads=1), meshes_alone=True) as sim:
        embree = Embree(sim)
        for name, size in product(scene.cameras, SIZES):
            camera = sim.add_sensor(CameraCfg(from_file=f"subject/{name}", width=size, height=size, **DEPTH_ALONE))
            peer = embree.caster(camera, _pixel_rays(camera.cfg), camera.cfg.near, "depth")
            yield name, f"depth {size}", _compared(camera, peer, seconds)
        lidar = sim.add_sensor(_lidar_in(sim))
        peer = embree.caster(lidar, lidar.cfg.rays()[1], 0.0, "distance")
        yield scene.cameras[0], "lidar", _compared(lidar, peer, seconds)


def _compared(sensor: Any, peer: Round, seconds: float) -> tuple[list[float], ...]:
    rates = side_by_side([reader(sensor, cpu_timed), peer], seconds)
    sensor.destroy()
    return rates


def _pixel_rays(cfg: CameraCfg) -> np.ndarray:
    (fx, fy, cx, cy), (rows, columns) = cfg.get_intrinsics(), np.indices((cfg.height, cfg.width)).reshape(2, -1) + 0.5
    return np.c_[(columns - cx) / fx, (cy - rows) / fy, -np.ones_like(rows)]


def _lidar_in(sim: SimulationManager) -> LidarCfg:
    """32 x 360 beams, from beside and above the bodies, close enough that they fill much of the scan."""
    places = sim.world.frames()[0][:_PEER_ENVS, 1 : sim.mj_model.nbody, :3].flatten(0, 1)
    middle, spread = places.median(0).values, float(places.std(0).norm())
    position = middle + spread * middle.new_tensor([0.3, -0.6, 0.4])
    return LidarCfg(channels=32, vertical_fov=(-60, 15), offset=OffsetCfg(pos=tuple(position.tolist())))


def report_public_views(seconds: float, scenes: tuple[PublicScene, ...] = TUNED_ON + HELD_OUT) -> None:
    """Print how many times as fast as each peer we draw each view, with the means and the worst."""
    if importlib.util.find_spec("envpool_assets_mujoco_large") is None:
        console.print(f"EnvPool, whose packages have the scenes, {INSTALL}")
        return
    if not (with_embree := importlib.util.find_spec("open3d") is not None):
        console.print(f"Open3D {INSTALL}")
    ratios: dict[str, dict[str, float]] = defaultdict(dict)
    rates = {}
    for scene in scenes:
        with console.status(f"Timing {scene.name}"):
            peers = [against_warp, against_embree][: 1 + (with_embree and scene.has_meshes)]
            for camera, job, (ours, peer) in chain(*(against(scene, seconds) for against in peers)):
                view = f"{scene.name}, {camera}" + "*" * (scene in HELD_OUT)
                ratios[job][view], rates[job, view] = median_ratio(ours, peer), median(ours)
    console.print("One thread each, by CPU time. A * marks a scene that the renderer was not tuned on.")
    tables = {"colour, depth and mask, against MuJoCo Warp": [f"colour {size}" for size in SIZES]}
    if "lidar" in ratios:
        tables["depth of the meshes, against Embree"] = [*(f"depth {size}" for size in SIZES), "lidar"]
    for title, jobs in tables.items():
        table = Table(title, f"frames/s at {SIZES[1]}", *(job.split()[-1] for job in jobs))
        for view in ratios[jobs[0]]:
            cells = (f"{ratios[job][view]:.1f}x" if view in ratios[job] else "" for job in jobs)
            table.add_row(view, f"{rates[jobs[1], view]:,.0f}", *cells)
        table.add_section()
        for name, summary in {"geometric mean": geometric_mean, "worst": min}.items():
            table.add_row(name, "", *(f"{summary(ratios[job].values()):.1f}x" for job in jobs))  # type: ignore[operator]
        console.print(table)
