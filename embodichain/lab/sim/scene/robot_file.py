"""An articulation's file and config, turned into a part."""

import warnings
from collections.abc import Sequence
from typing import Any

import mujoco
import numpy as np
from mujoco import mjtJoint

from embodichain.lab.sim.cfg import ArticulationCfg
from embodichain.lab.sim.scene import self_contact
from embodichain.lab.sim.scene.drives import add_drives, holding_controls, mimic_joints, scalar_joints
from embodichain.lab.sim.scene.importers.file_lookup import existing_file
from embodichain.lab.sim.scene.importers.formats import read_robot
from embodichain.lab.sim.scene.importers.inertias import repair_inertias
from embodichain.lab.sim.scene.options import authored_options
from embodichain.lab.sim.scene.part import Part, configured_pose, start_of
from embodichain.utils.names import by_name


def articulated_part(uid: str, cfg: ArticulationCfg, physics_dt: float) -> Part:
    """Load a file, and apply the config's base, drives and initial state."""
    path = existing_file(cfg.fpath)
    try:
        spec, is_urdf = read_robot(path)
        for kind, elements in {
            "body": spec.bodies,
            "joint": spec.joints,
            "actuator": spec.actuators,
            "light": spec.lights,
        }.items():
            _name_the_unnamed(kind, elements)
        repaired = repair_inertias(spec, frees_root=cfg.fixed_base is False)
        part = _edited_part(uid, spec, cfg, is_urdf, physics_dt)
    except (ValueError, mujoco.FatalError) as error:
        raise ValueError(f"cannot load {uid!r} from {path}: {error}") from None
    if repaired:
        warnings.warn(f"{path}: repaired the missing or impossible inertias of {', '.join(repaired)}", stacklevel=3)
    return part


def _edited_part(uid: str, spec: mujoco.MjSpec, cfg: ArticulationCfg, is_urdf: bool, physics_dt: float) -> Part:
    _keep_every_frame(spec)
    original = spec.compile()
    authored = mujoco.MjData(original)
    has_keyed_controls = bool(spec.keys) and len(spec.keys[0].ctrl) > 0
    if original.nkey:
        mujoco.mj_resetDataKeyframe(original, authored, 0)
    for key in list(spec.keys):  # Editing joints would shift their vectors.
        spec.delete(key)
    spec.nkey = 0

    _keep_masses(spec, original)
    root = next((body for body in spec.worldbody.bodies if not body.mocap), None)
    if root is None:
        raise ValueError("it has no body, other than mocap bodies")
    _place_root(spec, root, cfg, authored)
    _set_base(spec, root, cfg.fixed_base)
    drives = add_drives(spec, original, cfg.joint_drive_props, physics_dt) if cfg.joint_drive_props else []
    for body in spec.bodies[1:] if cfg.gravity_compensation else ():
        body.gravcomp = 1
    if not cfg.self_collision:
        self_contact.exclude(spec, self_contact.all_links(spec))
    model = spec.compile()

    start = _carried_over(authored, model, drives)
    keyed_holds = holding_controls(model, start)
    _set_joints(model, start, cfg.init_qpos, is_keyed=original.nkey > 0)
    holds = holding_controls(model, start)
    # A keyframe's control stands unless init_qpos moved its joint; any other servo holds the pose.
    is_keyed = has_keyed_controls & (holds == keyed_holds)
    is_keyed[[model.actuator_ctrladr[model.actuator(name).id] for name in drives]] = False
    start.ctrl = np.where(is_keyed | np.isnan(holds), start.ctrl, holds)
    if is_urdf and self_contact.exclude(spec, self_contact.always_overlapping(model, start.qpos)):
        model = spec.compile()
    return Part(uid, spec, model, start_of(start), model.body(root.name).id, options=authored_options(spec))


def _keep_every_frame(spec: mujoco.MjSpec) -> None:
    spec.compiler.fusestatic = spec.compiler.discardvisual = spec.compiler.alignfree = False
    for joint in spec.joints:
        joint.align = 0
    for geom in spec.geoms:  # Below zero a geom would take the ground's friction, not give its own.
        geom.priority = max(geom.priority, 0)


def _name_the_unnamed(kind: str, elements: Sequence[Any]) -> None:
    taken = {element.name for element in elements}
    for index, element in enumerate(elements):
        if not element.name:
            name = f"{kind}_{index}"
            while name in taken:
                name += "_"
            element.name = name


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


def _place_root(spec: mujoco.MjSpec, root: mujoco.MjsBody, cfg: ArticulationCfg, authored: mujoco.MjData) -> None:
    """Move the root to where it starts, and bring a free root's keyframe pose along."""
    position, quat = configured_pose(cfg)
    is_free = any(joint.type == mjtJoint.mjJNT_FREE for joint in root.joints)
    at_rest = authored.model.body(root.name)
    pose = authored.joint(root.joints[0].name).qpos if is_free else np.r_[at_rest.pos, at_rest.quat]
    pose[:3] = pose[:3] if position is None else position
    pose[3:] = pose[3:] if quat is None else quat
    if position is not None or quat is not None or cfg.fixed_base:
        root.set_frame(spec.worldbody.add_frame())
        root.pos, root.quat, root.alt.type = pose[:3], pose[3:], mujoco.mjtOrientation(0)


def _set_base(spec: mujoco.MjSpec, root: mujoco.MjsBody, fixed_base: bool | None) -> None:
    free = [joint for joint in root.joints if joint.type == mjtJoint.mjJNT_FREE]
    if fixed_base and free:
        spec.delete(free[0])
    elif fixed_base is False and not free:
        if root.joints:
            raise ValueError(f"fixed_base=False cannot free {root.name!r}, which has joints of its own")
        root.add_freejoint()
        _name_the_unnamed("joint", spec.joints)
    if not root.joints:
        self_contact.exclude(spec, self_contact.base_and_children(root))


def _carried_over(authored: mujoco.MjData, model: mujoco.MjModel, drives: list[str]) -> mujoco.MjData:
    """The file's initial state in the edited model, matched by name."""
    start, original = mujoco.MjData(model), authored.model
    start.mocap_pos, start.mocap_quat = authored.mocap_pos, authored.mocap_quat
    known = {original.joint(index).name for index in range(original.njnt)}
    for name in known & {model.joint(index).name for index in range(model.njnt)}:
        start.joint(name).qpos, start.joint(name).qvel = authored.joint(name).qpos, authored.joint(name).qvel
    for new in range(model.nactuator):
        if (name := model.actuator(new).name) not in drives:
            old = original.actuator(name).id
            for field in ("ctrl", "act"):
                size = getattr(model, f"actuator_{field}num")[new]
                to, source = (
                    getattr(model, f"actuator_{field}adr")[new],
                    getattr(original, f"actuator_{field}adr")[old],
                )
                getattr(start, field)[to : to + size] = getattr(authored, field)[source : source + size]
    return start


def _set_joints(
    model: mujoco.MjModel, start: mujoco.MjData, init_qpos: list[float] | dict[str, float] | None, is_keyed: bool
) -> None:
    names = [model.joint(joint).name for joint in scalar_joints(model)]
    if isinstance(init_qpos, list):
        if len(init_qpos) != len(names):
            raise ValueError(f"init_qpos has {len(init_qpos)} values for the {len(names)} joints {names}")
        init_qpos = dict(zip(names, init_qpos, strict=True))
    placed = by_name("joint", init_qpos, names)
    for name, position in placed.items():
        start.joint(name).qpos = position
    for joint, (leader, rule) in mimic_joints(model).items():
        name = model.joint(joint).name
        if model.joint(leader).name in placed or not (is_keyed or name in placed):
            placed[name] = start.joint(joint).qpos = rule(start.joint(leader).qpos)
