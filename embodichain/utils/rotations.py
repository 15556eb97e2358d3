"""Batched rotations. Quaternions are (x, y, z, w) and poses (x, y, z, qx, qy, qz, qw)."""

import torch
from torch import Tensor


def rotate(quat: Tensor, vector: Tensor) -> Tensor:
    """Vectors (..., 3) turned by unit quaternions (..., 4)."""
    axis = quat[..., :3]
    return vector + 2 * torch.linalg.cross(axis, torch.linalg.cross(axis, vector) + quat[..., 3:] * vector)


def composed(outer: Tensor, inner: Tensor) -> Tensor:
    """The poses (..., 7) of frames that are at `inner` within frames at `outer`."""
    a, b, s, t = outer[..., 3:6], inner[..., 3:6], outer[..., 6:], inner[..., 6:]
    position = outer[..., :3] + rotate(outer[..., 3:], inner[..., :3])
    return torch.cat([position, s * b + t * a + torch.linalg.cross(a, b), s * t - (a * b).sum(-1, keepdim=True)], -1)


def quat_of_rotation_vector(vector: Tensor) -> Tensor:
    """Axes times radians (..., 3) as unit quaternions (..., 4)."""
    half = vector.norm(dim=-1, keepdim=True) / 2
    return torch.cat([vector / 2 * torch.sinc(half / torch.pi), half.cos()], -1)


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
    if not (torch.allclose(rotation @ rotation.mT, identity, atol=1e-2) and (rotation.det() > 0).all()):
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
