"""Textures and backgrounds per env, optical flow, point clouds, and the colours of real cameras."""

import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from scenes import DT, add_ball, add_box, add_camera, add_wall, centre_of, close

from embodichain.lab.gym import EventCfg, TaskCfg, TaskEnv, terms
from embodichain.lab.sim.cfg import ArticulationCfg, RigidObjectCfg
from embodichain.lab.sim.sensors import CameraCfg, PointCloudCfg, StereoCameraCfg
from embodichain.lab.sim.shapes import CubeCfg

pytestmark = pytest.mark.usefixtures("each_schedule")

ABOVE = {"eye": (0, 0, 3), "target": (0, 0, 0), "up": (0, 1, 0)}
RED, GREEN, BLUE, WHITE = (255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 255, 255)
QUARTERS = np.uint8([[RED, GREEN], [BLUE, WHITE]]).repeat(32, 0).repeat(32, 1)


def plain(colour):
    return np.full((4, 4, 3), colour, np.uint8)


def rgb(camera, **options):
    return camera.get_data(**options)["color"][..., :3].float()


@pytest.fixture
def studio(make_sim, mjcf):
    """A simulation in which each surface shows its own colour."""

    def make(bodies="", num_envs=2, **options):
        light = '<visual><headlight ambient="1 1 1" diffuse="0 0 0" specular="0 0 0"/></visual>'
        bodies += '<light diffuse="0 0 0" specular="0 0 0"/><body name="speck" pos="0 9 9"><geom size=".01"/></body>'
        sim = make_sim(num_envs, **options)
        sim.add_articulation(ArticulationCfg(uid="set", fpath=mjcf(bodies, light)))
        return sim

    return make


def test_a_texture_repeats_at_each_envs_scale_and_offset(studio):
    sim = studio(num_envs=4)
    camera = add_camera(sim, extrinsics=ABOVE)
    before, (ground,) = rgb(camera), (key for key, name in sim.mask_labels.items() if name == "default_plane")
    (quarters,) = sim.appearance.add_textures([QUARTERS])
    scales, offsets = [[0.5], [0.5], [2 / 3]], [[[0, 0]], [[0.5, 0]], [[0, 0.5]]]
    sim.appearance.set_texture([ground], quarters, scales, offsets, env_ids=[0, 1, 2])
    # At (x, y) of (0.5, -0.5), (1.3, -0.5) and (0.5, 0.5). The texture's top left corner is at the origin.
    expected = [[RED, GREEN, BLUE], [GREEN, RED, WHITE], [BLUE, WHITE, RED]]
    close(rgb(camera)[:3, [33, 33, 14], [41, 57, 41]], expected, 2)
    sim.appearance.set_texture([ground], 0, env_ids=[0])
    assert torch.equal(rgb(camera)[[0, 3]], before[[0, 3]])


def test_a_background_fills_what_sees_nothing_and_changes_no_other_image(studio):
    sim = studio('<geom size=".3" rgba="1 1 0 1"/>', ground=False)
    camera = add_camera(sim, extrinsics=ABOVE)
    before = camera.get_data()
    sim.appearance.set_background(sim.appearance.add_textures([QUARTERS]), env_ids=[1])
    close(rgb(camera)[1, [8, 8, 40, 40, 24], [8, 56, 8, 56, 32]], [RED, GREEN, BLUE, WHITE, (255, 255, 0)], 2)
    after = camera.get_data()
    assert (after.exclude("color") == before.exclude("color")).all() and (after[0] == before[0]).all()


def test_a_large_texture_keeps_every_texel_at_four_bytes_and_comes_back_with_a_snapshot(studio):
    sim = studio(num_envs=1)
    stripes = np.tile(np.uint8([[WHITE, RED]]), (8, 2048, 1))
    (number,) = sim.appearance.add_textures([stripes])
    sim.appearance.set_texture([min(sim.mask_labels)], number, scale=1 / 4.096)
    state = sim.get_state()
    sim.appearance.set_texture([min(sim.mask_labels)], 0)
    sim.set_state(state)
    lens = {"intrinsics": (9000, 9000, 0, 0), "extrinsics": ABOVE}  # Three pixels for each texel.
    close(rgb(add_camera(sim, **lens))[0, 1, 1:13:3], [WHITE, RED, WHITE, RED], 2)
    texels = sim.appearance.for_drawing()["texture_pool"].texels
    assert texels.capacity < 4 * 2 * stripes[..., 0].size  # With its mipmaps and their borders.


def test_events_give_links_objects_furniture_and_the_ground_textures_from_a_folder(mjcf, tmp_path):
    (folder := tmp_path / "my textures").mkdir()
    for name, colour in {"a.png": RED, "b.BMP": GREEN, "c.tga": BLUE}.items():
        Image.fromarray(plain(colour)).save(folder / name)
    (folder / "._a.png").write_text("no picture")
    bodies = '<geom name="desk" size=".3" pos="-1 0 1"/><body name="link" pos="0 0 1"><geom size=".3"/></body>'
    cfg = TaskCfg(
        sim={"num_envs": 12},
        articulation=[ArticulationCfg(uid="file", fpath=mjcf(bodies))],
        rigid_object=[RigidObjectCfg(uid="box", shape=CubeCfg((0.5,) * 3), init_pos=(1, 0, 1))],
        sensor=[CameraCfg(uid="eye", width=32, height=32, extrinsics={"eye": (0, -3, 1.1), "target": (0, 0, 1)})],
        events={
            "textures": EventCfg(terms.RandomizeTexture, params={"texture_folder": folder}),
            "background": EventCfg(terms.RandomizeBackground),
        },
    )
    env = TaskEnv(cfg)
    env.reset(seed=0)
    first = env.sim.get_sensor("eye").get_data()
    rows, columns = [16, 16, 16, 30], [6, 16, 26, 16]
    seen = [env.sim.mask_labels[mask] for mask in first["mask"][0, rows, columns].tolist()]
    assert seen == ["file/desk", "file/link", "box", "default_plane"]
    colours = first["color"][:, rows, columns, :3]
    assert ((colours > 0).sum(2) == 1).all() and all(len(part.unique()) > 1 for part in colours.argmax(2).T)
    assert len(first["color"][:, 2].unique(dim=0)) > 8
    env.reset(seed=1)
    assert not torch.equal(env.sim.get_sensor("eye").get_data()["color"], first["color"])
    env.reset(seed=0)
    assert torch.equal(env.sim.get_sensor("eye").get_data()["color"], first["color"])
    env.close()


def test_bad_textures_are_named(make_sim, tmp_path):
    looks = make_sim().appearance
    (tmp_path / "broken.png").write_text("no picture")
    for call, message in [
        (lambda: looks.add_textures([tmp_path / "broken.png"]), "broken.png"),
        (lambda: looks.add_textures([np.zeros((4, 4))]), "uint8"),
        (lambda: looks.set_texture([1], 1), "add_textures"),
        (lambda: looks.set_texture([99], 0), "mask_labels"),
        (lambda: looks.set_background(0.5), "add_textures"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize("distortion", [None, {"coefficients": [-0.2, 0.03]}, {"model": "fisheye"}])
def test_flow_is_how_far_a_mark_has_moved_in_the_image(make_sim, distortion):
    sim = make_sim(2, ground=False, gravity=(0, 0, 0))
    add_wall(sim, 2, body_type="static")
    mark = add_ball(sim, radius=0.04, init_pos=(0.2, -0.1, 1))
    camera = add_camera(sim, width=320, height=240, enable_flow=True, distortion=distortion)
    mark.set_velocity([[2, 1, 0], [-1, 0, 0]])
    assert not camera.get_data()["flow"].any()
    for _ in range(2):
        before = camera.get_data()["mask"] == mark.mask_id
        sim.update(4)
        image = camera.get_data()
        for was, is_mark, flow in zip(before, image["mask"] == mark.mask_id, image["flow"], strict=True):
            close(flow[is_mark].mean(0), centre_of(is_mark) - centre_of(was), 0.4)
            assert flow[is_mark].norm(dim=1).min() > 5 and flow[~is_mark].abs().max() < 1e-3
    sim.reset([0])
    close(camera.get_data()["flow"], torch.stack([0 * image["flow"][0], image["flow"][1]]), 1e-3)


def test_flow_is_exact_for_a_turning_wall_and_a_camera_that_is_moved_between_steps(make_sim):
    sim = make_sim(ground=False, gravity=(0, 0, 0))
    wall = add_wall(sim, 2)
    wall.set_velocity([0, 0, 0], [0, 0, 5])
    camera = sim.add_sensor(StereoCameraCfg(width=64, height=48, enable_flow=True, enable_position=True))
    sim.update(4)
    camera.set_local_pose(camera.get_local_pose() + torch.tensor([0.1, 0, 0.2, 0, 0, 0, 0]))
    sim.update(4)
    state = sim.get_state()
    sim.update(4)
    sim.set_state(state)
    image, turn_back = camera.get_data()[0], np.array([0, 0, -5 * 4 * DT])
    matrix = camera.get_intrinsics()[0][0].double().numpy()
    for eye, x in {"": -0.025, "_right": 0.025}.items():
        points = image[f"position{eye}"].double().numpy().reshape(-1, 3)
        earlier = cv2.projectPoints(points, turn_back, np.array([-x, 0, 0]), matrix, None)[0].reshape(48, 64, 2)
        close(image[f"flow{eye}"], np.dstack(np.indices((48, 64))[::-1]) + 0.5 - earlier, 0.005)


def test_a_skins_flow_follows_its_bones(make_sim, mjcf):
    bones = """<body name="a" pos="0 0 2"><geom size=".01" group="3"/></body>
        <body name="b" pos="0 0 2"><joint type="slide" axis="1 0 0"/><geom size=".01" group="3"/></body>"""
    skin = """<deformable><skin vertex="-1 -1 2  1 -1 2  1 1 2  -1 1 2" face="0 2 1  0 3 2">
        <bone body="a" bindpos="0 0 2" bindquat="1 0 0 0" vertid="0 3" vertweight="1 1"/>
        <bone body="b" bindpos="0 0 2" bindquat="1 0 0 0" vertid="1 2" vertweight="1 1"/></skin></deformable>"""
    sim = make_sim(ground=False)
    sim.add_articulation(ArticulationCfg(fpath=mjcf(bones, skin))).set_qvel([10.0])
    camera = add_camera(sim, enable_flow=True, enable_position=True)
    sim.update(4)
    image = camera.get_data()[0, ...]
    stretch = (image["position"][24, 4:, 0] + 1) / 2.2  # From 0 at the still edge to 1 at the one that moved 0.2 m.
    close(image["flow"][24, 4:, 0], stretch * 0.2 * 60 / 2, 1e-3)


def test_a_point_cloud_fuses_its_cameras_within_a_box(studio):
    sim = studio(num_envs=3)
    ball = add_ball(sim, radius=0.3, init_pos=(0, 0, 0.5), rgba=(0, 0, 1, 1))
    box = add_box(sim, init_pos=(0, 0.6, 0.5), rgba=(1, 0, 0, 1))
    for thing in (ball, box):
        thing.set_local_pose([0, 0, 9, 0, 0, 0, 1], env_ids=[2])
    add_camera(sim, uid="left", extrinsics={"eye": (-2, 0, 0.5), "target": (0, 0, 0.5)})
    lens = {"width": 80, "height": 60, "distortion": {"coefficients": [-0.2]}}
    right = sim.add_sensor(StereoCameraCfg(uid="right", extrinsics={"eye": (2, 0, 0.5), "target": (0, 0, 0.5)}, **lens))
    cloud = sim.add_sensor(PointCloudCfg(cameras=["left", "right"], num_points=200, bounds=((-1, -1, 0.1), (1, 1, 1))))
    data = cloud.get_data()
    assert data["position"].shape == data["color"].shape == (3, 200, 3) and data["is_valid"][:2].all()
    assert not any(values.any() for values in data[2].values())
    offsets, on_ball = data["position"][0] - torch.tensor([0, 0, 0.5]), data["mask"][0] == ball.mask_id
    close(offsets[on_ball].norm(dim=1), 0.3, 1e-4)
    close((offsets[~on_ball] - torch.tensor([0, 0.6, 0])).abs().amax(1), 0.1, 1e-4)
    close(data["color"][0], torch.where(on_ball[:, None], torch.tensor(BLUE), torch.tensor(RED)))
    assert len(offsets.unique(dim=0)) == 200 and (data["mask"][0, ~on_ball] == box.mask_id).all()
    assert 0.1 < (~on_ball).float().mean() < 0.3
    assert (offsets[:, 0] > 0).float().mean() == pytest.approx(80**2 / (80**2 + 64**2), abs=0.03)
    right.look_at((2, 0, 0.5), (3, 0, 0.5), env_ids=[1])
    assert (cloud.get_data()["position"][:2, :, 0].amax(1) > 0.1).tolist() == [True, False]


def test_a_point_cloud_is_an_observation_and_repeats_its_points_if_it_has_too_few():
    eye = CameraCfg(uid="eye", width=4, height=3, extrinsics=ABOVE)
    env = TaskEnv(
        TaskCfg(
            sim={"num_envs": 2},
            sensor=[eye, PointCloudCfg(uid="cloud", cameras=["eye"], num_points=36)],
            observed_sensors=["cloud"],
        )
    )
    env.reset(seed=0)
    observation = env.step(torch.zeros(2, 0))[0]["sensor", "cloud"]
    assert observation["position"][0].unique(dim=0, return_counts=True)[1].tolist() == [3] * 12
    close(observation["position"][..., 2], 0)
    with pytest.raises(ValueError, match="enable_depth"):
        env.sim.add_sensor(PointCloudCfg(cameras=[add_camera(env.sim, uid="blind", enable_depth=False).uid]))
    env.close()


def test_exposure_and_white_balance_scale_the_light_by_stops(studio):
    sim = studio('<geom type="box" size="9 9 .1" rgba=".4 .4 .4 1"/>')
    camera = add_camera(sim, extrinsics=ABOVE, color_model={"exposure": (1, 1), "white_balance": (0.5, 0.5)})
    close((rgb(camera) / rgb(camera, clean=True)) ** 2.2, [2**1.5, 2, 2**0.5], 0.03)
    assert (camera.get_data()["color"][..., 3] == 255).all()


def test_blur_is_opencvs_gaussian_and_leaves_depth_sharp(studio):
    sim = studio('<geom size=".5" pos="1.2 0 .5" rgba="1 .2 0 1"/>')
    camera = add_camera(sim, extrinsics=ABOVE, color_model={"blur": (1.5, 1.5)})
    expected = cv2.GaussianBlur(rgb(camera, clean=True)[0].numpy(), (11, 11), 1.5, borderType=cv2.BORDER_REPLICATE)
    close(rgb(camera)[0], expected, 1.01)
    assert torch.equal(camera.get_data()["depth"], camera.get_data(clean=True)["depth"])


def test_each_env_keeps_its_exposure_for_an_episode(studio):
    sim = studio('<geom type="box" size="9 9 .1" rgba=".4 .4 .4 1"/>', num_envs=16)
    camera = add_camera(sim, width=4, height=4, extrinsics=ABOVE, color_model={"exposure": (-1, 1)})
    first = rgb(camera)[:, 0, 0, 0]
    stops = 2.2 * (first / 102).log2()
    assert stops.abs().max() < 1.03 and stops.std() > 0.3
    sim.update(4)
    sim.reset(range(8))
    is_same = rgb(camera)[:, 0, 0, 0] == first
    assert is_same[8:].all() and is_same[:8].sum() < 3
