"""An articulation's file and config, turned into a part."""

import mujoco
import numpy as np

from embodichain.lab.sim.cfg import ArticulationCfg
from embodichain.lab.sim.scene import drives, editing, self_contact
from embodichain.lab.sim.scene.editing import Keyframe, RobotFile
from embodichain.lab.sim.scene.floors import floors_of
from embodichain.lab.sim.scene.motors import add_motors
from embodichain.lab.sim.scene.options import disables
from embodichain.lab.sim.scene.part import UNNAMED_FLOOR, Part, configured_pose, start_of
from embodichain.lab.sim.scene.placing import carry, inverse, product, rotated, set_pose
from embodichain.lab.sim.scene.roles import is_free_body, roles_of
from embodichain.utils.names import by_name


def articulated_part(uid: str, cfg: ArticulationCfg, physics_dt: float) -> Part:
    """Load a file, and apply the config's edits, base, drives and initial state.

    `physics_dt` is the longest time step that the drives must be stable at.
    """
    source = editing.describe(cfg.fpath)
    try:
        file = editing.open_file(cfg.fpath, cfg, frees_root=cfg.fixed_base is False)
        editing.add_sites_and_attachments(file, cfg)
        return _edited_part(uid, file, cfg, physics_dt)
    except (ValueError, mujoco.FatalError) as error:
        raise ValueError(f"cannot load {uid!r} from {source}: {error}") from None


def _edited_part(uid: str, file: RobotFile, cfg: ArticulationCfg, physics_dt: float) -> Part:
    spec, state = file.spec, _starting_state(file, cfg)
    locked = editing.lock_joints(file, cfg.locked_joints, editing.keyed_state(file.model, state))
    original, props = file.model, cfg.joint_drive_props
    floors = _named_floors(spec, original)
    driven = drives.add_drives(spec, original, props, physics_dt, locked) if props else []
    motors, networks = add_motors(spec, props, physics_dt, locked) if props else ({}, [])
    roles = roles_of(original, driven)
    rise = _place(spec, original, roles.robot, cfg, state)
    for root in roles.robot:
        _set_base(spec, original, root, cfg.fixed_base)
    for equality in spec.equalities if disables(file.options, "equality") else ():
        equality.active = False
    model = spec.compile()

    trees = [model.body(name).id for name in roles.robot]
    links = np.flatnonzero(np.isin(model.body_rootid, trees)).tolist()
    state = {key: x for key, x in state.items() if key[0] not in ("ctrl", "act") or key[1] not in driven}
    start = editing.keyed_state(model, state)
    _rest_actuators(model, start, set(state))
    if cfg.gravity_compensation:
        drives.compensate_gravity(spec, model, links)
    if _exclude_contacts(file, model, links, start, cfg.self_collision) or cfg.gravity_compensation:
        model = spec.compile()
    # A floor stays behind, so a file that is raised above a low floor needs that much less room.
    bottom = min((pose[2] for pose in floors.values()), default=0.0)
    return Part(
        uid,
        spec,
        model,
        start_of(start),
        trees=tuple(trees),
        objects=tuple(model.body(name).id for name in roles.objects),
        floors=floors,
        bottom=min(bottom + max(rise, 0), max(bottom, 0)),
        is_file=True,
        options=file.options,
        longest_dt=file.longest_dt,
        motors=motors,
        networks=networks,
        max_velocity=drives.speed_limits(props, original, driven, file.max_velocity, locked) if props else {},
    )


def _starting_state(file: RobotFile, cfg: ArticulationCfg) -> Keyframe:
    """The file's keyframe under `init_qpos`. Its controls stand unless `init_qpos` moved their joints."""
    model = file.model
    start = editing.keyed_state(model, file.keyframe)
    keyed_holds, keyed_poses = drives.holding_controls(model, start), np.c_[start.xpos, start.xquat]
    names, positions = [model.joint(joint).name for joint in drives.scalar_joints(model)], cfg.init_qpos
    if isinstance(positions, list):
        if len(positions) != len(names):
            hint = ", the locked ones among them" * bool(cfg.locked_joints)
            raise ValueError(f"init_qpos has {len(positions)} values for the {len(names)} joints {names}{hint}")
        positions = dict(zip(names, positions, strict=True))
    placed = by_name("joint", positions, names)
    for name, position in placed.items():
        start.joint(name).qpos = position
    for joint, (leader, rule) in drives.mimic_joints(model).items():
        name = model.joint(joint).name
        if model.joint(leader).name in placed or not (("qpos", name) in file.keyframe or name in placed):
            placed[name] = start.joint(joint).qpos = rule(start.joint(leader).qpos)
    holds = drives.holding_controls(model, start)
    if positions:
        _carry_targets(model, start, keyed_poses)
    actuators = np.repeat(np.arange(model.nactuator), model.actuator_ctrlnum)
    moved = {model.actuator(actuator).name for actuator in actuators[np.isfinite(holds) & (holds != keyed_holds)]}
    return {
        (field, name): values
        for (field, name), values in editing.named_entries(model, start).items()
        if field not in ("ctrl", "act") or ((field, name) in file.keyframe and name not in moved)
    }


def _carry_targets(model: mujoco.MjModel, start: mujoco.MjData, old_poses: np.ndarray) -> None:
    """Move each mocap body with the link that is welded to it, which it would otherwise yank back to `old_poses`."""
    for weld in np.flatnonzero((model.eq_type == mujoco.mjtEq.mjEQ_WELD) & model.eq_active0):
        ends = np.array([model.eq_obj1id[weld], model.eq_obj2id[weld]])
        ends = model.site_bodyid[ends] if model.eq_objtype[weld] == int(mujoco.mjtObj.mjOBJ_SITE) else ends
        for target, link in (ends, ends[::-1]):
            if (mocap := model.body_mocapid[target]) >= 0:
                move = product(np.r_[start.xpos[link], start.xquat[link]], inverse(old_poses[link]))
                start.mocap_pos[mocap], start.mocap_quat[mocap] = np.split(product(move, old_poses[target]), [3])


def _rest_actuators(model: mujoco.MjModel, start: mujoco.MjData, keyed: set[tuple[str, str]]) -> None:
    """Have servos hold the starting pose, and their filters start settled, unless a keyframe says otherwise."""
    names = np.array([model.actuator(actuator).name for actuator in range(model.nactuator)])
    for field, resting in (("ctrl", drives.holding_controls), ("act", drives.resting_activations)):
        is_keyed = np.array([(field, name) in keyed for name in names], bool)
        is_keyed, values = is_keyed.repeat(getattr(model, f"actuator_{field}num")), resting(model, start)
        setattr(start, field, np.where(is_keyed | np.isnan(values), getattr(start, field), values))


def _named_floors(spec: mujoco.MjSpec, model: mujoco.MjModel) -> dict[str, np.ndarray]:
    floors, geoms = {}, spec.geoms
    for geom, pose in floors_of(model).items():
        geoms[geom].name = geoms[geom].name or editing.unused_name(UNNAMED_FLOOR, {other.name for other in geoms})
        floors[geoms[geom].name] = pose
    return floors


def _place(
    spec: mujoco.MjSpec, model: mujoco.MjModel, robot: list[str], cfg: ArticulationCfg, state: Keyframe
) -> float:
    """Move the root to where the config says, and all else with it. Returns how far it rose."""
    poses = {name: _top_pose(model, name, state) for name in robot}
    for name, pose in poses.items():
        if cfg.fixed_base and is_free_body(model, model.body(name).id):
            set_pose(spec.body(name), pose)
    old, (position, quat) = poses[robot[0]], configured_pose(cfg)
    if position is None and quat is None:
        return 0.0
    move = product(np.r_[old[:3] if position is None else position, old[3:] if quat is None else quat], inverse(old))
    carry(spec, model, move)
    for (field, name), values in state.items():
        if field == "mocap_pos":
            values[:], state["mocap_quat", name][:] = np.split(product(move, _top_pose(model, name, state)), [3])
        elif field == "qpos" and len(values) == 7:
            values[:], state["qvel", name][:3] = product(move, values), rotated(move, state["qvel", name][:3])
    return 0.0 if position is None else position[2] - old[2]


def _top_pose(model: mujoco.MjModel, name: str, state: Keyframe) -> np.ndarray:
    """Where a top-level body starts, or for one on hinges and sliders, where it rests."""
    body = model.body(name)
    if is_free_body(model, body.id):
        pose = state["qpos", model.joint(body.jntadr[0]).name]
    else:
        pose = np.r_[state.get(("mocap_pos", name), body.pos), state.get(("mocap_quat", name), body.quat)]
    return np.r_[pose[:3], pose[3:] / np.linalg.norm(pose[3:])]


def _set_base(spec: mujoco.MjSpec, model: mujoco.MjModel, name: str, fixed_base: bool | None) -> None:
    root, is_free = spec.body(name), is_free_body(model, model.body(name).id)
    if fixed_base and is_free:
        editing.delete(spec, root.joints[:1])
    elif fixed_base is False and not is_free:
        if root.joints:
            raise ValueError(f"fixed_base=False cannot free {name!r}, which has joints of its own")
        root.mocap = False
        root.add_freejoint()
        editing.name_the_unnamed(spec, "joints")


def _exclude_contacts(
    file: RobotFile, model: mujoco.MjModel, links: list[int], start: mujoco.MjData, self_collision: bool
) -> bool:
    """Returns whether the spec changed."""
    if not self_collision:
        return self_contact.exclude(file.spec, model, self_contact.all_pairs(links))
    # MuJoCo keeps a link from colliding with its parent, but not if that is welded to the world.
    pairs = list(self_contact.parents_and_children(model, [link for link in links if not model.body_weldid[link]]))
    for pair in self_contact.always_overlapping(model, start.qpos) if file.urdf_links else ():
        if any(model.body(body).name in file.urdf_links for body in pair):
            pairs.append(pair)
    return self_contact.exclude(file.spec, model, pairs)
