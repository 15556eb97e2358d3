"""What differs between envs about one part's drives: gains, strengths, encoders, and networks' pasts."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from embodichain.lab.sim.cfg import ActuatorNetworkCfg
from embodichain.lab.sim.scene import Part
from embodichain.lab.sim.scene.drives import actuated_joints, control_types, scalar_joints
from embodichain.utils.tensors import ALL, Index, as_index, put, upload

if TYPE_CHECKING:
    from embodichain.lab.sim.physics.world import World

STIFFNESS, DAMPING, STRENGTH, OFFSET = range(4)


class Drives:
    """Actuators are numbered as in the part.

    Attributes:
        settings: (B, actuators, 4), by the four constants above. `OFFSET` is the encoder's bias times the gear.
        encoder_bias: (B, J), for each hinge and slide joint.
    """

    def __init__(self, world: "World", part: Part) -> None:
        """The part is about to join the scene."""
        self._world, self._part, model = world, part, part.model
        self._first = {size: world.scene.total(size) for size in ("nactuator", "njnt", "nq", "nv", "nu")}
        self._first_motor = sum(len(earlier.motors) for earlier in world.scene.parts)
        self._motors = np.array([model.actuator(name).id for name in part.motors], int)
        self._is_servo = control_types(model) == "position"
        nominal = np.c_[-model.actuator_biasprm[:, 1:3], np.ones(model.nactuator), np.zeros(model.nactuator)]
        self._nominal = upload(nominal, world.device)
        self.settings = self._nominal.repeat(world.num_envs, 1, 1)
        joints = len(scalar_joints(model))
        self.encoder_bias = torch.zeros(world.num_envs, joints, dtype=torch.float32, device=world.device)
        self.networks = [_Network(self, cfg, session, names) for cfg, session, names in part.networks]

    def state_tensors(self) -> dict[str, tuple[Tensor, Any]]:
        """What a snapshot keeps, each with the value that stands in where a snapshot lacks it."""
        own = {"settings": (self.settings, self._nominal), "encoder_bias": (self.encoder_bias, 0)}
        return own | {f"network_{index}": (network.past, 0) for index, network in enumerate(self.networks)}

    def set(self, envs: Index, actuators: np.ndarray, values: dict[int, Tensor]) -> None:
        """Change some of the `settings` (N, actuators), and the engine's parameters with them."""
        world, model, own = self._world, self._part.model, as_index(actuators, self._world.device)
        for setting, value in values.items():
            put(self.settings[..., setting], envs, own, value.double())
        stiffness, damping, strength, offset = self.settings[envs][:, own].unbind(2)
        # A servo's three terms scale together, which keeps the units of a gripper's control.
        terms, is_servo = np.c_[model.actuator_gainprm[:, 0], model.actuator_biasprm[:, :2]], self._is_servo
        terms = upload((terms / np.where(is_servo, -terms[:, 2], 1)[:, None])[actuators], world.device)
        factor = stiffness.where(upload(is_servo[actuators], world.device), 1) * strength
        gain, bias = world.parameter("actuator_gainprm"), world.parameter("actuator_biasprm")
        fields = gain[..., 0], bias[..., 0], bias[..., 1], bias[..., 2]
        results = terms[:, 0] * factor, (terms[:, 1] + terms[:, 2] * offset) * factor, terms[:, 2] * factor
        for field, result in zip(fields, (*results, -damping * strength), strict=True):
            put(field, envs, self._in_scene("nactuator", actuators), result.to(field))
        if STRENGTH in values:
            self._scale_limits(envs, actuators, strength)
        world.changed(envs, moved=False)

    def set_encoder_bias(self, envs: Index, joints: list[int], bias: Tensor) -> None:
        """Set biases (N, joints). A servo on such a joint goes by what its encoder reads."""
        model, device = self._part.model, self._world.device
        put(self.encoder_bias, envs, as_index(joints, device), bias.float())
        servos, columns = np.nonzero(
            self._is_servo[:, None] & (actuated_joints(model)[:, None] == scalar_joints(model)[joints])
        )
        gears = upload(model.actuator_gear[model.actuator_outadr[servos], 0], device)
        self.set(envs, servos, {OFFSET: bias[:, as_index(columns, device)] * gears})

    def reset(self, envs: Index) -> None:
        """Have the networks forget the past of some envs."""
        for network in self.networks:
            network.past[envs] = 0

    def _scale_limits(self, envs: Index, actuators: np.ndarray, strength: Tensor) -> None:
        world, joints = self._world, actuated_joints(self._part.model)[actuators]
        on_joints, (motors, as_motors) = np.flatnonzero(joints >= 0), np.nonzero(self._motors[:, None] == actuators)
        for name, ids, columns in (
            ("actuator_forcerange", self._in_scene("nactuator", actuators), ALL),
            ("jnt_actfrcrange", self._in_scene("njnt", joints[on_joints]), as_index(on_joints, world.device)),
        ):
            put(
                field := world.parameter(name),
                envs,
                ids,
                (world.nominal(name)[ids] * strength[:, columns, None]).to(field),
            )
        if len(motors):
            curves = upload(np.array(list(self._part.motors.values()))[motors], world.device)
            curves = curves * strength[:, as_index(as_motors, world.device), None]
            put(
                world.backend.motors()[..., :3],
                envs,
                as_index(self._first_motor + motors, world.device),
                curves.float(),
            )

    def _in_scene(self, size: str, local: np.ndarray) -> Index:
        return as_index(self._first[size] + local, self._world.device)


class _Network:
    """`past` (B, substeps, drives, 2) has the errors and the velocities of earlier substeps, the latest first."""

    def __init__(self, drives: Drives, cfg: ActuatorNetworkCfg, session: Any, names: list[str]) -> None:
        self._drives, self._cfg, self._session, model = drives, cfg, session, drives._part.model
        actuators, device = np.array([model.actuator(name).id for name in names]), drives._world.device
        joints = actuated_joints(model)[actuators]
        places = {
            "nu": model.actuator_ctrladr[actuators],
            "nq": model.jnt_qposadr[joints],
            "nv": model.jnt_dofadr[joints],
        }
        self._ctrl, self._qpos, self._qvel = (drives._in_scene(size, ids) for size, ids in places.items())
        self._actuators = as_index(actuators, device)
        self._motors = as_index([drives._first_motor + list(drives._part.motors).index(x) for x in names], device)
        controls = places["nu"]
        ranges = np.where(
            model.actuator_ctrllimited[controls, None], model.actuator_ctrlrange[controls], (-np.inf, np.inf)
        )
        self._targets = upload(ranges.T, device)
        self.past = drives.encoder_bias.new_zeros(len(drives.settings), max(cfg.history), len(names), 2)

    def run(self, advances: bool) -> None:
        """Give the motors their efforts for the present state. If it `advances`, that state joins the past."""
        drives, cfg, world = self._drives, self._cfg, self._drives._world
        settings, nominal = drives.settings[:, self._actuators], drives._nominal[self._actuators]
        targets = world.controls_in_force()[:, self._ctrl].double().clamp(*self._targets)
        error = targets - world.backend.state("qpos")[:, self._qpos] - settings[..., OFFSET]
        present = torch.stack([error, world.backend.state("qvel")[:, self._qvel].double()], 2)
        samples = torch.cat([present.float().nan_to_num()[:, None], self.past], 1)
        if advances:
            self.past.copy_(samples[:, :-1])
        gains = (settings[..., :2] / nominal[:, :2]).nan_to_num(1.0, 1.0).float()
        scaled = samples[:, cfg.history] * (gains * gains.new_tensor([cfg.error_scale, cfg.velocity_scale]))[:, None]
        inputs = scaled.permute(0, 2, 3, 1).reshape(-1, 2 * len(cfg.history)).numpy(force=True)
        efforts = self._session.run(None, {self._session.get_inputs()[0].name: inputs})[0]
        efforts = upload(efforts, world.device).view(error.shape) * cfg.effort_scale * settings[..., STRENGTH]
        put(world.backend.motors()[..., 3], ALL, self._motors, efforts.float().nan_to_num())
        world.backend.changed(ALL, moved=False)
