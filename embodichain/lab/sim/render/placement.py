"""One env's scene in one sensor's frame.

A camera's frame has optical axes: X right, Y down, Z forward. A pixel's ray has a Z of 1, so its t is depth.
"""

import warp as wp

from embodichain.lab.sim.render.geometry.shapes import ABSENT, Shape
from embodichain.lab.sim.render.geometry.skins import box_around
from embodichain.lab.sim.render.intersect.triangles import NO_BACKS, OPEN_BACKS, ROUNDING, Pending, Ray
from embodichain.lab.sim.render.lanes import Vectors, dots, largest, scaled, spread, xyz
from embodichain.lab.sim.render.model import RenderModel
from embodichain.lab.sim.render.shading.lights import Light, in_view
from embodichain.lab.sim.render.shading.materials import ALONG_AXES, Material
from embodichain.lab.sim.render.shading.textures import Atlas
from embodichain.lab.sim.render.views import Job

wp.set_module_options({"enable_backward": False})

# A mesh may be the sensor's housing if its bounding box is this near, and has no longer a diagonal than this.
_HOUSING_GAP = 0.02
_HOUSING_SIZE, _HOUSING_SIZE_ON_MOUNT = 0.2, 2.0


@wp.struct
class Placement:
    """A geom as it is now. A point p of the sensor's frame is `origin + rotation * p` in the geom's."""

    rotation: wp.mat33
    origin: wp.vec3
    bounds: wp.vec4  # A ball around it, in the sensor's frame: centre, then radius.
    size: wp.vec3
    centre: wp.vec3
    half: wp.vec3
    kind: int
    root: int
    scale: float  # All lengths here have it already, and those of its mesh do not.
    slack: float  # As a `Ray` of unit length from the sensor has these two.
    backs: float


@wp.struct
class View:
    """What a camera's pixels in one env share."""

    placements: wp.array[Placement]
    earlier: wp.array[wp.transform]  # For flow: from each geom's frame to the camera's of a control step ago.
    lights: wp.array[Light]
    translucent: wp.array[int]  # Those geoms, from far to near.
    stack: wp.array[Pending]


@wp.func
def normalized_pose(pose: wp.transform) -> wp.transform:
    return wp.transform(wp.transform_get_translation(pose), wp.normalize(wp.transform_get_rotation(pose)))


@wp.func
def _exponent_carries(poses: wp.array[wp.transform]) -> int:
    words, carries, k = wp.array(ptr=poses.ptr, shape=(0,), dtype=wp.uint32), wp.uint32(0), wp.int32(0)
    while k < 7 * poses.shape[0]:
        carries = carries | (words[k] & wp.uint32(0x7F800000)) + wp.uint32(0x800000)
        k += 1
    return int(carries >> wp.uint32(31))


@wp.func
def refuses(bodies: wp.array2d[wp.transform], sensors: wp.array[wp.transform], env: int, flag: wp.array[int]) -> bool:
    """Whether an env has a pose that is not finite, which raises the flag. It reads bits, as NaNs are ruled out."""
    is_bad = _exponent_carries(bodies[env]) + _exponent_carries(sensors[env : env + 1]) > 0
    if is_bad:
        flag[0] = 1
    return is_bad


@wp.func
def _pose_from(
    shape: Shape, scale: float, poses: wp.array[wp.transform], sensor: wp.transform
) -> tuple[wp.transform, float]:
    """A geom's pose in a sensor's frame, and a tendon's half length."""
    # The difference of the positions first, so that nothing is lost far from the arena's origin.
    body, eye = poses[shape.body], wp.transform_get_translation(sensor)
    offset = wp.transform_get_translation(body) - eye
    offset += wp.transform_vector(body, wp.transform_get_translation(shape.pose) * scale)
    rotation, half = wp.transform_get_rotation(body) * wp.transform_get_rotation(shape.pose), wp.vec3()
    if shape.is_tendon:
        half = (wp.transform_point(poses[shape.end_body], shape.end) - eye - offset) * 0.5
        axis = half * wp.sign(half[2])
        rotation = wp.normalize(wp.quat(-axis[1], axis[0], 0.0, axis[2] + wp.length(half) + 1e-12))
    to_sensor = wp.quat_inverse(wp.transform_get_rotation(sensor))
    return wp.transform(wp.quat_rotate(to_sensor, offset + half), wp.normalize(to_sensor * rotation)), wp.length(half)


@wp.func
def placement_of(
    model: wp.ref[RenderModel],
    geom: int,
    poses: wp.array[wp.transform],
    forms: wp.array2d[wp.vec2],
    env: int,
    sensor: wp.transform,
    tree: int,
    skin_slot: int,
) -> Placement:
    """From the arena-frame poses of an env's bodies, and of a sensor that is mounted on `tree`."""
    shape, own, scale = model.shapes[geom], Placement(), wp.float32(1.0)
    if shape.is_geom:
        form = wp.vec2(0.0, 1.0)
        if shape.body < forms.shape[1]:
            form = forms[env, shape.body]
        if shape.variant >= 0 and shape.variant != int(form[0]):
            own.kind = ABSENT
            own.bounds = wp.vec4(0.0, 0.0, -1e15, 0.0)
            return own
        scale = form[1]
    pose, half_length = _pose_from(shape, scale, poses, sensor)
    own.scale = scale
    own.rotation = wp.transpose(wp.quat_to_matrix(wp.transform_get_rotation(pose)))
    own.origin = -(own.rotation * wp.transform_get_translation(pose))
    own.size = shape.size * scale + wp.vec3(0.0, half_length, 0.0)
    centre, half, root = shape.centre * scale, shape.half * scale + wp.vec3(0.0, 0.0, half_length), wp.int32(shape.root)
    if shape.is_skin:
        root += skin_slot * model.nodes_per_slot
        centre, half = box_around(model.meshes.nodes[root])
    own.centre = centre
    own.half = half * 1.00001 + wp.vec3(1e-7)
    own.kind = shape.kind
    own.root = root
    radius = wp.length(own.half)
    own.bounds = wp.vec4(*((centre - own.origin) * own.rotation), radius)
    own.slack = ROUNDING * (wp.length(centre - own.origin) + radius)
    largest_housing = wp.where(tree > 0 and shape.tree == tree, _HOUSING_SIZE_ON_MOUNT, _HOUSING_SIZE)
    is_housing = wp.max(wp.abs(own.origin - centre) - half) < _HOUSING_GAP and 2.0 * radius < largest_housing
    own.backs = wp.where(is_housing, NO_BACKS, OPEN_BACKS)
    return own


@wp.func
def mesh_ray(placement: Placement, origin: wp.vec3, direction: wp.vec3, length: float) -> Ray:
    """A ray in a geom's frame, whose direction is at most this long, for its mesh. Its t stays as it is."""
    shrink = 1.0 / placement.scale
    return Ray(origin * shrink, placement.slack * length * shrink * shrink, direction * shrink, placement.backs)


@wp.func
def may_meet(bounds: wp.vec4, origins: Vectors, directions: Vectors, fars: wp.vec4) -> bool:
    """Whether any of four unit rays passes through a ball before its far end. A negative one is not cast."""
    to_centre = spread(xyz(bounds)) - origins
    gaps = to_centre - scaled(directions, wp.min(wp.max(dots(to_centre, directions), wp.vec4()), fars))
    return largest(wp.min(wp.vec4(bounds[3] * bounds[3]) - dots(gaps, gaps), fars)) >= 0.0


@wp.func
def _clearance(view: wp.ref[View], geom: int) -> float:
    return wp.length(xyz(view.placements[geom].bounds)) - view.placements[geom].bounds[3]


@wp.func
def place_scene(model: wp.ref[RenderModel], job: wp.ref[Job], env: int, skin_slot: int, view: wp.ref[View]) -> None:
    """Fill `view` for one env."""
    poses, camera = job.body_poses[env], normalized_pose(job.poses[env])
    for geom in range(model.shapes.shape[0]):
        view.placements[geom] = placement_of(model, geom, poses, job.forms, env, camera, job.tree, skin_slot)
    for geom in range(wp.where(job.flow.shape[0] > 0, model.shapes.shape[0], 0)):
        earlier_camera = normalized_pose(job.earlier_poses[env])
        scale = view.placements[geom].scale
        pose, _half_length = _pose_from(model.shapes[geom], scale, job.earlier_body_poses[env], earlier_camera)
        view.earlier[geom] = pose
    for geom in range(model.opaque_count, model.shapes.shape[0]):
        rank = wp.int32(geom - model.opaque_count)
        while rank > 0 and _clearance(view, view.translucent[rank - 1]) < _clearance(view, geom):
            view.translucent[rank] = view.translucent[rank - 1]
            rank -= 1
        view.translucent[rank] = geom
    for light in range(model.lights.shape[0]):
        change = wp.mat33()
        if light < job.light_changes.shape[1]:
            change = job.light_changes[env, light]
        view.lights[light] = in_view(model.lights[light], change, wp.transform_inverse(camera), poses, model.body_mass)


@wp.func
def material_in(model: wp.ref[RenderModel], job: wp.ref[Job], env: int, geom: int) -> Material:
    """A geom's material with what `Appearance` has changed of it in an env."""
    material = model.materials[geom]
    mask_id = model.mask_ids[geom + 1]
    body = model.shapes[geom].body
    if mask_id < job.textures.shape[1]:
        own = job.textures[env, mask_id]
        if own[0] > 0.0:
            material.colour = wp.vec3(1.0)
            material.mapping = ALONG_AXES
            material.texture = int(own[0])
            material.uv_scale = wp.vec3(own[1])
            material.uv_shift = wp.vec2(own[2], own[3])
    if model.shapes[geom].is_skin:
        body = model.shapes[geom].end_body
    if body < job.paints.shape[1]:
        paint = job.paints[env, body]
        material.colour = wp.lerp(material.colour, xyz(paint), paint[3])
    return material


@wp.func
def atlas_of(model: wp.ref[RenderModel], job: wp.ref[Job], material: Material) -> Atlas:
    if material.mapping == ALONG_AXES:
        return job.texture_pool
    return model.atlas


@wp.func
def background_in(job: wp.ref[Job], env: int) -> int:
    """The number in the pool of the picture that replaces an env's sky, or 0."""
    if job.backgrounds.shape[0] > 0:
        return job.backgrounds[env]
    return 0
