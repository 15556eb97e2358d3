"""Motors' torque-speed curves, which set their drives' force ranges anew in every substep."""

import numpy as np

from embodichain.lab.sim.scene import Scene


def motor_tables(scene: Scene) -> tuple[np.ndarray, np.ndarray]:
    """A row for each drive that has a curve or a network.

    Returns:
        (M, 2) int32: its place among the actuators, and in `qvel`.
        (M, 4) float32: the arguments of `effort_range`, but for the speed.
    """
    model, places, rows = scene.physics_model, [], []
    for part in scene.parts:
        for name, motor in part.motors.items():
            actuator = model.actuator(f"{part.uid}/{name}")
            places.append((actuator.id, model.jnt_dofadr[actuator.trnid[0]]))
            rows.append((*motor, np.nan))
    return np.array(places, np.int32).reshape(-1, 2), np.array(rows, np.float32).reshape(-1, 4)


def effort_range(limit: float, stall: float, slope: float, wanted: float, speed: float) -> tuple[float, float]:
    """The least and the most that a motor gives at a speed; or twice `wanted` within those, unless that is NaN.

    Numba and Warp both compile it.
    """
    least = min(max(-stall - slope * speed, -limit), limit)
    most = min(max(stall - slope * speed, -limit), limit)
    if wanted == wanted:
        least = min(max(wanted, least), most)
        most = least
    return least, most
