"""The ring buffers in which MuJoCo keeps the delayed samples of actuators and sensors. They hold absolute times."""

from collections.abc import Iterable
from typing import NamedTuple

import mujoco
import numpy as np

from embodichain.lab.sim.physics.backend import Backend
from embodichain.lab.sim.scene import Scene
from embodichain.utils.tensors import Index, put, upload


class Buffer(NamedTuple):
    """One element's columns of the state's "history", and which of them are times."""

    columns: slice
    is_time: np.ndarray


def delay_buffers(model: mujoco.MjModel) -> dict[tuple[str, str], Buffer]:
    """By the element's kind, "actuator" or "sensor", and its name."""
    buffers = {}
    for kind, widths in (("actuator", model.actuator_ctrlnum), ("sensor", model.sensor_dim)):
        samples, starts = getattr(model, f"{kind}_history")[:, 0], getattr(model, f"{kind}_historyadr")
        for index in np.flatnonzero(samples):
            # A sensor's last tick, a cursor, the samples' times, and their values.
            is_time = np.repeat(
                [kind == "sensor", False, True, False], [1, 1, *samples[index] * np.r_[1, widths[index]]]
            )
            columns = slice(int(starts[index]), int(starts[index]) + len(is_time))
            buffers[kind, getattr(model, kind)(index).name] = Buffer(columns, is_time)
    return buffers


def restart_buffers(scene: Scene, backend: Backend, buffers: Iterable[Buffer], envs: Index) -> None:
    """Fill buffers as at a reset, but at each env's present time."""
    history = backend.state("history")
    for columns, is_time in buffers:
        start, shift = (upload(x, history.device, history.dtype) for x in (scene.start.history[columns], is_time))
        put(history, envs, columns, start + shift * backend.state("time")[envs, None])
