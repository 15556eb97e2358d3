"""A terrain's config, turned into heights and into a part."""

from dataclasses import dataclass

import mujoco
import numpy as np

from embodichain.lab.sim.scene.part import Part, start_of
from embodichain.lab.sim.scene.surfaces import LEAST_FRICTION
from embodichain.lab.sim.terrain_cfg import TerrainCfg

MOST_CELLS = 4_000_000

_BASE = 0.5  # Metres of solid under the lowest point.


@dataclass
class HeightMap:
    """`heights[row, column]` is at `corner + (column, row) * cell`, along X and Y."""

    heights: np.ndarray
    corner: np.ndarray
    cell: float
    origins: np.ndarray
    """(levels, kinds, 3): the point on the ground in the middle of each tile."""


def height_map(cfg: TerrainCfg) -> HeightMap:
    """The same config always gives the same heights."""
    cells = 2 * round(cfg.tile_size / cfg.cell_size / 2)
    if not cfg.tiles or cells < 2:
        raise ValueError("a terrain needs at least one kind in tiles, and a tile_size of two cells or more")
    cell = cfg.tile_size / cells
    margin = round(cfg.border / cell)
    rows, columns = (count * cells + 2 * margin + 1 for count in (len(cfg.tiles), cfg.levels))
    if rows * columns > MOST_CELLS:
        raise ValueError(
            f"this terrain has {rows * columns:,} cells, over the limit of {MOST_CELLS:,}: raise cell_size"
        )
    heights, origins = np.zeros((rows, columns)), np.zeros((cfg.levels, len(cfg.tiles), 3))
    x, y = np.meshgrid(*[np.linspace(-cfg.tile_size / 2, cfg.tile_size / 2, cells + 1)] * 2)
    for kind, (name, tile) in enumerate(cfg.tiles.items()):
        for level in range(cfg.levels):
            difficulty = level / (cfg.levels - 1) if cfg.levels > 1 else 1.0
            own = tile.heights(x, y, difficulty, np.random.default_rng([cfg.seed, kind, level]))
            if np.shape(own) != x.shape or not np.isfinite(own).all():
                raise ValueError(f"the tile {name!r} must give finite heights of shape {x.shape}")
            heights[margin + kind * cells + 1 :, margin + level * cells + 1 :][: cells - 1, : cells - 1] = own[
                1:-1, 1:-1
            ]
            origins[level, kind] = level * cfg.tile_size, kind * cfg.tile_size, own[cells // 2, cells // 2]
    return HeightMap(heights, np.full(2, -cfg.tile_size / 2 - margin * cell), cell, origins)


def terrain_part(uid: str, cfg: TerrainCfg, ground: HeightMap) -> Part:
    """Compile one static body named "body", whose frame is the arena's."""
    spec, (rows, columns) = mujoco.MjSpec(), ground.heights.shape
    half, lowest = np.array([columns - 1, rows - 1]) * ground.cell / 2, ground.heights.min()
    size = (*half, max(np.ptp(ground.heights), 1e-6), _BASE)
    spec.add_hfield(name="heights", nrow=rows, ncol=columns, size=size, userdata=(ground.heights - lowest).ravel())
    tiles = spec.add_texture(name="tiles", type=mujoco.mjtTexture.mjTEXTURE_2D, width=64, height=64)
    tiles.builtin, tiles.rgb1, tiles.rgb2 = mujoco.mjtBuiltin.mjBUILTIN_CHECKER, (1, 1, 1), (0.88, 0.88, 0.88)
    material = spec.add_material(name="tiles", rgba=cfg.rgba, texuniform=True, texrepeat=(2, 2), specular=0)
    material.textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = "tiles"
    geom = spec.worldbody.add_body(name="body").add_geom(type=mujoco.mjtGeom.mjGEOM_HFIELD, hfieldname="heights")
    geom.pos, geom.friction, geom.material = (*ground.corner + half, lowest), (LEAST_FRICTION, 0, 0), "tiles"
    model = spec.compile()
    return Part(uid, spec, model, start_of(mujoco.MjData(model)), friction=cfg.friction, bottom=lowest - _BASE)
