"""Writes the built-in quadruped's clip: it sways, bows, trots a curve and steps sideways, by inverse kinematics."""

import mujoco
import numpy as np
from embodichain.configs import FOLDER
from scipy.spatial.transform import Rotation

FPS, SECONDS = 40, 9
STRIDE, SWING, LIFT = 0.5, 0.22, 0.07  # Seconds, seconds and metres.
TROT_FROM, STRIDES = 3.75, 9
STANCE = np.array([(0.18, 0.13), (0.18, -0.13), (-0.2, 0.13), (-0.2, -0.13)])
FEET = [f"{end}_{side}_foot" for end in ("front", "rear") for side in ("left", "right")]
FOOT_RADIUS = 0.022


def ramp(time: float, start: float, end: float) -> float:
    """Smoothly from 0 to 1."""
    return (1 - np.cos(np.pi * np.clip((time - start) / (end - start), 0, 1))) / 2


def path(time: float) -> tuple[np.ndarray, Rotation]:
    """Where the robot stands and faces."""
    yaw = 1.2 * ramp(time, 4, 6.5)
    place = 0.8 * np.array([np.sin(yaw), 1 - np.cos(yaw), 0])
    facing = Rotation.from_euler("z", yaw)
    return place + facing.apply([0, -0.35 * ramp(time, 6.3, 8.1), 0]), facing


def trunk(time: float) -> np.ndarray:
    """Its pose, with an xyzw quaternion."""
    sway, bow = ramp(time, 0, 0.4) - ramp(time, 2, 2.4), ramp(time, 2.2, 2.8) - ramp(time, 3, 3.6)
    beat, (place, facing) = 2 * np.pi * time, path(time)
    lean = Rotation.from_euler("xyz", [0.3 * sway * np.sin(beat), 0.3 * bow, 0.2 * sway * np.cos(beat)])
    shift = [0, 0.03 * sway * np.sin(beat), 0.3 - 0.03 * sway - 0.05 * bow + 0.02 * sway * np.cos(2 * beat)]
    return np.r_[place + facing.apply(shift), (facing * lean).as_quat()]


def foot(time: float, index: int) -> np.ndarray:
    """Diagonal feet swing together, each to the place under its hip in the middle of its next stance."""
    first = TROT_FROM + STRIDE / 2 * (index in (1, 2))
    lift_off = first + STRIDE * np.clip((time - first) // STRIDE, 0, STRIDES - 1)
    ends = [path(lift_off + (SWING + side * STRIDE) / 2) for side in (-1, 1)]
    start, end = (place + facing.apply([*STANCE[index], FOOT_RADIUS]) for place, facing in ends)
    share = ramp(time, lift_off, lift_off + SWING)
    return start + share * (end - start) + (0, 0, 4 * LIFT * share * (1 - share))


def main() -> None:
    model = mujoco.MjModel.from_xml_path(str(FOLDER / "robots/quadruped.xml"))
    data, jacobian, rows = mujoco.MjData(model), np.zeros((3, model.nv)), []
    data.qpos[7:] = [0, 0.8, -1.6] * 4
    for time in np.arange(FPS * SECONDS + 1) / FPS:
        data.qpos[:7] = (pose := trunk(time))[[0, 1, 2, 6, 3, 4, 5]]
        for _ in range(10):
            mujoco.mj_fwdPosition(model, data)
            for index, name in enumerate(FEET):
                mujoco.mj_jacBody(model, data, jacobian, None, model.body(name).id)
                data.qpos[7:] += np.linalg.pinv(jacobian[:, 6:]) @ (foot(time, index) - data.body(name).xpos)
        rows.append(np.r_[time, pose, data.qpos[7:]])
    header = ["time", "x", "y", "z", "qx", "qy", "qz", "qw", *(model.joint(i).name for i in range(1, model.njnt))]
    np.savetxt(FOLDER / "motions/quadruped_dance.csv", rows, "%.4f", ",", header=",".join(header), comments="")


if __name__ == "__main__":
    main()
