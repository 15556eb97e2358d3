"""Events that give each env its own textures and background, from a folder of images or from generated patterns."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from embodichain.lab.gym.task_env import TaskEnv
from embodichain.utils.field_types import Count, FilePath, Fraction, Period
from embodichain.utils.names import Names, match

_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tga", ".tif", ".tiff", ".webp")
_PATTERN_SIZE = 128


class _Pool:
    """The images in `texture_folder` and its subfolders, or else generated patterns."""

    def __init__(self, env: TaskEnv, folder: str | None, patterns: int, max_size: int | None) -> None:
        numbers = env.sim.appearance.add_textures(_patterns(patterns) if folder is None else _files(folder), max_size)
        self._numbers = torch.tensor(numbers, device=env.sim.device)

    def picked(self, draws: Tensor, chance: float) -> Tensor:
        """A texture's number for each uniform draw that is below `chance`, and 0 for the others."""
        last = len(self._numbers) - 1
        return self._numbers[(draws / max(chance, 1e-9) * (last + 1)).clamp(max=last).long()] * (draws < chance)


class RandomizeTexture:
    """Cover each of `parts` with a random texture, at a random offset, repeated within `scale` times a metre.

    Args:
        parts: Regular expressions for the names in `sim.mask_labels`: "default_plane", an object's uid, "uid/link", or
            "uid/geom" for furniture.
        texture_folder: Images to choose from. Without it, there are as many generated `patterns`.
        max_size: Shrink an image whose longer side has more pixels than this.
        chance: That a part gets a texture, and does not keep its own look.
    """

    def __init__(
        self,
        env: TaskEnv,
        parts: Names = ".*",
        texture_folder: FilePath | None = None,
        patterns: Count = 64,
        max_size: Count | None = None,
    ) -> None:
        ids, names = zip(*env.sim.mask_labels.items(), strict=True)
        self._mask_ids = [ids[index] for index in match("part", parts, names)]
        self._pool = _Pool(env, texture_folder, patterns, max_size)

    def __call__(self, env: TaskEnv, env_ids: Tensor, scale: Period = (1.0, 8.0), chance: Fraction = 1.0) -> None:
        draws = env.rng.uniform(size=4 * len(self._mask_ids), env_ids=env_ids).view(-1, len(self._mask_ids), 4)
        textures, scales = self._pool.picked(draws[..., 0], chance), scale[0] * (scale[1] / scale[0]) ** draws[..., 1]
        env.sim.appearance.set_texture(self._mask_ids, textures, scales, draws[..., 2:], env_ids)


class RandomizeBackground:
    """Show a random image in place of the sky. The arguments are those of `RandomizeTexture`."""

    def __init__(
        self, env: TaskEnv, texture_folder: FilePath | None = None, patterns: Count = 64, max_size: Count | None = None
    ) -> None:
        self._pool = _Pool(env, texture_folder, patterns, max_size)

    def __call__(self, env: TaskEnv, env_ids: Tensor, chance: Fraction = 1.0) -> None:
        env.sim.appearance.set_background(self._pool.picked(env.rng.uniform(env_ids=env_ids), chance), env_ids)


def _files(folder: str) -> list[Path]:
    root = Path(folder).expanduser()
    files = [path for path in sorted(root.rglob("*")) if path.suffix.lower() in _SUFFIXES and path.is_file()]
    # Hidden ones, such as the "._" files that macOS leaves beside images, are no pictures.
    if not (files := [path for path in files if not any(part[0] == "." for part in path.relative_to(root).parts)]):
        raise ValueError(f"the texture_folder {folder} " + ("has no images" if root.is_dir() else "is not a folder"))
    return files


def _patterns(count: int) -> Iterator[np.ndarray]:
    """Checks, stripes, clouds and spots in two colours, which tile without a seam. They are the same in every run."""
    rng, (y, x) = np.random.default_rng(0), np.indices((_PATTERN_SIZE, _PATTERN_SIZE)) * 2 * np.pi / _PATTERN_SIZE
    frequencies = np.hypot(*np.meshgrid(*[np.fft.fftfreq(_PATTERN_SIZE, 1 / _PATTERN_SIZE)] * 2))
    for index in range(count):
        across, down = rng.integers(1, 5, 2)
        noise = np.fft.ifft2(np.fft.fft2(rng.normal(size=x.shape)) / (frequencies + 2) ** rng.uniform(1, 3)).real
        noise = (noise - noise.mean()) / noise.std()
        shares = (
            np.sin(across * x + 0.01) * np.sin(down * y + 0.01) > 0,
            0.5 + np.sin(across * x + (down - 2) * y + rng.uniform(0, 1.5) * noise) * rng.uniform(0.5, 2),
            0.5 + noise / 4,
            noise > 0.5,
        )[index % 4]
        first, second = rng.uniform(0, 255, (2, 3))
        yield (first + np.clip(shares, 0, 1)[..., None] * (second - first)).astype(np.uint8)
