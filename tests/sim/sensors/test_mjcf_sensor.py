"""A file's own sensors, beside a plain `mj_step` loop."""

import mujoco
import numpy as np
import pytest
import torch
from public_files import ROBOTICS
from scenes import ARM, DT, add_ball, close, run

from embodichain.lab.sim.cfg import RobotCfg
from embodichain.lab.sim.sensors import MjcfSensorCfg

SERVO = '<actuator><position name="servo" joint="shoulder" kp="20" kv="1"/></actuator>'
SENSORS = """<jointpos name="angle" joint="shoulder"/><gyro name="arm/gyro" site="tip"/><accelerometer site="tip"/>
<torque name="torque" site="tip"/><actuatorfrc name="effort" actuator="servo"/>
<framequat name="quat" objtype="site" objname="tip"/><subtreelinvel name="momentum" body="base"/>"""
ONLY_MUJOCO = """<jointvel name="late" joint="shoulder" delay=".01" nsample="2"/><e_potential name="height"/>
<rangefinder name="range" site="eye"/><camprojection name="pixel" site="tip" camera="watch"/>"""
WALL = """<site name="eye" pos="1 0 0"/><geom size=".1" pos="1 0 2" contype="0" conaffinity="0"/>
<camera name="watch" pos="0 0 5" resolution="64 64"/>"""


def plain_model(path, sim):
    model = mujoco.MjModel.from_xml_path(str(path))
    for name in ("timestep", "integrator", "cone", "impratio", "iterations"):
        setattr(model.opt, name, getattr(sim.physics_model.opt, name))
    return model, mujoco.MjData(model)


def joined(sensor, env):
    return torch.cat(list(sensor.get_data()[env].values()))


@pytest.mark.backends("warp", "mjx")
def test_readings_are_those_that_mj_step_leaves_and_after_a_change_those_of_mj_forward(make_sim, mjcf, backend):
    more = backend == "mujoco"
    sim = make_sim(2, ground_friction=0.5)
    path = mjcf(ARM + WALL * more, f"{SERVO}<sensor>{SENSORS}{ONLY_MUJOCO * more}</sensor>")
    arm = sim.add_robot(RobotCfg(uid="arm", fpath=path))
    sensor, (model, data) = sim.add_sensor(MjcfSensorCfg(asset="arm")), plain_model(path, sim)
    assert list(sensor.get_data().keys())[:3] == ["angle", "arm/gyro", "sensor_2"] == sensor.cfg.get_data_types()[:3]
    for target in (0.5, -0.5, None, 0.2):
        if target is None:
            sim.reset([1])
            mujoco.mj_resetData(model, data)
            mujoco.mj_forward(model, data)
        else:
            arm.set_control(data.ctrl * 0 + target)
            data.ctrl = target
            sim.update(5)
            mujoco.mj_step(model, data, 5)
            arm.get_qacc()  # It must not bring the readings forward.
        close(joined(sensor, 1), data.sensordata, 1e-4 if more else 5e-3)


def test_only_the_sensors_that_are_read_are_computed_and_they_last_through_changes(make_sim, mjcf):
    sim = make_sim(2)
    arm = sim.add_robot(RobotCfg(uid="arm", fpath=mjcf(ARM + WALL, f"{SERVO}<sensor>{SENSORS}{ONLY_MUJOCO}</sensor>")))
    assert sim.physics_model.nsensor == 0
    late = sim.add_sensor({"sensor_type": "MjcfSensor", "asset": "arm", "names": "late", "noise": {"late": {"std": 1}}})
    speeds = [sim.update() or arm.get_qvel()[:, :1] for _ in range(6)]
    angle = sim.add_sensor(MjcfSensorCfg(asset="arm", names=["ang.*"]))
    add_ball(sim, init_pos=(2, 0, 1))
    assert sim.physics_model.nsensor == 2
    before = arm.get_qpos()[:, :1]
    sim.update()
    close(late.get_data(clean=True)["late"], speeds[-1 - round(0.01 / DT)])
    assert (late.get_data()["late"] != late.get_data(clean=True)["late"]).all()
    state = sim.get_state()
    run(sim, 3)
    sim.set_state(state)
    close(angle.get_data()["angle"], before)
    late.destroy()
    assert sim.physics_model.nsensor == 1
    with pytest.raises(ValueError, match=r"sensor of 'arm'.*'angle'"):
        sim.add_sensor(MjcfSensorCfg(asset="arm", names="angel"))
    close(angle.get_data()["angle"], arm.get_qpos()[:, :1])


def test_an_actuators_sensor_reads_the_drive_that_replaces_it(make_sim, mjcf):
    sim, drives = make_sim(), {"stiffness": {"shoulder": 7}}
    path = mjcf(ARM, f"{SERVO}<sensor>{SENSORS}</sensor>")
    arm = sim.add_robot(RobotCfg(uid="arm", fpath=path, joint_drive_props=drives))
    arm.set_control([2.0])
    close(sim.add_sensor(MjcfSensorCfg(asset="arm")).get_data()["effort"], 14)


@pytest.mark.filterwarnings("ignore:.*sets options")
def test_the_shadow_hands_92_touch_sensors_match_mujocos(make_sim):
    sim, path, rng = make_sim(2), ROBOTICS / "hand/manipulate_block_touch_sensors.xml", np.random.default_rng(0)
    hand = sim.add_robot(RobotCfg(uid="hand", fpath=path))
    skin, (model, data) = sim.add_sensor(MjcfSensorCfg(asset="hand", names="robot0:TS_.*")), plain_model(path, sim)
    names, touched = skin.cfg.get_data_types(), 0
    for _ in range(15):
        data.ctrl = rng.uniform(*model.actuator_ctrlrange.T)
        hand.set_control(data.ctrl)
        sim.update(20)
        mujoco.mj_step(model, data, 20)
        expected = np.concatenate([data.sensor(name).data for name in names])
        close(joined(skin, 1), expected, 1e-4)
        touched |= expected > 0
    assert len(names) == 92 and touched.sum() > 10
