"""Cameras against geometry. Unless a test says otherwise, the camera is at the origin and looks along +Z."""

import tracemalloc

import numpy as np
import pytest
import torch
from scenes import ARM, add_ball, add_box, add_camera, add_wall, centre_of, close, unprojected

from embodichain.lab.sim.cfg import ArticulationCfg, RobotCfg
from embodichain.lab.sim.sensors import Camera, CameraCfg, SensorCfg, ViewFlags
from embodichain.lab.sim.sensors.attachment import resolve_parent_nodes


@pytest.fixture
def void(make_sim):
    return lambda num_envs=1: make_sim(num_envs, ground=False, gravity=(0, 0, 0))


def test_data_has_the_enabled_images_in_their_documented_layout(void):
    sim = void(2)
    add_wall(sim, 2)
    data = add_camera(sim, width=7, height=5, enable_normal=True, enable_position=True).get_data()
    assert data.batch_size == (2,) and {key: (x.shape[1:], x.dtype) for key, x in data.items()} == {
        "color": ((5, 7, 4), torch.uint8),
        "depth": ((5, 7), torch.float32),
        "mask": ((5, 7), torch.int32),
        "normal": ((5, 7, 3), torch.float32),
        "position": ((5, 7, 3), torch.float32),
    }
    close(data["normal"], [0, 0, -1])
    assert (data["color"][..., 3] == 255).all() and sim.mask_labels[data["mask"].unique().item()] == "wall"
    only = SensorCfg.from_dict({"sensor_type": "Camera", "width": 32, "enable_color": False, "enable_mask": False})
    assert only.get_view_attrib() == ViewFlags.DEPTH and list(sim.add_sensor(only).get_data().keys()) == ["depth"]
    assert only.get_intrinsics() == (30, 30, 16, 240)


@pytest.mark.backends("warp")
@pytest.mark.parametrize("body_type", ["dynamic", "kinematic", "static"])
def test_a_moved_wall_is_seen_without_a_step(void, body_type):
    sim = void(2)
    wall, camera = add_wall(sim, 2, body_type=body_type), add_camera(sim)
    wall.set_local_pose([0, 0, 1.05, 0, 0, 0, 1])
    close(camera.get_data()["depth"], 1)
    sim.reset([1])
    close(camera.get_data()["depth"], [[[1]], [[2]]])


@pytest.mark.parametrize("far", [1e30, 1e38, 1e60])
def test_the_sky_stays_empty_however_far_the_far_plane_is(make_sim, far):
    level = CameraCfg.ExtrinsicsCfg(eye=(0, 0, 1), target=(1, 0, 1))
    camera = add_camera(make_sim(1), width=8, height=8, intrinsics=(8, 8, 4, 4), far=far, extrinsics=level)
    data = camera.get_data()[0]
    assert not data["depth"][:4].any() and not data["mask"][:4].any()
    close(data["depth"][4:], 8 / (torch.arange(4)[:, None] + 0.5))


@pytest.mark.backends("warp")
def test_a_mark_falls_where_each_envs_intrinsics_put_it(void):
    sim = void(2)
    mark = add_ball(sim, radius=0.03, init_pos=(0.1, 0.05, 1))
    camera = add_camera(sim, width=320, height=240, intrinsics=(300, 280, 140, 100))
    camera.set_intrinsics(torch.tensor([[200.0, 0, 100], [0, 400, 150], [0, 0, 1]]), [1])
    sim.reset()
    close([centre_of(mask == mark.mask_id) for mask in camera.get_data()["mask"]], [[170, 114], [120, 170]], 0.2)
    matrices, poses = camera.get_opencv_calibration()
    close(camera.get_intrinsics()[0] - matrices[0], [[0, 0, 0.5], [0, 0, 0.5], [0, 0, 0]])
    close(poses, np.eye(4))


@pytest.mark.backends("warp")
def test_depth_runs_along_the_axis_into_the_corners(void):
    sim = void()
    add_wall(sim, 2)
    close(add_camera(sim, intrinsics=(32, 32, 32, 24)).get_data()["depth"], 2)


@pytest.mark.backends("warp")
@pytest.mark.parametrize("with_giant", [False, True])
def test_near_and_far_are_metres_whatever_the_scenes_size(void, with_giant):
    sim = void(3)
    wall = add_wall(sim, 1)
    wall.set_local_pose([[0, 0, z + 0.05, 0, 0, 0, 1] for z in (0.03, 6, 0.009)])
    if with_giant:
        add_box(sim, edge=300, body_type="static", init_pos=(0, 0, -400))
    data = add_camera(sim, near=0.01, far=5, enable_normal=True, enable_position=True).get_data()
    close(data["depth"][0], 0.03, 1e-6)
    assert not any(data[key][1:].any() for key in ("depth", "mask", "normal", "position"))


@pytest.mark.backends("warp")
def test_a_camera_sees_out_of_its_own_housing(void):
    sim = void()
    add_wall(sim, 1), add_box(sim, "housing", edge=0.04, init_pos=(0, 0, 0), init_rot=(180, 0, 0))
    close(add_camera(sim, extrinsics={"parent": "housing"}).get_data()["depth"], 1)


@pytest.mark.backends("warp")
def test_the_mask_has_only_what_is_visible_and_agrees_with_depth(void):
    sim = void()
    wall, plate = add_wall(sim, 2), add_box(sim, "plate", edge=0.4, init_pos=(0, 0, 1.2))
    add_ball(sim, "behind", init_pos=(0, 0, -1)), add_ball(sim, "hidden", init_pos=(0, 0, 1.7))
    add_box(sim, "beside", edge=1, init_pos=(2, 0, 0))
    data = add_camera(sim, enable_antialiasing=True).get_data()
    assert set(data["mask"].unique().tolist()) == {wall.mask_id, plate.mask_id}
    close(data["depth"], torch.where(data["mask"] == plate.mask_id, 1, 2))


@pytest.mark.backends("warp")
def test_only_the_env_that_changed_is_drawn_again(void):
    sim = void(8)
    ball, camera = add_ball(sim, init_pos=(0, 0, 0.5)), add_camera(sim)
    before = camera.get_data()
    assert all((image == image[0]).all() for image in before.values())
    camera.get_data(copy=False)["mask"][5] = -7  # A drawing would wipe this out.
    ball.set_local_pose([0.1, 0, 0.5, 0, 0, 0, 1], [1])
    camera.set_intrinsics([50, 50, 32, 24], [2])
    sim.reset([3])
    after = camera.get_data()
    assert (after["depth"] != before["depth"]).flatten(1).any(1).nonzero().flatten().tolist() == [1, 2]
    assert (after["mask"][5] == -7).all()


@pytest.mark.backends("warp")
@pytest.mark.parametrize("parent", ["lower", "arm/tip"])
def test_a_fixed_mark_stays_put_for_a_camera_on_a_turning_arm(void, mjcf, parent):
    sim = void(3)
    arm = sim.add_robot(RobotCfg(uid="arm", fpath=mjcf(ARM)))
    camera = add_camera(sim, enable_position=True, extrinsics={"parent": parent, "pos": (0, 0, -0.1)})
    mark = add_ball(sim, radius=0.1, init_pos=(0.5, 0, 0))
    sim.add_articulation(ArticulationCfg(fpath=mjcf('<site name="s"/><body pos="9 0 0"><geom size=".1"/></body>')))
    arm.set_qpos([[0, 0, 0], [0.1, 0.3, 0], [-0.1, -0.2, 0.1]])
    data = camera.get_data()
    seen = data["mask"] == mark.mask_id
    assert camera.is_attached and seen.flatten(1).any(1).all()
    close((data["position"][seen].cpu() - torch.tensor([0.5, 0, 0])).norm(dim=1), 0.1, 1e-4)
    points = unprojected(data["depth"], camera.get_intrinsics(), camera.get_arena_pose(to_matrix=True))
    close(points[seen.cpu()], data["position"][seen], 1e-4)


@pytest.mark.backends("warp")
def test_the_identity_looks_along_plus_z_alone_and_minus_z_when_mounted(void):
    sim = void()
    add_wall(sim, 1), add_box(sim, "floor", edge=20, init_pos=(0, 0, -12)), add_ball(sim, init_pos=(0, 0, 0))
    free, mounted = add_camera(sim), add_camera(sim, extrinsics={"parent": "ball"})
    close([camera.get_data()["depth"].mean() for camera in (free, mounted)], [1, 2])
    close(mounted.get_local_pose(), [0, 0, 0, 0, 0, 0, 1])
    assert free.group_id != mounted.group_id and not free.is_attached
    free.look_at([0.1, 0.2, 0.3], [0.3, 0.1, 1])
    before = free.get_data()
    free.set_local_pose(free.get_local_pose())
    assert (free.get_data() == before).all()
    free.reset()
    close(free.get_data()["depth"], 1)


@pytest.mark.backends("warp")
def test_joint_link_and_depth_agree_while_a_slider_moves(void, mjcf):
    sim = void()
    path = mjcf('<body name="it" pos="0 0 1.1"><joint type="slide"/><geom type="box" size="9 9 .1"/></body>')
    slider, camera = sim.add_robot(RobotCfg(fpath=path)), add_camera(sim)
    slider.set_qvel(2.0)
    sim.update(4)
    close([slider.get_qpos()[0, 0] + 1, slider.get_link_pose("it")[0, 2] - 0.1], 1.04)
    close(camera.get_data()["depth"], 1.04)


@pytest.mark.parametrize("eye", [(1, 2, 3), (0, 0, 3), (0, 0, -3)])
def test_look_at_centres_its_target_even_along_up(void, eye):
    sim = void()
    ball = add_ball(sim, radius=0.3, init_pos=(0, 0, 0))
    camera = add_camera(sim, extrinsics={"eye": eye, "target": (0, 0, 0)})
    close(centre_of(camera.get_data()["mask"][0] == ball.mask_id), [32, 24], 0.05)
    axes = camera.get_arena_pose(to_matrix=True)[0]
    assert abs(axes[2, 0]) < 1e-6 and axes[2, 1] > -1e-6


def test_init_pose_places_a_camera_in_optical_axes(void):
    sim = void()
    add_wall(sim, 2)
    close(add_camera(sim, init_pos=(0, 0, 5.1), init_rot=(180, 0, 0)).get_data()["depth"], 3)


def test_a_directly_constructed_camera_works_once_it_is_attached(void, mjcf):
    sim = void(2)
    for uid, x in (("left", 0), ("right", 5)):
        sim.add_robot(RobotCfg(uid=uid, fpath=mjcf(ARM), init_pos=(x, 0, 1)))
    camera = Camera(CameraCfg(width=8, height=8, extrinsics={"parent": "right/base", "pos": (0, 1, 0)}), owner=sim)
    with pytest.raises(RuntimeError, match="attach_to_parent_nodes"):
        camera.get_data()
    nodes = resolve_parent_nodes("right/base", sim.assets, 2)
    for call, error, message in [
        (lambda: camera.attach_to_parent_nodes(nodes[:1]), RuntimeError, "1 parent nodes for 2"),
        (lambda: camera.attach_to_parent_nodes([nodes[0], None]), ValueError, "env 1"),
        (lambda: resolve_parent_nodes("base", sim.assets, 2), ValueError, "ambiguous.*'left/base' or 'right/base'"),
        (lambda: resolve_parent_nodes("right/bsae", sim.assets, 2), ValueError, "are 'right/base'"),
        (lambda: resolve_parent_nodes("right/base", sim.assets, 3), RuntimeError, "3 are needed"),
        (lambda: add_camera(sim, extrinsics={"parent": "nose"}), ValueError, "unknown parent"),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert not camera.is_attached and len(sim.sensors) == 1
    camera.attach_to_parent_nodes(nodes)
    close(camera.get_arena_pose()[:, :3], [5, 1, 1])
    assert camera.is_attached and camera.get_data()["depth"].shape == (2, 8, 8)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"intrinsics": (0, 1, 1, 1)}, "intrinsics.*greater than 0"),
        ({"intrinsics": (1, 1, float("nan"), 1)}, "intrinsics.*finite"),
        ({"near": 2, "far": 2}, "near must be less than far"),
        ({"extrinsics": {"quat": (0, 0, 0, 0)}}, "zero quaternion"),
        ({"extrinsics": {"eye": (1, 1, 1), "target": (1, 1, 1)}}, "must be finite and differ"),
        ({"extrinsics": {"eye": (1, 1, 1)}}, "both eye and target"),
        ({"extrinsics": {"pos": (1, 1, 1)}, "init_pos": (1, 0, 0)}, "not both"),
        ({"width": 10**6, "height": 10**6}, "GB of memory"),
    ],
)
def test_a_bad_config_is_refused_and_leaves_no_sensor(void, fields, message):
    sim = void()
    with pytest.raises(ValueError, match=message):
        add_camera(sim, **fields)
    assert not sim.sensors


def test_a_loop_that_keeps_its_latest_reading_needs_three_sets_of_images(make_sim):
    sim = make_sim(64, num_threads=2)
    add_ball(sim, init_pos=(0, 0, 1))
    add_camera(sim).get_data()  # It loads the renderer.
    camera = add_camera(sim, width=128, height=128)
    tracemalloc.start()  # It sees numpy's memory, which large images are in.
    for _ in range(4):
        sim.update(1)
        latest = camera.get_data()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 3 <= peak / sum(image.nbytes for image in latest.values()) < 3.4


def test_bad_calls_change_no_pixel(void):
    sim = void(2)
    add_ball(sim, init_pos=(0, 0, 0.5))
    camera = add_camera(sim)
    before = camera.get_data()
    for call, message in [
        (lambda: camera.set_intrinsics([[1, 1, 1, 1], [-1, 1, 1, 1]]), "positive fx"),
        (lambda: camera.set_intrinsics(torch.ones(3, 3)), r"\[\[fx, 0, cx\]"),
        (lambda: camera.set_intrinsics(torch.ones(3, 4)), "shape"),
        (lambda: camera.set_local_pose([0.0] * 7), "quaternion"),
        (lambda: camera.look_at([0, 0, 1], [0, 0, 1]), "differ"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    assert (camera.get_data() == before).all()


def test_what_cannot_be_drawn_is_refused_by_name_in_either_order(void, mjcf):
    cloth = """<body name="rack"><flexcomp name="towel" type="grid" count="3 3 1" spacing=".1 .1 .1" dim="2">
        <edge equality="true"/></flexcomp></body>"""
    cfg, first, second = ArticulationCfg(fpath=mjcf(cloth)), void(), void()
    first.add_articulation(cfg), add_camera(second)
    for call in (lambda: add_camera(first), lambda: second.add_articulation(cfg)):
        with pytest.raises(ValueError, match="cannot draw the flex 'towel'"):
            call()
    assert not second.assets and not second.get_observations()["Camera_0", "depth"].any()
