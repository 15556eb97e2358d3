"""Which links or geoms a contact history tracks, and where those feet are."""

from typing import TYPE_CHECKING, Any

import mujoco
import numpy as np
import torch
from mujoco import mjtGeom
from torch import Tensor

from embodichain.utils.rotations import rotate
from embodichain.utils.tensors import as_index, upload

if TYPE_CHECKING:
    from embodichain.lab.gym.task_env import TaskEnv

_SOLE = 0.01  # Metres above a foot's lowest geom, within which another is part of its sole too.


def foot_names(env: "TaskEnv", history: str = "feet") -> list[str]:
    """The names of a history's links or geoms."""
    return [getattr(foot, "geom_name", None) or foot.link_name or foot.uid for foot in _actors(env, history)]


class Feet:
    """A point on each of a history's K feet: the middle of the collision geoms that are lowest in the starting pose.

    Attributes:
        start_places: (K, 3), in the root's frame.
        body_ids: Each foot's link, in the model.
    """

    def __init__(self, env: "TaskEnv", history: str) -> None:
        self._env, model, bodies, offsets, drops = env, env.sim.physics_model, [], [], []
        mujoco.mj_resetDataKeyframe(model, data := mujoco.MjData(model), 0)
        mujoco.mj_kinematics(model, data)
        points, self._geoms = [], []
        for foot, name in zip(_actors(env, history), foot_names(env, history), strict=True):
            asset = env.asset(foot.uid)
            bodies.append(body := asset.body_ids[foot.link_name or asset.root_name])
            geoms = np.flatnonzero((model.geom_bodyid == body) & (model.geom_contype | model.geom_conaffinity != 0))
            geoms = np.array([model.geom(f"{foot.uid}/{foot.geom_name}").id]) if foot.geom_name else geoms
            if not len(geoms):
                raise ValueError(f"the foot {name!r} has no collision geom")
            self._geoms.append(geoms)
            lowest = np.array([_lowest(model, data, geom) for geom in geoms])
            points.append(data.geom_xpos[geoms[lowest < lowest.min() + _SOLE]].mean(0))
            offsets.append((points[-1] - data.xpos[body]) @ data.xmat[body].reshape(3, 3))
            drops.append(points[-1][2] - lowest.min())
        root = data.body(model.body_rootid[bodies[0]])
        self.start_places = (np.array(points) - root.xpos) @ root.xmat.reshape(3, 3)
        self.body_ids, self._bodies = bodies, as_index(bodies, env.device)
        self._offsets, self._drops = (upload(np.array(x), env.device, torch.float32) for x in (offsets, drops))
        self._terrain = env.terrain if env.cfg.terrain else None

    def soles_in(self, model: mujoco.MjModel, data: mujoco.MjData) -> tuple[np.ndarray, np.ndarray]:
        """In a plain state of `sim.physics_model`: each foot's lowest Z (K,), and the middle (K, 3) of its geoms."""
        heights = [min(_lowest(model, data, geom) for geom in geoms) for geoms in self._geoms]
        return np.array(heights), np.array([data.geom_xpos[geoms].mean(0) for geoms in self._geoms])

    def heights_and_velocities(self) -> tuple[Tensor, Tensor]:
        """The soles' heights (B, K) over the terrain under them, or over Z = 0, and arena velocities (B, K, 3)."""
        poses, twists = (x[:, self._bodies] for x in self._env.sim.world.frames())
        arms = rotate(poses[..., 3:], self._offsets.expand(len(poses), -1, -1))
        points = poses[..., :3] + arms
        ground = self._terrain.get_heights(points, below=True) if self._terrain else 0
        return points[..., 2] - self._drops - ground, twists[..., :3] + torch.linalg.cross(twists[..., 3:], arms)


def _actors(env: "TaskEnv", history: str) -> list[Any]:
    ids = env.histories[history].actor_ids[0]
    return [env.sim.get_sensor(env.cfg.histories[history].sensor).get_actor_info(actor) for actor in ids]


def _lowest(model: mujoco.MjModel, data: mujoco.MjData, geom: Any) -> float:
    """The Z of a geom's lowest point."""
    up, kind, (centre, half) = (
        data.geom_xmat[geom, 6:],
        mjtGeom(model.geom_type[geom]),
        model.geom_aabb[geom].reshape(2, 3),
    )
    if kind == mjtGeom.mjGEOM_MESH:
        mesh = model.geom_dataid[geom]
        return (
            data.geom_xpos[geom, 2]
            + (model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]] @ up).min()
        )
    radius = model.geom_size[geom, 0] * (kind in (mjtGeom.mjGEOM_SPHERE, mjtGeom.mjGEOM_CAPSULE))
    return data.geom_xpos[geom, 2] + up @ centre - abs(up) @ (half - radius) - radius
