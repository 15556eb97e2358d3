"""The kernel that casts a range sensor's rays, four at a time. Rays are of unit length, in the sensor's frame."""

import warp as wp

from embodichain.lab.sim.render.bvh import STACK_SIZE
from embodichain.lab.sim.render.geometry import HFIELD, PLANE, Geometry, Shape
from embodichain.lab.sim.render.lanes import (
    FAST_MATH,
    LANES,
    Vectors,
    if_less,
    lane_of,
    largest,
    scaled,
    spread,
    turned,
)
from embodichain.lab.sim.render.primitives import MISS, box_span, primitive_distances
from embodichain.lab.sim.render.triangles import Pending, mesh_distance
from embodichain.lab.sim.render.view import may_meet, placement_of

wp.set_module_options(FAST_MATH)


@wp.func
def _drop(geometry: Geometry, geom: int, shape: Shape, start: wp.vec3) -> float:
    """How far a point is above a height field: 0 inside it, and MISS beside or below it."""
    grid = geometry.grids[geom]
    u = (start[0] / shape.size[0] + 1.0) * (0.5 * float(grid[2] - 1))
    v = (start[1] / shape.size[1] + 1.0) * (0.5 * float(grid[1] - 1))
    if (
        wp.min(u, v) < 0.0
        or u > float(grid[2] - 1)
        or v > float(grid[1] - 1)
        or start[2] < shape.centre[2] - shape.half[2]
    ):
        return MISS
    column, row = wp.min(int(u), grid[2] - 2), wp.min(int(v), grid[1] - 2)
    u, v, at = u - float(column), v - float(row), grid[0] + row * grid[2] + column
    near, far, side = (
        geometry.heights[at],
        geometry.heights[at + grid[2] + 1],
        geometry.heights[at + wp.where(u > v, 1, grid[2])],
    )
    return wp.max(start[2] - (near + (side - near) * wp.max(u, v) + (far - side) * wp.min(u, v)), 0.0)


@wp.func
def _solid_distances(shape: Shape, starts: Vectors, ways: Vectors, near: float, from_inside: bool) -> wp.vec4:
    ts = primitive_distances(shape.kind, shape.size, starts, ways)
    behind = wp.vec4(MISS)
    if from_inside and largest(-ts) > 0.0:
        behind = wp.vec4()
        if shape.kind != PLANE:  # Inside a solid, the way in lies behind in both directions.
            behind = if_less(
                primitive_distances(shape.kind, shape.size, starts, -ways), wp.vec4(), behind, wp.vec4(MISS)
            )
    return if_less(ts, wp.vec4(near), behind, ts)


@wp.func
def _mesh_distances(
    geometry: Geometry,
    shape: Shape,
    starts: Vectors,
    ways: Vectors,
    near: float,
    fars: wp.vec4,
    from_inside: bool,
    stack: wp.array[Pending],
) -> wp.vec4:
    enter, leave = box_span(shape.half, starts - spread(shape.centre), ways)
    room, ts = wp.min(leave, fars) - wp.max(enter, wp.vec4(near)), wp.vec4(MISS)
    lane = wp.int32(0)
    while lane < LANES:
        if room[lane] >= 0.0:
            start, way, reach = lane_of(starts, lane), lane_of(ways, lane), wp.min(leave[lane] * 1.001 + 1e-5, MISS)
            t, triangle = mesh_distance(
                geometry.nodes,
                geometry.leaves,
                shape.root,
                start,
                way,
                near,
                wp.where(from_inside, reach, fars[lane]),
                stack,
            )
            ts[lane] = wp.where(triangle >= 0, t, MISS)
            if from_inside and enter[lane] < 0.0:  # A face on the way back means that the ray left a solid.
                _t, left = mesh_distance(
                    geometry.nodes, geometry.leaves, shape.root, start + way * t, -way, 1e-5, t, stack
                )
                ts[lane] = wp.where(left >= 0, 0.0, ts[lane])
        lane += 1
    return ts


@wp.kernel
def cast_rays(
    geometry: Geometry,
    geoms: wp.array[int],
    poses: wp.array2d[wp.transform],
    sensors: wp.array[wp.transform],
    origins: wp.array[Vectors],
    directions: wp.array[Vectors],
    near: float,
    far: float,
    from_inside: bool,
    quads_per_thread: int,
    envs: wp.array[wp.int64],
    nearest: wp.array2d[wp.vec4],
    distance: wp.array2d[float],
    position: wp.array2d[wp.vec3],
    is_valid: wp.array2d[wp.bool],
) -> None:
    """`geoms` are indices into `geometry.shapes`. With `from_inside`, a ray that starts in a solid reads 0."""
    threads_per_env = (origins.shape[0] + quads_per_thread - 1) // quads_per_thread
    env = int(envs[wp.tid() // threads_per_env])
    first = (wp.tid() % threads_per_env) * quads_per_thread
    end, sensor, found = wp.min(first + quads_per_thread, origins.shape[0]), sensors[env], nearest[env]
    stack = wp.zeros(STACK_SIZE, dtype=Pending)
    for cleared in range(first, end):
        found[cleared] = wp.vec4(far)
    for index in range(geoms.shape[0]):
        shape = geometry.shapes[geoms[index]]
        placement = placement_of(shape, poses[env, shape.body], sensor)
        quad = wp.int32(first)
        while quad < end:
            fars = found[quad]
            if may_meet(placement.bounds, origins[quad], directions[quad], fars):
                starts = spread(placement.origin) + turned(placement.rotation, origins[quad])
                ways, ts = turned(placement.rotation, directions[quad]), wp.vec4()
                if shape.root < 0:
                    ts = _solid_distances(shape, starts, ways, near, from_inside)
                elif (
                    shape.kind == HFIELD
                    and from_inside
                    and largest(wp.abs(ways[0]) + wp.abs(ways[1]) + ways[2]) < -0.999999
                ):
                    for lane in range(LANES):  # Straight down, a ray meets one cell.
                        ts[lane] = _drop(geometry, geoms[index], shape, lane_of(starts, lane))
                else:
                    ts = _mesh_distances(geometry, shape, starts, ways, near, fars, from_inside, stack)
                found[quad] = wp.min(fars, ts)
            quad += 1
    to_arena, place = wp.quat_to_matrix(wp.transform_get_rotation(sensor)), spread(wp.transform_get_translation(sensor))
    distances, positions, valid = distance[env], position[env], is_valid[env]
    for own in range(first, end):
        hit = if_less(found[own], wp.vec4(far), wp.vec4(1.0), wp.vec4())
        lengths = wp.cw_mul(found[own], hit)
        points = scaled(place + turned(to_arena, origins[own] + scaled(directions[own], lengths)), hit)
        for part in range(LANES):
            ray = own * LANES + part
            if ray < distances.shape[0]:
                distances[ray] = lengths[part]
                positions[ray] = lane_of(points, part)
                valid[ray] = hit[part] > 0.0
