"""DC motors, actuator networks, motor strength, encoders and the joints' own properties, against closed forms."""

import gymnasium as gym
import numpy as np
import onnx
import pytest
import torch
from scenes import DT, VELOCITY_TASK, close

from embodichain.lab.gym import EventCfg, terms
from embodichain.lab.sim.cfg import RobotCfg

INERTIA, STALL, NO_LOAD, LIMIT = 0.1, 8.0, 10.0, 6.0
MOTOR = {"stall_effort": STALL, "no_load_speed": NO_LOAD}
WHEEL = '<body pos="0 0 1"><joint name="axle"/><inertial pos="0 0 0" mass="1" diaginertia="0.1 0.1 0.1"/></body>'


@pytest.fixture
def wheel(make_sim, mjcf):
    def make(num_envs, **drives):
        return make_sim(num_envs).add_robot(RobotCfg(uid="wheel", fpath=mjcf(WHEEL), joint_drive_props=drives))

    return make


def linear_network(path, weights):
    """An ONNX file that multiplies its inputs by `weights`, and adds them up."""
    ends = [[onnx.helper.make_tensor_value_info(x, 1, ["N", n])] for x, n in (("in", len(weights)), ("out", 1))]
    matrix = onnx.numpy_helper.from_array(np.float32(weights)[:, None], "weights")
    graph = onnx.helper.make_graph([onnx.helper.make_node("MatMul", ["in", "weights"], ["out"])], "it", *ends, [matrix])
    onnx.save(onnx.helper.make_model(graph, ir_version=10, opset_imports=[onnx.helper.make_opsetid("", 18)]), path)
    return path


@pytest.mark.backends("warp", "mjx")
def test_a_dc_motor_follows_its_curve_and_spins_up_as_a_first_order_lag(wheel):
    robot = wheel(6, stiffness=100, damping=4, max_effort=LIMIT, **MOTOR)
    robot.set_control(1e3 * torch.tensor([[1], [1], [1], [1], [-1], [-1]]))
    robot.set_qvel([[0], [5], [10], [15], [-7.5], [5]])
    close(robot.get_qf()[:, 0], [LIMIT, 4, 0, -4, -2, -LIMIT], 1e-4)
    robot.set_qvel(5.0)
    robot.set_control(1e3)
    robot.set_motor_strength(0.5, env_ids=[1])
    robot.sim.update(24)
    rates = np.array([1, 0.5]) * STALL / NO_LOAD / INERTIA
    close(robot.get_qvel()[:2, 0], NO_LOAD - 5 * np.exp(-rates * 24 * DT), 0.05)
    close(robot.get_qvel()[:2, 0], NO_LOAD - 5 * (1 - rates * DT) ** 24, 1e-3)  # The same in whole substeps.
    close(robot.live.applied_effort[:2, 0], 5 * INERTIA * rates * (1 - rates * DT) ** 23, 1e-3)


def test_a_dc_motor_stalls_at_its_stall_effort_and_ends_at_its_no_load_speed(wheel):
    robot = wheel(2, drive_type="effort", friction=1e-9, **MOTOR)
    robot.set_joint_properties(armature=1e9, env_ids=[0])
    robot.set_control(100.0)
    robot.sim.update(400)
    close(robot.get_qf()[:, 0], [STALL, 0], 1e-3)
    close(robot.get_qvel()[:, 0], [0, NO_LOAD], 1e-3)


def test_a_motor_on_a_light_link_gets_the_armature_that_keeps_it_stable(make_sim, mjcf):
    path = mjcf('<body pos="0 0 1"><joint name="axle"/><geom size="0.005"/></body>')
    robot = make_sim().add_robot(RobotCfg(fpath=path, joint_drive_props={"drive_type": "effort", **MOTOR}))
    robot.set_control(100.0)
    robot.sim.update(50)
    close(robot.get_qvel(), NO_LOAD, 1e-3)


def test_within_its_curve_a_motor_has_the_step_response_of_its_gains_times_its_strength(wheel):
    robot = wheel(3, stiffness=4, damping=0.4, **MOTOR)
    robot.set_motor_strength([[1], [0.5], [0.5]])
    robot.set_gains(8, 0.8, env_ids=[2])
    robot.set_motor_strength(0.25, env_ids=[2])
    robot.set_control(0.5)
    strength = np.array([1, 0.5, 0.5])
    decay = 0.4 * strength / (2 * INERTIA)
    ring = np.sqrt(4 * strength / INERTIA - decay**2)
    for time in np.arange(1, 11) * 20 * DT:
        robot.sim.update(20)
        swing = np.exp(-decay * time) * (np.cos(ring * time) + decay / ring * np.sin(ring * time))
        close(robot.get_qpos()[:, 0], 0.5 * (1 - swing), 0.008)


@pytest.mark.backends("warp")
def test_passive_damping_friction_and_armature_brake_a_wheel(wheel):
    robot = wheel(4, passive_damping=0.1, friction=0.05, armature=0.1)
    robot.set_joint_properties(passive_damping=0.3, env_ids=[1])
    robot.set_joint_properties(friction=0.4, env_ids=[2])
    robot.set_joint_properties(armature=0.5, env_ids=[3])
    damping, friction, armature = (x[:, 0].cpu().numpy() for x in robot.get_joint_properties().values())
    close([damping, friction, armature], [[0.1, 0.3, 0.1, 0.1], [0.05, 0.05, 0.4, 0.05], [0.1, 0.1, 0.1, 0.5]])
    robot.set_qvel(3.0)
    robot.sim.update(64)
    creep = friction / damping
    close(robot.get_qvel()[:, 0], (3 + creep) * np.exp(-damping / (INERTIA + armature) * 64 * DT) - creep, 0.005)


def test_a_servo_goes_by_its_encoder_and_a_strong_one_passes_the_files_limit(make_sim, mjcf):
    path = mjcf(
        WHEEL.replace('"axle"', '"axle" actuatorfrcrange="-2 2"'),
        '<actuator><position joint="axle" kp="50" kv="5"/></actuator>',
    )
    robot = make_sim(2).add_robot(RobotCfg(fpath=path))
    robot.set_encoder_bias([[0.02], [-0.03]])
    robot.set_motor_strength([[1.5], [0.5]])
    robot.set_control(0.3)
    close(robot.get_qf(), [[3], [1]])
    robot.sim.update(500)
    close(robot.get_qpos(), [[0.28], [0.33]], 1e-4)


@pytest.mark.backends("warp")
def test_a_network_gets_its_history_and_its_effort_is_clipped_by_the_curve(wheel, tmp_path):
    network = {"fpath": linear_network(tmp_path / "it.onnx", [-6, -2, -0.1, -0.3]), "history": [0, 3]}
    network |= {"error_scale": -1, "velocity_scale": 0.5, "effort_scale": 2}
    robot = wheel(3, stiffness=20, damping=2, networks={"axle": network}, **MOTOR)
    robot.set_control([[0.3], [2.0], [0.3]])
    robot.set_gains(stiffness=10, env_ids=[2])
    robot.set_motor_strength(0.9, env_ids=[2])
    targets, gains, strength = np.array([[0.3, 2, 0.3], [1, 1, 0.5], [1, 1, 0.9]])
    angles, speeds, past = np.zeros(3), np.zeros(3), [(0, 0)] * 3
    for _ in range(16):
        past.append((gains * (targets - angles), speeds))
        effort = 2 * (6 * past[-1][0] + 2 * past[-4][0] - 0.05 * past[-1][1] - 0.15 * past[-4][1])
        effort = strength * np.minimum(effort, STALL * (1 - speeds / NO_LOAD))
        close(robot.get_qf()[:, 0], effort, 1e-3)
        robot.sim.update(1)
        speeds = speeds + DT * effort / INERTIA
        angles = angles + DT * speeds
    close(robot.get_qpos()[:, 0], angles, 1e-5)
    robot.reset()
    close(robot.get_qf(), 0)


def walker(**drives):
    ranges = dict.fromkeys(["passive_damping", "friction", "armature"], (0.5, 2))
    events = {
        "delay": EventCfg(terms.RandomizeActionDelay, params={"seconds": (0, 0.03)}),
        "gains": EventCfg(terms.RandomizeGains),
        "strength": EventCfg(terms.RandomizeMotorStrength),
        "encoders": EventCfg(terms.RandomizeEncoderBias),
        "joints": EventCfg(terms.RandomizeJointProperties, params=ranges),
    }
    robot = {"joint_drive_props": {"friction": 0.1, "no_load_speed": 12, **drives}}
    config = {"robot": robot, "events": events, "sim": {"integrator": "euler"}}
    return gym.make_vec(VELOCITY_TASK, num_envs=8, config=config)


def test_a_network_that_is_a_pd_law_acts_as_the_drive_under_delay_and_randomization_and_in_snapshots(tmp_path):
    networks = {".*knee": {"fpath": linear_network(tmp_path / "pd.onnx", [30, 0, 0, -0.7, 0, 0])}}
    plain, learned, other = walker(), walker(networks=networks), walker(networks=networks)
    for envs, seed in ((plain, 0), (learned, 0), (other, 99)):
        envs.reset(seed=seed)
    actions = torch.randn(12, 8, 12, generator=torch.Generator().manual_seed(0))
    for index, action in enumerate(actions):
        if index == 6:
            other.set_state(learned.get_state())
        expected, obs, copy = (envs.step(action)[0]["critic"] for envs in (plain, learned, other))
        close(obs, expected, 2e-3)
        assert torch.equal(obs, copy) == (index >= 6)
    close(learned.robot.live.applied_effort, plain.robot.live.applied_effort, 0.02)
    measured = obs[:, learned.observation_layout["critic"]["joint_positions"]]
    assert 0.012 < (measured - learned.robot.live.qpos_offset).abs().max() <= 0.015
    for values in learned.robot.get_joint_properties().values():
        assert 2.5 < values.max() / values.min() <= 4


@pytest.mark.parametrize(
    ("drives", "message"),
    [
        ({"stiffness": 1, "stall_effort": 2}, "needs a no_load_speed"),
        ({"stiffness": 1, "no_load_speed": 2}, "needs a stall_effort"),
        ({"no_load_speed": 2}, "has a drive"),
        ({"drive_type": "effort", "networks": {".*": {"fpath": __file__}}}, "needs a position drive"),
        ({"stiffness": 1, "networks": {".*": {"fpath": __file__}}}, r"no ONNX network from float32 \(N, 6\)"),
    ],
)
def test_a_motor_that_cannot_work_is_refused(wheel, drives, message):
    with pytest.raises(ValueError, match=message):
        wheel(1, **drives)
