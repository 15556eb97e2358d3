"""`as_channels` for a batch of colour images, in one pass and on every core."""

import torch
import warp as wp
from torch import Tensor

from embodichain.lab.sim import SimulationManager
from embodichain.lab.sim.render.lanes import FAST_MATH, NOT_NEGATIVE
from embodichain.utils.kernels import Launcher
from embodichain.utils.memory import large_zeros

wp.set_module_options(FAST_MATH)

_PIXELS_WORTH_A_THREAD = 2**17


@wp.kernel
def _convert(rows: wp.array2d[wp.int32], height: int, envs: wp.array[wp.int64], planes: wp.array2d[float]) -> None:
    """A thread for each row of an image."""
    env, line = int(envs[wp.tid() // height]), wp.tid() % height
    pixels, first = rows[env * height + line], 3 * env * height + line
    red, green, blue = planes[first], planes[first + height], planes[first + 2 * height]
    for column in range(pixels.shape[0]):
        at = column & NOT_NEGATIVE
        pixel = pixels[at]
        red[at] = float(pixel & 255) * (2.0 / 255.0) - 1.0
        green[at] = float((pixel >> 8) & 255) * (2.0 / 255.0) - 1.0
        blue[at] = float((pixel >> 16) & 255) * (2.0 / 255.0) - 1.0


class ColourPlanes:
    """Called with (B, H, W, 4) uint8, it gives a new float32 (B, 3, H, W)."""

    def __init__(self, sim: SimulationManager) -> None:
        self._sim, self._launches = sim, [Launcher(_convert, sim.device) for _ in range(sim.renderer.threads)]

    def __call__(self, images: Tensor) -> Tensor:
        size, height, width, _ = images.shape
        rows = images.contiguous().view(torch.int32).view(-1, width)
        planes = large_zeros((size * 3 * height, width), torch.float32, images.device)

        def take(worker: int, envs: Tensor) -> None:
            self._launches[worker](len(envs) * height, rows=rows, height=height, envs=envs, planes=planes)

        everyone = torch.arange(size, device=images.device)
        self._sim.renderer.share_out(take, everyone, rows.numel() / _PIXELS_WORTH_A_THREAD)
        return planes.view(size, 3, height, width)
