import pytest
from cart import CART, launch, position
from gymnasium.vector import AutoresetMode

from embodichain.lab.gym import (
    EventCfg,
    JointTorqueActionCfg,
    ObservationGroupCfg,
    RewardCfg,
    TaskCfg,
    TaskEnv,
    TermCfg,
)
from embodichain.lab.sim.cfg import RobotCfg
from embodichain.utils.config_files import overlay


@pytest.fixture
def cart(mjcf, engine):
    made = []

    def make(mode=AutoresetMode.SAME_STEP, **changes):
        task = TaskCfg(
            sim={"num_envs": 2, **engine},
            max_episode_steps=10,
            robot=RobotCfg(fpath=mjcf(CART), joint_drive_props={"drive_type": "effort"}),
            actions={"force": JointTorqueActionCfg(scale=10)},
            observations={"x": ObservationGroupCfg({"x": TermCfg(position)})},
            rewards={"x": RewardCfg(position, weight=3)},
            events={"launch": EventCfg(launch)},
        )
        made.append(TaskEnv(overlay(task, changes), mode))
        made[-1].reset(seed=0)
        return made[-1]

    yield make
    for envs in made:
        envs.close()
