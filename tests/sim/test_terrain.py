import mujoco
import numpy as np
import pytest
import torch
from scenes import G, add_ball, add_camera, add_touch, close, plain_data, run, track

from embodichain.lab.sim.cfg import ArticulationCfg
from embodichain.lab.sim.terrain_cfg import RoughCfg, SlopeCfg, StairsCfg, TerrainCfg

SMALL = TerrainCfg(levels=3, tile_size=4, border=1)


def test_heights_are_those_that_mujoco_finds(make_sim):
    sim = make_sim()
    terrain, model = sim.add_terrain(SMALL), sim.mj_model
    mujoco.mj_kinematics(model, data := plain_data(model))
    points = np.random.default_rng(0).uniform(*terrain.bounds, (300, 2))
    drops = [mujoco.mj_ray(model, data, [*point, 5], [0, 0, -1], None, 1, -1, None) for point in points]
    close(terrain.get_heights(points), 5 - np.array(drops), 1e-4)
    close(terrain.get_heights(terrain.origins), terrain.origins[..., 2])


def test_tiles_have_their_shapes_and_grow_harder(make_sim):
    tiles = {
        "hill": SlopeCfg(slope=(0.1, 0.5), platform=1),
        "pit": StairsCfg(step_height=(0, -0.2), step_width=0.5, platform=1),
        "rough": RoughCfg(amplitude=(0, 0.1)),
    }
    terrain = make_sim().add_terrain(SMALL.replace(tiles=tiles))
    close(terrain.origins[..., 2], [[0.15, 0, 0], [0.45, -0.3, 0], [0.75, -0.6, 0]])
    close(terrain.get_heights([[8 + x, 4] for x in (0.2, 0.7, 1.2, 1.7)]), [-0.6, -0.4, -0.2, 0])
    bumps = terrain.get_heights(np.linspace((6, 9.5), (10, 9.5)))
    assert 0.05 < bumps.abs().max() <= 0.1


def test_the_seed_decides_the_terrain(make_sim):
    first, same, other = (
        make_sim().add_terrain(SMALL.replace(seed=seed)).sim.mj_model.hfield_data for seed in (1, 1, 2)
    )
    assert np.array_equal(first, same) and not np.array_equal(first, other)


def test_a_ball_rests_in_a_pit_on_a_named_actor_that_cameras_see(make_sim):
    sim = make_sim()
    terrain = sim.add_terrain(SMALL.replace(levels=1, tiles={"pit": SlopeCfg(slope=(0, -0.4))}))
    ball, touch = add_ball(sim, init_pos=(0.03, 0.02, -0.4)), add_touch(sim, "ball")
    history = track(touch, "ball", counterpart_ids=touch.get_actor_ids("terrain"))
    run(sim, 60)
    close(ball.get_local_pose()[0, 2], -0.45, 2e-3)
    close(history.force, [0, 0, G], 0.02)
    image = add_camera(sim, extrinsics={"eye": (0, 0, 3), "target": (0, 0, 0)}, enable_position=True).get_data()[0]
    points = image["position"][image["mask"] == terrain.mask_id]
    assert len(points) > 3000 and sim.mask_labels[terrain.mask_id] == "terrain"
    close(points[:, 2], terrain.get_heights(points), 1e-4)


def test_balls_rest_on_two_flat_height_fields(make_sim, mjcf):
    sim = make_sim()
    for x, height in ((0, 0.1), (3, 0.3)):
        field = '<asset><hfield name="flat" nrow="4" ncol="4" size="1 1 1 .05"/></asset>'
        sim.add_articulation(
            ArticulationCfg(
                fpath=mjcf('<body><geom type="hfield" hfield="flat"/></body>', field), init_pos=(x, 0, height)
            )
        )
    balls = [add_ball(sim, f"ball_{x}", init_pos=(x + 0.1, 0.05, 0.4)) for x in (0, 3)]
    run(sim, 80)
    close(torch.stack([ball.get_local_pose()[0, 2] for ball in balls]), [0.15, 0.35], 2e-3)


@pytest.mark.parametrize(
    ("changes", "message"), [({"cell_size": 1e-4}, "over the limit"), ({"tiles": {}}, "at least one")]
)
def test_an_impossible_terrain_is_refused(make_sim, changes, message):
    with pytest.raises(ValueError, match=message):
        make_sim().add_terrain(SMALL.replace(**changes))
