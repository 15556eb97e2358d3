"""Blinn-Phong lighting, with the parameters of MuJoCo's OpenGL renderer."""

import warp as wp

from embodichain.lab.sim.render.fragments import Fragments
from embodichain.lab.sim.render.geometry import Geometry, Surface
from embodichain.lab.sim.render.lanes import along, dots, if_less, normalized, scaled, spread, square_roots
from embodichain.lab.sim.render.lights import Light
from embodichain.lab.sim.render.view import View, unshadowed

wp.set_module_options({"enable_backward": False})

_SHADOW_BIAS = 2e-4  # Per metre of depth: how far a shadow ray starts above its surface.
_SUN_DISTANCE = 1e4


@wp.func
def _powers(cosines: wp.vec4, exponent: float) -> wp.vec4:
    """Close to cosines**exponent, from a series for the logarithm and a limit for the exponential."""
    gaps = wp.vec4(1.0) - cosines
    result = wp.max(wp.vec4(1.0) - wp.cw_mul(gaps * (exponent * 0.0625), wp.vec4(1.0) + gaps * 0.4), wp.vec4())
    for _ in range(4):
        result = wp.cw_mul(result, result)
    return result


@wp.func
def _aim(light: Light, quads: Fragments, count: int) -> None:
    """Fill `to_light` and `strength`."""
    if light.is_directional:
        k = wp.int32(0)
        while k < count:
            quads.to_light[k] = spread(-light.direction)
            quads.strength[k] = wp.vec4(1.0)
            k += 1
        return
    k = wp.int32(0)
    while k < count:
        offsets = spread(light.position) - quads.point[k]
        distances = square_roots(dots(offsets, offsets)) + wp.vec4(1e-9)
        to_light = scaled(offsets, wp.cw_div(wp.vec4(1.0), distances))
        cosines = -along(to_light, light.direction)
        beam = if_less(cosines, wp.vec4(light.least_cosine), wp.vec4(), _powers(cosines, light.exponent))
        falloff = wp.cw_mul(distances, wp.vec4(light.attenuation[1]) + distances * light.attenuation[2])
        quads.to_light[k] = to_light
        quads.strength[k] = wp.cw_div(beam, falloff + wp.vec4(light.attenuation[0] + 1e-9))
        k += 1


@wp.func
def _shadow(geometry: Geometry, view: View, light: Light, quads: Fragments, count: int) -> None:
    k = wp.int32(0)
    while k < count:
        points = quads.point[k]
        normals = quads.normal[k]
        lengths = wp.vec4(_SUN_DISTANCE)
        if not light.is_directional:
            lengths = dots(spread(light.position) - points, quads.to_light[k])
        starts = points + scaled(normals, (wp.vec4(1.0) + points[2]) * _SHADOW_BIAS)
        wanted = wp.min(wp.min(quads.strength[k], quads.share[k]), dots(normals, quads.to_light[k]))
        reached = unshadowed(geometry, view, starts, quads.to_light[k], lengths, wanted)
        quads.strength[k] = wp.cw_mul(quads.strength[k], reached)
        k += 1


@wp.func
def is_lit_evenly(view: View, surface: Surface, shadows: bool) -> bool:
    """Whether the light on a surface depends on its normal alone."""
    is_even = wp.bool(not shadows)
    for index in range(view.lights.shape[0]):
        light = view.lights[index]
        is_even = is_even and light.is_directional and wp.max(light.specular) * surface.specular == 0.0
    return is_even


@wp.func
def light_up(geometry: Geometry, view: View, surface: Surface, quads: Fragments, count: int, shadows: bool) -> None:
    """Fill `colour` from `point` and `normal`. It may exceed 1, and so brighten a dark texture."""
    ambient = spread(wp.cw_mul(geometry.ambient + wp.vec3(surface.emission), surface.colour))
    k = wp.int32(0)
    while k < count:
        quads.colour[k] = ambient
        k += 1
    k = wp.int32(0)
    while k < wp.where(surface.specular > 0.0, count, 0):
        quads.to_eye[k] = -normalized(quads.point[k])
        k += 1
    for index in range(view.lights.shape[0]):
        light = view.lights[index]
        _aim(light, quads, count)
        if shadows and light.casts_shadow:
            _shadow(geometry, view, light, quads, count)
        diffuse = spread(wp.cw_mul(light.diffuse, surface.colour))
        k = wp.int32(0)
        while k < count:
            facing = wp.max(dots(quads.normal[k], quads.to_light[k]), wp.vec4())
            quads.colour[k] = quads.colour[k] + scaled(diffuse, wp.cw_mul(facing, quads.strength[k]))
            k += 1
        specular = light.specular * surface.specular
        k = wp.int32(0)
        while k < wp.where(wp.max(specular) > 0.0, count, 0):
            facing = dots(quads.normal[k], quads.to_light[k])
            # The squared cosine to the half vector needs no square root.
            lean = wp.max(facing + dots(quads.normal[k], quads.to_eye[k]), wp.vec4())
            squared = wp.cw_div(
                wp.cw_mul(lean, lean), wp.vec4(2.00001) + dots(quads.to_light[k], quads.to_eye[k]) * 2.0
            )
            highlight = wp.cw_mul(_powers(wp.min(squared, wp.vec4(1.0)), 0.5 * surface.shininess), quads.strength[k])
            quads.colour[k] = quads.colour[k] + scaled(
                spread(specular), if_less(wp.vec4(), facing, highlight, wp.vec4())
            )
            k += 1
