"""The viewer's pictures of what cameras, tactile pads and point clouds sense."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from embodichain.lab.sim import SimulationManager
from embodichain.lab.sim.sensors import Camera, PointCloud, Tactile
from embodichain.viz.camera_sheet import false_colour, value_range

_WIDTH = 320  # Pixels. Smaller images are enlarged.
_SHOWN_IMAGES = ("color", "color_right", "depth", "disparity", "flow", "mask", "normal")
_UNITS = {"depth": "m", "disparity": "px", "flow": "px", "force": "N", "shear": "N"}
_CLOUD_PIXELS = 160
_CLOUD_VIEW = np.array([(0.781, 0.625, 0), (0.331, -0.414, -0.848), (-0.530, 0.662, -0.530)])  # Right, down, ahead.


class Panel:
    """A picture. For numbers, the range of its colours is shown beneath it, where the user can change it.

    The range is taken from the first image that has any, and then stays. One of forces or flow grows to hold the peak.
    """

    def __init__(self, gui: Any, label: str, kind: str, read: Callable[[int], np.ndarray]) -> None:
        """`read` gives an env's image."""
        self._kind, self._read, self._peak = kind, read, 0.0
        self._image = gui.add_image(np.zeros((1, 1, 3), np.uint8), label=label, format="png")
        self._range = gui.add_vector2(f"Dark, bright ({_UNITS[kind]})", (0, 0), step=1e-3) if kind in _UNITS else None

    @property
    def range(self) -> tuple[float, ...]:
        """The values at the ends of the colour scale, if it has one."""
        return self._range.value if self._range else ()

    def show(self, env: int) -> None:
        """Send an env's picture to the page."""
        image, is_vector = self._read(env), self._kind in ("flow", "shear")
        image = np.linalg.norm(image, axis=2) if is_vector else image
        if self._range and (is_vector or self._kind == "force"):
            if image.max() > self._peak:
                self._peak = float(np.ceil(1500 * image.max()) / 1000)
                self._range.value = 0.0, self._peak
        elif self._range and not any(self.range) and image.any():
            low, high = value_range(self._kind, image)
            self._range.value = float(np.floor(5 * low) / 10), float(np.ceil(12 * high) / 10)
        zoom = max(_WIDTH // image.shape[1], 1)
        self._image.image = false_colour(self._kind, image, *self.range).repeat(zoom, 0).repeat(zoom, 1)


def add_panels(gui: Any, sim: SimulationManager) -> list[Panel]:
    """A panel for each picture of each sensor, in a folder for each kind of sensor."""
    folders: dict[str, list[tuple[str, str, Callable[[int], np.ndarray]]]] = {}
    for sensor in sim.sensors.values():
        for folder, name, kind, read in _pictures(sensor):
            folders.setdefault(folder, []).append((f"{sensor.uid}: {name}", kind, read))
    panels = []
    for title, pictures in folders.items():
        with gui.add_folder(title):
            panels += [Panel(gui, *picture) for picture in pictures]
    return panels


def _pictures(sensor: Any) -> Iterator[tuple[str, str, str, Callable[[int], np.ndarray]]]:
    """Each picture's folder, name and kind, and a function that reads it."""

    def read(key: str, env: int) -> np.ndarray:
        return sensor.get_data(copy=False)[key][env].numpy(force=True)

    if isinstance(sensor, Camera):
        folder = f"Cameras: {sensor.cfg.visualization_role}"
        if not sensor.is_observed:
            yield folder, "color", "color", lambda env: sensor.capture()(env)
        for key in (x for x in _SHOWN_IMAGES if sensor.is_observed and x in sensor.cfg.get_data_types()):
            yield folder, key, key.removesuffix("_right"), functools.partial(read, key)
    elif isinstance(sensor, Tactile):  # With the pad's Y up.
        yield "Touch", "normal force", "force", lambda env: read("normal", env)[::-1]
        yield "Touch", "shear force", "shear", lambda env: read("shear", env)[::-1]
    elif isinstance(sensor, PointCloud):
        yield "Point clouds", "points", "color", _CloudPicture(sensor)


class _CloudPicture:
    """A cloud from the side that the 3D view starts on. The first points that it has set the frame."""

    def __init__(self, cloud: PointCloud) -> None:
        self._cloud = cloud
        self._frame: tuple[np.ndarray, float] | None = None

    def __call__(self, env: int) -> np.ndarray:
        data = self._cloud.get_data(copy=False)[env]
        data = {key: values[data["is_valid"]].numpy(force=True) for key, values in data.items()}
        points, image = data["position"] @ _CLOUD_VIEW.T, np.full((_CLOUD_PIXELS, _CLOUD_PIXELS, 3), 24, np.uint8)
        if not len(points):
            return image
        if self._frame is None:
            low, high = np.percentile(points[:, :2], (1, 99), axis=0)
            self._frame = (low + high) / 2, _CLOUD_PIXELS / max(1.3 * (high - low).max(), 1e-3)
        pixels = np.floor((points[:, :2] - self._frame[0]) * self._frame[1] + _CLOUD_PIXELS / 2).astype(int)
        order = np.argsort(-points[:, 2])
        order = order[((pixels[order] >= 0) & (pixels[order] < _CLOUD_PIXELS - 1)).all(1)]
        for down, across in np.ndindex(2, 2):
            image[pixels[order, 1] + down, pixels[order, 0] + across] = data["color"][order] if "color" in data else 255
        return image
