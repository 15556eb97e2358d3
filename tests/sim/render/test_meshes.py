"""Meshes however they are wound, skins, sites, tendons, and each env's variant and scale. Cases L1, L2 and L4."""

import mujoco
import numpy as np
import pytest
import torch
import trimesh
from PIL import Image
from public_files import DM_CONTROL
from scenes import add_camera, close, plain_data

from embodichain.lab.sim.cfg import ArticulationCfg, LightCfg, RigidObjectCfg
from embodichain.lab.sim.sensors import HeightScanCfg, LidarCfg, OffsetCfg
from embodichain.lab.sim.shapes import CubeCfg, MeshCfg, SphereCfg

pytestmark = pytest.mark.usefixtures("each_schedule")

ABOVE = {"eye": (0, 0, 3), "target": (0, 0, 0), "up": (0, 1, 0)}


def wound(mesh, how):
    faces = mesh.faces.copy()
    flipped = {"inside out": slice(None), "some flipped": slice(None, None, 3), "open": slice(0), "right": slice(0)}[
        how
    ]
    faces[flipped] = faces[flipped, ::-1]
    faces = faces[mesh.triangles_center[:, 2] < 0.1] if how == "open" else faces
    return trimesh.Trimesh(mesh.vertices, faces, process=False)


@pytest.mark.parametrize("how", ["inside out", "some flipped", "open"])
@pytest.mark.parametrize(("suffix", "in_mjcf"), [("stl", True), ("obj", True), ("ply", False)])
def test_l1_cameras_and_lidar_see_the_nearest_surface_however_it_is_wound(
    make_sim, mjcf, tmp_path, how, suffix, in_mjcf
):
    wound(trimesh.creation.icosphere(2, 0.5), how).export(path := tmp_path / f"ball.{suffix}")
    sim = make_sim(ground=False)
    if in_mjcf:
        asset = f'<asset><mesh name="m" file="{path}" inertia="shell"/></asset>'
        sim.add_articulation(ArticulationCfg(fpath=mjcf('<body><geom type="mesh" mesh="m"/></body>', asset)))
    else:
        sim.add_rigid_object(RigidObjectCfg(shape=MeshCfg(path, collision="hull"), body_type="static"))
    image = add_camera(sim, extrinsics=ABOVE, enable_position=True, enable_normal=True).get_data()[0]
    lidar = LidarCfg(vertical_fov=(-90, -84), channels=3, samples=8, offset=OffsetCfg(pos=(0, 0, 3)))
    scan, middle = sim.add_sensor(lidar).get_data()[0], (slice(19, 29), slice(27, 37))
    for points in (image["position"][middle].flatten(0, 1), scan["position"]):
        close(points.norm(dim=1), 0.495, 0.006)
        assert ((points[:, 2] < 0) == (how == "open")).all()  # Into an open bowl, one sees its bottom.
    assert (image["normal"][middle][..., 2] > 0.5).all() and (image["color"][middle][..., :3] > 60).all()


@pytest.mark.parametrize(
    ("how", "edge", "depth"), [("right", 0.04, 1), ("inside out", 0.04, 1), ("inside out", 1, 0.5)]
)
def test_l1_a_camera_sees_out_of_a_mesh_housing_but_not_out_of_a_room(make_sim, mjcf, tmp_path, how, edge, depth):
    wound(trimesh.creation.box([edge] * 3), how).export(tmp_path / "box.stl")
    geoms = '<geom type="mesh" mesh="m"/><geom type="box" size="9 9 .1" pos="0 0 1.1"/>'
    sim, asset = make_sim(ground=False), '<asset><mesh name="m" file="box.stl" inertia="shell"/></asset>'
    sim.add_articulation(ArticulationCfg(fpath=mjcf(f"<body>{geoms}</body>", asset)))
    close(add_camera(sim).get_data()["depth"], depth, 1e-4)


@pytest.mark.parametrize("size", [6, 64])
def test_l2_no_ray_passes_between_the_faces_of_a_mirrored_cube(make_sim, mjcf, tmp_path, size):
    trimesh.creation.box([1, 1, 1]).subdivide().export(tmp_path / "cube.stl")
    sim, asset = make_sim(ground=False), '<asset><mesh name="m" file="cube.stl" scale="1 -1 1"/></asset>'
    sim.add_articulation(ArticulationCfg(fpath=mjcf('<body><geom type="mesh" mesh="m"/></body>', asset)))
    lens = (3 * size, 3 * size, size / 2, size / 2)
    close(add_camera(sim, width=size, height=size, intrinsics=lens, extrinsics=ABOVE).get_data()["depth"], 2.5)
    scan = HeightScanCfg(size=(0.75, 0.75), resolution=0.125, offset=OffsetCfg(pos=(0, 0, 3)))
    close(sim.add_sensor(scan).get_data()["distance"], 2.5)


@pytest.fixture
def tile(tmp_path):
    """A pyramid on its tip, whose square top shows a texture's right half: green above white."""
    quarters = np.uint8([[[255, 0, 0], [0, 255, 0]], [[0, 0, 255], [255, 255, 255]]])
    Image.fromarray(quarters.repeat(32, 0).repeat(32, 1)).save(tmp_path / "quarters.png")
    points = "v -1 -1 0\nv 1 -1 0\nv 1 1 0\nv -1 1 0\nv 0 0 -1\nvt .5 0\nvt 1 0\nvt 1 1\nvt .5 1\nvt .7 .5\n"
    faces = "".join("f {0}/{0} {1}/{1} {2}/{2}\n".format(*face) for face in ("123", "134", "215", "325", "435", "145"))
    (tmp_path / "tile.obj").write_text(points + faces)
    return {"shape": MeshCfg(tmp_path / "tile.obj"), "texture": tmp_path / "quarters.png", "body_type": "static"}


def test_l4_a_texture_follows_the_uvs_of_an_obj_with_no_material(make_sim, tile):
    sim = make_sim(ground=False)
    sim.add_rigid_object(RigidObjectCfg(**tile))
    image = add_camera(sim, extrinsics=ABOVE).get_data()["color"][0, ..., :3]
    assert (image[[14, 14, 34, 34], [22, 42, 22, 42]] > 100).tolist() == [[0, 1, 0], [0, 1, 0], [1, 1, 1], [1, 1, 1]]


def everything_seen(sim, **fields):
    """A camera's images and a lidar's and a height scan's distances, of an object near (0, 0, 0.5)."""
    sim.add_light(LightCfg(init_pos=(1, 1, 3)))
    extrinsics = {"eye": (1.2, -1.5, 2), "target": (0, 0, 0.4)}
    data = add_camera(sim, extrinsics=extrinsics, enable_normal=True, enable_shadows=True, **fields).get_data()
    lidar = LidarCfg(vertical_fov=(-80, -30), samples=60, offset=OffsetCfg(pos=(0.7, 0, 1.5)))
    rays = {"lidar": lidar, "scan": HeightScanCfg(resolution=0.07, offset=OffsetCfg(pos=(0, 0, 3)))}
    return dict(data.items()) | {name: sim.add_sensor(cfg).get_data()["distance"] for name, cfg in rays.items()}


def test_a_variant_at_a_scale_looks_like_an_object_that_was_made_so(make_sim, tile, tmp_path):
    trimesh.creation.icosphere(4, 0.2).apply_translation((0.1, 0, 0.1)).export(tmp_path / "fine.stl")

    def shapes(scale):
        meshes = [
            MeshCfg(tmp_path / name, scale=(size * scale,) * 3) for name, size in (("fine.stl", 1), ("tile.obj", 0.3))
        ]
        return [*meshes, CubeCfg((0.2 * scale, 0.4 * scale, 0.3 * scale)), SphereCfg(0.2 * scale)]

    look = {"texture": tile["texture"], "init_pos": (0, 0, 0.5), "init_rot": (20, 10, 0), "body_type": "static"}
    sim, scales = make_sim(4), [1.5, 2, 0.5, 1.5]
    sim.add_rigid_object(RigidObjectCfg(shape=shapes(1), scale_range=(0.5, 2), **look)).set_scale(scales)
    varied = everything_seen(sim)
    for env, scale in enumerate(scales):
        (plain := make_sim()).add_rigid_object(RigidObjectCfg(shape=shapes(scale)[env], **look))
        for key, expected in everything_seen(plain).items():
            agrees = torch.isclose(varied[key][env].float(), expected[0].float(), atol=3 if key == "color" else 1e-3)
            assert agrees.float().mean() > 0.998, (env, key)
        assert (varied["mask"][env] == varied["mask"].max()).sum() > 10


def test_a_new_variant_or_scale_is_seen_without_a_step(make_sim):
    sim = make_sim(2, ground=False)
    toy = sim.add_rigid_object(RigidObjectCfg(shape=[CubeCfg((1, 1, 1)), CubeCfg((1, 1, 0.2))]))
    camera = add_camera(sim, extrinsics=ABOVE)
    close(camera.get_data()["depth"][:, 24, 32], [2.5, 2.9])
    toy.set_variant(0, env_ids=[1])
    toy.set_scale(2, env_ids=[0])
    close(camera.get_data()["depth"][:, 24, 32], [2, 2.5])


def test_a_skin_lies_where_mujoco_poses_it_in_each_env(make_sim):
    sim = make_sim(2, ground=False)
    dog = sim.add_articulation(ArticulationCfg(uid="dog", fpath=DM_CONTROL / "dog.xml"))
    dog.set_qpos(torch.tensor(np.random.default_rng(0).uniform(-0.2, 0.2, (2, len(dog.joint_names)))))
    image = add_camera(sim, from_file="dog/y-axis", enable_position=True).get_data()
    model, data, view = sim.mj_model, plain_data(sim.mj_model), mujoco.MjvScene(sim.mj_model, 2000)
    for env in range(2):
        data.qpos = sim.world.backend.state("qpos")[env].numpy()
        mujoco.mj_fwdPosition(model, data)
        mujoco.mjv_updateScene(model, data, mujoco.MjvOption(), None, mujoco.MjvCamera(), 7, view)
        points = image["position"][env][image["position"][env, ..., 2] > 0.2]
        triangles = view.skinvert.reshape(-1, 3)[model.skin_face].astype(float)
        near = torch.cdist(points, torch.tensor(triangles.mean(1)).float()).topk(60, largest=False).indices.numpy()
        repeated = points.double().numpy().repeat(60, 0)
        gaps = np.linalg.norm(trimesh.triangles.closest_point(triangles[near.ravel()], repeated) - repeated, axis=1)
        assert len(points) > 150 and gaps.reshape(-1, 60).min(1).max() < 1e-4


def test_sites_and_tendons_are_drawn_on_request_and_never_met_by_rays(make_sim, mjcf):
    bodies = """<site name="goal" size=".2" pos="-.9 0 0" rgba="0 1 0 1"/><site size="2" group="3"/>
        <body name="hook"><joint name="x" type="slide" axis="1 0 0"/><geom size=".01"/><site name="end"/></body>"""
    tendon = '<tendon><spatial width=".1" rgba="1 0 0 1"><site site="goal"/><site site="end"/></spatial></tendon>'
    sim = make_sim(2, ground=False)
    sim.add_articulation(ArticulationCfg(fpath=mjcf(bodies, tendon))).set_qpos([[0.2], [1.2]])
    columns = [14, 32, 50]  # At x of -0.9, 0 and 0.9.
    for options, expected in {
        (): [[0, 0, 0]] * 2,
        ("enable_sites",): [[0.2, 0, 0]] * 2,
        ("enable_sites", "enable_tendons"): [[0.2, 0.1, 0], [0.2, 0.1, 0.1]],
    }.items():
        lens = {"intrinsics": (60, 60, 32.5, 24.5), "extrinsics": ABOVE, "enable_position": True}
        image = add_camera(sim, **lens, **dict.fromkeys(options, True)).get_data()
        close(image["position"][:, 24, columns, 2], expected, 0.01)
    assert image["color"][1, 24, columns, :3].argmax(1).tolist() == [1, 0, 0]
    scan = HeightScanCfg(size=(1.8, 0), resolution=0.9, offset=OffsetCfg(pos=(0, 0, 3)))
    assert not sim.add_sensor(scan).get_data()["is_valid"].any()
