"""Balance a pole on a cart from a 64x64 colour image. `configs/cartpole_camera.yaml` has the numbers."""

from embodichain.configs import FOLDER
from torch import Tensor

from embodichain.lab.gym import (
    EventCfg,
    JointTorqueActionCfg,
    ObservationGroupCfg,
    RewardCfg,
    TaskCfg,
    TaskEnv,
    TermCfg,
    terms,
)
from embodichain.lab.sim.cfg import RobotCfg
from embodichain.lab.sim.sensors import CameraCfg
from embodichain.utils.config_files import overlay


def upright(env: TaskEnv) -> Tensor:
    """The cosine of the pole's lean."""
    return env.robot.get_qpos()[:, 1].cos()


def lost(env: TaskEnv, distance: float, lean: float) -> Tensor:
    """The cart is further than `distance` metres from the centre, or the pole leans by more than `lean` radians."""
    slide, hinge = env.robot.get_qpos().abs().unbind(1)
    return (slide > distance) | (hinge > lean)


def cartpole_camera() -> TaskCfg:
    """The task with its default config. The policy sees `obs["sensor", "eye", "color"]`."""
    state = {"positions": TermCfg(terms.joint_positions), "velocities": TermCfg(terms.joint_velocities)}
    task = TaskCfg(
        robot=RobotCfg(uid="cartpole"),
        sensor=[
            CameraCfg(uid="eye", enable_depth=False, enable_mask=False),
            CameraCfg(uid="film", visualization_role="record"),
        ],
        observed_sensors=["eye"],
        actions={"force": JointTorqueActionCfg()},
        observations={"critic": ObservationGroupCfg(state)},
        rewards={"upright": RewardCfg(upright), "centred": RewardCfg(terms.joint_deviation)},
        terminations={"lost": TermCfg(lost)},
        events={"start": EventCfg(terms.RandomizeJoints)},
    )
    return overlay(task, FOLDER / "cartpole_camera.yaml")
