"""Lens distortion beside OpenCV, ROS calibrations, and the stereo depth model."""

import cv2
import numpy as np
import pytest
from scenes import add_box, add_camera, add_wall, close

from embodichain.lab.gym.task_files import load_task
from embodichain.lab.sim.sensors import CameraCfg, StereoCameraCfg
from embodichain.utils.config_files import overlay, read_config

CAMERA_INFO = """\
image_width: 160
image_height: 120
camera_name: narrow_stereo
camera_matrix: {rows: 3, cols: 3, data: [110., 0., 78.2, 0., 112., 61.4, 0., 0., 1.]}
distortion_model: plumb_bob
distortion_coefficients: {rows: 1, cols: 5, data: [-0.28, 0.07, 1e-3, -2e-3, 0.]}
"""
TOPIC_ECHO = """\
height: 120
width: 160
distortion_model: equidistant
d: [-0.02, 0.03, -0.01, 0.002]
k: [70.0, 0.0, 80.0, 0.0, 70.0, 60.0, 0.0, 0.0, 1.0]
---
"""


def reprojection_errors(camera, matrix, coefficients, is_fisheye):
    """How far from each pixel OpenCV puts the point that it sees."""
    data = camera.get_data()[0]
    points, project = (
        data["position"].double().numpy().reshape(-1, 1, 3),
        (cv2.fisheye if is_fisheye else cv2).projectPoints,
    )
    pixels = project(points, np.zeros(3), np.zeros(3), matrix, np.array(coefficients, float))[0].reshape(120, 160, 2)
    is_hit = data["mask"].numpy() > 0
    close(data["depth"][is_hit], 0.2, 1e-4)
    return np.linalg.norm(pixels - np.dstack(np.indices((120, 160))[::-1]), axis=2)[is_hit]


@pytest.mark.parametrize(
    ("model", "coefficients", "focal"),
    [
        ("brown_conrady", [0.1, -0.05, 0.003, -0.002, 0.01], 120),
        ("brown_conrady", [-0.35, 0.15, 0, 0, -0.02], 140),
        ("brown_conrady", [0.6, -2.5, 0.001, 0, 1.4, 0.48, -2.3, 1.35], 110),
        ("fisheye", [0.05, -0.01, 0.004, -0.001], 72),
    ],
)
def test_opencv_projects_each_pixels_point_back_onto_it(make_sim, model, coefficients, focal):
    sim = make_sim(ground=False)
    add_wall(sim, 0.2)
    lens = {"intrinsics": (focal, focal * 1.02, 83, 57), "distortion": {"model": model, "coefficients": coefficients}}
    camera = add_camera(sim, width=160, height=120, enable_position=True, **lens)
    errors = reprojection_errors(
        camera, camera.get_opencv_calibration()[0][0].double().numpy(), coefficients, model == "fisheye"
    )
    assert len(errors) == 160 * 120 and errors.max() < 0.01


@pytest.mark.parametrize(
    ("model", "coefficients"),
    [("brown_conrady", [-0.3, 0.02]), ("brown_conrady", [0.5, -0.3]), ("fisheye", [-0.5, 0.1])],
)
def test_a_lens_sees_up_to_where_its_model_folds_back_and_no_ghosts_beyond(make_sim, model, coefficients):
    sim = make_sim(ground=False)
    add_wall(sim, 0.1)
    camera = add_camera(sim, intrinsics=(20, 20, 32, 24), distortion={"model": model, "coefficients": coefficients})
    k1, k2 = coefficients
    fold = min(root for root in np.roots([5 * k2, 0, 3 * k1, 0, 1]).astype(complex) if root.real > 0 == root.imag).real
    rim, mask = fold * (1 + k1 * fold**2 + k2 * fold**4), camera.get_data()["mask"][0]
    radius = np.hypot(*(np.indices((48, 64)) + 0.5 - [[[24]], [[32]]])) / 20
    assert mask[radius < 0.995 * rim].all() and not mask[radius > rim].any()


def test_beyond_a_fisheyes_circle_is_a_black_miss(make_sim):
    sim = make_sim(ground=False)
    add_wall(sim, 0.1)
    data = add_camera(sim, intrinsics=(12, 12, 32, 24), distortion={"model": "fisheye"}).get_data()[0]
    radius = np.hypot(*(np.indices((48, 64)) + 0.5 - [[[24]], [[32]]])) / 12
    assert data["mask"][radius < 1.55].all() and not data["mask"][radius > 1.571].any()
    assert data["color"][0, 0].tolist() == [0, 0, 0, 255]


@pytest.mark.parametrize(
    ("text", "matrix", "coefficients"),
    [
        (CAMERA_INFO, [[110, 0, 78.2], [0, 112, 61.4], [0, 0, 1]], [-0.28, 0.07, 1e-3, -2e-3]),
        (TOPIC_ECHO, [[70, 0, 80], [0, 70, 60], [0, 0, 1]], [-0.02, 0.03, -0.01, 0.002]),
    ],
)
def test_a_ros_calibration_beside_a_config_gives_that_camera(make_sim, tmp_path, text, matrix, coefficients):
    (tmp_path / "left.yaml").write_text(text)
    (tmp_path / "eye.yaml").write_text("{sensor_type: Camera, camera_info: left.yaml, enable_position: true}")
    sim = make_sim(ground=False)
    add_wall(sim, 0.2)
    errors = reprojection_errors(
        sim.add_sensor(read_config(tmp_path / "eye.yaml")), np.array(matrix, float), coefficients, text is TOPIC_ECHO
    )
    assert len(errors) > 19000 and errors.max() < 0.01


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("plumb_bob", "plumbob", "'plumb_bob'"),
        ("image_width", "w", "image_width"),
        ("110., 0.,", "110.,", "nine numbers"),
        ("160", "-1", "width"),
        ("camera_name", "binning_x: -2\nname", "binning_x"),
        ("camera_name", "roi: {x_offset: 100, width: 100}\nname", "must fit"),
    ],
)
def test_a_bad_calibration_is_named(tmp_path, old, new, message):
    (tmp_path / "left.yaml").write_text(CAMERA_INFO.replace(old, new))
    with pytest.raises(ValueError, match=f"left.yaml.*{message}"):
        CameraCfg(camera_info=tmp_path / "left.yaml")


def stereo(sim, **model):
    options = {"width": 200, "height": 60, "intrinsics": (200, 200, 100, 30), "left_to_right_pos": (0.1, 0, 0)}
    return sim.add_sensor(StereoCameraCfg(depth_model=model, enable_disparity=True, **options))


@pytest.mark.parametrize("distance", [1, 2, 4])
def test_stereo_error_grows_with_the_square_of_the_distance(make_sim, distance):
    sim = make_sim(ground=False)
    sim.seed(0)
    add_wall(sim, distance)
    data = stereo(sim, disparity_std=0.2).get_data()[0]
    depth, disparity = (data[key][:, 30:, 0] for key in ("depth", "disparity"))
    assert depth.std().item() == pytest.approx(distance**2 * 0.2 / (200 * 0.1), rel=0.05)
    close(depth * disparity, 200 * 0.1, 1e-3)


def test_stereo_has_holes_just_where_the_right_eye_cannot_see(make_sim):
    sim = make_sim(ground=False)
    add_wall(sim, 2)
    add_box(sim, init_pos=(0, 0, 1.1))  # Its near face spans columns 90 to 130, and hides 10 more from the right eye.
    holes = stereo(sim, disparity_std=0).get_data()["depth"][0, 30, :, 0] == 0
    assert holes.nonzero()[:, 0].tolist() == [*range(10), *range(80, 90)]

    floor = stereo(sloped := make_sim(), disparity_std=0)
    floor.look_at((0, 0, 0.5), (3, 1, 0))
    seen = floor.get_data(clean=True)["depth"][0, :, 40:] > 0
    assert sloped.num_envs == 1 and seen.sum() > 5000 and floor.get_data()["depth"][0, :, 40:][seen].all()


@pytest.mark.parametrize(
    ("more", "size", "matrix"),
    [
        ("binning_x: 0\nbinning_y: 1\nroi: {x_offset: 0, y_offset: 0, width: 0, height: 0}", (160, 120), None),
        ("binning_x: 2\nbinning_y: 4", (80, 30), [[55, 0, 39.1], [0, 28, 15.35], [0, 0, 1]]),
        (
            "binning_x: 2\nroi: {x_offset: 20, y_offset: 10, width: 101, height: 90, do_rectify: false}",
            (50, 90),
            [[55, 0, 29.1], [0, 112, 51.4], [0, 0, 1]],
        ),
    ],
)
def test_binning_and_a_region_of_interest_give_the_camera_that_ros_gives(make_sim, tmp_path, more, size, matrix):
    (tmp_path / "left.yaml").write_text(CAMERA_INFO + more)
    camera = make_sim().add_sensor(CameraCfg(camera_info=tmp_path / "left.yaml"))
    assert camera.get_data()["depth"].shape == (1, *size[::-1])
    close(camera.get_opencv_calibration()[0][0], matrix or [[110, 0, 78.2], [0, 112, 61.4], [0, 0, 1]], 1e-4)


@pytest.mark.parametrize(("text", "last"), [(CAMERA_INFO, "-2e-3, 0."), (TOPIC_ECHO, "0.002")])
def test_coefficients_may_be_padded_with_zeros_and_with_nothing_else(make_sim, tmp_path, text, last):
    sim, images = make_sim(), []
    add_wall(sim, 0.2)
    for padding in ("", ", 0" * 9):
        (tmp_path / "left.yaml").write_text(text.replace(last, last + padding))
        images.append(sim.add_sensor(CameraCfg(camera_info=tmp_path / "left.yaml", enable_position=True)).get_data())
    assert (images[0] == images[1]).all()
    (tmp_path / "left.yaml").write_text(text.replace(last, last + ", 0" * 8 + ", 0.1"))
    with pytest.raises(ValueError, match=r"left.yaml.*only zeros"):
        CameraCfg(camera_info=tmp_path / "left.yaml")


def assigned(cfg, **fields):
    for name, value in fields.items():
        setattr(cfg, name, value)
    return cfg


CHANGES = [lambda cfg, **fields: overlay(cfg, fields), CameraCfg.replace, assigned]


@pytest.mark.parametrize("change", CHANGES)
def test_a_new_size_shows_the_same_view(make_sim, change):
    sim = make_sim(ground=False)
    add_wall(sim, 1)
    lenses = {"intrinsics": (40, 44, 30, 20), "intrinsics_right": (50, 50, 33, 25)}
    cfg = StereoCameraCfg(width=64, height=48, enable_position=True, **lenses)
    small, large = (sim.add_sensor(x).get_data() for x in (cfg, change(cfg.copy(), width=192, height=240)))
    for key in ("position", "position_right"):
        close(large[key][:, 2::5, 1::3], small[key])
    assert change(cfg, width=32, height=24, intrinsics=(9, 9, 16, 12)).get_intrinsics() == (9, 9, 16, 12)


@pytest.mark.parametrize("change", [*CHANGES, lambda cfg, **fields: CameraCfg(**fields)])
def test_a_size_beside_a_calibration_shows_its_view(tmp_path, change):
    (path := tmp_path / "left.yaml").write_text(CAMERA_INFO)
    for size, scale in (({}, 1), ({"width": 640, "height": 480}, 4), ({"width": 80, "height": 60}, 0.5)):
        cfg = change(CameraCfg(width=32, height=32, intrinsics=(9, 9, 16, 16)), camera_info=path, **size).copy()
        assert (cfg.width, cfg.height) == (160 * scale, 120 * scale) and cfg.distortion.coefficients[0] == -0.28
        close(cfg.get_intrinsics(), np.array([110, 112, 78.7, 61.9]) * scale)
    assert CameraCfg(camera_info=path, width=40).height == 30 and CameraCfg(camera_info=path, height=30).width == 40


def test_a_task_file_that_resizes_a_camera_keeps_its_view():
    changes = {"sensor": {"wrist": {"width": 128, "height": 96}}}
    (camera,) = (x for x in load_task("EmbodiChain/ArmLift-v0", changes).sensor if x.uid == "wrist")
    assert camera.get_intrinsics() == (80, 60, 64, 48)
