"""One env's scene in one camera's frame, and single rays through it.

That frame has optical axes: X right, Y down, Z forward. A pixel's ray has a Z of 1, so its t is depth.
"""

import warp as wp

from embodichain.lab.sim.render.geometry import Geometry, Shape
from embodichain.lab.sim.render.lights import Light, in_view
from embodichain.lab.sim.render.primitives import box_span, primitive_distance
from embodichain.lab.sim.render.triangles import Pending, mesh_distance

wp.set_module_options({"enable_backward": False})


@wp.struct
class Placement:
    """The camera as a geom sees it: a point p of the camera's frame is `origin + rotation * p` in the geom's."""

    rotation: wp.mat33
    origin: wp.vec3
    bounds: wp.vec4  # A ball around the geom, in the camera's frame: centre, then squared radius.


@wp.struct
class Hit:
    """What a ray met: `geom` is -1 for nothing, and `triangle` matters only on a mesh."""

    distance: float
    geom: int
    triangle: int


@wp.struct
class View:
    """Memory for one thread to draw one view in."""

    placements: wp.array[Placement]
    lights: wp.array[Light]
    stack: wp.array[Pending]


@wp.func
def place_scene(geometry: Geometry, poses: wp.array[wp.transform], camera: wp.transform, view: View) -> None:
    """Fill `view` from the arena-frame poses of an env's bodies and of its camera."""
    to_camera = wp.transform_inverse(camera)
    for geom in range(geometry.shapes.shape[0]):
        shape = geometry.shapes[geom]
        body = poses[shape.body]
        # The difference of the positions first, so that nothing is lost far from the arena's origin.
        offset = wp.transform_get_translation(body) - wp.transform_get_translation(camera)
        offset += wp.transform_vector(body, wp.transform_get_translation(shape.pose))
        to_geom = wp.quat_inverse(wp.transform_get_rotation(body) * wp.transform_get_rotation(shape.pose))
        rotation = wp.quat_to_matrix(wp.normalize(to_geom * wp.transform_get_rotation(camera)))
        origin = -wp.quat_rotate(to_geom, offset)
        centre = (shape.centre - origin) * rotation
        view.placements[geom] = Placement(rotation, origin, wp.vec4(*centre, wp.length_sq(shape.half)))
    for light in range(geometry.lights.shape[0]):
        view.lights[light] = in_view(geometry.lights[light], to_camera, poses, geometry.body_mass)


@wp.func
def _shape_distance(
    geometry: Geometry, shape: Shape, origin: wp.vec3, direction: wp.vec3, near: float, far: float, view: View
) -> tuple[float, int]:
    if shape.root < 0:
        t = primitive_distance(shape.kind, shape.size, origin, direction)
        return wp.where(t >= near, t, far), -1
    enter, leave = box_span(shape.half, origin - shape.centre, direction)
    if wp.max(enter, near) > wp.min(leave, far):
        return far, -1
    t, triangle = mesh_distance(geometry.nodes, geometry.leaves, shape.root, origin, direction, near, far, view.stack)
    return t, triangle


@wp.func
def trace(
    geometry: Geometry, view: View, origin: wp.vec3, direction: wp.vec3, near: float, far: float, is_shadow: bool
) -> Hit:
    """The nearest hit of a ray in the camera's frame. A shadow ray takes any hit on a geom that casts one."""
    hit = Hit(far, -1, -1)
    inverse = 1.0 / wp.length_sq(direction)
    for geom in range(geometry.shapes.shape[0]):
        bounds = view.placements[geom].bounds
        to_centre = wp.vec3(bounds[0], bounds[1], bounds[2]) - origin
        closest = wp.clamp(wp.dot(to_centre, direction) * inverse, near, hit.distance)
        if wp.length_sq(to_centre - direction * closest) > bounds[3]:
            continue
        shape, placement = geometry.shapes[geom], view.placements[geom]
        if is_shadow and shape.casts_shadow == 0:
            continue
        start = placement.origin + placement.rotation * origin
        t, triangle = _shape_distance(geometry, shape, start, placement.rotation * direction, near, hit.distance, view)
        if t < hit.distance:
            hit = Hit(t, geom, triangle)
            if is_shadow:
                break
    return hit
