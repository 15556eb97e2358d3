"""Absolute poses, operational-space control, several hands, goal poses and joint filters."""

import mujoco
import numpy as np
import pytest
import torch
from embodichain.configs import FOLDER
from public_files import MENAGERIE
from scenes import close
from scipy.spatial.transform import Rotation

from embodichain.lab.gym import (
    EndEffectorDeltaActionCfg,
    EndEffectorPoseActionCfg,
    EventCfg,
    PoseCommandCfg,
    RewardCfg,
    TaskCfg,
    TaskEnv,
    terms,
)
from embodichain.lab.sim.cfg import RobotCfg
from embodichain.lab.sim.sensors import CameraCfg
from embodichain.viz.scene_meshes import SceneMeshes

ARM = {"uid": "robot", "fpath": FOLDER / "robots/arm.xml"}
HAND = {"link": "grasp", "controls": "joint_."}
MOTORS = {"joint_drive_props": {"drive_type": "effort", "max_effort": {"joint_?[1-7]": 80}}}
PANDA = {"fpath": MENAGERIE / "franka_emika_panda/panda.xml"}
GOAL = {
    "x": (0.35, 0.5),
    "y": (-0.2, 0.2),
    "z": (0.15, 0.35),
    "roll": (-0.3, 0.3),
    "pitch": (-0.3, 0.3),
    "yaw": (-1, 1),
}
CHAIN = """
<body pos="0 0 2" gravcomp="0.25"><joint name="a" axis="0 1 0" armature="0.1"/><geom size="0.05" pos="0.3 0 0"/>
  <body pos="0.4 0 0"><joint name="b" axis="0 0 1"/><geom size="0.04" pos="0.2 0.1 0"/><site name="tip" pos="0.3 0 0"/>
    <body pos="0.3 0 0"><joint name="c" type="slide" axis="1 0 1"/><geom size="0.03"/></body></body>
  <body pos="0 0.4 0"><joint name="d" axis="1 0 0"/><geom size="0.04" pos="0 0.2 0"/></body>
</body>"""


def started(num_envs=1, **sections):
    envs = TaskEnv(TaskCfg(**{"sim": {"num_envs": num_envs}, "substeps": 8, "robot": ARM} | sections))
    envs.reset(seed=0)
    return envs


@pytest.mark.backends("warp")
def test_the_mass_matrix_and_the_bias_are_mujocos(make_sim, mjcf):
    sim, path = make_sim(2), mjcf(CHAIN)
    sim.add_robot(RobotCfg(fpath=mjcf('<body pos="3 0 1"><freejoint/><geom size="0.1"/></body>')))
    robot, (qpos, qvel) = sim.add_robot(RobotCfg(fpath=path)), np.random.default_rng(0).uniform(-1, 1, (2, 2, 4))
    robot.set_qpos(qpos), robot.set_qvel(3 * qvel)
    mass, bias = robot.get_dynamics()
    data = mujoco.MjData(model := mujoco.MjModel.from_xml_path(str(path)))
    for env in range(2):
        data.qpos, data.qvel, columns = qpos[env], 3 * qvel[env], np.zeros((4, 4))
        mujoco.mj_forward(model, data)
        for column, unit in zip(columns, np.eye(4), strict=True):
            mujoco.mj_mulM(model, data, column, unit)
        close(mass[env], columns, 1e-4), close(bias[env], data.qfrc_bias - data.qfrc_gravcomp, 1e-3)


@pytest.mark.parametrize("by_torque", [False, True])
def test_a_hand_goes_to_its_goal_at_a_limited_speed_and_a_marker_shows_it(by_torque):
    action = EndEffectorPoseActionCfg(**HAND, max_speed=0.3, operational_space={} if by_torque else None)
    envs = started(
        8,
        robot=ARM | MOTORS if by_torque else ARM,
        actions={"arm": action},
        commands={"goal": PoseCommandCfg(**GOAL, marker="goal")},
        rewards={"near": RewardCfg(terms.track_position, params={"link": "grasp"})},
    )
    close(envs.asset("goal").get_local_pose(), goal := envs.commands["goal"])
    angles = Rotation.from_quat(goal[:, 3:]).as_euler("xyz")
    assert (abs(angles) <= [0.3, 0.3, 1]).all() and (angles.std(0) > 0.08).all()
    path = [envs.robot.get_link_pose("grasp")]
    for _ in range(50):
        reward = envs.step(envs.action_manager.terms["arm"].action_for(goal))[1]
        path.append(envs.robot.get_link_pose("grasp"))
    assert 0.25 < torch.stack(path)[..., :3].diff(dim=0).norm(dim=2).max() / envs.control_dt < 0.4
    close(path[-1][:, :3], goal[:, :3], 0.002), close(terms.goal_error(envs, "grasp")[:, 3:], 0, 0.01)
    close(reward / envs.control_dt, 1, 0.02), close(terms.track_orientation(envs, "grasp"), 1, 0.02)


def test_an_absolute_action_can_be_in_metres_and_a_blocked_hand_presses_no_harder_with_time():
    action = EndEffectorPoseActionCfg(**HAND, center=(0, 0, 0), position_scale=1, rotation_scale=None)
    envs, efforts = started(actions={"arm": action}), []
    for _ in range(2):
        for _ in range(40):
            envs.step(torch.tensor([[0.45, 0, -0.5]]))
        efforts.append(envs.robot.get_qf()[0, :6].norm())
    assert efforts[1] < 1.2 * efforts[0]
    for _ in range(40):
        envs.step(torch.tensor([[0.4, 0.1, 0.3]]))
    close(envs.robot.get_link_pose("grasp")[0, :3], [0.4, 0.1, 0.3], 0.002)


@pytest.mark.parametrize("axis", range(3))
def test_torques_make_the_pandas_hand_a_critically_damped_spring_along_any_axis(axis):
    action = EndEffectorDeltaActionCfg(
        link="hand", controls="joint.", damping=0.01, operational_space={"stiffness": 100}
    )
    envs = started(robot=PANDA | MOTORS, actions={"arm": action})
    start, move = envs.robot.get_link_pose("hand")[0], torch.eye(6)[axis : axis + 1]
    for count in range(1, 16):
        envs.step(move * (count == 1))
        phase = 10 * count * envs.control_dt
        expected = start[:3] + 0.02 * move[0, :3] * (1 - (1 + phase) * np.exp(-phase))
        close(envs.robot.get_link_pose("hand")[0, :3], expected, 0.002)


def test_torques_allow_for_a_motors_gear_and_for_a_delay(mjcf):
    motors = "<actuator><motor joint='a' gear='50'/><motor joint='b' gear='-2'/></actuator>"
    action = EndEffectorDeltaActionCfg(link="tip", rotation_scale=None, operational_space={})
    envs = started(
        4,
        robot={"fpath": mjcf(CHAIN, motors), "locked_joints": ["c", "d"]},
        actions={"arm": action},
        events={"delay": EventCfg(terms.RandomizeActionDelay, params={"seconds": (0, 0.06)})},
    )
    for count in range(25):
        envs.step(torch.tensor([0, 1.0, -1]).expand(4, 3) * (count == 0))
    close(envs.robot.get_link_pose("tip")[:, 1:3], [[0.02, 1.98]] * 4, 0.002)


def test_both_of_alohas_hands_follow_their_own_actions():
    sides = "left", "right"
    actions = {
        x: EndEffectorDeltaActionCfg(link=f"{x}/gripper", controls=f"{x}/(waist|shoulder|elbow|forearm_roll|wrist_.*)")
        for x in sides
    }
    envs = started(robot={"fpath": MENAGERIE / "aloha/aloha.xml"}, actions=actions)
    start = envs.robot.get_link_pose([f"{x}/gripper" for x in sides])
    for count in range(40):
        envs.step(torch.tensor([[0, 0.5, 0, 0, 0, 0, 0, 0, -0.5, 0, 0, 0]]) * (count < 10))
    moved = envs.robot.get_link_pose([f"{x}/gripper" for x in sides]) - start
    close(moved[0, :, :3], [[0, 0.1, 0], [0, 0, -0.1]], 0.005)
    with pytest.raises(ValueError, match=r"none of the controls .* moves 'left/gripper'"):
        started(robot=envs.cfg.robot, actions={"a": actions["right"].replace(link="left/gripper")})


def test_a_marker_follows_a_goal_and_only_those_who_ask_see_it():
    eye = {"width": 32, "height": 32, "extrinsics": {"eye": (2, 0, 1.3), "target": (2, 0, 1)}}
    envs = started(
        sensor=[CameraCfg(uid="plain", **eye), CameraCfg(uid="asks", enable_sites=True, **eye)],
        actions={"arm": EndEffectorDeltaActionCfg(**HAND)},
        commands={"goal": PoseCommandCfg(**GOAL, marker="goal")},
    )
    state, goal = envs.get_state(), envs.commands["goal"].clone()
    envs.commands["goal"][:, :3] = torch.tensor([2, 0, 1])
    envs.step(torch.zeros(1, 6))
    depths = [envs.sim.get_sensor(uid).get_data()["depth"][0, 16, 16] for uid in ("plain", "asks")]
    assert depths[0] > 1.29 and 0.2 < depths[1] < 0.3
    assert sum(piece.body == envs.asset("goal").body_ids["axes"] for piece in SceneMeshes(envs.sim).pieces) == 4
    envs.set_state(state)
    close(envs.asset("goal").get_local_pose(), goal)


def test_a_filter_randomizes_only_its_joints_and_their_followers():
    def spread(joints):
        event = EventCfg(terms.RandomizeJoints, params={"joints": joints, "offset": 0.01})
        return started(8, events={"start": event}).robot.get_qpos().std(0) > 1e-4

    assert spread(["left_finger", "joint_[12]"]).tolist() == [True, True, False, False, False, False, True, True]
    with pytest.raises(ValueError, match="only follow others"):
        spread("right_finger")
