"""An open-loop trot for the built-in quadruped."""

import math

import torch
from torch import Tensor

PERIOD = 0.44
"""Seconds per stride."""

_SEGMENT = 0.21
_HEIGHT = 0.29
_SETBACK = 0.045  # The legs' mass puts the centre of mass behind the middle of the hips.
_LIFT = 0.09
_STRIDE = 0.12
_ACTION_SCALE = 0.5
_PHASES = (0.0, 0.5, 0.5, 0.0)  # Diagonal legs move together.


def trot_action(time: float, default_qpos: Tensor) -> Tensor:
    """The action (12,) at `time` seconds after a reset. The trot builds up over its first half second."""
    effort = min(time / 0.5, 1.0)
    angle = 2 * math.pi * (time / PERIOD + default_qpos.new_tensor(_PHASES))
    forward = -_SETBACK - effort * _STRIDE / 2 * angle.cos()
    down = _HEIGHT - effort * _LIFT * angle.sin().clamp(min=0)
    # The two equal segments and the line from hip to foot make an isosceles triangle.
    bend = torch.acos(torch.hypot(forward, down) / (2 * _SEGMENT))
    targets = torch.stack([torch.zeros_like(bend), bend - torch.atan2(forward, down), -2 * bend], 1)
    return (targets.flatten() - default_qpos) / _ACTION_SCALE
