"""Textures with their mipmaps in one array, at four bytes a texel, and filtered lookups in them."""

from typing import Any

import mujoco
import numpy as np
import torch
import warp as wp
from PIL import Image

from embodichain.lab.sim.render.arrays import aligned_zeros, with_arrays
from embodichain.lab.sim.render.lanes import LANES, Integers, Vectors, unchecked
from embodichain.utils.kernels import record_dtype

wp.set_module_options({"enable_backward": False})

_SRGB = np.arange(256) / 255
_TO_LINEAR = np.round(255 * np.where(_SRGB < 0.04045, _SRGB / 12.92, ((_SRGB + 0.055) / 1.055) ** 2.4)).astype(np.uint8)


@wp.struct
class Level:
    """One mipmap: a texture's images, one above the other, each with a border so that lookups never wrap."""

    first: int
    stride: int
    size: wp.vec3  # In 256ths of a texel: the width, the height, and the way from one face of a cube to the next.


@wp.struct
class Texture:
    """`count` levels from `first` on, of one image or of a cube's six. It is absent if `count` is 0."""

    first: int
    count: int
    resolution: float


@wp.struct
class Atlas:
    textures: wp.array[Texture]
    levels: wp.array[Level]
    texels: wp.array[wp.uint32]  # Red in the lowest byte.


class AtlasBuilder:
    """Collects textures. Number 0 stands for none."""

    def __init__(self) -> None:
        self._textures: list[tuple[int, int, float]] = [(0, 0, 0.0)]
        self._levels: list[Any] = []
        self._texels: list[np.ndarray] = []
        self._size = 0

    def __len__(self) -> int:
        return len(self._textures)

    def add(self, images: np.ndarray, wraps: bool = True) -> int:
        """The number of a new texture of RGB images (1 or 6, H, W, 3) uint8."""
        first, pictures = len(self._levels), [Image.fromarray(image).convert("RGBA") for image in images]
        while True:
            width, height = pictures[0].size
            texels = np.stack([np.asarray(x) for x in pictures]).view(np.uint32)[..., 0]
            self._texels.append(np.pad(texels, ((0, 0), (1, 1), (1, 1)), "wrap" if wraps else "edge").ravel())
            size = np.array([width, height, (height + 2) * (len(images) > 1)]) * 256
            self._levels.append((self._size, width + 2, size))
            self._size += len(self._texels[-1])
            if width == height == 1:
                break
            pictures = [x.resize((max(width // 2, 1), max(height // 2, 1)), Image.Resampling.BOX) for x in pictures]
        if self._size >= 2**31:
            raise ValueError("the textures have more than 2**31 texels in all")
        self._textures.append((first, len(self._levels) - first, float(max(images.shape[1:3]))))
        return len(self._textures) - 1

    def add_from(self, model: mujoco.MjModel, texture: int) -> int:
        """`add` one of a model's textures. As in MuJoCo's renderer, a 2D one in sRGB is drawn in linear colours."""
        own = model.texture(texture)
        height, width, channels = int(own.height[0]), int(own.width[0]), int(own.nchannel[0])
        pixels = model.tex_data[own.adr[0] :][: height * width * channels].reshape(height, width, channels)
        image = pixels[..., :3] if channels >= 3 else pixels[..., [0, 0, 0]]
        is_flat = own.type[0] == int(mujoco.mjtTexture.mjTEXTURE_2D)
        if is_flat and model.tex_colorspace[texture] == mujoco.mjtColorSpace.mjCOLORSPACE_SRGB:
            image = _TO_LINEAR[image]
        return self.add(image[None] if is_flat else image.reshape(-1, width, width, 3), wraps=is_flat)

    def images(self, number: int) -> np.ndarray:
        """What `add` was given for a texture."""
        level = self._textures[number][0]
        (first, stride, size), end = self._levels[level], [*(x[0] for x in self._levels), self._size][level + 1]
        self._texels = [np.concatenate(self._texels)] if len(self._texels) > 1 else self._texels
        texels = self._texels[0][first:end].reshape(-1, size[1] // 256 + 2, stride, 1)
        return texels.view(np.uint8)[:, 1:-1, 1:-1, :3]

    def build(self, device: torch.device) -> Any:
        """The `Atlas` of all that were added."""
        texels = np.concatenate([np.zeros(0, np.uint32), *self._texels], out=aligned_zeros(self._size, np.uint32))
        self._texels = [texels]
        textures, levels = np.array(self._textures, record_dtype(Texture)), np.array(self._levels, record_dtype(Level))
        return with_arrays(Atlas, device, textures=textures, levels=levels, texels=texels)


@wp.func
def level_for(texture: Texture, footprint: float) -> tuple[int, float]:
    """The level for a pixel that covers `footprint` of the image's width, and the share of the next one."""
    # A float's bits are a piecewise linear log2: the exponent is the level, and the mantissa the way to the next.
    detail = wp.clamp(
        wp.cast(footprint * texture.resolution, wp.int32) - wp.static(127 << 23), 0, (texture.count - 1) << 23
    )
    fraction = float(detail & wp.static(2**23 - 1)) * wp.static(2.0**-23)
    # Only the first quarter of the way blends two levels, which saves lookups and errs towards the calmer one.
    return texture.first + (detail >> 23) + int(fraction >= 0.25), wp.where(fraction < 0.25, 4.0 * fraction, 0.0)


@wp.func
def lookup_in(level: Level, points: Vectors) -> Integers:
    """For four (u, v, face), with u and v from 0 to 1: the texels above left and below left of each, and its place
    between them, as 256ths across in one byte and down in the next.
    """
    xs = points[0] * level.size[0] + wp.vec4(128.0)
    ys = points[1] * level.size[1] + points[2] * level.size[2] + wp.vec4(128.0)
    lookup = Integers()
    for lane in range(LANES):
        x, y = int(xs[lane]), int(ys[lane])
        lookup[0, lane] = level.first + (y >> 8) * level.stride + (x >> 8)
        lookup[1, lane] = lookup[0, lane] + level.stride
        lookup[2, lane] = x & 255 | (y & 255) << 8
    return lookup


@wp.func
def bilinear(a: wp.uint32, b: wp.uint32, c: wp.uint32, d: wp.uint32, place: int) -> wp.vec3:
    """The colour among two texels and the two below them. Red and blue are weighed in the halves of one integer."""
    across, down = wp.uint32(place & 255), wp.uint32(place >> 8)
    outer, middle = wp.uint32(0xFF00FF), wp.uint32(0xFF00)
    of_d = (across * down) >> wp.uint32(8)
    of_b, of_c = across - of_d, down - of_d
    of_a = wp.uint32(256) - across - of_c
    both = (a & outer) * of_a + (b & outer) * of_b + (c & outer) * of_c + (d & outer) * of_d
    green = (a & middle) * of_a + (b & middle) * of_b + (c & middle) * of_c + (d & middle) * of_d
    red, blue = float(int(both & wp.uint32(0xFFFF))), float(int(both >> wp.uint32(16)))
    return wp.vec3(red, float(int(green >> wp.uint32(8))), blue) * wp.static(1 / 255 / 256)


@wp.func
def _sample_level(atlas: wp.ref[Atlas], level: int, points: Vectors) -> wp.vec3:
    texels, lookup = unchecked(atlas.texels), lookup_in(atlas.levels[level], points)
    upper, lower = lookup[0, 0], lookup[1, 0]
    return bilinear(texels[upper], texels[upper + 1], texels[lower], texels[lower + 1], lookup[2, 0])


@wp.func
def sample(atlas: wp.ref[Atlas], texture: Texture, points: Vectors, footprint: float) -> wp.vec3:
    """The texture's mean within `footprint` of the first of four points."""
    level, blend = level_for(texture, footprint)
    colour = _sample_level(atlas, level, points)
    if blend > 0.0:
        colour += (_sample_level(atlas, level + 1, points) - colour) * blend
    return colour
