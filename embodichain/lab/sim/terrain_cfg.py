"""Configs of terrain: a grid of square tiles, with levels of difficulty along X and kinds along Y.

A pair of numbers gives a value at the easiest level and at the hardest. Lengths are in metres.
"""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Annotated, ClassVar, Literal, NamedTuple

import numpy as np
from pydantic import Field

from embodichain.utils import MISSING, Config, ConfigError, configclass
from embodichain.utils.field_types import Count, FilePath, Fraction, NonNegative, Positive, Vec3

Graded = tuple[float, float]
GradedLength = tuple[NonNegative, NonNegative]

_RIM = 0.5  # The width of the level ground around a tile's chasm.


class Block(NamedTuple):
    """A box over the ranges `x` and `y`, which are measured from the tile's centre.

    Without a `bottom` it is ground, and takes the place of the ground that was there, higher or lower.
    With one it hangs in the air.
    """

    x: tuple[float, float]
    y: tuple[float, float]
    top: float
    bottom: float = -math.inf

    def covers(self, x: float, y: float) -> bool:
        """Whether a point is over or under it."""
        return self.x[0] <= x < self.x[1] and self.y[0] <= y < self.y[1]


def square(half: float, top: float) -> Block:
    """A block of ground in the middle of a tile, by half its edge."""
    return Block((-half, half), (-half, half), top)


def graded(ends: Graded, difficulty: float) -> float:
    """A pair's value at a `difficulty` from 0 to 1."""
    return ends[0] + (ends[1] - ends[0]) * difficulty


@configclass(kw_only=True)
class TileCfg(Config):
    """The base of tile configs. In a dict, `tile_type` names the class, without its "Cfg".

    A smooth tile defines `heights`, and one with edges `blocks`.
    """

    type_key: ClassVar[str] = "tile_type"

    weight: Positive = 1.0
    """How often envs are placed on this kind, against the others."""
    platform: NonNegative = 1.5
    """The edge of the level square in the middle, where a robot starts."""

    @property
    def has_edges(self) -> bool:
        """Whether it is built of solids. It is, unless its class defines `heights` and no `blocks` beside that."""
        return next("blocks" in own for own in map(vars, type(self).__mro__) if own.keys() & {"blocks", "heights"})

    def blocks(self, half: float, difficulty: float, rng: np.random.Generator) -> Iterable[Block]:
        """What to lay, in turn, over a level tile that reaches from `-half` to `half`, for a `difficulty` of 0 to 1."""
        raise NotImplementedError(f"{type(self).__name__} must define blocks or heights")

    def heights(self, x: np.ndarray, y: np.ndarray, difficulty: float, rng: np.random.Generator) -> np.ndarray:
        """Heights at points (N, N) measured from the tile's centre, for a `difficulty` from 0 to 1. The rim is at 0."""
        raise ValueError("it has edges that no height field can hold: set as_height_field to false")

    def _inwards(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The distance from the rim, which stops growing at the platform."""
        return np.maximum(x.max() - np.maximum(np.maximum(abs(x), abs(y)), self.platform / 2), 0)

    def _off_platform(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.maximum(abs(x), abs(y)) > self.platform / 2


@configclass(kw_only=True)
class SlopeCfg(TileCfg):
    """A pyramid, or a pit if the slope is negative."""

    slope: Graded = (0.0, 0.3)
    """Rise over run."""

    def heights(self, x: np.ndarray, y: np.ndarray, difficulty: float, rng: np.random.Generator) -> np.ndarray:
        return graded(self.slope, difficulty) * self._inwards(x, y)


@configclass(kw_only=True)
class StairsCfg(TileCfg):
    """Steps up to the platform, or down to it if their height is negative."""

    step_height: Graded = (0.0, 0.1)
    step_width: Positive = 0.4
    """Of every tread. What is left over goes to the platform."""

    def blocks(self, half: float, difficulty: float, rng: np.random.Generator) -> Iterator[Block]:
        for step in range(1, int((half - self.platform / 2) / self.step_width + 1e-6) + 1):
            yield square(half - step * self.step_width, step * graded(self.step_height, difficulty))

    def heights(self, x: np.ndarray, y: np.ndarray, difficulty: float, rng: np.random.Generator) -> np.ndarray:
        return graded(self.step_height, difficulty) * np.floor(self._inwards(x, y) / self.step_width + 1e-6)


@configclass(kw_only=True)
class RoughCfg(TileCfg):
    """Random heights, `spacing` apart, joined smoothly."""

    amplitude: Graded = (0.0, 0.05)
    """Up and down from 0."""
    spacing: Positive = 0.2

    def heights(self, x: np.ndarray, y: np.ndarray, difficulty: float, rng: np.random.Generator) -> np.ndarray:
        knots = (x[0] - x.min()) / max(self.spacing, x[0, 1] - x[0, 0])
        blend = np.maximum(1 - abs(knots[:, None] - np.arange(int(knots[-1]) + 2)), 0)
        bumps = blend @ rng.uniform(-1, 1, (blend.shape[1],) * 2) @ blend.T
        return graded(self.amplitude, difficulty) * bumps * self._off_platform(x, y)


@configclass(kw_only=True)
class ObstaclesCfg(TileCfg):
    """Blocks at random places, each between half and all of `height`."""

    height: Graded = (0.0, 0.1)
    count: Annotated[int, Field(gt=0, le=10_000)] = 24
    edge: tuple[Positive, Positive] = (0.4, 1.2)
    """The shortest and the longest side of a block."""

    def blocks(self, half: float, difficulty: float, rng: np.random.Generator) -> Iterator[Block]:
        for _ in range(self.count):
            (x, y), (width, length) = rng.uniform(-half, half, 2), rng.uniform(min(self.edge), max(self.edge), 2)
            top = graded(self.height, difficulty) * rng.uniform(0.5, 1)
            yield Block((x - width / 2, x + width / 2), (y - length / 2, y + length / 2), top)
        yield square(self.platform / 2, 0)

    def heights(self, x: np.ndarray, y: np.ndarray, difficulty: float, rng: np.random.Generator) -> np.ndarray:
        heights = np.zeros_like(x)
        for block in itertools.islice(self.blocks(x.max(), difficulty, rng), self.count):
            heights[(block.x[0] < x) & (x < block.x[1]) & (block.y[0] < y) & (y < block.y[1])] = block.top
        return heights * self._off_platform(x, y)


@configclass(kw_only=True)
class BoxesCfg(TileCfg):
    """A grid of boxes side by side, each at a random height."""

    height: GradedLength = (0.0, 0.08)
    """Up and down from 0."""
    edge: Positive = 0.5

    def blocks(self, half: float, difficulty: float, rng: np.random.Generator) -> Iterator[Block]:
        yield from _grid(half, self.edge, 0, graded(self.height, difficulty), rng)
        yield square(self.platform / 2, 0)


@configclass(kw_only=True)
class GapCfg(TileCfg):
    """A trench around the platform."""

    width: GradedLength = (0.05, 0.4)
    depth: Positive = 1.0

    def blocks(self, half: float, difficulty: float, rng: np.random.Generator) -> Iterator[Block]:
        yield square(self.platform / 2 + graded(self.width, difficulty), -self.depth)
        yield square(self.platform / 2, 0)


@configclass(kw_only=True)
class SteppingStonesCfg(TileCfg):
    """A grid of square stones in a chasm."""

    edge: tuple[Positive, Positive] = (0.6, 0.3)
    gap: GradedLength = (0.02, 0.15)
    height: GradedLength = (0.0, 0.03)
    """Of each stone, at random up and down from 0."""
    depth: Positive = 1.0

    def blocks(self, half: float, difficulty: float, rng: np.random.Generator) -> Iterator[Block]:
        yield square(half - _RIM, -self.depth)
        edge, gap, height = (graded(x, difficulty) for x in (self.edge, self.gap, self.height))
        yield from _grid(half - _RIM, edge, gap, height, rng)
        yield square(self.platform / 2, 0)


@configclass(kw_only=True)
class BeamsCfg(TileCfg):
    """Four beams that lead from the platform across a chasm."""

    width: tuple[Positive, Positive] = (1.0, 0.3)
    depth: Positive = 1.0

    def blocks(self, half: float, difficulty: float, rng: np.random.Generator) -> Iterator[Block]:
        side, end = graded(self.width, difficulty) / 2, half - _RIM
        yield square(end, -self.depth)
        yield Block((-end, end), (-side, side), 0)
        yield Block((-side, side), (-end, end), 0)
        yield square(self.platform / 2, 0)


@configclass(kw_only=True)
class OverhangCfg(TileCfg):
    """A low roof around the platform, to duck under."""

    clearance: tuple[Positive, Positive] = (0.5, 0.3)
    width: Positive = 0.5
    thickness: Positive = 0.1

    def blocks(self, half: float, difficulty: float, rng: np.random.Generator) -> Iterator[Block]:
        inner, outer, low = self.platform / 2, self.platform / 2 + self.width, graded(self.clearance, difficulty)
        for side in ((-outer, -inner), (inner, outer)):
            yield Block(side, (-outer, outer), low + self.thickness, low)
            yield Block((-inner, inner), side, low + self.thickness, low)


@configclass(kw_only=True)
class MeshTileCfg(TileCfg):
    """An STL, OBJ, DAE, GLB or PLY file, in the middle of the tile. Its Z of 0 is the level ground around it."""

    fpath: FilePath = MISSING
    scale: Positive | tuple[Positive, Positive, Positive] = 1.0
    height_scale: GradedLength = (1.0, 1.0)
    """A further factor on its heights."""
    start: Vec3 | None = None
    """Robots start on the surface under this point of the file. None is the top of its middle."""
    gltf_up: Literal["y", "z"] = "y"
    """As `MeshCfg.gltf_up`."""
    platform: NonNegative = 0.0

    def __post_init__(self) -> None:
        if self.platform:
            raise ConfigError("a mesh has no platform: choose a level place for its start", "platform")


@configclass(kw_only=True)
class TerrainCfg(Config):
    """One terrain for all envs. Levels run along X and kinds along Y, from a tile centred on the origin."""

    uid: str | None = "terrain"
    seed: Annotated[int, Field(ge=0)] = 0
    tiles: dict[str, TileCfg] = {
        "rough": RoughCfg(),
        "hill": SlopeCfg(),
        "hollow": SlopeCfg(slope=(0.0, -0.3)),
        "stairs_down": StairsCfg(),
        "stairs_up": StairsCfg(step_height=(0.0, -0.1)),
        "obstacles": ObstaclesCfg(),
    }
    levels: Count = 6
    """With just one, it is the hardest."""
    tile_size: Positive = 6.0
    cell_size: Positive = 0.1
    """Of the smooth tiles' height fields."""
    as_height_field: bool = False
    """Sample stairs and obstacles too, into one height field. Their edges then lean by a cell."""
    border: NonNegative = 4.0
    """Level ground around the tiles."""
    friction: NonNegative | None = None
    """None takes the friction of what touches it."""
    rgba: tuple[Fraction, Fraction, Fraction, Fraction] = (0.62, 0.58, 0.5, 1.0)


def _grid(half: float, edge: float, gap: float, height: float, rng: np.random.Generator) -> Iterator[Block]:
    """Squares with gaps between them, from a whole one in the middle. The outermost are cut off at `half`."""
    count = math.ceil((half + edge / 2) / (edge + gap))
    if count > 70:
        raise ValueError("it has too many blocks: make them larger")
    spans = np.clip(np.arange(1 - count, count)[:, None] * (edge + gap) + (-edge / 2, edge / 2), -half, half).tolist()
    for x, y in itertools.product(spans, repeat=2):
        yield Block(tuple(x), tuple(y), rng.uniform(-height, height))
