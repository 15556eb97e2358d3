"""The helpers that terms use, against MuJoCo's own."""

import mujoco
import numpy as np
import torch
from scenes import close

from embodichain.utils import rotations as r

GENERATOR = torch.Generator().manual_seed(0)
A, B = torch.nn.functional.normalize(torch.randn(2, 200, 4, generator=GENERATOR), dim=2)
B[:2] = torch.stack([A[0], -A[1]])  # The same orientation, under either sign.
POINTS = torch.randn(2, 200, 3, generator=GENERATOR)


def matrices(quats):
    out = np.zeros((len(quats), 9))
    for row, quat in zip(out, quats.double().roll(1, 1).numpy(), strict=True):
        mujoco.mju_quat2Mat(row, quat)
    return torch.tensor(out).view(-1, 3, 3).float()


def test_products_and_inverses_are_those_of_the_matrices():
    close(matrices(r.quat_multiply(A, B)), matrices(A) @ matrices(B), 1e-5)
    close(matrices(r.quat_multiply(A, B[5])), matrices(A) @ matrices(B)[5], 1e-5)
    close(r.rotate_inverse(A, POINTS[0]), (POINTS[0, :, None] @ matrices(A))[:, 0], 1e-5)
    frame, pose = torch.cat([POINTS[0], A], 1), torch.cat([POINTS[1], B], 1)
    close(
        r.pose_to_matrix(r.relative_pose(frame, pose)), r.pose_to_matrix(frame).inverse() @ r.pose_to_matrix(pose), 1e-4
    )


def test_errors_are_the_shortest_turn_in_the_outer_frame():
    local = np.zeros((200, 3))
    for row, goal, quat in zip(local, *(x.double().roll(1, 1).numpy() for x in (A, B)), strict=True):
        mujoco.mju_subQuat(row, goal, quat)
    error = r.pose_error(torch.cat([POINTS[0], A], 1), torch.cat([POINTS[1], B], 1))
    close(error[:, :3], POINTS[0] - POINTS[1])
    close(error[:, 3:], (matrices(B) @ torch.tensor(local).float()[..., None])[..., 0], 1e-4)
    close(r.angle_between(A, B), np.linalg.norm(local, axis=1), 1e-4)


def test_slerp_covers_its_share_of_the_shortest_turn():
    share, whole = torch.linspace(0, 1, 200), r.angle_between(A, B)
    between = r.slerp(A, B, share)
    close(r.angle_between(A, between), share * whole, 1e-4)
    close(r.angle_between(between, B), (1 - share) * whole, 1e-4)
    close(matrices(r.slerp(A, B, 1.0)), matrices(B), 1e-5)


def test_a_yaw_frame_is_level_and_points_where_x_does():
    level = matrices(r.yaw_frame(torch.cat([POINTS[0], A], 1))[:, 3:])
    close(matrices(r.turned_about_z(A, POINTS[0, :, 0])), matrices(r.quat_of_yaw(POINTS[0, :, 0])) @ matrices(A), 1e-5)
    close(level[:, :, 2], [0, 0, 1])
    close(level[:, :2, 0], torch.nn.functional.normalize(matrices(A)[:, :2, 0]), 1e-4)
    close(r.wrap_angle(torch.tensor([0.1, 4, -4, 7])), [0.1, 4 - 2 * np.pi, 2 * np.pi - 4, 7 - 2 * np.pi])
