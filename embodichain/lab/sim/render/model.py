"""A MuJoCo model in the arrays that the kernels read. All envs and sensors share one copy."""

import functools
from dataclasses import dataclass
from typing import Any

import mujoco
import numpy as np
import torch
import warp as wp

from embodichain.lab.sim.render.arrays import records, with_arrays
from embodichain.lab.sim.render.geometry import meshes, shapes
from embodichain.lab.sim.render.geometry.meshes import Meshes
from embodichain.lab.sim.render.geometry.shapes import Grid, Shape, visible_geoms
from embodichain.lab.sim.render.geometry.skins import Skin, SkinPoser
from embodichain.lab.sim.render.shading.lights import Light, body_masses, light_records
from embodichain.lab.sim.render.shading.materials import FROM_CORNERS, Material, material_of
from embodichain.lab.sim.render.shading.textures import Atlas, AtlasBuilder
from embodichain.lab.sim.render.workers import Workers
from embodichain.lab.sim.scene import UNNAMED_ACTOR, mask_id_of
from embodichain.utils.kernels import record_dtype

_SKIN_SLOTS_ON_A_GPU = 32
_SCENERY = mask_id_of(UNNAMED_ACTOR)


@wp.struct
class RenderModel:
    """The first four have an entry for each geom, and the opaque geoms come first."""

    shapes: wp.array[Shape]
    materials: wp.array[Material]
    grids: wp.array[Grid]
    mask_ids: wp.array[int]  # And before them a 0, for a miss.
    opaque_count: int
    meshes: Meshes
    nodes_per_slot: int  # Of skins.
    heights: wp.array[float]
    atlas: Atlas
    sky: int
    lights: wp.array[Light]
    ambient: wp.vec3
    body_mass: wp.array[wp.vec4]  # The centre of mass in the body's frame, then the mass.


@dataclass
class Drawn:
    """Something that is seen, with the fields of its `Shape` and its `Material`."""

    kind: str  # "geom", "site", "skin" or "tendon".
    shape: dict[str, Any]
    material: dict[str, Any]
    mask_id: int
    body: int
    mesh: tuple[int, int] | None = None  # A geom's type and the id of its data.
    grid: tuple[int, ...] = (0,) * 5


class LoadedModel:
    """Holds a model's meshes and textures, and gives a `RenderModel` for each choice of what to show."""

    def __init__(
        self, model: mujoco.MjModel, mask_ids: np.ndarray, variants: np.ndarray, device: torch.device, workers: Workers
    ) -> None:
        """As `Renderer` takes them. Sites, skins and tendons have the mask id of a geom of their body."""
        shapes.check_drawable(model)
        model = with_textures(model)
        self._device, self._selections = device, dict[tuple[bool, bool], Any]()
        atlas, skins = AtlasBuilder(), {index: Skin(model, index) for index in visible_geoms(model, "skin")}
        number_of = functools.cache(functools.partial(atlas.add_from, model))
        self._drawn = drawn_in(model, mask_ids, variants, skins, number_of)
        skies = np.flatnonzero(model.tex_type == mujoco.mjtTexture.mjTEXTURE_SKYBOX)
        lights, ambient = light_records(model)
        self.light_count, self.body_trees = len(lights), model.body_rootid.copy()
        self.has_meshes = any(own.shape["kind"] == shapes.MESH for own in self._drawn)
        self.skin_posers: list[SkinPoser] = []
        """One for each worker, if there are skins."""
        self._shared = self._load_meshes(model, list(skins.values()), workers) | {
            "heights": self._load_heights(model),
            "sky": number_of(skies[0]) if len(skies) else 0,
            "atlas": atlas.build(device),
            "lights": records(Light, lights),
            "ambient": wp.vec3(*ambient),
            "body_mass": body_masses(model),
        }

    def selection(self, sites: bool = False, tendons: bool = False) -> Any:
        """The `RenderModel` of the geoms and skins, and perhaps of the sites and tendons."""
        if (sites, tendons) not in self._selections:
            drawn = self._selected(sites, tendons)
            self._selections[sites, tendons] = with_arrays(
                RenderModel,
                self._device,
                shapes=records(Shape, [own.shape for own in drawn]),
                materials=records(Material, [own.material for own in drawn]),
                grids=np.array([own.grid for own in drawn], record_dtype(Grid)),
                mask_ids=np.array([0, *(own.mask_id for own in drawn)], np.int32),
                opaque_count=sum(int(own.material["alpha"] >= 1) for own in drawn),
                **self._shared,
            )
        return self._selections[sites, tendons]

    @property
    def geom_bodies(self) -> list[int]:
        """The body of each geom of `selection()`."""
        return [own.body for own in self._selected(False, False)]

    def _selected(self, sites: bool, tendons: bool) -> list[Drawn]:
        drawn = [own for own in self._drawn if {"site": sites, "tendon": tendons}.get(own.kind, True)]
        return sorted(drawn, key=lambda own: own.material["alpha"] < 1)

    def _load_meshes(self, model: mujoco.MjModel, skins: list[Skin], workers: Workers) -> dict[str, Any]:
        with_uvs = {own.mesh for own in self._drawn if own.material.get("mapping") == FROM_CORNERS}
        sources = sorted({own.mesh for own in self._drawn if own.mesh}, key=lambda mesh: (mesh not in with_uvs, mesh))
        readers = {shapes.MESH: meshes.mesh_triangles, shapes.HFIELD: meshes.hfield_triangles}
        rigid = [readers[kind](model, index) for kind, index in sources]
        for source, triangles in zip(sources, rigid, strict=True):
            triangles.uvs = triangles.uvs if source in with_uvs else None
        built = meshes.hierarchies([*(skin.triangles for skin in skins), *rigid], workers)
        per_worker = 1 if self._device.type == "cpu" else _SKIN_SLOTS_ON_A_GPU
        slots, of_skins = per_worker * (workers.count if self._device.type == "cpu" else 1), built[: len(skins)]
        everything = [skin.triangles for skin in skins] * slots + rigid
        packed, roots = meshes.packed(
            everything, of_skins * slots + built[len(skins) :], len(skins) * slots, self._device
        )
        root_of, skin_roots = dict(zip(sources, roots[len(skins) * slots :], strict=False)), iter(roots)
        for own in self._drawn:
            own.shape["root"] = next(skin_roots) if own.kind == "skin" else root_of[own.mesh] if own.mesh else -1
        for first in range(0, slots if skins else 0, per_worker):
            self.skin_posers.append(SkinPoser(skins, of_skins, packed, first, per_worker, self._device))
        return {"meshes": packed, "nodes_per_slot": int(roots[len(skins)])}

    def _load_heights(self, model: mujoco.MjModel) -> np.ndarray:
        parts = [np.zeros(0)]
        for own in self._drawn:
            if own.mesh and own.mesh[0] == shapes.HFIELD:
                own.grid, heights = shapes.height_grid(model, own.mesh[1], sum(map(len, parts)))
                parts.append(heights)
        return np.concatenate(parts, dtype=np.float32)


def with_textures(model: mujoco.MjModel) -> mujoco.MjModel:
    """The model, with the pixels of those textures that it holds by reference."""
    return mujoco.mj_embedAssets(model) if (model.tex_adr < 0).any() else model


def drawn_in(
    model: mujoco.MjModel, mask_ids: np.ndarray, variants: np.ndarray, skins: dict[int, Skin], number_of: Any
) -> list[Drawn]:
    """All that can be seen of a model. `number_of` gives the number in an atlas of one of its textures."""
    drawn = []

    def add(kind: str, index: int, shape: dict[str, Any], body: int, has_uvs: bool = False, **more: Any) -> None:
        owner = body
        while owner and not model.body_geomnum[owner]:
            owner = model.body_parentid[owner]
        mask_id = mask_ids[index] if kind == "geom" else mask_ids[model.body_geomadr[owner]] if owner else _SCENERY
        material = material_of(model, kind, index, shape, has_uvs, number_of)
        drawn.append(Drawn(kind, shape, material, int(mask_id), int(body), **more))

    hidden_variants = [geom for geom in np.flatnonzero(variants > 0).tolist() if shapes.rgba_of(model, geom)[3] > 0]
    for geom in sorted({*visible_geoms(model), *hidden_variants}):
        shape = shapes.geom_shape(model, geom) | {"is_geom": True, "variant": int(variants[geom])}
        data = int(model.geom_dataid[geom])
        has_uvs = shape["kind"] == shapes.MESH and model.mesh_texcoordadr[data] >= 0
        mesh = (shape["kind"], data) if shape["kind"] in (shapes.MESH, shapes.HFIELD) else None
        add("geom", geom, shape, shape["body"], has_uvs, mesh=mesh)
    for index, skin in skins.items():
        shape = shapes.skin_shape(model) | {"tree": model.body_rootid[skin.main_body], "end_body": skin.main_body}
        add("skin", index, shape, skin.main_body, has_uvs=True)
    for site in visible_geoms(model, "site"):
        if model.site_type[site] != shapes.MESH:
            add("site", site, shapes.site_shape(model, site), model.site_bodyid[site])
    for tendon in visible_geoms(model, "tendon"):
        for shape in shapes.tendon_shapes(model, tendon):
            add("tendon", tendon, shape, shape["body"])
    return drawn
