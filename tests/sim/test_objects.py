"""Concave meshes, and shapes and sizes that differ between envs."""

import contextlib
from pathlib import Path

import numpy as np
import pytest
import torch
import trimesh
from scenes import DT, add_ball, add_box, close, run

from embodichain.lab.gym import EventCfg, TaskCfg, TaskEnv, terms
from embodichain.lab.sim.cfg import RigidObjectCfg, RobotCfg
from embodichain.lab.sim.shapes import CubeCfg, MeshCfg, SphereCfg


@pytest.mark.parametrize(
    ("name", "middle", "rim"), [("bowl", (-0.015, -0.044), 0.054), ("mug", (-0.021, 0.017), 0.081)]
)
def test_a_ball_lands_inside_a_scanned_vessel_unless_its_hull_is_asked_for(make_sim, robots, name, middle, rim):
    path = robots.parent / "objects" / name / "textured.obj"
    for options, floor in (({}, 0.003), ({"collision": "hull"}, rim)):
        sim = make_sim()
        vessel = sim.add_rigid_object(RigidObjectCfg(shape=MeshCfg(path, **options), mass=0.15))
        ball = add_ball(sim, radius=0.012, mass=0.02, init_pos=(*middle, 0.12))
        run(sim, 25)
        close(ball.get_local_pose()[0, 2], floor + 0.012, 0.002)
        close(vessel.get_local_pose()[0, :3], 0, 0.002)


def test_a_ring_has_its_hole_and_its_inertia_and_a_convex_mesh_stays_whole(make_sim, tmp_path):
    (ring := trimesh.creation.annulus(60, 100, 40)).export(tmp_path / "ring.stl")  # In millimetres.
    trimesh.creation.icosphere(2, 0.1).export(tmp_path / "ball.stl")
    sim = make_sim()
    sim.add_rigid_object(RigidObjectCfg(shape=MeshCfg(tmp_path / "ball.stl"), init_pos=(1, 0, 0.1)))
    assert sim.physics_model.nmesh == 1
    sim.add_rigid_object(RigidObjectCfg(shape=MeshCfg(tmp_path / "ring.stl", 0.001), init_pos=(0, 0, 0.02)))
    through, on_top = (
        add_ball(sim, "a", 0.055, init_pos=(0, 0, 0.15)),
        add_ball(sim, "b", 0.01, init_pos=(0.08, 0, 0.06)),
    )
    run(sim, 20)
    close([through.get_local_pose()[0, 2], on_top.get_local_pose()[0, 2]], [0.055, 0.05], 0.002)
    exact = np.sort(ring.principal_inertia_components) / ring.mass * 1e-6
    close(np.sort(sim.physics_model.body_inertia[2]) / exact, 1, 0.05)


@pytest.fixture
def shapes(tmp_path):
    """Variants, each with the height of its origin at rest, and its inertia about Z per kg."""
    trimesh.creation.box(bounds=[(0, 0, -0.08), (0.2, 0.1, 0)]).export(tmp_path / "slab.stl")
    feet = [trimesh.creation.box(bounds=[(x, -0.05, -0.03), (x + 0.1, 0.05, 0.03)]) for x in (-0.2, 0.1)]
    trimesh.util.concatenate(feet).export(tmp_path / "pair.stl")
    return [
        (MeshCfg(tmp_path / "slab.stl"), 0.08, (0.2**2 + 0.1**2) / 12),
        (SphereCfg(0.05), 0.05, 0.4 * 0.05**2),
        (MeshCfg(tmp_path / "pair.stl"), 0.03, 0.02 / 12 + 0.15**2),
        (CubeCfg((0.3, 0.1, 0.04)), 0.02, (0.3**2 + 0.1**2) / 12),
    ]


def add_varied(sim, shapes, **options):
    options = {"uid": "it", "mass": 2, "scale_range": (0.5, 1.5), "init_pos": (0, 0, 0.13)} | options
    return sim.add_rigid_object(RigidObjectCfg(shape=[shape for shape, *_ in shapes], **options))


@pytest.mark.backends("warp")
def test_each_env_rests_and_spins_as_its_own_shape_size_and_mass(make_sim, shapes):
    sim = make_sim(5)
    it = add_varied(sim, shapes)
    _, heights, inertias = (np.array(column) for column in zip(*shapes, strict=True))
    assert it.variant_ids.tolist() == [0, 1, 2, 3, 0]
    run(sim, 20)
    close(it.get_local_pose()[:, 2], heights[[0, 1, 2, 3, 0]], 1e-3)

    it.set_scale([1.5, 0.62, 0.62, 1, 1.2])
    it.set_mass(3, env_ids=[0, 1])
    it.set_variant(ids := [2, 3, 0, 1, 2])
    sim.reset()
    close(it.get_scale(), [1.5, 0.6, 0.6, 1, 1.2], 0.021)
    close(it.get_scale()[2], 0.6)  # A mesh's is rounded.
    scales = it.get_scale().cpu().numpy()
    close(-it.get_bounds()[:, 0, 2], heights[ids] * scales)
    it.set_external_wrench(torque=[0, 0, 0.1])
    sim.update()
    close(0.1 * DT / it.get_velocity()[:, 5].cpu().numpy() / (inertias[ids] * scales**2), [3, 3, 2, 2, 2], 0.01)
    sim.reset()
    run(sim, 20)
    close(it.get_local_pose()[:, 2], heights[ids] * scales, 1e-3)


@pytest.mark.backends("warp")
def test_a_ball_meets_just_the_static_variant_that_its_env_has(make_sim, shapes):
    sim = make_sim(4)
    ball = add_ball(sim, radius=0.01, init_pos=(0.07, 0.02, 0.2))
    add_varied(sim, shapes, body_type="static", init_pos=(0, 0, 0.1)).set_scale(0.5, env_ids=[2])
    run(sim, 15)
    close(ball.get_local_pose()[:, 2] - 0.01, [0.1, 0, 0.115, 0.12], 1e-3)


def test_a_scaled_primitive_collides_beyond_its_first_size_with_a_body_of_several_geoms(make_sim, shapes):
    sim = make_sim(2)
    sim.add_rigid_object(RigidObjectCfg(shape=shapes[2][0], body_type="static", init_pos=(0, 0, 0.03)))
    box = add_box(sim, edge=0.1, init_pos=(0, 0, 0.25))
    box.set_scale([1, 3])
    run(sim, 20)
    close(box.get_local_pose()[:, 2], [0.05, 0.21], 1e-3)


def test_shapes_outlast_a_new_asset_and_come_back_with_a_snapshot(make_sim, shapes):
    def scene():
        add_varied(sim := make_sim(2), shapes).set_center_of_mass([0, 0, 0.01])
        return sim, sim.get_rigid_object("it")

    (sim, it), (other, twin) = scene(), scene()
    it.set_variant([2, 0])
    it.set_scale([1.25, 0.5])
    add_box(sim, init_pos=(1, 0, 0.5)).set_scale([2, 1]), add_box(other, init_pos=(1, 0, 0.5))
    other.set_state(sim.get_state())
    run(sim, 25), run(other, 25)
    close(it.get_local_pose()[:, 2], [0.0375, 0.04], 1e-3)
    close(sim.world.parameter("body_ipos")[1, 1], [0.05, 0.025, -0.01])
    assert (sim.get_state()["live"] == other.get_state()["live"]).all() and twin.variant_ids.tolist() == [2, 0]


def test_a_folder_gives_its_meshes_and_bad_input_is_named(make_sim, shapes, tmp_path):
    sim = make_sim(2)
    it = sim.add_rigid_object(RigidObjectCfg(shape=MeshCfg(tmp_path), init_pos=(0, 0, 1)))
    close(it.get_bounds()[:, 1, 1:], [[0.05, 0.03], [0.1, 0]])
    for call, message in [
        (lambda: it.set_variant(2), "variants 0 to 1"),
        (lambda: it.set_variant(0.5), "variants 0 to 1"),
        (lambda: it.set_scale(2), "widen its config's scale_range"),
        (lambda: it.set_scale(0), "positive"),
        (lambda: RigidObjectCfg(shape=[]), "shape: .*at least 1"),
        (lambda: RigidObjectCfg(shape=[{"shape_type": "Sphere", "radius": -1}]), "shape.0.radius"),
        (lambda: RigidObjectCfg(shape={"shape_type": "Sphere", "radius": -1}), "shape.radius"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_objects_of_random_shapes_are_set_down_apart_and_stay_there(shapes):
    loose = [
        RigidObjectCfg(uid=x, shape=[x for x, *_ in shapes], scale_range=(0.5, 0.7), init_pos=(0, 0, 1)) for x in "abc"
    ]
    table = RigidObjectCfg(uid="table", shape=CubeCfg((1.2, 1, 0.4)), body_type="static", init_pos=(2, 0, 0.2))
    events = {x: EventCfg(terms.randomize_shape, params={"asset": x}) for x in "abc"}
    events["place"] = EventCfg(terms.place_on_surface, params={"assets": list("abc"), "surface": "table"})
    robot = RobotCfg(fpath=Path(__file__).parents[1] / "glide.xml")
    cfg = TaskCfg(sim={"num_envs": 32}, robot=robot, rigid_object=[table, *loose], events=events)
    with contextlib.closing(TaskEnv(cfg)) as env:
        env.reset(seed=0)
        objects = [env.asset(uid) for uid in "abc"]
        before = torch.stack([x.get_local_pose() for x in objects])
        run(env.sim, 10)
        close(torch.stack([x.get_local_pose() for x in objects]), before, 1e-3)
        assert set(objects[0].variant_ids.tolist()) == {0, 1, 2, 3} and before[..., :2].std(1).min() > 0.15
        assert 0.5 <= objects[0].get_scale().min() < 0.55 and 0.65 < objects[0].get_scale().max() <= 0.7
