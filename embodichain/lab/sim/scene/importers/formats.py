"""Telling MJCF, URDF and xacro apart, and reading the first two."""

import codecs
import re
import shlex
from pathlib import Path
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

import mujoco

from embodichain.lab.sim.scene.importers.mesh_geoms import convert_foreign_meshes
from embodichain.lab.sim.scene.importers.urdf import urdf_spec


def read_robot(path: Path, gltf_up: str = "y", collision: str = "parts") -> tuple[mujoco.MjSpec, bool]:
    """The file's spec, and whether it is a URDF. `gltf_up` and `collision` are as in `MeshCfg`."""
    # ROS and MuJoCo both accept "--" in comments, which XML does not.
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
        convert_foreign_meshes(spec, gltf_up)
        return spec, False
    if (robot := _parsed(text)).tag != "robot":
        raise ValueError(f"a URDF starts with <robot>, not <{robot.tag}>")
    return urdf_spec(robot, path, gltf_up, collision), True


def _parsed(text: bytes) -> Element:
    """The root element, read as leniently as ROS and MuJoCo read it.

    They know no namespaces, and accept space before the declaration, a bare "&", and NUL bytes at the end.
    """
    if not text.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = re.sub(rb"&(?!(?:amp|lt|gt|quot|apos|#\w+);)", b"&amp;", text.partition(b"\0")[0])
        text = re.sub(rb"\A(?:\xef\xbb\xbf)?(\s+)(<\?xml.*?\?>)", rb"\2\1", text)  # Errors keep their line numbers.
    parser, tree = expat.ParserCreate(), TreeBuilder()
    parser.StartElementHandler, parser.EndElementHandler = tree.start, tree.end
    try:
        parser.Parse(text, True)
    except expat.ExpatError as error:
        raise ValueError(f"it is not well-formed XML: {error}") from None
    return tree.close()
