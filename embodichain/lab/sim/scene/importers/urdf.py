"""A URDF file as a spec, with a body for every link."""

import warnings
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, tostring

import mujoco
import numpy as np
from mujoco import mjtGeom, mjtJoint, mjtLimited
from PIL import Image

from embodichain.lab.sim.scene.importers.file_lookup import urdf_resource
from embodichain.lab.sim.scene.importers.mesh_geoms import HIDDEN_GROUP, MeshAssets, add_textured_material
from embodichain.lab.sim.scene.part import quat_of_rpy
from embodichain.utils.names import lookup

_HINGE, _SLIDE = mjtJoint.mjJNT_HINGE, mjtJoint.mjJNT_SLIDE
_JOINTS = {"revolute": _HINGE, "continuous": _HINGE, "prismatic": _SLIDE, "spherical": mjtJoint.mjJNT_BALL}
_PRIMITIVES = {"sphere": mjtGeom.mjGEOM_SPHERE, "cylinder": mjtGeom.mjGEOM_CYLINDER, "capsule": mjtGeom.mjGEOM_CAPSULE}
_MIMIC_STIFFNESS = {"solref": (0.005, 1), "solimp": (0.99, 0.999, 0.001, 0.5, 2)}


def urdf_spec(robot: Element, path: Path) -> mujoco.MjSpec:
    """`robot` is the root element of the file at `path`."""
    return _Builder(robot, path).spec


class _Builder:
    def __init__(self, robot: Element, path: Path) -> None:
        settings = [x for x in robot.findall("mujoco/*") if x.tag in ("compiler", "option", "size")]
        self.spec = mujoco.MjSpec.from_string(f"<mujoco>{''.join(tostring(x, 'unicode') for x in settings)}</mujoco>")
        self.spec.compiler.degree = False
        self._path, self._meshes = path, MeshAssets(self.spec)
        self._links, self._joints = _by_name(robot, "link"), _by_name(robot, "joint")
        self._materials = {x.get("name"): x for x in reversed(robot.findall(".//material")) if len(x)}
        self._textures: dict[str, str] = {}
        parents: dict[str, str] = {}
        self._children: dict[str, list[tuple[Element, str]]] = {name: [] for name in self._links}
        for name, joint in self._joints.items():
            parent, child = (_attribute(joint, side, "link") for side in ("parent", "child"))
            lookup(f"child link of joint {name!r}:", child, self._links)
            lookup(f"parent link of joint {name!r}:", parent, self._children).append((joint, child))
            if parents.setdefault(child, name) != name:
                raise ValueError(f"the link {child!r} is the child of both {parents[child]!r} and {name!r}")
        if len(roots := [name for name in self._links if name not in parents]) != 1:
            raise ValueError(f"a URDF needs one link that is no joint's child, and this has {roots or 'none'}")
        root = roots[0]
        is_world = root == "world" or any(joint.get("type") == "floating" for joint, _ in self._children[root])
        self._unbuilt = set(self._links)
        self._add_link(root, self.spec.worldbody if is_world else self.spec.worldbody.add_body(name=root))
        if self._unbuilt:
            raise ValueError(f"the links {sorted(self._unbuilt)} form a loop")
        for name, joint in self._joints.items():
            if (mimic := joint.find("mimic")) is not None and joint.get("type") != "fixed":
                self._add_mimic(name, mimic)

    def _add_link(self, name: str, body: mujoco.MjsBody) -> None:
        link = self._links[name]
        self._unbuilt.remove(name)
        try:
            if body.name != "world":
                _set_inertial(body, link.find("inertial"))
            visuals = link.findall("visual")
            for element in visuals:
                look = self._look(element.find("material"))
                for geom in self._geoms(element, is_visual=True):
                    # As in RViz, a mesh's own colours win.
                    own = geom if geom.keys() & {"rgba", "material"} else geom | look
                    body.add_geom(**own, contype=0, conaffinity=0, density=0, group=1)
            for element in link.findall("collision"):
                for geom in self._geoms(element, is_visual=False):
                    body.add_geom(**geom, group=HIDDEN_GROUP if visuals else 0)
        except ValueError as error:
            raise ValueError(f"in link {name!r}: {error}") from None
        for joint, child in self._children[name]:
            self._add_joint(joint, child_body := body.add_body(name=child, **_origin(joint)))
            self._add_link(child, child_body)

    def _add_joint(self, joint: Element, body: mujoco.MjsBody) -> None:
        name, kind = joint.get("name"), str(joint.get("type"))
        lookup(f"type of joint {name!r}:", kind, dict.fromkeys([*_JOINTS, "fixed", "floating", "planar"]))
        if kind == "floating":
            body.add_freejoint(name=name)
        if kind in ("fixed", "floating"):
            return
        axis = _numbers(joint.find("axis"), "xyz", (1, 0, 0))
        if kind == "planar":
            across = np.eye(3)[np.argsort(np.abs(axis), kind="stable")[0]]
            along = np.cross(axis, across)
            for suffix, own, direction in (
                ("x", _SLIDE, np.cross(along, axis)),
                ("y", _SLIDE, along),
                ("yaw", _HINGE, axis),
            ):
                body.add_joint(name=f"{name}_{suffix}", type=own, axis=direction)
            return
        limit, dynamics = joint.find("limit"), joint.find("dynamics")
        lower, upper, effort, velocity = (
            _numbers(limit, key, (0,))[0] for key in ("lower", "upper", "effort", "velocity")
        )
        damping, friction = (_numbers(dynamics, key, (0,))[0] for key in ("damping", "friction"))
        added = body.add_joint(name=name, type=_JOINTS[kind], axis=axis, damping=damping, frictionloss=friction)
        if kind in ("revolute", "prismatic") and (lower or upper):  # Makers leave both out, or at 0, to mean no limit.
            if lower > upper:
                raise ValueError(f"the joint {name!r} has its lower limit {lower} above its upper {upper}")
            added.limited, added.range = mjtLimited.mjLIMITED_TRUE, (lower, max(upper, lower + 1e-9))
        if effort > 0 and kind != "spherical":
            added.actfrclimited, added.actfrcrange = mjtLimited.mjLIMITED_TRUE, (-effort, effort)
        if velocity > 0 and kind != "spherical":  # MuJoCo's joints have no such field, so drives read it from here.
            self.spec.add_numeric(name=f"max_velocity:{name}", size=1, data=[velocity])

    def _add_mimic(self, name: str, mimic: Element) -> None:
        movable = {own: x for own, x in self._joints.items() if x.get("type") != "fixed"}
        lookup(f"joint for {name!r} to mimic:", leader := str(mimic.get("joint")), movable)
        equality = self.spec.add_equality(
            type=mujoco.mjtEq.mjEQ_JOINT,
            objtype=mujoco.mjtObj.mjOBJ_JOINT,
            name1=name,
            name2=leader,
            **_MIMIC_STIFFNESS,
        )
        equality.data[:5] = (*_numbers(mimic, "offset", (0,)), *_numbers(mimic, "multiplier", (1,)), 0, 0, 0)

    def _geoms(self, element: Element, is_visual: bool) -> list[dict[str, Any]]:
        if (shape := element.find("geometry/*")) is None:
            raise ValueError(f"a <{element.tag}> has no <geometry>")
        lookup("geometry", shape.tag, dict.fromkeys(["box", "mesh", *_PRIMITIVES]))
        if shape.tag == "mesh":
            path, scale = self._resource(str(shape.get("filename"))), _numbers(shape, "scale", (1, 1, 1))
            return [
                geom | _origin(element)
                for geom in (self._meshes.visuals if is_visual else self._meshes.hulls)(path, scale)
            ]
        if shape.tag == "box":
            size = _numbers(shape, "size", 3) / 2
        else:
            size = np.r_[
                _numbers(shape, "radius", 1), [] if shape.tag == "sphere" else _numbers(shape, "length", 1) / 2
            ]
        if not size.all():  # A placeholder.
            return []
        kind = _PRIMITIVES.get(shape.tag, mjtGeom.mjGEOM_BOX)
        return [{"type": kind, "size": np.pad(size, (0, 3 - len(size))), **_origin(element)}]

    def _look(self, material: Element | None) -> dict[str, Any]:
        if (
            material is None
            or (material := material if len(material) else self._materials.get(material.get("name"))) is None
        ):
            return {}
        rgba = _numbers(material.find("color"), "rgba", (1, 1, 1, 1))
        if (texture := material.find("texture[@filename]")) is None or not (name := texture.get("filename")):
            return {"rgba": rgba}
        if name not in self._textures:
            try:
                with Image.open(self._resource(name)) as image:
                    self._textures[name] = add_textured_material(self.spec, np.array(image.convert("RGB")), rgba)
            except OSError as error:
                warnings.warn(f"{self._path} is drawn without {name} ({error})", stacklevel=2)
                self._textures[name] = ""
        return {"material": self._textures[name]} if self._textures[name] else {"rgba": rgba}

    def _resource(self, name: str) -> Path:
        return urdf_resource(Path(name).name if self.spec.strippath else name, self._path, self.spec.meshdir)


def _set_inertial(body: mujoco.MjsBody, inertial: Element | None) -> None:
    """Without an <inertial> a link has no mass. `repair_inertias` sees to those that need some."""
    body.explicitinertial, body.ipos = True, (0, 0, 0)
    if inertial is not None:
        origin, inertia = _origin(inertial), inertial.find("inertia")
        xx, xy, xz, yy, yz, zz = (
            _numbers(inertia, f"i{axes}", (0,))[0] for axes in ("xx", "xy", "xz", "yy", "yz", "zz")
        )
        mujoco.mju_quat2Mat(turn := np.zeros(9), origin["quat"])
        matrix = turn.reshape(3, 3) @ [[xx, xy, xz], [xy, yy, yz], [xz, yz, zz]] @ turn.reshape(3, 3).T
        body.mass, body.ipos = _numbers(inertial.find("mass"), "value", (0,))[0], origin["pos"]
        body.fullinertia = matrix[[0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]]


def _by_name(robot: Element, tag: str) -> dict[str, Element]:
    named: dict[str, Element] = {}
    for element in robot.findall(tag):
        if not (name := element.get("name")) or name in named:
            raise ValueError(f"two {tag}s are named {name!r}" if name else f"a {tag} has no name")
        named[name] = element
    return named


def _attribute(element: Element, tag: str, key: str) -> str:
    if (inner := element.find(f"{tag}[@{key}]")) is None:
        raise ValueError(f"the {element.tag} {element.get('name')!r} has no <{tag} {key}=...>")
    return inner.attrib[key]


def _origin(element: Element) -> dict[str, np.ndarray]:
    origin = element.find("origin")
    return {"pos": _numbers(origin, "xyz", (0, 0, 0)), "quat": quat_of_rpy(_numbers(origin, "rpy", (0, 0, 0)))}


def _numbers(element: Element | None, key: str, default: tuple[float, ...] | int) -> np.ndarray:
    """An attribute's numbers. For one that must be there, `default` is just how many it has."""
    text = "" if element is None else element.get(key, "")
    if not text.strip() and isinstance(default, tuple):
        return np.array(default, float)
    count = default if isinstance(default, int) else len(default)
    try:
        values = np.array(text.split(), float)
    except ValueError:
        values = np.zeros(0)
    if len(values) == 1 and key == "scale":
        values = values.repeat(3)
    if len(values) != count or not np.isfinite(values).all():
        raise ValueError(
            f'<{getattr(element, "tag", "")} {key}="{text}"> needs {count} finite number{"s" * (count > 1)}'
        )
    return values
