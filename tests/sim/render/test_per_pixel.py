"""CUDA's schedule, run on Warp's CPU device, beside the CPU's own."""

import pytest
import torch
import trimesh
from scenes import add_ball, add_box, add_dog

from embodichain.lab.sim.cfg import LightCfg, RigidObjectCfg
from embodichain.lab.sim.sensors import StereoCameraCfg
from embodichain.lab.sim.shapes import MeshCfg
from embodichain.lab.sim.terrain_cfg import TerrainCfg


@pytest.mark.parametrize("options", [{}, {"enable_shadows": True, "enable_antialiasing": True}])
@pytest.mark.parametrize(
    ("scale", "distortion"),
    [
        (1, None),
        (1, {"coefficients": [-0.3, 0.02, 0.01, -0.02]}),  # It folds back inside the widest image.
        (1, {"model": "fisheye", "coefficients": [0.03]}),
        (3, {"coefficients": [0.2]}),  # In several bands.
    ],
)
def test_both_schedules_draw_the_same_images(make_sim, tmp_path, options, scale, distortion):
    sim = make_sim(3)
    sim.add_terrain(TerrainCfg(levels=1, tile_size=2, border=0))
    dog = add_dog(sim, init_pos=(0, 0, 0.5))
    add_ball(sim, radius=0.2, init_pos=(0.6, -0.3, 0.5), rgba=(0.2, 0.4, 1, 0.5))
    trimesh.creation.icosphere(2, 0.2).export(tmp_path / "rock.stl")
    sim.add_rigid_object(RigidObjectCfg(shape=MeshCfg(tmp_path / "rock.stl"), init_pos=(-0.3, 0.6, 0.5)))
    for index in range(20):  # More geoms than the bits of a word.
        add_box(sim, f"box_{index}", edge=0.1, init_pos=(index * 0.15 - 1.5, 1.5, 0.6), init_rot=(0, 9 * index, 0))
    sim.add_light(LightCfg(init_pos=(1, 1, 3), light_type="spot"))
    dog.set_color([0, 1, 0], env_ids=[1])
    sim.appearance.vary_lights(gain=[1, 0.5, 0.2], env_ids=[2])
    extrinsics = {"eye": (1.2, -1.4, 1.1), "target": (0, 0, 0.5)}
    cfg = StereoCameraCfg(
        width=75 * scale,
        height=50 * scale + 1,
        extrinsics=extrinsics,
        enable_normal=True,
        enable_position=True,
        enable_disparity=distortion is None,
        distortion=distortion,
        **options,
    )
    images = []
    for sim.renderer.is_per_pixel in (False, True):
        camera = sim.add_sensor(cfg)
        camera.set_intrinsics(scale * torch.tensor([[50.0, 50, 37, 25], [70, 60, 30, 20], [25, 25, 37, 25]]))
        images.append(camera.get_data())
    bands, pixels = images
    assert len(bands["mask"].unique()) > 25
    for key in bands.keys() - {"color", "color_right"}:
        agrees = torch.isclose(bands[key].float(), pixels[key].float(), rtol=1e-4, atol=2e-3).all(3)
        assert agrees.float().mean() > 0.999, key  # A ray can fall on either side of an edge.
    # The CPU picks one level of a texture for four pixels.
    difference = (bands["color"].float() - pixels["color"]).abs()
    assert difference.mean() < 0.3 and (difference > 8).float().mean() < 0.005
