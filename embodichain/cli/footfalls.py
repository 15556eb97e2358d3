"""Following the first env's feet, for a gait diagram."""

import collections
from pathlib import Path

from embodichain.lab.gym import TaskEnv
from embodichain.lab.gym.feet import foot_names
from embodichain.viz.gait import save_gait_diagram

_SECONDS_DRAWN = 3.0


class Footfalls:
    """The last few seconds of the history "feet"."""

    def __init__(self, env: TaskEnv) -> None:
        self._env, self._steps = env, 0
        self._samples: collections.deque[tuple[float, list[bool], list[float]]] = collections.deque(
            maxlen=round(_SECONDS_DRAWN / env.control_dt) + 1
        )

    def sample(self) -> None:
        """Call this after each step."""
        feet = self._env.histories["feet"]
        self._steps += 1
        self._samples.append(
            (self._steps * self._env.control_dt, feet.contact[0].tolist(), feet.force[0, :, 2].tolist())
        )

    def save_diagram(self, path: Path) -> None:
        """Write a PNG."""
        times, contact, force = zip(*self._samples, strict=True)
        save_gait_diagram(path, foot_names(self._env), times, contact, force)
