"""The viewer's 3D scene: one env's bodies, contact forces and sensed points."""

from itertools import zip_longest
from typing import Any

import numpy as np
import trimesh

from embodichain.lab.gym.motion import MotionCommand
from embodichain.lab.sim import SimulationManager
from embodichain.lab.sim.sensors import ContactSensor, PointCloud
from embodichain.lab.sim.sensors.ranges import RangeSensor
from embodichain.viz.ghost import OPACITY, TINT
from embodichain.viz.scene_meshes import Look, SceneMeshes

_METRES_PER_WEIGHT = 0.8  # The length of the arrow of a force that would carry all that moves.
_ARROW = {"shaft_radius": 0.006, "head_radius": 0.016, "head_length": 0.035}
_POINT_COLOURS = ((230, 40, 160), (0, 150, 255), (40, 180, 70))


class SceneView:
    """Nodes are named by numbers, never by a user's names."""

    def __init__(self, scene: Any, sim: SimulationManager, motion: MotionCommand | None = None) -> None:
        """The pose of a `motion` is shown as a ghost."""
        self._scene, self._sim, self._source, model = scene, sim, SceneMeshes(sim), sim.mj_model
        self._root = scene.add_frame("/arena", show_axes=False)
        bodies = dict.fromkeys(piece.body for piece in self._source.pieces)
        self._bodies = {body: scene.add_frame(f"/arena/{body}", show_axes=False) for body in bodies}
        self._motion, self._ghosts = motion, {}
        for link, body in enumerate(motion.env.robot.body_ids.values() if motion else ()):
            if pieces := [self._source.mesh(x, Look()) for x in self._source.pieces if x.body == body]:
                shape: Any = trimesh.util.concatenate([trimesh.Trimesh(x.vertices, x.faces) for x in pieces])
                self._ghosts[link] = scene.add_mesh_simple(
                    f"/arena/ghost_{link}", shape.vertices, shape.faces, color=TINT, opacity=OPACITY, cast_shadow=False
                )
        self._meshes: dict[int, tuple[Look, Any]] = {}
        self._metres_per_newton = _METRES_PER_WEIGHT / max(9.81 * model.body_mass[model.body_weldid > 0].sum(), 1e-3)
        self._touches = [sensor for sensor in sim.sensors.values() if isinstance(sensor, ContactSensor)]
        self._arrows: list[Any] = []
        self._clouds = {
            sensor: scene.add_point_cloud(
                f"/arena/points_{index}",
                np.zeros((0, 3)),
                _POINT_COLOURS[index % 3],
                point_size=0.006 if isinstance(sensor, PointCloud) else 0.02,
                point_shape="circle",
                precision="float32",
            )
            for index, sensor in enumerate(x for x in sim.sensors.values() if isinstance(x, RangeSensor | PointCloud))
        }

    def show(self, env: int, centre: np.ndarray) -> None:
        """Draw an env, with the point `centre` (3,) of its arena at the page's origin."""
        poses = self._sim.world.frames()[0][env].numpy(force=True).astype(float)
        self._root.position = -centre
        for body, frame in self._bodies.items():
            frame.position, frame.wxyz = poses[body, :3], np.roll(poses[body, 3:], 1)
        if self._motion:
            goals = self._motion.frames.poses[self._motion.shown_frame(env)].numpy(force=True).astype(float)
            for link, ghost in self._ghosts.items():
                ghost.position, ghost.wxyz = goals[link, :3], np.roll(goals[link, 3:], 1)
        self._show_meshes(env)
        self._show_forces(env)
        for sensor, cloud in self._clouds.items():
            data = sensor.get_data(copy=False)[env]
            cloud.points = data["position"][data["is_valid"]].numpy(force=True)

    def _show_meshes(self, env: int) -> None:
        forms = dict(enumerate(self._sim.world.shapes.looks[env].tolist()))
        for index, (piece, look) in enumerate(zip(self._source.pieces, self._source.looks(env), strict=True)):
            variant, scale = forms.get(piece.body, (0, 1.0))
            is_shown = piece.shape.get("variant", -1) in (-1, variant)
            if is_shown and (index not in self._meshes or self._meshes[index][0] != look):
                mesh = self._source.mesh(piece, look)
                self._meshes[index] = look, self._scene.add_mesh_trimesh(f"/arena/{piece.body}/{index}", mesh)
            if index in self._meshes:
                self._meshes[index][1].visible, self._meshes[index][1].scale = is_shown, scale

    def _show_forces(self, env: int) -> None:
        """Each arrow is a node with a pose, as the bodies are. The page applies poses at once, and the rest later."""
        forces = [pair for sensor in self._touches for pair in self._forces(sensor, env)]
        for index, (pair, arrow) in enumerate(zip_longest(forces, list(self._arrows))):
            if arrow is None:
                arrow = self._scene.add_arrows(f"/arena/force_{index}", np.zeros((1, 2, 3)), (220, 30, 30), **_ARROW)
                self._arrows.append(arrow)
            arrow.visible = pair is not None
            if pair is not None:
                turn = trimesh.geometry.align_vectors((0, 0, 1), pair[1])
                arrow.position, arrow.wxyz = pair[0], trimesh.transformations.quaternion_from_matrix(turn)
                length = max(np.linalg.norm(pair[1]) * self._metres_per_newton, _ARROW["head_length"])
                arrow.points = np.array([[(0, 0, 0), (0, 0, length)]], np.float32)

    def _forces(self, sensor: ContactSensor, env: int) -> np.ndarray:
        """(N, 2, 3): the place and the force of each contact that presses on what the sensor watches."""
        data = sensor.get_data(copy=False)[env]
        rows = {key: values[data["is_valid"]].numpy(force=True) for key, values in data.items()}
        force = (rows["normal"] * rows["impulse"][:, None] + rows["friction"]) / self._sim.physics_dt
        force[~np.isin(rows["user_ids"][:, 1], sensor.item_user_ids.numpy(force=True))] *= -1
        return np.stack([rows["position"], force], 1).astype(float)[force.any(1)]
