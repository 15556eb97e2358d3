"""Following motion clips: their frames as the robot's model has them, the command, and the action that goes with it.

F counts the frames of all clips, L the tracked links, J the joints and K the feet.
"""

import math
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

import mujoco
import numpy as np
import torch
from torch import Tensor

from embodichain.lab.gym.actions import Action, JointPositionActionCfg
from embodichain.lab.gym.commands import Command, CommandCfg
from embodichain.lab.gym.feet import Feet
from embodichain.lab.gym.motion_files import Clip, clip_files, read_clip
from embodichain.utils import MISSING, configclass
from embodichain.utils.field_types import FilePath, Fraction, NonNegative, Positive
from embodichain.utils.memory import check_fits
from embodichain.utils.names import lookup
from embodichain.utils.rotations import quat_multiply, quat_of_yaw, rotate_inverse, rotation_error, yaw_of
from embodichain.utils.tensors import as_index, upload

if TYPE_CHECKING:
    from embodichain.lab.gym.task_env import TaskEnv

_BIN_SECONDS = 0.5  # Failures are counted, and starts drawn, in bins of this length.
_MEMORY = 0.9  # What is left of an env's earlier failures after each of its episodes.
_DEEP = 0.02  # Metres under the ground that are worth a warning.
_STANCE_HEIGHT, _STANCE_SPEED = 0.04, 0.4  # Below both, in metres and m/s, a foot of the clip is on the ground.
_PREVIEW_SECONDS = 0.0, 0.1, 0.3


@configclass(kw_only=True)
class MotionCommandCfg(CommandCfg):
    """Clips for the task's robot to follow. Each draw puts the robot into the state of a frame.

    The command has the next frame's joint positions, measured from the default pose, and their velocities. Then come
    the anchor's velocity in its own axes, its height and the feet's contacts, for that frame and 0.1 and 0.3 s later.
    """

    fpath: FilePath = MISSING
    """A CSV or NPZ file, or a folder of them."""
    csv_fps: Positive | None = None
    """The frame rate of CSV files that have no column of times."""
    height_offset: float = 0.0
    """Metres by which to raise the clips."""
    max_joint_speed: Positive = 30.0
    """A clip that is faster than this, in rad/s, gets a warning."""
    anchor: str | None = None
    """The link that the others are measured from. None is the root."""
    links: str | list[str] = ".*"
    """Names or regular expressions of the links to track."""
    history: str = "feet"
    start: Literal["anywhere", "beginning"] | None = None
    """Where in a clip episodes start. None is the beginning when a policy is scored or shown, and else anywhere."""
    beginning_share: Fraction = 0.25
    """The share of starts "anywhere" that are at a beginning, which even draws would hardly ever visit."""
    failure_share: Fraction = 0.6
    """The share of the others that come shortly before a place where this env has lately failed."""
    joint_noise: NonNegative = 0.03
    velocity_noise: NonNegative = 0.1
    """Half-widths of uniform noise on a start's joint positions and on the root's linear and angular velocity."""

    def build(self, env: "TaskEnv") -> Command:
        return MotionCommand(self, env)


class Frames(NamedTuple):
    """Clips at the control rate, one after another, in the arena frame."""

    qpos: Tensor
    qvel: Tensor
    """Both (F, J)."""
    poses: Tensor
    """(F, links, 7), of all of the robot's `link_names`."""
    velocities: Tensor
    """(F, links, 6)."""
    soles: Tensor
    """The height (F, K) of each foot's lowest point."""
    contacts: Tensor
    """(F, K) bool."""
    balance_weights: Tensor
    """(F, links): each link's share of the mass, less its share of the support."""
    balance: Tensor
    """(F, 3): from the feet that are down to the capture point, where the centre of mass will be in `fall_time`."""
    commands: Tensor
    steps_left: Tensor
    """(F,), to the end of each frame's own clip."""


class Errors(NamedTuple):
    """The reference less the robot. For the links, the reference is moved to the anchor's XY and heading."""

    anchor_position: Tensor
    anchor_turn: Tensor
    """Both (B, 3), in arena axes; the second is a rotation vector."""
    balance: Tensor
    """(B, 3), of `Frames.balance`. It is the first to grow when a biped begins to fall."""
    link_positions: Tensor
    """(B, L, 3)."""
    link_angles: Tensor
    """(B, L)."""
    link_velocities: Tensor
    """(B, L, 6)."""


class MotionCommand(Command):
    """`frame` (B,) is the row of `frames` that the robot should have reached at the end of the coming step.

    Attributes:
        fall_time: The time constant of a pendulum that is as long as the robot's root is high.
        links: The tracked ones, as indices into the robot's `link_names`.
        failures: (B, bins), a fading count for each env, so that its rollout depends on no other env.
    """

    live_fields = ("start", "beginning_share", "failure_share", "joint_noise", "velocity_noise")

    def __init__(self, cfg: MotionCommandCfg, env: "TaskEnv") -> None:
        super().__init__(cfg, env)
        robot = env.robot
        if not robot.has_free_root:
            raise ValueError("to follow a clip, the robot needs a free root: set its fixed_base to false")
        self.anchor_name = cfg.anchor or robot.root_name
        self.anchor = lookup("anchor", self.anchor_name, {name: i for i, name in enumerate(robot.link_names)})
        self._root = robot.link_names.index(robot.root_name)
        self.links = links = [i for i in robot.find_links(cfg.links) if robot.link_names[i] in robot.own_link_names]
        self._bodies = as_index([robot.body_ids[robot.link_names[i]] for i in (self.anchor, *links)], env.device)
        self._all_bodies = as_index(list(robot.body_ids.values()), env.device)
        self.fall_time = math.sqrt(max(float(robot.live.pose[0, 2]), 0.1) / 9.81)
        paths, feet = clip_files(cfg.fpath), Feet(env, cfg.history)
        clips = [self._frames_of(path, feet) for path in paths]
        self.frames = Frames(*(torch.cat(parts).to(env.device) for parts in zip(*clips, strict=True)))
        # In a tuple, as what a command holds in tensors is saved with every checkpoint.
        states = torch.cat([self.frames.poses, self.frames.velocities], 2)[:, [self.anchor, *links]]
        firsts = np.cumsum([0] + [len(clip.qpos) for clip in clips[:-1]])
        self._tables = states, upload(firsts, env.device), robot.qpos_limits
        self._bin_steps = max(round(_BIN_SECONDS / env.control_dt), 1)
        self.frame = torch.zeros(env.num_envs, dtype=torch.int64, device=env.device)
        self.failures = env.action.new_zeros(env.num_envs, math.ceil(len(states) / self._bin_steps))
        self._errors: tuple[object, Errors] | None = None

    @property
    def errors(self) -> Errors:
        """Of the present state, against `frame`."""
        world = self.env.sim.world
        if self._errors is None or self._errors[0] != (world.revision, self.env.revision):
            self._errors = (world.revision, self.env.revision), self._compared(*world.frames())
        return self._errors[1]

    def sample(self, env_ids: Tensor) -> Tensor:
        cfg, env, (states, firsts, _) = self.cfg, self.env, self._tables
        first_draw, second_draw, place, within = env.rng.uniform(size=4, env_ids=env_ids).unbind(1)
        start = firsts[(place * len(firsts)).long().clamp(max=len(firsts) - 1)]
        if (cfg.start or ("beginning" if env.is_trial else "anywhere")) == "anywhere":
            sums = self.failures[env_ids].cumsum(1)
            failed_in = (sums < place[:, None] * sums[:, -1:]).sum(1)
            before_failure = (failed_in + 1 - 3 * within) * self._bin_steps
            is_hard = (second_draw < cfg.failure_share) & (sums[:, -1] > 0)
            later = before_failure.where(is_hard, place * len(states)).long().clamp(0, len(states) - 1)
            later -= (self.frames.steps_left[later] == 0).long()
            start = start.where(first_draw < cfg.beginning_share, later)
        self.place_robot(env_ids, start, noise=1.0)
        self.frame[env_ids], self._errors = start + 1, None
        return self.frames.commands[start + 1]

    def update(self, command: Tensor) -> None:
        failed = self.env.terminated.float()[:, None]
        self.failures.scatter_add_(1, self.frame[:, None] // self._bin_steps, failed)
        self.frame += self.frames.steps_left[self.frame] > 0
        self._errors = None
        command.copy_(self.frames.commands[self.frame])

    def reset(self, env_ids: Tensor) -> None:
        self.failures[env_ids] *= _MEMORY

    def reseed(self, env_ids: Tensor) -> None:
        self.failures.index_fill_(0, env_ids, 0)

    def shown_frame(self, env_id: int) -> int:
        """The frame whose pose an env's robot should have now, between two steps."""
        return int(self.frame[env_id]) - 1

    def place_robot(self, env_ids: Tensor, frames: Tensor, noise: float | None = None) -> None:
        """Give the robot the state of `frames` (N,). A start has a factor on its `noise`, and clears the ground."""
        robot, rng, clip, cfg = self.env.robot, self.env.rng, self.frames, self.cfg
        pose, velocity, qpos = clip.poses[frames, self._root], clip.velocities[frames, self._root], clip.qpos[frames]
        if noise is not None:
            pose[:, 2] -= clip.soles[frames].amin(1).clamp(max=0)
            velocity += noise * rng.uniform(-cfg.velocity_noise, cfg.velocity_noise, 6, env_ids)
            qpos += noise * rng.uniform(-cfg.joint_noise, cfg.joint_noise, qpos.shape[1], env_ids)
            qpos = qpos.clamp(*self._tables[2].unbind(1))
        robot.set_local_pose(pose, env_ids)
        robot.set_velocity(velocity[:, :3], velocity[:, 3:], env_ids)
        robot.set_qpos(qpos, env_ids=env_ids)
        robot.set_qvel(clip.qvel[frames], env_ids=env_ids)

    def _compared(self, poses: Tensor, velocities: Tensor) -> Errors:
        ahead = poses[..., :3].add(velocities[..., :3], alpha=self.fall_time)[:, self._all_bodies]
        own_balance = self.frames.balance_weights[self.frame, None] @ ahead
        poses, velocities, goal = poses[:, self._bodies], velocities[:, self._bodies], self._tables[0][self.frame]
        anchor, goal_anchor = poses[:, 0], goal[:, 0, :7]
        turn = rotation_error(goal_anchor[:, 3:], anchor[:, 3:])
        yaw = yaw_of(anchor[:, 3:]) - yaw_of(goal_anchor[:, 3:])
        cosine, sine, zero = yaw.cos(), yaw.sin(), torch.zeros_like(yaw)
        about_z = torch.stack([cosine, sine, zero, -sine, cosine, zero, zero, zero, zero + 1], 1).view(-1, 3, 3)
        places = goal[:, 1:, :3].clone()
        places[..., :2] -= goal_anchor[:, None, :2]
        places = places @ about_z
        places[..., :2] += anchor[:, None, :2]
        quats = quat_multiply(quat_of_yaw(yaw)[:, None], goal[:, 1:, 3:7])
        angles = 2 * (quats * poses[:, 1:, 3:]).sum(2).abs().clamp(max=1).acos()
        twists = (goal[:, 1:, 7:].reshape(len(yaw), -1, 3) @ about_z).view(len(yaw), -1, 6)
        balance = (self.frames.balance[self.frame, None] @ about_z - own_balance)[:, 0]
        shift = (goal_anchor - anchor)[:, :3]
        return Errors(shift, turn, balance, places - poses[:, 1:, :3], angles, twists - velocities[:, 1:])

    def _frames_of(self, path: Path, feet: Feet) -> Frames:
        env, cfg, robot, dt = self.env, self.cfg, self.env.robot, self.env.control_dt
        try:
            source = read_clip(path, robot.joint_names, cfg.csv_fps)
            clip = source.resampled(dt)
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None
        check_fits(len(clip.root) * len(robot.link_names) * 256, f"the clip {path}", env.device)
        clip.root[:, 2] += cfg.height_offset
        poses, soles, foot_places = (torch.from_numpy(x).float() for x in self._kinematics(clip, feet))
        self._report(path, source, soles)
        rows, qpos = torch.arange(len(poses), device="cpu"), torch.from_numpy(clip.qpos).float()
        before, after = (rows - 1).clamp(min=0), (rows + 1).clamp(max=len(rows) - 1)
        spans = ((after - before) * dt)[:, None]
        shifts = poses[after, :, :3] - poses[before, :, :3]
        velocities = torch.cat([shifts, rotation_error(poses[after, :, 3:], poses[before, :, 3:])], 2) / spans[:, None]
        qvel = (qpos[after] - qpos[before]) / spans
        foot_speeds = (foot_places[after] - foot_places[before]).norm(dim=2) / spans
        contacts = (soles < _STANCE_HEIGHT) & (foot_speeds < _STANCE_SPEED)
        anchor = poses[:, self.anchor]
        own_velocity = rotate_inverse(anchor[:, None, 3:], velocities[:, self.anchor].view(-1, 2, 3)).flatten(1)
        summary = torch.cat([own_velocity, anchor[:, 2:3], contacts], 1)
        previews = [summary[(rows + round(x / dt)).clamp(max=len(rows) - 1)] for x in _PREVIEW_SECONDS]
        commands = torch.cat([qpos - robot.default_qpos.cpu(), qvel, *previews], 1)
        weights = self._balance_weights(feet, contacts)
        balance = (weights[:, None] @ (poses[..., :3] + self.fall_time * velocities[..., :3]))[:, 0]
        return Frames(qpos, qvel, poses, velocities, soles, contacts, weights, balance, commands, rows.flip(0))

    def _balance_weights(self, feet: Feet, contacts: Tensor) -> Tensor:
        """They sum to 0, so what they weigh depends on neither the root's place nor its linear velocity."""
        robot, bodies = self.env.robot, list(self.env.robot.body_ids.values())
        masses = self.env.sim.physics_model.body_mass[bodies] * np.isin(robot.link_names, robot.own_link_names)
        support = contacts.numpy() + 1e-3  # In flight, all feet count alike.
        of_links = support / support.sum(1, keepdims=True) @ np.equal.outer(feet.body_ids, bodies)
        return torch.from_numpy(masses / masses.sum() - of_links).float()

    def _kinematics(self, clip: Clip, feet: Feet) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """In each frame, the poses of all links, the heights of the soles, and the places of the feet."""
        robot, model = self.env.robot, self.env.sim.physics_model
        mujoco.mj_resetDataKeyframe(model, data := mujoco.MjData(model), 0)
        root = self.env.sim.world.scene.free_joints[robot.body_ids[robot.root_name]][0]
        columns = [*range(root, root + 7), *(model.joint(f"{robot.uid}/{x}").qposadr[0] for x in robot.joint_names)]
        bodies, rows = list(robot.body_ids.values()), []
        for qpos in np.c_[clip.root[:, [0, 1, 2, 6, 3, 4, 5]], clip.qpos]:
            data.qpos[columns] = qpos
            mujoco.mj_kinematics(model, data)
            rows.append((np.c_[data.xpos[bodies], data.xquat[bodies][:, [1, 2, 3, 0]]], *feet.soles_in(model, data)))
        poses, soles, places = map(np.array, zip(*rows, strict=True))
        return poses, soles, places

    def _report(self, path: Path, source: Clip, soles: Tensor) -> None:
        speeds = abs(np.diff(source.qpos, axis=0)) * source.fps
        if speeds.max() > self.cfg.max_joint_speed:
            frame, joint = np.unravel_index(speeds.argmax(), speeds.shape)
            jump = f"{self.env.robot.joint_names[joint]} jumps at {speeds.max():.0f} rad/s in frame {frame}"
            warnings.warn(f"{path}: {jump}, which no motor could follow", stacklevel=2)
        depth, step = (-soles).amax(1).max(0)
        if depth > _DEEP:
            where = f"a foot is {100 * depth:.1f} cm under the ground at {step * self.env.control_dt:.2f} s"
            warnings.warn(f"{path}: {where}; height_offset raises a clip", stacklevel=2)


def motion_of(env: "TaskEnv") -> MotionCommand | None:
    """A task's motion command, if it has one."""
    return next((x for x in env.command_manager.terms.values() if isinstance(x, MotionCommand)), None)


@configclass(kw_only=True)
class MotionOffsetActionCfg(JointPositionActionCfg):
    """Position targets about a clip's: `qpos + qvel * damping / stiffness + scale * action`.

    The second part undoes the lag of the drive's damping, so that an action of zero plays the clip.
    """

    command: str = "motion"
    followers: str | list[str] = []
    """More controls, which only play the clip. A policy learns sooner if it has no columns for them."""

    def build(self, env: "TaskEnv") -> Action:
        robot, ids = self.drives(env, "position")
        if robot is not env.robot or not isinstance(env.cfg.commands.get(self.command), MotionCommandCfg):
            raise ValueError(f"it drives the task's robot, and needs a MotionCommand named {self.command!r}")
        followers = self.replace(controls=self.followers).drives(env, "position")[1] if self.followers else []
        ids += [i for i in followers if i not in ids]
        if indirect := [robot.control_names[i] for i in ids if robot.control_joints[i] is None]:
            raise ValueError(f"the controls {indirect} drive no single joint: leave them out")
        action, (stiffness, damping) = super().build(env), robot.default_gains(ids)
        joints = [robot.joint_names.index(str(robot.control_joints[i])) for i in ids]
        positions, velocities = (as_index([x + i * len(robot.joint_names) for x in joints], env.device) for i in (0, 1))
        lead, default = damping / stiffness, robot.default_qpos[joints]
        scale = lead.new_tensor(action.mapping["scale"])
        set_targets = robot.control_map(ids, default, torch.ones_like(default))

        def apply(columns: Tensor) -> None:
            command = env.commands[self.command]
            targets = command[:, positions] + lead * command[:, velocities]
            targets[:, : action.size] += scale * columns
            set_targets(targets)

        action.apply = apply
        action.mapping |= {"controls": [robot.control_names[i] for i in ids], "offset": default.tolist()}
        action.mapping |= {"command": self.command, "joints": joints, "lead": lead.tolist()}
        return action
