"""What differs between envs in how the scene looks: the colours of bodies, and the lights."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from embodichain.lab.sim.physics import World
from embodichain.lab.sim.render import light_names
from embodichain.utils.names import Patterns, match
from embodichain.utils.tensors import Ids, Index, checked_ids, checked_values, count, put, refuse_unless


class Appearance:
    """Changes hold until they are set again, also through a reset. N is the number in `env_ids`."""

    def __init__(self, world: World) -> None:
        self._world = world
        self.paints = torch.zeros(world.num_envs, 0, 4, device=world.device)
        """(B, bodies, 4): a colour, and its share against the body's own. Bodies past its end have none."""
        self.lights: dict[str, Tensor] = {}
        """For each light that was varied, (B, 3, 3): its gain less 1, its shift and its tilt."""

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
        self.make_room(total)
        put(self.paints, envs, bodies, values)
        self._world.redraw(envs)

    def make_room(self, bodies: int) -> None:
        """Widen `paints`."""
        if bodies > self.paints.shape[1]:
            with torch.inference_mode(False):
                self.paints = torch.nn.functional.pad(self.paints, (0, 0, 0, bodies - self.paints.shape[1]))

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
        """For snapshots: the live tensors (B, ...), or dicts of them."""
        return {"paints": self.paints, "lights": self.lights}

    def restore(self, saved: Mapping[str, Any], env_ids: Tensor) -> None:
        """Write rows of `saved_tensors` back into some envs. Other keys of `saved` are ignored."""
        paints, lights = saved["paints"], dict(saved.get("lights", {}).items())
        self.make_room(paints.shape[1])
        self.paints[env_ids] = torch.nn.functional.pad(paints, (0, 0, 0, self.paints.shape[1] - paints.shape[1]))
        for name in lights.keys() | self.lights.keys():
            self.change_of(name)[env_ids] = lights.get(name, 0.0)

    def light_changes(self) -> Tensor:
        """(B, L, 3, 3) in the order of `light_names`, with L = 0 if no light was varied."""
        if not self.lights:
            return self.paints.new_zeros(self._world.num_envs, 0, 3, 3)
        return torch.stack([self.change_of(name) for name in self.light_names], 1)
