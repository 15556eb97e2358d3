"""Telling MJCF, URDF and xacro apart, and reading the first two."""

import re
import shlex
from pathlib import Path
from xml.etree import ElementTree

import mujoco

from embodichain.lab.sim.scene.importers.mesh_geoms import convert_foreign_meshes
from embodichain.lab.sim.scene.importers.urdf import urdf_spec


def read_robot(path: Path) -> tuple[mujoco.MjSpec, bool]:
    """The file's spec, and whether it is a URDF."""
    # ROS and MuJoCo both accept "--" in comments, and space before the declaration, which XML does not.
    text = re.sub(rb"<!--.*?-->", lambda comment: b"\n" * comment[0].count(b"\n"), path.read_bytes(), flags=re.DOTALL)
    is_urdf = path.suffix.lower() == ".urdf" or re.search(rb"<robot[\s>]", text) is not None
    if b"<xacro:" in text or (is_urdf and re.search(rb'(xyz|rpy|filename|value)="[^"]*\$[({]', text)):
        expanded = path.with_name(path.name.partition(".")[0] + "_expanded.urdf")
        command = f"xacro {shlex.quote(str(path))} -o {shlex.quote(str(expanded))}"
        raise ValueError(
            f"it is a xacro template. Expand it with `pip install xacro && {command}`, and load the result"
        )
    if not is_urdf:
        # MuJoCo picks its parser by the suffix, and knows only the lower-case one.
        alias = path.with_suffix(".xml") if path.suffix.lower() in (".xml", ".mjcf") else path
        spec = mujoco.MjSpec.from_file(str(alias), None if alias == path else {str(alias): path.read_bytes()})
        convert_foreign_meshes(spec)
        return spec, False
    try:
        robot = ElementTree.fromstring(text.lstrip())
    except ElementTree.ParseError as error:
        raise ValueError(f"it is not well-formed XML: {error}") from None
    if robot.tag != "robot":
        raise ValueError(f"a URDF starts with <robot>, not <{robot.tag}>")
    return urdf_spec(robot, path), True
