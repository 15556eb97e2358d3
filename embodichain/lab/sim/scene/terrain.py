"""A terrain's config, turned into height fields and convex solids, and into a part."""

import functools
import itertools
from dataclasses import dataclass, field

import mujoco
import numpy as np
from mujoco import mjtGeom, mjtMeshInertia

from embodichain.lab.sim.scene.importers.file_lookup import existing_file
from embodichain.lab.sim.scene.importers.mesh_files import MeshPiece, joined, read_mesh
from embodichain.lab.sim.scene.importers.mesh_geoms import HIDDEN_GROUP
from embodichain.lab.sim.scene.part import Part, start_of
from embodichain.lab.sim.scene.prisms import Prism, block_prisms, mesh_prisms
from embodichain.lab.sim.scene.surfaces import LEAST_FRICTION
from embodichain.lab.sim.terrain_cfg import Block, MeshTileCfg, TerrainCfg, TileCfg, graded, square

MOST_CELLS = 4_000_000
MOST_SOLIDS = 100_000

SEAM = 4e-5
"""The metres by which what is seen of a solid overlaps its neighbours, so that no ray slips between them."""

_MOST_BLOCKS = 20_000  # In a tile.
_BASE = 0.5  # Metres of solid under the lowest point.


@dataclass
class Landscape:
    """A terrain's shape, in the arena frame."""

    heights: np.ndarray
    """`heights[row, column]` is at `corner + (column, row) * cell`, along X and Y. It is NaN outside the `fields`."""
    corner: np.ndarray
    cell: float
    origins: np.ndarray
    """(levels, kinds, 3): the point on the ground where robots start in each tile."""
    fields: list[tuple[slice, slice]] = field(default_factory=list)
    """The rows and the columns of each height field."""
    solids: list[Prism] = field(default_factory=list)

    @property
    def bounds(self) -> np.ndarray:
        """The lowest X and Y, and then the highest, (2, 2)."""
        return self.corner + np.outer((0, self.cell), np.array(self.heights.shape[::-1]) - 1)

    @functools.cached_property
    def base(self) -> float:
        """The height at which everything ends below."""
        lowest = min((solid.top[:, 2].min() for solid in self.solids), default=np.inf)
        return float(np.nanmin(self.heights, initial=lowest)) - _BASE

    def surface(self) -> MeshPiece:
        """The solids as one mesh. Cameras and rays search it far faster than they could go through the solids."""
        pieces = []
        for prism in self.solids:
            corners = prism.corners(self.base)
            corners[:, :2] += SEAM * np.sign(corners[:, :2] - corners[:, :2].mean(0))
            pieces.append(MeshPiece(corners, _prism_faces(len(prism.top))))
        return joined(pieces)

    def add_solids(self, solids: list[Prism], shift: np.ndarray) -> None:
        """Add solids, moved along X and Y by `shift` (3,)."""
        if len(self.solids) + len(solids) > MOST_SOLIDS:
            raise ValueError(f"this terrain has over {MOST_SOLIDS:,} solids: use fewer levels, or coarser tiles")
        self.solids += [Prism(x.top + shift, x.bottom) for x in solids]


def landscape_of(cfg: TerrainCfg) -> Landscape:
    """The same config always gives the same shape."""
    cells = 2 * round(cfg.tile_size / cfg.cell_size / 2)
    if not cfg.tiles or cells < 2:
        raise ValueError("a terrain needs at least one kind in tiles, and a tile_size of two cells or more")
    cell, half = cfg.tile_size / cells, cfg.tile_size / 2
    margin = round(cfg.border / cell)
    rows, columns = (count * cells + 2 * margin + 1 for count in (len(cfg.tiles), cfg.levels))
    if rows * columns > MOST_CELLS:
        raise ValueError(
            f"this terrain has {rows * columns:,} cells, over the limit of {MOST_CELLS:,}: raise cell_size"
        )
    origins = np.zeros((cfg.levels, len(cfg.tiles), 3))
    origins[..., :2] = np.indices(origins.shape[:2]).transpose(1, 2, 0) * cfg.tile_size
    land = Landscape(np.full((rows, columns), np.nan), np.full(2, -half - margin * cell), cell, origins)
    is_smooth = [cfg.as_height_field or not tile.has_edges for tile in cfg.tiles.values()]
    if cfg.as_height_field:
        land.fields.append((slice(0, rows), slice(0, columns)))
    else:
        for smooth, run in itertools.groupby(range(len(is_smooth)), is_smooth.__getitem__):
            kinds = list(run)
            own_rows = slice(margin + kinds[0] * cells, margin + (kinds[-1] + 1) * cells + 1)
            land.fields += [(own_rows, slice(margin, columns - margin))] * smooth
        _add_border(land, cfg, margin * cell)
    for area in land.fields:
        land.heights[area] = 0
    x, y = np.meshgrid(*[np.linspace(-half, half, cells + 1)] * 2)
    difficulties = [level / (cfg.levels - 1) if cfg.levels > 1 else 1.0 for level in range(cfg.levels)]
    for kind, (name, tile) in enumerate(cfg.tiles.items()):
        try:
            if isinstance(tile, MeshTileCfg) and not is_smooth[kind]:
                _add_mesh(land, tile, half, difficulties, origins[:, kind])
                continue
            for level, difficulty in enumerate(difficulties):
                rng, origin = np.random.default_rng([cfg.seed, kind, level]), origins[level, kind]
                if is_smooth[kind]:
                    own = _checked_heights(tile, x, y, difficulty, rng)
                    inner = land.heights[margin + kind * cells + 1 :, margin + level * cells + 1 :]
                    inner[: cells - 1, : cells - 1], origin[2] = own[1:-1, 1:-1], own[cells // 2, cells // 2]
                else:
                    blocks = _checked_blocks(tile, half, difficulty, rng)
                    land.add_solids(block_prisms(blocks), origin)
                    origin[2] = [x.top for x in blocks if x.bottom == -np.inf and x.covers(0, 0)][-1]
        except ValueError as error:
            raise ValueError(f"the tile {name!r}: {error}") from None
    return land


def terrain_part(uid: str, cfg: TerrainCfg, land: Landscape) -> Part:
    """Compile one static body named "body", whose frame is the arena's. It has the height fields, and all the looks."""
    spec = mujoco.MjSpec()
    tiles = spec.add_texture(name="tiles", type=mujoco.mjtTexture.mjTEXTURE_2D, width=64, height=64)
    tiles.builtin, tiles.rgb1, tiles.rgb2 = mujoco.mjtBuiltin.mjBUILTIN_CHECKER, (1, 1, 1), (0.88, 0.88, 0.88)
    material = spec.add_material(name="tiles", rgba=cfg.rgba, texuniform=True, texrepeat=(2, 2), specular=0)
    material.textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = "tiles"
    body = spec.worldbody.add_body(name="body")
    for index, (rows, columns) in enumerate(land.fields):
        heights, name = land.heights[rows, columns], f"heights_{index}"
        half, lowest = (np.array(heights.shape[::-1]) - 1) * land.cell / 2, heights.min()
        size = (*half, max(np.ptp(heights), 1e-6), lowest - land.base)
        spec.add_hfield(
            name=name, nrow=heights.shape[0], ncol=heights.shape[1], size=size, userdata=(heights - lowest).ravel()
        )
        geom = body.add_geom(type=mjtGeom.mjGEOM_HFIELD, hfieldname=name, material="tiles")
        corner = land.corner + np.array([columns.start, rows.start]) * land.cell
        geom.pos, geom.friction = (*corner + half, lowest), (LEAST_FRICTION, 0, 0)
    if land.solids:
        _add_surface(spec, land.surface())
        body.add_geom(type=mjtGeom.mjGEOM_MESH, meshname="surface", material="tiles", contype=0, conaffinity=0, mass=0)
    model = spec.compile()
    start, solids = start_of(mujoco.MjData(model)), _solids_spec(land)
    return Part(uid, spec, model, start, friction=cfg.friction, bottom=land.base, solids=solids)


def _add_surface(spec: mujoco.MjSpec, surface: MeshPiece) -> None:
    """With flat faces, and the texture laid on from above."""
    mesh, faces = spec.add_mesh(name="surface", inertia=mjtMeshInertia.mjMESH_INERTIA_SHELL), surface.faces.ravel()
    mesh.uservert, mesh.userface = surface.vertices.ravel(), faces
    mesh.usertexcoord, mesh.userfacetexcoord = (surface.vertices[:, :2] + 0.01).ravel(), faces
    normals = np.cross(*np.diff(surface.vertices[surface.faces], axis=1).swapaxes(0, 1))
    mesh.usernormal = (normals / np.linalg.norm(normals, axis=1, keepdims=True).clip(1e-30)).ravel()
    mesh.userfacenormal = np.arange(len(normals)).repeat(3)


def _solids_spec(land: Landscape) -> mujoco.MjSpec:
    spec, meshes = mujoco.MjSpec(), dict[bytes, str]()
    for index, solid in enumerate(land.solids):
        corners = solid.corners(land.base)
        low, high = corners.min(0), corners.max(0)
        geom = spec.worldbody.add_geom(name=f"solid_{index}", group=HIDDEN_GROUP, friction=(LEAST_FRICTION, 0, 0))
        geom.pos = centre = (low + high) / 2
        if solid.is_box:
            geom.type, geom.size = mjtGeom.mjGEOM_BOX, (high - low) / 2
            continue
        if (key := (corners - centre).round(6).tobytes()) not in meshes:  # Levels may be alike.
            mesh = spec.add_mesh(name=f"solid_{index}", inertia=mjtMeshInertia.mjMESH_INERTIA_SHELL)
            mesh.uservert, meshes[key] = (corners - centre).ravel(), mesh.name
        geom.type, geom.meshname = mjtGeom.mjGEOM_MESH, meshes[key]
    return spec


def _add_border(land: Landscape, cfg: TerrainCfg, width: float) -> None:
    west = south = -cfg.tile_size / 2
    east, north = west + cfg.levels * cfg.tile_size, south + len(cfg.tiles) * cfg.tile_size
    sides = [Block(x, (south, north), 0) for x in ((west - width, west), (east, east + width))]
    sides += [Block((west - width, east + width), y, 0) for y in ((south - width, south), (north, north + width))]
    land.add_solids(block_prisms(sides), np.zeros(3))


def _checked_heights(
    tile: TileCfg, x: np.ndarray, y: np.ndarray, difficulty: float, rng: np.random.Generator
) -> np.ndarray:
    heights = tile.heights(x, y, difficulty, rng)
    if np.shape(heights) != x.shape or not np.isfinite(heights).all():
        raise ValueError(f"it must give finite heights of shape {x.shape}")
    return heights


def _checked_blocks(tile: TileCfg, half: float, difficulty: float, rng: np.random.Generator) -> list[Block]:
    """Level ground, and then the tile's blocks, cut off at its rim."""
    blocks = [square(half, 0)]
    for block in tile.blocks(half, difficulty, rng):
        if not np.isfinite([*block.x, *block.y, block.top]).all() or not block.bottom < block.top:
            raise ValueError(f"a block must be finite, with its top above its bottom; got {block}")
        if len(blocks) > _MOST_BLOCKS:
            raise ValueError(f"it has over {_MOST_BLOCKS:,} blocks: make them larger")
        x, y = np.clip([block.x, block.y], -half, half).tolist()
        blocks.append(block._replace(x=tuple(x), y=tuple(y)))
    return blocks


def _add_mesh(land: Landscape, tile: MeshTileCfg, half: float, difficulties: list[float], origins: np.ndarray) -> None:
    """Add it to each level, and move the levels' `origins` from the tiles' centres to its start."""
    mesh = joined(read_mesh(existing_file(tile.fpath), tile.gltf_up))
    vertices = mesh.vertices.astype(float) * tile.scale
    low, high = vertices.min(0), vertices.max(0)
    if (size := (high - low)[:2].max()) > 2 * half + 1e-3:
        raise ValueError(f"its mesh is {size:.4g} m across: raise the terrain's tile_size, or lower its scale")
    centre, floor = np.r_[(low + high)[:2] / 2, 0], min(low[2], 0)
    prisms = mesh_prisms(vertices - centre, mesh.faces, floor)
    if not prisms and high[2] > floor + 1e-3:
        raise ValueError("its mesh has no face that points up, so there is nothing to stand on")
    start = np.array([0, 0, np.inf]) if tile.start is None else np.array(tile.start) * tile.scale - centre
    if abs(start[:2]).max() > half:
        raise ValueError(f"its start {tile.start} is outside the tile")
    x, y = np.c_[low - centre, high - centre][:2].tolist()
    pit = Block(tuple(x), tuple(y), floor)
    under = [z for prism in prisms if (z := prism.height_at(start)) <= start[2] + 1e-3]
    start[2] = max(under, default=floor * pit.covers(*start[:2]))
    for difficulty, origin in zip(difficulties, origins, strict=True):
        factor = graded(tile.height_scale, difficulty)
        solids = [Prism(x.top * (1, 1, factor), x.bottom * factor) for x in prisms] if factor else []
        land.add_solids(block_prisms([square(half, 0), pit._replace(top=floor * factor)]) + solids, origin)
        origin += start * (1, 1, factor)


@functools.cache
def _prism_faces(sides: int) -> np.ndarray:
    """The triangles over `Prism.corners`."""
    faces = [(0, at, at + 1) for at in range(1, sides - 1)]
    faces += [(sides + c, sides + b, sides + a) for a, b, c in faces]
    for at, after in itertools.pairwise([*range(sides), 0]):
        faces += [(at, sides + at, sides + after), (at, sides + after, after)]
    return np.array(faces, np.int32)
