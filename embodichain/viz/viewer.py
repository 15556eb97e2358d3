"""A web page that shows one env of a batch. Whoever steps the batch asks it what the user wants."""

import functools
import queue
import time
from typing import Any

import numpy as np
import torch

from embodichain.lab.gym import TaskEnv
from embodichain.lab.gym.feet import foot_names
from embodichain.lab.sim.sensors import Camera
from embodichain.viz.camera_sheet import false_colour
from embodichain.viz.viewer_plots import Plot
from embodichain.viz.viewer_scene import SceneView
from embodichain.viz.viewer_server import Server

_SECONDS_PER_PANEL_REFRESH = 0.2
_PANEL_WIDTH = 320  # Pixels. Smaller images are enlarged.
_SHOWN_IMAGES = ("color", "color_right", "depth", "disparity", "mask", "normal")


class Viewer:
    """Served at `url`, on `host` and `port` as `Server` takes them."""

    def __init__(self, env: TaskEnv, host: str = "127.0.0.1", port: int = 8080) -> None:
        self._server = Server(host, port)
        self.url = self._server.url
        self._env, gui = env, self._server.gui
        self._requests: queue.SimpleQueue[str] = queue.SimpleQueue()
        gui.configure_theme(control_layout="fixed", control_width="large", show_logo=False, show_share_button=False)
        self._picker = gui.add_number("Env", 0, min=0, max=env.num_envs - 1, step=1)
        self._pause, self._follow = (
            gui.add_checkbox("Pause", False),
            gui.add_checkbox("Follow", env.cfg.robot is not None),
        )
        self._status: Any = gui.add_text("Steps", "0", disabled=True)
        for label in ("Step", "Reset"):
            gui.add_button(label).on_click(functools.partial(self._ask, label.lower()))
        self._plots = (
            {"reward": Plot(gui, "Reward terms (per s)", list(env.cfg.rewards), env.control_dt)}
            if env.cfg.rewards
            else {}
        )
        if "feet" in env.histories:
            self._plots["air"] = Plot(gui, "Air time (s)", foot_names(env), env.control_dt)
        self._panels: dict[tuple[Camera, str], Any] = {}
        cameras = [sensor for sensor in env.sim.sensors.values() if isinstance(sensor, Camera)]
        for role in dict.fromkeys(camera.cfg.visualization_role for camera in cameras):
            with gui.add_folder(f"Cameras: {role}"):
                for camera in (own for own in cameras if own.cfg.visualization_role == role):
                    keys = (
                        [key for key in _SHOWN_IMAGES if key in camera.cfg.get_data_types()]
                        if camera.is_observed
                        else ["color"]
                    )
                    self._panels |= {
                        (camera, key): gui.add_image(np.zeros((1, 1, 3), np.uint8), label=f"{camera.uid}: {key}")
                        for key in keys
                    }
        self._scene = SceneView(self._server.scene, env.sim)
        height = max(float(env.robot.default_pose[2]), 0.3) if env.cfg.robot else 0.5
        self._server.initial_camera.position, self._server.initial_camera.look_at = (
            (2 * height + 0.2, -2.5 * height - 0.2, 2 * height),
            (0, 0, height),
        )
        self._shown_env, self._panels_shown_at = 0, 0.0
        self.clear()

    def take_request(self) -> str | None:
        """ "step", "reset", or None while paused."""
        if self._requests.empty():
            return None if self._pause.value else "step"
        return self._requests.get()

    def clear(self) -> None:
        """Start the plots and the count of steps anew."""
        self._steps, self._sums = (
            0,
            torch.zeros(len(self._env.cfg.rewards), self._env.num_envs, dtype=torch.float32, device=self._env.device),
        )
        for plot in self._plots.values():
            plot.clear()
        self._is_stale = self._has_stale_panels = True

    def note_step(self, info: dict[str, Any]) -> None:
        """Add a step to the plots."""
        env, self._steps = self._env, self._steps + 1
        self._is_stale = self._has_stale_panels = True
        if "reward" in self._plots:
            sums = torch.stack(list(info["log"].values()))
            self._plots["reward"].add(
                self._steps * env.control_dt, ((sums - self._sums)[:, self._shown_env] / env.control_dt).tolist()
            )
            self._sums = sums * ~info["_log"]
        if "air" in self._plots:
            self._plots["air"].add(
                self._steps * env.control_dt, env.histories["feet"].current_air_time[self._shown_env].tolist()
            )

    def refresh(self) -> None:
        """Send what has changed to the page, if anyone has it open."""
        env = self._env
        if (picked := min(max(int(self._picker.value), 0), env.num_envs - 1)) != self._shown_env:
            self._shown_env, self._is_stale, self._has_stale_panels = picked, True, True
            for plot in self._plots.values():
                plot.clear()
        if not self._server.get_clients():
            return
        with self._server.atomic():
            if self._is_stale:
                self._scene.show(picked, env.robot.live.pose[picked] if self._follow.value and env.cfg.robot else None)
                self._status.value, self._is_stale = str(self._steps), False
            if self._has_stale_panels and time.monotonic() - self._panels_shown_at >= _SECONDS_PER_PANEL_REFRESH:
                for plot in self._plots.values():
                    plot.refresh()
                for (camera, key), panel in self._panels.items():
                    panel.image = self._image(camera, key)
                self._panels_shown_at, self._has_stale_panels = time.monotonic(), False

    def close(self) -> None:
        """Stop serving."""
        self._server.stop()

    def _ask(self, request: str, event: object) -> None:
        self._requests.put(request)

    def _image(self, camera: Camera, key: str) -> np.ndarray:
        if camera.is_observed:
            image = false_colour(key, camera.get_data(copy=False)[key][self._shown_env])[0]
        else:
            image = camera.capture()(self._shown_env)
        zoom = max(_PANEL_WIDTH // image.shape[1], 1)
        return image.repeat(zoom, 0).repeat(zoom, 1)
