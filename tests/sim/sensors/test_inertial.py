import mujoco
import numpy as np
import pytest
import torch
from scenes import ARM, G, add_ball, add_box, close, plain_data, run, xyzw

from embodichain.lab.sim.cfg import RobotCfg
from embodichain.lab.sim.sensors import ForceTorqueCfg, ImuCfg, OffsetCfg

on_every_backend = pytest.mark.backends("warp", "mjx")


@on_every_backend
def test_an_imu_reads_gravity_at_rest_and_nothing_after_a_reset_into_free_fall(make_sim):
    sim = make_sim(2)
    ball = add_ball(sim, init_pos=(0, 0, 1))
    imu = sim.add_sensor(ImuCfg(offset=OffsetCfg(parent="ball")))
    ball.set_local_pose([0, 0, 0.05, 0, 0, 0, 1])
    run(sim, 40)
    close(imu.get_data()["lin_acc"], [0, 0, G], 1e-3 * G)
    ball.set_velocity([5, 0, 0], env_ids=[1])
    sim.update(1)
    sim.reset([1])
    for _ in range(2):
        close(imu.get_data()["lin_acc"], [[0, 0, G], [0, 0, 0]], 1e-3 * G)
        sim.update(1)


@on_every_backend
def test_an_imu_on_a_turntable_feels_the_pull_inwards(make_sim, mjcf):
    sim = make_sim()
    table = sim.add_robot(RobotCfg(fpath=mjcf('<body name="disc" pos="0 0 1"><joint/><geom size=".1"/></body>')))
    imu = sim.add_sensor(ImuCfg(offset=OffsetCfg(pos=(0.2, 0, 0), parent="disc")))
    table.set_qvel(5.0)
    for _ in range(2):
        close(
            torch.cat([imu.get_data()[key][0] for key in ("lin_acc", "ang_vel", "projected_gravity")]),
            [-5, 0, G, 0, 0, 5, 0, 0, -1],
            1e-4,
        )
        run(sim, 5)


@on_every_backend
def test_a_force_torque_sensor_weighs_a_load_on_a_level_arm(make_sim, mjcf):
    sim = make_sim()
    arm = (
        '<body name="arm" pos="0 0 1"><joint axis="0 1 0" range="-1 0"/><geom pos=".3 0 0" size=".05" mass="2"/></body>'
    )
    sim.add_robot(RobotCfg(fpath=mjcf(arm)))
    sensor = sim.add_sensor(ForceTorqueCfg(offset=OffsetCfg(parent="arm")))
    run(sim, 50)
    close(sensor.get_data()["force"], [0, 0, 19.62], 0.05)
    close(sensor.get_data()["torque"], [0, -5.886, 0], 0.05)


@pytest.mark.backends("warp")
@pytest.mark.parametrize("place", ["tip", "badge"])
def test_both_agree_with_mujocos_sensors_on_a_tumbling_arm(make_sim, mjcf, place):
    badge = (
        '<body pos=".1 0 .1" euler="1 2 3"><geom size=".02"/><site name="badge" pos="0 .1 0" euler=".5 0 0"/></body>'
    )
    body = ARM.replace('<geom size="0.05"/>', '<freejoint/><geom size="0.05"/>' + badge)
    sensors = "".join(
        f'<{kind} name="{kind}" site="{place}"/>' for kind in ("accelerometer", "gyro", "force", "torque")
    )
    sim = make_sim()
    cfg = RobotCfg(
        uid="arm", fpath=mjcf(body, f"<sensor>{sensors}</sensor>"), init_pos=(0, 0, 0.3), init_rot=(20, 10, 0)
    )
    sim.add_robot(cfg).set_qvel([2, -3, 4])
    imu, wrench = (sim.add_sensor(kind(offset=OffsetCfg(parent=place))) for kind in (ImuCfg, ForceTorqueCfg))
    model, data, peak = sim.mj_model, plain_data(sim.mj_model), 0
    for _ in range(25):
        for name in ("qpos", "qvel"):
            getattr(data, name)[:] = sim.world.backend.state(name)[0].cpu()
        sim.update(3)
        mujoco.mj_step(model, data, 3)
        readings = {"accelerometer": imu.get_data()["lin_acc"], **wrench.get_data()}
        for kind, ours in readings.items():
            np.testing.assert_allclose(ours[0].cpu(), data.sensor(f"arm/{kind}").data, rtol=2e-3, atol=0.02)
        peak = max(peak, readings["accelerometer"].norm())
        mujoco.mj_forward(model, data)
        close(imu.get_data()["ang_vel"][0], data.sensor("arm/gyro").data, 2e-3)
        close(
            abs(
                imu.get_data()["orientation"][0].numpy(force=True)
                @ xyzw(data.site_xquat[model.site(f"arm/{place}").id])
            ),
            1,
        )
    assert peak > G


def test_an_averaging_imu_integrates_to_the_change_of_velocity(make_sim):
    sim = make_sim()
    box = add_box(sim, init_pos=(0, 0, 0.2))
    imu = sim.add_sensor(ImuCfg(average=True, offset=OffsetCfg(parent="box")))
    for _ in range(12):
        before = box.get_velocity()[0, 2]
        sim.update(7)
        close(imu.get_data()["lin_acc"][0, 2], (box.get_velocity()[0, 2] - before) / 0.035 + G, 1e-3)


@pytest.mark.parametrize(
    ("fields", "message"),
    [({}, "offset.parent"), ({"offset": {"parent": "bx"}}, "'box'"), ({"init_pos": (1, 0, 0)}, "offset")],
)
def test_a_bad_mount_is_refused(make_sim, fields, message):
    sim = make_sim()
    add_box(sim)
    with pytest.raises(ValueError, match=message):
        sim.add_sensor({"sensor_type": "Imu", **fields})
    assert not sim.sensors
