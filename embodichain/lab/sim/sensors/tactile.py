"""A grid of taxels, which spreads the engine's few contact points over the patch that a soft pad would touch."""

from typing import TYPE_CHECKING, Any, Literal

import mujoco
import numpy as np
import torch
import warp as wp
from torch import Tensor

from embodichain.lab.sim.sensors.base import register_sensor
from embodichain.lab.sim.sensors.mount import MountedSensor, MountedSensorCfg, body_of, resolve_parent_nodes
from embodichain.lab.sim.sensors.tactile_kernels import Pad, Shapes, read_taxels
from embodichain.utils import ConfigError, configclass
from embodichain.utils.field_types import Count, Positive
from embodichain.utils.kernels import Launcher, struct_of
from embodichain.utils.memory import check_fits
from embodichain.utils.names import unknown
from embodichain.utils.rotations import composed, matrix_to_quat
from embodichain.utils.tensors import known_ids, upload

if TYPE_CHECKING:
    from embodichain.lab.sim.manager import SimulationManager

# The pad's X and Y in the geom's axes, for each face.
_FACE_AXES = {
    "+x": ((0, 1, 0), (0, 0, 1)),
    "-x": ((0, -1, 0), (0, 0, 1)),
    "+y": ((-1, 0, 0), (0, 0, 1)),
    "-y": ((1, 0, 0), (0, 0, 1)),
    "+z": ((1, 0, 0), (0, 1, 0)),
    "-z": ((-1, 0, 0), (0, 1, 0)),
}


@configclass(kw_only=True)
class TactileCfg(MountedSensorCfg):
    """A flat pad on a link's surface, which faces along its own +Z. Give `offset` and `size`, or `geom` and `face`."""

    size: tuple[Positive, Positive] | None = None
    """Metres along its X and Y."""
    geom: str | None = None
    """A named box, as "name" or "uid/name". The pad covers one of its faces, and feels no other geom's contacts."""
    face: Literal["+x", "-x", "+y", "-y", "+z", "-z"] = "+z"
    resolution: tuple[Count, Count] = (16, 16)
    """The taxels along its X and Y."""
    stiffness: Positive = 2e8
    """Pascals for each metre of indentation. The default is 2 mm of a gel with a modulus of 0.4 MPa."""
    thickness: Positive = 0.002
    """The deepest indentation. The link's surface must also lie about this near to the pad's plane."""
    enable_depth: bool = False

    def get_data_types(self) -> list[str]:
        return ["normal", "shear", *["depth"] * self.enable_depth]


@register_sensor("Tactile", TactileCfg)
class Tactile(MountedSensor):
    """The force on each taxel in the substep just taken, in newtons. Rows run along the pad's Y, columns along its X.

    `normal` (B, H, W) presses into the pad, `shear` (B, H, W, 2) is along its X and Y, and `depth` (B, H, W) is the
    indentation in metres.

    Attributes:
        taxel_positions: (H, W, 2), their centres in the pad's frame.
    """

    cfg: TactileCfg
    updates_some_envs = True

    def __init__(self, config: TactileCfg, *, owner: "SimulationManager") -> None:
        super().__init__(config, owner=owner)
        cfg, (columns, rows) = self.cfg, self.cfg.resolution
        if cfg.geom is not None and (cfg.size or cfg.offset != type(cfg.offset)()):
            raise ConfigError("the pad covers a face of it, and so takes no offset and no size", "geom")
        if cfg.geom is None and (cfg.size is None or cfg.offset.parent is None or cfg.face != "+z"):
            raise ConfigError("a Tactile sensor needs either offset.parent and size, or geom and face")
        check_fits(16 * self.num_instances * rows * columns, f"a pad of {columns} x {rows} taxels", self.device)
        self._geom: str | None = None
        size = cfg.size or self._cover(str(cfg.geom))
        x, y = (
            (torch.arange(n) + 0.5).float() * length / n - length / 2
            for n, length in zip(cfg.resolution, size, strict=True)
        )
        self.taxel_positions = torch.stack(torch.meshgrid(x, y, indexing="xy"), 2).to(self.device)
        out = self._allocate(normal=(rows, columns), shear=(rows, columns, 2))
        depth = self._allocate(depth=(rows, columns))["depth"] if cfg.enable_depth else out["normal"][:0]
        self._pad = {"half": wp.vec2(*size) / 2.0, "columns": columns, "rows": rows, "thickness": cfg.thickness}
        self._pad["compliance"] = rows * columns / (cfg.stiffness * size[0] * size[1])
        self._read = Launcher(
            read_taxels,
            self.device,
            divides_from=128,
            local=self._mount.local,
            gaps=out["normal"].flatten(1).clone(),
            is_pressed=out["normal"][:, 0, 0].bool(),
            normal=out["normal"].flatten(1),
            shear=out["shear"].flatten(1, 2),
            depth=depth.flatten(1),
        )
        self._scene: object = None

    def update(self, env_ids: Tensor | None = None, **kwargs: Any) -> None:
        """Read those of `env_ids`, or of all envs, that have changed since they were last read."""
        world, (poses, velocities) = self.world, self.world.frames()
        if self._scene is not world.scene:
            self._bind_scene()
            self._stale.mark()
        if not len(ids := self._stale.find(world, env_ids)):
            return
        self._read(
            len(ids),
            envs=known_ids(ids, self.num_instances, self.device),
            rows=world.contacts.rows,
            bounds=world.contacts.bounds,
            substep=world.contacts.substeps - 1,
            poses=poses,
            velocities=velocities,
            geoms=world.shapes.geoms(),
        )
        self._stale.clear(world, ids)

    def _cover(self, name: str) -> tuple[float, float]:
        """Mount the pad on a face of a box. Returns its size."""
        model = self.world.model
        names = [own for own in (model.geom(geom).name for geom in range(model.ngeom)) if own]
        if not (found := [own for own in names if name in (own, own.partition("/")[2])]):
            raise ConfigError(unknown("geom that collides", name, names), "geom")
        if len(found) > 1:
            raise ConfigError(f"{name!r} is ambiguous: it could be {' or '.join(map(repr, found))}", "geom")
        self._geom, geom = found[0], model.geom(found[0])
        if geom.type[0] != int(mujoco.mjtGeom.mjGEOM_BOX) or not geom.bodyid[0]:
            raise ConfigError(f"{name!r} is no box on a link: place the pad by offset and size", "geom")
        axes = np.array([*_FACE_AXES[self.cfg.face], np.cross(*_FACE_AXES[self.cfg.face])], float)
        on_geom = torch.cat([torch.from_numpy(axes[2] * geom.size), matrix_to_quat(torch.from_numpy(axes.T))])
        self._mount.local[:] = composed(torch.from_numpy(np.r_[geom.pos, np.roll(geom.quat, -1)]), on_geom)
        link = model.body(geom.bodyid[0]).name
        self._mount.attach(resolve_parent_nodes(link, self.sim.assets, self.num_instances))
        width, height = (2 * abs(axes[:2]) @ geom.size).tolist()
        return width, height

    def _bind_scene(self) -> None:
        model, parent = self.world.model, self._mount.parent
        assert parent is not None
        is_own = model.body_weldid[model.geom_bodyid] == model.body_weldid[body_of(parent)]
        if self._geom is not None:
            is_own = np.arange(model.ngeom) == model.geom(self._geom).id
        mesh_of_face = np.repeat(np.arange(model.nmesh), model.mesh_polynum)
        corners = model.mesh_vert[model.mesh_vertadr[mesh_of_face] + model.mesh_polyvert[model.mesh_polyvertadr]]
        planes = np.c_[model.mesh_polynormal, -(model.mesh_polynormal * corners).sum(1)]

        def on_device(values: np.ndarray, dtype: torch.dtype = torch.int32) -> Tensor:
            return upload(np.concatenate([values, np.zeros((1, *values.shape[1:]))]), self.device, dtype)  # Not empty.

        with torch.inference_mode(False):
            shapes = struct_of(
                Shapes,
                kinds=on_device(model.geom_type),
                bodies=on_device(model.geom_bodyid),
                is_own=on_device(is_own),
                first_plane=on_device(np.r_[0, model.mesh_polynum.cumsum()]),
                planes=on_device(planes, torch.float32),
            )
        pad = struct_of(Pad, frame=parent.asset.frame_id(parent.name), **self._pad)
        self._read.bind(shapes=shapes, pad=pad, dt=model.opt.timestep)
        self._scene = self.world.scene
