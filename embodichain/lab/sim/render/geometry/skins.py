"""Skins: meshes that follow several bodies. Each slot is room in `Meshes` for all the skins of one env."""

from typing import Any

import mujoco
import numpy as np
import torch
import warp as wp
from torch import Tensor

from embodichain.lab.sim.render.arrays import records, with_arrays
from embodichain.lab.sim.render.geometry.bvh import Node
from embodichain.lab.sim.render.geometry.meshes import Meshes, Triangles, write_corners, write_functions
from embodichain.lab.sim.render.lanes import FAST_MATH, LANES, MISS, lane_of
from embodichain.utils.kernels import Launcher
from embodichain.utils.rotations import rotate

wp.set_module_options(FAST_MATH)


@wp.struct
class _Influence:
    """A vertex and its normal in the frame of one of the bodies that it follows."""

    point: wp.vec3
    normal: wp.vec3
    weight: float
    body: int


@wp.struct
class _Rig:
    influences: wp.array[_Influence]
    firsts: wp.array[int]  # Each vertex's first influence, and then the end.
    uvs: wp.array[wp.vec2]
    faces: wp.array[wp.vec3i]  # For each lane of each leaf, with -1 for none.
    nodes: int  # In a slot.


@wp.kernel
def _pose_vertices(
    rig: _Rig,
    poses: wp.array2d[wp.transform],
    earlier_poses: wp.array2d[wp.transform],
    envs: wp.array[wp.int64],
    posed: wp.array2d[wp.mat33],
) -> None:
    """`posed` gets each vertex's position, its normal, and its position in `earlier_poses`."""
    row, vertex = wp.tid() // posed.shape[1], wp.tid() % posed.shape[1]
    point, normal, earlier = wp.vec3(), wp.vec3(), wp.vec3()
    for index in range(rig.firsts[vertex], rig.firsts[vertex + 1]):
        own = rig.influences[index]
        pose = poses[int(envs[row]), own.body]
        point += wp.transform_point(pose, own.point) * own.weight
        normal += wp.transform_vector(pose, own.normal) * own.weight
        if earlier_poses.shape[0] > 0:
            earlier += wp.transform_point(earlier_poses[int(envs[row]), own.body], own.point) * own.weight
    posed[row, vertex] = wp.matrix_from_rows(point, normal, earlier)


@wp.kernel
def _pose_triangles(rig: _Rig, posed: wp.array2d[wp.mat33], has_motion: bool, first_slot: int, meshes: Meshes) -> None:
    face, triangle = rig.faces[wp.tid() % rig.faces.shape[0]], first_slot * rig.faces.shape[0] + wp.tid()
    if face[0] < 0:
        return
    vertices = posed[wp.tid() // rig.faces.shape[0]]
    a, b, c = vertices[face[0]], vertices[face[1]], vertices[face[2]]
    corners = wp.matrix_from_rows(a[0], b[0], c[0])
    write_corners(meshes, triangle, corners, False)
    write_functions(meshes.normals, triangle, 3, corners, wp.matrix_from_rows(a[1], b[1], c[1]))
    uvs = wp.mat33()
    for corner in range(3):
        uvs[corner] = wp.vec3(rig.uvs[face[corner]][0], rig.uvs[face[corner]][1], 0.0)
    write_functions(meshes.uvs, triangle, 2, corners, uvs)
    if has_motion:
        write_functions(meshes.motions, triangle, 3, corners, wp.matrix_from_rows(a[2], b[2], c[2]) - corners)


@wp.func
def box_around(node: Node) -> tuple[wp.vec3, wp.vec3]:
    """The centre and the half size of the box around a node's four."""
    low, high = wp.vec3(MISS), wp.vec3(-MISS)
    for lane in range(LANES):
        low = wp.min(low, lane_of(node.centre, lane) - lane_of(node.half, lane))
        high = wp.max(high, lane_of(node.centre, lane) + lane_of(node.half, lane))
    return (low + high) * 0.5, (high - low) * 0.5


@wp.kernel
def _refit(rig: _Rig, level: wp.array[int], first_slot: int, meshes: Meshes) -> None:
    """Fit the boxes of one level of the hierarchies around what is in them."""
    index = (first_slot + wp.tid() // level.shape[0]) * rig.nodes + level[wp.tid() % level.shape[0]]
    node = meshes.nodes[index]
    for part in range(int(wp.dot(wp.min(node.triangles, wp.vec4(1.0)), wp.vec4(1.0)))):
        centre, half = wp.vec3(), wp.vec3()
        if node.child[part] >= 0:
            centre, half = box_around(meshes.nodes[node.child[part]])
        else:
            leaf, low, high = meshes.leaves[-1 - node.child[part]], wp.vec3(MISS), wp.vec3(-MISS)
            for lane in range(int(node.triangles[part])):
                corner, first, second = (
                    lane_of(leaf.corner, lane),
                    lane_of(leaf.first, lane),
                    lane_of(leaf.second, lane),
                )
                low = wp.min(low, corner + wp.min(wp.vec3(), wp.min(first, second)))
                high = wp.max(high, corner + wp.max(wp.vec3(), wp.max(first, second)))
            centre, half = (low + high) * 0.5, (high - low) * 0.5 + wp.vec3(1e-6 * wp.length(wp.max(-low, high)))
        for axis in range(3):
            node.centre[axis, part] = centre[axis]
            node.half[axis, part] = half[axis]
    meshes.nodes[index] = node


class Skin:
    """One of a model's skins, as it was bound."""

    def __init__(self, model: mujoco.MjModel, skin: int) -> None:
        def rows(name: str, kind: str, index: int = skin) -> np.ndarray:
            first, count = (getattr(model, f"skin_{kind}{suffix}")[index] for suffix in ("adr", "num"))
            return getattr(model, f"skin_{name}")[first : first + count]

        points, self.faces = rows("vert", "vert").astype(float), rows("face", "face")
        corners, normals = points[self.faces], np.zeros_like(points)
        np.add.at(normals, self.faces, np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])[:, None])
        normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-30
        points += model.skin_inflate[skin] * normals
        first_uv = model.skin_texcoordadr[skin]
        self.uvs = model.skin_texcoord[first_uv:][: len(points)] if first_uv >= 0 else np.zeros((len(points), 2))
        self.triangles = Triangles(corners, normals[self.faces], self.uvs[self.faces], np.zeros(len(corners), bool))

        bones = model.skin_boneadr[skin] + np.arange(model.skin_bonenum[skin])
        self.vertices = np.concatenate([rows("bonevertid", "bonevert", bone) for bone in bones])
        weights = np.concatenate([rows("bonevertweight", "bonevert", bone) for bone in bones])
        bones = bones.repeat(model.skin_bonevertnum[bones])
        unbind = torch.tensor(np.roll(model.skin_bonebindquat[bones], -1, 1) * (-1.0, -1, -1, 1))
        self.influences = records(_Influence, [{}]).repeat(len(bones))
        self.influences["weight"], self.influences["body"] = weights, model.skin_bonebodyid[bones]
        offsets = points[self.vertices] - model.skin_bonebindpos[bones]
        for name, vectors in {"point": offsets, "normal": normals[self.vertices]}.items():
            self.influences[name] = rotate(unbind, torch.tensor(vectors)).numpy()
        self.main_body = int(np.bincount(self.influences["body"], weights).argmax())
        """The body that carries most of it."""


class SkinPoser:
    """Poses a model's skins for up to `slots` envs at a time, in the slots from `first_slot` on."""

    def __init__(
        self,
        skins: list[Skin],
        built: list[tuple[np.ndarray, np.ndarray]],
        meshes: Any,
        first_slot: int,
        slots: int,
        device: torch.device,
    ) -> None:
        """`built` has each skin's hierarchy."""
        self.first_slot, self.slots = first_slot, slots
        starts, roots = (np.cumsum([0, *x]) for x in ([len(x.uvs) for x in skins], [len(x) for x, _ in built]))
        vertices = np.concatenate([skin.vertices + start for skin, start in zip(skins, starts, strict=False)])
        faces = [
            np.where(order[..., None] < 0, -1, skin.faces[order] + start)
            for skin, (_, order), start in zip(skins, built, starts, strict=False)
        ]
        rig = with_arrays(
            _Rig,
            device,
            influences=np.concatenate([x.influences for x in skins])[np.argsort(vertices, kind="stable")],
            firsts=np.r_[0, np.bincount(vertices, minlength=starts[-1]).cumsum()].astype(np.int32),
            uvs=np.concatenate([skin.uvs for skin in skins], dtype=np.float32),
            faces=np.concatenate(faces, dtype=np.int32),
            nodes=int(roots[-1]),
        )
        # A child is numbered above its parent, and no root is a child.
        children = np.concatenate(
            [np.where(x["child"] > 0, x["child"] + root, 0) for (x, _), root in zip(built, roots, strict=False)]
        )
        self._levels: list[Tensor] = []
        level = roots[:-1]
        while len(level):
            self._levels.insert(0, torch.tensor(level, dtype=torch.int32, device=device))
            level = children[level][children[level] > 0]
        posed = torch.zeros(slots, starts[-1], 3, 3, dtype=torch.float32, device=device)
        self._counts = int(starts[-1]), len(rig.faces)
        self._vertices = Launcher(_pose_vertices, device, rig=rig, posed=posed)
        self._triangles = Launcher(_pose_triangles, device, rig=rig, posed=posed, first_slot=first_slot, meshes=meshes)
        self._refit = Launcher(_refit, device, rig=rig, first_slot=first_slot, meshes=meshes)

    def pose(self, env_ids: Tensor, poses: Tensor, earlier_poses: Tensor | None) -> None:
        """Fill a slot for each env from the poses (B, bodies, 7) of the bodies, now and a control step ago."""
        earlier = poses[:0] if earlier_poses is None else earlier_poses
        self._vertices(len(env_ids) * self._counts[0], poses=poses, earlier_poses=earlier, envs=env_ids)
        self._triangles(len(env_ids) * self._counts[1], has_motion=earlier_poses is not None)
        for level in self._levels:
            self._refit(len(env_ids) * len(level), level=level)
