"""The kernel that draws images on the CPU. A launch takes bands of images in turn, in memory of its own."""

import math
from typing import Any

import numpy as np
import torch
import warp as wp
from torch import Tensor

from embodichain.lab.sim.render.arrays import with_room
from embodichain.lab.sim.render.cpu.bands import Band, RayCache, band_of, ray_of
from embodichain.lab.sim.render.cpu.painting import (
    BATCH,
    Canvas,
    Lookups,
    list_quads,
    list_quads_of,
    paint_geom,
    paint_sky,
)
from embodichain.lab.sim.render.cpu.raster import Spans
from embodichain.lab.sim.render.cpu.streams import Hits, new_stream
from embodichain.lab.sim.render.cpu.visibility import Search, clear_hits, find_hits
from embodichain.lab.sim.render.geometry.bvh import STACK_SIZE
from embodichain.lab.sim.render.lanes import FAST_MATH, LANES, stage, unchecked
from embodichain.lab.sim.render.model import RenderModel
from embodichain.lab.sim.render.placement import View, normalized_pose, place_scene, refuses
from embodichain.lab.sim.render.shading.outputs import (
    OPAQUE,
    SUBSAMPLES,
    sample_count,
    sample_offset,
    wants_surface,
    write_surface,
)
from embodichain.lab.sim.render.views import Job, Views
from embodichain.utils.kernels import Launcher, struct_of

wp.set_module_options(FAST_MATH)

_BAND_PIXELS = 2**16  # A band's rays and hits stay in the core's own cache.


@stage
def _write_geometry(
    model: wp.ref[RenderModel], job: wp.ref[Job], view: wp.ref[View], band: Band, env: int, to_arena: wp.mat33
) -> None:
    distances, geoms, mask_ids = unchecked(band.hits.distances), unchecked(band.hits.geoms), unchecked(model.mask_ids)
    width = wp.int32(job.width)  # A copy, which the stores below cannot change as far as the compiler knows.
    for row in range(band.rows):
        at, first = band.first_row + row, row * band.quads * LANES
        if job.depth.shape[0] > 0:
            depths, column = unchecked(job.depth[env, at]), wp.int32(0)
            while column < width:
                depths[column] = distances[first + column] * wp.min(geoms[first + column] + 1.0, 1.0)
                column += 1
        if job.mask.shape[0] > 0:
            masks, column = unchecked(job.mask[env, at]), wp.int32(0)
            while column < width:
                masks[column] = mask_ids[int(geoms[first + column]) + 1]
                column += 1
        for pixel in range(first, first + wp.where(wants_surface(job), job.width, 0)):
            geom, face = int(geoms[pixel]), wp.cast(band.hits.faces[pixel], wp.int32)
            point = ray_of(band, pixel) * distances[pixel]
            write_surface(model, job, view, to_arena, geom, face, point, env, at, pixel - first)


@stage
def _write_colours(
    job: wp.ref[Job], band: Band, env: int, sample: int, canvas: wp.ref[Canvas], sums: wp.array[wp.uint64]
) -> None:
    """`sums` has the samples so far, with 16 bits for each channel."""
    colours, totals, samples = unchecked(canvas.colours), unchecked(sums), sample_count(job)
    pixel, width = wp.int32(0), wp.int32(job.width)
    while pixel < wp.where(samples > 1, band.rows * band.quads * LANES, 0):
        total = wp.uint64(colours[pixel] & 0xFF00FF) | wp.uint64(colours[pixel] & 0xFF00) << wp.uint64(24)
        total += wp.where(sample > 0, totals[pixel], wp.uint64(0))
        totals[pixel] = total
        if sample == SUBSAMPLES:
            red, blue, green = int(total) & 0xFFFF, int(total) >> 16, int(total >> wp.uint64(32))
            share = wp.static(SUBSAMPLES + 1)
            colours[pixel] = (red + 2) // share | (green + 2) // share << 8 | (blue + 2) // share << 16
        pixel += 1
    for row in range(wp.where(sample == samples - 1, band.rows, 0)):
        line, first, column = unchecked(job.color[env, band.first_row + row]), row * band.quads * LANES, wp.int32(0)
        while column < width:
            line[column] = colours[first + column] | OPAQUE
            column += 1


@wp.kernel
def _draw_bands(
    model: RenderModel,
    job: Job,
    view: View,
    cache: RayCache,
    hits: Hits,
    search: Search,
    canvas: Canvas,
    sums: wp.array[wp.uint64],
    skin_slot: int,
    bands: wp.array[wp.vec3i],
) -> None:
    """A band is (env, first row, rows)."""
    env, has_colour = bands[wp.tid()][0], job.color.shape[0] > 0
    if refuses(job.body_poses, job.poses, env, job.refused):
        return
    to_arena = wp.quat_to_matrix(wp.transform_get_rotation(normalized_pose(job.poses[env])))
    place_scene(model, job, env, skin_slot, view)
    opaque = wp.where(has_colour, model.opaque_count, model.shapes.shape[0])
    for sample in range(sample_count(job)):
        band = band_of(job, cache, hits, bands[wp.tid()], sample, sample_offset(sample))
        clear_hits(band)
        find_hits(model.meshes, view.placements, band, 0, opaque, search)
        if has_colour:
            list_quads(band, canvas, opaque)
            paint_sky(model, job, band, env, to_arena, canvas)
            for geom in range(opaque):
                if canvas.heads[geom + 1] >= 0:
                    paint_geom(model, job, view, band, env, geom, canvas)
            for rank in range(model.shapes.shape[0] - opaque):
                geom = view.translucent[rank]
                if find_hits(model.meshes, view.placements, band, geom, geom + 1, search) > 0:
                    list_quads_of(band, canvas, search.geoms[0])
                    paint_geom(model, job, view, band, env, geom, canvas)
            _write_colours(job, band, env, sample, canvas, sums)
        if sample == 0:
            _write_geometry(model, job, view, band, env, to_arena)


class BandSchedule:
    """One thread's launches, with their memory."""

    def __init__(self, model: Any, skin_slot: int, device: torch.device) -> None:
        self._device, self._geoms = device, len(model.shapes) + 1
        view = with_room(View, device, self._geoms, lights=len(model.lights), stack=STACK_SIZE)
        self._launch = Launcher(_draw_bands, device, model=model, view=view, skin_slot=skin_slot)
        self._memory: dict[tuple[Any, ...], dict[str, Any]] = {}
        self._bound_key: object = None

    @staticmethod
    def work_for(env_ids: np.ndarray, height: int, width: int) -> np.ndarray:
        """The bands (N, 3) of some envs' images. Envs run fastest, so that a thread can keep a band's rays."""
        firsts = np.arange(0, height, rows := _band_rows(height, width))
        work = np.empty((len(firsts), len(env_ids), 3), np.int32)
        work.T[0], work.T[1], work.T[2] = env_ids[:, None], firsts, np.minimum(rows, height - firsts)
        return work.reshape(-1, 3)

    def prepare(self, views: Views, job: Any) -> None:
        """Get ready to draw a job."""
        size = _band_rows(job.height, job.width), math.ceil(job.width / LANES)
        key = *size, views.antialias, views.lens_model, *views.coefficients
        if key not in self._memory:
            self._memory[key] = self._new_memory(*size, SUBSAMPLES + 1 if views.antialias else 1)
        self._launch.bind(job=job, **{} if key == self._bound_key else self._memory[key])
        self._bound_key = key

    def draw(self, bands: Tensor) -> None:
        """Draw rows of `work_for`."""
        self._launch(len(bands), bands=bands)

    def _new_memory(self, rows: int, quads: int, samples: int) -> dict[str, Any]:
        device, pixels = self._device, (rows * quads + 1) * LANES  # A span's last quad may reach past the end.
        search = with_room(Search, device, pixels, geoms=self._geoms, boxes=STACK_SIZE)
        search.spans, search.stream = with_room(Spans, device, rows, filled=rows * LANES + 1), new_stream(device)
        canvas = with_room(Canvas, device, pixels, heads=self._geoms, fragments=BATCH)
        canvas.lookups = with_room(Lookups, device, 2 * BATCH * LANES)
        shapes = {"rays": (rows * quads, 3, LANES), "column_slopes": (quads * LANES, 2), "row_slopes": (rows, 2)}
        cache = {
            name: torch.zeros(samples, *x, dtype=torch.float32) for name, x in (shapes | {"made_for": (4,)}).items()
        }
        return {
            "cache": struct_of(RayCache, **cache),
            "hits": with_room(Hits, device, pixels),
            "search": search,
            "canvas": canvas,
            "sums": wp.zeros(pixels if samples > 1 else 1, dtype=wp.uint64, device="cpu"),
        }


def _band_rows(height: int, width: int) -> int:
    """It depends on the size alone, so that a pixel's value does not depend on the batch or the threads."""
    return math.ceil(height / math.ceil(height * width / _BAND_PIXELS))
