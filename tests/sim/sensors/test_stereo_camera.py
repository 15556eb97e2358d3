import numpy as np
import pytest
import torch
from scenes import add_ball, add_wall, centre_of, close, unprojected

from embodichain.lab.sim.sensors import StereoCameraCfg


@pytest.mark.backends("warp")
def test_disparity_follows_the_baseline_and_the_present_intrinsics(make_sim):
    sim = make_sim(2, ground=False)
    add_wall(sim, 2)
    mark = add_ball(sim, radius=0.03, init_pos=(0.17, 0, 2))
    cfg = StereoCameraCfg(
        width=320, height=40, intrinsics=(400, 400, 160, 20), left_to_right_pos=(0.06, 0, 0), enable_disparity=True
    )
    camera = sim.add_sensor(cfg)
    data = camera.get_data()
    assert list(data.keys()) == ["color", "depth", "mask", "color_right", "depth_right", "mask_right", "disparity"]
    assert data["depth"].shape == data["mask_right"].shape == data["disparity"].shape == (2, 40, 320, 1)
    close([centre_of(data[key][0, ..., 0] == mark.mask_id)[0] for key in ("mask", "mask_right")], [200, 188], 0.2)
    camera.set_intrinsics([200, 200, 160, 20], env_ids=[1])
    close(camera.get_data()["disparity"][:, :10], np.reshape([12, 6], (2, 1, 1, 1)), 1e-3)
    assert [matrices[:, 0, 0].tolist() for matrices in camera.get_intrinsics()] == [[400, 200]] * 2


def test_eyes_that_are_turned_and_unlike_agree_through_their_poses(make_sim):
    sim = make_sim()
    add_ball(sim, radius=0.3)
    cfg = StereoCameraCfg(
        width=40,
        height=30,
        intrinsics_right=(50, 45, 22, 14),
        left_to_right_pos=(0.2, 0.01, -0.02),
        left_to_right_rot=(1, 8, 2),
        extrinsics={"eye": (1, 1, 1.5), "target": (0, 0, 0.3)},
        enable_position=True,
        enable_disparity=True,
    )
    camera = sim.add_sensor(cfg)
    data, poses, lenses = camera.get_data(), camera.get_left_right_arena_pose(), camera.get_intrinsics()
    close(poses[0] @ cfg.left_to_right, poses[1])
    close(cfg.left_to_right @ cfg.right_to_left, np.eye(4))
    close((poses[0] + poses[1])[0, :3, 3] / 2, [1, 1, 1.5])
    close(poses[0][:, :3, :3], camera.get_arena_pose(to_matrix=True)[:, :3, :3])
    for eye, suffix in enumerate(("", "_right")):
        close(unprojected(data["depth" + suffix][..., 0], lenses[eye], poses[eye]), data["position" + suffix], 1e-4)
    x, _, z = ((data["position"][0] - poses[1][0, :3, 3]) @ poses[1][0, :3, :3]).unbind(-1)
    close(data["disparity"][0, ..., 0], torch.arange(40) + 0.5 - (50 * x / -z + 22), 1e-3)


def test_disparity_alone_is_zero_for_the_sky(make_sim):
    sim = make_sim(ground=False)
    add_ball(sim, radius=0.3, init_pos=(0, 0, 2))
    off = dict.fromkeys(("enable_color", "enable_depth", "enable_mask"), False)
    data = sim.add_sensor(StereoCameraCfg(width=64, height=48, enable_disparity=True, **off)).get_data()
    assert list(data.keys()) == ["disparity"]
    close([data["disparity"][0, 0, 0, 0], data["disparity"][0, 24, 32, 0]], [0, 60 * 0.05 / 1.7], 1e-2)
