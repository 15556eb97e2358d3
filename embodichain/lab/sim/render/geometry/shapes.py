"""What can be seen of a model, and the form of each such thing."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import mujoco
import numpy as np
import warp as wp
from mujoco import mjtGeom, mjtWrap
from numpy.lib.stride_tricks import sliding_window_view

PLANE, HFIELD, SPHERE, CAPSULE, ELLIPSOID, CYLINDER, BOX, MESH = (
    int(getattr(mjtGeom, f"mjGEOM_{name}"))
    for name in ("PLANE", "HFIELD", "SPHERE", "CAPSULE", "ELLIPSOID", "CYLINDER", "BOX", "MESH")
)

ABSENT = -1
"""The kind of a variant in an env that has another."""

BLOCK = 8
"""Cells along a side of a height field's block. Its maximum is its highest sample, or that of a cell beside it."""

ENDLESS = 1e7
"""The half size of a plane without an end."""

_VISIBLE_GROUPS = 3
_DEFAULT_RGBA = (0.5, 0.5, 0.5, 1.0)


@wp.struct
class Grid:
    """Where a height field's samples and its blocks' maxima start in `RenderModel.heights`, and their rows' lengths."""

    first: int
    rows: int
    columns: int
    first_maximum: int
    blocks: int


@wp.struct
class Shape:
    """A geom, a site, a skin or a straight piece of a tendon. The kernels call them all geoms."""

    pose: wp.transform  # On its body.
    size: wp.vec3
    centre: wp.vec3  # Of its bounding box, in its own frame.
    half: wp.vec3
    kind: int
    root: int  # Its first BVH node, or -1 for a primitive.
    body: int
    tree: int  # The top-level body that it belongs to.
    is_skin: wp.bool  # Then it is painted as `end_body` is.
    is_tendon: wp.bool  # Then it runs from `pose` to `end`, which is on `end_body`.
    end_body: int
    end: wp.vec3
    is_geom: wp.bool  # Then it takes its body's scale, and shows only if its `variant` is -1 or its body's.
    variant: int


def check_drawable(model: mujoco.MjModel) -> None:
    """Raise if a camera would have to leave out something that is in the model."""
    found = [f"flex {mujoco.mj_id2name(model, mujoco.mjtObj.mjOBJ_FLEX, i)!r}" for i in range(model.nflex)]
    found += [f"SDF geom {model.geom(i).name or int(i)!r}" for i in visible_geoms(model) if model.geom_type[i] > MESH]
    if found:
        raise ValueError(f"cameras cannot draw the {', '.join(found)}")


def visible_geoms(model: mujoco.MjModel, kind: str = "geom") -> list[int]:
    """The geoms that are seen; or for another `kind`, the sites, skins or tendons."""
    groups = getattr(model, f"{kind}_group")
    return [i for i, group in enumerate(groups) if group < _VISIBLE_GROUPS and rgba_of(model, i, kind)[3] > 0]


def rgba_of(model: mujoco.MjModel, index: int, kind: str = "geom") -> np.ndarray:
    """The colour of a geom, a site, a skin or a tendon: its own, or its material's."""
    own, material = getattr(model, f"{kind}_rgba")[index], getattr(model, f"{kind}_matid")[index]
    return model.mat_rgba[material] if material >= 0 and np.array_equal(own, _DEFAULT_RGBA) else own


def geom_shape(model: mujoco.MjModel, geom: int) -> dict[str, Any]:
    """The fields of a `Shape`, but for a mesh's `root`."""
    pose = model.geom_pos[geom], model.geom_quat[geom]
    shape = _shape(model, model.geom_type[geom], model.geom_size[geom], model.geom_bodyid[geom], *pose)
    if shape["kind"] in (MESH, HFIELD):
        shape["centre"], shape["half"] = model.geom_aabb[geom].reshape(2, 3)
    return shape


def site_shape(model: mujoco.MjModel, site: int) -> dict[str, Any]:
    """The fields of a `Shape`."""
    pose = model.site_pos[site], model.site_quat[site]
    return _shape(model, model.site_type[site], model.site_size[site], model.site_bodyid[site], *pose)


def skin_shape(model: mujoco.MjModel) -> dict[str, Any]:
    """A skin is posed in the arena frame, so it is a mesh of the world body."""
    return _shape(model, MESH, np.ones(3), 0, np.zeros(3)) | {"is_skin": True}


def tendon_shapes(model: mujoco.MjModel, tendon: int) -> Iterator[dict[str, Any]]:
    """A capsule from each of a spatial tendon's sites to the next. A pulley starts a new branch."""
    wraps = range(model.tendon_adr[tendon], model.tendon_adr[tendon] + model.tendon_num[tendon])
    stops = [x for x in wraps if mjtWrap(model.wrap_type[x]) in (mjtWrap.mjWRAP_SITE, mjtWrap.mjWRAP_PULLEY)]
    for pair in map(list, pairwise(stops)):
        if (model.wrap_type[pair] == mjtWrap.mjWRAP_SITE).all():
            (start, end), size = model.wrap_objid[pair], np.array([model.tendon_width[tendon], 0, 0])
            ends = {"is_tendon": True, "end_body": model.site_bodyid[end], "end": model.site_pos[end]}
            yield _shape(model, CAPSULE, size, model.site_bodyid[start], model.site_pos[start]) | ends


def height_grid(model: mujoco.MjModel, hfield: int, first: int) -> tuple[tuple[int, ...], np.ndarray]:
    """A height field's `Grid`, and its samples and maxima, which are to lie from `first` on."""
    field = model.hfield(hfield)
    samples = field.data * field.size[2]
    windows = sliding_window_view(np.pad(samples, (1, BLOCK), "edge"), (BLOCK + 3, BLOCK + 3))
    maxima = windows[::BLOCK, ::BLOCK].max((2, 3))
    return (first, *samples.shape, first + samples.size, maxima.shape[1]), np.r_[samples.ravel(), maxima.ravel()]


def _shape(
    model: mujoco.MjModel, kind: int, size: np.ndarray, body: int, position: np.ndarray, quat: Any = (1, 0, 0, 0)
) -> dict[str, Any]:
    if kind == PLANE:
        size = np.r_[np.where(size[:2] > 0, size[:2], ENDLESS), 0]
    elif kind == SPHERE:
        size = size[[0, 0, 0]]
    half = size[[0, 0, 1]] + (0, 0, size[0] * (kind == CAPSULE)) if kind in (CAPSULE, CYLINDER) else size
    pose = np.r_[position, np.roll(quat, -1)]
    return {"pose": pose, "size": size, "half": half, "kind": int(kind), "root": -1} | {
        "body": body,
        "tree": model.body_rootid[body],
    }
