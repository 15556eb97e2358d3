"""What objects and drives do under default settings. Cases F5, F7, P1, P2 and P5 to P7."""

import mujoco
import numpy as np
import pytest
import torch
from scenes import ARM, DT, G, add_ball, add_box, add_dog, add_touch, close, plain_data, run, track

from embodichain.lab.sim.cfg import RigidObjectCfg, RobotCfg
from embodichain.lab.sim.sensors import ImuCfg
from embodichain.lab.sim.shapes import CubeCfg

UPRIGHT = [0, 0, 0, 1]


def add_slab(sim, **options):
    """Its top is at a height of 1 m."""
    return sim.add_rigid_object(
        RigidObjectCfg(uid="slab", shape=CubeCfg((2, 2, 0.02)), init_pos=(0, 0, 0.99), **options)
    )


@pytest.mark.parametrize("height", [0.5, 2.0])
@pytest.mark.parametrize("table", ["static", "kinematic", "file"])
def test_p1_a_small_cube_does_not_pass_through_a_thin_table(make_sim, mjcf, table, height):
    sim = make_sim(40)
    if table == "file":
        sim.add_robot(RobotCfg(fpath=mjcf('<geom type="box" size="1 1 .01" pos="0 0 .99"/>')))
    else:
        add_slab(sim, body_type=table)
    cube = add_box(sim, edge=0.02, mass=0.01)
    poses = cube.get_local_pose()
    poses[:, 2] = 1.01 + height * torch.linspace(0.8, 1.2, 40)
    cube.set_local_pose(poses)
    run(sim, 75)
    close(cube.get_local_pose()[:, 2], 1.01, 1e-3)


@pytest.mark.parametrize(("preset", "least", "most"), [("firm", 0, 0.002), ("fast", 0.01, 0.1)])
def test_p2_a_grasp_does_not_creep(make_sim, mjcf, preset, least, most):
    pad = (
        '<body pos="{0}.03 0 1"><joint name="p{0}" type="slide" axis="{0}1 0 0" damping="20"/>'
        '<geom type="box" size=".01 .05 .2"/></body>'
    )
    sim = make_sim(contact_preset=preset)
    pads = sim.add_robot(
        RobotCfg(fpath=mjcf(pad.format("") + pad.format("-")), joint_drive_props={"drive_type": "effort"})
    )
    block = add_box(sim, edge=0.04, mass=0.1, init_pos=(0, 0, 1))
    pads.set_control([-20, -20])
    run(sim, 10)
    start = block.get_local_pose()[0, 2]
    run(sim, 500)
    assert least <= start - block.get_local_pose()[0, 2] < most


@pytest.mark.backends("warp")
def test_f5_a_set_friction_leaves_adhesion_alone(make_sim, mjcf):
    sim = make_sim(ground_friction=1, gravity=(0, 0, G))
    box = (
        '<body pos="0 0 .049"><freejoint/><geom type="box" size=".05 .05 .05" mass=".1" adhesion="5" gap=".01"/></body>'
    )
    box = sim.add_robot(RobotCfg(fpath=mjcf(box)))
    run(sim, 25)
    close(box.get_local_pose()[0, 2], 0.05, 2e-3)


@pytest.mark.backends("warp", "mjx")
def test_f5_a_set_friction_leaves_rolling_friction_and_softness_alone(make_sim, mjcf):
    ball = '<geom size=".05" condim="6" friction="1 .005 .005" solref=".04 1"/>'
    path, ends = mjcf(f'<body pos="0 0 .05"><freejoint/>{ball}</body>'), []
    for friction in (None, 1):
        sim = make_sim(ground_friction=friction)
        ball = sim.add_robot(RobotCfg(fpath=path))
        ball.set_velocity([0.3, 0, 0], [0, 6, 0])
        run(sim, 50)
        ends.append(ball.get_local_pose()[0, :3])
        assert ball.get_velocity()[0, 0] < 0.02
    close(*ends, 1e-5)


@pytest.mark.parametrize("integrator", ["implicitfast", "implicit", "euler", "discrete"])
def test_setting_the_friction_that_a_contact_has_changes_no_bit(make_sim, integrator):
    sim = make_sim(2, integrator=integrator)
    dog, boxes = (
        add_dog(sim, init_pos=(0, 0, 0.35)),
        [add_box(sim, f"box_{i}", init_pos=(1, 0, 0.1 + 0.21 * i)) for i in range(2)],
    )
    dog.set_friction(0.8, links=".*_foot")
    boxes[0].set_friction(1.0)
    data = plain_data(model := sim.physics_model)
    sim.update(60)
    mujoco.mj_step(model, data, 60)
    assert np.array_equal(sim.world.backend.state("qpos")[1], data.qpos)
    mujoco.mj_forward(model, data)
    close(dog.get_qacc()[1], data.qacc[6:18], 1e-3)


@pytest.mark.parametrize("bounce", [0, 0.3, 0.6, 0.9])
@pytest.mark.parametrize("who", ["ball", "table", "manager"])
def test_a_ball_rebounds_with_the_share_of_its_speed_that_is_set(make_sim, who, bounce):
    sim = make_sim(16, ground_friction=0.7, contact_bounce=bounce if who == "manager" else None)
    if who == "table":
        add_box(sim, edge=2, init_pos=(0, 0, -0.5), body_type="static", bounce=bounce, friction=0.7)
    ball, top = add_ball(sim, bounce=bounce if who == "ball" else None), 0.5 * (who == "table") + 0.05
    drops, poses = torch.linspace(0.2, 0.4, 16), ball.get_local_pose()
    poses[:, 2] = top + drops
    ball.set_local_pose(poses)
    fastest = torch.zeros(16)
    for _ in range(70):
        sim.update()
        fastest = fastest.maximum(ball.get_velocity()[:, 2] * (ball.get_local_pose()[:, 2] > top))
    close((fastest / (2 * G * drops).sqrt()).mean(), bounce, 0.08)


def test_a_bouncy_box_slides_no_further(make_sim):
    sim = make_sim()
    box = add_box(sim, edge=0.1, friction=0.2, bounce=0.95)
    box.set_velocity([1, 0, 0])
    run(sim, 50)
    assert box.get_local_pose()[0, 0] == pytest.approx(1 / (2 * 0.2 * G), rel=0.08)


@pytest.mark.parametrize("who", ["ball", "manager"])
def test_a_softer_contact_sinks_in_by_the_square_of_its_time_constant(make_sim, who):
    depths = []
    for softness in (0.1, 0.2):
        sim = make_sim(contact_softness=softness if who == "manager" else None)
        ball = add_ball(sim, radius=0.2, softness=softness if who == "ball" else None)
        run(sim, 150)
        depths.append(0.2 - ball.get_local_pose()[0, 2])
    close(depths, [0.05 * G * 0.1**2, 0.05 * G * 0.2**2], 5e-4)  # MuJoCo's impedance is 0.95.


@pytest.mark.backends("warp", "mjx")
def test_p5_a_kinematic_tray_carries_a_box_and_reads_its_velocity(make_sim):
    sim = make_sim(3)
    tray, box = add_slab(sim, body_type="kinematic", init_rot=(0, 0, 40)), add_box(sim, edge=0.1, init_pos=(0, 0, 1.05))
    imu, grip = sim.add_sensor(ImuCfg(offset={"parent": "slab"})), track(add_touch(sim, "box"), "box")
    tray.set_velocity([0.2, 0, 0], env_ids=[0])
    for _ in range(25):
        tray.set_local_pose(tray.get_local_pose()[1] + torch.tensor([0.004, *[0] * 6], device=sim.device), env_ids=[1])
        sim.update(4)
    close(tray.get_velocity()[:, 0], [0.2, 0.2, 0], 1e-4)
    close(box.get_velocity()[:, 0], [0.2, 0.2, 0], 2e-3)
    close(tray.get_local_pose()[:, 0], [0.1, 0.1, 0])
    close(box.get_local_pose()[:, 0], [0.1, 0.1, 0], 0.01)
    close(grip.slip_speed, 0, 2e-3)

    tray.set_velocity([0, 0, 0], [0, 0, 1], env_ids=[0])
    run(sim, 15)
    close(imu.get_data()["ang_vel"][:, 2], [1, 0, 0])
    close(box.get_velocity()[:, 5], [1, 0, 0], 0.02)
    close(box.get_velocity()[1:], 0, 2e-3)  # The tray that is no longer placed has stopped.
    sim.reset()
    close(tray.get_velocity(), 0)


def test_p5_a_tray_that_jumps_flings_nothing(make_sim):
    sim = make_sim()
    tray, box = add_slab(sim, body_type="kinematic"), add_box(sim, edge=0.1, init_pos=(0, 0, 1.05))
    for pause, x in ((4, 0.5), (100, 0.45)):
        sim.update(pause)
        tray.set_local_pose([x, 0, 0.99, *UPRIGHT])
        sim.update(4)
        close([tray.get_velocity()[0, 0], box.get_velocity()[0, 0]], 0, 1e-6)


@pytest.mark.parametrize("limit", [3, 30])
@pytest.mark.parametrize("is_drive", [False, True])
def test_p6_gravity_compensation_is_the_drives_effort(make_sim, mjcf, is_drive, limit):
    lever = f'<body pos="0 0 2"><joint name="a" axis="0 -1 0"/><geom size=".05" pos="1 0 0" mass="{10 / G}"/></body>'
    servo = f'<actuator><position joint="a" kp="100" kv="5" forcerange="-{limit} {limit}"/></actuator>'
    sim, drives = make_sim(), {"stiffness": 100, "damping": 5, "max_effort": limit} if is_drive else None
    arm = sim.add_robot(RobotCfg(fpath=mjcf(lever, servo), gravity_compensation=True, joint_drive_props=drives))
    run(sim, 15)
    close(arm.get_qf(), min(limit, 10))
    close(arm.live.applied_effort, min(limit, 10))
    close(arm.get_qpos(), -max(10 - limit, 0) / (10 / G) * 0.3**2 / 2, 0.01)


@pytest.mark.backends("warp")
def test_p7_a_force_acts_at_the_centre_of_mass_of_the_welded_whole(make_sim, mjcf):
    trunk = (
        '<body name="trunk" pos="0 0 .3"><geom size=".1" mass="3"/></body>'
        '<body name="head" pos=".2 .1 .5"><geom size=".05" mass="1"/></body>'
    )
    sim = make_sim(2, gravity=(0, 0, 0))
    robot = sim.add_robot(RobotCfg(fpath=mjcf(f'<body pos="0 0 1"><freejoint/>{trunk}</body>')))
    robot.set_mass(5.0, "head", env_ids=[1])
    robot.set_external_wrench([8, 0, 0])
    run(sim, 25)
    close(robot.get_velocity(), [[1, 0, 0, 0, 0, 0], [0.5, 0, 0, 0, 0, 0]], 1e-4)


def urdf_lever(tmp_path, mass, axis):
    inertial = (
        f'<inertial><origin xyz=".2 0 0"/><mass value="{mass}"/><inertia ixx=".001" iyy=".001" izz=".001"/></inertial>'
    )
    joint = (
        f'<parent link="base"/><child link="arm"/><axis xyz="{axis}"/>'
        '<limit lower="-3" upper="3" effort="100" velocity="2"/>'
    )
    text = (
        f'<robot name="r"><link name="base"/><link name="arm">{inertial}</link>'
        f'<joint name="a" type="revolute">{joint}</joint></robot>'
    )
    (path := tmp_path / "lever.urdf").write_text(text)
    return path


DRIVES = [{"stiffness": 1e4, "damping": 10}, {"drive_type": "velocity", "damping": 50}, {"drive_type": "effort"}]


@pytest.mark.parametrize("drives", [*DRIVES, {"stiffness": 300, "damping": 1}])
@pytest.mark.parametrize(("mass", "axis"), [(0.1, "0 0 1"), (10, "0 1 0"), (10, "0 -1 0")])
def test_f7_a_drive_takes_a_joint_to_its_speed_limit_and_no_faster(make_sim, tmp_path, mass, axis, drives):
    sim = make_sim(2, ground=False)
    arm = sim.add_robot(RobotCfg(fpath=urdf_lever(tmp_path, mass, axis), joint_drive_props=drives))
    command = torch.tensor([[1.0], [-1.0]]) * (2.5 if "stiffness" in drives else 100)
    arm.set_control(command)
    speeds = torch.cat([sim.update() or arm.get_qvel() for _ in range(100)], 1)
    assert speeds.abs().max() < 2.03
    close(speeds[:, -1], [2, -2], 0.03)
    close(arm.get_control(), command)
    close(arm.get_qf(), arm.live.applied_effort, 0.3)


@pytest.mark.backends("warp", "mjx")
def test_f7_a_speed_limit_costs_no_strength_and_can_be_changed(make_sim, tmp_path):
    sim, path = make_sim(ground=False), urdf_lever(tmp_path, 40, "0 -1 0")  # Its weight takes 78 of the 100 N m.
    arms = [
        sim.add_robot(RobotCfg(fpath=path, joint_drive_props=DRIVES[0] | {"max_velocity": speed})) for speed in (0.1, 0)
    ]
    for arm in arms:
        arm.set_control([2.5])
    run(sim, 15)
    close(arms[0].get_qvel(), 0.1, 0.005)
    assert arms[1].get_qvel() > 3


def test_f7_joints_that_pull_on_each_other_keep_their_limits_and_repeat_from_a_snapshot(make_sim, mjcf):
    sim, rng = make_sim(8, ground=False), np.random.default_rng(0)
    drives = {"stiffness": 500, "damping": 10, "max_effort": 50, "max_velocity": {"shoulder": 1, "elbow|twist": 3}}
    arm = sim.add_robot(RobotCfg(fpath=mjcf(ARM), joint_drive_props=drives))
    speeds = []
    for _ in range(10):
        arm.set_control(rng.uniform(-1, 1, (8, 3)))
        speeds += [sim.update() or arm.get_qvel().abs() for _ in range(round(0.2 / DT))]
    # For a moment, a joint is knocked faster when its neighbour turns round.
    close(torch.cat(speeds).quantile(0.9, dim=0) / torch.tensor([1, 3, 3]), 1, 0.03)
    state = sim.get_state()
    ends = [sim.set_state(state) or sim.update(4) or arm.get_qvel() for _ in range(2)]
    assert torch.equal(*ends)
