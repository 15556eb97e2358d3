"""A sample of what `scripts/check_corpus.py` sweeps."""

import runpy
from pathlib import Path

import pytest
from public_files import DM_CONTROL, GYMNASIUM, MENAGERIE, METAWORLD, PLAYGROUND, ROBOTICS
from scenes import ARM

CORPUS = runpy.run_path(str(Path(__file__).parent.parent / "scripts/check_corpus.py"))
SAMPLE = [
    *(GYMNASIUM / f"{name}.xml" for name in ("ant", "humanoid", "pusher_v5", "swimmer")),
    *(DM_CONTROL / f"{name}.xml" for name in ("cheetah", "fish", "manipulator", "quadruped")),
    METAWORLD / "sawyer_door_pull.xml",
    ROBOTICS / "fetch/push.xml",
    MENAGERIE / "robotiq_2f85_v4/scene.xml",
    PLAYGROUND / "locomotion/go1/xmls/scene_mjx_feetonly_flat_terrain.xml",
]


@pytest.mark.parametrize("path", SAMPLE, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_public_file_has_its_own_numbers_and_moves_as_in_mujoco(path):
    assert CORPUS["check"](path) == []


def test_a_urdf_differs_only_by_stated_rules(robots):
    assert CORPUS["check"](next(robots.glob("so100/**/*.urdf"))) is not None


def test_the_check_notices_a_difference(mjcf):
    jammed = mjcf(ARM.replace('<geom size="0.05"/>', '<geom size="0.05" pos=".1 0 -.06"/>'))
    assert CORPUS["check"](jammed) == [f"by the rule: {name}" for name in CORPUS["RULES"]]
    ball = '<body pos="0 0 .1"><freejoint/><geom size=".1" friction=".1"/></body><geom type="plane" size="1 1 1"/>'
    with pytest.raises(CORPUS["Mismatch"], match="off after"):  # A rule that the check does not know.
        CORPUS["check"](mjcf(ball, '<option fricmix="min" gravity="5 0 -5"/>'))
