"""What can be seen of a model, in the arrays that the kernels read. All envs share one copy."""

from concurrent.futures import Executor
from typing import Any

import mujoco
import numpy as np
import torch
import warp as wp
from mujoco import mjtGeom
from numpy.lib.stride_tricks import sliding_window_view

from embodichain.lab.sim.render import meshes
from embodichain.lab.sim.render.bvh import Leaf, Node
from embodichain.lab.sim.render.lights import Light, light_records
from embodichain.lab.sim.render.textures import Atlas, Level, TexelPair, Texture
from embodichain.utils.kernels import record_dtype, warp_device

PLANE, HFIELD, SPHERE, CAPSULE, ELLIPSOID, CYLINDER, BOX, MESH = (
    int(getattr(mjtGeom, f"mjGEOM_{name}"))
    for name in ("PLANE", "HFIELD", "SPHERE", "CAPSULE", "ELLIPSOID", "CYLINDER", "BOX", "MESH")
)

# How a point on a geom finds its place in the texture.
UNTEXTURED, FROM_ABOVE, PER_FACE, AROUND, FROM_CORNERS, CUBE = range(6)

BLOCK = 8
"""Cells along a side of a height field's block. Its roof is its highest sample, or that of a cell beside it."""

ENDLESS = 1e7
"""The half size of a plane without an end."""

CornerNormals: Any = wp.types.matrix((3, 3), wp.int16)
"""A row for each corner of a triangle."""

_VISIBLE_GROUPS = 3
_DEFAULT_RGBA = (0.5, 0.5, 0.5, 1.0)


@wp.struct
class Shape:
    """A geom's form, and its pose on its body. `root` is its first BVH node, or -1 for a primitive."""

    pose: wp.transform
    size: wp.vec3
    centre: wp.vec3  # Of its bounding box, in its own frame.
    half: wp.vec3
    core: wp.vec3  # A tighter bound for round shapes: a box of this half size, grown by `rounding`.
    rounding: float
    kind: int
    root: int
    body: int
    casts_shadow: int


@wp.struct
class Surface:
    """A geom's look. Texture coordinates are multiplied by `uv_scale`, and then shifted by `uv_shift`."""

    colour: wp.vec3
    alpha: float
    emission: float
    specular: float
    shininess: float
    mapping: int
    uv_scale: wp.vec3
    uv_shift: wp.vec2
    texture: Texture


@wp.struct
class Grid:
    """Where a height field's samples and its roofs start in `Geometry.heights`, and how many make a row of each."""

    first: int
    rows: int
    columns: int
    first_roof: int
    blocks: int


@wp.struct
class Geometry:
    shapes: wp.array[Shape]
    surfaces: wp.array[Surface]
    mask_ids: wp.array[int]  # For a miss, and then for each geom.
    grids: wp.array[Grid]  # For each geom.
    heights: wp.array[float]
    nodes: wp.array[Node]
    leaves: wp.array[Leaf]
    leaf_values: wp.array[float]  # The same memory.
    normals: wp.array[CornerNormals]
    uvs: wp.array[wp.types.matrix((3, 2), float)]
    texels: wp.array[TexelPair]
    levels: wp.array[Level]
    lights: wp.array[Light]
    body_mass: wp.array[wp.vec4]  # The centre of mass in the body's frame, then the mass.
    sky: Texture
    ambient: wp.vec3
    has_translucent: wp.bool


def check_drawable(model: mujoco.MjModel) -> None:
    """Raise if a camera would have to leave out something that is in the model."""
    found = [f"flex {mujoco.mj_id2name(model, mujoco.mjtObj.mjOBJ_FLEX, i)!r}" for i in range(model.nflex)]
    found += [f"skin {model.skin(i).name!r}" for i in range(model.nskin)]
    found += [f"SDF geom {model.geom(i).name or int(i)!r}" for i in visible_geoms(model) if model.geom_type[i] > MESH]
    if found:
        raise ValueError(f"cameras cannot draw the {', '.join(found)}")


def load_geometry(model: mujoco.MjModel, mask_ids: np.ndarray, device: torch.device, pool: Executor) -> Any:
    """The `Geometry` of a model whose geoms have these `mask_ids`."""
    check_drawable(model)
    if (model.tex_adr < 0).any():
        model = mujoco.mj_embedAssets(model)
    geoms = visible_geoms(model)
    sources = sorted(
        {(model.geom_type[i], model.geom_dataid[i]) for i in geoms if model.geom_type[i] in (MESH, HFIELD)}
    )
    readers = {MESH: meshes.mesh_triangles, HFIELD: meshes.hfield_triangles}
    arrays, roots = meshes.packed([readers[kind](model, index) for kind, index in sources], pool)
    root_of = dict(zip(sources, roots, strict=True))

    atlas = Atlas(model)
    shapes = [_shape(model, i, root_of.get((model.geom_type[i], model.geom_dataid[i]), -1)) for i in geoms]
    surfaces = [_surface(model, i, atlas) for i in geoms]
    skies = np.flatnonzero(model.tex_type == mujoco.mjtTexture.mjTEXTURE_SKYBOX)
    geometry, sky = Geometry(), Texture()
    sky.first, sky.count, sky.resolution = atlas.add(skies[0] if len(skies) else -1)
    lights, ambient = light_records(model)
    geometry.sky, geometry.ambient = sky, wp.vec3(*ambient)
    grids, heights = _height_fields(model, geoms)
    arrays |= {
        "shapes": _records(Shape, shapes),
        "surfaces": _records(Surface, surfaces),
        "grids": grids,
        "heights": heights,
        "mask_ids": np.r_[0, mask_ids[geoms]].astype(np.int32),
        "lights": _records(Light, lights),
        "levels": np.array(atlas.levels, record_dtype(Level)),
        "body_mass": np.c_[model.body_ipos, model.body_mass].astype(np.float32),
    }
    for name, values in arrays.items():
        setattr(geometry, name, _uploaded(values, Geometry.vars[name].type.dtype, device))  # type: ignore[attr-defined]
    geometry.texels = _uploaded(
        np.concatenate([*atlas.texels, np.zeros((1, 4), np.float32)]), TexelPair, device, stride=16
    )
    leaves = geometry.leaves
    geometry.leaf_values = wp.array(ptr=leaves.ptr, dtype=float, shape=len(arrays["leaves"]), device=leaves.device)
    geometry.has_translucent = any(surface["alpha"] < 1 for surface in surfaces)
    return geometry


def visible_geoms(model: mujoco.MjModel) -> list[int]:
    """The geoms that are seen, in the order of `Geometry.shapes`."""
    return [i for i in range(model.ngeom) if model.geom_group[i] < _VISIBLE_GROUPS and rgba_of(model, i)[3] > 0]


def rgba_of(model: mujoco.MjModel, geom: int) -> np.ndarray:
    """A geom's colour: its own, or its material's."""
    own, material = model.geom_rgba[geom], model.geom_matid[geom]
    return model.mat_rgba[material] if material >= 0 and np.array_equal(own, _DEFAULT_RGBA) else own


def _shape(model: mujoco.MjModel, geom: int, root: int) -> dict[str, Any]:
    kind, size, (centre, half) = (
        model.geom_type[geom],
        model.geom_size[geom].copy(),
        model.geom_aabb[geom].reshape(2, 3),
    )
    if kind == PLANE:
        size = np.r_[np.where(size[:2] > 0, size[:2], ENDLESS), 0]
        centre, half = np.zeros(3), size
    elif kind == SPHERE:
        size[:] = size[0]
    rounding = {SPHERE: size[0], CAPSULE: size[0], CYLINDER: size[0], ELLIPSOID: size.max()}.get(kind, 0)
    core = half if not rounding else np.array([0, 0, size[1] * (kind in (CAPSULE, CYLINDER))])
    return {
        "core": core * (1 + 1e-5) + 1e-7,
        "rounding": rounding,
        "pose": np.r_[model.geom_pos[geom], np.roll(model.geom_quat[geom], -1)],
        "size": size,
        "centre": centre,
        "half": half * (1 + 1e-5) + 1e-7,
        "kind": kind,
        "root": root,
        "body": model.geom_bodyid[geom],
        "casts_shadow": model.geom_castshadow[geom] and kind != PLANE and rgba_of(model, geom)[3] > 0.5,
    }


def _height_fields(model: mujoco.MjModel, geoms: list[int]) -> tuple[np.ndarray, np.ndarray]:
    grids, parts = np.zeros((len(geoms), len(Grid.vars)), np.int32), [np.zeros(0)]  # type: ignore[attr-defined]
    for index in np.flatnonzero(model.geom_type[geoms] == HFIELD):
        field = model.hfield(model.geom_dataid[geoms[index]])
        samples, first = field.data * field.size[2], sum(map(len, parts))
        windows = sliding_window_view(np.pad(samples, (1, BLOCK), "edge"), (BLOCK + 3, BLOCK + 3))
        roofs = windows[::BLOCK, ::BLOCK].max((2, 3))
        grids[index] = first, *samples.shape, first + samples.size, roofs.shape[1]
        parts += [samples.ravel(), roofs.ravel()]
    return grids, np.concatenate(parts, dtype=np.float32)


def _surface(model: mujoco.MjModel, geom: int, atlas: Atlas) -> dict[str, Any]:
    *colour, alpha = rgba_of(model, geom)
    surface = {"colour": colour, "alpha": alpha, "specular": 0.5, "shininess": 64}
    if (index := model.geom_matid[geom]) < 0:
        return surface
    material = model.material(index)
    surface |= {
        "emission": material.emission[0],
        "specular": material.specular[0],
        "shininess": 128 * material.shininess[0],
    }
    texture = material.texid[int(mujoco.mjtTextureRole.mjTEXROLE_RGB)]
    return (
        surface if texture < 0 else surface | {"texture": atlas.add(texture)} | _mapping(model, geom, material, texture)
    )


def _mapping(model: mujoco.MjModel, geom: int, material: Any, texture: int) -> dict[str, Any]:
    """Texture coordinates as MuJoCo's OpenGL renderer has them."""
    kind, size, is_uniform = model.geom_type[geom], model.geom_size[geom], material.texuniform[0]
    if model.tex_type[texture] != mujoco.mjtTexture.mjTEXTURE_2D:
        is_scaled = not is_uniform and kind in (BOX, ELLIPSOID, CYLINDER)
        return {"mapping": CUBE, "uv_scale": 1 / model.geom_aabb[geom, 3:] if is_scaled else np.ones(3)}
    if kind == MESH and model.mesh_texcoordadr[model.geom_dataid[geom]] >= 0:
        return {"mapping": FROM_CORNERS, "uv_scale": np.ones(3)}
    half = model.geom_aabb[geom, 3:5] if kind != PLANE else np.where(size[:2] > 0, size[:2], 1)
    repeat = material.texrepeat * (half if is_uniform else 1)
    if kind not in (PLANE, HFIELD, MESH):
        return {"mapping": PER_FACE if kind == BOX else AROUND, "uv_scale": [*repeat, 1]}
    shift = np.where(size[:2] > 0, repeat / 2, 0.5) if kind == PLANE else (0.5, 0.5)
    return {"mapping": FROM_ABOVE, "uv_scale": [*repeat / half * (0.5, -0.5), 1], "uv_shift": shift}


def _records(struct: Any, rows: list[dict[str, Any]]) -> np.ndarray:
    records = np.zeros(len(rows), record_dtype(struct))
    for record, row in zip(records, rows, strict=True):
        for name, value in row.items():
            record[name] = value
    return records


def _uploaded(values: np.ndarray, dtype: Any, device: torch.device, stride: int | None = None) -> Any:
    """The bytes of `values` as an array of `dtype`, whose entries overlap if `stride` is less than their size."""
    # Huge pages spare a traversal most of its TLB misses. Numpy asks for them from 4 MB up, but does not align.
    alignment = 2**21 if values.nbytes > 2**18 else 128
    memory = np.empty(values.nbytes + 2 * alignment, np.uint8)
    aligned = memory[-memory.ctypes.data % alignment :][: values.nbytes]
    aligned[:] = values.reshape(-1).view(np.uint8)
    stored, size = torch.from_numpy(aligned).to(device), wp.types.type_size_in_bytes(dtype)
    count = max((values.nbytes - size) // (stride or size) + 1, 0)
    array = wp.array(
        ptr=stored.data_ptr(), dtype=dtype, shape=count, strides=(stride or size,), device=warp_device(device)
    )
    array.memory = stored
    return array
