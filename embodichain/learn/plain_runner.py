"""Runs an exported policy in plain MuJoCo. It needs only numpy, onnxruntime, yaml and mujoco.

    python deploy/run.py --command 0.5 0 0 --seconds 10 [--view]

On a robot, replace the reads of `self.data` with its sensors, and the writes with its motors.
"""

import argparse
import collections
import contextlib
import importlib
import time
from pathlib import Path
from typing import Any

import mujoco
import numpy as np
import onnxruntime
import yaml

SEEN_GROUPS = np.array([1, 1, 1, 0, 0, 0], np.uint8)


def heading_axes(link: Any) -> np.ndarray:
    """A link's axes as columns, without its roll and pitch."""
    yaw = np.arctan2(link.xmat[3], link.xmat[0])
    return np.array([(np.cos(yaw), -np.sin(yaw), 0), (np.sin(yaw), np.cos(yaw), 0), (0, 0, 1)])


class Runner:
    """`terms` has a method for each observation term, by its function's name. Add your own before the first step.

    `commands` has each command's value, of which you set the velocity.
    """

    def __init__(self, path: Path, scene: str = "scene", noise: float = 1.0) -> None:
        """`path` is the bundle's deploy.yaml, and `scene` a key of its "scenes".

        `noise` is a factor on the observations' noise. Without any, a symmetric policy may never lift a first foot.
        """
        self.noise, self.rng = noise, np.random.default_rng(0)
        self.cfg = cfg = yaml.safe_load(path.read_bytes())
        self.session = onnxruntime.InferenceSession(path.parent / cfg["policy"])
        self.model = mujoco.MjModel.from_xml_path(str(path.parent / cfg["scenes"][scene]))
        self.data, self.robot = mujoco.MjData(self.model), cfg["robot"]
        self.networks = [(x, onnxruntime.InferenceSession(path.parent / x["file"])) for x in self.robot["networks"]]
        self.clips = {
            x: dict(np.load(path.parent / own["file"])) for x, own in cfg["commands"].items() if "file" in own
        }
        self.terms: dict[str, Any] = {
            "base_angular_velocity": lambda: self.velocity(self.root)[:3],
            "base_linear_velocity": lambda: self.velocity(self.root)[3:],
            "base_height": lambda: self.root.xpos[2:],
            "projected_gravity": lambda: -self.root.xmat[6:],
            "joint_positions": lambda joints: (
                self.read("qpos", joints) - [self.robot["default_qpos"][x] for x in joints]
            ),
            "joint_velocities": lambda joints: self.read("qvel", joints),
            "latest_action": lambda: self.action,
            "command": lambda name: self.commands[name],
            "height_scan": self.height_scan,
            "turn_to_reference": self.turn_to_reference,
            "posture_errors": self.posture_errors,
            "depth": self.depth,
        }
        self.reset()

    def reset(self) -> None:
        """Go to the starting pose, and forget the past."""
        mujoco.mj_resetDataKeyframe(self.model, self.data, 0)
        self.root, self.steps = self.data.body(self.named(self.robot["root"])), 0
        self.action = np.zeros(len(self.cfg["action_limit"]))
        self.commands = {name: np.zeros(own["size"]) for name, own in self.cfg["commands"].items()}
        self.memory = {"memory": np.zeros((1, size), np.float32)} if (size := self.cfg["memory_size"]) else {}
        self.pasts: dict[str, collections.deque[np.ndarray]] = {}
        self.motor_pasts = [np.zeros((max(x["history"]) + 1, len(x["joints"]), 2)) for x, _ in self.networks]
        for clip in self.clips.values():
            self.data.qpos, self.data.qvel = clip["start_qpos"], clip["start_qvel"]

    def step(self) -> None:
        """Observe, act, and let one control period pass."""
        mujoco.mj_forward(self.model, self.data)
        self.update_commands()
        actions, *memory = self.session.run(None, self.observe() | self.memory)
        self.action, self.memory = actions[0], dict(zip(self.memory, memory, strict=True))
        for name, own in self.cfg["actions"].items():
            if "controls" not in own:
                raise NotImplementedError(f"the action {name!r} is a {own['type']}, which you must apply yourself")
            targets = np.array(own["offset"])
            targets[: len(own["scale"])] += self.action[slice(*own["columns"])] * own["scale"]
            if "lead" in own:  # They are about a clip's joint positions, with which its command starts.
                positions, velocities = self.commands[own["command"]][: 2 * len(self.robot["joints"])].reshape(2, -1)
                targets += positions[own["joints"]] + velocities[own["joints"]] * own["lead"]
            for control, target in zip(own["controls"], targets, strict=True):
                self.data.actuator(f"{own['asset']}/{control}").ctrl = target
        for _ in range(self.cfg["substeps"]):
            self.limit_motors()
            mujoco.mj_step(self.model, self.data)
        self.steps += 1

    def observe(self) -> dict[str, np.ndarray]:
        """The policy's inputs. At first, the present stands in for the past."""
        inputs = {}
        for name, own in self.cfg["inputs"].items():
            if unknown := [term["func"] for term in own["terms"] if term["func"] not in self.terms]:
                raise NotImplementedError(f"the input {name!r} needs {unknown}: add them to the runner's terms")
            parts = [self.measure(term) for term in own["terms"]]
            past = self.pasts.setdefault(name, collections.deque(maxlen=own["history"]))
            past.extend([np.concatenate(parts)] * (1 if past else own["history"]))
            inputs[name] = np.array(past, np.float32).reshape(1, *own["shape"])
        return inputs

    def measure(self, term: dict[str, Any]) -> np.ndarray:
        values = np.ravel(self.terms[term["func"]](**term["params"]))
        return (values + self.noise * term["noise"] * self.rng.uniform(-1, 1, len(values))) * term["scale"]

    def update_commands(self) -> None:
        """Clocks and clips follow the time."""
        for name, own in self.cfg["commands"].items():
            if own["type"] == "GaitClock":
                angle = 2 * np.pi * own["frequency"] * self.steps * self.cfg["control_period"]
                self.commands[name] = np.array([np.sin(angle), np.cos(angle)])
            elif name in self.clips:
                self.commands[name] = self.clip_row(name, "commands")

    def limit_motors(self) -> None:
        """Hold each DC motor to its curve. One with a network gives that network's effort."""
        wanted: dict[str, float] = {}
        for (own, network), past in zip(self.networks, self.motor_pasts, strict=True):
            drives = [self.model.actuator(self.named(x)) for x in own["controls"]]
            targets = [self.data.ctrl[x.id].clip(*x.ctrlrange if x.ctrllimited else (None, np.inf)) for x in drives]
            past[1:] = past[:-1]
            past[0] = np.c_[targets - self.read("qpos", own["joints"]), self.read("qvel", own["joints"])]
            rows = (past[own["history"]] * (own["error_scale"], own["velocity_scale"])).transpose(1, 2, 0)
            efforts = network.run(None, {network.get_inputs()[0].name: np.float32(rows.reshape(len(rows), -1))})[0]
            wanted |= dict(zip(own["controls"], efforts.ravel() * own["effort_scale"], strict=True))
        for name, motor in self.robot["motors"].items():
            drive = self.model.actuator(self.named(name))
            speed = self.data.joint(drive.trnid[0]).qvel[0]
            ends = (np.array([-1, 1]) * motor["stall"] - motor["slope"] * speed).clip(-motor["limit"], motor["limit"])
            drive.forcerange = np.clip(wanted[name], *ends) if name in wanted else ends

    def named(self, name: str) -> str:
        return f"{self.robot['uid']}/{name}"

    def read(self, field: str, joints: list[str]) -> np.ndarray:
        return np.array([getattr(self.data.joint(self.named(name)), field)[0] for name in joints])

    def clip_row(self, name: str, table: str) -> np.ndarray:
        rows = self.clips[name][table]
        return rows[min(self.steps + 1, len(rows) - 1)]

    def velocity(self, link: Any) -> np.ndarray:
        """A link's angular and then linear velocity, in its own axes."""
        mujoco.mj_objectVelocity(self.model, self.data, mujoco.mjtObj.mjOBJ_XBODY, link.id, own := np.zeros(6), 1)
        return own

    def turn_to_reference(self, command: str = "motion") -> np.ndarray:
        anchor = self.data.body(self.named(self.cfg["commands"][command]["anchor"]))
        mujoco.mju_subQuat(turn := np.zeros(3), self.clip_row(command, "anchor_wxyz"), anchor.xquat)
        return turn

    def posture_errors(self, command: str = "motion") -> np.ndarray:
        """Forward kinematics gives them: neither the root's place nor its linear velocity changes the result."""
        own = self.cfg["commands"][command]
        anchor, *links = (self.data.body(self.named(x)) for x in (own["anchor"], *own["links"]))
        ahead = [x.xpos + own["fall_time"] * x.xmat.reshape(3, 3) @ self.velocity(x)[3:] for x in links]
        places = [links[index].xpos - anchor.xpos for index in own["tracked"]]
        wanted = self.clip_row(command, "postures") @ heading_axes(anchor).T
        return (wanted - [self.clip_row(command, "balance_weights") @ ahead, *places]) @ self.root.xmat.reshape(3, 3)

    def mount(self, sensor: dict[str, Any], is_level: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """A sensor's place, and its axes as columns."""
        parent = getattr(self.data, sensor["parent_type"])(sensor["parent"])
        axes = heading_axes(parent) if is_level else parent.xmat.reshape(3, 3)
        return parent.xpos + axes @ sensor["position"], axes @ sensor["axes"]

    def height_scan(self, sensor: str, offset: float, limit: float) -> np.ndarray:
        scan, model = self.cfg["sensors"][sensor], self.model
        place, axes = self.mount(scan, is_level=True)
        groups = model.geom_group.copy()
        model.geom_group[(model.body_rootid[model.geom_bodyid] == self.root.id) & scan["ignore_parent"]] = 5
        starts = place + np.array(scan["origins"]) @ axes.T
        drops = np.array([mujoco.mj_ray(model, self.data, x, -axes[:, 2], SEEN_GROUPS, True, -1, None) for x in starts])
        model.geom_group = groups
        return np.where((drops < 0) | (drops > scan["max_range"]), limit, (drops - offset).clip(-limit, limit))

    def depth(self, sensor: str) -> np.ndarray:
        """Metres along a pinhole camera's axis, and 0 for a miss. The camera looks along its -Z."""
        camera = self.cfg["sensors"][sensor]
        (place, axes), (fx, fy, cx, cy) = self.mount(camera), camera["intrinsics"]
        rows, columns = np.indices((camera["height"], camera["width"])).reshape(2, -1) + 0.5
        rays = np.c_[(columns - cx) / fx, (cy - rows) / fy, -np.ones_like(rows)] @ axes.T
        near, far = camera["near"], camera["far"]
        found = [mujoco.mj_ray(self.model, self.data, place + near * x, x, SEEN_GROUPS, True, -1, None) for x in rays]
        depths = np.array(found) + near
        return depths * ((depths >= near) & (depths <= far))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--command", type=float, nargs=3, help="forward and lateral m/s, and the yaw rate in rad/s")
    parser.add_argument("--seconds", type=float, default=10.0)
    parser.add_argument("--noise", type=float, default=1.0, help="a factor on the noise that it was trained with")
    parser.add_argument("--terrain", action="store_true", help="on the task's terrain, in place of flat ground")
    parser.add_argument("--view", action="store_true", help="in MuJoCo's viewer, in real time")
    parser.add_argument("--out", type=Path, help="an .npy file for qpos after each step")
    options = parser.parse_args()
    scene = "terrain" if options.terrain else "scene"
    runner = Runner(Path(__file__).parent.parent / "deploy.yaml", scene, options.noise)
    if options.command:
        if "velocity" not in runner.commands:
            parser.error("this policy takes no velocity command")
        runner.commands["velocity"] = np.array(options.command)
    period, path = runner.cfg["control_period"], []
    viewer = options.view and importlib.import_module("mujoco.viewer").launch_passive(runner.model, runner.data)
    with viewer or contextlib.nullcontext():
        for _ in range(round(options.seconds / period)):
            started = time.monotonic()
            runner.step()
            path.append(runner.data.qpos.copy())
            if viewer:
                viewer.sync()
                time.sleep(max(started + period - time.monotonic(), 0))
    print(f"After {runner.data.time:.2f} s the root is at", runner.root.xpos.round(3))
    if options.out:
        np.save(options.out, path)


if __name__ == "__main__":
    main()
