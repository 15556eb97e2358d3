"""Concave meshes, and shapes and sizes that differ between envs."""

import numpy as np
import pytest
import trimesh
from scenes import add_ball, close, run

from embodichain.lab.sim.cfg import RigidObjectCfg
from embodichain.lab.sim.shapes import MeshCfg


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
