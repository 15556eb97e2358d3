"""One env's scene in one camera's frame, and shadow rays through it.

That frame has optical axes: X right, Y down, Z forward. A pixel's ray has a Z of 1, so its t is depth.
"""

import warp as wp

from embodichain.lab.sim.render.geometry import Geometry, Shape
from embodichain.lab.sim.render.lanes import (
    LANES,
    Vectors,
    dots,
    if_less,
    lane_of,
    largest,
    scaled,
    spread,
    stage,
    turned,
)
from embodichain.lab.sim.render.lights import Light, in_view
from embodichain.lab.sim.render.primitives import box_span, primitive_distances
from embodichain.lab.sim.render.triangles import Pending, mesh_distance

wp.set_module_options({"enable_backward": False})


@wp.struct
class Placement:
    """The camera as a geom sees it: a point p of the camera's frame is `origin + rotation * p` in the geom's."""

    rotation: wp.mat33
    origin: wp.vec3
    bounds: wp.vec4  # A ball around it, in the camera's frame: centre, then squared radius.


@wp.struct
class View:
    """Memory for one thread to draw one view in."""

    placements: wp.array[Placement]
    colours: wp.array[wp.vec3]
    lights: wp.array[Light]
    stack: wp.array[Pending]


@wp.func
def normalized_pose(pose: wp.transform) -> wp.transform:
    return wp.transform(wp.transform_get_translation(pose), wp.normalize(wp.transform_get_rotation(pose)))


@wp.func
def placement_of(shape: Shape, body: wp.transform, camera: wp.transform) -> Placement:
    """From the arena-frame poses of a geom's body and of a camera, or of any other sensor."""
    # The difference of the positions first, so that nothing is lost far from the arena's origin.
    offset = wp.transform_get_translation(body) - wp.transform_get_translation(camera)
    offset += wp.transform_vector(body, wp.transform_get_translation(shape.pose))
    to_geom = wp.quat_inverse(wp.transform_get_rotation(body) * wp.transform_get_rotation(shape.pose))
    rotation = wp.quat_to_matrix(wp.normalize(to_geom * wp.transform_get_rotation(camera)))
    origin = -wp.quat_rotate(to_geom, offset)
    centre = (shape.centre - origin) * rotation
    return Placement(rotation, origin, wp.vec4(*centre, wp.length_sq(shape.half)))


@wp.func
def may_meet(bounds: wp.vec4, origins: Vectors, directions: Vectors, fars: wp.vec4) -> bool:
    """Whether any of four unit rays passes through a ball before its far end. A negative one is not cast."""
    to_centre = spread(wp.vec3(bounds[0], bounds[1], bounds[2])) - origins
    gaps = to_centre - scaled(directions, wp.min(wp.max(dots(to_centre, directions), wp.vec4()), fars))
    return largest(wp.min(wp.vec4(bounds[3]) - dots(gaps, gaps), fars)) >= 0.0


@stage
def place_scene(
    geometry: Geometry,
    poses: wp.array[wp.transform],
    camera: wp.transform,
    paints: wp.array2d[wp.vec4],
    light_changes: wp.array2d[wp.mat33],
    env: int,
    view: View,
) -> None:
    """Fill `view` from the arena-frame poses of an env's bodies and of its camera, and from its `Appearance`."""
    for geom in range(geometry.shapes.shape[0]):
        shape = geometry.shapes[geom]
        view.placements[geom] = placement_of(shape, poses[shape.body], camera)
        colour = geometry.surfaces[geom].colour
        if shape.body < paints.shape[1]:
            paint = paints[env, shape.body]
            colour = wp.lerp(colour, wp.vec3(paint[0], paint[1], paint[2]), paint[3])
        view.colours[geom] = colour
    for light in range(geometry.lights.shape[0]):
        change = wp.mat33()
        if light < light_changes.shape[1]:
            change = light_changes[env, light]
        view.lights[light] = in_view(
            geometry.lights[light], change, wp.transform_inverse(camera), poses, geometry.body_mass
        )


@wp.func
def unshadowed(
    geometry: Geometry, view: View, origins: Vectors, directions: Vectors, lengths: wp.vec4, wanted: wp.vec4
) -> wp.vec4:
    """1 for each unit ray in the camera's frame that is `wanted` (above 0) and meets no shadow caster; else 0."""
    fars, blocked = if_less(wp.vec4(), wanted, lengths, wp.vec4(-1.0)), wp.vec4(-1.0)
    for geom in range(wp.where(largest(fars) > 0.0, geometry.shapes.shape[0], 0)):
        if (
            not may_meet(view.placements[geom].bounds, origins, directions, fars)
            or geometry.shapes[geom].casts_shadow == 0
        ):
            continue
        shape = geometry.shapes[geom]
        placement = view.placements[geom]
        starts = spread(placement.origin) + turned(placement.rotation, origins)
        ways = turned(placement.rotation, directions)
        if shape.root < 0:
            ts = primitive_distances(shape.kind, shape.size, starts, ways)
            fars = if_less(ts, wp.vec4(), fars, if_less(ts, fars, blocked, fars))
            continue
        enter, leave = box_span(shape.half, starts - spread(shape.centre), ways)
        room = wp.min(leave, fars) - wp.max(enter, wp.vec4())
        for lane in range(LANES):
            if room[lane] >= 0.0:
                start, way = lane_of(starts, lane), lane_of(ways, lane)
                _t, triangle = mesh_distance(
                    geometry.nodes, geometry.leaves, shape.root, start, way, 0.0, fars[lane], view.stack
                )
                fars[lane] = wp.where(triangle >= 0, -1.0, fars[lane])
    return if_less(fars, wp.vec4(), wp.vec4(), wp.vec4(1.0))
