"""A model's lights, where they are in one view, and Blinn-Phong lighting as MuJoCo's OpenGL renderer has it."""

from typing import Any

import mujoco
import numpy as np
import warp as wp
from mujoco import mjtCamLight, mjtLightType

from embodichain.lab.sim.render.lanes import Vectors, along, dots, if_less, scaled, spread, square_roots
from embodichain.lab.sim.render.shading.materials import Material

wp.set_module_options({"enable_backward": False})

ON_CAMERA, ON_BODY, FOLLOWING = range(3)


@wp.struct
class Light:
    """`anchor` and `target` are ranges of bodies, which stand for their centre of mass; an empty one for its first.

    In a view, `position` and `direction` are in the camera's frame.
    """

    position: wp.vec3
    direction: wp.vec3
    ambient: wp.vec3  # Of a light that has a position, and so does not reach everywhere.
    diffuse: wp.vec3
    specular: wp.vec3
    attenuation: wp.vec3
    least_cosine: float
    exponent: float
    is_directional: wp.bool
    casts_shadow: wp.bool
    mount: int
    anchor: wp.vec2i
    target: wp.vec2i


def light_names(model: mujoco.MjModel) -> list[str]:
    """The name of each of `light_records`."""
    return [model.light(index).name for index in _active(model)] + ["headlight"] * bool(model.vis.headlight.active)


def _active(model: mujoco.MjModel) -> np.ndarray:
    return np.flatnonzero(model.light_active & (model.light_type != mjtLightType.mjLIGHT_IMAGE))


def light_records(model: mujoco.MjModel) -> tuple[list[dict[str, Any]], np.ndarray]:
    """The fields of each `Light` that is on, the headlight among them, and the ambient colour."""
    active = _active(model)
    lights = [_light(model, int(index)) for index in active]
    ambient = model.light_ambient[active[model.light_type[active] == mjtLightType.mjLIGHT_DIRECTIONAL]].sum(0)
    if (head := model.vis.headlight).active:
        beam = {"direction": (0, 0, 1), "is_directional": True, "mount": ON_CAMERA, "target": (-1, -1)}
        lights.append(beam | {"diffuse": head.diffuse, "specular": head.specular})
        ambient += head.ambient
    return lights, ambient


def _light(model: mujoco.MjModel, index: int) -> dict[str, Any]:
    mode, body, target = (
        mjtCamLight(model.light_mode[index]),
        model.light_bodyid[index],
        model.light_targetbodyid[index],
    )
    is_spot = model.light_type[index] == mjtLightType.mjLIGHT_SPOT
    is_aimed = target >= 0 and mode in (mjtCamLight.mjCAMLIGHT_TARGETBODY, mjtCamLight.mjCAMLIGHT_TARGETBODYCOM)
    offsets = {mjtCamLight.mjCAMLIGHT_TRACK: model.light_pos0, mjtCamLight.mjCAMLIGHT_TRACKCOM: model.light_poscom0}
    return {
        "position": offsets.get(mode, model.light_pos)[index],
        "direction": (model.light_dir0 if mode in offsets else model.light_dir)[index],
        "ambient": model.light_ambient[index] * (model.light_type[index] != mjtLightType.mjLIGHT_DIRECTIONAL),
        "diffuse": model.light_diffuse[index],
        "specular": model.light_specular[index],
        "attenuation": model.light_attenuation[index],
        "least_cosine": np.cos(np.radians(model.light_cutoff[index])) if is_spot else -2,
        "exponent": model.light_exponent[index] * is_spot,
        "is_directional": model.light_type[index] == mjtLightType.mjLIGHT_DIRECTIONAL,
        "casts_shadow": model.light_castshadow[index],
        "mount": FOLLOWING if mode in offsets else ON_BODY,
        "anchor": body_range(model, body, mode == mjtCamLight.mjCAMLIGHT_TRACKCOM),
        "target": body_range(model, target, mode == mjtCamLight.mjCAMLIGHT_TARGETBODYCOM) if is_aimed else (-1, -1),
    }


def body_masses(model: mujoco.MjModel) -> np.ndarray:
    """(bodies, 4): each centre of mass in its body's frame, and then the mass."""
    return np.c_[model.body_ipos, model.body_mass].astype(np.float32)


def body_range(model: mujoco.MjModel, body: int, whole_subtree: bool) -> tuple[int, int]:
    """For `centre_of`: a body's subtree, or an empty range that stands for the body's origin."""
    end = body + 1
    while end < model.nbody and model.body_parentid[end] >= body:
        end += 1
    return body, end if whole_subtree and model.body_subtreemass[body] > 0 else body


@wp.func
def centre_of(bodies: wp.vec2i, poses: wp.array[wp.transform], masses: wp.array[wp.vec4]) -> wp.vec3:
    if bodies[1] == bodies[0]:
        return wp.transform_get_translation(poses[bodies[0]])
    moment, total = wp.vec3(), wp.float32(0.0)
    for body in range(bodies[0], bodies[1]):
        own = masses[body]
        moment += wp.transform_point(poses[body], wp.vec3(own[0], own[1], own[2])) * own[3]
        total += own[3]
    return moment / total


@wp.func
def in_view(
    light: Light, change: wp.mat33, to_camera: wp.transform, poses: wp.array[wp.transform], masses: wp.array[wp.vec4]
) -> Light:
    """A light with its position and direction in the camera's frame, given the poses of an env's bodies."""
    gain, shift, tilt = change[0] + wp.vec3(1.0), change[1], change[2]
    light.diffuse = wp.cw_mul(light.diffuse, gain)
    light.specular = wp.cw_mul(light.specular, gain)
    if light.mount == ON_CAMERA:
        light.direction = wp.normalize(light.direction + wp.transform_vector(to_camera, tilt))
        return light
    position, direction = light.position + centre_of(light.anchor, poses, masses), wp.vec3(light.direction)
    if light.mount == ON_BODY:
        position = wp.transform_point(poses[light.anchor[0]], light.position)
        direction = wp.transform_vector(poses[light.anchor[0]], light.direction)
    position += shift
    if light.target[0] >= 0:
        direction = centre_of(light.target, poses, masses) - position
    light.position = wp.transform_point(to_camera, position)
    light.direction = wp.normalize(wp.transform_vector(to_camera, wp.normalize(direction) + tilt))
    return light


@wp.func
def falling_on(light: Light, material: Material, rotation: wp.mat33, origin: wp.vec3) -> Light:
    """A light of a view in a geom's frame, with its colours multiplied by the material's."""
    light.position = origin + rotation * light.position
    light.direction = rotation * light.direction
    light.ambient = wp.cw_mul(light.ambient, material.colour)
    light.diffuse = wp.cw_mul(light.diffuse, material.colour)
    light.specular = light.specular * material.specular
    return light


@wp.func
def _powers(cosines: wp.vec4, exponent: float) -> wp.vec4:
    """Close to cosines**exponent, from a series for the logarithm and a limit for the exponential."""
    gaps = wp.vec4(1.0) - cosines
    result = wp.max(wp.vec4(1.0) - wp.cw_mul(gaps, wp.vec4(exponent * 0.0625) + gaps * (exponent * 0.025)), wp.vec4())
    for _ in range(4):
        result = wp.cw_mul(result, result)
    return result


@wp.func
def incoming(light: Light, points: Vectors) -> tuple[Vectors, wp.vec4]:
    """For a light that has a position: the unit vectors from points to it, and its strength there."""
    offsets = spread(light.position) - points
    distances = square_roots(dots(offsets, offsets) + wp.vec4(1e-18))
    falloff = wp.cw_mul(distances, wp.vec4(light.attenuation[1]) + distances * light.attenuation[2])
    falloff += wp.vec4(light.attenuation[0] + 1e-9)
    inverse = wp.cw_div(wp.vec4(1.0), wp.cw_mul(distances, falloff))  # One division for both.
    to_light = scaled(offsets, wp.cw_mul(inverse, falloff))
    cosines = along(to_light, -light.direction)
    beam = if_less(cosines, wp.vec4(light.least_cosine), wp.vec4(), _powers(cosines, light.exponent))
    return to_light, wp.cw_mul(beam, wp.cw_mul(inverse, distances))


@wp.func
def diffuse_light(light: Light, normals: Vectors, to_light: Vectors, strengths: wp.vec4) -> Vectors:
    return scaled(spread(light.diffuse), wp.cw_mul(wp.max(dots(normals, to_light), wp.vec4()), strengths))


@wp.func
def highlight(
    light: Light, shininess: float, normals: Vectors, to_eye: Vectors, to_light: Vectors, strengths: wp.vec4
) -> Vectors:
    facing = dots(normals, to_light)
    # The squared cosine to the half vector needs no square root.
    lean = wp.max(facing + dots(normals, to_eye), wp.vec4())
    squared = wp.cw_div(wp.cw_mul(lean, lean), wp.vec4(2.00001) + dots(to_light, to_eye) * 2.0)
    shine = wp.cw_mul(_powers(wp.min(squared, wp.vec4(1.0)), 0.5 * shininess), strengths)
    return scaled(spread(light.specular), if_less(wp.vec4(), facing, shine, wp.vec4()))
