"""The IMU and the force-torque sensor, which read the loads that the engine found on a body."""

from typing import TYPE_CHECKING, Any

import mujoco
import numpy as np
import torch
import warp as wp
from tensordict import TensorDict
from torch import Tensor

from embodichain.lab.sim.sensors.base import register_sensor
from embodichain.lab.sim.sensors.mount import MountedSensor, MountedSensorCfg
from embodichain.utils import ConfigError, configclass
from embodichain.utils.kernels import Launcher
from embodichain.utils.rotations import composed

if TYPE_CHECKING:
    from embodichain.lab.sim.manager import SimulationManager

wp.set_module_options({"enable_backward": False})


@wp.func
def _vector(load: wp.array[float], at: int) -> wp.vec3:
    return wp.vec3(load[at], load[at + 1], load[at + 2])


@wp.func
def _frame_in(load: wp.array[float], local: wp.transform) -> wp.transform:
    """The sensor's frame, in arena axes, from the centre about which a load is given."""
    return wp.transform(_vector(load, 18), wp.quat(_vector(load, 21), load[24])) * local


@wp.kernel
def _read_imu(
    loads: wp.array2d[float],
    poses: wp.array[wp.transform],
    velocities: wp.array[wp.spatial_vector],
    local: wp.transform,
    lin_acc: wp.array[wp.vec3],
    ang_vel: wp.array[wp.vec3],
    orientation: wp.array[wp.quat],
    projected_gravity: wp.array[wp.vec3],
) -> None:
    env = wp.tid()
    load = loads[env]
    frame = _frame_in(load, local)
    arm, spin = wp.transform_get_translation(frame), _vector(load, 6)
    velocity = _vector(load, 9) + wp.cross(spin, arm)
    # MuJoCo's is a spatial acceleration, which has gravity's opposite in it.
    acceleration = _vector(load, 3) + wp.cross(_vector(load, 0), arm) + wp.cross(spin, velocity)
    lin_acc[env] = wp.quat_rotate_inv(wp.transform_get_rotation(frame), acceleration)
    quat = wp.transform_get_rotation(poses[env] * local)
    orientation[env] = quat
    ang_vel[env] = wp.quat_rotate_inv(quat, wp.spatial_bottom(velocities[env]))
    projected_gravity[env] = wp.quat_rotate_inv(quat, wp.vec3(0.0, 0.0, -1.0))


@wp.kernel
def _read_wrench(
    loads: wp.array2d[float], local: wp.transform, force: wp.array[wp.vec3], torque: wp.array[wp.vec3]
) -> None:
    env = wp.tid()
    frame, push = _frame_in(loads[env], local), _vector(loads[env], 15)
    moment = _vector(loads[env], 12) - wp.cross(wp.transform_get_translation(frame), push)
    force[env] = wp.quat_rotate_inv(wp.transform_get_rotation(frame), push)
    torque[env] = wp.quat_rotate_inv(wp.transform_get_rotation(frame), moment)


@configclass(kw_only=True)
class ImuCfg(MountedSensorCfg):
    """An accelerometer, a gyroscope and an attitude estimate."""

    average: bool = False
    """Give `lin_acc` and `ang_vel` as means over the control step's substeps, which then run one by one."""

    def get_data_types(self) -> list[str]:
        return ["lin_acc", "ang_vel", "orientation", "projected_gravity"]


@configclass(kw_only=True)
class ForceTorqueCfg(MountedSensorCfg):
    """A sensor between the link of `offset.parent` and that link's own parent."""

    def get_data_types(self) -> list[str]:
        return ["force", "torque"]


class _LoadSensor(MountedSensor):
    """Loads are those of the substep just taken. After a reset or a `set_*` call they are those of the new state."""

    def _watch(self, whole_weld: bool) -> Any:
        """Set `_body`: the parent's, or the first that it is welded to. Returns the sensor's pose on that body."""
        if (parent := self._mount.parent) is None:
            raise ConfigError(f"a {self.cfg.sensor_type} needs one", "offset", "parent")
        model, frame = self.world.model, parent.asset.frame_id(parent.name)
        self._asset, self._body, pose = parent.asset, frame, self._mount.local[0].double().cpu()
        if frame >= model.nbody:
            site = model.site(frame - model.nbody)
            self._body, pose = int(site.bodyid[0]), composed(_pose_of(site), pose)
        while whole_weld and not model.body_jntnum[self._body] and model.body_parentid[self._body]:
            self._body, pose = int(model.body_parentid[self._body]), composed(_pose_of(model.body(self._body)), pose)
        self.world.watch_loads(self._body)
        return wp.transform(*pose.tolist())


def _pose_of(element: "mujoco._structs._MjModelBodyViews") -> Tensor:
    return torch.from_numpy(np.r_[element.pos, np.roll(element.quat, -1)])


@register_sensor("Imu", ImuCfg)
class Imu(_LoadSensor):
    """In its own axes, each (B, 3): the specific force `lin_acc`, `ang_vel`, and the unit `projected_gravity`.

    `orientation` (B, 4) is its xyzw quaternion in the arena frame.
    """

    cfg: ImuCfg

    def __init__(self, config: ImuCfg, *, owner: "SimulationManager") -> None:
        super().__init__(config, owner=owner)
        out = self._allocate(lin_acc=(3,), ang_vel=(3,), orientation=(4,), projected_gravity=(3,))
        self._read = Launcher(_read_imu, self.device, local=self._watch(whole_weld=True), **out)
        self._is_on_root = self._body == self._asset.body_ids[self._asset.root_name]
        self._sums = self._mount.local.new_zeros(self.num_instances, 7 * self.cfg.average)  # The last column counts.

    @property
    def requires_substep_update(self) -> bool:
        return self.cfg.average

    def begin_control_step(self) -> None:
        self._sums.zero_()

    def update_physics_step(self, dt: float) -> None:
        self._measure()
        self._sums += torch.nn.functional.pad(
            torch.cat([self._data["lin_acc"], self._data["ang_vel"]], 1), (0, 1), value=1
        )

    def update(self, **kwargs: Any) -> None:
        self._measure()
        if self.cfg.average:
            count = self._sums[:, 6:]
            for key, sums in zip(("lin_acc", "ang_vel"), self._sums.split(3, 1), strict=False):
                self._data[key].copy_((sums / count).where(count > 0, self._data[key]))

    def reset(self, env_ids: Any = None) -> None:
        super().reset(env_ids)
        if self.cfg.average:
            self._sums[self._envs(env_ids)] *= 0

    def state_tensors(self) -> dict[str, Tensor]:
        return {"sums": self._sums}

    def after_noise(self, noisy: TensorDict, clean: TensorDict, env_ids: Tensor) -> None:
        if "orientation" in self.cfg.noise:
            noisy["orientation"] = torch.nn.functional.normalize(noisy["orientation"])

    def _measure(self) -> None:
        world = self.world
        if self._is_on_root:  # A free root's motion is in the state itself, and needs no kinematics.
            pose, velocity = self._asset.live.pose, self._asset.live.velocity
        else:
            pose, velocity = (table[:, self._body] for table in world.frames())
        self._read(self.num_instances, loads=world.loads(self._body), poses=pose, velocities=velocity)


@register_sensor("ForceTorque", ForceTorqueCfg)
class ForceTorque(_LoadSensor):
    """The `force` and `torque` (B, 3) with which the link is held, in the sensor's axes and about its origin."""

    def __init__(self, config: ForceTorqueCfg, *, owner: "SimulationManager") -> None:
        super().__init__(config, owner=owner)
        out = self._allocate(force=(3,), torque=(3,))
        self._read = Launcher(_read_wrench, self.device, local=self._watch(whole_weld=False), **out)

    def update(self, **kwargs: Any) -> None:
        self._read(self.num_instances, loads=self.world.loads(self._body))
