"""A geom's look, and where points on it, and directions in the sky, fall on their textures.

Each mapping gives points (u, v, face of a cube), and a density: how fast u and v change along the surface.
"""

import math
from collections.abc import Callable
from typing import Any

import mujoco
import numpy as np
import warp as wp

from embodichain.lab.sim.render.geometry import shapes
from embodichain.lab.sim.render.geometry.meshes import Meshes, evaluated, functions_at
from embodichain.lab.sim.render.lanes import (
    LANES,
    Integers,
    Vectors,
    dots,
    floors,
    if_less,
    normalized,
    scaled,
    signs,
    spread,
    square_roots,
)

wp.set_module_options({"enable_backward": False})

UNTEXTURED, FROM_ABOVE, PER_FACE, AROUND, FROM_CORNERS, CUBE, ALONG_AXES = range(7)


@wp.struct
class Material:
    """Texture coordinates are multiplied by `uv_scale`, and then shifted by `uv_shift`."""

    colour: wp.vec3
    alpha: float
    emission: float
    specular: float
    shininess: float
    mapping: int  # ALONG_AXES is for the textures of `Appearance`, and the others for the model's.
    uv_scale: wp.vec3
    uv_shift: wp.vec2
    texture: int
    casts_shadow: wp.bool


def material_of(
    model: mujoco.MjModel, kind: str, index: int, shape: dict[str, Any], has_uvs: bool, number_of: Callable[[int], int]
) -> dict[str, Any]:
    """The fields of a `Material` for a geom, site, skin or tendon. `number_of` puts a texture into the atlas."""
    *colour, alpha = shapes.rgba_of(model, index, kind)
    casts_shadow = alpha > 0.5 and shape["kind"] != shapes.PLANE and (kind != "geom" or model.geom_castshadow[index])
    fields = {"colour": colour, "alpha": alpha, "specular": 0.5, "shininess": 64, "casts_shadow": casts_shadow}
    if (material_id := getattr(model, f"{kind}_matid")[index]) < 0:
        return fields
    material = model.material(material_id)
    fields |= {"emission": material.emission[0], "specular": material.specular[0]}
    fields["shininess"] = 128 * material.shininess[0]
    if (texture := material.texid[int(mujoco.mjtTextureRole.mjTEXROLE_RGB)]) < 0 or kind == "tendon":
        return fields
    is_flat = model.tex_type[texture] == mujoco.mjtTexture.mjTEXTURE_2D
    return fields | {"texture": number_of(texture)} | _mapping(shape, material, is_flat, has_uvs)


def _mapping(shape: dict[str, Any], material: Any, is_flat: bool, has_uvs: bool) -> dict[str, Any]:
    """Texture coordinates as MuJoCo's OpenGL renderer has them."""
    kind, half, is_uniform = shape["kind"], np.array(shape["half"], float), material.texuniform[0]
    if not is_flat:
        is_scaled = not is_uniform and kind in (shapes.BOX, shapes.ELLIPSOID, shapes.CYLINDER)
        return {"mapping": CUBE, "uv_scale": 1 / half if is_scaled else np.ones(3)}
    if has_uvs:
        return {"mapping": FROM_CORNERS, "uv_scale": np.ones(3)}
    is_endless = half[:2] == shapes.ENDLESS
    half = np.where(is_endless, 1, half[:2])
    repeat = material.texrepeat * (half if is_uniform else 1)
    if kind not in (shapes.PLANE, shapes.HFIELD, shapes.MESH):
        return {"mapping": PER_FACE if kind == shapes.BOX else AROUND, "uv_scale": [*repeat, 1]}
    shift = np.where(is_endless, 0.5, repeat / 2) if kind == shapes.PLANE else (0.5, 0.5)
    return {"mapping": FROM_ABOVE, "uv_scale": [*repeat / half * (0.5, -0.5), 1], "uv_shift": shift}


@wp.func
def on_cube(directions: Vectors) -> tuple[Vectors, wp.vec4]:
    x, y, z, zero = directions[0], directions[1], directions[2], wp.vec4()
    y_size, z_size = wp.abs(y), wp.abs(z)
    face = if_less(
        z_size, y_size, if_less(y, zero, wp.vec4(3.0), wp.vec4(2.0)), if_less(z, zero, wp.vec4(5.0), wp.vec4(4.0))
    )
    u = if_less(z_size, y_size, x, if_less(z, zero, -x, x))
    v = if_less(z_size, y_size, if_less(y, zero, -z, z), -y)
    other, x_size = wp.max(y_size, z_size), wp.abs(x)
    face = if_less(other, x_size, if_less(x, zero, wp.vec4(1.0), zero), face)
    u = if_less(other, x_size, if_less(x, zero, z, -z), u)
    v = if_less(other, x_size, -y, v)
    scale = wp.cw_div(wp.vec4(0.5), wp.max(wp.max(other, x_size), wp.vec4(1e-18)))
    return wp.matrix_from_rows(wp.cw_mul(u, scale) + wp.vec4(0.5), wp.cw_mul(v, scale) + wp.vec4(0.5), face), scale


@wp.func
def _turns(y: wp.vec4, x: wp.vec4) -> wp.vec4:
    """atan2 in turns, from -0.5 to 0.5, within 2e-5."""
    slope = wp.cw_div(wp.min(wp.abs(x), wp.abs(y)), wp.max(wp.max(wp.abs(x), wp.abs(y)), wp.vec4(1e-18)))
    square, series = wp.cw_mul(slope, slope), wp.vec4(-0.0389865)
    series = wp.cw_mul(series, square) + wp.vec4(0.1462645)
    series = wp.cw_mul(series, square) + wp.vec4(-0.3211750)
    angle = wp.cw_mul(wp.cw_mul(series, square) + wp.vec4(0.9992138), slope) * wp.static(1 / math.tau)
    angle = if_less(wp.abs(x), wp.abs(y), wp.vec4(0.25) - angle, angle)
    return wp.cw_mul(if_less(x, wp.vec4(), wp.vec4(0.5) - angle, angle), signs(y))


@wp.func
def _along_axes(points: Vectors, normals: Vectors) -> Vectors:
    """Points as they are seen along the axis that is nearest to their normal, upright."""
    x, y, z = wp.abs(normals[0]), wp.abs(normals[1]), wp.abs(normals[2])
    u = if_less(y, x, wp.cw_mul(points[1], signs(normals[0])), -wp.cw_mul(points[0], signs(normals[1])))
    return wp.matrix_from_rows(
        if_less(wp.max(x, y), z, points[0], u),
        -if_less(wp.max(x, y), z, points[1], points[2]),
        wp.vec4(),
    )


@wp.func
def _along_surface(rates: wp.vec3, normals: Vectors) -> wp.vec4:
    """About the greatest of a rate for each axis that counts along a surface: a board's thickness does not blur it."""
    across = wp.cw_mul(spread(rates), Vectors(1.0) - wp.cw_mul(normals, normals))
    return wp.max(across[0], wp.max(across[1], across[2]))


@wp.func
def _on_solid(kind: int, half: wp.vec3, points: Vectors, normals: Vectors) -> tuple[Vectors, wp.vec4]:
    """On a box's faces and a cylinder's ends, or around a round solid."""
    inverse = wp.cw_div(wp.vec3(1.0), half)
    unit = wp.cw_mul(points, spread(inverse))
    middle = spread(wp.vec3(0.5, 0.5, 0.0))
    flat_density = _along_surface(inverse * 0.5, normals)
    if kind == shapes.BOX:
        return _along_axes(unit, normals) * 0.5 + middle, flat_density
    flat = wp.matrix_from_rows(unit[0], unit[1], wp.vec4()) * 0.5 + middle
    down, turn = wp.vec4(0.5) - unit[2] * 0.5, _turns(unit[1], unit[0])
    density = wp.vec4(wp.max(0.5 * inverse[2], inverse[0] / math.tau))
    if kind != shapes.CYLINDER:
        from_axis = square_roots(wp.cw_mul(unit[0], unit[0]) + wp.cw_mul(unit[1], unit[1]))
        down = _turns(from_axis, wp.where(kind == shapes.CAPSULE, normals[2], unit[2])) * 2.0
    if kind == shapes.CAPSULE:  # Each cap and the tube wear the whole texture.
        tube = wp.max(half[2] - half[0], 1e-9)
        on_cap = down * 2.0 - floors(down * 2.0)
        down = if_less(wp.abs(points[2]), wp.vec4(tube), wp.vec4(0.5) - points[2] * (0.5 / tube), on_cap)
        density = wp.vec4(inverse[0] * 0.5)
    on_end = wp.abs(normals[2]) * float(kind == shapes.CYLINDER)
    around = wp.matrix_from_rows(turn - floors(turn), down, wp.vec4())
    return around + scaled(flat - around, on_end), if_less(on_end, wp.vec4(0.5), density, flat_density)


@wp.func
def _scaled_triangles(faces: wp.vec4, factor: int) -> Integers:
    firsts = Integers()
    for lane in range(LANES):
        firsts[0, lane] = (wp.cast(faces[lane], wp.int32) >> 1) * factor
    return firsts


@wp.func
def vectors_at(functions: wp.array[wp.vec4], faces: wp.vec4, points: Vectors) -> Vectors:
    """`Meshes.normals` or `motions` at points on four faces, which are given as `Hits` has them."""
    firsts = _scaled_triangles(faces, 3)
    return wp.matrix_from_rows(
        evaluated(functions_at(functions, firsts, 0), points),
        evaluated(functions_at(functions, firsts, 1), points),
        evaluated(functions_at(functions, firsts, 2), points),
    )


@wp.func
def smooth_normals(meshes: wp.ref[Meshes], faces: wp.vec4, points: Vectors) -> Vectors:
    """The unit normals that shade a mesh, on the side that was hit."""
    sides = wp.vec4()
    for lane in range(LANES):
        sides[lane] = wp.cast(wp.cast(faces[lane], wp.int32) << 31 | wp.static(127 << 23), wp.float32)
    return scaled(normalized(vectors_at(meshes.normals, faces, points)), sides)


@wp.func
def texture_points(
    meshes: wp.ref[Meshes],
    mapping: int,
    material: Material,
    kind: int,
    half: wp.vec3,
    geom_scale: float,
    faces: wp.vec4,
    points: Vectors,
    normals: Vectors,
    wraps: bool = True,
) -> tuple[Vectors, wp.vec4]:
    """For points and normals in the geom's frame. `mapping` is the material's, which a caller may know beforehand.

    With `wraps`, u and v start again from 0 at each repeat.
    """
    shrink = 1.0 / geom_scale  # A model's texture grows with its geom.
    scale, plain, density = material.uv_scale, points * shrink, wp.vec4(shrink)
    rate = wp.max(wp.abs(scale[0]), wp.abs(scale[1]))
    if mapping == CUBE:
        plain, density = on_cube(wp.cw_mul(points, spread(scale)))
        return plain, wp.cw_mul(density, _along_surface(scale, normals))
    if mapping == FROM_CORNERS:
        firsts = _scaled_triangles(faces, 2)
        u, v = functions_at(meshes.uvs, firsts, 0), functions_at(meshes.uvs, firsts, 1)
        plain = wp.matrix_from_rows(evaluated(u, plain), evaluated(v, plain), wp.vec4())
        of_u, of_v = wp.matrix_from_rows(u[0], u[1], u[2]), wp.matrix_from_rows(v[0], v[1], v[2])
        density = square_roots(square_roots(wp.cw_mul(dots(of_u, of_u), dots(of_v, of_v)))) * shrink
    elif mapping == ALONG_AXES:
        plain, density = _along_axes(points, normals), wp.vec4(1.0)
    elif mapping != FROM_ABOVE:
        plain, density = _on_solid(kind, half, points, normals)
    us, vs = plain[0] * scale[0] + wp.vec4(material.uv_shift[0]), plain[1] * scale[1] + wp.vec4(material.uv_shift[1])
    if wraps:
        us, vs = us - floors(us), vs - floors(vs)
    return wp.matrix_from_rows(us, vs, wp.vec4()), density * rate


@wp.func
def footprints(widths: wp.vec4, normals: Vectors, to_eye: Vectors) -> wp.vec4:
    """How much of a surface rays of these widths cover along its slope. A blur of that keeps a far floor still."""
    return wp.cw_div(widths, wp.abs(dots(normals, to_eye)) + wp.vec4(1e-6))


@wp.func
def to_sky_box(to_arena: wp.mat33) -> wp.mat33:
    """From a camera's axes to those of MuJoCo's sky boxes, which have their Y up."""
    return wp.matrix_from_rows(to_arena[0], to_arena[2], -to_arena[1])
