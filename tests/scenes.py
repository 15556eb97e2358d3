"""Small scenes that several test files share."""

import os
import sys
from pathlib import Path

import mujoco
import numpy as np
import torch

from embodichain import configs
from embodichain.lab.sim.cfg import JointDrivePropertiesCfg, RigidObjectCfg, RobotCfg
from embodichain.lab.sim.sensors import ArticulationContactFilterCfg, CameraCfg, ContactSensorCfg
from embodichain.lab.sim.shapes import CubeCfg, SphereCfg

G = 9.81
DT = 0.005
VELOCITY_TASK = "EmbodiChain/QuadrupedVelocity-v0"
RELEASED_RUN = Path(__file__).parent / "learn/version_1"
QUADRUPED = configs.FOLDER / "robots" / "quadruped.xml"
TORCHRUN = [
    "-m",
    "torch.distributed.run",
    "--nproc-per-node=2",
    "--rdzv-backend=c10d",
    "--rdzv-endpoint=127.0.0.1:0",
    "--local-addr=127.0.0.1",
]
TESTS_ON_PATH = (
    os.environ
    | {"PYTHONPATH": str(Path(__file__).parent)}
    | ({"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {})
)
"""The environment for a process that imports these modules, and talks to its peers over loopback."""

ARM = """
<body name="base" pos="0 0 1"><geom size="0.05"/>
  <body name="upper"><joint name="shoulder" axis="0 1 0" range="-2 2"/>
    <geom type="capsule" size="0.02" fromto="0 0 0 0.3 0 0" mass="1"/>
    <body name="lower" pos="0.3 0 0"><joint name="elbow" axis="0 0 1"/><joint name="twist" axis="0 1 0"/>
      <geom type="capsule" size="0.02" fromto="0 0 0 0.3 0 0" mass="0.5"/>
      <site name="tip" pos="0.3 0 0.02" euler="0.3 0 0.2"/>
    </body>
  </body>
</body>"""


def add_box(sim, uid="box", edge=0.2, **options):
    options.setdefault("init_pos", (0, 0, edge / 2))
    return sim.add_rigid_object(RigidObjectCfg(uid=uid, shape=CubeCfg(size=(edge,) * 3), **options))


def add_ball(sim, uid="ball", radius=0.05, **options):
    options.setdefault("init_pos", (0, 0, radius))
    return sim.add_rigid_object(RigidObjectCfg(uid=uid, shape=SphereCfg(radius=radius), **options))


def add_dog(sim, uid="dog", **options):
    drives = JointDrivePropertiesCfg(stiffness=40, damping=0.8)
    return sim.add_robot(RobotCfg(uid=uid, fpath=QUADRUPED, joint_drive_props=drives, **options))


def add_touch(sim, *uids, robot=None, uid="touch", **options):
    links = [ArticulationContactFilterCfg(robot)] if robot else []
    return sim.add_sensor(ContactSensorCfg(uid=uid, rigid_uid_list=list(uids), articulation_cfg_list=links, **options))


def track(touch, uid, name=None, **options):
    return touch.create_history(name or uid, touch.get_actor_ids(uid), **options)


def run(sim, intervals):
    for _ in range(intervals):
        sim.update(step=4)


def plain_data(model):
    data = mujoco.MjData(model)
    mujoco.mj_resetDataKeyframe(model, data, 0)
    return data


def xyzw(quat):
    return np.roll(quat, -1)


def on_host(values):
    if isinstance(values, list | tuple):
        return [on_host(own) for own in values]
    return values.numpy(force=True) if isinstance(values, torch.Tensor) else values


def close(actual, expected, tolerance=1e-5):
    actual = np.asarray(on_host(actual), dtype=float)
    np.testing.assert_allclose(
        actual, np.broadcast_to(np.asarray(on_host(expected)), actual.shape), atol=tolerance, rtol=0
    )


def add_wall(sim, distance, **options):
    """A wall whose near face is at z = distance."""
    shape = CubeCfg(size=(40, 40, 0.1))
    return sim.add_rigid_object(RigidObjectCfg(uid="wall", shape=shape, init_pos=(0, 0, distance + 0.05), **options))


def add_camera(sim, **fields):
    return sim.add_sensor(CameraCfg.from_dict({"width": 64, "height": 48} | fields))


def centre_of(pixels):
    """The mean (u, v) of the true pixels of an image."""
    return np.argwhere(on_host(pixels)).mean(0)[::-1] + 0.5


def unprojected(depth, matrices, poses):
    """Arena-frame points (B, H, W, 3) from depth, camera matrices and 4x4 poses in OpenGL axes."""
    depth, matrices, poses = on_host([depth, matrices, poses])
    rows, columns = np.indices(depth.shape[1:]) + 0.5
    rays = np.einsum("bij,jhw->bhwi", np.linalg.inv(matrices), np.stack([columns, rows, np.ones_like(rows)]))
    points = rays * [1, -1, -1] * depth[..., None]
    return np.einsum("bij,bhwj->bhwi", poses[:, :3, :3], points) + poses[:, None, None, :3, 3]
