"""One thread's launches for each schedule, with their memory."""

import math
from typing import Any

import torch
import warp as wp
from torch import Tensor

from embodichain.lab.sim.render import tiles
from embodichain.lab.sim.render.bent_rays import BentLens
from embodichain.lab.sim.render.bvh import STACK_SIZE
from embodichain.lab.sim.render.fragments import new_fragments
from embodichain.lab.sim.render.lanes import LANES, Vectors
from embodichain.lab.sim.render.lights import Light
from embodichain.lab.sim.render.outputs import SUBSAMPLES
from embodichain.lab.sim.render.pixels import band_kernel
from embodichain.lab.sim.render.raster import Patch
from embodichain.lab.sim.render.triangles import Pending
from embodichain.lab.sim.render.view import Placement, View
from embodichain.lab.sim.render.views import Views
from embodichain.lab.sim.render.visibility import Hits
from embodichain.utils.kernels import Launcher, Records, struct_of, warp_device

_MOST_THREADS = 2**30


class BandSchedule:
    """The CPU's: each geom casts rays only where it shows."""

    _IS_BENT = False

    def __init__(self, geometry: Any, device: torch.device) -> None:
        self._device = warp_device(device)
        view, geoms = View(), len(geometry.shapes)
        view.placements = wp.empty(geoms, dtype=Placement, device=self._device)
        view.colours = wp.empty(geoms, dtype=wp.vec3, device=self._device)
        view.lights = wp.empty(len(geometry.lights), dtype=Light, device=self._device)
        view.stack = wp.empty(STACK_SIZE, dtype=Pending, device=self._device)
        patches = wp.empty(geoms + STACK_SIZE, dtype=Patch, device=self._device)
        shown, quads = wp.empty(geoms + 1, dtype=Patch, device=self._device), new_fragments(self._device)
        self._launch = Launcher(
            band_kernel(self._IS_BENT),
            device,
            bent_lens=BentLens(),
            geometry=geometry,
            view=view,
            patches=patches,
            shown=shown,
            quads=quads,
        )
        self._bands: dict[tuple[int, int], dict[str, Any]] = {}

    def prepare(self, views: Views, images: Any, rows: int, width: int) -> None:
        """Get ready for bands of up to `rows`."""
        if (rows, width) not in self._bands:
            hits, quads = Hits(), math.ceil(width / LANES)
            hits.triangles = wp.zeros((rows, quads * LANES), dtype=int, device=self._device)
            for name in ("distances", "geoms"):
                setattr(hits, name, memory := wp.zeros((rows, quads * LANES), dtype=float, device=self._device))
                setattr(hits, f"quad_{name}", memory.reshape((rows, quads, LANES)).view(wp.vec4))
            canvases = {
                name: wp.zeros((rows, quads), dtype=Vectors, device=self._device) for name in ("canvas", "sums")
            }
            self._bands[rows, width] = {"hits": hits, "width": width, **canvases}
        self._launch.bind(
            intrinsics=views.intrinsics,
            images=images,
            **self._bands[rows, width],
            **views.placing(),
            **views.drawing(),
        )

    def draw(self, bands: Tensor) -> None:
        """`bands` (N, 3) are each an env, a first row and a number of rows."""
        self._launch(len(bands), bands=bands)


class BentBandSchedule(BandSchedule):
    """The same, behind a distorted lens."""

    _IS_BENT = True

    def prepare(self, views: Views, images: Any, rows: int, width: int) -> None:
        super().prepare(views, images, rows, width)
        samples, quads = SUBSAMPLES + 1 if views.antialias else 1, math.ceil(width / LANES)
        shapes = {"quads": (rows, quads, 3, LANES), "columns": (quads * LANES, 2), "rows": (rows, 2), "made_for": (4,)}
        memory = {name: torch.zeros(samples, *shape, dtype=torch.float32) for name, shape in shapes.items()}
        self._launch.bind(bent_lens=struct_of(BentLens, **memory, **views.distortion()))


class PixelSchedule:
    """A thread for each pixel."""

    def __init__(self, geometry: Any, device: torch.device) -> None:
        self._geometry, self._device = geometry, device
        self._place, self._draw = (
            Launcher(x, device, geometry=geometry) for x in (tiles.place_views, tiles.draw_pixels)
        )
        self._bin = Launcher(tiles.bin_geoms, device)
        self._slots: dict[tuple[int, int], Any] = {}

    def prepare(self, views: Views, images: Any, rows: int, width: int) -> None:
        """Get ready for images of `rows` by `width`."""
        self._tiles = math.ceil(rows / tiles.TILE), math.ceil(width / tiles.TILE)
        lens = struct_of(tiles.Lens, intrinsics=views.intrinsics, size=wp.vec2i(width, rows), **views.distortion())
        self._place.bind(**views.placing())
        self._bin.bind(lens=lens)
        self._draw.bind(lens=lens, cameras=views.poses, images=images, **views.drawing())

    def draw(self, env_ids: Tensor) -> None:
        """Draw whole images."""
        per_env = math.prod(self._tiles)
        for ids in env_ids.split(max(_MOST_THREADS // (per_env * tiles.TILE**2), 1)):
            slots = self._slots_for(len(ids))
            for launch, threads in ((self._place, 1), (self._bin, per_env), (self._draw, per_env * tiles.TILE**2)):
                launch(len(ids) * threads, slots=slots, envs=ids)

    def _slots_for(self, count: int) -> Any:
        if self._tiles not in self._slots or len(self._slots[self._tiles].bins) < count:
            geoms, device = len(self._geometry.shapes), self._device
            self._slots[self._tiles] = struct_of(
                tiles.Slots,
                placements=Records(Placement, (count, geoms), device),
                colours=torch.zeros(count, geoms, 3, dtype=torch.float32, device=device),
                lights=Records(Light, (count, len(self._geometry.lights)), device),
                bins=torch.zeros(count, *self._tiles, math.ceil(geoms / tiles.BITS), dtype=torch.int32, device=device),
            )
        return self._slots[self._tiles]
