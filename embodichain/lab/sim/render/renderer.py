"""Drawing batches of images on every core."""

import math
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import mujoco
import numpy as np
import torch
from torch import Tensor

from embodichain.lab.sim.render.distortion import PINHOLE
from embodichain.lab.sim.render.geometry import load_geometry, visible_geoms
from embodichain.lab.sim.render.outputs import Images
from embodichain.lab.sim.render.schedules import BandSchedule, BentBandSchedule, PixelSchedule
from embodichain.lab.sim.render.views import Views
from embodichain.utils.kernels import struct_of, warp_device
from embodichain.utils.memory import large_copy
from embodichain.utils.tensors import checks_values, upload

_BAND_PIXELS = 2**15  # A band's hits stay in the core's own cache.
_PIXELS_WORTH_A_THREAD = 2**12
_BYTES_WORTH_THREADS = 2**21


class Renderer:
    """Draws one model. Its geometry is loaded once, for every env and camera."""

    def __init__(self, model: mujoco.MjModel, mask_ids: np.ndarray, device: torch.device, threads: int) -> None:
        """`mask_ids` has what the mask shows for each of the model's geoms."""
        warp_device(device)
        self._pool = ThreadPoolExecutor(threads, "embodichain-render")
        self.geometry = load_geometry(model, mask_ids, device, self._pool)
        self.device, self.threads = device, threads if device.type == "cpu" else 1
        self.is_per_pixel = device.type != "cpu"
        """Whether every ray gets a thread, as on a GPU."""
        self.geom_bodies = model.geom_bodyid[visible_geoms(model)]
        self._schedules: dict[tuple[type, int], Any] = {}

    def draw(self, views: Views, env_ids: np.ndarray, images: Mapping[str, Tensor]) -> None:
        """Fill the rows `env_ids` of contiguous `images`, each (B, H, W, ...) as in IMAGE_LAYOUT."""
        if not len(env_ids) or not images:
            return
        self.check_poses(views.body_poses, views.poses)
        height, width = next(iter(images.values())).shape[1:3]
        target = struct_of(
            Images, **{key: x.view(torch.int32)[..., 0] if key == "color" else x for key, x in images.items()}
        )
        kind: type
        if self.is_per_pixel:
            kind, rows, work = PixelSchedule, height, env_ids
        else:
            kind = BandSchedule if views.lens_model == PINHOLE else BentBandSchedule
            # Bands depend on the size alone, so that a pixel's value does not depend on the batch or the threads.
            rows = math.ceil(height / math.ceil(height * width / _BAND_PIXELS))
            firsts = np.arange(0, height, rows)
            # Envs run fastest, so that a thread can keep a band's bent rays.
            work = np.empty((len(firsts), len(env_ids), 3), np.int32)
            work.T[0], work.T[1], work.T[2] = env_ids[:, None], firsts, np.minimum(rows, height - firsts)
            work = work.reshape(-1, 3)
        for thread in range(self.threads):
            if (kind, thread) not in self._schedules:
                self._schedules[kind, thread] = kind(self.geometry, self.device)
        prepared = set()

        def take(thread: int, own: Tensor) -> None:
            if thread not in prepared:
                prepared.add(thread)
                self._schedules[kind, thread].prepare(views, target, rows, width)
            self._schedules[kind, thread].draw(own)

        self.share_out(take, upload(work, self.device), len(env_ids) * height * width / _PIXELS_WORTH_A_THREAD)

    def check_poses(self, *poses: Tensor) -> None:
        """Raise if a kernel that was compiled without NaNs would meet one."""
        if checks_values() and not all(np.isfinite(own.numpy(force=True)).all() for own in poses):
            raise RuntimeError("cannot draw a pose that is not finite: step or reset the simulation first")

    def share_out(self, take: Callable[[int, Tensor], None], work: Tensor, threads_worth: float) -> None:
        """Have up to `threads_worth` threads each call `take(its number, rows of work)` until none are left."""
        threads = min(self.threads, len(work), math.ceil(threads_worth))
        if threads <= 1:
            return take(0, work)
        turns = iter(work.split(_turn_sizes(len(work), threads)))

        def take_turns(index: int) -> None:
            for rows in turns:
                take(index, rows)

        helpers = [self._pool.submit(take_turns, index) for index in range(1, threads)]
        try:
            take_turns(0)
        finally:
            list(turns)  # After an interruption, leave the helpers nothing more to take.
            wait(helpers)
        for helper in helpers:
            helper.result()

    def copies(self, images: list[Tensor]) -> list[Tensor]:
        """Clones of contiguous images, made on every core: one would take a twentieth of the drawing time."""
        if self.is_per_pixel or sum(image.nbytes for image in images) < _BYTES_WORTH_THREADS:
            return [large_copy(image) for image in images]
        sources = [image.numpy() for image in images]
        targets, shares = [np.empty_like(source) for source in sources], self.threads

        def copy(share: int) -> None:
            for source, target in zip(sources, targets, strict=True):
                part = slice(source.size * share // shares, source.size * (share + 1) // shares)
                target.reshape(-1)[part] = source.reshape(-1)[part]

        helpers = self._pool.map(copy, range(1, shares))
        copy(0)
        list(helpers)
        return [torch.from_numpy(target) for target in targets]

    def close(self) -> None:
        """Stop the threads. Whoever still draws then does so alone."""
        self._pool.shutdown()
        self.threads = 1


def _turn_sizes(count: int, threads: int) -> list[int]:
    """Shares of `count` that shrink as it runs out: few launches, and threads that finish together."""
    sizes = []
    while count:
        sizes.append(math.ceil(count / (2 * threads - 1)))
        count -= sizes[-1]
    return sizes
