"""Showing recorded episodes to other cameras, under other textures and lights."""

import contextlib
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from embodichain.data.episode_file import NO_SEED, dataset_key, dataset_name, is_transition
from embodichain.data.reader import Recording
from embodichain.data.recorder import as_row, readings_of
from embodichain.data.writer import EpisodeWriter
from embodichain.lab.gym import TaskCfg, TaskEnv
from embodichain.lab.gym.task_files import from_resolved
from embodichain.lab.sim import Articulation, RigidObject
from embodichain.lab.sim.sensors import Camera, CameraCfg
from embodichain.utils.config_files import ConfigSource, anchored, overlay


def replay(
    recording: Recording,
    out: Path | str,
    *changes: ConfigSource,
    num_envs: int = 16,
    seed: int | None = None,
    on_progress: Callable[[int], object] | None = None,
) -> None:
    """Write a copy of a recording in which the cameras of its config, with `changes` laid over it, draw anew.

    No physics runs: each step's poses are put back. The reset events run for each episode, from its own seed, or from
    `seed` plus its index. So randomized looks are either as they were, or drawn anew.
    """
    cfg = from_resolved(anchored(recording.config, Path()))
    old_cameras = {sensor.uid for sensor in cfg.sensor if isinstance(sensor, CameraCfg)}
    for change in (*changes, {"sim": {"num_envs": min(num_envs, len(recording))}}):
        cfg = overlay(cfg, change)
    kept = [name for name in recording.names if not _is_of(name, old_cameras)]
    with contextlib.closing(TaskEnv(_without_time(cfg), "disabled")) as task:
        cameras = [x for x in task.sim.sensors.values() if isinstance(x, Camera) and x.is_observed]
        if not cameras:
            raise ValueError('the task has no camera to draw with: add one, or give one visualization_role="sensor"')
        task.reset(seed=0)
        with contextlib.closing(EpisodeWriter(task, out, 2**28, 1.0)) as writer:
            playing: dict[int, tuple[dict[str, np.ndarray], int]] = {}  # Each env's episode, and its next row.
            row = {name: own[:1].repeat(task.num_envs, 0) for name, own in recording.datasets(0, kept).items()}
            while playing or writer.started < len(recording):
                seeds: list[int | None] = [None] * task.num_envs
                for env in [x for x in range(task.num_envs) if x not in playing][: len(recording) - writer.started]:
                    index, own = writer.started, recording.entries[writer.started].seed
                    seeds[env] = index + (seed or 0) if own is None or seed is not None else own
                    playing[env] = recording.datasets(index, kept), 0
                    writer.start(env, NO_SEED if own is None else own)
                if (is_new := np.not_equal(seeds, None)).any():  # type: ignore[call-overload]
                    task.reset(seed=seeds, options={"reset_mask": is_new})
                ended = np.zeros(task.num_envs, bool)
                for env, (episode, step) in playing.items():
                    for name, values in episode.items():
                        row[name][env] = (values[step - 1] if step else 0) if is_transition(name) else values[step]
                    ended[env] = step == len(episode["reward"])
                playing = {env: (episode, step + 1) for env, (episode, step) in playing.items() if not ended[env]}
                _pose(task, {name: torch.from_numpy(values).to(task.device) for name, values in row.items()})
                if failures := writer.add(row | as_row(readings_of(cameras)), ended):
                    raise failures[0]
                if on_progress:
                    on_progress(writer.saved)


def _is_of(name: str, cameras: set[str | None]) -> bool:
    kind, *rest = dataset_key(name)
    return kind in ("sensor", "pose", "intrinsics") and rest[0] in cameras


def _without_time(cfg: TaskCfg) -> TaskCfg:
    """Refuse what a camera could only show as time passes."""
    for camera in (sensor for sensor in cfg.sensor if isinstance(sensor, CameraCfg) and sensor.is_observed):
        for name, off in (("period", 0), ("latency", 0), ("enable_flow", "false")):
            if getattr(camera, name):
                raise ValueError(f"a replay draws each step by itself: set sensor.{camera.uid}.{name}={off}")
    return cfg


def _pose(task: TaskEnv, row: Mapping[str, Tensor]) -> None:
    """Put the recorded assets in their recorded shapes and places."""
    world = task.sim.world
    for uid, asset in task.sim.assets.items():
        own = {kind: row.get(dataset_name(kind, uid)) for kind in ("pose", "qpos", "variant", "scale")}
        if isinstance(asset, RigidObject) and own["variant"] is not None and own["scale"] is not None:
            if not torch.equal(own["variant"], asset.variant_ids):
                asset.set_variant(own["variant"])
            if not torch.equal(own["scale"], asset.get_scale()):
                asset.set_scale(own["scale"])
        if isinstance(asset, Articulation) and own["qpos"] is not None:
            if own["qpos"].shape[1] != len(asset.joint_names):
                raise ValueError(f"{uid!r} has {len(asset.joint_names)} joints, and had {own['qpos'].shape[1]}")
            asset.set_qpos(own["qpos"])
        is_on_joints = (
            world.model.body_jntnum[body := asset.body_ids[asset.root_name]] and body not in world.scene.free_joints
        )
        if own["pose"] is not None and not is_on_joints and not torch.equal(own["pose"], asset.live.pose):
            asset.set_local_pose(own["pose"])
    if (qpos := row.get("scene_qpos")) is not None and qpos.shape[1] == world.model.nq:  # It has the ball joints too.
        world.write("qpos", slice(None), slice(None), qpos.to(world.backend.state("qpos")))
