"""From a hit to a normal and a colour. Lighting is Blinn-Phong, with the parameters of MuJoCo's OpenGL renderer."""

import math

import warp as wp

from embodichain.lab.sim.render import geometry as kinds
from embodichain.lab.sim.render.geometry import Geometry, Shape, Surface
from embodichain.lab.sim.render.primitives import primitive_normal
from embodichain.lab.sim.render.textures import cube_lookup, sample
from embodichain.lab.sim.render.triangles import corners_of
from embodichain.lab.sim.render.view import Hit, View, trace

wp.set_module_options({"enable_backward": False})

_SHADOW_BIAS = 2e-4  # Per metre of depth: how far a shadow ray starts above its surface.
_SUN_DISTANCE = 1e4


@wp.func
def face_normal(geometry: Geometry, view: View, hit: Hit, ray: wp.vec3) -> wp.vec3:
    """The true unit normal at a hit, not the smoothed one, in the camera's frame."""
    shape, placement = geometry.shapes[hit.geom], view.placements[hit.geom]
    if shape.root < 0:
        point = placement.origin + placement.rotation * ray * hit.distance
        return primitive_normal(shape.kind, shape.size, point) * placement.rotation
    a, b, c = corners_of(geometry.leaves, hit.triangle)
    return wp.normalize(wp.cross(b - a, c - a)) * placement.rotation


@wp.func
def _power(cosine: float, exponent: float) -> float:
    """Close to cosine**exponent, from a series for the logarithm and a limit for the exponential."""
    gap = 1.0 - cosine
    result = wp.max(1.0 - exponent * gap * (1.0 + 0.4 * gap) * 0.0625, 0.0)
    for _ in range(4):
        result *= result
    return result


@wp.func
def _primitive_uv(shape: Shape, point: wp.vec3, normal: wp.vec3) -> tuple[wp.vec2, float]:
    """Texture coordinates on a box's face or around a round solid, and how fast they change per metre."""
    size = shape.half
    unit = wp.cw_div(point, size)
    density = 0.5 / wp.min(size[0], wp.min(size[1], size[2]))
    if shape.kind == kinds.BOX or (shape.kind == kinds.CYLINDER and normal[2] != 0.0):
        across = wp.vec2(unit[0], -unit[1] * normal[2])
        if normal[2] == 0.0:
            across = wp.vec2(unit[1] * normal[0] - unit[0] * normal[1], -unit[2])
        return across * 0.5 + wp.vec2(0.5), density
    down = 0.5 - 0.5 * unit[2]
    if shape.kind == kinds.SPHERE or shape.kind == kinds.ELLIPSOID:
        down = wp.acos(unit[2]) / math.pi
    turn = wp.atan2(unit[1], unit[0]) / math.tau
    return wp.vec2(turn - wp.floor(turn), down), density * 0.64


@wp.func
def _texel(
    geometry: Geometry,
    shape: Shape,
    surface: Surface,
    hit: Hit,
    point: wp.vec3,
    normal: wp.vec3,
    weights: wp.vec3,
    footprint: float,
) -> wp.vec3:
    """The texture's colour over a patch that is `footprint` metres wide."""
    image, uv, density = 0, wp.vec2(point[0], point[1]), 1.0
    if surface.mapping == kinds.CUBE:
        image, uv, density = cube_lookup(wp.cw_mul(point, surface.uv_scale))
    else:
        if surface.mapping == kinds.FROM_CORNERS:
            uvs = geometry.uvs[hit.triangle]
            a, b, c = corners_of(geometry.leaves, hit.triangle)
            first, second = uvs[1] - uvs[0], uvs[2] - uvs[0]
            uv = weights * uvs
            density = wp.sqrt(wp.abs(first[0] * second[1] - first[1] * second[0]) / wp.length(wp.cross(b - a, c - a)))
        elif surface.mapping != kinds.FROM_ABOVE:
            uv, density = _primitive_uv(shape, point, normal)
        uv = wp.vec2(uv[0] * surface.uv_scale[0], uv[1] * surface.uv_scale[1]) + surface.uv_shift
        uv -= wp.vec2(wp.floor(uv[0]), wp.floor(uv[1]))
    density *= wp.max(wp.abs(surface.uv_scale[0]), wp.abs(surface.uv_scale[1]))
    return sample(geometry.texels, geometry.levels, surface.texture, image, uv, footprint * density)


@wp.func
def _lit(
    geometry: Geometry, view: View, surface: Surface, point: wp.vec3, normal: wp.vec3, to_eye: wp.vec3, shadows: bool
) -> wp.vec3:
    diffuse, specular = geometry.ambient + wp.vec3(surface.emission), wp.vec3()
    for index in range(view.lights.shape[0]):
        light = view.lights[index]
        to_light, distance, strength = -light.direction, _SUN_DISTANCE, 1.0
        if not light.is_directional:
            to_light = light.position - point
            distance = wp.length(to_light)
            to_light *= 1.0 / distance
            off_axis = -wp.dot(to_light, light.direction)
            if off_axis < light.least_cosine:
                continue
            strength = _power(off_axis, light.exponent)
            strength /= light.attenuation[0] + distance * (light.attenuation[1] + distance * light.attenuation[2])
        facing = wp.dot(normal, to_light)
        if facing <= 0.0:
            continue
        if shadows and light.casts_shadow:
            start = point + normal * (_SHADOW_BIAS * (1.0 + point[2]))
            if trace(geometry, view, start, to_light, 0.0, distance, True).geom >= 0:
                continue
        diffuse += light.diffuse * (facing * strength)
        # The squared cosine to the half vector needs no square root.
        lean = wp.max(facing + wp.dot(normal, to_eye), 0.0)
        spread = 2.0 + 2.0 * wp.dot(to_light, to_eye)
        if (spread - lean * lean) * surface.shininess < 12.0 * spread:
            specular += light.specular * (_power(lean * lean / spread, 0.5 * surface.shininess) * strength)
    return wp.min(wp.cw_mul(diffuse, surface.colour) + specular * surface.specular, wp.vec3(1.0))


@wp.func
def surface_colour(geometry: Geometry, view: View, hit: Hit, ray: wp.vec3, pixel: float, shadows: bool) -> wp.vec3:
    """The colour, 0 to 1, of a hit. `pixel` is a pixel's width at a depth of 1."""
    shape, surface, placement = geometry.shapes[hit.geom], geometry.surfaces[hit.geom], view.placements[hit.geom]
    point = ray * hit.distance
    own_point = placement.origin + placement.rotation * point
    weights, own_normal = wp.vec3(), wp.vec3()
    if shape.root < 0:
        own_normal = primitive_normal(shape.kind, shape.size, own_point)
    else:
        a, b, c = corners_of(geometry.leaves, hit.triangle)
        face = wp.cross(b - a, c - a)
        weights[0] = wp.max(wp.dot(wp.cross(b - own_point, c - own_point), face), 1e-36)
        weights[1] = wp.max(wp.dot(wp.cross(c - own_point, a - own_point), face), 0.0)
        weights[2] = wp.max(wp.dot(wp.cross(a - own_point, b - own_point), face), 0.0)
        weights *= 1.0 / (weights[0] + weights[1] + weights[2])
        normals = geometry.normals[hit.triangle]
        for corner in range(3):
            own_normal += wp.vec3(normals[corner]) * weights[corner]
        own_normal *= 1.0 / wp.max(wp.length(own_normal), 1.0)
    normal = own_normal * placement.rotation
    to_eye = ray * (-1.0 / wp.length(ray))
    colour = _lit(geometry, view, surface, point, normal, to_eye, shadows)
    if surface.mapping == kinds.UNTEXTURED:
        return colour
    footprint = hit.distance * pixel / wp.max(wp.abs(wp.dot(normal, to_eye)), 1e-3)
    return wp.cw_mul(colour, _texel(geometry, shape, surface, hit, own_point, own_normal, weights, footprint))


@wp.func
def sky_colour(geometry: Geometry, direction: wp.vec3, pixel: float) -> wp.vec3:
    """The colour in a direction of the arena frame. MuJoCo's sky boxes have their Y up."""
    if geometry.sky.count == 0:
        return wp.vec3()
    image, uv, density = cube_lookup(wp.vec3(direction[0], direction[2], -direction[1]))
    return sample(geometry.texels, geometry.levels, geometry.sky, image, uv, pixel * density)
