"""LeRobot's dataset format v3.0, and the env that its policies act in. Neither needs the package `lerobot`."""

import functools
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from embodichain.data.episode_file import dataset_key
from embodichain.data.reader import Recording
from embodichain.lab.gym.adapters import SingleEnv
from embodichain.lab.gym.task_env import TaskEnv
from embodichain.lab.gym.task_files import load_task
from embodichain.lab.sim import Articulation
from embodichain.lab.sim.sensors import Camera
from embodichain.utils.config_files import ConfigSource
from embodichain.utils.extras import needs_extra

with needs_extra("record"):
    import av
    import pyarrow as pa
    from pyarrow import parquet

_DATA_PATH = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
_VIDEO_PATH = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
_FILES_PER_CHUNK = 1000
_SECONDS_PER_FILE = 400  # LeRobot finds a frame by its time in float32, within 0.1 ms.
_STEPS_AT_A_TIME = 64
_X264 = {"g": "2", "crf": "16", "preset": "veryfast"}  # Training reads frames at random, so every other is a key frame.
_QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}
_SAMPLED_PIXELS = 256  # For each run of an episode's frames.


def write_lerobot(recording: Recording, out: Path | str, on_progress: Callable[[int], object] | None = None) -> None:
    """Write a recording as a dataset in the folder `out`. It is whole once it has `meta/info.json`."""
    out, fps = Path(out).expanduser(), Fraction(1 / recording.control_dt).limit_denominator(1000)
    check_is_free(out)
    sources, sentence = _Sources(recording), recording.instruction or recording.config.get("task") or ""
    features = sources.features(fps)
    episodes: list[dict[str, Any]] = []
    values: dict[str, list[np.ndarray]] = {name: [] for name in features}
    for number, indices in enumerate(_files_of(recording)):
        place = dict(zip(("chunk_index", "file_index"), divmod(number, _FILES_PER_CHUNK), strict=True))
        with ExitStack() as stack:
            films = {
                key: stack.enter_context(_film(out / _VIDEO_PATH.format(video_key=key, **place), features[key], fps))
                for key in sources.images
            }
            file_start, tables = episodes[-1]["dataset_to_index"] if episodes else 0, []
            for index in indices:
                first, steps = episodes[-1]["dataset_to_index"] if episodes else 0, recording.entries[index].steps
                own = sources.columns(index, first, fps)
                tables.append(pa.table({name: _column(rows) for name, rows in own.items()}))
                own |= {key: sources.encode(index, key, film) for key, film in films.items()}
                span = {"from_timestamp": first - file_start, "to_timestamp": first - file_start + steps}
                in_film = place | {name: float(frames / fps) for name, frames in span.items()}
                episodes.append(
                    {"episode_index": index, "tasks": [sentence], "length": steps}
                    | {"dataset_from_index": first, "dataset_to_index": first + steps}
                    | {f"data/{name}": x for name, x in place.items()}
                    | {f"videos/{key}/{name}": x for key in films for name, x in in_film.items()}
                    | {f"stats/{key}/{name}": x for key in own for name, x in _stats(own[key], steps).items()}
                    | {"meta/episodes/chunk_index": 0, "meta/episodes/file_index": 0}
                )
                for name, rows in own.items():
                    values[name].append(rows)
                if on_progress:
                    on_progress(index + 1)
        parquet.write_table(pa.concat_tables(tables), _made(out / _DATA_PATH.format(**place)))
    frames = episodes[-1]["dataset_to_index"]
    parquet.write_table(pa.Table.from_pylist(episodes), _made(out / "meta/episodes/chunk-000/file-000.parquet"))
    parquet.write_table(_task_table(sentence), out / "meta/tasks.parquet")
    stats = {name: _stats(np.concatenate(own), frames) for name, own in values.items()}
    (out / "meta/stats.json").write_text(json.dumps(stats, indent=4))
    info = {
        "codebase_version": "v3.0",
        "robot_type": Path(str((recording.config.get("robot") or {}).get("fpath", ""))).stem or None,
        "total_episodes": len(episodes),
        "total_frames": frames,
        "total_tasks": 1,
        "chunks_size": _FILES_PER_CHUNK,
        "data_files_size_in_mb": 100,
        "video_files_size_in_mb": 200,
        "fps": _number(fps),
        "splits": {"train": f"0:{len(episodes)}"},
        "data_path": _DATA_PATH,
        "video_path": _VIDEO_PATH if sources.images else None,
        "features": features,
    }
    (out / "meta/info.json").write_text(json.dumps(info, indent=4))


def check_is_free(out: Path) -> None:
    """Raise if a folder holds a dataset, or part of one."""
    if taken := [name for name in ("meta", "data", "videos") if (out.expanduser() / name).exists()]:
        raise FileExistsError(f"{out} already holds {', '.join(taken)}: choose another folder")


def make_env(
    n_envs: int = 1,
    use_async_envs: bool = False,
    cfg: Any = None,
    task: str = "EmbodiChain/PickPlace-v0",
    config: ConfigSource | None = None,
) -> gym.vector.VectorEnv[Any, Any, Any]:
    """LeRobot's entry point for envs. They observe what a dataset of `task`, an id or a file, has.

    `cfg` is LeRobot's own config, whose `task` is used if it has one. `config` is laid over the task.
    """
    makers = [functools.partial(_LeRobotEnv, getattr(cfg, "task", None) or task, config or {})] * n_envs
    if use_async_envs:
        return gym.vector.AsyncVectorEnv(makers, context="spawn", autoreset_mode=gym.vector.AutoresetMode.SAME_STEP)
    return gym.vector.SyncVectorEnv(makers, autoreset_mode=gym.vector.AutoresetMode.SAME_STEP)


class _LeRobotEnv(gym.Wrapper[Any, Any, Any, Any]):
    """One plain env, since LeRobot films only Gymnasium's own vector envs."""

    def __init__(self, task: str, config: ConfigSource) -> None:
        cfg = load_task(task, config, {"sim": {"num_envs": 1}})
        self._task = TaskEnv(cfg, "disabled", "rgb_array" if cfg.has_film else None)
        super().__init__(SingleEnv(self._task))
        self.task, self.task_description = cfg.task or "", cfg.instruction or cfg.task or ""
        self._max_episode_steps = cfg.max_episode_steps
        example = self._observed()
        spaces: Any = {"agent_pos": gym.spaces.Box(-np.inf, np.inf, example["agent_pos"].shape)}
        if images := example.get("pixels"):
            spaces["pixels"] = gym.spaces.Dict({x: gym.spaces.Box(0, 255, images[x].shape, np.uint8) for x in images})
        self.observation_space = gym.spaces.Dict(spaces)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self.env.reset(seed=seed, options=options)
        return self._observed(), {"is_success": False}

    def step(self, action: Any) -> Any:
        _, reward, terminated, truncated, info = self.env.step(action)
        return self._observed(), reward, terminated, truncated, {"is_success": bool(info["metrics"].get("success"))}

    def _observed(self) -> dict[str, Any]:
        sim = self._task.sim
        joints = [x.get_qpos()[0].numpy(force=True) for x in sim.assets.values() if isinstance(x, Articulation)]
        pixels = {
            name: _even_rgb(image[0].numpy(force=True))
            for uid, camera in sim.sensors.items()
            if isinstance(camera, Camera) and camera.is_observed
            for key, image in camera.get_data().items()
            if (name := _image_name(uid, key))
        }
        return {"agent_pos": np.concatenate([np.zeros(0, np.float32), *joints])} | (
            {"pixels": pixels} if pixels else {}
        )


class _Sources:
    """Which of a recording's datasets become which of LeRobot's features."""

    def __init__(self, recording: Recording) -> None:
        self._recording, keys = recording, {name: dataset_key(name) for name in recording.names}
        cameras = {key[1] for key in keys.values() if key[0] == "intrinsics"}
        self.images = {
            f"observation.images.{image}": name
            for name, key in keys.items()
            if key[0] == "sensor" and key[1] in cameras and (image := _image_name(key[1], key[-1]))
        }
        order = {uid: index for index, uid in enumerate(recording.joint_names)}
        joints = sorted(
            (name for name, key in keys.items() if key[0] == "qpos"), key=lambda x: order.get(keys[x][1], 0)
        )
        observed = set(recording.config.get("observed_sensors", [])) - cameras
        self._vectors = {"action": ["action"], "observation.state": joints}
        self._vectors |= {
            f"observation.{'.'.join(key[1:])}": [x]
            for x, key in keys.items()
            if key[0] == "sensor" and key[1] in observed
        }
        self._vectors |= {f"observation.{'.'.join(key)}": [x] for x, key in keys.items() if key[0] == "command"}
        self._vectors = {feature: names for feature, names in self._vectors.items() if names and names[0] in keys}

    def columns(self, index: int, first: int, fps: Fraction) -> dict[str, np.ndarray]:
        """An episode's features (T, D), but for its images. `first` counts the frames before it."""
        steps, ends = self._recording.entries[index].steps, ["reward", "terminated", "truncated"]
        ends += ["metrics/success"] * ("metrics/success" in self._recording.names)
        data = self._recording.datasets(index, [*ends, *(name for names in self._vectors.values() for name in names)])
        frames, columns = np.arange(steps), {}
        for feature, names in self._vectors.items():
            columns[feature] = np.concatenate([data[name][:steps].reshape(steps, -1) for name in names], 1, dtype="f")
        flat = {"next.reward": data["reward"], "next.done": data["terminated"] | data["truncated"]}
        flat |= {"next.success": data["metrics/success"] != 0} if "metrics/success" in data else {}
        flat |= {"timestamp": (frames / float(fps)).astype("f"), "frame_index": frames}
        flat |= {"episode_index": np.full(steps, index), "index": first + frames, "task_index": 0 * frames}
        return columns | {name: values[:, None] for name, values in flat.items()}

    def features(self, fps: Fraction) -> dict[str, dict[str, Any]]:
        """The entry of `info.json`."""
        columns = self.columns(0, 0, fps)
        features: dict[str, dict[str, Any]] = {
            name: {"dtype": x.dtype.name, "shape": x.shape[1:], "names": None} for name, x in columns.items()
        }
        if names := [f"{uid}.{joint}" for uid, joints in self._recording.joint_names.items() for joint in joints]:
            features["observation.state"]["names"] = names
        for key, name in self.images.items():
            height, width, _ = shape = _even_rgb(self._recording.datasets(0, [name], range(0))[name][0]).shape
            info = {"height": height, "width": width, "codec": "h264", "pix_fmt": "yuv420p", "fps": _number(fps)}
            info = {f"video.{x}": value for x, value in (info | {"channels": 3, "is_depth_map": False}).items()}
            features[key] = {"dtype": "video", "shape": shape, "names": ["height", "width", "channels"]}
            features[key]["info"] = info | {"has_audio": False}
        return features

    def encode(self, index: int, key: str, add_frame: Callable[[np.ndarray], None]) -> np.ndarray:
        """Add an episode's images to a film. Returns some of their pixels (N, 3, 1, 1), from 0 to 1."""
        steps, name, samples = range(self._recording.entries[index].steps), self.images[key], []
        for first in steps[::_STEPS_AT_A_TIME]:
            images = self._recording.datasets(index, [name], steps[first : first + _STEPS_AT_A_TIME])[name][:-1]
            for image in images:
                add_frame(_even_rgb(image))
            pixels = images.reshape(-1, images.shape[-1])
            samples.append(pixels[np.random.default_rng(index).integers(len(pixels), size=_SAMPLED_PIXELS), :3])
        return np.concatenate(samples, dtype="f")[..., None, None] / 255


def _image_name(uid: str, key: str) -> str | None:
    return {"color": uid, "color_right": f"{uid}_right"}.get(key)


def _even_rgb(image: np.ndarray) -> np.ndarray:
    """A video's sides are even, so an odd one repeats its last row or column."""
    return np.pad(image[..., :3], [(0, image.shape[0] % 2), (0, image.shape[1] % 2), (0, 0)], "edge")


def _files_of(recording: Recording) -> list[list[int]]:
    """The episodes that go into each file."""
    starts = np.cumsum([0, *(entry.steps for entry in recording.entries[:-1])]) * recording.control_dt
    return [
        x.tolist() for x in np.split(np.arange(len(starts)), np.flatnonzero(np.diff(starts // _SECONDS_PER_FILE)) + 1)
    ]


@contextmanager
def _film(path: Path, feature: Mapping[str, Any], fps: Fraction) -> Iterator[Callable[[np.ndarray], None]]:
    with _made(path).open("wb") as stream, av.open(stream, "w", "mp4") as file:
        height, width, _ = feature["shape"]
        video: Any = file.add_stream("libx264", fps, _X264, width=width, height=height, pix_fmt="yuv420p")
        yield lambda image: file.mux(video.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
        file.mux(video.encode())


def _column(rows: np.ndarray) -> Any:
    return rows[:, 0] if rows.shape[1] == 1 else pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])


def _stats(rows: np.ndarray, frames: int) -> dict[str, list[Any]]:
    rows = rows.astype(float)
    stats = {"min": rows.min(0), "max": rows.max(0), "mean": rows.mean(0), "std": rows.std(0)}
    stats |= dict(zip(_QUANTILES, np.quantile(rows, list(_QUANTILES.values()), 0), strict=True))
    return {name: values.tolist() for name, values in stats.items()} | {"count": [frames]}


def _task_table(sentence: str) -> Any:
    """LeRobot reads it with pandas, and expects the sentences as its index."""
    kinds = {"task_index": ("int64", "int64"), "task": ("unicode", "object")}
    columns = [
        {"name": x, "field_name": x, "pandas_type": a, "numpy_type": b, "metadata": None} for x, (a, b) in kinds.items()
    ]
    pandas = json.dumps({"index_columns": ["task"], "column_indexes": [], "columns": columns})
    return pa.table({"task_index": [0], "task": [sentence]}, metadata={"pandas": pandas})


def _number(fps: Fraction) -> float:
    return int(fps) if fps.denominator == 1 else float(fps)


def _made(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path
