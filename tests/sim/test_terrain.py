import mujoco
import numpy as np
import pytest
import torch
import trimesh
from scenes import G, add_ball, add_camera, add_touch, close, plain_data, run, track

from embodichain.lab.sim.cfg import ArticulationCfg
from embodichain.lab.sim.sensors import HeightScanCfg, LidarCfg
from embodichain.lab.sim.terrain_cfg import (
    BeamsCfg,
    Block,
    BoxesCfg,
    GapCfg,
    MeshTileCfg,
    OverhangCfg,
    RoughCfg,
    SlopeCfg,
    StairsCfg,
    SteppingStonesCfg,
    TerrainCfg,
    TileCfg,
)
from embodichain.utils import configclass

SMALL = TerrainCfg(levels=3, tile_size=4, border=1)
EVERY_KIND = SMALL.tiles | {
    "boxes": BoxesCfg(),
    "gap": GapCfg(),
    "stones": SteppingStonesCfg(),
    "beams": BeamsCfg(),
    "roof": OverhangCfg(),
}


def alone(tile, **changes):
    return SMALL.replace(levels=1, tiles={"it": tile}, **changes)


def touched_at(sim, origins, directions):
    """The distances at which rays meet what is collided with: the model that is stepped has nothing else."""
    mujoco.mj_kinematics(model := sim.physics_model, data := plain_data(model))
    rays = zip(*np.broadcast_arrays(np.asarray(origins, float), np.asarray(directions, float)), strict=True)
    return np.array([mujoco.mj_ray(model, data, *ray, None, 1, -1, None) for ray in rays])


def staircase(steps=5, rise=0.12, tread=0.3):
    """One closed surface that climbs along X from 0, and is 1 m wide."""
    filled = np.tri(steps, dtype=bool)[:, None]
    cells = np.pad(filled, 1)
    quads = []
    for axis, side in np.ndindex(3, 2):
        for cell in np.argwhere(cells & ~np.roll(cells, 1 - 2 * side, axis)) - 1:
            across, along = np.roll(np.eye(3), -axis - 1, 0)[:2][:: 2 * side - 1]
            quads.append(cell + side * np.eye(3)[axis] + [0 * across, across, across + along, along])
    corners = np.array(quads)[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3) * (tread, 1, rise)
    return trimesh.Trimesh(corners, np.arange(len(corners)).reshape(-1, 3))


@pytest.mark.parametrize("cfg", [SMALL.replace(tiles=EVERY_KIND), SMALL.replace(as_height_field=True)])
def test_heights_are_those_that_mujoco_finds(make_sim, cfg):
    sim = make_sim()
    terrain = sim.add_terrain(cfg)
    points = np.c_[np.random.default_rng(0).uniform(*terrain.bounds, (600, 2)), np.full(600, 5)]
    close(terrain.get_heights(points), 5 - touched_at(sim, points, [0, 0, -1]), 1e-4)
    close(terrain.get_heights(terrain.origins), terrain.origins[..., 2])


@pytest.mark.parametrize(("rise", "tread", "size"), [(0.17, 0.27, 4), (-0.12, 0.33, 5.1), (0.02, 0.05, 2)])
def test_risers_are_vertical_and_treads_even(make_sim, rise, tread, size):
    sim = make_sim()
    terrain = sim.add_terrain(alone(StairsCfg(step_height=(0, rise), step_width=tread, platform=1), tile_size=size))
    steps = np.arange(1, int((size - 1) / 2 / tread + 1e-6) + 1)
    risers, inwards = size / 2 - steps * tread, -np.sign(rise)
    for side, heights in ((5e-4, steps - 1), (-5e-4, steps)):
        close(terrain.get_heights(np.c_[0 * risers, risers + side]), heights * rise)
    for share in (0.02, 0.98):
        starts = np.c_[risers - inwards * tread / 2, 0 * risers, (steps - share) * rise]
        close(touched_at(sim, starts, [inwards, 0, 0]), tread / 2, 1e-6)


@pytest.mark.parametrize(
    ("tile", "heights"),
    [
        (GapCfg(width=(0, 0.3), depth=0.7, platform=1), {(0.49, 0): 0, (0.51, 0): -0.7, (0, 0.79): -0.7, (0, 0.81): 0}),
        (BeamsCfg(width=(1, 0.2)), {(1, 0.09): 0, (1, 0.11): -1, (-0.09, -1.2): 0, (1.51, 1): 0}),
        (
            SteppingStonesCfg(edge=(1, 0.3), gap=(0, 0.1), height=(0, 0), platform=0),
            {(0.14, 0): 0, (0.16, 0): -1, (0.26, 0.54): 0, (0.26, 0.56): -1},
        ),
        (OverhangCfg(clearance=(1, 0.3), platform=1), {(0.49, 0): 0, (0.51, 0): 0.4, (0, 1.01): 0}),
    ],
)
def test_tiles_with_edges_have_their_sizes(make_sim, tile, heights):
    close(make_sim().add_terrain(alone(tile)).get_heights(list(heights)), list(heights.values()))


def test_the_ground_under_an_overhang_and_inside_a_solid(make_sim):
    sim = make_sim()
    terrain = sim.add_terrain(alone(OverhangCfg(clearance=(1, 0.3), platform=1)))
    close(terrain.get_heights([[0.7, 0, z] for z in (-0.1, 0.29, 0.31, 1)], below=True), [0, 0, 0.4, 0.4])
    for z, quat, distance in ((0.2, (0, 0, 0, 1), 0.2), (0.35, (0, 0, 0, 1), 0), (-0.1, (0.6, 0, 0, 0.8), 0)):
        scan = sim.add_sensor(HeightScanCfg(size=(0, 0), offset={"pos": (0.7, 0, z), "quat": quat})).get_data()
        assert scan["is_valid"].all()
        close(scan["distance"], distance)


def test_scans_lidar_and_cameras_see_what_is_touched(make_sim, tmp_path):
    (mesh := staircase()).apply_transform(trimesh.transformations.euler_matrix(0, 0, 0.4)).export(tmp_path / "a.stl")
    sim = make_sim()
    tiles = EVERY_KIND | {"mesh": MeshTileCfg(fpath=tmp_path / "a.stl")}
    terrain = sim.add_terrain(SMALL.replace(levels=1, tiles=tiles))
    assert mesh.is_watertight
    for middle in terrain.origins[0, 3:].tolist():
        eye = np.add(middle, (1.23, 0.31, 1.4))
        scan = sim.add_sensor(HeightScanCfg(size=(2, 2), resolution=0.217, offset={"pos": eye}))
        lidar = sim.add_sensor(LidarCfg(channels=4, samples=25, vertical_fov=(-75, -40), offset={"pos": eye}))
        for sensor in (scan, lidar):
            origins, directions = sensor.cfg.rays()
            close(sensor.get_data()["distance"][0], touched_at(sim, eye + origins, directions), 1e-3)
        camera = add_camera(sim, uid=f"at_{middle[1]}", extrinsics={"eye": eye, "target": middle}, enable_position=True)
        image = camera.get_data()[0]
        rays = image["position"][image["mask"] == terrain.mask_id][::31].numpy() - eye
        misses = abs(touched_at(sim, eye, rays) - 1) * np.linalg.norm(rays, axis=1)
        assert len(rays) > 50 and np.quantile(misses, 0.98) < 1e-3  # A ray that grazes an edge may go either way.


@pytest.mark.backends("warp")
def test_balls_rest_on_the_treads_of_an_stl_staircase_with_the_terrains_friction(make_sim, tmp_path):
    staircase().export(tmp_path / "stairs.stl")
    sim = make_sim(3)
    terrain = sim.add_terrain(alone(MeshTileCfg(fpath=tmp_path / "stairs.stl", start=(0.1, 0.5, 1)), friction=0))
    close(terrain.origins, [-0.65, 0, 0.12])
    ball, touch = add_ball(sim), add_touch(sim, "ball")
    history = track(touch, "ball", counterpart_ids=touch.get_actor_ids("terrain"))
    places = np.array([[-0.6, 0, 0.17], [-0.21, 0.2, 0.29], [0.39, 0, 0.53]])
    ball.set_local_pose(np.c_[places, np.eye(4)[[3] * 3]])
    run(sim, 15)
    close(ball.get_local_pose()[:, :3], places, 1e-3)
    close(history.force, [0, 0, G], 0.05)
    terrain.set_friction(1.0, env_ids=[0])
    ball.set_velocity([0, 0.7, 0])
    run(sim, 8)
    close(ball.get_velocity()[:, 1], [0.5, 0.7, 0.7], 0.01)  # A ball that grips rolls at 5/7 of the speed.


def test_every_solid_is_still_touched_after_a_divergence_and_a_change_of_mass(make_sim):
    sim = make_sim(8)
    terrain, ball = sim.add_terrain(SMALL.replace(tiles={"boxes": BoxesCfg(platform=0)})), add_ball(sim)
    places = torch.tensor([[1.0 * env, 0.5 * (env % 3), 0, 0, 0, 0, 1] for env in range(8)])
    places[:, 2] = terrain.get_heights(places) + 0.05
    ball.set_velocity([0, 0, 1e12], env_ids=[0])
    ball.set_external_wrench([0, 0, 1e14], env_ids=[1])
    with pytest.warns(match="diverged"):
        sim.update(4)
    ball.set_mass(2.0)
    ball.set_local_pose(places)
    run(sim, 20)
    close(ball.get_local_pose(), places, 1e-3)


@pytest.mark.parametrize("shape", ["ring", "sunk boxes", "open hills", "inside out"])
def test_any_mesh_is_filled_exactly(make_sim, tmp_path, shape):
    rng, tilt = (
        np.random.default_rng(0),
        trimesh.transformations.compose_matrix(angles=(1, 0.3, 0), translate=(0, 0, 1)),
    )
    if shape == "open hills":
        corners = np.c_[np.indices((6, 6)).reshape(2, -1).T * 0.4 - 1, rng.uniform(0.1, 0.8, 36)]
        faces = [np.add(6 * i + j, own) for i, j in np.ndindex(5, 5) for own in ((0, 1, 6), (1, 7, 6))]
        mesh = trimesh.Trimesh(corners, faces)
    elif shape == "sunk boxes":
        mesh = trimesh.creation.box((1.5, 1, 0.3), tilt) + trimesh.creation.box(bounds=[(-0.3, -1, 0.5), (0.3, 1, 1)])
    else:
        mesh = trimesh.creation.torus(0.6, 0.25, 8, 5, tilt)
        mesh.faces = mesh.faces[:, :: -1 if shape == "inside out" else 1]
    mesh.apply_translation(-mesh.bounds.mean(0) * (1, 1, 0)).export(tmp_path / "it.obj")
    sim = make_sim()
    sim.add_terrain(alone(MeshTileCfg(fpath=tmp_path / "it.obj")))
    starts = rng.normal(size=(400, 3)) * (1, 1, 0.3)
    starts = 1.9 * starts / np.linalg.norm(starts, axis=1, keepdims=True) + (0, 0, 1.3)
    starts = starts[starts[:, 2] > 0.05] if shape != "open hills" else starts * (0.5, 0.5, 1) + (0, 0, 1.5)
    aims = np.add(rng.uniform(-0.6, 0.6, starts.shape), (0, 0, 0.7 * (shape != "open hills"))) - starts
    # Moeller and Trumbore's test, against the file's own triangles.
    first, second = np.diff(mesh.triangles[:, [0, 1]], axis=1)[:, 0], np.diff(mesh.triangles[:, [0, 2]], axis=1)[:, 0]
    systems = np.stack(np.broadcast_arrays(first, second, -aims[:, None]), -1)
    u, v, t = np.moveaxis(np.linalg.solve(systems, (starts[:, None] - mesh.triangles[:, 0])[..., None])[..., 0], 2, 0)
    expected = np.where((u >= 0) & (v >= 0) & (u + v <= 1) & (t > 0), t, np.inf).min(1)
    found = touched_at(sim, starts, aims)
    is_hit = np.isfinite(expected)
    close(found[is_hit], expected[is_hit], 2e-4)
    assert is_hit.sum() > 100 and ((starts + found[:, None] * aims)[~is_hit & (found > 0), 2] < 1e-3).all()


def test_a_mesh_grows_with_the_level_and_must_fit(make_sim, tmp_path):
    staircase().export(path := tmp_path / "stairs.stl")
    tile = MeshTileCfg(fpath=path, scale=2, height_scale=(0, 1))
    close(make_sim().add_terrain(SMALL.replace(tiles={"it": tile})).origins[:, 0, 2], [0, 0.36, 0.72])
    with pytest.raises(ValueError, match=r"'it': its mesh is 4.5 m across: raise the terrain's tile_size"):
        make_sim().add_terrain(alone(tile.replace(scale=3)))


def test_a_tile_of_your_own_has_blocks_or_heights(make_sim):
    @configclass
    class KerbCfg(TileCfg):
        def blocks(self, half, difficulty, rng):
            yield Block((1, 99), (-half, half), 0.15)

    @configclass
    class DomeCfg(StairsCfg):
        def heights(self, x, y, difficulty, rng):
            return (1 - x**2 - y**2).clip(0)

    terrain = make_sim().add_terrain(SMALL.replace(levels=1, tiles={"kerb": KerbCfg(), "dome": DomeCfg()}))
    close(terrain.get_heights([[0.99, 0], [1.01, 0], [2.01, 0], [0.5, 4]]), [0, 0.15, 0, 0.75])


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
    ("changes", "message"),
    [
        ({"cell_size": 1e-4}, "over the limit"),
        ({"tiles": {}}, "at least one"),
        ({"tiles": {"fine": BoxesCfg(edge=1e-3)}}, "'fine': it has too many blocks"),
        ({"tiles": {"gap": GapCfg()}, "as_height_field": True}, "'gap': it has edges that no height field can hold"),
    ],
)
def test_an_impossible_terrain_is_refused(make_sim, changes, message):
    with pytest.raises(ValueError, match=message):
        make_sim().add_terrain(SMALL.replace(**changes))
