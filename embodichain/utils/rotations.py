"""Batched rotations. Quaternions are (x, y, z, w) and poses (x, y, z, qx, qy, qz, qw)."""

import functools

import torch
from torch import Tensor


def rotate(quat: Tensor, vector: Tensor) -> Tensor:
    """Vectors (..., 3) turned by unit quaternions (..., 4)."""
    axis, vector = torch.broadcast_tensors(quat[..., :3], vector)
    return vector + 2 * torch.linalg.cross(axis, torch.linalg.cross(axis, vector) + quat[..., 3:] * vector)


def rotate_inverse(quat: Tensor, vector: Tensor) -> Tensor:
    """Vectors (..., 3) in the axes of frames whose orientations are the unit quaternions (..., 4)."""
    return rotate(quat_inverse(quat), vector)


def quat_inverse(quat: Tensor) -> Tensor:
    """The opposite turns (..., 4) of unit quaternions."""
    return torch.cat([-quat[..., :3], quat[..., 3:]], -1)


def quat_multiply(outer: Tensor, inner: Tensor) -> Tensor:
    """The turns (..., 4) by `inner` and then by `outer`, both about fixed axes."""
    columns, signs = _product_table(inner.device)
    return (outer[..., None, :] * inner[..., columns] * signs).sum(-1)


@functools.cache
def _product_table(device: torch.device) -> tuple[Tensor, Tensor]:
    """Entry (i, j) has the component of `inner`, and its sign, that component j of `outer` meets in component i."""
    columns = [[3, 2, 1, 0], [2, 3, 0, 1], [1, 0, 3, 2], [0, 1, 2, 3]]
    signs = [[1, 1, -1, 1], [-1, 1, 1, 1], [1, -1, 1, 1], [-1, -1, -1, 1]]
    with torch.inference_mode(False):
        return torch.tensor(columns, device=device), torch.tensor(signs, dtype=torch.float32, device=device)


def composed(outer: Tensor, inner: Tensor) -> Tensor:
    """The poses (..., 7) of frames that are at `inner` within frames at `outer`."""
    position = outer[..., :3] + rotate(outer[..., 3:], inner[..., :3])
    return torch.cat([position, quat_multiply(outer[..., 3:], inner[..., 3:])], -1)


def relative_pose(frame: Tensor, pose: Tensor) -> Tensor:
    """Poses (..., 7) as seen from frames (..., 7). It undoes `composed`."""
    back = quat_inverse(frame[..., 3:])
    return torch.cat([rotate(back, pose[..., :3] - frame[..., :3]), quat_multiply(back, pose[..., 3:])], -1)


def quat_of_rotation_vector(vector: Tensor) -> Tensor:
    """Axes times radians (..., 3) as unit quaternions (..., 4)."""
    half = vector.norm(dim=-1, keepdim=True) / 2
    return torch.cat([vector / 2 * torch.sinc(half / torch.pi), half.cos()], -1)


def rotation_vector_of_quat(quat: Tensor) -> Tensor:
    """Unit quaternions (..., 4) as axes times radians (..., 3), the shorter way round."""
    axis, cosine = quat[..., :3], quat[..., 3:]
    half = axis.norm(dim=-1, keepdim=True).atan2(cosine.abs())
    return axis * (2 / torch.sinc(half / torch.pi)).copysign(cosine)


def rotation_error(goal: Tensor, quat: Tensor) -> Tensor:
    """The rotation vectors (..., 3), in the outer frame's axes, that turn orientations `quat` into `goal` (..., 4)."""
    return rotation_vector_of_quat(quat_multiply(goal, quat_inverse(quat)))


def angle_between(first: Tensor, second: Tensor) -> Tensor:
    """The radians (...), from 0 to pi, between orientations (..., 4)."""
    return rotation_error(first, second).norm(dim=-1)


def pose_error(goal: Tensor, pose: Tensor) -> Tensor:
    """The shifts and then the rotation vectors (..., 6), in the outer frame's axes, from `pose` to `goal` (..., 7)."""
    return torch.cat([goal[..., :3] - pose[..., :3], rotation_error(goal[..., 3:], pose[..., 3:])], -1)


def slerp(start: Tensor, end: Tensor, share: Tensor | float) -> Tensor:
    """The orientations (..., 4) that lie a `share` (...) of the shortest turn from `start` to `end`."""
    turn = rotation_error(end, start) * (share[..., None] if isinstance(share, Tensor) else share)
    return quat_multiply(quat_of_rotation_vector(turn), start)


def wrap_angle(radians: Tensor) -> Tensor:
    """The same angles, from -pi to pi."""
    return (radians + torch.pi) % (2 * torch.pi) - torch.pi


def yaw_of(quat: Tensor) -> Tensor:
    """The headings (...) of orientations (..., 4): the radians about Z from the outer frame's X to their own."""
    x, y, z, w = quat.unbind(-1)
    return torch.atan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z))


def quat_of_yaw(radians: Tensor) -> Tensor:
    """Turns (...) about Z as unit quaternions (..., 4)."""
    half, zero = radians / 2, torch.zeros_like(radians)
    return torch.stack([zero, zero, half.sin(), half.cos()], -1)


def turned_about_z(quat: Tensor, radians: Tensor) -> Tensor:
    """Orientations (..., 4), turned by angles (...) about the outer frame's Z."""
    (x, y, z, w), half = quat.unbind(-1), radians.unsqueeze(-1) * 0.5
    return half.cos() * quat + half.sin() * torch.stack([-y, x, w, -z], -1)


def yaw_frame(pose: Tensor) -> Tensor:
    """Level poses (..., 7) with the positions and the headings of `pose`."""
    return torch.cat([pose[..., :3], quat_of_yaw(yaw_of(pose[..., 3:]))], -1)


def quat_to_matrix(quat: Tensor) -> Tensor:
    """Unit quaternions (..., 4) as rotation matrices (..., 3, 3)."""
    axes = torch.eye(3, dtype=quat.dtype, device=quat.device).expand(*quat.shape[:-1], 3, 3)
    return rotate(quat[..., None, :], axes).mT


def matrix_to_quat(matrix: Tensor) -> Tensor:
    """Rotation matrices (..., 3, 3) as unit quaternions (..., 4)."""
    xx, xy, xz, yx, yy, yz, zx, zy, zz = matrix.flatten(-2).unbind(-1)
    # Each row is the quaternion times one of its own components; the longest is the most accurate.
    rows = [
        (1 + xx - yy - zz, xy + yx, xz + zx, zy - yz),
        (xy + yx, 1 - xx + yy - zz, yz + zy, xz - zx),
        (xz + zx, yz + zy, 1 - xx - yy + zz, yx - xy),
        (zy - yz, xz - zx, yx - xy, 1 + xx + yy + zz),
    ]
    candidates = torch.stack([torch.stack(row, -1) for row in rows], -2)
    best = candidates.diagonal(dim1=-2, dim2=-1).argmax(-1)
    quat = candidates.take_along_dim(best[..., None, None], -2).squeeze(-2)
    return quat / quat.norm(dim=-1, keepdim=True)


def pose_to_matrix(pose: Tensor) -> Tensor:
    """Poses (..., 7) as transforms (..., 4, 4)."""
    matrix = pose.new_zeros(*pose.shape[:-1], 4, 4)
    matrix[..., :3, :3] = quat_to_matrix(pose[..., 3:])
    matrix[..., :3, 3] = pose[..., :3]
    matrix[..., 3, 3] = 1
    return matrix


def as_pose_vectors(pose: Tensor) -> Tensor:
    """A caller's poses (..., 7) or transforms (..., 4, 4) as poses (..., 7)."""
    if pose.shape[-1:] == (7,):
        return pose
    if pose.shape[-2:] != (4, 4):
        raise ValueError(f"a pose must have shape (N, 7) or (N, 4, 4), got {tuple(pose.shape)}")
    rotation = pose[..., :3, :3]
    identity = torch.eye(3, dtype=pose.dtype, device=pose.device)
    products = (rotation[..., None, :] * rotation[..., None, :, :]).sum(-1)  # Autocast would change a matmul's dtype.
    if not (torch.allclose(products, identity, atol=1e-2) and (rotation.det() > 0).all()):
        raise ValueError("a pose's upper left 3x3 must be a rotation")
    if pose[..., 3, :3].any():
        raise ValueError("a pose's last row must be (0, 0, 0, 1); is it transposed?")
    return torch.cat([pose[..., :3, 3], matrix_to_quat(rotation)], -1)


def swap_camera_axes(pose: Tensor) -> Tensor:
    """Poses (..., 7) in OpenGL axes as in optical axes, or the other way: half a turn about their own X."""
    x, y, z, w = pose[..., 3:].unbind(-1)
    return torch.cat([pose[..., :3], torch.stack([w, z, -y, -x], -1)], -1)


def look_at_pose(eye: Tensor, target: Tensor, up: Tensor) -> Tensor:
    """The poses (..., 7), in OpenGL axes, of cameras at `eye` that look at `target`; each is (..., 3)."""
    back = eye - target
    back, up = back / back.norm(dim=-1, keepdim=True), up / up.norm(dim=-1, keepdim=True)
    if not (back.isfinite().all() and up.isfinite().all()):
        raise ValueError("eye and target must be finite and differ, and up must not be zero")
    right = torch.linalg.cross(up, back)
    for spare_up in ((0, 1, 0), (0, 0, 1)):  # For a view along `up`.
        spare = torch.linalg.cross(back.new_tensor(spare_up).expand_as(back), back)
        right = right.where(right.norm(dim=-1, keepdim=True) > 1e-6, spare)
    right = right / right.norm(dim=-1, keepdim=True)
    return torch.cat([eye, matrix_to_quat(torch.stack([right, torch.linalg.cross(back, right), back], -1))], -1)
