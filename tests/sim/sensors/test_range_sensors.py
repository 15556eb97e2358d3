import mujoco
import numpy as np
import pytest
import torch
import trimesh
from scenes import add_box, add_dog, close, plain_data

from embodichain.lab.sim.cfg import ArticulationCfg, RigidObjectCfg
from embodichain.lab.sim.sensors import CameraCfg, HeightScanCfg, LidarCfg, OffsetCfg
from embodichain.lab.sim.shapes import CapsuleCfg, CubeCfg, CylinderCfg, MeshCfg, SphereCfg
from embodichain.lab.sim.terrain_cfg import TerrainCfg


def scan_at(sim, pos, parent=None, **options):
    return sim.add_sensor(HeightScanCfg(offset=OffsetCfg(pos=pos, parent=parent), **options))


def test_a_void_is_invalid_and_not_level_ground(make_sim):
    sim = make_sim(ground=False)
    add_box(sim, edge=2, init_pos=(1.05, 0, -1), body_type="static")
    data = scan_at(sim, (0, 0, 1)).get_data()[0]
    assert data["is_valid"].view(17, 11).all(1).tolist() == [False] * 9 + [True] * 8
    close(data["distance"], data["is_valid"].float())
    assert not data["position"][~data["is_valid"]].any()


@pytest.mark.parametrize("solid", ["box", "mesh", "terrain", "ground"])
def test_a_scan_that_starts_inside_a_solid_reads_zero(make_sim, tmp_path, solid):
    sim = make_sim(ground=solid == "ground")
    trimesh.creation.box((4, 4, 0.5)).export(tmp_path / "slab.stl")
    if solid == "terrain":
        sim.add_terrain(TerrainCfg(levels=2, tile_size=2, border=0))
    elif solid != "ground":
        shape = CubeCfg((4, 4, 0.5)) if solid == "box" else MeshCfg(tmp_path / "slab.stl")
        sim.add_rigid_object(RigidObjectCfg(shape=shape, init_pos=(0, 0, -0.25), body_type="static"))
    for height, distance in ((-0.002, 0), (0.002, 0.002)):
        data = scan_at(sim, (0, 0, height)).get_data()
        assert data["is_valid"].all()
        close(data["distance"], distance)
    assert solid == "ground" or not scan_at(sim, (0, 0, -2)).get_data()["is_valid"].any()


@pytest.mark.backends("warp", "mjx")
def test_the_grid_follows_yaw_alone_and_passes_through_its_robot(make_sim):
    sim = make_sim()
    add_dog(sim, init_pos=(1, 2, 1), init_rot=(10, 20, 90))
    data = scan_at(sim, (0.1, 0, 2), "dog").get_data()[0]
    close(data["distance"], 3)
    close(data["position"].view(17, 11, 3)[[0, -1], [0, -1]], [[1.5, 1.3, 0], [0.5, 2.9, 0]])
    assert scan_at(sim, (0, 0, 2), "dog", ignore_parent=False).get_data()["distance"].min() < 2


@pytest.mark.backends("warp", "mjx")
def test_a_lidar_measures_a_room_and_a_box_that_moves_in_one_env(make_sim):
    sim = make_sim(2)
    for index, place in enumerate([(4, 0), (-4, 0), (0, 4), (0, -4)]):
        shape = CubeCfg((4, 9, 4) if place[0] else (9, 4, 4))
        sim.add_rigid_object(RigidObjectCfg(uid=f"wall_{index}", shape=shape, init_pos=(*place, 1), body_type="static"))
    box = add_box(sim, init_pos=(9, 9, 1), body_type="kinematic")
    lidar = sim.add_sensor(LidarCfg(channels=1, samples=8, offset=OffsetCfg(pos=(0, 0, 1))))
    close(lidar.get_data()["distance"], [2, 8**0.5] * 4)
    box.set_local_pose([0, 1.1, 1, 0, 0, 0, 1], env_ids=[1])
    close(lidar.get_data()["distance"][:, 2], [2, 1])
    close(lidar.get_data()["position"][1, 2], [0, 1, 1])


@pytest.mark.parametrize("per_pixel", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_both_find_what_mj_ray_finds_among_shapes_on_terrain(make_sim, tmp_path, seed, per_pixel):
    sim, rng = make_sim(), np.random.default_rng(seed)
    sim.add_terrain(TerrainCfg(levels=1, tile_size=3, border=1, seed=seed))
    trimesh.creation.icosphere(1, 0.3).export(tmp_path / "rock.stl")
    for shape in [
        CubeCfg((0.5, 0.3, 0.2)),
        SphereCfg(0.2),
        CapsuleCfg(0.1, 0.5),
        CylinderCfg(0.2, 0.3),
        MeshCfg(tmp_path / "rock.stl"),
    ] * 2:
        place = rng.uniform((-1.5, 1, 0.5), (1.5, 5, 1))
        sim.add_rigid_object(RigidObjectCfg(shape=shape, init_pos=place, init_rot=rng.uniform(0, 90, 3)))
    sim.renderer.is_per_pixel = per_pixel
    lidar = LidarCfg(
        channels=7,
        samples=61,
        vertical_fov=(-70, 10),
        max_range=4,
        offset=OffsetCfg((0, 3, 1.8), rng.normal(size=4) * 0.1 + (0, 0, 0, 1)),
    )
    scan = HeightScanCfg(size=(6, 6), resolution=0.27, offset=OffsetCfg((0.013, 3.017, 1.8), (0, 0, 0.2, 1)))
    mujoco.mj_kinematics(sim.mj_model, data := plain_data(sim.mj_model))
    for cfg in (lidar, scan):
        sensor, (origins, directions) = sim.add_sensor(cfg), cfg.rays()
        pose, ours = sensor.get_arena_pose(to_matrix=True)[0].double().numpy(), sensor.get_data()[0]
        origins, directions = origins @ pose[:3, :3].T + pose[:3, 3], directions @ pose[:3, :3].T
        found = np.array(
            [
                mujoco.mj_ray(sim.mj_model, data, *ray, np.uint8([1, 1, 1, 0, 0, 0]), 1, -1, None)
                for ray in zip(origins, directions, strict=True)
            ]
        )
        is_hit = (found >= 0) & (found < cfg.max_range)
        assert is_hit.mean() > 0.4 and np.array_equal(ours["is_valid"], is_hit)
        close(ours["distance"], found * is_hit, 1e-3)
        close(ours["position"], (origins + directions * found[:, None]) * is_hit[:, None], 1e-3)


@pytest.mark.parametrize("place", [(0, 0, 1.5), (1, 7.2, 0.35), (-5, 4, 0.02), (-9, -6, 3), (0.3, 3, -3), (0, 9, 60)])
def test_a_lidar_finds_terrain_from_above_beside_and_below(make_sim, place):
    sim = make_sim(ground=False)
    sim.add_terrain(TerrainCfg(levels=2, tile_size=3, border=1))
    cfg = LidarCfg(channels=45, samples=60, vertical_fov=(-90, 86), offset=OffsetCfg(place))
    ours = sim.add_sensor(cfg).get_data()["distance"][0].numpy()
    mujoco.mj_kinematics(sim.mj_model, data := plain_data(sim.mj_model))
    # MuJoCo's rays slip through a cell's edge, so they start just beside it.
    start = np.add(place, (3e-6, 7e-6, 0))
    found = np.array([mujoco.mj_ray(sim.mj_model, data, start, way, None, 1, -1, None) for way in cfg.rays()[1]])
    assert (found > 0).sum() > 20
    close(ours, found.clip(0), 1e-3)


def test_a_lidar_can_ignore_its_robot_and_what_is_too_near(make_sim):
    sim = make_sim()
    add_dog(sim)

    def nearest(**options):
        cfg = LidarCfg(vertical_fov=(-90, -30), offset=OffsetCfg(pos=(0, 0, 0.2), parent="trunk"), **options)
        data = sim.add_sensor(cfg).get_data()
        return data["distance"][data["is_valid"]].min()

    close(torch.stack([nearest(), nearest(ignore_parent=True)]), [0.15, 0.514])
    assert 0.3 <= nearest(min_range=0.3) < 0.514


def test_ignoring_a_robot_leaves_its_files_furniture_and_loose_objects(make_sim, mjcf):
    bodies = """<body name="arm"><joint name="turn"/><geom size=".1"/><geom size=".1" pos=".5 0 0"/><site name="eye"/>
        </body><body name="shelf" pos="2 0 0"><geom size=".1"/></body>
        <body name="ball" pos="0 1 0"><freejoint/><geom size=".1"/><geom size=".1" pos="0 .5 0"/></body>"""
    sim = make_sim(ground=False)
    sim.add_articulation(ArticulationCfg(fpath=mjcf(bodies, '<actuator><motor joint="turn"/></actuator>')))
    for parent, expected in {"eye": [1.9, 0.9, 0, 0], "ball": [0, 0, 0, 0.9]}.items():
        cfg = LidarCfg(channels=1, samples=4, ignore_parent=True, offset=OffsetCfg(parent=parent))
        close(sim.add_sensor(cfg).get_data()["distance"][0], expected)


@pytest.mark.parametrize("per_pixel", [False, True])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_pose_that_is_not_finite_is_refused_until_it_is_mended(make_sim, per_pixel, bad):
    sim = make_sim(3)
    add_box(sim)
    sim.renderer.is_per_pixel, above = per_pixel, OffsetCfg(pos=(0, 0, 1))
    camera = CameraCfg(width=4, height=4, extrinsics={"eye": (0, 0, 1), "target": (0, 0, 0), "up": (0, 1, 0)})
    sensors = {"distance": sim.add_sensor(HeightScanCfg(size=(0, 0), offset=above)), "depth": sim.add_sensor(camera)}
    for key, sensor in sensors.items():
        sim.world.backend.state("qpos")[2, 1] = bad
        sim.world.changed(slice(None))
        with pytest.raises(RuntimeError, match="not finite"):
            sensor.get_data()
        sim.reset()
        close(sensor.get_data()[key].flatten(1).amin(1), 0.8 if key == "distance" else 1)


@pytest.mark.parametrize("ground", [True, False])
def test_a_scan_over_a_terrains_rim_finds_the_ground_or_nothing(make_sim, ground):
    sim = make_sim(2, ground=ground)
    rim = sim.add_terrain(TerrainCfg(levels=1, tile_size=2)).bounds[1, 0].item()
    box = add_box(sim, init_pos=(rim, 0, 2))
    scan, model = scan_at(sim, (0, 0, 0), "box", size=(0.3, 0)), sim.mj_model
    data, down = plain_data(model), np.array([0, 0, -1.0])
    mujoco.mj_forward(model, data)
    starts = [(rim + x, 0, 2) for x in (-0.15, -0.05, 0.05, 0.15)]
    expected = [mujoco.mj_ray(model, data, x, down, None, True, box.body_ids["body"], None) for x in starts]
    assert (min(expected) > 0) == ground
    close(scan.get_data()["distance"], np.maximum(expected, 0), 1e-4)
    assert scan.get_data()["is_valid"].tolist() == [[x > 0 for x in expected]] * 2
    sim.world.backend.state("qpos")[1, 0] = np.nan
    sim.world.changed(slice(None))
    with pytest.raises(RuntimeError, match="not finite"):
        scan.get_data()


def test_clipped_distances_stay_within_their_limit_and_a_miss_reads_as_far(make_sim):
    sim = make_sim(ground=False)
    for x, top in {-1: 0.9, 0: 0.4, 1: -2}.items():
        add_box(sim, f"box_{x}", init_pos=(x - 0.5, 0, top - 0.1))
    scan = sim.add_sensor(HeightScanCfg(size=(3, 0), resolution=1, offset=OffsetCfg(pos=(0, 0, 1))))
    close(scan.get_clipped(offset=0.5, limit=0.3), [[-0.3, 0.1, 0.3, 0.3]])


def test_too_many_rays_are_refused_with_the_estimate(make_sim):
    with pytest.raises(ValueError, match="GB of memory"):
        make_sim(64).add_sensor(HeightScanCfg(resolution=1e-5))
