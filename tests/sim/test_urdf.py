"""URDF and mesh files, as their makers and their exporters write them."""

import codecs
import re
import shutil
import sys

import mujoco
import numpy as np
import pytest
import trimesh
from PIL import Image
from scenes import G, add_ball, add_camera, close, run

from embodichain.lab.sim.cfg import RigidObjectCfg, RobotCfg
from embodichain.lab.sim.shapes import MeshCfg

INERTIAL = '<inertial><mass value="1"/><inertia ixx=".01" iyy=".01" izz=".01" ixy="0" ixz="0" iyz="0"/></inertial>'
FROM_ABOVE = {"eye": (0, 0, 10), "target": (0, 0, 0), "up": (0, 1, 0)}
Z_TO_Y = trimesh.transformations.rotation_matrix(-np.pi / 2, (1, 0, 0))


def link(name, inside="", inertial=INERTIAL):
    return f'<link name="{name}">{inertial}{inside}</link>'


def joint(parent, child, kind="fixed", inside=""):
    return f'<joint name="to_{child}" type="{kind}"><parent link="{parent}"/><child link="{child}"/>{inside}</joint>'


def shape(geometry, tag="visual", inside=""):
    return f"<{tag}><geometry>{geometry}</geometry>{inside}</{tag}>"


def mesh_link(name, filename, tag="visual", scale="1 1 1"):
    return link(name, shape(f'<mesh filename="{filename}" scale="{scale}"/>', tag))


def box(size=(1, 1, 1), at=(0, 0, 0)):
    return trimesh.creation.box(size).apply_translation(at)


@pytest.fixture
def urdf(tmp_path):
    def write(*elements, name="robot.urdf"):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f'<?xml version="1.0"?>\n<robot name="test">\n{"".join(elements)}\n</robot>', "utf-8")
        return path

    return write


@pytest.fixture
def load(make_sim):
    return lambda fpath, **options: make_sim(ground=False).add_robot(RobotCfg(uid="robot", fpath=fpath, **options))


def seen_from_above(asset):
    fields = {"width": 200, "height": 200, "intrinsics": (300, 300, 100, 100), "enable_position": True}
    return add_camera(asset.sim, extrinsics=FROM_ABOVE, **fields).get_data()[0]


def test_every_part_of_a_package_is_there_at_its_scale(urdf, load, tmp_path, monkeypatch):
    package = tmp_path / "my robots" / "bras_articulé"
    for folder in ("a", "b"):
        (package / "meshes" / folder).mkdir(parents=True)
    (package / "package.xml").write_text("<package><name>arm_description</name></package>")
    box((1000, 1000, 1000)).export(package / "meshes/a/link.stl")
    box((1, 1, 3)).export(package / "meshes/b/link.stl", file_type="stl_ascii")
    trimesh.Scene({"one": box(at=(0, -1, 0)), "two": box(at=(0, 1, 1))}).export(package / "meshes/two parts.obj")
    path = urdf(
        mesh_link("small", "package://arm_description/meshes/a/link.stl", scale=".001 .001 .001"),
        mesh_link("tall", r"..\meshes\b\link.stl"),
        mesh_link("pair", "package://arm_description/meshes/two%20parts.obj", "collision"),
        joint("small", "tall", inside='<origin xyz="1.5 0 0"/>'),
        joint("small", "pair", inside='<origin xyz="-1.5 0 0"/>'),
        name="my robots/bras_articulé/urdf/arm.urdf",
    )
    monkeypatch.chdir(package / "meshes")
    robot = load(path)
    image = seen_from_above(robot)
    tops = {name: image["position"][image["mask"] == mask][:, 2].max().item() for name, mask in robot.mask_ids.items()}
    assert tops == pytest.approx({"small": 0.5, "tall": 1.5, "pair": 1.5}, abs=1e-3)
    ball = add_ball(robot.sim, radius=0.1, init_pos=(-1.5, 0, 2))  # Each of the OBJ's objects is a hull of its own.
    run(robot.sim, 50)
    assert ball.get_local_pose()[0, 2] < -2

    (package / "meshes/b/link.stl").unlink()
    with pytest.raises(FileNotFoundError, match=r"arm\.urdf names .*b.*link\.stl"):
        load(path)


def test_poses_and_inertias_are_those_of_mujocos_own_parser(urdf, load):
    rng, elements = np.random.default_rng(0), [link("link_0")]

    def origin():
        return '<origin xyz="{} {} {}" rpy="{} {} {}"/>'.format(*rng.uniform(-1, 1, 6))

    for index, kind in enumerate(["revolute", "fixed", "prismatic", "continuous", "revolute"], 1):
        inertia = '<inertia ixx=".3" iyy=".4" izz=".5" ixy=".02" ixz="-.03" iyz=".04"/>'
        elements.append(
            link(f"link_{index}", inertial=f'<inertial>{origin()}<mass value="{index}"/>{inertia}</inertial>')
        )
        inside = '<axis xyz="{} {} {}"/><limit lower="-1" upper="2" effort="7"/><dynamics damping=".2" friction=".1"/>'
        elements.append(
            joint(f"link_{rng.integers(index)}", f"link_{index}", kind, origin() + inside.format(*rng.normal(size=3)))
        )
    path = urdf('<mujoco><compiler fusestatic="false"/><option gravity="0 1 -3"/></mujoco>', *elements)
    robot, model = load(path), mujoco.MjModel.from_xml_path(str(path))
    model.opt.timestep, model.opt.integrator = 0.005, mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    mujoco.mj_step(model, data := mujoco.MjData(model), 200)
    mujoco.mj_kinematics(model, data)
    robot.sim.update(200)
    close(robot.get_link_pose(robot.link_names)[0, :, :3], [data.body(name).xpos for name in robot.link_names], 1e-4)
    assert robot.effort_limits.tolist() == [7] * 4 and robot.get_qpos().abs().max() > 0.3


def test_a_mimic_joint_follows_its_driver_however_that_is_moved(urdf, load):
    slide = '<axis xyz="1 0 0"/><limit lower="-1" upper="1" effort="50"/>'
    mimic = '<mimic joint="to_left" multiplier="-1" offset="0.02"/>'
    path = urdf(
        *map(link, ("palm", "right", "left")),
        joint("palm", "right", "prismatic", slide + mimic),
        joint("palm", "left", "prismatic", slide),
    )
    close(load(path, init_qpos={"to_left": 0.03}).get_qpos(), [-0.01, 0.03])
    hand = load(path, joint_drive_props={"stiffness": 400, "damping": 50})
    assert hand.control_names == ["to_left"]
    hand.set_qpos([0.05], hand.find_joints("to_left"))
    close(hand.get_qpos(), [-0.03, 0.05])
    hand.set_control([0.03])
    run(hand.sim, 100)
    close(hand.get_qpos(), [-0.01, 0.03], 1e-4)


def test_fixed_and_massless_links_keep_their_names_and_add_no_mass(urdf, load):
    ball = shape('<sphere radius=".2"/>', "collision")
    camera = joint("foot", "camera", inside='<origin xyz="0 0 .3"/>')
    robot = load(
        urdf(link("base", inertial=""), link("foot", ball), link("camera", ball, ""), joint("base", "foot"), camera),
        fixed_base=False,
    )
    close(robot.get_mass(), [0, 1, 0])
    close(robot.get_link_pose("camera")[0, :3], [0, 0, 0.3])
    robot.sim.update(20)
    close(robot.get_velocity()[0, 2], -G * 0.1)


def test_impossible_inertias_are_repaired_with_one_warning_and_the_mass_kept(urdf, load):
    def inertial(xx, yy, zz, xy=0):
        return f'<inertial><mass value="2"/><inertia ixx="{xx}" iyy="{yy}" izz="{zz}" ixy="{xy}"/></inertial>'

    links = {
        "sound": inertial(1, 1, 1.5),
        "lopsided": inertial(1, 1, 3),
        "negative": inertial(1, 1, 1, 2),
        "point": inertial(0, 0, 0),
        "none": "",
    }
    path = urdf(
        link("base"), *(link(name, inertial=x) + joint("base", name, "continuous") for name, x in links.items())
    )
    with pytest.warns(UserWarning, match="of lopsided, negative, point, none$") as caught:
        robot = load(path)
    assert len(caught) == 1
    close(robot.get_mass(), [1, 2, 2, 2, 2, 0], 1e-3)
    close(np.sort(robot.sim.mj_model.body_inertia[2:4]), [[1, 1, 1.5], [1.5, 1.5, 3]])


def test_links_that_always_overlap_do_not_collide_and_others_do(urdf, load):
    ball, slide = shape('<sphere radius=".1"/>', "collision"), '<axis xyz="1 0 0"/>'
    joints = joint("base", "a", "prismatic", slide) + joint(
        "base", "b", "prismatic", slide + '<origin xyz="-.05 0 0"/>'
    )
    path = urdf(
        link("base"),
        *(link(x, ball) for x in "abc"),
        joints,
        joint("base", "c", "prismatic", slide + '<origin xyz="1 0 0"/>'),
    )
    for self_collision, is_pushed in ((True, True), (False, False)):
        robot = load(path, self_collision=self_collision)
        robot.set_qvel([0, 0, -1])
        run(robot.sim, 10)
        close(robot.get_qvel(), [0, 0, -1])
        run(robot.sim, 40)
        assert (robot.get_qpos()[0, 0] < -0.01) == is_pushed


def textured_plate():
    """Red at the top left, green at the top right, blue below."""
    pixels = np.zeros((8, 8, 3), np.uint8)
    pixels[:4, :4, 0] = pixels[:4, 4:, 1] = pixels[4:, :, 2] = 255
    corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
    plate = trimesh.Trimesh(np.c_[4 * corners - 2, np.zeros(4)], [[0, 1, 2], [0, 2, 3]], process=False)
    plate.visual = trimesh.visual.TextureVisuals(uv=corners, image=Image.fromarray(pixels))
    return plate


def strongest_channels(robot):
    return seen_from_above(robot)["color"][[70, 70, 130], [70, 130, 100], :3].argmax(1).tolist()


@pytest.mark.parametrize("suffix", ["obj", "glb"])
def test_a_texture_lies_the_right_way_up(urdf, load, tmp_path, suffix):
    textured_plate().apply_transform(Z_TO_Y if suffix == "glb" else np.eye(4)).export(tmp_path / f"plate.{suffix}")
    assert strongest_channels(load(urdf(mesh_link("plate", f"plate.{suffix}")))) == [0, 1, 2]


def test_a_second_load_converts_nothing_but_notices_edits(urdf, load, tmp_path, monkeypatch):
    textured_plate().export(tmp_path / "plate.obj")
    path, texture = urdf(mesh_link("plate", "plate.obj")), next(tmp_path.glob("*.png"))
    load(path)
    with monkeypatch.context() as patched:
        patched.setitem(sys.modules, "trimesh", None)
        assert strongest_channels(load(path)) == [0, 1, 2]
    Image.new("RGB", (8, 8), "lime").save(texture)
    assert strongest_channels(load(path)) == [1, 1, 1]
    texture.unlink()
    with pytest.warns(UserWarning, match=f"plate.obj is drawn without {texture.name}"):
        load(path)
    box((1, 1, 4)).export(tmp_path / "plate.obj")
    close(seen_from_above(load(path))["depth"][100, 100], 8)


def test_a_dae_is_scaled_by_its_unit_in_a_urdf_an_mjcf_and_a_rigid_object(urdf, load, mjcf, make_sim, tmp_path):
    dae = box((100, 100, 200)).export(file_type="dae").replace(b"<up_axis>", b'<unit meter="0.01" name="cm"/><up_axis>')
    (tmp_path / "box.DAE").write_bytes(dae)
    assets = [
        load(urdf(mesh_link("box", "box.DAE"))),
        load(mjcf('<body><geom type="mesh" mesh="box"/></body>', '<asset><mesh name="box" file="box.DAE"/></asset>')),
        make_sim(ground=False).add_rigid_object(RigidObjectCfg(shape=MeshCfg(tmp_path / "box.DAE"))),
    ]
    close([seen_from_above(asset)["depth"][100, 100] for asset in assets], 9)


@pytest.mark.parametrize(("inverted", "scale"), [(True, "1 1 1"), (False, "-1 1 1")])
def test_a_mesh_that_is_inside_out_or_mirrored_shows_its_outside(urdf, load, tmp_path, inverted, scale):
    mesh = box()
    if inverted:
        mesh.invert()
    mesh.export(tmp_path / "box.stl")
    close(seen_from_above(load(urdf(mesh_link("box", "box.stl", scale=scale))))["depth"][100, 100], 9.5)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-16"),
        lambda text: ("\n  " + text.replace("<robot", "<!-- a -- b <xacro:x/> -->\n<robot")).encode(),
        lambda text: text.replace('"1.0"?', '"1.0" encoding="ISO-8859-1"?').encode("latin-1"),
    ],
)
def test_a_urdf_as_editors_save_it(urdf, load, save):
    path = urdf(link("épaule"), name="ROBOT.URDF")
    path.write_bytes(save(path.read_text("utf-8")))
    assert load(path).link_names == ["épaule"]


def test_an_mjcf_may_have_an_upper_case_suffix(mjcf, load):
    path = mjcf('<body name="a"><geom size="1"/></body>')
    assert load(path.rename(path.with_suffix(".XML"))).link_names == ["a"]


@pytest.mark.parametrize(
    ("elements", "message"),
    [
        (link("a") + link("b"), r"one link that is no joint's child.*\['a', 'b'\]"),
        (link("a") + link("a"), "two links are named 'a'"),
        (link("base") + link("b") + joint("bsae", "b"), "'bsae'; the nearest valid ones are 'base'"),
        (link("a") + link("b") + joint("a", "b", "hinge"), "type of joint 'to_b'"),
        (link("a") + link("b") + link("c") + joint("b", "c") + joint("c", "b"), "form a loop"),
        (link("a", shape('<box size="1,5 1 1"/>')), "in link 'a'.*size=\"1,5 1 1\"> needs 3"),
        (link("a")[:-3], "not well-formed XML.*line"),
        ('<xacro:include filename="x"/>', "xacro template.*xacro .*robot.urdf -o"),
        *(
            (mesh_link("a", f"cut.{kind}"), f"cut.{kind} (is damaged|has no triangles)")
            for kind in ("stl", "glb", "dae")
        ),
        (mesh_link("a", "text.stl"), "text.stl (is damaged|has no triangles)"),
        (mesh_link("a", "robot.urdf"), "not a mesh of a known kind"),
    ],
)
def test_a_broken_file_is_named_and_the_manager_stays_usable(urdf, make_sim, tmp_path, elements, message):
    for name, kind in {"cut.stl": "stl", "cut.glb": "glb", "cut.dae": "dae", "text.stl": "stl_ascii"}.items():
        whole = box().export(file_type=kind)
        (tmp_path / name).write_bytes((whole.encode() if isinstance(whole, str) else whole)[:-130])
    sim = make_sim()
    with pytest.raises(ValueError, match=f"(?s)robot.urdf.*{message}"):
        sim.add_robot(RobotCfg(uid="robot", fpath=urdf(elements)))
    sim.add_robot(RobotCfg(uid="robot", fpath=urdf(link("a"))))
    sim.update(1)


def test_a_menagerie_robot_loads_by_name(load, robots, tmp_path, monkeypatch):
    shutil.copytree(robots / "ufactory_xarm7", tmp_path / "ufactory_xarm7")
    monkeypatch.setenv("MENAGERIE_ROOT", str(tmp_path))
    assert len(load("menagerie:ufactory_xarm7").control_names) == 8
    assert len(load("menagerie:ufactory_xarm7/xarm7_nohand").control_names) == 7
    with pytest.raises(ValueError, match=r"unitree_g02.*unitree_go2"):
        load("menagerie:unitree_g02")


def test_the_so100_moves_to_its_targets(make_sim, robots):
    drives = {"stiffness": 30, "damping": 1, "max_effort": {"gripper": 2}}
    arm = make_sim().add_robot(RobotCfg(fpath=robots / "so100/so100.urdf", joint_drive_props=drives))
    assert arm.link_names[0] == "base" and arm.effort_limits.tolist() == [35] * 5 + [2]
    arm.set_control(target := [1, 1.5, -1.5, 0.5, 2, 1])
    run(arm.sim, 100)
    close(arm.get_qpos(), target, 0.04)


@pytest.mark.parametrize(
    ("start", "inside", "end"),
    [
        ("<robot ", '<gazebo><sensor:camera name="eye"><interface:camera/></sensor:camera></gazebo>', ""),
        ('<robot xmlns="http://www.ros.org" ', "", ""),
        ('<robot xsi:schemaLocation="a b" ', '<material name="black & white" drake:role="x"/>', "\n\0"),
    ],
)
def test_f6_a_urdf_that_is_not_strict_xml_loads_as_in_mujoco(urdf, load, start, inside, end):
    path = urdf(link("a"), link("b"), joint("a", "b", "continuous"), inside)
    path.write_text(path.read_text().replace("<robot ", start) + end)
    assert load(path).joint_names == [mujoco.MjModel.from_xml_path(str(path)).joint(0).name]


@pytest.mark.parametrize(
    ("limit", "rest"),
    [
        ('lower="0" upper="0" effort="50" velocity="1"', 0),
        ('lower="-0.1" upper="-0.1"', -0.1),
        ('lower="-0.1" upper="inf" effort="inf"', -0.1),
        ('lower="0" upper="0" effort="0" velocity="0"', None),
        ('effort="50" velocity="1"', None),
        ('lower="-1e16" upper="1e16"', None),
    ],
)
def test_f8_equal_limits_lock_a_joint_and_four_zeros_do_not(urdf, load, limit, rest):
    robot = load(urdf(link("a"), link("b"), joint("a", "b", "prismatic", f'<axis xyz="0 0 1"/><limit {limit}/>')))
    robot.sim.update(200)
    close(robot.get_qpos(), *((-G / 2, 0.03) if rest is None else (rest, 5e-4)))


def test_limits_in_the_wrong_order_are_none_as_in_mujoco_and_pybullet(urdf, load):
    path = urdf(link("a"), link("b"), joint("a", "b", "revolute", '<limit lower="1" upper="-1"/>'))
    with pytest.warns(UserWarning, match="'to_b' has no limits"):
        assert not load(path).sim.mj_model.jnt_limited.any()


@pytest.mark.parametrize("root", ["world", "floor"])
def test_f8_a_floating_joint_under_a_fixed_link_is_free_from_its_place(urdf, load, root):
    turned = f'<origin xyz="1 0 1" rpy="0 0 {np.pi / 2}"/>'
    path = urdf(
        link(root) + link("table") + link("cube") + link("lid"),
        joint(root, "table", inside=turned),
        joint("table", "cube", "floating", '<origin xyz=".5 0 2"/>'),
        joint("cube", "lid", inside='<origin xyz=".1 0 0"/>'),
    )
    robot = load(path)
    robot.sim.update(100)
    drop = G * 0.5 * 0.505 / 2
    close(robot.get_link_pose(["table", "cube", "lid"])[0, :, :3], [[1, 0, 1], [1, 0.5, 3 - drop], [1, 0.6, 3 - drop]])


def test_f8_a_robot_that_floats_under_bare_frames_is_the_root(urdf, load):
    frames = link("map", inertial="") + link("odom", inertial="") + joint("map", "odom")
    assert load(urdf(frames, link("base"), joint("odom", "base", "floating"))).root_name == "base"


def test_a_planar_joint_has_its_damping(urdf, load):
    robot = load(urdf(link("a"), link("b"), joint("a", "b", "planar", '<axis xyz="0 0 1"/><dynamics damping="2"/>')))
    robot.set_qvel([1, 1, 0])
    robot.sim.update(100)
    close(robot.get_qvel(), [1 / np.e, 1 / np.e, 0], 0.005)


def test_pybullets_friction_tag_is_the_links_friction(urdf, make_sim):
    inside = shape('<box size=".4 .4 .1"/>', "collision") + '<contact><lateral_friction value="0.2"/></contact>'
    sim = make_sim()
    slab = sim.add_robot(RobotCfg(fpath=urdf(link("slab", inside)), fixed_base=False, init_pos=(0, 0, 0.05)))
    run(sim, 10)
    slab.set_velocity([1, 0, 0])
    run(sim, 50)
    close(slab.get_local_pose()[0, 0], 1 / (2 * 0.2 * G), 0.013)


def test_a_point_mass_on_a_sound_link_is_left_as_it_is(urdf, load):
    point = '<inertial><mass value="2"/><inertia ixx="0" iyy="0" izz="0"/></inertial>'
    robot = load(urdf(link("a"), link("tip", inertial=point), joint("a", "tip")), fixed_base=False)
    assert robot.sim.mj_model.body("robot/tip").inertia.tolist() == [0, 0, 0]


def landing_heights(sim, *places):
    balls = [add_ball(sim, f"ball_{index}", 0.05, init_pos=(*place, 1.2)) for index, place in enumerate(places)]
    run(sim, 40)
    return [ball.get_local_pose()[0, 2] - 0.05 for ball in balls]


def posts():
    return [box((0.2, 0.2, 1), (x, 0, 0.5)) for x in (-0.3, 0.3)]


@pytest.mark.parametrize("suffix", ["stl", "glb", "dae", "obj", "ply"])
@pytest.mark.parametrize("is_one_object", [True, False])
def test_f9_a_ball_drops_between_two_posts_of_one_file(urdf, make_sim, tmp_path, suffix, is_one_object):
    parts = [post.apply_transform(Z_TO_Y if suffix == "glb" else np.eye(4)) for post in posts()]
    parts = [trimesh.util.concatenate(parts)] if is_one_object else parts
    path = tmp_path / f"posts.{suffix}"
    if suffix == "dae":
        path.write_bytes(trimesh.exchange.dae.export_collada(parts))
    else:
        trimesh.Scene(parts).export(path)
    sim = make_sim()
    sim.add_robot(RobotCfg(fpath=urdf(mesh_link("posts", path.name, "collision"))))
    sim.add_rigid_object(RigidObjectCfg(shape=MeshCfg(path), init_pos=(0, 1, 0), body_type="static"))
    close(landing_heights(sim, (0, 0), (0.3, 0), (0, 1), (-0.3, 1)), [0, 1, 0, 1], 0.005)


def test_f9_a_solid_in_loose_faces_is_one_part_and_a_sheet_beside_it_another(urdf, make_sim, tmp_path):
    left, right = posts()
    sides = [trimesh.Trimesh(left.vertices + 1e-5 * index, left.faces[own]) for index, own in enumerate(left.facets)]
    screw, lid = box((0.01, 0.01, 0.1), (-0.3, 0, 0.5)), right.submesh([right.face_normals[:, 2] > 0.9])[0]
    trimesh.util.concatenate([*sides, screw, lid]).export(tmp_path / "posts.stl")
    path, sim = urdf(mesh_link("posts", "posts.stl", "collision")), make_sim()
    sim.add_robot(RobotCfg(fpath=path))
    assert sim.physics_model.nmesh == 2
    sim.add_robot(RobotCfg(fpath=path, init_pos=(0, 1, 0), mesh_collision="hull"))
    close(landing_heights(sim, (0, 0), (-0.3, 0), (0, 1)), [0, 1, 1], 0.005)


@pytest.mark.parametrize(("up", "top"), [("y", 2), ("z", 1.5)])
def test_f10_a_gltf_mesh_stands_upright_unless_it_was_made_for_z_up(urdf, load, mjcf, make_sim, tmp_path, up, top):
    box((1, 2, 3), (0, 1, 0)).export(path := tmp_path / "tower.glb")
    in_mjcf = mjcf('<body><geom type="mesh" mesh="tower"/></body>', '<asset><mesh file="tower.glb"/></asset>')
    assets = [
        load(urdf(mesh_link("tower", path.name)), gltf_up=up),
        load(in_mjcf, gltf_up=up),
        make_sim(ground=False).add_rigid_object(RigidObjectCfg(shape=MeshCfg(path, gltf_up=up))),
    ]
    close([seen_from_above(asset)["depth"][95, 100] for asset in assets], 10 - top, 1e-4)


@pytest.mark.parametrize(("mode", "alpha"), [(None, 1), ("OPAQUE", 1), ("MASK", 1), ("BLEND", 0.6)])
def test_f10_a_gltf_material_is_translucent_only_if_it_blends(urdf, load, tmp_path, mode, alpha):
    mesh, material = box(), trimesh.visual.material.PBRMaterial(baseColorFactor=(255, 0, 0, 153), alphaMode=mode)
    mesh.visual = trimesh.visual.TextureVisuals(material=material)
    mesh.export(tmp_path / "box.glb")
    close(load(urdf(mesh_link("box", "box.glb"))).sim.mj_model.geom_rgba, [1, 0, 0, alpha])


def test_f11_a_binary_stl_of_300_000_faces_loads_in_an_mjcf(mjcf, load, tmp_path):
    mesh = trimesh.creation.icosphere(7, 0.5)
    assert len(mesh.faces) > 300_000
    mesh.export(tmp_path / "ball.stl")
    inside = '<geom size=".1"/><geom type="mesh" mesh="ball" contype="0" conaffinity="0" density="0"/>'
    robot = load(mjcf(f"<body>{inside}</body>", '<asset><mesh file="ball.stl"/></asset>'))
    assert robot.sim.mj_model.nmeshface == len(mesh.faces)
    close(robot.sim.mj_model.geom_size[1], 0.5, 1e-3)


def test_a_dae_with_a_damaged_material_keeps_its_shape(urdf, load, tmp_path):
    dae = re.sub(rb'(<instance_effect url="#)', rb"\1lost_", box().export(file_type="dae"))
    (tmp_path / "box.dae").write_bytes(dae)
    with pytest.warns(UserWarning, match="box.dae is drawn without its material"):
        robot = load(urdf(mesh_link("box", "box.dae")))
    close(seen_from_above(robot)["depth"][100, 100], 9.5)


def test_a_texture_keeps_its_size_and_an_obj_without_a_material_its_uvs(urdf, load, tmp_path):
    textured_plate().export(tmp_path / "plate.obj")
    with Image.open(texture := next(tmp_path.glob("*.png"))) as small:
        small.resize((1024, 1024), Image.Resampling.NEAREST).save(texture)
    assert load(urdf(mesh_link("plate", "plate.obj"))).sim.mj_model.tex_width.max() == 1024
    (tmp_path / "bare.obj").write_text(re.sub("(mtllib|usemtl).*", "", (tmp_path / "plate.obj").read_text()))
    look = f'<material name="m"><texture filename="{texture.name}"/></material>'
    assert strongest_channels(load(urdf(link("plate", shape('<mesh filename="bare.obj"/>', inside=look))))) == [0, 1, 2]
