"""Depth, mask and normals beside MuJoCo's own ray caster."""

import mujoco
import numpy as np
import pytest
from public_files import MENAGERIE, METAWORLD
from scenes import add_camera, plain_data

from embodichain.lab.sim.cfg import ArticulationCfg

SOLIDS = ("sphere", "capsule", "ellipsoid", "cylinder", "box", "mesh")


def numbers(values):
    return " ".join(map(str, np.ravel(values)))


def cast(sim, camera, shift=(0, 0)):
    """What mj_ray finds for each pixel: depth, body and normal."""
    model, data = sim.mj_model, plain_data(sim.mj_model)
    mujoco.mj_kinematics(model, data)
    pose, (fx, fy, cx, cy) = camera.get_arena_pose(to_matrix=True)[0].double().numpy(), camera.cfg.get_intrinsics()
    size = camera.cfg.height, camera.cfg.width
    depth, geoms, normal = np.zeros(size), np.zeros((*size, 1), np.int32), np.zeros((*size, 3))
    for row, column in np.ndindex(size):
        ray = pose[:3, :3] @ [(column + 0.5 + shift[0] - cx) / fx, -(row + 0.5 + shift[1] - cy) / fy, -1]
        groups = np.array([1, 1, 1, 0, 0, 0], np.uint8)
        length = np.linalg.norm(ray)
        hit = mujoco.mj_ray(
            model, data, pose[:3, 3].copy(), ray / length, groups, 1, -1, geoms[row, column], normal[row, column]
        )
        depth[row, column] = hit / length
    is_hit = (depth > 0) & (depth < camera.cfg.far)
    return depth * is_hit, np.where(is_hit, geoms[..., 0], -1), normal * is_hit[..., None]


def check(sim, camera):
    ours, (depth, geoms, normal) = camera.get_data()[0], cast(sim, camera)
    # A pixel is on an edge if a nudge of a fiftieth of its width finds something else.
    is_clear = np.ones_like(depth, bool)
    for shift in ((0.02, 0.02), (-0.02, -0.02)):
        _, near_geoms, near_normal = cast(sim, camera, shift)
        is_clear &= (near_geoms == geoms) & (np.abs(near_normal - normal).max(2) < 0.05)
    assert is_clear.mean() > 0.85
    np.testing.assert_allclose(ours["depth"].numpy()[is_clear], depth[is_clear], rtol=1e-4)
    np.testing.assert_allclose(ours["normal"].numpy()[is_clear], normal[is_clear], atol=0.03)
    model, labels = sim.mj_model, sim.mask_labels | {0: None}
    for geom in np.unique(geoms[is_clear]):
        (mask_id,) = np.unique(ours["mask"].numpy()[is_clear & (geoms == geom)])
        name = None if geom < 0 else model.body(model.geom_bodyid[geom]).name
        assert labels[mask_id] in (("default_plane", "scenery", model.geom(geom).name) if name == "world" else (name,))
    return {mujoco.mjtGeom(kind).name for kind in model.geom_type[geoms[geoms >= 0]]}


@pytest.mark.parametrize("seed", range(12))
def test_random_scenes_of_every_geom_type(make_sim, mjcf, seed):
    rng = np.random.default_rng(seed)
    bodies = '<geom type="hfield" hfield="hills" pos="0 0 0.1"/>'
    bodies += '<geom type="plane" size=".4 .3 1" pos="1 1 .6" euler=".2 0 0"/>'
    for index in range(24):
        kind = SOLIDS[index % 6]
        shape = 'mesh="ring"' if kind == "mesh" else f'size="{numbers(rng.uniform(0.05, 0.25, 3))}"'
        position = numbers(rng.uniform((-1, -1, 0.4), (1, 1, 1.2)))
        bodies += f"""<body pos="{position}" quat="{numbers(rng.normal(size=4))}">
            <geom type="{kind}" {shape} pos=".05 0 0" euler="1 2 3" group="{3 if index == 4 else index % 3}"/></body>"""
    assets = f"""<asset><mesh name="ring" builtin="supertorus" params="16 .4 1 1" scale=".2 .15 .2"/>
        <hfield name="hills" nrow="7" ncol="9" size="1.3 1 .3 .05" elevation="{numbers(rng.random(63))}"/></asset>"""
    sim = make_sim()
    sim.add_articulation(ArticulationCfg(fpath=mjcf(bodies, assets)))
    turn, distance = rng.uniform(0, 6.3), (2.2, 3, 40)[seed % 3]
    eye = np.array([np.cos(turn), np.sin(turn), rng.uniform(0.4, 1)]) * distance
    focal = 17 * distance * rng.uniform(0.6, 1.2)
    lens = (focal, focal * 1.1, 25 + rng.normal(), 18)
    extrinsics = {"eye": eye, "target": (0, 0, 0.5), "up": rng.normal(size=3)}
    camera = add_camera(sim, width=51, height=38, far=90, intrinsics=lens, extrinsics=extrinsics, enable_normal=True)
    assert len(check(sim, camera)) >= 7


def test_a_wide_view_from_low_over_a_height_field(make_sim, mjcf):
    heights = np.random.default_rng(0).random(1600)
    asset = f'<asset><hfield name="h" nrow="40" ncol="40" size="3 3 .1 .1" elevation="{numbers(heights)}"/></asset>'
    sim = make_sim(ground=False)
    sim.add_articulation(ArticulationCfg(fpath=mjcf('<body><geom type="hfield" hfield="h"/></body>', asset)))
    extrinsics = {"eye": (0.1, 0.2, 0.2), "target": (1, 1, -0.2)}
    camera = add_camera(sim, intrinsics=(15, 15, 32, 24), extrinsics=extrinsics, enable_normal=True)
    assert check(sim, camera) == {"mjGEOM_HFIELD"}


@pytest.mark.parametrize("file", ["unitree_g1/g1.xml", "ufactory_xarm7/xarm7.xml"])
def test_real_robots_in_an_image_of_several_bands(make_sim, robots, file):
    sim = make_sim()
    sim.add_articulation(ArticulationCfg(fpath=robots / file))
    extrinsics = {"eye": (1.2, -0.8, 1), "target": (0.1, 0, 0.55)}
    camera = add_camera(sim, width=190, height=180, extrinsics=extrinsics, enable_normal=True)
    assert "mjGEOM_MESH" in check(sim, camera)


def test_no_ray_slips_between_the_triangles_of_a_fine_far_mesh(make_sim, mjcf):
    sim = make_sim(ground=False)
    asset = '<asset><mesh name="m" builtin="sphere" params="4" scale=".1 .1 .1"/></asset>'
    sim.add_articulation(ArticulationCfg(fpath=mjcf('<body pos="0 0 20"><geom type="mesh" mesh="m"/></body>', asset)))
    depth = add_camera(sim, width=801, height=801, intrinsics=(130000, 130000, 400.5, 400.5)).get_data()["depth"]
    assert ((depth > 19.89) & (depth < 20)).all()


@pytest.mark.filterwarnings("ignore:.*sets options")
@pytest.mark.parametrize(
    ("file", "camera"),
    [(MENAGERIE / "aloha/scene.xml", "overhead_cam"), (METAWORLD / "sawyer_soccer.xml", "gripperPOV")],
)
def test_other_peoples_scenes_through_their_own_cameras(make_sim, file, camera):
    sim = make_sim(ground=False)
    sim.add_articulation(ArticulationCfg(fpath=file))
    assert "mjGEOM_MESH" in check(sim, add_camera(sim, from_file=camera, enable_normal=True))
