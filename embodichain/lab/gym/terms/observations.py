"""Observation terms. The base is the robot's root; K counts the bodies of a contact history."""

from torch import Tensor

from embodichain.lab.gym.task_env import TaskEnv


def base_linear_velocity(env: TaskEnv) -> Tensor:
    """(B, 3) in the base's axes."""
    return env.robot.get_local_velocity()[:, :3]


def base_angular_velocity(env: TaskEnv) -> Tensor:
    """(B, 3) in the base's axes."""
    return env.robot.get_local_velocity()[:, 3:]


def projected_gravity(env: TaskEnv) -> Tensor:
    """The unit vector (B, 3) that points down, in the base's axes."""
    return env.robot.get_projected_gravity()


def base_height(env: TaskEnv) -> Tensor:
    """(B, 1), above the arena's origin."""
    return env.robot.get_local_pose()[:, 2:3]


def joint_positions(env: TaskEnv) -> Tensor:
    """(B, J), measured from the default pose."""
    return env.robot.get_qpos().sub_(env.robot.default_qpos)


def joint_velocities(env: TaskEnv) -> Tensor:
    """(B, J)."""
    return env.robot.get_qvel()


def latest_action(env: TaskEnv) -> Tensor:
    """The action (B, A) that led to this observation."""
    return env.action


def command(env: TaskEnv, name: str = "velocity") -> Tensor:
    """The command (B, D) of that name."""
    return env.commands[name]


def in_contact(env: TaskEnv, history: str = "feet") -> Tensor:
    """(B, K): 1 where a body touches."""
    return env.histories[history].contact.float()


def air_time(env: TaskEnv, history: str = "feet") -> Tensor:
    """(B, K): the seconds since each body last touched."""
    return env.histories[history].current_air_time


def contact_forces(env: TaskEnv, history: str = "feet") -> Tensor:
    """(B, K, 3) in newtons and arena axes."""
    return env.histories[history].force
