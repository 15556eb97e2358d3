"""Ready-made terms. In YAML, `terms.push` is "embodichain.lab.gym.terms:push"."""

from embodichain.lab.gym.terms.events import RandomizeJoints, push, randomize_root
from embodichain.lab.gym.terms.feet import FeetAirTime, feet_slip
from embodichain.lab.gym.terms.observations import (
    air_time,
    base_angular_velocity,
    base_height,
    base_linear_velocity,
    command,
    contact_forces,
    in_contact,
    joint_positions,
    joint_velocities,
    latest_action,
    projected_gravity,
)
from embodichain.lab.gym.terms.rewards import (
    action_rate,
    joint_deviation,
    joint_effort,
    joint_limits,
    roll_pitch_rate,
    termination,
    tilt,
    track_linear_velocity,
    track_yaw_rate,
    vertical_velocity,
)
from embodichain.lab.gym.terms.terminations import tilted, touched

__all__ = [
    "FeetAirTime",
    "RandomizeJoints",
    "action_rate",
    "air_time",
    "base_angular_velocity",
    "base_height",
    "base_linear_velocity",
    "command",
    "contact_forces",
    "feet_slip",
    "in_contact",
    "joint_deviation",
    "joint_effort",
    "joint_limits",
    "joint_positions",
    "joint_velocities",
    "latest_action",
    "projected_gravity",
    "push",
    "randomize_root",
    "roll_pitch_rate",
    "termination",
    "tilt",
    "tilted",
    "touched",
    "track_linear_velocity",
    "track_yaw_rate",
    "vertical_velocity",
]
