"""The viewer's controls for steering a robot and pushing it: sliders, keys and a gamepad."""

import html
import math
import queue
from typing import Any

import torch

from embodichain.lab.gym import TaskEnv, VelocityCommandCfg
from embodichain.utils.rotations import rotate, yaw_frame

_AXES = {"forward": "Forward (m/s)", "lateral": "Left (m/s)", "yaw": "Turn left (rad/s)"}
_STICK = "Keys and gamepad"
# Viser reports neither a key's release nor a gamepad. So this writes both into a text field, as if it were typed.
_SCRIPT = """<script>
const page = parent.document, keys = new Set();
const type = Object.getOwnPropertyDescriptor(parent.HTMLInputElement.prototype, "value").set;
page.addEventListener("keydown", event => event.target.type === "text" || keys.add(event.code));
page.addEventListener("keyup", event => keys.delete(event.code));
parent.addEventListener("blur", () => keys.clear());
let last = "0 0 0 0";
setInterval(() => {
  const pad = [...(parent.navigator.getGamepads?.() ?? [])].find(Boolean);
  const axis = (index, more, less) => {
    const tilt = Math.abs(pad?.axes[index] ?? 0) > 0.15 ? -pad.axes[index] : 0;
    return Math.round(20 * (keys.has(more) - keys.has(less) || tilt)) / 20;
  };
  const pushes = Number(keys.has("KeyP") || Boolean(pad?.buttons[0]?.pressed));
  const text = [axis(1, "KeyI", "KeyK"), axis(0, "KeyU", "KeyO"), axis(2, "KeyJ", "KeyL"), pushes].join(" ");
  if (text === last) return;
  let row = [...page.querySelectorAll("p")].find(label => label.textContent === "STICK");
  while (row && !row.querySelector("input")) row = row.parentElement;
  if (!row) return;
  type.call(row.querySelector("input"), last = text);
  row.querySelector("input").dispatchEvent(new parent.Event("input", {bubbles: true}));
}, 40);
</script>""".replace("STICK", _STICK)


class Steering:
    """For a task whose robot has a free root. It steers the task's first velocity command, if there is one."""

    def __init__(self, gui: Any, env: TaskEnv) -> None:
        self._env, self._pushes, self._was_pushing = env, queue.SimpleQueue[None](), False
        self._name = next((x for x, cfg in env.cfg.commands.items() if isinstance(cfg, VelocityCommandCfg)), None)
        self._sliders = []
        with gui.add_folder("Steering"):
            self._steers = gui.add_checkbox("Steer", False, visible=self._name is not None)
            for axis, label in _AXES.items() if self._name else ():
                low, high = getattr(env.cfg.commands[str(self._name)], axis)
                self._sliders.append(gui.add_slider(label, min(low, 0.0), max(high, 0.05), 0.05, 0.0))
                self._sliders[-1].on_update(lambda _: setattr(self._steers, "value", True))
            self._speed = gui.add_slider("Push (m/s)", -3.0, 3.0, 0.1, 1.0)
            gui.add_button("Push to the left").on_click(lambda _: self._pushes.put(None))
            self._stick = gui.add_text(_STICK, "0 0 0 0")
            self._stick.on_update(self._follow_stick)
            gui.add_markdown("<sub>I, K: forward. U, O: sideways. J, L: turn. P: push.</sub>")
            gui.add_html(f'<iframe hidden srcdoc="{html.escape(_SCRIPT)}"></iframe>')

    def apply(self, env_id: int) -> None:
        """Put what the page asks for into effect in one env, before a step."""
        env, held = self._env, self._env.command_manager.held
        held.clear()
        if self._name and self._steers.value:
            held[self._name] = env_id, env.action.new_tensor([slider.value for slider in self._sliders])
            env.commands[self._name][env_id] = held[self._name][1]
        while not self._pushes.empty():
            self._pushes.get()
            live, left = env.robot.live, torch.tensor([0, self._speed.value, 0.0], device=env.device)
            kick = rotate(yaw_frame(live.pose[env_id])[3:], left)
            env.robot.set_velocity(live.velocity[env_id, :3] + kick, env_ids=[env_id])

    def _follow_stick(self, event: object) -> None:
        try:
            *tilts, pushes = values = [float(word) for word in self._stick.value.split()]
        except ValueError:  # Someone is typing in it.
            return
        if len(values) != len(_AXES) + 1 or not all(map(math.isfinite, values)):
            return
        if pushes and not self._was_pushing:
            self._pushes.put(None)
        self._was_pushing = bool(pushes)
        for slider, tilt in zip(self._sliders, tilts, strict=False):
            slider.value = min(abs(tilt), 1) * (slider.max if tilt > 0 else slider.min)
