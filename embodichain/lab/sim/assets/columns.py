"""A terrain seen from straight above: a grid of bins, each of which lists the solids that reach into it."""

from typing import Any

import numpy as np
import torch
import warp as wp

from embodichain.lab.sim.render.geometry.shapes import Grid
from embodichain.lab.sim.render.intersect.height_fields import clearance
from embodichain.lab.sim.render.lanes import unchecked
from embodichain.lab.sim.scene.terrain import SEAM, Landscape
from embodichain.utils.kernels import struct_of
from embodichain.utils.tensors import upload

wp.set_module_options({"enable_backward": False})

NOTHING = -1e30
"""The height where there is no terrain."""

_WIDEST_BIN, _MOST_BINS = 0.4, 1e6


@wp.struct
class Columns:
    """Places are measured from `corner`. A plane or a line (a, b, c) is `a x + b y + c`, from its solid's corner."""

    corner: wp.vec2
    size: wp.vec2
    base: float
    heights: wp.array[float]
    grid: Grid
    cells_per_metre: float
    bins_per_metre: float
    bins_in_row: int
    first_listed: wp.array[int]
    listed: wp.array[int]  # Each bin's solids, the highest first.
    bounds: wp.array[wp.vec4]  # The least X and Y, and the greatest.
    tops: wp.array[wp.vec4]  # The plane, and its highest point.
    bottoms: wp.array[wp.vec3]
    first_side: wp.array[int]
    sides: wp.array[wp.vec3]  # Lines that are positive inside. A box needs none.


@wp.func
def height_under(columns: wp.ref[Columns], point: wp.vec3) -> float:
    """The Z of the surface under a point, or of the top of the solid that it is in."""
    x, y = point[0] - columns.corner[0], point[1] - columns.corner[1]
    height = wp.float32(NOTHING)
    if not (
        wp.min(wp.min(x, y), wp.min(columns.size[0] - x, columns.size[1] - y)) >= -SEAM and point[2] >= columns.base
    ):
        return height
    smooth = -clearance(columns.heights, columns.grid, wp.vec3(x, y, 0.0) * columns.cells_per_metre)
    if not wp.isnan(smooth):
        height = smooth
    own = int(y * columns.bins_per_metre) * columns.bins_in_row + int(x * columns.bins_per_metre)
    entry, end = int(unchecked(columns.first_listed)[own]), int(unchecked(columns.first_listed)[own + 1])
    while entry < end:
        solid, entry = int(unchecked(columns.listed)[entry]), entry + 1
        bounds, top = unchecked(columns.bounds)[solid], unchecked(columns.tops)[solid]
        if top[3] <= height:
            break
        at = wp.vec3(x - bounds[0], y - bounds[1], 1.0)
        room = wp.min(wp.min(at[0], at[1]), wp.min(bounds[2] - x, bounds[3] - y))
        if room >= 0.0 and wp.dot(unchecked(columns.bottoms)[solid], at) <= point[2]:
            for side in range(columns.first_side[solid], columns.first_side[solid + 1]):
                room = wp.min(room, wp.dot(columns.sides[side], at))
            if room >= 0.0:
                height = wp.max(height, wp.min(top[0] * at[0] + top[1] * at[1] + top[2], top[3]))
    return height


@wp.kernel
def meet_terrain(
    first_thread: int,
    columns: Columns,
    origins: wp.array[wp.vec3],
    reach: float,
    is_first: bool,
    ground: float,
    refused: wp.array[int],
    envs: wp.array[wp.int64],
    poses: wp.array[wp.transform],
    distance: wp.array2d[float],
    position: wp.array2d[wp.vec3],
    is_valid: wp.array2d[wp.bool],
) -> None:
    """Shorten the rays that start inside a terrain, or that go straight down and meet it within `reach`.

    If it `is_first`, nothing has cast them yet, and they meet a level `ground` too.
    """
    env = int(envs[first_thread + wp.tid()])
    place, axes = wp.transform_get_translation(poses[env]), wp.quat_to_matrix(wp.transform_get_rotation(poses[env]))
    if not wp.isfinite(wp.length(place) + wp.trace(axes)):
        refused[0] = 1
        return
    distances, positions, valid = unchecked(distance[env]), unchecked(position[env]), unchecked(is_valid[env])
    ray, rays = wp.int32(0), int(origins.shape[0])
    while ray < rays:
        start = place + axes * unchecked(origins)[ray]
        floor = wp.where(is_first and start[2] >= ground, ground, NOTHING)
        drop = wp.max(start[2] - wp.max(height_under(columns, start), floor), 0.0)
        if drop <= reach and (is_first or drop < distances[ray] or not valid[ray]):
            distances[ray] = drop
            positions[ray] = wp.vec3(start[0], start[1], start[2] - drop)
            valid[ray] = True
        elif is_first:
            distances[ray] = 0.0
            positions[ray] = wp.vec3()
            valid[ray] = False
        ray += 1


def columns_of(land: Landscape, device: torch.device) -> Any:
    """The `Columns` of a terrain."""
    size, solids = land.bounds[1] - land.corner, sorted(land.solids, key=lambda solid: -solid.top[:, 2].max())
    bounds, tops, bottoms, sides = np.zeros((len(solids), 4)), [], [], []
    for solid, own in zip(solids, bounds, strict=True):
        least = solid.top[:, :2].min(0) - SEAM
        own[:] = *least - land.corner, *solid.top[:, :2].max(0) + SEAM - land.corner
        top, bottom, lines = solid.equations(least, land.base)
        tops.append((*top, solid.top[:, 2].max()))
        bottoms.append(bottom)
        sides.append(np.add(lines, (0, 0, SEAM)))
    usual = np.median(bounds[:, 2:] - bounds[:, :2]) if solids else np.inf
    width = max(min(usual, _WIDEST_BIN), np.sqrt(size.prod() / _MOST_BINS))
    across, along = (size / width).astype(int) + 2
    spans = (np.add(bounds, (-SEAM, -SEAM, SEAM, SEAM)) / width).clip(0).astype(int)
    bins = [(np.arange(y0, y1 + 1)[:, None] * across + np.arange(x0, x1 + 1)).ravel() for x0, y0, x1, y1 in spans]
    entries = np.concatenate([np.zeros(0, int), *bins])
    integers = {
        "first_listed": np.r_[0, np.bincount(entries, minlength=across * along).cumsum()],
        "listed": np.repeat(np.arange(len(solids)), [len(own) for own in bins])[entries.argsort(kind="stable")],
        "first_side": np.cumsum([0, *map(len, sides)]),
    }
    floats = {
        "heights": land.heights.ravel(),
        "bounds": np.vstack([bounds, np.zeros(4)]),  # Warp takes no empty array of vectors.
        "tops": np.array([*tops, np.zeros(4)]),
        "bottoms": np.array([*bottoms, np.zeros(3)]),
        "sides": np.vstack([*sides, np.zeros(3)]),
    }
    return struct_of(
        Columns,
        corner=wp.vec2(*land.corner),
        size=wp.vec2(*size),
        base=land.base,
        grid=struct_of(Grid, rows=land.heights.shape[0], columns=land.heights.shape[1]),
        cells_per_metre=1 / land.cell,
        bins_per_metre=1 / width,
        bins_in_row=int(across),
        **{name: upload(values, device, torch.int32) for name, values in integers.items()},
        **{name: upload(values, device, torch.float32) for name, values in floats.items()},
    )
