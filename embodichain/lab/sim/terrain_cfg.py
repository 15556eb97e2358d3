"""Configs of terrain: a grid of square tiles, with a kind in each column and a level of difficulty in each row.

A pair of numbers gives a value at the easiest level and at the hardest. Lengths are in metres.
"""

from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from embodichain.utils import Config, configclass
from embodichain.utils.field_types import Count, Fraction, NonNegative, Positive

Graded = tuple[float, float]


@configclass(kw_only=True)
class TileCfg(Config):
    """The base of tile configs. In a dict, `tile_type` names the class, without its "Cfg"."""

    type_key: ClassVar[str] = "tile_type"

    weight: Positive = 1.0
    """How often envs are placed on this kind, against the others."""
    platform: NonNegative = 1.5
    """The edge of the level square in the middle, where a robot starts."""

    def heights(self, x: np.ndarray, y: np.ndarray, difficulty: float, rng: np.random.Generator) -> np.ndarray:
        """Heights at points (N, N) measured from the tile's centre, for a `difficulty` from 0 to 1. The rim is at 0."""
        raise NotImplementedError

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
        return _graded(self.slope, difficulty) * self._inwards(x, y)


@configclass(kw_only=True)
class StairsCfg(TileCfg):
    """Steps up to the platform, or down to it if their height is negative. A riser leans by one cell."""

    step_height: Graded = (0.0, 0.1)
    step_width: Positive = 0.4

    def heights(self, x: np.ndarray, y: np.ndarray, difficulty: float, rng: np.random.Generator) -> np.ndarray:
        return _graded(self.step_height, difficulty) * np.floor(self._inwards(x, y) / self.step_width + 1e-6)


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
        return _graded(self.amplitude, difficulty) * bumps * self._off_platform(x, y)


@configclass(kw_only=True)
class ObstaclesCfg(TileCfg):
    """Blocks at random places, each between half and all of `height`."""

    height: Graded = (0.0, 0.1)
    count: Annotated[int, Field(gt=0, le=10_000)] = 24
    edge: tuple[Positive, Positive] = (0.4, 1.2)
    """The shortest and the longest side of a block."""

    def heights(self, x: np.ndarray, y: np.ndarray, difficulty: float, rng: np.random.Generator) -> np.ndarray:
        heights = np.zeros_like(x)
        for _ in range(self.count):
            (across, along), (width, length) = (
                rng.uniform(x.min(), x.max(), 2),
                rng.uniform(min(self.edge), max(self.edge), 2),
            )
            heights[(abs(x - across) < width / 2) & (abs(y - along) < length / 2)] = rng.uniform(0.5, 1)
        return _graded(self.height, difficulty) * heights * self._off_platform(x, y)


@configclass(kw_only=True)
class TerrainCfg(Config):
    """One height field for all envs. Levels run along X and kinds along Y, from a tile centred on the origin."""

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
    border: NonNegative = 4.0
    """Level ground around the tiles."""
    friction: NonNegative | None = None
    """None takes the friction of what touches it."""
    rgba: tuple[Fraction, Fraction, Fraction, Fraction] = (0.62, 0.58, 0.5, 1.0)


def _graded(ends: Graded, difficulty: float) -> float:
    return ends[0] + (ends[1] - ends[0]) * difficulty
