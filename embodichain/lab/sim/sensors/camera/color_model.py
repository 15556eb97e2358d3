"""Exposure, white balance and blur."""

import math

import torch
import warp as wp
from torch import Tensor

from embodichain.lab.sim.sensors.camera.cfg import ColorModelCfg
from embodichain.utils.kernels import Launcher
from embodichain.utils.rng import EnvRandom

wp.set_module_options({"enable_backward": False})

_GAMMA = 2.2  # A pixel's value is about this root of the light.
_SALT = 0x636F6C6F72


@wp.kernel
def _filter(
    first_thread: int,
    source: wp.array3d[wp.vec4ub],
    weights: wp.array2d[float],
    gains: wp.array[wp.vec4],
    is_vertical: bool,
    target: wp.array3d[wp.vec4ub],
) -> None:
    """A thread per row of (N, H, W). `weights` (N, taps) are centred, and the image's edges are repeated."""
    height, width, reach = source.shape[1], source.shape[2], weights.shape[1] // 2
    n, row = (first_thread + wp.tid()) // height, (first_thread + wp.tid()) % height
    for column in range(width):
        total, tap = wp.vec4(), wp.int32(-reach)
        while tap <= reach:
            down, across = wp.where(is_vertical, tap, 0), wp.where(is_vertical, 0, tap)
            pixel = source[n, wp.clamp(row + down, 0, height - 1), wp.clamp(column + across, 0, width - 1)]
            total += wp.vec4(pixel) * weights[n, tap + reach]
            tap += 1
        target[n, row, column] = wp.vec4ub(wp.min(wp.cw_mul(total, gains[n]) + wp.vec4(0.5), wp.vec4(255.0)))


class ColorModel:
    """An env's values depend on its seed and its episode alone, and a stereo camera's eyes share them."""

    def __init__(self, cfg: ColorModelCfg, num_envs: int, device: torch.device) -> None:
        self._low, self._high = zip(cfg.exposure, cfg.white_balance, cfg.blur, strict=True)
        reach = math.ceil(3 * cfg.blur[1])
        self._taps = torch.arange(-reach, reach + 1, dtype=torch.float32, device=device)
        self._rng, self._filter = EnvRandom(num_envs, device), Launcher(_filter, device, divides_from=256)

    def apply(self, images: list[Tensor], episodes: Tensor, env_ids: Tensor) -> None:
        """Change images (N, H, W, 4) uint8 in place. `episodes` (B,) has each env's random state for its episode."""
        self._rng.states.copy_(episodes ^ _SALT)
        exposure, warmth, blur = self._rng.uniform(self._low, self._high, env_ids=env_ids).unbind(1)
        stops = torch.stack([exposure + warmth, exposure, exposure - warmth, torch.zeros_like(blur)], 1)
        gains, weights = 2 ** (stops / _GAMMA), (-0.5 * (self._taps / blur.clamp(min=1e-3)[:, None]) ** 2).softmax(1)
        for image in images:
            rows, blurred = image.shape[0] * image.shape[1], image
            if len(self._taps) > 1:
                blurred, ones = torch.empty_like(image), torch.ones_like(gains)
                self._filter(rows, source=image, weights=weights, gains=ones, is_vertical=False, target=blurred)
            self._filter(rows, source=blurred, weights=weights, gains=gains, is_vertical=True, target=image)
