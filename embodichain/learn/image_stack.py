"""A camera's latest images as a network takes them, written in one pass and on every core."""

import torch
import warp as wp
from torch import Tensor

from embodichain.lab.sim import SimulationManager
from embodichain.lab.sim.physics.kernel_threads import KernelThreads
from embodichain.utils.kernels import Launcher, spread_over
from embodichain.utils.memory import check_fits, large_empty

wp.set_module_options({"enable_backward": False})

_NOT_NEGATIVE = 0x7FFFFFFF  # A mask that spares Warp its test for a negative index, so that loops vectorize.
_ROWS_WORTH_DIVIDING = 2**12


def _is_colour(images: Tensor) -> bool:
    return images.dtype == torch.uint8 and images.shape[-1] == 4


def as_channels(images: Tensor) -> Tensor:
    """A camera's (..., H, W, C) as float32 (..., C, H, W). Colour loses its alpha, and runs from -1 to 1."""
    if not _is_colour(images):
        return images.movedim(-1, -3).float()
    return images[..., :3].movedim(-1, -3).contiguous().float().mul_(2 / 255).sub_(1)


@wp.kernel
def _put_colour(
    first_thread: int, rows: wp.array2d[wp.int32], height: int, frames: int, stack: wp.array2d[float]
) -> None:
    """`as_channels`, into the last frame. A thread for each row of an image."""
    env, line = (first_thread + wp.tid()) // height, (first_thread + wp.tid()) % height
    pixels, first = rows[env * height + line], 3 * ((env + 1) * frames - 1) * height + line
    red, green, blue = stack[first], stack[first + height], stack[first + 2 * height]
    for column in range(pixels.shape[0]):
        at = column & _NOT_NEGATIVE
        pixel = pixels[at]
        red[at] = float(pixel & 255) * (2.0 / 255.0) - 1.0
        green[at] = float((pixel >> 8) & 255) * (2.0 / 255.0) - 1.0
        blue[at] = float((pixel >> 16) & 255) * (2.0 / 255.0) - 1.0


@wp.kernel
def _put_earlier(
    first_thread: int,
    before: wp.array2d[float],
    is_new: wp.array[wp.bool],
    frame_rows: int,
    frames: int,
    stack: wp.array2d[float],
) -> None:
    """Fill all frames but the last. A thread for each row of a frame."""
    env, line = (first_thread + wp.tid()) // frame_rows, (first_thread + wp.tid()) % frame_rows
    first = env * frames * frame_rows + line
    for frame in range(frames - 1):
        row = first + frame * frame_rows
        source, target = stack[first + (frames - 1) * frame_rows], stack[row]
        if not is_new[env]:
            source = before[row + frame_rows]
        for column in range(target.shape[0]):
            target[column & _NOT_NEGATIVE] = source[column & _NOT_NEGATIVE]


class ImageStack:
    """Called with a camera's (B, H, W, C) or (B, H, W), it gives a new (B, frames x C, H, W), oldest first.

    The next call reads its earlier frames from that result, so leave it as it is.
    """

    def __init__(self, sim: SimulationManager, frames: int) -> None:
        if frames < 1:
            raise ValueError(f"frames must be at least 1, got {frames}")
        self._frames, self._threads = frames, KernelThreads(sim.world.threads)
        self._put_colour, self._put_earlier = (
            Launcher(kernel, sim.device, divides_from=_ROWS_WORTH_DIVIDING, frames=frames)
            for kernel in (_put_colour, _put_earlier)
        )
        self._before: Tensor | None = None

    def __call__(self, images: Tensor, is_new: Tensor | None) -> Tensor:
        """Where `is_new` (B,) is true, or everywhere without it, the present image stands in for earlier ones."""
        (size, height, width), frames = images.shape[:3], self._frames
        images = images.reshape(size, height, width, -1)
        channels = 3 if (is_colour := _is_colour(images)) else images.shape[3]
        shape = size * frames * channels * height, width
        if self._before is None:
            check_fits(2 * 4 * shape[0] * width, f"a stack of {frames:,} frames in {size:,} envs", images.device)
        stack = large_empty(shape, torch.float32, images.device)
        if is_new is None or self._before is None or frames == 1:
            is_new, self._before = images.new_ones(size, dtype=torch.bool), stack
        if is_new.shape != (size,) or self._before.shape != shape:
            raise ValueError(
                f"the images {tuple(images.shape)} and is_new {tuple(is_new.shape)} do not go on from the "
                "last call's: leave out is_new to start anew"
            )
        with spread_over(self._threads):
            if is_colour:
                rows = images.contiguous().view(torch.int32).view(-1, width)
                self._put_colour(len(rows), rows=rows, height=height, stack=stack)
            else:
                stack.view(size, frames, channels, height, width)[:, -1] = as_channels(images)
            if frames > 1:
                is_new, per_env = is_new.bool().contiguous(), channels * height
                self._put_earlier(size * per_env, before=self._before, is_new=is_new, frame_rows=per_env, stack=stack)
        self._before = stack
        return stack.view(size, -1, height, width)
