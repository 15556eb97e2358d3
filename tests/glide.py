"""A task that trains in seconds: push a cart to x = 1."""

from pathlib import Path

from embodichain.lab.gym import (
    JointTorqueActionCfg,
    ObservationGroupCfg,
    RewardCfg,
    TaskCfg,
    TermCfg,
    register_env,
    terms,
)
from embodichain.lab.sim.cfg import RobotCfg

GLIDE = "glide:Tests/Glide-v0"


def too_far(env, x=5.0):
    return env.robot.get_qpos()[:, 0] > x


def envs_seen(env, env_ids):
    return len(env_ids)


def goal(env):
    return env.commands["goal"][:, :1].sign()


def goal_at_first(env):
    """Shown in an episode's first step alone."""
    return goal(env) * (env.episode_length_buf[:, None] == 0)


def toward_goal(env):
    return 10 * env.action[:, 0] * goal(env)[:, 0] * (env.episode_length_buf > 1)


def to_the_mark(env):
    return 10 * (1 - env.robot.get_qpos())


@register_env("Tests/Glide-v0")
def glide():
    return TaskCfg(
        max_episode_steps=20,
        robot=RobotCfg(fpath=Path(__file__).with_suffix(".xml"), joint_drive_props={"drive_type": "effort"}),
        actions={"force": JointTorqueActionCfg(scale=50)},
        observations={"policy": ObservationGroupCfg({"x": TermCfg(terms.joint_positions)})},
        rewards={"near": RewardCfg(lambda env: 10 - 10 * (env.robot.get_qpos()[:, 0] - 1).abs())},
        terminations={"too_far": TermCfg(too_far)},
        train={
            "num_envs": 16,
            "steps_per_iteration": 20,
            "actor": {"hidden_dims": [8]},
            "critic": {"hidden_dims": [8]},
        },
    )
