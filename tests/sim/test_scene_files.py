"""A file is a scene: its robot, furniture, loose objects, floor and options. Cases F1 to F4, F12, F14 and F15."""

import mujoco
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from public_files import DM_CONTROL, GYMNASIUM, MENAGERIE, METAWORLD, PLAYGROUND, ROBOTICS
from scenes import ARM, DT, G, add_ball, add_box, add_camera, add_touch, close, plain_data, run

from embodichain.lab.sim.cfg import ArticulationCfg, RobotCfg
from embodichain.utils.rotations import pose_to_matrix

pytestmark = pytest.mark.filterwarnings("ignore:.*sets options", "ignore:.*settotalmass")

KITCHEN = f"""
<geom name="floor" type="plane" size="2 2 1"/>
<geom name="table" type="box" size=".3 .3 .02" pos="1 0 .4"/>
<geom type="box" size=".05 .05 .05" pos="-1 0 .05"/>
<body name="cube" pos="1 0 .5"><freejoint/>
  <body name="cube_mesh"><geom type="box" size=".02 .02 .02" mass=".1"/></body></body>
<body name="cupboard" pos="0 1 .2"><geom type="box" size=".1 .1 .2"/>
  <body name="drawer" pos="0 -.2 .1"><joint name="drawer" type="slide" axis="0 1 0"/><geom size=".05"/></body>
</body>
<body name="target" mocap="true" pos="0 0 2"><geom size=".01" contype="0" conaffinity="0"/></body>
{ARM}"""
SERVOS = '<actuator><position joint="shoulder" kp="50" kv="5"/><position joint="elbow" kp="50" kv="2"/></actuator>'


@pytest.fixture
def kitchen(mjcf):
    return mjcf(KITCHEN, SERVOS)


def body_poses(sim, uid):
    asset = sim.assets[uid]
    return asset.get_link_pose(asset.link_names, to_matrix=True)[0].double()


def test_the_robot_is_told_from_furniture_and_loose_things(make_sim, kitchen):
    sim = make_sim(2)
    arm = sim.add_robot(RobotCfg(uid="arm", fpath=kitchen))
    assert (arm.root_name, arm.own_link_names) == ("base", ["base", "upper", "lower"])
    assert (arm.object_names, arm.furniture_names) == (["cube", "target"], ["table"])
    cube = arm.get_object("cube")
    assert cube is sim.get_rigid_object("arm/cube") and cube.cfg.body_type == "dynamic"
    with pytest.raises(ValueError, match=r"loose object of 'arm'.*'cube'"):
        arm.get_object("table")

    cube.set_mass(0.3, env_ids=[1])
    touch = add_touch(sim, "arm/cube")
    on_table = touch.create_history(
        "it", touch.get_actor_ids("arm/cube"), counterpart_ids=touch.get_actor_ids("arm/table")
    )
    arm.set_control([0.5, 0.5])
    run(sim, 50)
    close(on_table.force[:, 0, 2], [0.1 * G, 0.3 * G], 1e-3)
    info = touch.get_actor_info(touch.get_actor_ids("arm", ["table"])[1, 0])
    assert (info.uid, info.link_name, info.env_id) == ("arm", "table", 1)

    cube.reset([0])
    close(cube.get_local_pose()[:, 2], [0.5, 0.44], 1e-3)
    close(arm.get_control(), 0.5)
    assert (arm.get_qpos()[:, 1] > 0.4).all()


def test_furniture_and_loose_objects_have_their_own_mask_ids_which_last(make_sim, kitchen):
    sim = make_sim()
    arm = sim.add_robot(RobotCfg(uid="arm", fpath=kitchen))
    before = sim.mask_labels
    box = add_box(sim, init_pos=(0, -1, 0.1))
    camera = add_camera(sim, width=9, height=9, intrinsics=(90, 90, 4.5, 4.5))
    seen = {}
    for x, y in ((1, 0), (1.2, 0.2), (-1, 0), (0, -1), (2, 2)):
        camera.look_at(eye=(x, y, 1.5), target=(x, y, 0), up=(1, 0, 0))
        mask = int(camera.get_data()["mask"][0, 4, 4])
        seen[sim.mask_labels[mask]] = mask
    assert list(seen) == ["arm/cube", "arm/table", "scenery", "box", "default_plane"]
    assert [*seen.values()][:2] == [arm.get_object("cube").mask_id, arm.mask_ids["table"]] and seen[
        "box"
    ] == box.mask_id
    assert before.items() <= sim.mask_labels.items()


@given(st.integers(0, 2**32 - 1))
def test_f1_placing_the_root_carries_everything_but_the_floor(make_sim, mjcf, seed):
    key = '<keyframe><key qpos="1 .1 .6 .8 0 .6 0 .05 .1 .2 .3" qvel="1 0 0 0 2 0 0 0 0 0" mpos="0 .5 2"/></keyframe>'
    weld = (
        '<equality><weld body1="cube" relpose="0 0 -.5 1 0 0 1"/>'
        '<connect body1="world" body2="lower" anchor=".5 0 1"/></equality>'
    )
    path, rng = (
        mjcf(f'<frame pos=".1 0 0" euler="0 0 .3">{KITCHEN}</frame>', SERVOS + key + weld),
        np.random.default_rng(seed),
    )
    position, sims = (
        rng.uniform(2, 3, 3),
        [make_sim(ground=False, gravity=(0, 0, 0), cone="elliptic") for _ in range(2)],
    )
    sims[0].add_robot(RobotCfg(uid="it", fpath=path))
    moved = sims[1].add_robot(RobotCfg(uid="it", fpath=path, init_pos=position, init_rot=rng.uniform(-180, 180, 3)))
    close(moved.get_local_pose()[0, :3], position)
    move = moved.get_local_pose(True)[0].double() @ sims[0].assets["it"].get_local_pose(True)[0].double().inverse()
    for _ in range(2):
        close(body_poses(sims[1], "it"), move @ body_poses(sims[0], "it"), 2e-3)
        for sim in sims:
            sim.update(2)
    here, there = (sim.mj_model for sim in sims)
    close(there.geom("it/table").pos, (move @ torch.tensor([*here.geom("it/table").pos, 1]))[:3])
    close(
        np.r_[there.geom("it/floor").pos, there.geom("it/floor").quat],
        np.r_[here.geom("it/floor").pos, here.geom("it/floor").quat],
    )


def test_f1_both_of_alohas_arms_move(make_sim):
    sim, path = make_sim(2), MENAGERIE / "aloha/aloha.xml"
    aloha = sim.add_robot(RobotCfg(fpath=path, init_pos=(0, 0, 0.8)))
    bases, plain = ["left/base_link", "right/base_link"], mujoco.MjModel.from_xml_path(str(path))
    gap = plain.body(bases[1]).pos - plain.body(bases[0]).pos
    right = np.add(gap, (0, 0, 0.8))
    close(aloha.get_link_pose(bases)[0, :, :3], [(0, 0, 0.8), right])
    aloha.set_local_pose([1, 0, 0.5, 0, 0, 0.5**0.5, 0.5**0.5], env_ids=[1])
    close(aloha.get_link_pose(bases[1])[:, :3], [right, (1, gap[0], 0.5)])
    aloha.reset()
    close(aloha.get_link_pose(bases[1])[:, :3], right)


def test_f1_fetch_is_its_files_robot(make_sim):
    sim = make_sim()
    fetch = sim.add_robot(RobotCfg(fpath=ROBOTICS / "fetch/reach.xml", init_pos=(0, 0, 0)))
    assert fetch.root_name == "robot0:base_link" and fetch.object_names == ["robot0:mocap"]
    close(fetch.get_local_pose()[0, :3], 0)
    close(fetch.get_link_pose("table0")[0, :3], [1.3 - 0.2869, 0.75 - 0.2641, 0.2])


def test_f1_a_urdf_whose_world_has_two_children_moves_whole(make_sim, tmp_path):
    link = '<link name="{0}"><collision><geometry><sphere radius=".1"/></geometry></collision></link>'
    joint = '<joint name="{0}" type="fixed"><parent link="world"/><child link="{0}"/><origin xyz="{1} 0 0"/></joint>'
    parts = "".join((link + joint).format(*own) for own in (("left", -1), ("right", 1)))
    (path := tmp_path / "two.urdf").write_text(f'<robot name="two"><link name="world"/>{parts}</robot>')
    both = make_sim().add_robot(RobotCfg(fpath=path, init_pos=(0, 0, 1)))
    close(both.get_link_pose(["left", "right"])[0, :, :3], [[0, 0, 1], [2, 0, 1]])


@pytest.mark.parametrize("sections", [SERVOS, ""])
@pytest.mark.parametrize("switch", [{"gravity_compensation": True}, {"self_collision": False}, {"fixed_base": True}])
def test_f2_switches_act_on_the_robot_alone(make_sim, mjcf, switch, sections):
    table = '<body name="table" pos="1 0 .2"><geom type="box" size=".3 .3 .2"/></body>'
    cube = '<body name="cube" pos="1 0 .6"><freejoint/><geom type="box" size=".02 .02 .02"/></body>'
    sim = make_sim()
    arm = sim.add_robot(RobotCfg(fpath=mjcf(cube + table + ARM, sections), **switch))
    run(sim, 50)
    close(arm.get_object("cube").get_local_pose()[0, 2], 0.42, 1e-3)


def contacts_of(model, data):
    mujoco.mj_forward(model, data)
    return {(x.dim, *x.friction, *x.solref, *x.solimp, x.includemargin) for x in data.contact if x.exclude == 0}


@pytest.mark.parametrize(
    ("path", "friction"),
    [(DM_CONTROL / "cheetah.xml", 1.0), (PLAYGROUND / "locomotion/go1/xmls/scene_mjx_feetonly_flat_terrain.xml", 0.6)],
)
def test_f3_a_floor_keeps_its_contact_settings_and_keeps_them_to_its_file(make_sim, path, friction):
    sim, plain = make_sim(), mujoco.MjModel.from_xml_path(str(path))
    robot = sim.add_robot(RobotCfg(uid="it", fpath=path))
    history = (touch := add_touch(sim, "default_plane")).create_history("all", touch.get_actor_ids("default_plane"))
    sim.update(round(1 / sim.physics_dt))
    close(history.force[0, 0, 2] / (-G * robot.get_mass().sum()), 1, 0.05)
    ours, theirs = plain_data(sim.physics_model), mujoco.MjData(plain)
    ours.qpos = theirs.qpos = sim.world.backend.state("qpos")[0]
    assert (found := contacts_of(sim.physics_model, ours)) == contacts_of(plain, theirs)
    assert {contact[1] for contact in found} == {friction}

    box = add_box(sim, init_pos=(5, 0, 0.1))
    box.set_velocity([1, 0, 0])
    sim.update(round(0.5 / sim.physics_dt))
    assert box.get_local_pose()[0, 0] - 5 == pytest.approx(1 / (2 * G), rel=0.15)  # Its own friction, of 1.


def test_the_ground_sinks_to_a_low_floor_unless_the_file_is_raised(make_sim):
    for lift in (0, 0.913):
        sim = make_sim()
        sawyer = sim.add_robot(RobotCfg(fpath=METAWORLD / "sawyer_push_v3.xml", init_pos=(0, 0, lift)))
        sawyer.get_object("obj").set_local_pose([2, 0, lift + 0.02, 0, 0, 0, 1])
        sim.update(600)
        close(sawyer.get_object("obj").get_local_pose()[0, 2], lift - 0.913 + 0.02, 2e-3)


def test_f4_a_fluid_stays_with_its_file(make_sim):
    sims = make_sim(ground=False), make_sim(ground=False)
    swimmers = [sim.add_robot(RobotCfg(fpath=GYMNASIUM / "swimmer.xml")) for sim in sims]
    cube = add_box(sims[1], init_pos=(5, 5, 0))
    for sim, swimmer in zip(sims, swimmers, strict=True):
        swimmer.set_control([1, -1])
        sim.update(200)
    close(cube.get_local_pose()[0, 2], -G / 2, 0.03)
    close(swimmers[1].get_qpos(), swimmers[0].get_qpos(), 1e-4)


def test_the_managers_fluid_slows_every_asset(make_sim):
    sim = make_sim(ground=False, viscosity=10)
    ball = add_ball(sim, radius=0.05)
    sim.update(400)
    diameter = 2 * 0.05 * (3 / 5) ** 0.5  # MuJoCo's is that of the box with the same inertia.
    close(ball.get_velocity()[0, 2], -G / (3 * np.pi * 10 * diameter), 1e-3)


RIG = """
<body pos="0 0 .5"><joint name="a" type="slide" range="-.3 .3" stiffness="40" damping="3" frictionloss="1"/>
  <geom size=".1" mass="1"/>
  <body pos=".15 0 0"><joint name="b" axis="0 1 0"/><geom size=".1" pos=".02 0 0"/></body></body>
<body pos="1 0 .15"><joint name="c" type="slide"/><geom size=".1" mass="1"/></body>
<body pos="2 0 .5"><joint name="d" type="slide"/><geom size=".1" mass="1"/></body>"""
RIG_SECTIONS = (
    '<equality><joint joint1="d"/></equality><actuator><motor joint="a" ctrlrange="-5 5" group="2"/></actuator>'
)
FLAGS = [
    "constraint",
    "equality",
    "frictionloss",
    "limit",
    "contact",
    "spring",
    "damper",
    "clampctrl",
    "actuation",
    "filterparent",
]


@pytest.mark.parametrize(
    "option",
    [
        *(f'<option><flag {flag}="disable"/></option>' for flag in FLAGS),
        '<option actuatorgroupdisable="2"/>',
        '<option o_margin=".02" o_solref=".05 1"><flag override="enable"/></option>',
    ],
)
def test_f4_each_of_two_files_moves_as_it_does_alone(make_sim, mjcf, option):
    paths = {"odd": mjcf(RIG, RIG_SECTIONS + option), "plain": mjcf(RIG, RIG_SECTIONS)}
    floor = '<geom type="box" size="3 .5 .1" pos="0 0 -.1"/>'
    for path in paths.values():
        path.write_text(path.read_text().replace("<worldbody>", "<worldbody>" + floor))

    def motion(*uids):
        sim = make_sim(ground=False)
        rigs = [sim.add_robot(RobotCfg(fpath=paths[uid], init_pos=(0, 3 * len(uid), 0.5))) for uid in uids]
        for rig in rigs:
            rig.set_control([-30.0])
        sim.update(100)
        return torch.cat([rig.get_qpos() for rig in rigs])

    alone = torch.cat([motion("odd"), motion("plain")])
    assert (alone[0] - alone[1]).abs().max() > 1e-3
    close(motion("odd", "plain"), alone, 1e-4)


@pytest.mark.parametrize(
    ("option", "setting"),
    [
        ('gravity="0 0 -1.6"', "gravity"),
        ('><flag gravity="disable"/></option><option', "gravity"),
        ('density="9"', "density"),
    ],
)
def test_f4_a_pair_that_cannot_share_a_world_is_refused_by_the_setting_that_decides(make_sim, mjcf, option, setting):
    paths = mjcf(ARM, '<option density="1"/>'), mjcf(ARM, f"<option {option}/>")
    sim = make_sim()
    sim.add_robot(RobotCfg(uid="first", fpath=paths[0]))
    with pytest.raises(ValueError, match=f"'first' and 'second'.*SimulationManagerCfg's {setting}"):
        sim.add_robot(RobotCfg(uid="second", fpath=paths[1], init_pos=(2, 0, 1)))
    assert list(sim.assets) == ["first"]
    sim = make_sim(gravity=(0, 0, -G), density=0)
    arms = [sim.add_robot(RobotCfg(fpath=path, init_pos=(2 * i, 0, 1))) for i, path in enumerate(paths)]
    run(sim, 5)
    close(arms[0].get_qpos(), arms[1].get_qpos())


@pytest.mark.parametrize(
    ("sections", "dt"),
    [
        ("", DT),
        ('<option timestep=".001"/>', 0.001),
        ('<option timestep=".02"/>', DT),
        ('<equality><joint joint1="elbow" joint2="twist" solref=".005"/></equality>', 0.002),
        ('<actuator><position joint="elbow" kp="2000" kv="200" forcerange="-12 12"/></actuator>', 0.002),
    ],
)
def test_a_file_gets_the_time_step_that_it_needs(make_sim, mjcf, sections, dt):
    sim = make_sim(ground=False)
    ball = add_ball(sim, init_pos=(3, 0, 0))
    sim.add_robot(RobotCfg(fpath=mjcf(ARM, sections)))
    sim.update(10)
    assert sim.physics_dt == dt
    close(ball.get_velocity()[0, 2], -10 * dt * G)


def test_the_time_step_stays_once_it_is_in_use(make_sim, mjcf):
    sim = make_sim()
    sim.update()
    with pytest.warns(UserWarning, match="needs substeps of 0.002 s"):
        sim.add_robot(RobotCfg(fpath=mjcf(ARM, '<default><geom solref=".004"/></default>')))
    assert sim.physics_dt == sim.physics_model.opt.timestep == DT


@pytest.mark.backends("warp")
def test_an_equality_is_switched_per_env_until_a_reset(make_sim, mjcf):
    ball = '<body name="ball" pos="0 0 1"><freejoint/><geom size=".1"/></body>'
    sim = make_sim(2)
    it = sim.add_articulation(
        ArticulationCfg(fpath=mjcf(ball, '<equality><weld name="grip" body1="ball"/></equality>'))
    )
    it.set_equality_active("grip", False, env_ids=[1])
    run(sim, 10)
    close(it.get_local_pose()[:, 2], [1, 1 - G * 0.2 * 0.205 / 2], 2e-3)
    assert it.get_equality_active().tolist() == [[True], [False]]
    it.reset()
    run(sim, 10)
    close(it.get_local_pose()[:, 2], 1, 2e-3)


WHEEL = '<body pos="0 0 1"><joint name="a"/><geom size=".1" mass="2"/></body>'
DELAYED = '<actuator><position joint="a" kp="50" kv="1" delay=".02" nsample="4" interp="{}"/></actuator>'


@pytest.mark.parametrize(
    "sections",
    [
        DELAYED.format("zoh"),
        '<actuator><position joint="a" kp="50" kv="1" timeconst=".05"/></actuator>',
        '<actuator><intvelocity joint="a" kp="50" kv="1" actrange="-2 2"/></actuator>',
        '<actuator><pid joint="a" kp="50" kv="1" slewmax="2"/></actuator>',
    ],
)
def test_f12_a_servo_with_a_memory_holds_its_start(make_sim, mjcf, sections):
    sim = make_sim()
    wheel = sim.add_robot(RobotCfg(fpath=mjcf(WHEEL, sections), init_qpos={"a": 0.7}))
    for _ in range(10):
        sim.update(1)
        close(wheel.get_qpos(), 0.7)


@pytest.mark.backends("warp")
@pytest.mark.parametrize("option", ["", '<option timestep=".001"/>'])
def test_f12_a_delay_is_waited_for_after_joining_late_and_after_a_reset(make_sim, mjcf, option):
    sim = make_sim(physics_dt=0.001 if option else None)
    add_ball(sim, init_pos=(2, 0, 0.05))
    run(sim, 10)
    wheel = sim.add_robot(RobotCfg(fpath=mjcf(WHEEL, DELAYED.format("linear") + option), init_qpos={"a": 0.7}))
    for _ in range(2):
        wheel.set_control([1.5])
        sim.update(round(0.02 / sim.physics_dt))
        close(wheel.get_qpos(), 0.7, 1e-4)
        sim.update(1)
        assert wheel.get_qvel() > 1
        wheel.reset()
    run(sim, 3)
    close(wheel.get_qpos(), 0.7, 1e-4)


def test_f14_an_arena_without_a_body_loads_and_is_placed(make_sim, mjcf):
    sim = make_sim()
    arena = sim.add_articulation(
        ArticulationCfg(fpath=mjcf('<geom name="step" type="box" size="1 1 .1"/>'), init_pos=(3, 0, 0.1))
    )
    ball = add_ball(sim, init_pos=(3, 0, 0.3))
    run(sim, 40)
    close(ball.get_local_pose()[0, 2], 0.25, 1e-3)
    with pytest.raises(RuntimeError, match="only init_pos"):
        arena.set_local_pose(arena.get_local_pose())


def test_f15_a_kneeling_go1s_feet_are_in_the_air(make_sim):
    sim, legs = make_sim(2), ["FR", "FL", "RR", "RL"]
    go1 = sim.add_robot(RobotCfg(uid="go1", fpath=MENAGERIE / "unitree_go1/go1.xml"))
    touch = add_touch(sim, robot="go1")
    feet, calves = touch.get_geom_ids("go1", legs), touch.get_actor_ids("go1", [f"{leg}_calf" for leg in legs])
    foot, shin, calf = (
        touch.create_history("feet", feet, counterpart_ids=touch.get_actor_ids("default_plane")),
        touch.create_history("shins", calves, without_geoms=feet),
        touch.create_history("calves", calves),
    )
    kneeling = torch.tensor([0, -0.2, -2.0] * 4)
    go1.set_qpos(kneeling, env_ids=[1])
    go1.set_control(kneeling, env_ids=[1])
    run(sim, 50)
    add_ball(sim, init_pos=(3, 0, 0.05))  # Geoms are renumbered.
    run(sim, 50)
    assert foot.contact.tolist() == [[True] * 4, [False] * 4] and (foot.current_air_time[1] > 0.3).all()
    assert calf.contact.all() and shin.contact.tolist() == [[False] * 4, [True] * 4]
    close(foot.force + shin.force, calf.force, 1e-4)
    close(foot.force[0, :, 2].sum(), G * go1.get_mass()[0].sum(), 0.5)
    info = touch.get_actor_info(feet[1, 2])
    assert (info.link_name, info.geom_name, info.env_id) == ("RR_calf", "RR", 1)
    with pytest.raises(ValueError, match=r"geom of 'go1'.*'FR'"):
        touch.get_geom_ids("go1", "FR_foot")


def test_a_snapshot_holds_loose_objects_and_equalities(make_sim, mjcf):
    sim = make_sim(2)
    weld = '<equality><weld name="grip" body1="cube_mesh" body2="target" active="false"/></equality>'
    arm = sim.add_robot(RobotCfg(fpath=mjcf(KITCHEN, SERVOS + weld)))
    cube, target = map(arm.get_object, arm.object_names)
    arm.set_equality_active("grip", True)
    target.set_velocity([0, 0, 0.5], env_ids=[0])
    run(sim, 3)
    state = sim.get_state()
    run(sim, 10)
    later = cube.get_local_pose()
    assert later[0, 2] > later[1, 2] + 0.04
    sim.reset()
    sim.set_state(state)
    run(sim, 10)
    assert torch.equal(cube.get_local_pose(), later)
    close(pose_to_matrix(target.get_local_pose())[:, 2, 3], [2.13, 2])
