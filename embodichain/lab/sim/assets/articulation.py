"""Jointed assets. J counts the hinge and slide joints, C the controls, and L the links asked for."""

from typing import TYPE_CHECKING, Any

import mujoco
import numpy as np
import torch
from torch import Tensor

from embodichain.lab.sim.assets.asset import Asset, RigidObject
from embodichain.lab.sim.assets.control_map import ControlMap
from embodichain.lab.sim.cfg import ActuatorNetworkCfg, ArticulationCfg, RigidObjectCfg
from embodichain.lab.sim.physics import World
from embodichain.lab.sim.physics.drives import DAMPING, STIFFNESS, STRENGTH
from embodichain.lab.sim.scene import Part, drives, mask_id_of
from embodichain.lab.sim.scene.part import Motor
from embodichain.utils.names import Patterns, as_list, lookup, match
from embodichain.utils.rotations import pose_to_matrix
from embodichain.utils.tensors import (
    Ids,
    Index,
    as_index,
    as_tensor,
    checked_ids,
    count,
    host_rows,
    put,
    refuse_unless,
    take,
)

if TYPE_CHECKING:
    from embodichain.lab.sim.appearance import Appearance

JOINT_FIELDS = {"passive_damping": "dof_damping", "friction": "dof_frictionloss", "armature": "dof_armature"}


class Articulation(Asset):
    """Links and joints from a file. Free and ball joints move, but are read through their links' poses.

    Attributes:
        link_names, joint_names: Of the whole file: the robot's, and those of its furniture and loose objects.
        object_names: The top-level free and mocap bodies that are no part of the robot.
        furniture_names: The named geoms of the world body, but for a floor that lies in the ground.
        geom_names: The named geoms of the links.
        equality_names, sensor_names: The file's equality constraints and sensors.
    """

    def __init__(self, cfg: ArticulationCfg, part: Part, world: World, appearance: "Appearance") -> None:
        super().__init__(cfg, part, world, appearance)
        model, joints = part.model, drives.scalar_joints(part.model)
        self.link_names = list(self.body_ids)
        self.joint_names = [model.joint(joint).name for joint in joints]
        self.equality_names = [model.equality(index).name for index in range(model.neq)]
        self.sensor_names = [model.sensor(index).name for index in range(model.nsensor)]
        self.furniture_names = part.furniture(world.scene.cfg.ground)
        self.geom_names = [geom.name for geom in part.named_geoms() if geom.bodyid > 0]
        self._objects = {model.body(body).name: self._loose_object(body) for body in part.objects}
        self.object_names = list(self._objects)

        actuators = np.repeat(np.arange(model.nactuator), model.actuator_ctrlnum)
        order = np.arange(model.nu)
        if cfg.joint_drive_props is not None:  # Drives are added last in the model, but belong in the joints' order.
            order = np.argsort(drives.actuated_joints(model)[actuators].astype(np.uint32), kind="stable")
        self._actuators = actuators[order]
        self.control_names = [
            model.actuator(a).name + (f"[{i - model.actuator_ctrladr[a]}]" if model.actuator_ctrlnum[a] > 1 else "")
            for i, a in zip(order, self._actuators, strict=True)
        ]
        self.control_joints = [
            model.joint(joint).name if joint in joints else None
            for joint in drives.actuated_joints(model)[self._actuators]
        ]
        """For each control, the joint that it acts on directly, if any."""
        self.control_types = drives.control_types(model)[self._actuators].tolist()
        """For each control: "position", "effort" or "other"."""

        self._columns = {
            "qpos": as_index(self._joint_columns[:, 0], self.device),
            "qvel": as_index(self._joint_columns[:, 1], self.device),
            "ctrl": as_index(self._first["nu"] + order, self.device),
        }
        self._default_control = self._floats(part.start["ctrl"][order])
        self._qpos_limits = self._limits(model.jnt_limited, model.jnt_range)[joints.tolist()]
        self._soft_limits: tuple[float | None, Any] = None, None
        self._control_limits = self._limits(model.actuator_ctrllimited[order], model.actuator_ctrlrange[order])
        self._effort_limits = self._floats(drives.effort_limits(model)[joints])
        index_of = {joint: index for index, joint in enumerate(joints)}
        self._followers = [
            (index_of[j], index_of[lead], rule) for j, (lead, rule) in drives.mimic_joints(model).items()
        ]
        self.mimic_joints = {self.joint_names[j]: self.joint_names[lead] for j, lead, _ in self._followers}
        """For each joint that follows another, that one."""
        self._frame_cache: dict[tuple[str, ...], Index] = {}
        self._frame_cache_model: mujoco.MjModel | None = None
        self._inertia_model: mujoco.MjModel | None = None

    @property
    def mask_ids(self) -> dict[str, int]:
        """The id in `sim.mask_labels` of each link and each piece of furniture."""
        return {name: mask_id_of(self.actor_of(name)) for name in (*self.link_names, *self.furniture_names)}

    @property
    def default_qpos(self) -> Tensor:
        """The joint positions that a reset restores, (J,)."""
        return self._default_qpos.clone()

    @property
    def default_control(self) -> Tensor:
        """The controls that a reset restores, (C,)."""
        return self._default_control.clone()

    @property
    def qpos_limits(self) -> Tensor:
        """Each joint's lowest and highest position (J, 2), infinite where it has none."""
        return self._qpos_limits.clone()

    @property
    def control_limits(self) -> Tensor:
        """The range (C, 2) that each control is clamped to, infinite where it has none."""
        return self._control_limits.clone()

    @property
    def motors(self) -> dict[str, Motor]:
        """The nominal curve of each control that has one, or that has a network."""
        return dict(self._part.motors)

    @property
    def networks(self) -> dict[str, ActuatorNetworkCfg]:
        """The network of each control that has one."""
        return {name: cfg for cfg, _, names in self._part.networks for name in names}

    @property
    def effort_limits(self) -> Tensor:
        """The largest force or torque (J,) that each joint's drive applies, infinite where it has none."""
        return self._effort_limits.clone()

    def soft_qpos_limits(self, share: float) -> tuple[Tensor, Tensor]:
        """The lower and the upper ends (J,) of the middle `share` of each joint's range. Clone them to change them."""
        if share != self._soft_limits[0]:
            low, high = self._qpos_limits.unbind(1)
            margin = ((high - low) * ((1 - share) / 2)).nan_to_num(posinf=0, neginf=0)
            self._soft_limits = share, (low + margin, high - margin)
        return self._soft_limits[1]

    def find_joints(self, patterns: Patterns) -> list[int]:
        """Indices into `joint_names` of the joints that regular expressions match in full."""
        return match("joint", patterns, self.joint_names)

    def find_links(self, patterns: Patterns) -> list[int]:
        """Indices into `link_names` of the links that regular expressions match in full."""
        return match("link", patterns, self.link_names)

    def actor_of(self, link: str) -> int:
        """The number in contact rows of a link, or else of a piece of furniture."""
        if link in self.body_ids:
            return super().actor_of(link)
        return self.world.scene.actors.of_furniture[f"{self.uid}/{link}"]

    def get_object(self, name: str) -> RigidObject:
        """One of `object_names`. Its uid is "uid/name", under which the manager has it too."""
        return lookup(f"loose object of {self.uid!r}:", name, self._objects)

    def get_equality_active(self, names: Patterns = ".*") -> Tensor:
        """Whether each of the equality constraints that regular expressions match is on, (B, E) bool."""
        return self.world.backend.state("eq_active")[:, self._equalities(names)] != 0

    def set_equality_active(self, names: Patterns, active: Tensor | bool, env_ids: Ids = None) -> None:
        """Switch the equality constraints that regular expressions match on or off, (N, E), until the next reset."""
        envs, world, columns = self._envs(env_ids), self.world, self._equalities(names)
        is_on = self._rows("active", active, envs, count(columns, world.model.neq)) != 0
        world.write("eq_active", envs, columns, is_on.to(world.backend.state("eq_active")))

    def get_qpos(self) -> Tensor:
        """Joint positions (B, J), in radians or metres."""
        return take(self.world.backend.state("qpos"), self._columns["qpos"])

    def get_qvel(self) -> Tensor:
        """Joint velocities (B, J)."""
        return take(self.world.backend.state("qvel"), self._columns["qvel"])

    def get_qacc(self) -> Tensor:
        """Joint accelerations (B, J) under the present controls. It costs about one substep."""
        self.world.run_networks()
        return take(self.world.backend.accelerations(), self._columns["qvel"])

    def get_qf(self) -> Tensor:
        """The drives' efforts (B, J) under the present controls, in N m or N."""
        self.world.run_networks()
        return take(self.world.backend.actuator_forces(), self._columns["qvel"])

    def get_control(self) -> Tensor:
        """The controls (B, C), as they were set."""
        return take(self.world.backend.state("ctrl"), self._columns["ctrl"])

    def set_qpos(self, values: Tensor, joint_ids: Ids = None, env_ids: Ids = None) -> None:
        """Move joints to (N, joints). Mimic joints that are not among them follow. The drives' targets stay."""
        self._write("qpos", values, joint_ids, env_ids)
        if joint_ids is not None and self._followers:
            moved = set(self._listed(joint_ids, self.joint_names, "joint_ids"))
            for joint, leader, rule in self._followers:
                if leader in moved and joint not in moved:
                    at = self.world.backend.state("qpos")[self._envs(env_ids), self._joint_columns[leader, 0], None]
                    self._write(
                        "qpos",
                        sum(c * at**power for power, c in enumerate(rule.coef.astype(float).tolist())),
                        [joint],
                        env_ids,
                    )
                    moved.add(joint)

    def set_qvel(self, values: Tensor, joint_ids: Ids = None, env_ids: Ids = None) -> None:
        """Set joint velocities (N, joints)."""
        self._write("qvel", values, joint_ids, env_ids)

    def set_control(self, values: Tensor, control_ids: Ids = None, env_ids: Ids = None) -> None:
        """Set controls (N, controls), which hold until they are set again or reset."""
        self._write("ctrl", values, control_ids, env_ids)

    def control_map(self, control_ids: list[int], offset: Tensor, scale: Tensor) -> ControlMap:
        """A faster `set_control(offset + scale * values, control_ids)`, for what runs on every step."""
        return ControlMap(self.world, self.control_columns()[control_ids], offset, scale)

    def control_columns(self) -> Tensor:
        """Where each control is among the scene's, (C,)."""
        return torch.arange(self.world.model.nu, device=self.device)[self._columns["ctrl"]]

    def get_link_pose(self, names: Patterns, to_matrix: bool = False) -> Tensor:
        """Arena-frame poses of links or sites: (B, 7) for one name, (B, L, 7) for a list; or 4x4 each."""
        poses = self._of_frames(self.world.frames()[0], names)
        return pose_to_matrix(poses) if to_matrix else poses

    def get_link_velocity(self, names: Patterns) -> Tensor:
        """Velocities of links or sites, (B, 6) or (B, L, 6): linear then angular, at the origin, in arena axes."""
        return self._of_frames(self.world.frames()[1], names)

    def get_jacobian(self, name: str) -> Tensor:
        """The matrix (B, 6, J) from `get_qvel` to a link's or site's velocity in arena axes, with the root still."""
        jacobian = self.world.backend.jacobian(self.frame_id(name))
        return jacobian[..., self._columns["qvel"]].to(torch.float32, copy=True)

    def get_dynamics(self) -> tuple[Tensor, Tensor]:
        """The joints' mass matrix (B, J, J), and the efforts (B, J) that cancel gravity and Coriolis forces.

        The efforts leave out the weight that gravity compensation carries. Both hold with the root still.
        """
        inertia, bias = self.world.backend.inertia_and_bias()
        if (model := self.world.model) is not self._inertia_model:
            self._inertia_model, dofs = model, self._joint_columns[:, 1]
            rows, entries = np.repeat(np.arange(model.nv), model.M_rownnz), np.full((model.nv, model.nv), -1)
            entries[rows, model.M_colind] = entries[model.M_colind, rows] = np.arange(model.nC)
            with torch.inference_mode(False):
                self._inertia_entries = as_tensor(entries[np.ix_(dofs, dofs)], self.device)
        matrix = inertia[:, self._inertia_entries].float() * (self._inertia_entries >= 0)
        return matrix, take(bias, self._columns["qvel"])

    def get_mass(self, links: Patterns | None = None) -> Tensor:
        """The masses (B, L) of the links that regular expressions match, or of all."""
        return self._masses(self.body_index(links)[0])

    def set_mass(self, mass: Tensor | float, links: Patterns | None = None, env_ids: Ids = None) -> None:
        """Set masses (N, L). Inertias scale with them."""
        envs, (bodies, size) = self._envs(env_ids), self.body_index(links)
        self.world.set_mass(bodies, envs, self._parameter_rows("mass", mass, envs, size))

    def set_friction(self, friction: Tensor | float, links: Patterns | None = None, env_ids: Ids = None) -> None:
        """Set sliding frictions (N, L)."""
        envs, (bodies, size) = self._envs(env_ids), self.body_index(links)
        self.world.set_friction(bodies, envs, self._parameter_rows("friction", friction, envs, size))

    def default_gains(self, control_ids: Ids = None) -> Tensor:
        """The configured stiffness, and then the damping, of position drives: (2, controls)."""
        return self._floats(0 - self._part.model.actuator_biasprm[self._actuators[self._servos(control_ids)], 1:3].T)

    def set_gains(
        self,
        stiffness: Tensor | float | None = None,
        damping: Tensor | float | None = None,
        control_ids: Ids = None,
        env_ids: Ids = None,
    ) -> None:
        """Set either or both gains (N, controls) of position drives."""
        envs, controls = self._envs(env_ids), self._servos(control_ids)
        gains = {STIFFNESS: ("stiffness", stiffness), DAMPING: ("damping", damping)}
        rows = {
            key: self._parameter_rows(name, x, envs, len(controls)) for key, (name, x) in gains.items() if x is not None
        }
        self.world.drives[self.uid].set(envs, self._actuators[controls], rows)

    def set_motor_strength(self, factor: Tensor | float, control_ids: Ids = None, env_ids: Ids = None) -> None:
        """Multiply all that some drives give, their limits too, by factors (N, controls). The nominal one is 1."""
        envs, controls = self._envs(env_ids), self._listed(control_ids, self.control_names, "control_ids")
        is_linear = drives.linear_actuators(self._part.model)[self._actuators]
        if others := [self.control_names[i] for i in controls if not is_linear[i]]:
            raise ValueError(f"only servos and motors have a strength, and {others} are neither")
        rows = {STRENGTH: self._parameter_rows("factor", factor, envs, len(controls))}
        self.world.drives[self.uid].set(envs, self._actuators[controls], rows)

    @property
    def encoder_bias(self) -> Tensor:
        """What each joint's encoder reads above `get_qpos`, (B, J). It is live, so clone it to change it."""
        return self.world.drives[self.uid].encoder_bias

    def set_encoder_bias(self, bias: Tensor | float, joint_ids: Ids = None, env_ids: Ids = None) -> None:
        """Set biases (N, joints). Position drives and the term `joint_positions` go by the encoders."""
        envs, joints = self._envs(env_ids), self._listed(joint_ids, self.joint_names, "joint_ids")
        refuse_unless((rows := self._rows("bias", bias, envs, len(joints))).isfinite(), "bias must be finite")
        self.world.drives[self.uid].set_encoder_bias(envs, joints, rows)

    def get_joint_properties(self) -> dict[str, Tensor]:
        """Each joint's "passive_damping", "friction" and "armature", (B, J)."""
        return {x: take(self.world.read_parameter(field), self._columns["qvel"]) for x, field in JOINT_FIELDS.items()}

    def set_joint_properties(
        self,
        passive_damping: Tensor | float | None = None,
        friction: Tensor | float | None = None,
        armature: Tensor | float | None = None,
        joint_ids: Ids = None,
        env_ids: Ids = None,
    ) -> None:
        """Set any of the joints' own properties (N, joints)."""
        envs, world, joints = self._envs(env_ids), self.world, self._listed(joint_ids, self.joint_names, "joint_ids")
        given, dofs = (
            zip(JOINT_FIELDS, (passive_damping, friction, armature), strict=True),
            self._joint_columns[joints, 1],
        )
        rows = {name: self._parameter_rows(name, x, envs, len(joints)) for name, x in given if x is not None}
        if friction is not None and world.engine != "mujoco" and not world.model.dof_frictionloss[dofs].all():
            raise ValueError(f"on {world.engine!r}, only a joint that starts with a friction can get another")
        for name, values in rows.items():
            put(world.parameter(JOINT_FIELDS[name]), envs, as_index(dofs, self.device), values)
        if armature is not None:
            world.backend.refresh_constants(envs)
        world.changed(envs, moved=False)

    def release(self) -> None:
        super().release()
        self._frame_cache_model = self._inertia_model = None

    def _loose_object(self, body: int) -> RigidObject:
        model = self._part.model
        kind = "kinematic" if model.body_mocapid[body] >= 0 else "dynamic"
        cfg = RigidObjectCfg(uid=f"{self.uid}/{model.body(body).name}", body_type=kind)  # type: ignore[arg-type]
        cfg.mass = model.body_subtreemass[body] or cfg.mass
        return RigidObject(cfg, self._part, self.world, self._appearance, body)

    def _equalities(self, names: Patterns) -> Index:
        return as_index(self._first["neq"] + np.array(match("equality", names, self.equality_names)), self.device)

    def _servos(self, control_ids: Ids) -> list[int]:
        controls = self._listed(control_ids, self.control_names, "control_ids")
        if others := [self.control_names[i] for i in controls if self.control_types[i] != "position"]:
            raise ValueError(f"only position drives have gains, and {others} are not")
        return controls

    def _listed(self, ids: Ids, names: list[str], what: str) -> list[int]:
        return np.arange(len(names))[host_rows(checked_ids(ids, len(names), self.device, what))].tolist()

    def _write(self, field: str, values: Any, ids: Ids, env_ids: Ids) -> None:
        envs, world, columns = self._envs(env_ids), self.world, self._columns[field]
        kind, size = ("control", len(self.control_names)) if field == "ctrl" else ("joint", len(self.joint_names))
        if ids is not None:
            chosen = checked_ids(ids, size, self.device, f"{kind}_ids")
            width = world.backend.state(field).shape[1]
            columns, size = torch.arange(width, device=self.device)[columns][chosen], count(chosen, size)
        world.write(field, envs, columns, self._rows(f"{kind} values", values, envs, size), moved=field != "ctrl")

    def _of_frames(self, table: Tensor, names: Patterns) -> Tensor:
        if self._frame_cache_model is not self.world.model:  # Sites are renumbered as the scene grows.
            self._frame_cache, self._frame_cache_model = {}, self.world.model
        key = tuple(as_list(names))
        if key not in self._frame_cache:
            self._frame_cache[key] = as_index([self.frame_id(name) for name in key], self.device)
        values = take(table, self._frame_cache[key])
        return values[:, 0] if isinstance(names, str) else values

    def _floats(self, values: np.ndarray) -> Tensor:
        return as_tensor(values, self.device, torch.float32)

    def _limits(self, limited: np.ndarray, ranges: np.ndarray) -> Tensor:
        return self._floats(np.where(limited[:, None], ranges, (-np.inf, np.inf)))


class Robot(Articulation):
    """An articulation that a policy controls."""
