"""The viewer's 3D scene: one env's bodies, contact forces and range points."""

from typing import Any

import numpy as np
from torch import Tensor

from embodichain.lab.sim import SimulationManager
from embodichain.lab.sim.scene import GROUND
from embodichain.lab.sim.sensors import ContactSensor
from embodichain.lab.sim.sensors.ranges import RangeSensor
from embodichain.viz.scene_meshes import body_meshes

_METRES_PER_WEIGHT = 0.8  # The length of the arrow of a force that would carry all that moves.
_POINT_COLOURS = ((230, 40, 160), (0, 150, 255), (40, 180, 70))


class SceneView:
    """Nodes are named by numbers, never by a user's names."""

    def __init__(self, scene: Any, sim: SimulationManager) -> None:
        self._sim, model = sim, sim.mj_model
        self._root = scene.add_frame("/arena", show_axes=False)
        self._bodies: dict[int, Any] = {}
        self._meshes: list[tuple[int, int, Any]] = []
        for index, (body, variant, mesh) in enumerate(body_meshes(model, sim.world.scene.geom_variants())):
            if body not in self._bodies:
                self._bodies[body] = scene.add_frame(f"/arena/{body}", show_axes=False)
            self._meshes.append((body, variant, scene.add_mesh_trimesh(f"/arena/{body}/{index}", mesh)))
        if sim.cfg.ground:
            scene.add_grid("/arena/ground", 200, 200, position=model.geom(GROUND).pos, fade_distance=30)
        self._metres_per_newton = _METRES_PER_WEIGHT / max(9.81 * model.body_mass[model.body_weldid > 0].sum(), 1e-3)
        self._touches = [sensor for sensor in sim.sensors.values() if isinstance(sensor, ContactSensor)]
        sizes = {"shaft_radius": 0.006, "head_radius": 0.016, "head_length": 0.035}
        self._arrows = scene.add_arrows("/arena/forces", np.zeros((0, 2, 3)), (220, 30, 30), **sizes)
        self._clouds = {
            sensor: scene.add_point_cloud(
                f"/arena/points_{index}",
                np.zeros((0, 3)),
                _POINT_COLOURS[index % 3],
                point_size=0.02,
                point_shape="circle",
                precision="float32",
            )
            for index, sensor in enumerate(x for x in sim.sensors.values() if isinstance(x, RangeSensor))
        }

    def show(self, env: int, centre: Tensor | None) -> None:
        """Draw an env, shifted so that the point `centre` (3,) stays above the page's origin."""
        poses = self._sim.world.backend.frames()[0][env].numpy(force=True).astype(float)
        self._root.position = (0.0, 0.0, 0.0) if centre is None else (*(-centre[:2]).tolist(), 0.0)
        for body, frame in self._bodies.items():
            frame.position, frame.wxyz = poses[body, :3], np.roll(poses[body, 3:], 1)
        looks = self._sim.world.shapes.looks[env].tolist()
        for body, variant, mesh in self._meshes:
            if body < len(looks):
                mesh.visible, mesh.scale = variant in (-1, looks[body][0]), looks[body][1]
        self._arrows.points = np.concatenate(
            [np.zeros((0, 2, 3), np.float32), *(self._forces(x, env) for x in self._touches)]
        )
        for sensor, cloud in self._clouds.items():
            data = sensor.get_data(copy=False)[env]
            cloud.points = data["position"][data["is_valid"]].numpy(force=True)

    def _forces(self, sensor: ContactSensor, env: int) -> np.ndarray:
        """Arrows (N, 2, 3) of the forces on what the sensor watches."""
        data = sensor.get_data(copy=False)[env]
        rows = {key: values[data["is_valid"]].numpy(force=True) for key, values in data.items()}
        force = (rows["normal"] * rows["impulse"][:, None] + rows["friction"]) / self._sim.physics_dt
        force[~np.isin(rows["user_ids"][:, 1], sensor.item_user_ids.numpy(force=True))] *= -1
        return np.stack([rows["position"], rows["position"] + force * self._metres_per_newton], 1).astype(np.float32)
