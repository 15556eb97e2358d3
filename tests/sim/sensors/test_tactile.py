import numpy as np
import pytest
import torch
import trimesh
from scenes import DT, G, add_ball, add_box, add_touch, close, run

from embodichain.lab.sim.cfg import RigidObjectCfg, RobotCfg
from embodichain.lab.sim.sensors import OffsetCfg, TactileCfg
from embodichain.lab.sim.shapes import CapsuleCfg, CubeCfg, CylinderCfg, MeshCfg, SphereCfg

TAXEL = 0.04 / 16
JAWS = """
<body name="palm" pos="0 0 1"><joint name="lift" type="slide" axis="0 0 1" armature="1e6"/>
  <geom size="0.01" pos="0 0 0.1"/>
  <body pos="0 0.025 0" name="left"><joint name="left" type="slide" axis="0 -1 0" damping="20"/>
    <geom name="left_pad" type="box" size="0.02 0.005 0.03" mass="0.1" friction="0.5"/></body>
  <body pos="0 -0.025 0" name="right"><joint name="right" type="slide" axis="0 1 0" damping="20"/>
    <geom name="right_pad" type="box" size="0.02 0.005 0.03" mass="0.1" friction="0.5"/></body>
</body>"""
DRIVES = """<actuator><motor joint="left"/><motor joint="right"/></actuator>
<equality><joint joint1="left" joint2="right"/></equality>"""


def add_pad(sim, size=(0.04, 0.04), pos=(0, 0, 0.02), **options):
    """On top of a block, 4 cm up."""
    if "block" not in sim.assets:
        add_box(sim, "block", 0.04, body_type="static")
    return sim.add_sensor(TactileCfg(offset=OffsetCfg(parent="block", pos=pos), size=size, **options))


def centre_of_pressure(pad):
    normal = pad.get_data()["normal"]
    return (normal[..., None] * pad.taxel_positions).sum((1, 2)) / normal.sum((1, 2))[:, None]


@pytest.mark.backends("warp", "mjx")
def test_a_ball_leaves_the_round_print_of_a_bed_of_springs_where_it_lies(make_sim):
    sim = make_sim(3)
    pad, ball = add_pad(sim, enable_depth=True), add_ball(sim, radius=0.05, mass=2)
    places = [[0.0062, -0.0041], [-0.01, 0.0007], [0.2, 0]]
    ball.set_local_pose([[*place, 0.09, 0, 0, 0, 1] for place in places])
    run(sim, 10)
    data = pad.get_data()
    close(data["normal"].sum((1, 2)), [2 * G, 2 * G, 0], 0.02)
    close(centre_of_pressure(pad)[:2], places[:2], 0.1 * TAXEL)
    depth = np.sqrt(2 * G / (np.pi * 2e8 * 0.05))  # A paraboloid displaces pi * R * depth**2.
    close(data["depth"][:2].amax((1, 2)), depth, 0.08 * depth)
    close((data["normal"][:2] > 0).sum((1, 2)) * TAXEL**2 / (2 * np.pi * 0.05 * depth), 1, 0.15)
    sim.reset([0])
    assert not pad.get_data()[0].any() and pad.get_data()["normal"][1].any()


def test_each_variant_leaves_its_own_print(make_sim, tmp_path):
    ridge = [(x, y, z) for x in (-0.015, 0.015) for y, z in ((0, -0.01), (-0.01, 0), (0.01, 0))]
    trimesh.convex.convex_hull(ridge).export(tmp_path / "ridge.stl")
    shapes = [SphereCfg(0.01), CubeCfg((0.03, 0.01, 0.02)), MeshCfg(tmp_path / "ridge.stl"), CylinderCfg(0.015, 0.02)]
    sim = make_sim(5)
    pad = add_pad(sim, resolution=(32, 32))
    it = sim.add_rigid_object(RigidObjectCfg(shape=[*shapes, CapsuleCfg(0.01, 0.03)], mass=0.2, init_pos=(0, 0, 0.05)))
    it.set_local_pose([0, 0, 0.05, 0.5**0.5, 0, 0, 0.5**0.5], env_ids=[4])
    run(sim, 3)
    pressed = pad.get_data()["normal"] > 0
    extents = torch.stack([pressed.any(1).sum(1), pressed.any(2).sum(1)], 1) * TAXEL / 2
    close(extents, [[0.005, 0.005], [0.03, 0.01], [0.03, 0.0025], [0.03, 0.03], [0.0025, 0.03]], 0.0026)
    close(pressed[3].sum() * (TAXEL / 2) ** 2, np.pi * 0.015**2, 3e-5)
    close(pad.get_data()["normal"].sum((1, 2)), 0.2 * G, 0.02)


def test_an_uneven_load_shifts_the_pressure_and_two_pads_share_a_face(make_sim):
    sim = make_sim()
    whole, halves = add_pad(sim), [add_pad(sim, (0.04, 0.02), (0, y, 0.02)) for y in (-0.01, 0.01)]
    side = sim.add_sensor(TactileCfg(offset=OffsetCfg((0.02, 0, 0), (0, 1, 0, 1), "block"), size=(0.04, 0.04)))
    add_box(sim, edge=0.03, init_pos=(0, 0, 0.055)).set_center_of_mass([0.008, 0, 0])
    run(sim, 15)
    close(centre_of_pressure(whole), [[0.008, 0]], 0.1 * TAXEL)
    close([pad.get_data()["normal"].sum() for pad in (whole, *halves, side)], [G, G / 2, G / 2, 0], 0.02)


def test_a_moving_grasp_sums_to_the_contact_force_and_its_shear_stops_at_the_cone(make_sim, mjcf):
    sim = make_sim(2)
    hand = sim.add_robot(RobotCfg(uid="hand", fpath=mjcf(JAWS, DRIVES)))
    box = add_box(sim, edge=0.04, mass=0.1, friction=0.5, init_pos=(0, 0, 1))
    pad, touch = sim.add_sensor(TactileCfg(geom="left_pad", face="-y")), add_touch(sim, "box")
    late = sim.add_sensor(TactileCfg(geom="hand/left_pad", face="-y", latency=0.02, noise={"normal": {"std": 0.01}}))
    other = sim.add_sensor(TactileCfg(geom="right_pad", face="+y"))

    def vertical_shear():
        return sum(own.get_data()["shear"][..., 1].sum((1, 2)) for own in (pad, other))

    hand.set_control([10, 10])
    run(sim, 10)
    hand.set_qvel([0.5, 0, 0]), box.set_velocity([0, 0, 0.5])
    run(sim, 10)
    data, place = pad.get_data(), (box.get_local_pose() - pad.get_arena_pose())[:, [0, 2]]
    close(vertical_shear(), -0.1 * G, 0.01)
    close(centre_of_pressure(pad), place, 0.5 * TAXEL)
    contacts = touch.get_data()
    close(data["normal"].sum((1, 2)), contacts["impulse"].sum(1) / DT / 2, 0.01)
    box.set_external_wrench([[0, 0, -6], [0, 0, -10.5]])
    sim.update(4)
    close((late.get_data()["normal"] - data["normal"]).std(), 0.01, 0.002)
    sim.update(2)
    data = pad.get_data()
    pressed = data["normal"][1] > 0
    close(vertical_shear()[0], -6 - 0.1 * G, 0.1)
    close(data["shear"][1].norm(dim=2)[pressed] / data["normal"][1][pressed], 0.5, 0.01)
    assert pressed.any() and box.get_velocity()[1, 2] < 0.4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "needs either"),
        ({"geom": "left_pa"}, "left_pad"),
        ({"geom": "left_pad", "size": (1, 1)}, "no offset and no size"),
        ({"geom": "left_pad", "resolution": (10**6, 10**6)}, "taxels"),
    ],
)
def test_a_pad_without_a_place_is_refused(make_sim, mjcf, options, message):
    sim = make_sim()
    sim.add_robot(RobotCfg(uid="hand", fpath=mjcf(JAWS, DRIVES)))
    with pytest.raises((ValueError, MemoryError), match=message):
        sim.add_sensor(TactileCfg(**options))
    assert not sim.sensors
