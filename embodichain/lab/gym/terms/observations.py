"""Observation terms. The base is the robot's root; K counts the bodies of a contact history."""

from torch import Tensor

from embodichain.lab.gym.bound_terms import Buffer, Picked, bound_term
from embodichain.lab.gym.task_env import TaskEnv
from embodichain.utils.names import lookup
from embodichain.utils.tensors import ALL, as_index


@bound_term
def base_linear_velocity(env: TaskEnv) -> Buffer:
    """(B, 3) in the base's axes."""
    return Buffer(env, env.robot.live.linear_velocity)


@bound_term
def base_angular_velocity(env: TaskEnv) -> Buffer:
    """(B, 3) in the base's axes."""
    return Buffer(env, env.robot.live.angular_velocity)


@bound_term
def projected_gravity(env: TaskEnv) -> Buffer:
    """The unit vector (B, 3) that points down, in the base's axes."""
    return Buffer(env, env.robot.live.gravity)


@bound_term
def base_height(env: TaskEnv) -> Buffer:
    """(B, 1), above the arena's origin."""
    return Buffer(env, env.robot.live.pose[:, 2:3])


@bound_term
def joint_positions(env: TaskEnv, joints: str | list[str] = ".*") -> Buffer:
    """(B, J) of the joints that regular expressions match, measured from the default pose."""
    return _of_joints(env, env.robot.live.qpos_offset, joints)


@bound_term
def joint_velocities(env: TaskEnv, joints: str | list[str] = ".*") -> Buffer:
    """(B, J) of the joints that regular expressions match."""
    return _of_joints(env, env.robot.live.qvel, joints)


def _of_joints(env: TaskEnv, values: Tensor, joints: str | list[str]) -> Buffer:
    columns = ALL if joints == ".*" else as_index(env.robot.find_joints(joints), env.device)
    return Buffer(env, values[:, columns]) if isinstance(columns, slice) else Picked(env, values, columns)


@bound_term
def latest_action(env: TaskEnv) -> Buffer:
    """The action (B, A) that led to this observation."""
    return Buffer(env, env.action)


@bound_term
def command(env: TaskEnv, name: str = "velocity") -> Buffer:
    """The command (B, D) of that name."""
    return Buffer(env, env.commands[name])


@bound_term
def in_contact(env: TaskEnv, history: str = "feet") -> Buffer:
    """(B, K): whether each body touches."""
    return Buffer(env, env.histories[history].bodies["contact"])


@bound_term
def air_time(env: TaskEnv, history: str = "feet") -> Buffer:
    """(B, K): the seconds since each body last touched."""
    return Buffer(env, env.histories[history].bodies["current_air_time"])


@bound_term
def contact_forces(env: TaskEnv, history: str = "feet") -> Buffer:
    """(B, K, 3) in newtons and arena axes."""
    return Buffer(env, env.histories[history].bodies["force"])


def sensor_data(env: TaskEnv, sensor: str, key: str, clean: bool = False) -> Tensor:
    """(B, ...): one key of a sensor's reading, or with `clean` of its present value without flaws."""
    data = env.sim.get_sensor(sensor).get_data(copy=False, clean=clean)
    return data[key] if key in data else lookup(f"key of {sensor!r}:", key, dict(data.items()))
