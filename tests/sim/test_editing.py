"""Attachments, sites and locked joints, and a spec in place of a file."""

import mujoco
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from public_files import MENAGERIE
from scenes import ARM, close, run

from embodichain.lab.sim.cfg import AttachmentCfg, RobotCfg, SiteCfg

TOOL = """<geom type="plane" size="1 1 1"/><light/><body name="junk" pos="1 0 1"><freejoint/><geom size=".1"/></body>
<body name="base" pos="0 0 .4"><freejoint/><geom size=".01" mass=".2"/>
  <body name="bit" pos="0 0 .1"><joint name="spin"/><geom size=".01" mass=".1"/></body></body>"""
TOOL_SECTIONS = """<actuator><position name="spin" joint="spin" kp="1" kv=".1"/></actuator><option timestep=".004"/>
<keyframe><key qpos="1 0 1 1 0 0 0 0 0 .4 1 0 0 0 .5"/></keyframe>"""


def test_an_attachment_brings_its_robot_and_nothing_else(make_sim, mjcf):
    sim = make_sim()
    cfg = RobotCfg(
        fpath=mjcf(ARM, '<keyframe><key qpos=".1 .2 .3"/></keyframe>'),
        sites={"flange": SiteCfg(link="lower", pos=(0.3, 0, 0), rot=(0, 90, 0)), "point": {"link": "drill/bit"}},
        attachments={"drill": AttachmentCfg(fpath=mjcf(TOOL, TOOL_SECTIONS), parent="flange", pos=(0, 0, 0.05))},
    )
    arm = sim.add_robot(cfg)
    assert arm.link_names == arm.own_link_names == ["base", "upper", "lower", "drill/base", "drill/bit"]
    assert arm.control_names == ["drill/spin"] and sim.physics_dt == 0.004
    close(arm.get_qpos(), [0.1, 0.2, 0.3, 0.5])
    close(arm.get_control(), 0.5)
    run(sim, 10)
    link, point = arm.get_link_pose(["lower", "point"], to_matrix=True)[0]
    close(point[:, 3], link @ torch.tensor([0.45, 0, 0, 1]))


@given(st.integers(0, 2**32 - 1), st.sets(st.sampled_from(["shoulder", "elbow", "twist", "reach"]), min_size=1))
def test_locked_joints_leave_every_frame_where_it_would_be(make_sim, mjcf, seed, locked):
    reach = '<joint name="reach" type="slide" axis="1 1 0" ref=".1"/><joint name="twist" pos=".1 0 .05"'
    path, rng = mjcf(ARM.replace('<joint name="twist"', reach)), np.random.default_rng(seed)
    start, drives = (
        {"shoulder|elbow": rng.uniform(-1, 1), "twist|reach": rng.uniform(-1, 1)},
        {"stiffness": {".*": 5, "twist": 3}},
    )
    free, stiff = (
        make_sim(ground=False).add_robot(
            RobotCfg(fpath=path, init_qpos=start, joint_drive_props=drives, locked_joints=names)
        )
        for names in ([], list(locked))
    )
    assert stiff.joint_names == stiff.control_names == [name for name in free.joint_names if name not in locked]
    if stiff.joint_names:
        stiff.set_qpos(positions := rng.uniform(-1, 1, len(stiff.joint_names)))
        free.set_qpos(positions, free.find_joints(stiff.joint_names))
    close(*(arm.get_link_pose(["upper", "lower", "tip"], to_matrix=True) for arm in (stiff, free)))
    close(stiff.get_mass(), free.get_mass())


def test_locking_a_finger_locks_its_twin_and_takes_their_servo_away(make_sim):
    sim = make_sim()
    cfg = RobotCfg(fpath=MENAGERIE / "franka_emika_panda/panda.xml", locked_joints="finger_joint2")
    panda = sim.add_robot(cfg)
    assert len(panda.joint_names) == len(panda.control_names) == 7
    run(sim, 20)
    left, right = panda.get_link_pose(["left_finger", "right_finger"])[0, :, :3]
    close((left - right).norm(), 0.08)


def test_a_linkage_stays_closed_around_a_locked_joint(make_sim):
    ends = []
    for locked in ([], ["left_driver_joint"]):
        sim, path = make_sim(), MENAGERIE / "robotiq_2f85_v4/2f85.xml"
        hand = sim.add_robot(
            RobotCfg(fpath=path, init_qpos={".*driver_joint|.*spring_link_joint": 0.4}, locked_joints=locked)
        )
        run(sim, 100)
        ends.append(hand.get_link_pose("left_pad")[0, :3])
    close(*ends, 2e-3)


def test_a_spec_loads_like_its_file_and_is_left_as_it_was(make_sim, mjcf):
    spec = mujoco.MjSpec.from_file(str(path := mjcf(ARM)))
    xml, sim = spec.to_xml(), make_sim()
    options = {"joint_drive_props": {"stiffness": 5}, "locked_joints": "twist"}
    arms = [sim.add_robot(RobotCfg(fpath=x, init_pos=(2 * i, 0, 1), **options)) for i, x in enumerate((spec, path))]
    run(sim, 10)
    close(*(arm.get_qpos() for arm in arms))
    assert spec.to_xml() == xml and arms[0].get_qpos().any()


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        ({"locked_joints": "elbo"}, "joint to lock 'elbo'.*'elbow'"),
        ({"locked_joints": "elbow"}, r"a tendon ties the locked joints to \['twist'\]"),
        ({"sites": {"tcp": {"link": "lowr"}}}, "link of the site 'tcp'.*'lower'"),
        ({"sites": {"tip": {"link": "lower"}}}, "sites.tip: the file already has"),
        ({"attachments": {"hand": {"fpath": MENAGERIE / "robotiq_2f85_v4/2f85.xml", "parent": "tp"}}}, "'hand'.*'tip'"),
    ],
)
def test_a_bad_edit_is_explained(make_sim, mjcf, edit, cause):
    tendon = '<tendon><fixed><joint joint="elbow" coef="1"/><joint joint="twist" coef="1"/></fixed></tendon>'
    with pytest.raises(ValueError, match=cause):
        make_sim().add_robot(RobotCfg(fpath=mjcf(ARM, tendon), **edit))
