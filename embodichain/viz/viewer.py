"""A web page that shows one env of a batch. Whoever steps the batch asks it what the user wants."""

import functools
import queue
import time
from typing import Any

import numpy as np
import torch

from embodichain.lab.gym import TaskEnv
from embodichain.lab.gym.feet import foot_names
from embodichain.lab.gym.motion import motion_of
from embodichain.viz.viewer_panels import add_panels
from embodichain.viz.viewer_plots import Plot
from embodichain.viz.viewer_scene import SceneView
from embodichain.viz.viewer_server import Server
from embodichain.viz.viewer_steering import Steering

_SECONDS_PER_PANEL_REFRESH = 0.2
_SMALL_REWARD = 0.01  # Per second.
_BOBBING = 0.3  # The share of its height by which a robot may rise or sink before the view follows.


class Viewer:
    """Served at `url`, on `host` and `port` as `Server` takes them."""

    def __init__(self, env: TaskEnv, host: str = "127.0.0.1", port: int = 8080) -> None:
        self._server = Server(host, port)
        self.url = self._server.url
        self._env, gui = env, self._server.gui
        self._requests: queue.SimpleQueue[str] = queue.SimpleQueue()
        gui.configure_theme(control_width="large", show_logo=False, show_share_button=False)
        gui.main_panel.dock_right()
        self._picker = gui.add_number("Env", 0, min=0, max=env.num_envs - 1, step=1)
        self._pause = gui.add_checkbox("Pause", False)
        self._follow = gui.add_checkbox("Follow", env.cfg.robot is not None, disabled=env.cfg.robot is None)
        self._status: Any = gui.add_text("Steps", "0", disabled=True)
        for label in ("Step", "Reset"):
            gui.add_button(label).on_click(functools.partial(self._ask, label.lower()))
        self._steering = Steering(gui, env) if env.cfg.robot and env.robot.has_free_root else None
        self._plots: dict[str, Plot] = {}
        if env.cfg.rewards:
            names = list(env.cfg.rewards)
            self._plots["reward"] = Plot(gui, "Reward terms (per s)", names, env.control_dt, _SMALL_REWARD)
        if "feet" in env.histories:
            self._plots["air"] = Plot(gui, "Air time (s)", foot_names(env), env.control_dt)
        self._panels, self._scene = add_panels(gui, env.sim), SceneView(self._server.scene, env.sim, motion_of(env))
        self._root_height = float(env.robot.default_pose[2]) if env.cfg.robot else 0.5
        self._size = size = max(self._root_height, 0.3)
        # Over terrain, from further away and high enough to look over the rim of a pit.
        eye = (3 * size + 0.5, -3.75 * size - 0.6, 4 * size + 0.6) if env.cfg.terrain else None
        self._server.initial_camera.position = eye or (2 * size + 0.2, -2.5 * size - 0.2, 2 * size)
        self._server.initial_camera.look_at = 0, 0, size
        self._centre, self._panels_shown_at = np.zeros(3), 0.0
        self._in_scene: object = None
        self._in_panels: object = None
        self.clear()

    def take_request(self) -> str | None:
        """What to do next: "step", "reset", or None while paused."""
        request = (None if self._pause.value else "step") if self._requests.empty() else self._requests.get()
        if request == "step" and self._steering:
            self._steering.apply(self._picked)
        return request

    def clear(self) -> None:
        """Start the plots and the count of steps anew."""
        self._steps, self._sums = 0, self._env.reward_manager.sums.clone()
        for plot in self._plots.values():
            plot.clear()

    def note_step(self, info: dict[str, Any]) -> None:
        """Add a step to the plots."""
        env, self._steps = self._env, self._steps + 1
        if "reward" in self._plots:
            sums = torch.stack(list(info["log"].values()))
            self._plots["reward"].add(self._steps * env.control_dt, (sums - self._sums).T / env.control_dt)
            self._sums = sums * ~info["_log"]
        if "air" in self._plots:
            self._plots["air"].add(self._steps * env.control_dt, env.histories["feet"].current_air_time)

    def refresh(self) -> None:
        """Send the page what has changed, in the env or in the page's own controls."""
        picked = self._picked
        state = picked, self._env.revision, self._env.sim.world.revision
        with self._server.atomic():
            if (in_scene := (*state, self._follow.value)) != self._in_scene:
                if self._follow.value and self._env.cfg.robot:
                    self._follow_robot(picked)
                self._scene.show(picked, self._centre)
                self._status.value, self._in_scene = str(self._steps), in_scene
            in_panels = *state, *(panel.range for panel in self._panels)
            if in_panels != self._in_panels and time.monotonic() - self._panels_shown_at >= _SECONDS_PER_PANEL_REFRESH:
                panel: Any
                for panel in (*self._plots.values(), *self._panels):
                    panel.show(picked)
                self._panels_shown_at, self._in_panels = time.monotonic(), in_panels

    def close(self) -> None:
        """Stop serving."""
        self._server.stop()

    @property
    def _picked(self) -> int:
        return min(max(int(self._picker.value), 0), self._env.num_envs - 1)

    def _ask(self, request: str, event: object) -> None:
        self._requests.put(request)

    def _follow_robot(self, env: int) -> None:
        x, y, z = self._env.robot.live.pose[env, :3].tolist()
        ground, slack = z - self._root_height, _BOBBING * self._size
        self._centre = np.array([x, y, np.clip(self._centre[2], ground - slack, ground + slack)])
