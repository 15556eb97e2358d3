"""Reading retargeted motion clips: CSV rows of a root pose and joints, and mjlab's NPZ."""

import csv
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation, Slerp

_ROOT_COLUMNS = 7
_SUFFIXES = ".csv", ".npz"
_LONGEST = 3600.0  # Seconds.


class Clip(NamedTuple):
    """N frames. `root` (N, 7) has arena-frame poses with xyzw quaternions, and `qpos` (N, J) the robot's joints."""

    root: np.ndarray
    qpos: np.ndarray
    fps: float

    def resampled(self, period: float) -> "Clip":
        """With a frame every `period` seconds."""
        times = np.arange(len(self.root)) / self.fps
        if not 2 * period <= times[-1] <= _LONGEST:
            raise ValueError(f"it lasts {times[-1]:g} s at {self.fps:g} frames/s; a clip takes two steps to an hour")
        wanted = (np.arange(int(times[-1] / period + 1e-6) + 1) * period).clip(max=times[-1])
        straight = np.column_stack([np.interp(wanted, times, x) for x in np.c_[self.root[:, :3], self.qpos].T])
        quats = Slerp(times, Rotation.from_quat(self.root[:, 3:]))(wanted).as_quat()
        return Clip(np.c_[straight[:, :3], quats], straight[:, 3:], 1 / period)


def clip_files(fpath: str) -> list[Path]:
    """One file, or the clips in and below a folder. Of a CSV and an NPZ with one name, the NPZ counts."""
    if not (path := Path(fpath).expanduser()).exists():
        raise ValueError(f"there is no clip at {path}")
    if not path.is_dir():
        return [path]
    files = [x for x in sorted(path.rglob("[!.]*")) if x.suffix.lower() in _SUFFIXES]
    if not files:
        raise ValueError(f"{path} has no CSV or NPZ file")
    return list({file.with_suffix(""): file for file in files}.values())


def read_clip(path: Path, joint_names: Sequence[str], csv_fps: float | None) -> Clip:
    """A file's joints are matched by name if it has names, and otherwise must be `joint_names` in their order."""
    if path.suffix.lower() not in _SUFFIXES:
        raise ValueError("a clip is a .csv or an .npz file")
    rows, names, fps = _read_npz(path) if path.suffix.lower() == ".npz" else _read_csv(path, csv_fps)
    if not 0 < fps < np.inf:
        raise ValueError(f"its frame rate must be positive, got {fps}")
    root, qpos = np.split(rows, [_ROOT_COLUMNS], 1)
    if names is None and qpos.shape[1] != len(joint_names):
        raise ValueError(f"it has {qpos.shape[1]} joints after the root's pose, and the robot has {len(joint_names)}")
    if names is not None:
        if len(names) != qpos.shape[1]:
            raise ValueError(f"it names {len(names)} joints, and has values for {qpos.shape[1]}")
        if missing := [name for name in joint_names if name not in names]:
            raise ValueError(f"it lacks the robot's joints {missing}")
        qpos = qpos[:, [names.index(name) for name in joint_names]]
    if len(broken := np.flatnonzero(~np.isfinite(np.c_[root, qpos]).all(1))):
        raise ValueError(f"{len(broken)} of its frames have NaN or inf, the first being frame {broken[0]}")
    lengths = np.linalg.norm(root[:, 3:], axis=1)
    if len(broken := np.flatnonzero(abs(lengths - 1) > 0.01)):
        raise ValueError(f"the root's quaternion is not of unit length in frame {broken[0]}: {lengths[broken[0]]:.3g}")
    return Clip(root, qpos, fps)


def _read_csv(path: Path, fps: float | None) -> tuple[np.ndarray, list[str] | None, float]:
    text = path.read_text("utf-8-sig")
    delimiter = next((x for x in ";\t" if text.count(x) > text.count(",") / 2), ",")
    lines = csv.reader(text.splitlines(), delimiter=delimiter, skipinitialspace=True)
    cells = [[cell.strip() for cell in line] for line in lines if "".join(line).strip()]
    header = cells.pop(0) if cells and not any(map(_is_number, cells[0])) else None
    if len(cells) < 2 or len(cells[0]) <= _ROOT_COLUMNS:
        raise ValueError("it needs two rows or more, each of x, y, z, qx, qy, qz, qw and the joints")
    if uneven := [index for index, line in enumerate(cells) if len(line) != len(header or cells[0])]:
        raise ValueError(f"frame {uneven[0]} has {len(cells[uneven[0]])} columns, not {len(header or cells[0])}")
    try:
        rows = np.array([[cell or "nan" for cell in line] for line in cells], float)
    except ValueError:
        frame, word = next((i, x) for i, line in enumerate(cells) for x in line if x and not _is_number(x))
        raise ValueError(f"frame {frame} has {word!r}, which is no number") from None
    if header and header[0].lower() in ("t", "time"):
        periods, header, rows = np.diff(rows[:, 0]), header[1:], rows[:, 1:]
        if not (abs(periods - periods.mean()) < 0.25 * periods.mean()).all():
            raise ValueError("its times must rise in even steps")
        fps = 1 / periods.mean()
    if fps is None:
        raise ValueError("its frame rate is unknown: set csv_fps, or give it a header and a first column 'time'")
    if header and header[3].lower().endswith("w"):
        rows[:, 3:_ROOT_COLUMNS] = np.roll(rows[:, 3:_ROOT_COLUMNS], -1, 1)
    return rows, header and header[_ROOT_COLUMNS:], fps


def _read_npz(path: Path) -> tuple[np.ndarray, list[str] | None, float]:
    if not zipfile.is_zipfile(path):
        raise ValueError("it is no NPZ file, or is cut short")
    with np.load(path) as file:
        if "fps" not in file:
            raise ValueError("its frame rate is unknown: it has no array 'fps'")
        if missing := [key for key in ("joint_pos", "body_pos_w", "body_quat_w") if key not in file]:
            raise ValueError(f"it lacks the arrays {missing} of mjlab's layout")
        if file["body_pos_w"].ndim != 3 or file["body_quat_w"].ndim != 3:
            raise ValueError("body_pos_w and body_quat_w must have a row for each frame and body, the root first")
        rows = np.c_[file["body_pos_w"][:, 0], np.roll(file["body_quat_w"][:, 0], -1, 1), file["joint_pos"]]
        names = file["joint_names"].astype(str).tolist() if "joint_names" in file else None
        return rows.astype(float), names, float(file["fps"].item())


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True
