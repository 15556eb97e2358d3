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
_STIFF_SOLREF, _STIFF_SOLIMP = (0.005, 1), (0.99, 0.999, 0.001, 0.5, 2)
_FRICTION_TAGS = ("lateral_friction", "spinning_friction", "rolling_friction")  # PyBullet's, in MuJoCo's order.


def urdf_spec(robot: Element, path: Path, gltf_up: str, collision: str) -> mujoco.MjSpec:
    """`robot` is the root element of the file at `path`. `gltf_up` and `collision` are as in `MeshCfg`."""
    return _Builder(robot, path, gltf_up, collision).spec


class _Builder:
    def __init__(self, robot: Element, path: Path, gltf_up: str, collision: str) -> None:
        settings = [x for x in robot.findall("mujoco/*") if x.tag in ("compiler", "option", "size")]
        self.spec = mujoco.MjSpec.from_string(f"<mujoco>{''.join(tostring(x, 'unicode') for x in settings)}</mujoco>")
        self.spec.compiler.degree = False
        self._path, self._meshes = path, MeshAssets(self.spec, gltf_up, collision)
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
        self._unbuilt = set(self._links)
        self._add_trees(roots[0])
        if self._unbuilt:
            raise ValueError(f"the links {sorted(self._unbuilt)} form a loop")
        for name, joint in self._joints.items():
            if (mimic := joint.find("mimic")) is not None and joint.get("type") != "fixed":
                self._add_mimic(name, mimic)

    def _add_trees(self, root: str) -> None:
        """MuJoCo frees only top-level bodies, so each floating joint starts a tree, where its link is at rest."""
        trees: list[tuple[str, Element | None, dict[str, np.ndarray]]] = [(root, None, {})]
        poses = [(root, {"pos": np.zeros(3), "quat": np.array([1.0, 0, 0, 0])})]
        for link, pose in poses:  # The list grows as it is read.
            for joint, child in self._children[link]:
                origin, own = _origin(joint), {"pos": np.zeros(3), "quat": np.zeros(4)}
                mujoco.mju_mulPose(*own.values(), *pose.values(), *origin.values())
                poses.append((child, own))
                if joint.get("type") == "floating":
                    trees.append((child, joint, own))
        is_world = root == "world" or (len(trees) > 1 and not self._attached_children(root))
        # Bare frames, such as "map" and "odom", come last, or they would be taken for the robot's root.
        for link, floating, pose in sorted(trees, key=lambda tree: self._is_bare(tree[0])):
            body = self.spec.worldbody if link == root and is_world else self.spec.worldbody.add_body(name=link, **pose)
            if floating is not None:
                body.add_joint(name=floating.get("name"), type=mjtJoint.mjJNT_FREE, **_dynamics(floating))
            self._add_link(link, body)

    def _attached_children(self, link: str) -> list[tuple[Element, str]]:
        return [(joint, child) for joint, child in self._children[link] if joint.get("type") != "floating"]

    def _is_bare(self, link: str) -> bool:
        return not len(self._links[link]) and all(self._is_bare(child) for _, child in self._attached_children(link))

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
                    body.add_geom(**geom, **_friction(link), group=HIDDEN_GROUP if visuals else 0)
        except ValueError as error:
            raise ValueError(f"in link {name!r}: {error}") from None
        for joint, child in self._attached_children(name):
            self._add_joint(joint, child_body := body.add_body(name=child, **_origin(joint)))
            self._add_link(child, child_body)

    def _add_joint(self, joint: Element, body: mujoco.MjsBody) -> None:
        name, kind = joint.get("name"), str(joint.get("type"))
        lookup(f"type of joint {name!r}:", kind, dict.fromkeys([*_JOINTS, "fixed", "floating", "planar"]))
        if kind == "fixed":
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
                body.add_joint(name=f"{name}_{suffix}", type=own, axis=direction, **_dynamics(joint))
            return
        added = body.add_joint(name=name, type=_JOINTS[kind], axis=axis, **_dynamics(joint))
        if kind != "spherical" and (limit := joint.find("limit")) is not None:
            self._set_limits(added, limit, has_range=kind != "continuous")

    def _set_limits(self, joint: mujoco.MjsJoint, limit: Element, has_range: bool) -> None:
        lower, upper, effort, velocity = (
            _numbers(limit, key, (0,), may_be_infinite=True)[0] for key in ("lower", "upper", "effort", "velocity")
        )
        # CAD exporters write four zeros for a joint that was given no limits, and people leave the range out.
        is_given = lower or upper or ((effort or velocity) and {"lower", "upper"} <= set(limit.attrib))
        if has_range and lower > upper:  # PyBullet's way to say that there is none.
            warnings.warn(f"{self._path}: {joint.name!r} has no limits, as its lower is above its upper", stacklevel=2)
        elif has_range and is_given and min(-lower, upper) < mujoco.mjMAXVAL:
            lower, upper = np.clip([lower, upper], -mujoco.mjMAXVAL, mujoco.mjMAXVAL)
            joint.limited, joint.range = mjtLimited.mjLIMITED_TRUE, (lower, max(upper, lower + 1e-9))
            if lower == upper:
                joint.solref_limit, joint.solimp_limit = _STIFF_SOLREF, _STIFF_SOLIMP
        if 0 < effort < np.inf:
            joint.actfrclimited, joint.actfrcrange = mjtLimited.mjLIMITED_TRUE, (-effort, effort)
        if 0 < velocity < np.inf:  # MuJoCo's joints have no such field, so drives read it from here.
            self.spec.add_numeric(name=f"max_velocity:{joint.name}", size=1, data=[velocity])

    def _add_mimic(self, name: str, mimic: Element) -> None:
        movable = {own: x for own, x in self._joints.items() if x.get("type") != "fixed"}
        lookup(f"joint for {name!r} to mimic:", leader := str(mimic.get("joint")), movable)
        equality = self.spec.add_equality(
            type=mujoco.mjtEq.mjEQ_JOINT,
            objtype=mujoco.mjtObj.mjOBJ_JOINT,
            name1=name,
            name2=leader,
            solref=_STIFF_SOLREF,
            solimp=_STIFF_SOLIMP,
        )
        equality.data[:5] = (*_numbers(mimic, "offset", (0,)), *_numbers(mimic, "multiplier", (1,)), 0, 0, 0)

    def _geoms(self, element: Element, is_visual: bool) -> list[dict[str, Any]]:
        if (shape := element.find("geometry/*")) is None:
            if element.find("geometry") is None:
                raise ValueError(f"a <{element.tag}> has no <geometry>")
            return []  # A placeholder.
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


def _dynamics(joint: Element) -> dict[str, float]:
    damping, friction = (_numbers(joint.find("dynamics"), key, (0,))[0] for key in ("damping", "friction"))
    return {"damping": damping, "frictionloss": friction}


def _friction(link: Element) -> dict[str, Any]:
    """The attributes that a link's <contact> gives its geoms."""
    sliding, spinning, rolling = (
        _numbers(link.find(f"contact/{tag}"), "value", (default,))[0]
        for tag, default in zip(_FRICTION_TAGS, (1, 0, 0), strict=True)
    )
    if spinning > 0 or rolling > 0:
        return {"friction": (sliding, spinning, rolling), "condim": 6 if rolling > 0 else 4}
    return {"friction": (sliding, 0.005, 0.0001)}  # MuJoCo's defaults, which play no part in three dimensions.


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


def _numbers(
    element: Element | None, key: str, default: tuple[float, ...] | int, may_be_infinite: bool = False
) -> np.ndarray:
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
    if len(values) != count or not (~np.isnan(values) if may_be_infinite else np.isfinite(values)).all():
        raise ValueError(
            f'<{getattr(element, "tag", "")} {key}="{text}"> needs {count} finite number{"s" * (count > 1)}'
        )
    return values
