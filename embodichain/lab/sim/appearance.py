"""What differs between envs in how the scene looks: colours, textures, backgrounds and lights."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from embodichain.lab.sim.physics import World
from embodichain.lab.sim.render import AtlasBuilder, light_names
from embodichain.utils.memory import check_fits
from embodichain.utils.names import Patterns, match
from embodichain.utils.tensors import Ids, Index, checked_ids, checked_values, count, put, refuse_unless, upload

_BYTES_PER_TEXEL = 16  # With its mipmaps, and while it is copied into the pool.


class Appearance:
    """Changes hold until they are set again, also through a reset. N is the number in `env_ids`."""

    def __init__(self, world: World) -> None:
        self._world = world
        self.paints = torch.zeros(world.num_envs, 0, 4, dtype=torch.float32, device=world.device)
        """(B, bodies, 4): a colour, and its share against the body's own. Bodies past its end have none."""
        self.lights: dict[str, Tensor] = {}
        """For each light that was varied, (B, 3, 3): its gain less 1, its shift and its tilt."""
        self.textures = self.paints.clone()
        """(B, mask ids, 4): a texture's number, its scale and its offset. Ids past its end keep their own look."""
        self.backgrounds: Tensor | None = None
        """(B,) int32: the number of the texture that is shown in place of the sky, or 0."""
        self._pool, self._atlas = AtlasBuilder(), None
        self._numbers: dict[tuple[str, int | None], int] = {}

    @property
    def light_names(self) -> list[str]:
        """The lights that are on: "uid/name" for a file's or an added one, "sun" and "headlight"."""
        return self._world.scene.derived(light_names)

    def paint(self, bodies: Index, envs: Index, rgb: Any, strength: Any) -> None:
        """Lay `rgb` (N, bodies, 3) over some bodies' own colours. Body 0 is the ground and a file's scenery."""
        total = self._world.model.nbody
        shape = count(envs, self._world.num_envs), count(bodies, total)
        rgb, strength = (
            checked_values("rgb", rgb, (*shape, 3), self.paints),
            checked_values("strength", strength, shape, self.paints),
        )
        values = torch.cat([rgb, strength[..., None]], 2)
        refuse_unless((values >= 0) & (values <= 1), "rgb and strength must be from 0 to 1")
        self.paints = _widened(self.paints, total)
        put(self.paints, envs, bodies, values)
        self._world.redraw(envs)

    def add_textures(self, images: Iterable[Any], max_size: int | None = None) -> list[int]:
        """Put images into the pool that all envs share, and return their numbers, which start at 1.

        Args:
            images: Paths of image files, or RGB arrays (H, W, 3) uint8. A file is loaded only once.
            max_size: Shrink an image whose longer side has more pixels than this.
        """
        numbers = []
        for image in images:
            key = (os.path.realpath(image), max_size) if isinstance(image, str | os.PathLike) else None
            if key is None or (number := self._numbers.get(key)) is None:
                number, self._atlas = self._pool.add(_pixels_of(image, max_size)[None]), None
            if key is not None:
                self._numbers[key] = number
            numbers.append(number)
        return numbers

    def get_texture(self, number: int) -> np.ndarray:
        """The RGB image (H, W, 3) uint8 that has a number from `add_textures`."""
        if not 0 < number < len(self._pool):
            raise ValueError(
                f"expected a number from add_textures, which has given {len(self._pool) - 1}; got {number}"
            )
        return self._pool.images(number)[0].copy()

    def set_texture(
        self, mask_ids: Sequence[int], textures: Any, scale: Any = 1.0, offset: Any = 0.0, env_ids: Ids = None
    ) -> None:
        """Cover K links, objects, pieces of furniture or the ground with textures, in place of their own colours.

        A texture is projected along each geom's axes, so a mesh needs no texture coordinates.

        Args:
            mask_ids: Their ids in `sim.mask_labels`.
            textures: (N, K) numbers from `add_textures`. 0 gives back their own look.
            scale: (N, K), how often the texture repeats in a metre.
            offset: (N, K, 2), how far it is shifted, in its own widths and heights.
        """
        world, scene = self._world, self._world.scene
        envs, ids = checked_ids(env_ids, world.num_envs, world.device), [int(own) for own in mask_ids]
        if not all(0 < own <= (end := scene.total("nbody") + scene.total("ngeom") + 2) for own in ids):
            raise ValueError(f"mask_ids must be keys of sim.mask_labels, from 1 to at most {end}; got {ids}")
        shape = count(envs, world.num_envs), len(ids)
        scale = checked_values("scale", scale, shape, self.paints)[..., None]
        offset = checked_values("offset", offset, (*shape, 2), self.paints)
        refuse_unless((scale > 0) & (scale < 1e6) & offset.isfinite(), "scale must be from 0 to 1e6, and offset finite")
        values = torch.cat([self._checked_numbers(textures, shape)[..., None], scale, offset % 1], 2)
        self.textures = _widened(self.textures, max(ids, default=0) + 1)
        put(self.textures, envs, upload(np.array(ids, np.int64), world.device), values)
        world.redraw(envs)

    def set_background(self, textures: Any, env_ids: Ids = None) -> None:
        """Show `textures` (N,), stretched over each camera's image, in place of the sky. 0 gives back the sky."""
        envs = checked_ids(env_ids, self._world.num_envs, self._world.device)
        numbers = self._checked_numbers(textures, (count(envs, self._world.num_envs),))
        self._own_backgrounds()[envs] = numbers.int()
        self._world.redraw(envs)

    def vary_lights(
        self, lights: Patterns = ".*", gain: Any = 1.0, shift: Any = 0.0, tilt: Any = 0.0, env_ids: Ids = None
    ) -> None:
        """Change the lights that regular expressions match, each from how it was configured.

        Args:
            gain: (N, 3), which multiplies its red, green and blue.
            shift: (N, 3), metres added to its position, in arena axes.
            tilt: (N, 3), added to its unit direction.
        """
        world, names = self._world, self.light_names
        envs = checked_ids(env_ids, world.num_envs, world.device)
        given = {"gain": gain, "shift": shift, "tilt": tilt}
        gain, shift, tilt = (
            checked_values(name, x, (count(envs, world.num_envs), 3), self.paints) for name, x in given.items()
        )
        change = torch.stack([gain - 1, shift, tilt], 1)
        refuse_unless(
            change.isfinite().all(1) & (gain >= 0), "gain, shift and tilt must be finite, and gain not negative"
        )
        for index in match("light", lights, names):
            self.change_of(names[index])[envs] = change
        world.redraw(envs)

    def change_of(self, light: str) -> Tensor:
        """A light's entry in `lights`."""
        if light not in self.lights:
            with torch.inference_mode(False):
                self.lights[light] = self.paints.new_zeros(self._world.num_envs, 3, 3)
        return self.lights[light]

    def saved_tensors(self) -> dict[str, Any]:
        """For snapshots: the live tensors (B, ...), or dicts of them. The pool of textures is not among them."""
        backgrounds = self.paints.new_zeros(len(self.paints)).int() if self.backgrounds is None else self.backgrounds
        return {"paints": self.paints, "lights": self.lights, "textures": self.textures, "backgrounds": backgrounds}

    def check_saved(self, saved: Mapping[str, Any]) -> None:
        """Raise if rows of `saved_tensors` use textures that the pool does not have."""
        used = [saved["textures"][..., 0].flatten(), saved["backgrounds"]] if "textures" in saved else []
        if (most := max((int(own.max()) for own in used if len(own)), default=0)) >= len(self._pool):
            raise ValueError(f"the snapshot uses texture {most}, and {len(self._pool) - 1} have been added")

    def restore(self, saved: Mapping[str, Any], env_ids: Tensor) -> None:
        """Write rows of `saved_tensors` back into some envs. Other keys of `saved` are ignored."""
        self.check_saved(saved)
        for name in ("paints", "textures"):  # The first release saved no textures and no backgrounds.
            rows = saved.get(name, self.paints[env_ids, :0])
            setattr(self, name, table := _widened(getattr(self, name), rows.shape[1]))
            table[env_ids] = _widened(rows, table.shape[1])
        if len(self._pool) > 1:
            self._own_backgrounds()[env_ids] = saved.get("backgrounds", 0)
        lights = dict(saved.get("lights", {}).items())
        for name in lights.keys() | self.lights.keys():
            self.change_of(name)[env_ids] = lights.get(name, 0.0)

    def for_drawing(self) -> dict[str, Any]:
        """The fields of `Views` for what has been changed. `light_changes` is in the order of `light_names`."""
        fields: dict[str, Any] = {"paints": self.paints} if self.paints.shape[1] else {}
        if self.lights:
            fields["light_changes"] = torch.stack([self.change_of(name) for name in self.light_names], 1)
        if len(self._pool) > 1:
            self._atlas = self._atlas or self._pool.build(self._world.device)
            fields |= {"texture_pool": self._atlas, "backgrounds": self.backgrounds}
            fields["textures"] = self.textures if self.textures.shape[1] else None
        return fields

    def _own_backgrounds(self) -> Tensor:
        if self.backgrounds is None:
            with torch.inference_mode(False):
                self.backgrounds = self.paints.new_zeros(len(self.paints), dtype=torch.int32)
        return self.backgrounds

    def _checked_numbers(self, textures: Any, shape: tuple[int, ...]) -> Tensor:
        numbers, last = checked_values("textures", textures, shape, self.paints), len(self._pool) - 1
        is_known = (numbers >= 0) & (numbers <= last) & (numbers % 1 == 0)
        refuse_unless(is_known, f"textures must be 0, or numbers from add_textures, which has given {last}")
        return numbers.clamp(0, last)  # A GPU's step does not wait for the check.


def _widened(table: Tensor, width: int) -> Tensor:
    """(B, at least `width`, 4), padded with zeros."""
    if width <= table.shape[1]:
        return table
    with torch.inference_mode(False):
        return torch.nn.functional.pad(table, (0, 0, 0, width - table.shape[1]))


def _pixels_of(image: Any, max_size: int | None) -> np.ndarray:
    if isinstance(image, str | os.PathLike):
        try:
            with Image.open(image) as file:
                picture = ImageOps.exif_transpose(file)
                if picture.mode.startswith("I"):  # Pillow would cut 16 bits of grey off at 255.
                    picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
                picture = picture.convert("RGBA").convert("RGB")
        except OSError as error:
            raise ValueError(f"cannot read the texture {os.fspath(image)}: {error}") from None
    else:
        pixels = image.numpy(force=True) if isinstance(image, Tensor) else np.asarray(image)
        if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] not in (3, 4) or not pixels.size:
            raise ValueError(f"a texture is a file or (H, W, 3) uint8, got {pixels.shape} {pixels.dtype}")
        picture = Image.fromarray(pixels[..., :3])
    if max_size is not None:
        picture.thumbnail((max_size, max_size))
    check_fits(_BYTES_PER_TEXEL * picture.width * picture.height, "one more texture (max_size can shrink them)")
    return np.asarray(picture)
