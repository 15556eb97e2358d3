"""Textures with their mipmaps in one array, and filtered lookups in them."""

import mujoco
import numpy as np
import torch
import warp as wp

wp.set_module_options({"enable_backward": False})

# A texel's channels lie 21 bits apart in one integer, so that one multiplication weighs all three.
_LANE = 21
_WEIGHT_BITS = 12
_CHANNEL = wp.constant(wp.int64(2**_LANE - 1))


@wp.struct
class Level:
    """One mipmap of one image. It has a border of one texel all round, so that lookups never wrap."""

    first: int
    stride: int
    size: wp.vec2


@wp.struct
class Texture:
    """`count` levels for each of its one or six images, from `first` on. It is absent if `count` is 0."""

    first: int
    count: int
    resolution: float


class Atlas:
    """Collects the textures that are asked for."""

    def __init__(self, model: mujoco.MjModel) -> None:
        self._model = model
        self._known: dict[int, tuple[int, int, float]] = {-1: (0, 0, 0.0)}
        self.levels: list[tuple[int, int, tuple[int, int]]] = []
        self.texels: list[np.ndarray] = [np.zeros(0, np.int64)]

    def add(self, texture: int) -> tuple[int, int, float]:
        """The fields of `Texture` for one of the model's textures, or for -1."""
        if texture not in self._known:
            images, is_cube = self._images(texture)
            first = len(self.levels)
            for image in images:
                self._add_levels(image, "replicate" if is_cube else "circular")
            self._known[texture] = first, (len(self.levels) - first) // len(images), float(max(images.shape[2:]))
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

    def _add_levels(self, image: torch.Tensor, border: str) -> None:
        while True:
            height, width = image.shape[1:]
            red, green, blue = torch.nn.functional.pad(image[None], (1, 1, 1, 1), border)[0].round().long()
            self.levels.append((sum(map(len, self.texels)), width + 2, (width, height)))
            self.texels.append((red | green << _LANE | blue << 2 * _LANE).flatten().numpy())
            if height == width == 1:
                return
            image = torch.nn.functional.adaptive_avg_pool2d(image, (max(height // 2, 1), max(width // 2, 1)))


@wp.func
def _bilinear(texels: wp.array[wp.int64], level: Level, uv: wp.vec2, total: int) -> wp.int64:
    """Four texels around `uv` in [0, 1], with integer weights that sum to `total`."""
    x = int((uv[0] * level.size[0] + 0.5) * 256.0)
    y = int((uv[1] * level.size[1] + 0.5) * 256.0)
    at = level.first + (y >> 8) * level.stride + (x >> 8)
    lower = (total * (y & 255)) >> 8
    upper = total - lower
    upper_right, lower_right = (upper * (x & 255)) >> 8, (lower * (x & 255)) >> 8
    above = texels[at] * wp.int64(upper - upper_right) + texels[at + 1] * wp.int64(upper_right)
    at += level.stride
    return above + texels[at] * wp.int64(lower - lower_right) + texels[at + 1] * wp.int64(lower_right)


@wp.func
def sample(
    texels: wp.array[wp.int64], levels: wp.array[Level], texture: Texture, image: int, uv: wp.vec2, footprint: float
) -> wp.vec3:
    """The mean colour, 0 to 1, over a patch `footprint` wide at `uv`, both in units of the image."""
    # A float's bits are a piecewise linear log2: the exponent is the level, and the mantissa the blend.
    detail = wp.cast(wp.max(footprint * texture.resolution, 1.0), wp.int32) - wp.static(127 << 23)
    detail = wp.min(detail, (texture.count - 1) << 23)
    level = texture.first + image * texture.count + (detail >> 23)
    coarser = (detail >> wp.static(23 - _WEIGHT_BITS)) & wp.static(2**_WEIGHT_BITS - 1)
    inside = wp.vec2(wp.clamp(uv[0], 0.0, 1.0), wp.clamp(uv[1], 0.0, 1.0))
    total = _bilinear(texels, levels[level], inside, wp.static(2**_WEIGHT_BITS) - coarser)
    if coarser > 0:
        total += _bilinear(texels, levels[level + 1], inside, coarser)
    red, green = int(total & _CHANNEL), int((total >> wp.int64(_LANE)) & _CHANNEL)
    blue = int(total >> wp.int64(2 * _LANE))
    return wp.vec3(float(red), float(green), float(blue)) * wp.static(1 / (255 * 2**_WEIGHT_BITS))


@wp.func
def cube_lookup(direction: wp.vec3) -> tuple[int, wp.vec2, float]:
    """The face of a cube map that a direction points at, the `uv` on it, and the `uv` per unit of direction."""
    x, y, z = direction[0], direction[1], direction[2]
    face, major, across = wp.where(z > 0.0, 4, 5), wp.abs(z), wp.vec2(wp.where(z > 0.0, x, -x), -y)
    if wp.abs(x) >= wp.max(wp.abs(y), wp.abs(z)):
        face, major, across = wp.where(x > 0.0, 0, 1), wp.abs(x), wp.vec2(wp.where(x > 0.0, -z, z), -y)
    elif wp.abs(y) >= wp.abs(z):
        face, major, across = wp.where(y > 0.0, 2, 3), wp.abs(y), wp.vec2(x, wp.where(y > 0.0, z, -z))
    scale = 0.5 / wp.max(major, 1e-20)
    return face, across * scale + wp.vec2(0.5), scale
