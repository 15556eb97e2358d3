from pathlib import Path

import gymnasium
import mujoco
import pytest
import torch
from scenes import ARM, DT, G, add_dog, close, run

from embodichain.lab.sim.cfg import JointDrivePropertiesCfg, RobotCfg

BALL = '<body pos="0 0 1"><freejoint/><geom size="0.1"/></body>'
SLIDER = '<body pos="0 0 1"><joint name="x" type="slide" axis="1 0 0"/><geom size="0.1" mass="2"/></body>'


def test_drives_follow_their_formula_and_the_later_pattern_wins(make_sim, mjcf):
    drives = JointDrivePropertiesCfg(stiffness={".*": 10, "elbow": 30}, damping=2, max_effort={"twist": 1})
    arm = make_sim(2).add_robot(RobotCfg(fpath=mjcf(ARM), joint_drive_props=drives, init_qpos={"elbow": 0.5}))
    assert arm.joint_names == arm.control_names == ["shoulder", "elbow", "twist"]
    close(arm.get_qf(), 0)
    arm.set_control([1, 1, 1])
    arm.set_qvel([[1]], joint_ids=[0])
    arm.set_gains(stiffness=4, damping=1, control_ids=[0], env_ids=[1])
    close(arm.get_qf(), [[10 - 2, 15, 1], [4 - 1, 15, 1]])
    assert arm.effort_limits.tolist() == [torch.inf, torch.inf, 1]
    assert arm.qpos_limits[0].tolist() == arm.control_limits[0].tolist() == [-2, 2]


@pytest.mark.parametrize(
    ("drives", "speed"),
    [({"drive_type": "effort"}, 3 / 2 * 0.5), ({"drive_type": "velocity", "damping": 100}, 3)],
)
def test_effort_and_velocity_drives(make_sim, mjcf, drives, speed):
    sim = make_sim()
    slider = sim.add_robot(RobotCfg(fpath=mjcf(SLIDER), joint_drive_props=drives))
    slider.set_control([3.0])
    sim.update(100)
    close(slider.get_qvel(), speed, 1e-4)


def test_a_drive_replaces_a_motor_and_keeps_its_limit_but_not_its_defaults(make_sim, mjcf):
    sections = '<default><motor gear="5" ctrlrange="-2 2"/></default><actuator><motor joint="x"/></actuator>'
    slider = make_sim(2).add_robot(RobotCfg(fpath=mjcf(SLIDER, sections), joint_drive_props={"stiffness": 1}))
    slider.set_control([[3.0], [30.0]])
    assert slider.control_names == ["x"] and slider.get_qf().tolist() == [[3], [10]]


def test_each_copy_starts_at_its_own_pose_with_servos_holding_it(make_sim, mjcf):
    sections = """<actuator><position joint="shoulder" kp="9"/><position joint="elbow" kp="9"/></actuator>
                  <keyframe><key qpos="0.1 0.2 0.3" ctrl="0.15 0.25"/></keyframe>"""
    sim, path = make_sim(), mjcf(ARM, sections)
    keyed = sim.add_robot(RobotCfg(fpath=path, fixed_base=False))
    posed = sim.add_robot(RobotCfg(fpath=path, init_pos=(2, 0, 1), init_qpos={"elbow": -1}))
    run(sim, 5)
    sim.reset()
    close(torch.cat([keyed.get_qpos(), posed.get_qpos()]), [[0.1, 0.2, 0.3], [0.1, -1, 0.3]])
    close(torch.cat([keyed.get_control(), posed.get_control()]), [[0.15, 0.25], [0.15, -1]])
    sim.update(20)
    assert keyed.get_local_pose()[0, 2] < 0.99
    close(posed.get_local_pose(), [2, 0, 1, 0, 0, 0, 1])


def test_a_floating_robot_can_be_fixed_in_its_keyframe_pose(make_sim):
    sim = make_sim(ground=False)
    dog = add_dog(sim, fixed_base=True)
    run(sim, 10)
    close(dog.get_local_pose()[0, :3], [0, 0, 0.314])
    close(dog.get_qpos(), dog.default_qpos, 0.05)


def test_init_pos_replaces_the_pose_of_a_root_inside_a_frame(make_sim, mjcf):
    path = mjcf(f'<body name="target" mocap="true"/><frame pos="5 0 0" euler="0 0 1">{ARM}</frame>')
    arm = make_sim().add_robot(RobotCfg(fpath=path, init_pos=(1, 2, 3)))
    close(arm.get_local_pose()[0], [1, 2, 3, 0, 0, 0.479426, 0.877583])


def test_a_fixed_base_does_not_jam_its_first_link(make_sim, mjcf):
    sim = make_sim()
    arm = sim.add_robot(RobotCfg(fpath=mjcf(ARM)))
    mujoco.mj_forward(sim.mj_model, data := mujoco.MjData(sim.mj_model))
    assert data.ncon == 0 and arm.link_names == ["base", "upper", "lower"]


@pytest.mark.filterwarnings("ignore:.*settotalmass")
def test_masses_are_those_of_the_file_alone(make_sim, mjcf):
    arm = make_sim().add_robot(RobotCfg(fpath=mjcf(ARM, '<compiler settotalmass="7"/>')))
    close(arm.sim.physics_model.body_mass.sum(), 7)


@pytest.mark.parametrize(("ground", "planes"), [(True, ["default_plane", "it/floor"]), (False, ["it/floor"])])
def test_a_files_floor_keeps_its_collision_bits_and_its_sensors(make_sim, mjcf, ground, planes):
    floor = '<geom name="floor" type="plane" size="1 1 1" contype="0" conaffinity="4"/>'
    ball = '<body pos="0 0 .2"><freejoint/><geom name="ball" size="0.1" contype="4" conaffinity="0"/></body>'
    sim = make_sim(ground=ground)
    it = sim.add_robot(
        RobotCfg(uid="it", fpath=mjcf(floor + ball, '<sensor><contact geom1="ball" geom2="floor"/></sensor>'))
    )
    run(sim, 40)
    close(it.get_local_pose()[0, 2], 0.1, 1e-3)
    assert [sim.mj_model.geom(i).name for i in range(sim.mj_model.ngeom)] == [*planes, "it/ball"]
    assert sim.mj_model.nsensor == 1 and it.link_names == ["body_1"]


def test_options_come_from_the_manager_then_the_file_and_one_warning_names_the_rest(make_sim, mjcf, capfd):
    option = """<option timestep="0.001" iterations="1" ls_iterations="80" integrator="RK4" cone="elliptic"
                 impratio="10" gravity="0 0 -1" fricmix="min"><flag sleep="enable" eulerdamp="disable"/></option>
                <size memory="1M"/><visual><global azimuth="10"/></visual>"""
    sim = make_sim(impratio=3, physics_dt=DT)
    with pytest.warns(UserWarning) as caught:
        ball = sim.add_robot(RobotCfg(fpath=mjcf(BALL, option)))
    (message,) = [str(warning.message) for warning in caught]
    for lost in ("timestep=0.001", "iterations=1 ", "integrator=rk4", "impratio=10", "fricmix=min", "sleep"):
        assert lost in message
    assert "cone" not in message and caught[0].filename == __file__ and "WARNING" not in "".join(capfd.readouterr())
    used = sim.mj_model.opt
    assert (used.timestep, used.iterations, used.ls_iterations, used.impratio) == (DT, 100, 80, 3)
    assert (used.integrator, used.cone) == (mujoco.mjtIntegrator.mjINT_IMPLICITFAST, mujoco.mjtCone.mjCONE_ELLIPTIC)
    sim.update(10)
    close(ball.get_velocity()[0, 2], -10 * DT)


def test_an_option_spelled_out_at_its_default_counts_and_the_user_can_lower_iterations(make_sim, mjcf):
    sim = make_sim(iterations=1)
    ball = sim.add_robot(RobotCfg(fpath=mjcf(BALL, '<option integrator="Euler" iterations="1"/>')))
    assert (sim.mj_model.opt.integrator, sim.mj_model.opt.iterations) == (mujoco.mjtIntegrator.mjINT_EULER, 1)
    sim.update(1)
    close(ball.get_velocity()[0, 2], -G * DT)


def test_starting_inside_the_ground_warns(make_sim):
    with pytest.warns(UserWarning, match="'dog' starts 0.2.. m inside the ground"):
        add_dog(make_sim(), init_pos=(0, 0, 0.1))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("<mujoco><worldbody><body>", "XML"),
        ("", "mpty"),
        (
            '<mujoco><asset><mesh file="gone.stl"/></asset></mujoco>',
            "gone.stl",
        ),
    ],
)
def test_a_broken_file_is_named_with_its_cause(make_sim, tmp_path, text, cause):
    (tmp_path / "broken.xml").write_text(text)
    with pytest.raises(ValueError, match=rf"(?s)broken\.xml.*{cause}"):
        make_sim().add_robot(RobotCfg(fpath=tmp_path / "broken.xml"))


def test_drives_leave_a_real_grippers_linkage_to_its_own_actuator(make_sim, robots):
    sim = make_sim()
    drives = JointDrivePropertiesCfg(stiffness={"joint.": 2000}, damping=100)
    arm = sim.add_robot(RobotCfg(fpath=robots / "ufactory_xarm7/xarm7.xml", joint_drive_props=drives))
    assert sorted(arm.control_names) == ["gripper", *(f"joint{i}" for i in range(1, 8))]
    run(sim, 50)
    close(arm.get_qpos(), arm.default_qpos, 0.03)


def test_drives_on_every_joint_leave_a_closed_linkage_free_and_keep_the_joints_order(make_sim, robots):
    sim = make_sim()
    drives = JointDrivePropertiesCfg(stiffness=1000, damping=50)
    arm = sim.add_robot(RobotCfg(fpath=robots / "ufactory_xarm7/xarm7.xml", joint_drive_props=drives))
    assert arm.control_names == [*arm.joint_names[:7], "gripper"] and arm.control_limits[7].tolist() == [0, 255]
    arm.set_control([255.0], [7])
    run(sim, 100)
    assert arm.get_qpos()[0, arm.find_joints("left_driver_joint")] > 0.8


@pytest.mark.filterwarnings("ignore:.*sets options", "ignore:.*settotalmass")
def test_gymnasiums_models_share_a_scene_in_silence(make_sim, capfd):
    sim, folder = make_sim(ground=False), Path(gymnasium.__file__).parent / "envs/mujoco/assets"
    for name in ("humanoid", "half_cheetah", "ant"):
        robot = sim.add_robot(RobotCfg(uid=name, fpath=folder / f"{name}.xml"))
        close(robot.get_mass().sum(), mujoco.MjModel.from_xml_path(robot.cfg.fpath).body_mass.sum(), 1e-4)
    assert sim.mj_model.nkey == 1 and "Attach" not in "".join(capfd.readouterr())


@pytest.mark.parametrize(
    ("worldbody", "sections", "message"),
    [
        ('<geom type="plane" size="1 1 1" pos="0 0 -0.5"/>' + BALL, "", r"ground under \['dog'\] down to -0.5 m"),
        ('<geom type="plane" size="1 1 1" pos="0 0 0.5"/>' + BALL, "", "at 0.5 m, is replaced"),
        (BALL, '<default><geom contype="2" conaffinity="2"/></default>', "fall through the ground"),
    ],
)
def test_what_would_surprise_is_warned_of(make_sim, mjcf, worldbody, sections, message):
    sim = make_sim()
    add_dog(sim)
    with pytest.warns(UserWarning, match=message):
        sim.add_robot(RobotCfg(fpath=mjcf(worldbody, sections)))


def test_the_managers_gravity_beats_a_files_flag(make_sim, mjcf):
    sim = make_sim(gravity=(0, 0, -2))
    with pytest.warns(UserWarning, match="flag gravity"):
        ball = sim.add_robot(RobotCfg(fpath=mjcf(BALL, '<option><flag gravity="disable"/></option>')))
    sim.update(1)
    close(ball.get_velocity()[0, 2], -2 * DT)
