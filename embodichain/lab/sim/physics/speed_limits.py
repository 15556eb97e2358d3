"""Holding drives to their joints' speed limits, by cutting their controls for one substep at a time."""

import numpy as np

from embodichain.lab.sim.scene import Scene

# Each substep may close this share of the gap to the limit. Joints pull on each other, so all of it would shake.
_APPROACH = 0.25


def speed_limit_tables(scene: Scene) -> tuple[np.ndarray, np.ndarray]:
    """A row for each limited drive.

    Returns:
        (D, 5) int32: its place among the actuators, and in `ctrl`, `actuator_force`, `qpos` and `qvel`.
        (D, 2) float32: its limit, and the force per unit of speed that it may accelerate with.
    """
    model, places, limits = scene.physics_model, [], []
    for part in scene.parts:
        for name, speed in part.max_velocity.items():
            actuator, joint = model.actuator(f"{part.uid}/{name}").id, model.joint(f"{part.uid}/{name}")
            own = model.actuator_ctrladr[actuator], model.actuator_outadr[actuator]
            places.append((actuator, *own, joint.qposadr[0], joint.dofadr[0]))
            limits.append((speed, _APPROACH / joint.invweight0[0] / scene.dt))
    return np.array(places, np.int32).reshape(-1, 5), np.array(limits, np.float32).reshape(-1, 2)


def control_change(
    push: float, gain: float, damping: float, speed: float, load: float, limit: float, rate: float
) -> float:
    """What to add to the control of a drive whose force is `push - damping * speed`. Numba and Warp both compile it.

    `load` is the force that it took in the last substep to keep the joint's speed, so that a limit costs no
    strength. Well under the limit, a drive is only ever weakened.
    """
    most = load + damping * limit + rate * (limit - speed)
    least = load - damping * limit - rate * (limit + speed)
    if speed < 0.8 * limit:
        most = max(most, 0.0)
    if speed > -0.8 * limit:
        least = min(least, 0.0)
    if gain == 0.0:
        return 0.0
    return (min(max(push, least), most) - push) / gain
