"""Textures with their mipmaps in one array, and filtered lookups in them."""

from typing import Any

import mujoco
import numpy as np
import torch
import warp as wp

from embodichain.lab.sim.render.lanes import LANES, NOT_NEGATIVE, Vectors

wp.set_module_options({"enable_backward": False})

TexelPair: Any = wp.types.matrix((2, 4), float)
"""A texel and the one to its right. Arrays of these overlap, so that one lookup fetches both."""


@wp.struct
class Level:
    """One mipmap: a texture's images, one above the other, each with a border so that lookups never wrap."""

    first: int
    stride: int
    size: wp.vec2


@wp.struct
class Texture:
    """`count` levels from `first` on, of one image or of a cube's six. It is absent if `count` is 0."""

    first: int
    count: int
    resolution: float


@wp.struct
class Lookup:
    """For four points: the texel above and left of each, and how far past it the point lies."""

    upper: wp.vec4i
    across: wp.vec4
    down: wp.vec4
    stride: int


class Atlas:
    """Collects the textures that are asked for."""

    def __init__(self, model: mujoco.MjModel) -> None:
        self._model = model
        self._known: dict[int, tuple[int, int, float]] = {-1: (0, 0, 0.0)}
        self.levels: Any = []
        self.texels: list[np.ndarray] = [np.zeros((0, 4), np.float32)]

    def add(self, texture: int) -> tuple[int, int, float]:
        """The fields of `Texture` for one of the model's textures, or for -1."""
        if texture not in self._known:
            images, is_cube = self._images(texture)
            first = len(self.levels)
            self._add_levels(images, "replicate" if is_cube else "circular")
            self._known[texture] = first, len(self.levels) - first, float(max(images.shape[2:]))
        return self._known[texture]

    def _images(self, texture: int) -> tuple[torch.Tensor, bool]:
        """(1 or 6, 3, height, width)."""
        own = self._model.texture(texture)
        height, width, channels = int(own.height[0]), int(own.width[0]), int(own.nchannel[0])
        pixels = self._model.tex_data[own.adr[0] :][: height * width * channels].reshape(height, width, channels)
        image = torch.tensor(pixels[..., :3] if channels >= 3 else pixels[..., [0, 0, 0]], dtype=torch.float32)
        if own.type[0] == int(mujoco.mjtTexture.mjTEXTURE_2D):
            return image.permute(2, 0, 1)[None], False
        return image.reshape(-1, width, width, 3).permute(0, 3, 1, 2).expand(6, -1, -1, -1), True

    def _add_levels(self, images: torch.Tensor, border: str) -> None:
        while True:
            height, width = images.shape[2:]
            bordered = torch.nn.functional.pad(images / 255, (1, 1, 1, 1), border).permute(0, 2, 3, 1).reshape(-1, 3)
            self.levels.append((sum(map(len, self.texels)), width + 2, (width, height)))
            self.texels.append(torch.nn.functional.pad(bordered, (0, 1)).numpy())
            if height == width == 1:
                return
            images = torch.nn.functional.adaptive_avg_pool2d(images, (max(height // 2, 1), max(width // 2, 1)))


@wp.func
def lookup_in(level: Level, points: Vectors) -> Lookup:
    """Where four (u, v, image) lie among a level's texels. u and v run from 0 to 1."""
    xs = points[0] * level.size[0] + wp.vec4(0.5)
    ys = points[1] * level.size[1] + points[2] * (level.size[1] + 2.0) + wp.vec4(0.5)
    lookup = Lookup()
    for lane in range(LANES):
        lookup.upper[lane] = level.first + int(ys[lane]) * level.stride + int(xs[lane])
        lookup.across[lane] = xs[lane] - wp.trunc(xs[lane])
        lookup.down[lane] = ys[lane] - wp.trunc(ys[lane])
    lookup.stride = level.stride
    return lookup


@wp.func
def bilinear(texels: wp.array[TexelPair], lookup: Lookup) -> wp.mat44:
    """A row of colour for each of a lookup's points."""
    colours = wp.mat44()
    for lane in range(LANES):
        upper = texels[lookup.upper[lane] & NOT_NEGATIVE]
        lower = texels[(lookup.upper[lane] + lookup.stride) & NOT_NEGATIVE]
        left = upper[0] + (lower[0] - upper[0]) * lookup.down[lane]
        right = upper[1] + (lower[1] - upper[1]) * lookup.down[lane]
        colours[lane] = left + (right - left) * lookup.across[lane]
    return colours


@wp.func
def level_for(texture: Texture, footprint: float) -> tuple[int, float]:
    """The level for a pixel that covers `footprint` of the image's width, and the share of the next one."""
    # A float's bits are a piecewise linear log2: the exponent is the level, and the mantissa the way to the next.
    detail = wp.clamp(
        wp.cast(footprint * texture.resolution, wp.int32) - wp.static(127 << 23), 0, (texture.count - 1) << 23
    )
    way = float(detail & wp.static(2**23 - 1)) * wp.static(2.0**-23)
    # Only the first quarter of the way blends two levels, which saves lookups and errs towards the calmer one.
    return texture.first + (detail >> 23) + int(way >= 0.25), wp.where(way < 0.25, 4.0 * way, 0.0)
