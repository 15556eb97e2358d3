"""A robot's file as a spec that is ready for editing, and the edits: attachments, sites and locked joints."""

import contextlib
import warnings
from dataclasses import dataclass
from typing import Any

import mujoco
import numpy as np
from mujoco import mjtEq, mjtJoint, mjtObj

from embodichain.lab.sim.cfg import ArticulationCfg, AttachmentCfg
from embodichain.lab.sim.scene.drives import mimic_joints, scalar_joints
from embodichain.lab.sim.scene.floors import floors_of
from embodichain.lab.sim.scene.importers.file_lookup import existing_file
from embodichain.lab.sim.scene.importers.formats import read_robot
from embodichain.lab.sim.scene.importers.inertias import repair_inertias
from embodichain.lab.sim.scene.options import adopt_settings, authored_options, longest_dt
from embodichain.lab.sim.scene.part import quat_of_rpy
from embodichain.lab.sim.scene.placing import IDENTITY, inverse, product, rotated, set_pose
from embodichain.lab.sim.scene.roles import roles_of
from embodichain.utils.config import ConfigError
from embodichain.utils.names import Patterns, lookup, match

Keyframe = dict[tuple[str, str], np.ndarray]
"""A state that outlasts edits: for a field of MjData and the name of a joint, actuator or body, its entries."""

_SPEED_LIMIT = "max_velocity:"  # The importer's prefix for the numerics that hold a URDF's velocity limits.


@dataclass
class RobotFile:
    """`spec` has names on all that we refer to, and no keyframes. `model` is compiled from it."""

    spec: mujoco.MjSpec
    model: mujoco.MjModel
    keyframe: Keyframe
    options: dict[str, Any]
    longest_dt: float
    max_velocity: dict[str, float]
    urdf_links: set[str]


def open_file(fpath: str | mujoco.MjSpec, cfg: ArticulationCfg, frees_root: bool = False) -> RobotFile:
    """Read a file, or copy a spec."""
    if isinstance(fpath, mujoco.MjSpec):
        spec, is_urdf = fpath.copy(), False
    else:
        spec, is_urdf = read_robot(existing_file(fpath), cfg.gltf_up, cfg.mesh_collision)
    if not spec.worldbody.bodies:  # An arena: something must stand for its pose.
        spec.worldbody.add_body(name="origin")
    for kind in ("bodies", "joints", "actuators", "tendons", "lights", "sensors", "equalities"):
        name_the_unnamed(spec, kind)
    _keep_every_frame(spec)
    model = None
    if not (is_urdf or frees_root):
        with contextlib.suppress(ValueError):  # An MJCF that MuJoCo accepts keeps its inertias, however odd.
            model = spec.compile()
    if model is None:
        if repaired := repair_inertias(spec, frees_root):
            message = f"repaired the missing or impossible inertias of {', '.join(repaired)}"
            warnings.warn(f"{describe(fpath)}: {message}", stacklevel=5)
        model = spec.compile()
    keyframe = _first_keyframe(spec, model)
    for key in list(spec.keys):  # Editing joints would shift their vectors.
        spec.delete(key)
    spec.nkey = 0
    _keep_masses(spec, model)
    options = authored_options(spec)
    speeds = {x.name.removeprefix(_SPEED_LIMIT): x.data[0] for x in spec.numerics if x.name.startswith(_SPEED_LIMIT)}
    links = {body.name for body in spec.bodies if is_urdf}
    return RobotFile(spec, model, keyframe, options, longest_dt(model, options, is_urdf), speeds, links)


def describe(fpath: str | mujoco.MjSpec) -> str:
    """What to call a file in a message."""
    return f"the MjSpec {fpath.modelname!r}" if isinstance(fpath, mujoco.MjSpec) else str(existing_file(fpath))


def name_the_unnamed(spec: mujoco.MjSpec, kind: str) -> None:
    """Name elements such as "joints" by their place: "joint_3"."""
    elements = getattr(spec, kind)
    taken = {element.name for element in elements}
    for index, element in enumerate(elements):
        if not element.name:
            element.name = unused_name(f"{kind.replace('ies', 'y').removesuffix('s')}_{index}", taken)


def unused_name(name: str, taken: set[str]) -> str:
    """`name`, with as many underscores after it as make it new."""
    while name in taken:
        name += "_"
    return name


def delete(spec: mujoco.MjSpec, elements: list[Any]) -> None:
    """Delete elements, and the tendons, actuators, constraints, pairs and sensors that cannot do without them."""
    gone = {(type(element).__name__.removeprefix("Mjs").lower(), element.name) for element in elements if element.name}
    users = [*spec.tendons, *spec.actuators, *spec.equalities, *spec.pairs, *spec.sensors]
    if users := [user for user in users if user not in elements and gone.intersection(_references(user))]:
        delete(spec, users)
    for element in elements:
        spec.delete(element)


def keyed_state(model: mujoco.MjModel, keyframe: Keyframe) -> mujoco.MjData:
    """A model's default state, with the entries of `keyframe` that it has."""
    data = mujoco.MjData(model)
    for key, entries in named_entries(model, data).items():
        entries[:] = keyframe.get(key, entries)
    return data


def named_entries(model: mujoco.MjModel, data: mujoco.MjData) -> Keyframe:
    """Views of the state in `data`."""
    views: Keyframe = {}
    for joint in map(data.joint, range(model.njnt)):
        views["qpos", joint.name], views["qvel", joint.name] = joint.qpos, joint.qvel
    for actuator in range(model.nactuator):
        for field in ("ctrl", "act"):
            first, size = (getattr(model, f"actuator_{field}{x}")[actuator] for x in ("adr", "num"))
            views[field, model.actuator(actuator).name] = getattr(data, field)[first : first + size]
    for body in np.flatnonzero(model.body_mocapid >= 0):
        for field in ("mocap_pos", "mocap_quat"):
            views[field, model.body(body).name] = getattr(data, field)[model.body_mocapid[body]]
    return views


def add_sites_and_attachments(file: RobotFile, cfg: ArticulationCfg) -> None:
    """An attachment may sit on an added site, and a site on an attachment's link."""
    spec, waiting = file.spec, dict(cfg.sites)

    def add_sites() -> None:
        for name, site in list(waiting.items()):
            if spec.site(name) is not None or spec.body(name) is not None:
                raise ConfigError("the file already has a site or a link of this name", "sites", name)
            if (link := spec.body(site.link)) is not None:
                link.add_site(name=name, pos=site.pos, quat=quat_of_rpy(np.radians(waiting.pop(name).rot)), group=4)

    add_sites()
    for name, attachment in cfg.attachments.items():
        _attach(file, name, attachment, open_file(attachment.fpath, cfg))
        add_sites()
    for name, site in waiting.items():
        lookup(f"link of the site {name!r}:", site.link, {body.name: body for body in spec.bodies})
    if cfg.sites or cfg.attachments:
        file.model = spec.compile()


def lock_joints(file: RobotFile, patterns: Patterns, start: mujoco.MjData) -> list[str]:
    """Weld joints, and those that mimic them or that they mimic, as `start` has them. Returns their names."""
    spec, model = file.spec, file.model
    joints = scalar_joints(model)
    locked = {int(joints[i]) for i in match("joint to lock", patterns, [model.joint(j).name for j in joints])}
    if not locked:
        return []
    couples = [{joint, leader} for joint, (leader, _) in mimic_joints(model).items()]
    while more := {joint for couple in couples if couple & locked for joint in couple} - locked:
        locked |= more
    for tendon in range(model.ntendon):
        path = slice(model.tendon_adr[tendon], model.tendon_adr[tendon] + model.tendon_num[tendon])
        own = set(model.wrap_objid[path][model.wrap_type[path] == mujoco.mjtWrap.mjWRAP_JOINT])
        if own & locked and own - locked:
            others = [model.joint(joint).name for joint in sorted(own - locked)]
            raise ConfigError(f"a tendon ties the locked joints to {others}: lock those too", "locked_joints")
    _pin_anchors(spec, model)
    for body in set(model.jnt_bodyid[list(locked)]):
        _weld_in_place(spec, model, body, locked, start)
    names = [model.joint(joint).name for joint in sorted(locked)]
    delete(spec, [spec.joint(name) for name in names])
    file.model = spec.compile()
    return names


def _references(element: Any) -> list[tuple[str, str]]:
    """The kinds and names of what an element refers to."""

    def kind(value: Any) -> str:
        return value.name.split("_")[1].lower().removesuffix("inparent")

    match element:
        case mujoco.MjsTendon():
            return [(kind(wrap.type), wrap.target.name) for wrap in element.path if wrap.target]
        case mujoco.MjsActuator():
            return [(kind(element.trntype), element.target)]
        case mujoco.MjsEquality():
            return [(kind(element.type), element.name1), (kind(element.type), element.name2)]
        case mujoco.MjsPair():
            return [("geom", element.geomname1), ("geom", element.geomname2)]
    return [(kind(element.objtype), element.objname), (kind(element.reftype), element.refname)]


def _attach(file: RobotFile, name: str, cfg: AttachmentCfg, child: RobotFile) -> None:
    spec, prefix = file.spec, f"{name}/"
    places = {site.name: site for site in spec.sites if site.name} | {body.name: body for body in spec.bodies[1:]}
    parent = lookup(f"link or site for the attachment {name!r}:", cfg.parent, places)
    roles, geoms = roles_of(child.model), child.spec.geoms
    strays = [geoms[geom] for geom in floors_of(child.model)] + list(child.spec.worldbody.lights)
    delete(child.spec, strays)
    for loose in roles.objects:
        child.spec.delete(child.spec.body(loose))
    for root in map(child.spec.body, roles.robot):
        root.mocap = False
        for joint in [joint for joint in root.joints if joint.type == mjtJoint.mjJNT_FREE]:
            delete(child.spec, [joint])
            set_pose(root, IDENTITY)  # Its pose was only where it started to fall from.
    offset = np.r_[cfg.pos, quat_of_rpy(np.radians(cfg.rot))]
    if isinstance(parent, mujoco.MjsSite):
        site = spec.compile().site(cfg.parent)
        parent, offset = parent.parent, product(np.r_[site.pos, site.quat], offset)
    adopt_settings(child.spec, spec)
    spec.attach(child.spec, prefix=prefix, frame=parent.add_frame(pos=offset[:3], quat=offset[3:]))
    file.keyframe |= {(field, prefix + own): values for (field, own), values in child.keyframe.items()}
    file.options, file.longest_dt = child.options | file.options, min(file.longest_dt, child.longest_dt)
    file.max_velocity |= {prefix + joint: speed for joint, speed in child.max_velocity.items()}
    file.urdf_links |= {prefix + link for link in child.urdf_links}


def _weld_in_place(spec: mujoco.MjSpec, model: mujoco.MjModel, body: int, locked: set[int], at: mujoco.MjData) -> None:
    """Fold the locked joints' motion into the body's pose. Its joints before them then have other axes."""
    motion = IDENTITY
    for joint in map(model.joint, reversed(np.flatnonzero(model.jnt_bodyid == body))):
        if joint.id in locked:
            travel = at.joint(joint.id).qpos[0] - joint.qpos0[0]
            own = np.r_[joint.axis * travel, 1, 0, 0, 0]
            if joint.type == mjtJoint.mjJNT_HINGE:
                mujoco.mju_axisAngle2Quat(own[3:], joint.axis, travel)
                own[:3] = joint.pos - rotated(own, joint.pos)
            motion = product(own, motion)
        else:
            kept, back = spec.joint(joint.name), inverse(motion)
            kept.set_frame(kept.parent.add_frame())
            kept.pos, kept.axis = back[:3] + rotated(back, joint.pos), rotated(back, joint.axis)
    set_pose(spec.body(model.body(body).name), product(np.r_[model.body_pos[body], model.body_quat[body]], motion))


def _pin_anchors(spec: mujoco.MjSpec, model: mujoco.MjModel) -> None:
    """MuJoCo closes a loop in the pose that the file is written in, which locking changes."""
    for index, equality in enumerate(spec.equalities):
        if equality.objtype == mjtObj.mjOBJ_BODY and equality.type == mjtEq.mjEQ_WELD:
            equality.data = model.eq_data[index]
        elif equality.objtype == mjtObj.mjOBJ_BODY and equality.type == mjtEq.mjEQ_CONNECT:
            bodies, anchors = (model.eq_obj1id[index], model.eq_obj2id[index]), model.eq_data[index, :6].reshape(2, 3)
            equality.name1, equality.name2 = (
                spec.body(model.body(body).name).add_site(name=f"{equality.name}_{end}", pos=anchor, group=5).name
                for body, anchor, end in zip(bodies, anchors, "ab", strict=True)
            )
            equality.objtype = mjtObj.mjOBJ_SITE


def _first_keyframe(spec: mujoco.MjSpec, model: mujoco.MjModel) -> Keyframe:
    """Only the fields that the file writes out, since the others have better defaults than zero."""
    if not spec.keys:
        return {}
    mujoco.mj_resetDataKeyframe(model, data := mujoco.MjData(model), 0)
    unwritten = {field for field in ("qpos", "ctrl", "act") if not len(getattr(spec.keys[0], field))}
    return {key: values.copy() for key, values in named_entries(model, data).items() if key[0] not in unwritten}


def _keep_every_frame(spec: mujoco.MjSpec) -> None:
    spec.compiler.fusestatic = spec.compiler.discardvisual = spec.compiler.alignfree = False
    for joint in spec.joints:
        joint.align = 0
    lowest = min([0, *(geom.priority for geom in spec.geoms)])
    for geom in spec.geoms if lowest else ():  # Below zero a geom would take the ground's friction, not give its own.
        geom.priority -= lowest


def _keep_masses(spec: mujoco.MjSpec, original: mujoco.MjModel) -> None:
    """Write out the inertias that depend on compiler settings, which a scene would not honour."""
    inferred = mujoco.mjtInertiaFromGeom
    if spec.compiler.settotalmass <= 0 and spec.compiler.inertiafromgeom != inferred.mjINERTIAFROMGEOM_TRUE:
        return
    spec.compiler.settotalmass, spec.compiler.inertiafromgeom = -1, inferred.mjINERTIAFROMGEOM_AUTO
    for body in spec.bodies[1:]:
        compiled = original.body(body.name)
        body.explicitinertial, body.fullinertia = True, [np.nan] * 6
        body.mass, body.inertia = compiled.mass[0], compiled.inertia
        body.ipos, body.iquat, body.ialt.type = compiled.ipos, compiled.iquat, mujoco.mjtOrientation(0)
