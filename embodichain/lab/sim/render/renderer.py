"""Drawing batches of images on every core."""

import math
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from typing import Any

import mujoco
import numpy as np
import torch
import warp as wp
from torch import Tensor

from embodichain.lab.sim.render.bvh import STACK_SIZE
from embodichain.lab.sim.render.fragments import new_fragments
from embodichain.lab.sim.render.geometry import load_geometry, visible_geoms
from embodichain.lab.sim.render.lanes import LANES, Vectors
from embodichain.lab.sim.render.lights import Light
from embodichain.lab.sim.render.pixels import Images, draw_bands
from embodichain.lab.sim.render.primitives import MISS
from embodichain.lab.sim.render.triangles import Pending
from embodichain.lab.sim.render.view import Placement, View
from embodichain.lab.sim.render.visibility import Hits, Patch
from embodichain.utils.kernels import Launcher, warp_device
from embodichain.utils.memory import large_copy

IMAGE_LAYOUT = {
    "color": ((4,), torch.uint8),
    "depth": ((), torch.float32),
    "mask": ((), torch.int32),
    "normal": ((3,), torch.float32),
    "position": ((3,), torch.float32),
    "disparity": ((), torch.float32),
}
"""Each kind of image, with the shape and the dtype of a pixel."""

_BAND_PIXELS = 2**15  # A band's hits stay in the core's own cache.
_PIXELS_WORTH_A_THREAD = 2**12
_BYTES_WORTH_THREADS = 2**21


@dataclass
class Views:
    """One camera in each of B envs."""

    body_poses: Tensor
    """(B, bodies, 7) in the arena frame."""
    poses: Tensor
    """(B, 7): the camera in the arena frame, in optical axes."""
    intrinsics: Tensor
    """(B, 4): fx, fy, cx, cy."""
    paints: Tensor
    light_changes: Tensor
    """As `Appearance` has these two."""
    near: float
    far: float
    shadows: bool = False
    antialias: bool = False
    other_eyes: Tensor | None = None
    """For disparity, (B, 2, 4): it takes a point (x, y, z, 1) of this camera to (u * depth, depth) in the other eye."""

    def with_tensors(self, change: Callable[[Tensor], Tensor]) -> "Views":
        """A copy in which each tensor has been through `change`."""
        changed: Any = {name: change(x) for name, x in vars(self).items() if isinstance(x, Tensor)}
        return replace(self, **changed)


class Renderer:
    """Draws one model. Its geometry is loaded once, for every env and camera."""

    def __init__(self, model: mujoco.MjModel, mask_ids: np.ndarray, device: torch.device, threads: int) -> None:
        """`mask_ids` has what the mask shows for each of the model's geoms."""
        warp_device(device)
        self._pool = ThreadPoolExecutor(threads, "embodichain-render")
        self.geometry = load_geometry(model, mask_ids, device, self._pool)
        self.device, self.threads, self.is_per_pixel = device, threads, False
        self.geom_bodies = model.geom_bodyid[visible_geoms(model)]
        self._workers = [_Worker(self.geometry, device) for _ in range(threads)]

    def draw(self, views: Views, env_ids: np.ndarray, images: Mapping[str, Tensor]) -> None:
        """Fill the rows `env_ids` of contiguous `images`, each (B, H, W, ...) as in IMAGE_LAYOUT."""
        if not len(env_ids) or not images:
            return
        height, width = next(iter(images.values())).shape[1:3]
        # Bands depend on the size alone, so that a pixel's value does not depend on the batch or the threads.
        rows = math.ceil(height / math.ceil(height * width / _BAND_PIXELS))
        firsts = np.arange(0, height, rows)
        bands: np.ndarray = np.empty((len(env_ids), len(firsts), 3), np.int32)
        bands[..., 0], bands[..., 1], bands[..., 2] = env_ids[:, None], firsts, np.minimum(rows, height - firsts)
        bands = bands.reshape(-1, 3)

        self.check_poses(views.body_poses, views.poses)
        target = Images()
        for name, image in images.items():
            pixels = image.view(torch.int32)[..., 0] if name == "color" else image
            setattr(target, name, wp.from_torch(pixels, Images.vars[name].type.dtype))  # type: ignore[attr-defined]
        prepared = set()

        def take(index: int, own: Tensor) -> None:
            if index not in prepared:
                prepared.add(index)
                self._workers[index].prepare(views, target, rows, width)
            self._workers[index].launch(len(own), bands=own)

        self.share_out(take, torch.from_numpy(bands), len(env_ids) * height * width / _PIXELS_WORTH_A_THREAD)

    def check_poses(self, *poses: Tensor) -> None:
        """Raise if a kernel that was compiled without NaNs would meet one."""
        if not all(np.isfinite(own.numpy()).all() for own in poses):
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
        if not all(image.is_cpu for image in images) or sum(image.nbytes for image in images) < _BYTES_WORTH_THREADS:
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


class _Worker:
    """One thread's launch, and its memory."""

    def __init__(self, geometry: Any, device: torch.device) -> None:
        self._device = warp_device(device)
        view, geoms = View(), len(geometry.shapes)
        view.placements = wp.empty(geoms, dtype=Placement, device=self._device)
        view.colours = wp.empty(geoms, dtype=wp.vec3, device=self._device)
        view.lights = wp.empty(len(geometry.lights), dtype=Light, device=self._device)
        view.stack = wp.empty(STACK_SIZE, dtype=Pending, device=self._device)
        patches = wp.empty(geoms + STACK_SIZE, dtype=Patch, device=self._device)
        shown, quads = wp.empty(geoms + 1, dtype=Patch, device=self._device), new_fragments(self._device)
        self.launch = Launcher(
            draw_bands, device, geometry=geometry, view=view, patches=patches, shown=shown, quads=quads
        )
        self._bands: dict[tuple[int, int], tuple[Any, ...]] = {}
        self._no_eyes = torch.zeros(0, 2, 4, dtype=torch.float32, device=device)

    def prepare(self, views: Views, images: Any, rows: int, width: int) -> None:
        if (rows, width) not in self._bands:
            hits, quads = Hits(), math.ceil(width / LANES)
            hits.triangles = wp.zeros((rows, quads * LANES), dtype=int, device=self._device)
            for name in ("distances", "geoms"):
                setattr(hits, name, memory := wp.zeros((rows, quads * LANES), dtype=float, device=self._device))
                setattr(hits, f"quad_{name}", memory.reshape((rows, quads, LANES)).view(wp.vec4))
            self._bands[rows, width] = (
                hits,
                *(wp.zeros((rows, quads), dtype=Vectors, device=self._device) for _ in range(2)),
            )
        hits, canvas, sums = self._bands[rows, width]
        self.launch.bind(
            hits=hits,
            canvas=canvas,
            sums=sums,
            width=width,
            poses=views.body_poses,
            cameras=views.poses,
            intrinsics=views.intrinsics,
            paints=views.paints,
            light_changes=views.light_changes,
            other_eyes=self._no_eyes if views.other_eyes is None else views.other_eyes,
            clip=wp.vec2(views.near, min(views.far, MISS / 2)),  # Or a miss would count as a hit.
            shadows=views.shadows,
            antialias=views.antialias,
            images=images,
        )
