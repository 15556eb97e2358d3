"""Observation terms. Each returns a tensor of the caller's own, but for `sensor_data`.

`asset` is a uid, or None for the task's robot, and the base is its root. K counts a history's links or geoms.
"""

from torch import Tensor

from embodichain.lab.gym.task_env import TaskEnv
from embodichain.utils.names import Names, lookup


def base_linear_velocity(env: TaskEnv, asset: str | None = None) -> Tensor:
    """The base's velocity (B, 3), in its own axes."""
    return env.asset(asset).live.linear_velocity.clone()


def base_angular_velocity(env: TaskEnv, asset: str | None = None) -> Tensor:
    """The base's angular velocity (B, 3), in its own axes."""
    return env.asset(asset).live.angular_velocity.clone()


def projected_gravity(env: TaskEnv, asset: str | None = None) -> Tensor:
    """The unit vector (B, 3) that points down, in the base's axes."""
    return env.asset(asset).live.gravity.clone()


def base_height(env: TaskEnv, asset: str | None = None) -> Tensor:
    """The base's height (B, 1) above the arena's origin."""
    return env.asset(asset).live.pose[:, 2:3].clone()


def joint_positions(env: TaskEnv, joints: Names = ".*", asset: str | None = None, clean: bool = False) -> Tensor:
    """The positions (B, J) of the joints that regular expressions match, measured from the default pose.

    They are what the encoders read, or with `clean` the true ones.
    """
    robot = env.articulation(asset)
    return (robot.live.qpos_offset + (0 if clean else robot.encoder_bias))[:, env.joint_ids(joints, asset)]


def joint_velocities(env: TaskEnv, joints: Names = ".*", asset: str | None = None) -> Tensor:
    """The velocities (B, J) of the joints that regular expressions match."""
    return env.asset(asset).live.qvel[:, env.joint_ids(joints, asset)].clone()


def latest_action(env: TaskEnv) -> Tensor:
    """The action (B, A) that led to this observation."""
    return env.action.clone()


def command(env: TaskEnv, name: str = "velocity") -> Tensor:
    """The command (B, D) of that name."""
    return env.commands[name].clone()


def in_contact(env: TaskEnv, history: str = "feet") -> Tensor:
    """Whether each link or geom of the history touches, (B, K)."""
    return env.histories[history].live.contact.clone()


def air_time(env: TaskEnv, history: str = "feet") -> Tensor:
    """The seconds (B, K) since each link or geom of the history last touched."""
    return env.histories[history].live.current_air_time.clone()


def contact_forces(env: TaskEnv, history: str = "feet") -> Tensor:
    """The force (B, K, 3) on each link or geom of the history, in newtons and arena axes."""
    return env.histories[history].force


def sensor_data(env: TaskEnv, sensor: str, key: str, clean: bool = False) -> Tensor:
    """One key (B, ...) of a sensor's live reading; with `clean`, of its present value without noise or latency."""
    data = env.sim.get_sensor(sensor).get_data(copy=False, clean=clean)
    return data[key] if key in data else lookup(f"key of {sensor!r}:", key, dict(data.items()))
