"""`embodichain inspect`."""

import math
from pathlib import Path

import mujoco
import numpy as np
from PIL import Image
from rich.console import Console
from rich.table import Table

from embodichain.lab.gym.task_files import CONFIG_SUFFIXES, load_task
from embodichain.lab.sim import Robot, SimulationManager, SimulationManagerCfg
from embodichain.lab.sim.cfg import RobotCfg
from embodichain.lab.sim.render.geometry import visible_geoms
from embodichain.lab.sim.sensors import CameraCfg
from embodichain.utils.config_files import ConfigSource, overlay

_VIEWS = ((1.0, -0.8, 0.5), (0.0, -1.0, 0.1))  # From the front right, and from the right.


def run_inspect(file: str, changes: list[ConfigSource], out: Path) -> None:
    """Describe the robot of a file, or of a task's config, as it starts."""
    if Path(file).suffix.lower() in CONFIG_SUFFIXES:
        cfg = load_task(file, *changes).robot
    else:
        cfg = load_task(None, {"robot": RobotCfg(uid="robot", fpath=file)}, *changes).robot
    if cfg is None:
        raise ValueError(f"{file} has no robot")
    console = Console(markup=False, highlight=False)
    with SimulationManager(SimulationManagerCfg(ground=False)) as sim:
        robot = sim.add_robot(overlay(cfg, {"uid": cfg.uid or "robot"}))
        for table in (x(robot) for x in (_links, _joints, _joint_properties, _drives, _cameras, _sensors)):
            console.print(table if table.rows else f"No {str(table.title).lower()}.")
        console.print(f"Loose objects: {', '.join(robot.object_names) or 'none'}.")
        console.print(f"Furniture: {', '.join(_furniture(robot)) or 'none'}.")
        console.print(f"Time step: {1000 * sim.physics_dt:g} ms.")
        low, high = _extent(sim)
        model, root = sim.physics_model, robot.body_ids[robot.root_name]
        base = "free" if (model.jnt_type[model.jnt_bodyid == root] == mujoco.mjtJoint.mjJNT_FREE).any() else "fixed"
        console.print(
            f"{len(robot.link_names)} links, {len(robot.joint_names)} joints, {len(robot.control_names)} drives, "
            f"{robot.get_mass().double().sum():.3f} kg. The base {robot.root_name!r} is {base}, "
            f"and {robot.default_pose[2] - low[2]:.3f} m above the robot's lowest point."
        )
        out.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.hstack([_picture(sim, low, high, view) for view in _VIEWS])).save(out)
    console.print(f"Wrote {out}", soft_wrap=True)


def _table(title: str, *columns: str) -> Table:
    table = Table(title=title, title_justify="left")
    for column in columns:
        table.add_column(column, overflow="fold")
    return table


def _links(robot: Robot) -> Table:
    table, model = _table("Links", "name", "parent", "mass (kg)", "collides"), robot.sim.physics_model
    for name, body in robot.body_ids.items():
        parent = model.body(model.body_parentid[body]).name.partition("/")[2]
        collides = model.body_contype[body] or model.body_conaffinity[body]
        table.add_row(name, parent, f"{model.body_mass[body]:.4g}", "yes" if collides else "")
    return table


def _joints(robot: Robot) -> Table:
    table = _table("Joints", "name", "type", "range", "start", "effort limit")
    columns = robot.qpos_limits.tolist(), robot.default_qpos.tolist(), robot.effort_limits.tolist()
    for name, (low, high), start, effort in zip(robot.joint_names, *columns, strict=True):
        kind = mujoco.mjtJoint(robot.sim.physics_model.joint(f"{robot.uid}/{name}").type[0]).name[6:].lower()
        kind += f", follows {robot.mimic_joints[name]}" if name in robot.mimic_joints else ""
        table.add_row(name, kind, _span(low, high), f"{start:.3g}", f"{effort:g}" if effort < math.inf else "")
    return table


def _joint_properties(robot: Robot) -> Table:
    properties = robot.get_joint_properties()
    table = _table("Joint properties", "name", *(name.replace("_", " ") for name in properties))
    for index, name in enumerate(robot.joint_names):
        table.add_row(name, *(f"{values[0, index]:.3g}" for values in properties.values()))
    return table


def _drives(robot: Robot) -> Table:
    table = _table("Drives", "name", "type", "range", "stiffness", "damping", *["motor"] * bool(robot.motors))
    for index, (name, kind) in enumerate(zip(robot.control_names, robot.control_types, strict=True)):
        gains = [f"{gain.item():g}" for gain in robot.default_gains([index])] if kind == "position" else ["", ""]
        notes = [Path(robot.networks[name].fpath).name] if name in robot.networks else []
        if (motor := robot.motors.get(name)) and motor.slope:
            notes.append(f"stall {motor.stall:g}, no-load speed {motor.stall / motor.slope:g}")
        motors = [", ".join(notes)] * bool(robot.motors)
        table.add_row(name, kind, _span(*robot.control_limits[index].tolist()), *gains, *motors)
    return table


def _cameras(robot: Robot) -> Table:
    table, model = _table("Cameras", "from_file", "on", "mode", "vertical view"), robot.sim.mj_model
    for camera in map(model.camera, range(model.ncam)):
        is_perspective = model.cam_projection[camera.id] == mujoco.mjtProjection.mjPROJ_PERSPECTIVE
        mode = mujoco.mjtCamLight(camera.mode[0]).name.removeprefix("mjCAMLIGHT_").lower()
        body = model.body(camera.bodyid[0]).name.removeprefix(f"{robot.uid}/")
        view = f"{camera.fovy[0]:.3g} degrees" if is_perspective else "orthographic"
        table.add_row(camera.name or "(no name)", body, mode, view)
    return table


def _sensors(robot: Robot) -> Table:
    table, model = _table("Sensors", "name", "type", "values"), robot.sim.mj_model
    for name in robot.sensor_names:
        sensor = model.sensor(f"{robot.uid}/{name}")
        table.add_row(name, mujoco.mjtSensor(sensor.type[0]).name.removeprefix("mjSENS_").lower(), str(sensor.dim[0]))
    return table


def _furniture(robot: Robot) -> list[str]:
    """The world body's named geoms, and the top-level bodies that are neither the robot nor loose."""
    model, others = robot.sim.physics_model, {*robot.own_link_names, *robot.object_names}
    bodies = [name for name, body in robot.body_ids.items() if model.body_parentid[body] == 0 and name not in others]
    return robot.furniture_names + bodies


def _span(low: float, high: float) -> str:
    return f"{low:.3g} to {high:.3g}" if high < math.inf else ""


def _extent(sim: SimulationManager) -> tuple[np.ndarray, np.ndarray]:
    """The corners of a box around the robot's geoms."""
    model, data = sim.mj_model, mujoco.MjData(sim.mj_model)
    mujoco.mj_resetDataKeyframe(model, data, 0)
    mujoco.mj_kinematics(model, data)
    collides = np.flatnonzero(model.geom_contype | model.geom_conaffinity)
    points = [data.xpos[1:]]
    for geom in {*visible_geoms(model), *collides} - set(np.flatnonzero(model.geom_bodyid == 0)):
        turn, (centre, half) = data.geom_xmat[geom].reshape(3, 3), model.geom_aabb[geom].reshape(2, 3)
        if model.geom_type[geom] == mujoco.mjtGeom.mjGEOM_MESH:
            mesh = model.geom_dataid[geom]
            points.append(
                data.geom_xpos[geom] + model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]] @ turn.T
            )
        else:
            reach = half if model.geom_type[geom] == mujoco.mjtGeom.mjGEOM_SPHERE else abs(turn) @ half
            points.append(data.geom_xpos[geom] + turn @ centre + [-reach, reach])
    return np.concatenate(points).min(0), np.concatenate(points).max(0)


def _picture(sim: SimulationManager, low: np.ndarray, high: np.ndarray, view: tuple[float, ...]) -> np.ndarray:
    centre, distance = (low + high) / 2, 1.5 * max(float(np.linalg.norm(high - low)), 0.01)
    extrinsics = CameraCfg.ExtrinsicsCfg(eye=centre + distance * np.array(view) / np.linalg.norm(view), target=centre)
    options = {"width": 560, "height": 560, "intrinsics": (730, 730, 280, 280), "far": 100 * distance}
    camera = sim.add_sensor(CameraCfg.from_dict(options | {"extrinsics": extrinsics, "enable_antialiasing": True}))
    return camera.get_data()["color"][0, ..., :3].numpy()
