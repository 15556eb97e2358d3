"""Events that randomize the world. Each draws uniformly, per env, and starts from the nominal value every time.

`asset` is a uid, or None for the robot. `links` are regular expressions, or None for all of the asset's own,
which leaves out its file's furniture and loose objects.
"""

import math
from typing import Any

import torch
from torch import Tensor

from embodichain.lab.gym.task_env import TaskEnv
from embodichain.lab.sim import Articulation
from embodichain.lab.sim.scene import GROUND
from embodichain.lab.sim.sensors import Camera
from embodichain.utils.field_types import Fraction, NonNegative, NonNegativeRange, Period
from embodichain.utils.names import Names, match
from embodichain.utils.rotations import composed, quat_of_rotation_vector
from embodichain.utils.tensors import Index


def _bodies(env: TaskEnv, asset: str | None, links: Names | None) -> tuple[Index, int]:
    own = env.asset(asset)
    return own.body_index(own.own_link_names if links is None else links)


class RandomizeMass:
    """Multiply each link's mass, and its inertia with it, by a factor within `scale`."""

    def __init__(self, env: TaskEnv, asset: str | None = None, links: Names | None = None) -> None:
        self._bodies = _bodies(env, asset, links)[0]
        self._nominal = env.sim.world.nominal("body_mass")[self._bodies]

    def __call__(self, env: TaskEnv, env_ids: Tensor, scale: Period = (0.8, 1.2)) -> None:
        factors = env.rng.uniform(*scale, len(self._nominal), env_ids)
        env.sim.world.set_mass(self._bodies, env_ids, self._nominal * factors)


class RandomizeCenterOfMass:
    """Move each link's centre of mass by up to `shift` metres along each of its axes."""

    def __init__(self, env: TaskEnv, asset: str | None = None, links: Names | None = None) -> None:
        self._bodies, self._count = _bodies(env, asset, links)
        env.sim.world.allow_mass_shifts()

    def __call__(self, env: TaskEnv, env_ids: Tensor, shift: NonNegative = 0.02) -> None:
        shifts = env.rng.uniform(-shift, shift, 3 * self._count, env_ids)
        env.sim.world.shift_mass(self._bodies, env_ids, shifts.view(-1, self._count, 3))


class RandomizeFriction:
    """Give the links one sliding friction within `friction`, which overrules that of what they touch."""

    def __init__(self, env: TaskEnv, asset: str | None = None, links: Names | None = None) -> None:
        self._bodies, self._count = _bodies(env, asset, links)

    def __call__(self, env: TaskEnv, env_ids: Tensor, friction: NonNegativeRange = (0.4, 1.2)) -> None:
        drawn = env.rng.uniform(*friction, 1, env_ids)
        env.sim.world.set_friction(self._bodies, env_ids, drawn.expand(-1, self._count))


class RandomizeGains:
    """Multiply each position drive's stiffness and damping by factors within these ranges."""

    def __init__(self, env: TaskEnv, asset: str | None = None, controls: Names | None = None) -> None:
        if not isinstance(own := env.asset(asset), Articulation) or "position" not in own.control_types:
            raise ValueError(f"{own.uid!r} has no position drives")
        servos = [index for index, kind in enumerate(own.control_types) if kind == "position"]
        self._asset = own
        self._ids = servos if controls is None else match("control", controls, own.control_names)
        self._nominal = own.default_gains(self._ids)

    def __call__(
        self, env: TaskEnv, env_ids: Tensor, stiffness: Period = (0.9, 1.1), damping: NonNegativeRange = (0.9, 1.1)
    ) -> None:
        factors = [env.rng.uniform(*own, len(self._ids), env_ids) for own in (stiffness, damping)]
        self._asset.set_gains(self._nominal[0] * factors[0], self._nominal[1] * factors[1], self._ids, env_ids)


class RandomizeMotorStrength:
    """Multiply each drive's effort, and its limits, by a factor within `scale`."""

    def __init__(self, env: TaskEnv, asset: str | None = None, controls: Names = ".*") -> None:
        self._asset = env.articulation(asset)
        self._ids = match("control", controls, self._asset.control_names)

    def __call__(self, env: TaskEnv, env_ids: Tensor, scale: NonNegativeRange = (0.9, 1.1)) -> None:
        self._asset.set_motor_strength(env.rng.uniform(*scale, len(self._ids), env_ids), self._ids, env_ids)


class RandomizeEncoderBias:
    """Let each joint's encoder read up to `bias` radians or metres too much or too little."""

    def __init__(self, env: TaskEnv, asset: str | None = None, joints: Names = ".*") -> None:
        self._asset = env.articulation(asset)
        self._ids = self._asset.find_joints(joints)

    def __call__(self, env: TaskEnv, env_ids: Tensor, bias: NonNegative = 0.015) -> None:
        self._asset.set_encoder_bias(env.rng.uniform(-bias, bias, len(self._ids), env_ids), self._ids, env_ids)


class RandomizeJointProperties:
    """Multiply each joint's own damping, friction and armature by factors within the ranges that are given."""

    def __init__(self, env: TaskEnv, asset: str | None = None, joints: Names = ".*") -> None:
        self._asset = env.articulation(asset)
        self._ids = self._asset.find_joints(joints)
        self._nominal = {name: values[0, self._ids] for name, values in self._asset.get_joint_properties().items()}
        self._lacking = {name for name, values in self._nominal.items() if not values.any()}

    def __call__(
        self,
        env: TaskEnv,
        env_ids: Tensor,
        passive_damping: NonNegativeRange | None = None,
        friction: NonNegativeRange | None = None,
        armature: NonNegativeRange | None = None,
    ) -> None:
        drawn: dict[str, Any] = {}
        for name, scale in zip(self._nominal, (passive_damping, friction, armature), strict=True):
            if scale and name in self._lacking:
                raise ValueError(f"these joints have no {name} to multiply: give them one in joint_drive_props")
            if scale:
                drawn[name] = self._nominal[name] * env.rng.uniform(*scale, len(self._ids), env_ids)
        self._asset.set_joint_properties(**drawn, joint_ids=self._ids, env_ids=env_ids)


class RandomizeActionDelay:
    """Let every action arrive late, by a time within `seconds` that is rounded to whole substeps."""

    def __init__(self, env: TaskEnv, seconds: NonNegativeRange = (0.0, 0.02)) -> None:
        self._delay = env.action_manager.add_delay()
        self._delay.reserve(seconds[1])

    def __call__(self, env: TaskEnv, env_ids: Tensor, seconds: NonNegativeRange = (0.0, 0.02)) -> None:
        self._delay.reserve(seconds[1])
        self._delay.set(env.rng.uniform(*seconds, env_ids=env_ids), env_ids)


class RandomizeColor:
    """Lay a random colour over each link's own, with the share `strength`. `asset` may be "default_plane"."""

    def __init__(self, env: TaskEnv, asset: str | None = None, links: Names | None = None) -> None:
        self._bodies: Index
        self._bodies, self._count = (slice(0, 1), 1) if asset == GROUND else _bodies(env, asset, links)

    def __call__(self, env: TaskEnv, env_ids: Tensor, strength: Fraction = 1.0) -> None:
        rgb = env.rng.uniform(size=3 * self._count, env_ids=env_ids).view(-1, self._count, 3)
        env.sim.appearance.paint(self._bodies, env_ids, rgb, strength)


class RandomizeLights:
    """For each light: a factor on its `intensity`, and on each channel one within `tint` of 1.

    Along each axis it also moves by up to `shift` metres, and leans by up to about `tilt` degrees.
    """

    def __init__(self, env: TaskEnv, lights: Names = ".*") -> None:
        names = env.sim.appearance.light_names
        self._names = [names[index] for index in match("light", lights, names)]

    def __call__(
        self,
        env: TaskEnv,
        env_ids: Tensor,
        intensity: NonNegativeRange = (0.5, 1.5),
        tint: Fraction = 0.1,
        shift: NonNegative = 0.0,
        tilt: NonNegative = 20.0,
    ) -> None:
        lean = math.tan(math.radians(min(tilt, 89)))
        low = (intensity[0], *[1 - tint] * 3, *[-shift] * 3, *[-lean] * 3)
        high = (intensity[1], *[1 + tint] * 3, *[shift] * 3, *[lean] * 3)
        for name in self._names:
            gains, tints, shifts, leans = env.rng.uniform(low, high, env_ids=env_ids).split((1, 3, 3, 3), 1)
            env.sim.appearance.vary_lights(name, gains * tints, shifts, leans, env_ids)


class RandomizeCamera:
    """Move a camera by up to `shift` metres along, and `turn` degrees about, each of its own axes.

    Its focal lengths get one factor within `focal_scale`, and its centre moves by up to `center_shift` pixels.
    """

    def __init__(self, env: TaskEnv, sensor: str) -> None:
        if not isinstance(camera := env.sim.get_sensor(sensor), Camera):
            raise ValueError(f"{sensor!r} is not a camera")
        self._camera, self._pose, self._lenses = camera, camera.default_pose, camera.default_intrinsics

    def __call__(
        self,
        env: TaskEnv,
        env_ids: Tensor,
        shift: NonNegative = 0.01,
        turn: NonNegative = 2.0,
        focal_scale: Period = (0.95, 1.05),
        center_shift: NonNegative = 0.0,
    ) -> None:
        spread = (*[shift] * 3, *[math.radians(turn)] * 3, center_shift, center_shift)
        low, high = (*(-x for x in spread), focal_scale[0]), (*spread, focal_scale[1])
        shifts, turns, centers, zooms = env.rng.uniform(low, high, env_ids=env_ids).split((3, 3, 2, 1), 1)
        change = torch.cat([shifts, quat_of_rotation_vector(turns)], 1)
        self._camera.set_local_pose(composed(self._pose, change), env_ids)
        lenses = [torch.cat([lens[:2] * zooms, lens[2:] + centers], 1) for lens in self._lenses]
        self._camera.set_intrinsics(*lenses, env_ids=env_ids)  # type: ignore[misc]
