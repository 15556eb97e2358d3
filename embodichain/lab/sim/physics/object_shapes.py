"""The variant and the scale that each env has of each rigid object."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from embodichain.lab.sim.physics.backend import Backend
from embodichain.lab.sim.scene import Part
from embodichain.utils.tensors import ALL, Index, upload

if TYPE_CHECKING:
    from embodichain.lab.sim.physics.world import World

_GEOM_LENGTHS = ("size", "pos", "aabb", "rbound")
_POWER_OF_SCALE = {"body_ipos": 1, "body_iquat": 0, "body_inertia": 2}


class ObjectShapes:
    """Writes them into the backend's per-env fields. They outlast a reset. N is the number of `envs`."""

    def __init__(self, world: "World") -> None:
        self._world = world
        self.looks = torch.zeros(world.num_envs, 0, 2, dtype=torch.float32, device=world.device)
        """(B, bodies, 2): the variant and the scale. Bodies past its end have 0 and 1."""
        self._parts: dict[int, Part] = {}
        self._tables: dict[int, dict[str, Tensor]] = {}  # Of the bodies that vary, once the backend has them.
        self._varied: set[int] = set()
        self._geoms: Tensor | None = None

    def add(self, body: int, part: Part) -> None:
        """Take note of a rigid object that has joined the scene. The envs take its variants in turn."""
        assert part.variants is not None
        self._parts[body] = part
        if (count := len(part.variants.shapes)) > 1:
            self._vary(body)
            self.looks[:, body, 0] = torch.arange(len(self.looks), device=self.looks.device) % count

    def of(self, body: int, envs: Index = ALL) -> tuple[Tensor, Tensor]:
        """A body's variants (N,) int64 and scales (N,)."""
        own = self.looks[envs, body] if body < self.looks.shape[1] else self._plain(1)[envs, 0]
        return own[:, 0].long(), own[:, 1].clone()

    def set(self, body: int, envs: Index, variants: Tensor, scales: Tensor) -> None:
        """Change a body. A mesh takes the nearest scale that it has hulls at. The mass stays."""
        if self._world.engine == "mjx":
            raise ValueError('the backend "mjx" cannot give envs their own shapes or sizes')
        backend = self._world.backend
        if body not in self._varied:
            self._vary(body)
            self._tables[body] = self._uploaded_tables(body)
            self._write_geoms(backend, body, ALL)
        tables, old_centre = self._tables[body], self._inertial(body, "body_ipos", envs)
        scales = torch.where(tables["is_mesh"][variants], tables["scales"][self._steps(body, scales)], scales)
        self.looks[envs, body] = torch.stack([variants, scales], 1).to(self.looks)
        self._write_geoms(backend, body, envs)
        self._write_inertial(backend, body, envs, old_centre)
        self._world.changed(envs)

    def restore(self, saved: Tensor | None, envs: Tensor) -> None:
        """Write rows of `looks` back. None stands for rows of no width."""
        saved = self.looks[envs, :0] if saved is None else saved
        for body in self._parts:
            rows = saved[:, body] if body < saved.shape[1] else self._plain(1)[envs, 0]
            if body in self._varied or (body < saved.shape[1] and (rows[:, 1] != 1).any()):
                self.set(body, envs, rows[:, 0].long(), rows[:, 1])

    def nominal(self, name: str, envs: Index) -> Tensor:
        """`World.nominal` of a body's inertial field, for each env's own shapes: (N or 1, bodies, ...)."""
        values = self._world.nominal(name)[None]
        if self._varied and self._world.backend:
            values = values.repeat(len(self.looks[envs]), 1, 1)
            for body in self._varied:
                values[:, body] = self._inertial(body, name, envs)
        return values

    def geoms(self) -> Tensor:
        """The physics model's geoms, live: (B or 1, geoms, 11) float32, each a position, wxyz, a size and a mesh."""
        backend = self._world.backend
        if self._geoms is None:
            with torch.inference_mode(False):
                self._geoms = self._geom_rows(backend, ALL, ALL)
        return self._geoms

    def write_into(self, backend: Backend) -> None:
        """Fill a new backend, which has been given the masses and inertias of the one before."""
        self._geoms = None
        for body in self._varied:
            is_new, self._tables[body] = body not in self._tables, self._uploaded_tables(body)
            self._write_geoms(backend, body, ALL)
            if is_new:
                self._write_inertial(backend, body, ALL, self._world.nominal("body_ipos")[body])
            backend.refresh_constants(ALL)

    def _plain(self, bodies: int) -> Tensor:
        return upload([0, 1], self.looks.device, self.looks.dtype).expand(len(self.looks), bodies, 2)

    def _vary(self, body: int) -> None:
        self._varied.add(body)
        self._geoms = None
        with torch.inference_mode(False):
            self.looks = torch.cat([self.looks, self._plain(max(body + 1 - self.looks.shape[1], 0))], 1)

    def _uploaded_tables(self, body: int) -> dict[str, Tensor]:
        part = self._parts[body]
        variants = part.variants
        assert variants is not None
        tables = variants.slot_tables(self._world.model, part.uid)
        tables |= {name: np.array([shape.inertial[name] for shape in variants.shapes]) for name in _POWER_OF_SCALE}
        tables |= {"scales": variants.hull_scales, "is_mesh": np.array([bool(x.hulls) for x in variants.shapes])}
        with torch.inference_mode(False):
            return {name: upload(values, self.looks.device) for name, values in tables.items()}

    def _steps(self, body: int, scales: Tensor) -> Tensor:
        return (scales[:, None] - self._tables[body]["scales"]).abs().argmin(1)

    def _inertial(self, body: int, name: str, envs: Index) -> Tensor:
        variants, scales = self.of(body, envs)
        return self._tables[body][name][variants] * scales[:, None] ** _POWER_OF_SCALE[name]

    def _write_geoms(self, backend: Backend, body: int, envs: Index) -> None:
        (variants, scales), tables = self.of(body, envs), self._tables[body]
        first, steps = int(self._world.model.body_geomadr[body]), self._steps(body, scales)
        slots = slice(first, first + tables["is_used"].shape[2])
        for name in (*_GEOM_LENGTHS, "quat", "dataid"):
            field, rows = backend.parameter(f"geom_{name}"), tables[name][variants, steps].flatten(1)
            rows = rows * scales[:, None] if name in _GEOM_LENGTHS else rows
            field[envs, slots] = rows.view(len(rows), *field[0, slots].shape).to(field)
        backend.use_geoms(body, slots, envs, tables["is_used"][variants, steps])
        if self._geoms is not None:
            self._geoms[envs, slots] = self._geom_rows(backend, envs, slots)

    def _geom_rows(self, backend: Backend, envs: Index, geoms: Index) -> Tensor:
        names = [f"geom_{name}" for name in ("pos", "quat", "size", "dataid")]
        fields = [backend.parameter(x)[envs] if self._varied else self._world.nominal(x)[None] for x in names]
        return torch.cat([torch.atleast_3d(field[:, geoms]).float() for field in fields], 2)

    def _write_inertial(self, backend: Backend, body: int, envs: Index, old_centre: Tensor) -> None:
        world = self._world
        new = {name: self._inertial(body, name, envs) for name in _POWER_OF_SCALE}
        if "body_mass" in world.varied_parameters:
            new["body_inertia"] *= backend.parameter("body_mass")[envs, body, None] / world.nominal("body_mass")[body]
        if world.scene.shifts_mass:  # If not, it is a lone primitive, whose centre and axes stay.
            new["body_ipos"] += backend.parameter("body_ipos")[envs, body] - old_centre
        for name in new if world.scene.shifts_mass else ["body_inertia"]:
            world.varied_parameters.add(name)
            backend.parameter(name)[envs, body] = new[name].to(backend.parameter(name))
        backend.refresh_constants(envs)
