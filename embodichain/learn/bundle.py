"""What a robot's computer needs beside a policy: its inputs and outputs as plain data, the scene, and a runner."""

import dataclasses
import inspect
import io
import shutil
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml
from PIL import Image

from embodichain.lab.gym import TaskEnv, terms
from embodichain.lab.gym.motion import MotionCommand
from embodichain.lab.sim.assets import Node
from embodichain.lab.sim.scene import Scene
from embodichain.lab.sim.scene.importers.file_lookup import existing_file
from embodichain.lab.sim.sensors import Camera, HeightScan
from embodichain.lab.sim.sensors.mount import resolve_parent_nodes
from embodichain.learn.inputs import value_at
from embodichain.learn.policy import Policy
from embodichain.utils.files import write_whole
from embodichain.utils.rotations import quat_to_matrix, rotate_inverse, yaw_frame

_HEADER = "# Written by embodichain export.\n"
_FOLDER = "deploy"


def describe(policy: Policy, file_name: str) -> dict[str, Any]:
    """The contents of deploy.yaml. Gains and limits are the nominal ones."""
    env, actor = policy.env, policy.env.cfg.train.actor
    scenes = {"scene": f"{_FOLDER}/scene/model.xml"}
    sensors = {uid: _sensor(env, uid) for uid, x in env.sim.sensors.items() if isinstance(x, Camera | HeightScan)}
    description = {
        "format_version": 1,
        "policy": file_name,
        "scenes": scenes | ({"terrain": f"{_FOLDER}/terrain/model.xml"} if env.cfg.terrain else {}),
        "control_period": env.control_dt,
        "substeps": env.substeps,
        "memory_size": actor.memory_size * {None: 0, "gru": 1, "lstm": 2}[actor.memory],
        "robot": _robot(env) if env.cfg.robot else None,
        "action_limit": env.action_manager.space.high.tolist(),
        "actions": {name: _action(env, name) for name in env.cfg.actions},
        "commands": {name: _command(env, name, index) for index, name in enumerate(env.cfg.commands)},
        "inputs": {name: _input(policy, name, sensors) for name in policy.inputs.keys},
        "sensors": {uid: own for uid, own in sensors.items() if own},
    }
    return _plain(description)


def write_bundle(policy: Policy, description: dict[str, Any], folder: Path) -> None:
    """Write deploy.yaml and the folder deploy, in place of an earlier export's but of nothing else."""
    env, path, target = policy.env, folder / "deploy.yaml", folder / _FOLDER
    if (path.exists() or target.exists()) and not (path.is_file() and path.read_bytes().startswith(_HEADER.encode())):
        raise FileExistsError(f"{folder} has a deploy.yaml or a deploy that no export wrote: choose another --out")
    write_whole(path, (_HEADER + yaml.safe_dump(description, sort_keys=False, default_flow_style=None)).encode())
    scene = env.sim.world.scene
    level = dataclasses.replace(
        scene, parts=[x for x in scene.parts if not env.cfg.terrain or x.uid != env.terrain.uid]
    )
    _write_mjcf(level, target / "scene")
    if env.cfg.terrain:
        _write_mjcf(scene, target / "terrain")
    shutil.copyfile(Path(__file__).with_name("plain_runner.py"), target / "run.py")
    for own in description["robot"]["networks"] if env.cfg.robot else ():
        shutil.copyfile(existing_file(env.robot.networks[own["controls"][0]].fpath), folder / own["file"])
    for name, command in env.command_manager.terms.items():
        if isinstance(command, MotionCommand):
            np.savez(folder / description["commands"][name]["file"], **_first_clip(command))


def _robot(env: TaskEnv) -> dict[str, Any]:
    robot, part = env.robot, next(x for x in env.sim.world.scene.parts if x.uid == env.robot.uid)
    servos = [index for index, kind in enumerate(robot.control_types) if kind == "position"]
    names, joint_of = (
        [robot.control_names[i] for i in servos],
        dict(zip(robot.control_names, robot.control_joints, strict=True)),
    )
    networks = [
        cfg.to_dict() | {"file": f"{_FOLDER}/actuator_{i}.onnx", "controls": own, "joints": [joint_of[x] for x in own]}
        for i, (cfg, _, own) in enumerate(part.networks)
    ]
    return {
        "uid": robot.uid,
        "root": robot.root_name,
        "joints": robot.joint_names,
        "default_qpos": dict(zip(robot.joint_names, robot.default_qpos.tolist(), strict=True)),
        "effort_limits": {
            x: limit for x, limit in zip(robot.joint_names, robot.effort_limits.tolist(), strict=True) if limit < np.inf
        },
        "max_velocity": part.max_velocity,
        "default_control": dict(zip(robot.control_names, robot.default_control.tolist(), strict=True)),
        "stiffness": dict(zip(names, robot.default_gains(servos)[0].tolist(), strict=True)),
        "damping": dict(zip(names, robot.default_gains(servos)[1].tolist(), strict=True)),
        "motors": {name: motor._asdict() for name, motor in robot.motors.items()},
        "networks": [{key: x for key, x in own.items() if key != "fpath"} for own in networks],
    }


def _action(env: TaskEnv, name: str) -> dict[str, Any]:
    settings, columns = env.cfg.actions[name].to_dict(), env.action_manager.columns[name]
    own = {"type": settings.pop("action_type"), "columns": [columns.start, columns.stop]}
    return own | (env.action_manager.terms[name].mapping or {"settings": settings})


def _command(env: TaskEnv, name: str, index: int) -> dict[str, Any]:
    settings, command = env.cfg.commands[name].to_dict(), env.command_manager.terms[name]
    own = {"type": settings.pop("command_type"), "size": env.commands[name][0].numel()}
    if isinstance(command, MotionCommand):
        links = {"anchor": command.anchor_name, "links": env.robot.link_names, "tracked": command.links}
        return own | {"file": f"{_FOLDER}/clip_{index}.npz", "fall_time": command.fall_time} | links
    return own | settings


def _input(policy: Policy, name: str, sensors: dict[str, Any]) -> dict[str, Any]:
    env, key = policy.env, policy.inputs.keys[name]
    shape = list(value_at(env.single_observation_space, key).shape)
    if len(key) == 1:
        group = env.cfg.observations[name]
        older = shape[0] - shape[0] // group.history
        layout = {term: [x.start - older, x.stop - older] for term, x in env.observation_layout[name].items()}
        own = [
            {"name": x, "columns": layout[x], "scale": cfg.scale, "noise": cfg.noise} | _term(env, cfg)
            for x, cfg in group.terms.items()
        ]
        return {"shape": shape, "history": group.history, "terms": own}
    frames = policy.inputs.frames if name in policy.inputs.images else 1
    shape = [frames, *shape, 1][:4] if name in policy.inputs.images else shape
    func = "depth" if key[2:] == ("depth",) and sensors.get(key[1]) else name
    return {
        "shape": shape,
        "history": frames,
        "terms": [{"func": func, "scale": 1.0, "noise": 0.0, "params": {"sensor": key[1]}}],
    }


def _term(env: TaskEnv, cfg: Any) -> dict[str, Any]:
    """A built-in term of the robot has its short name and all of its parameters. Any other has its full name."""
    module, name = getattr(cfg.func, "__module__", ""), getattr(cfg.func, "__name__", type(cfg.func).__name__)
    is_robots = env.cfg.robot and cfg.params.get("asset") in (None, env.robot.uid)
    if not (module.startswith("embodichain.") and is_robots):
        return {"func": f"{module}:{name}", "params": cfg.params}
    defaults = {x.name: x.default for x in inspect.signature(cfg.func).parameters.values() if x.default is not x.empty}
    params = {key: x for key, x in (defaults | cfg.params).items() if key not in ("asset", "clean")}
    if "joints" in params:
        params["joints"] = [env.robot.joint_names[i] for i in env.robot.find_joints(params["joints"])]
    if cfg.func is terms.height_scan and params["offset"] is None:
        params["offset"] = env.sim.get_sensor(params["sensor"]).start_height
    return {"func": name, "params": params}


def _sensor(env: TaskEnv, uid: str) -> dict[str, Any] | None:
    """The mount and the rays of a height scan or of a pinhole camera that is fixed to a link; None for others."""
    sensor: Any = env.sim.get_sensor(uid)
    cfg, is_camera = sensor.cfg, isinstance(sensor, Camera)
    if (parent := (cfg.extrinsics if is_camera else cfg.offset).parent) is None:
        return None
    if is_camera and (type(sensor) is not Camera or cfg.distortion or not cfg.extrinsics.turns_with_parent):
        return None
    node: Node = resolve_parent_nodes(parent, env.sim.assets, env.num_envs)[0]
    pose = sensor.default_pose if is_camera else env.action.new_tensor([*cfg.offset.pos, *cfg.offset.quat])
    own = {
        "parent_type": "body" if node.name in node.asset.body_ids else "site",
        "parent": f"{node.asset.uid}/{node.name}",
        "position": pose[:3].tolist(),
        "axes": quat_to_matrix(pose[3:] / pose[3:].norm()).tolist(),
    }
    if is_camera:
        lens = {name: getattr(cfg, name) for name in ("width", "height", "near", "far")}
        return own | lens | {"intrinsics": sensor.default_intrinsics[0].tolist()}
    return own | {"origins": cfg.rays()[0].round(6), "max_range": cfg.max_range, "ignore_parent": cfg.ignore_parent}


def _first_clip(command: MotionCommand) -> dict[str, Any]:
    env, frames = command.env, command.frames
    rows, first = slice(int(frames.steps_left[0]) + 1), command.frame.new_zeros(1)
    env.sim.reset()
    command.place_robot(first, first, noise=0.0)
    start = {f"start_{name}": env.sim.world.backend.state(name)[0].numpy(force=True) for name in ("qpos", "qvel")}
    anchor = frames.poses[rows, command.anchor]
    postures = torch.cat([frames.balance[rows, None], frames.poses[rows, command.links, :3] - anchor[:, None, :3]], 1)
    tables = {
        "commands": frames.commands[rows],
        "anchor_wxyz": anchor[:, 3:].roll(1, 1).double(),
        "balance_weights": frames.balance_weights[rows],
        "postures": rotate_inverse(yaw_frame(anchor)[:, None, 3:], postures),
    }
    return start | {name: table.numpy(force=True) for name, table in tables.items()}


def _write_mjcf(scene: Scene, folder: Path) -> None:
    """As model.xml with its meshes and textures. Keyframe 0 is the initial state."""
    spec, model = scene.full_spec(), scene.model
    spec.compile()
    for geom in spec.geoms:  # The frictions that were configured are only in the compiled model.
        own = model.geom(geom.id)
        geom.friction, geom.priority, geom.condim = own.friction, own.priority[0], own.condim[0]
    for pair in spec.pairs:
        pair.friction, pair.condim = model.pair_friction[pair.id], model.pair_dim[pair.id]
    for texture in (x for x in spec.textures if len(x.data)):
        pixels = np.frombuffer(texture.data, np.uint8).reshape(texture.height, texture.width, -1).squeeze()
        Image.fromarray(pixels).save(png := io.BytesIO(), "png", compress_level=1)
        texture.file, texture.data = f"texture_{texture.id}.png", b""
        spec.assets[texture.file] = png.getvalue()
    with tempfile.TemporaryDirectory() as scratch:
        spec.encode(archive := f"{scratch}/model.mjz", spec.compile())
        with zipfile.ZipFile(archive) as files:
            files.extractall(folder)


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    if isinstance(value, float):
        return float(f"{value:.7g}")  # What float32 holds.
    return value if value is None or type(value) in (bool, int, str) else repr(value)
