"""A goal pose for a hand or an object, and the marker that shows it."""

from typing import TYPE_CHECKING

import mujoco
import torch
from torch import Tensor

from embodichain.lab.gym.commands import Command, CommandCfg
from embodichain.lab.sim.cfg import ArticulationCfg
from embodichain.utils import MISSING, configclass
from embodichain.utils.field_types import Range
from embodichain.utils.rotations import quat_multiply, quat_of_rotation_vector

if TYPE_CHECKING:
    from embodichain.lab.gym.task_env import TaskEnv

_AXES = """
<mujoco><worldbody><body name="axes" mocap="true">
  <site size="0.012" rgba="1 0.85 0.1 1"/>
  <site type="capsule" size="0.004" fromto="0 0 0 0.08 0 0" rgba="0.9 0.1 0.1 1"/>
  <site type="capsule" size="0.004" fromto="0 0 0 0 0.08 0" rgba="0.1 0.7 0.1 1"/>
  <site type="capsule" size="0.004" fromto="0 0 0 0 0 0.08" rgba="0.1 0.3 0.9 1"/>
</body></worldbody></mujoco>"""


@configclass(kw_only=True)
class PoseCommandCfg(CommandCfg):
    """A pose (x, y, z, qx, qy, qz, qw) in the arena frame, drawn from ranges in metres and radians."""

    x: Range = MISSING
    y: Range = MISSING
    z: Range = MISSING
    roll: Range = (0.0, 0.0)
    pitch: Range = (0.0, 0.0)
    yaw: Range = (0.0, 0.0)
    """Roll, pitch and yaw are about the arena's axes, in that order."""
    marker: str | None = None
    """The uid of an asset to keep at the goal. If the scene has none of that name, a set of axes is added, which
    touches nothing and is seen only in the viewer and by cameras with `enable_sites`."""

    def sample(self, env: "TaskEnv", env_ids: Tensor) -> Tensor:
        low, high = zip(self.x, self.y, self.z, self.roll, self.pitch, self.yaw, strict=True)
        position, angles = env.rng.uniform(low, high, env_ids=env_ids).split(3, 1)
        roll, pitch, yaw = quat_of_rotation_vector(angles.diag_embed()).unbind(1)
        return torch.cat([position, quat_multiply(yaw, quat_multiply(pitch, roll))], 1)

    def build(self, env: "TaskEnv") -> Command:
        return MarkedPose(self, env)


class MarkedPose(Command):
    """The marker follows a new goal at once, and one that was assigned by hand at the next step."""

    live_fields = ("x", "y", "z", "roll", "pitch", "yaw")

    def __init__(self, cfg: PoseCommandCfg, env: "TaskEnv") -> None:
        super().__init__(cfg, env)
        if cfg.marker is not None and cfg.marker not in env.sim.assets:
            env.sim.add_articulation(ArticulationCfg(uid=cfg.marker, fpath=mujoco.MjSpec.from_string(_AXES)))
        self._marker = None if cfg.marker is None else env.asset(cfg.marker)

    def sample(self, env_ids: Tensor) -> Tensor:
        goals = super().sample(env_ids)
        if self._marker:
            self._marker.set_local_pose(goals, env_ids)
        return goals

    def update(self, command: Tensor) -> None:
        if self._marker:
            self._marker.set_local_pose(command)
