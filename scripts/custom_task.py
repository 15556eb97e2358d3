"""A task of your own in one file: the built-in quadruped is rewarded for hopping. Run it to see the rewards."""

import gymnasium as gym
from embodichain.configs import FOLDER
from torch import Tensor

from embodichain.lab.gym import (
    EventCfg,
    HistoryCfg,
    JointPositionActionCfg,
    ObservationGroupCfg,
    RewardCfg,
    TaskCfg,
    TaskEnv,
    TermCfg,
    register_env,
    terms,
)
from embodichain.lab.sim.cfg import JointDrivePropertiesCfg, RobotCfg
from embodichain.lab.sim.sensors import ArticulationContactFilterCfg, ContactSensorCfg


def airborne(env: TaskEnv, at_least: float) -> Tensor:
    """(B,): every foot has been off the ground for this many seconds."""
    return (env.histories["feet"].current_air_time > at_least).all(1)


@register_env("MyLab/Hop-v0")
def hop() -> TaskCfg:
    drives = JointDrivePropertiesCfg(stiffness=40, damping=0.8)
    senses = {"gravity": TermCfg(terms.projected_gravity, noise=0.05), "joints": TermCfg(terms.joint_positions)}
    return TaskCfg(
        max_episode_steps=100,
        robot=RobotCfg(uid="dog", fpath=str(FOLDER / "robots/quadruped.xml"), joint_drive_props=drives),
        sensor=[ContactSensorCfg(uid="touch", articulation_cfg_list=[ArticulationContactFilterCfg("dog")])],
        histories={"feet": HistoryCfg(sensor="touch", asset="dog", links=".*_foot", against="static")},
        actions={"legs": JointPositionActionCfg(scale=0.5)},
        observations={"policy": ObservationGroupCfg(senses, history=3)},
        rewards={"hop": RewardCfg(airborne, 2.0, {"at_least": 0.02}), "tilt": RewardCfg(terms.tilt, -1.0)},
        terminations={"fell": TermCfg(terms.tilted, {"degrees": 70})},
        events={"push": EventCfg(terms.push, every=(0.5, 1.0))},
    )


if __name__ == "__main__":
    envs = gym.make_vec("MyLab/Hop-v0", num_envs=64)
    envs.reset(seed=0)
    for _ in range(100):
        *_, info = envs.step(envs.action_space.sample())
    for name, sums in info["log"].items():
        print(f"{name}: {sums[info['_log']].mean():.3f} per episode")
