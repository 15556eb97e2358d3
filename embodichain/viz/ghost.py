"""A motion clip's pose as a translucent robot in a film."""

import warnings

import numpy as np

from embodichain.lab.gym.motion import MotionCommand
from embodichain.lab.sim import SimulationManager, SimulationManagerCfg
from embodichain.lab.sim.sensors import Camera, CameraCfg

TINT, OPACITY = (60, 220, 130), 0.4


class Ghost:
    """It lives in a simulation of its own, so that it touches nothing and no sensor sees it."""

    def __init__(self, motion: MotionCommand, film: Camera) -> None:
        self._motion, self._film, cfg = motion, film, motion.env.cfg.robot
        assert cfg is not None
        self._sim = SimulationManager(SimulationManagerCfg(ground=False))
        with warnings.catch_warnings(action="ignore"):  # The env has given them.
            self._robot = self._sim.add_robot(cfg)
        lens = {name: getattr(film.cfg, name) for name in ("width", "height", "intrinsics", "distortion", "far")}
        self._camera = self._sim.add_sensor(CameraCfg(**lens))

    def over(self, image: np.ndarray) -> np.ndarray:
        """The film's image (H, W, 3) of env 0, with the pose that the robot should now have."""
        frames, frame, eye = self._motion.frames, self._motion.shown_frame(0), self._film.get_arena_pose()[:1].cpu()
        self._robot.set_local_pose(frames.poses[frame, self._robot.link_names.index(self._robot.root_name)].cpu())
        self._robot.set_qpos(frames.qpos[frame].cpu())
        self._camera.set_local_pose(eye)
        data = self._camera.get_data()[0]
        shade = 0.5 + data["color"][..., :3].numpy().mean(2, keepdims=True) / 510
        share = OPACITY * (data["mask"].numpy()[..., None] > 0)
        return (image * (1 - share) + shade * TINT * share).astype(np.uint8)

    def close(self) -> None:
        """Free its simulation."""
        self._sim.close()
