"""The kernel that casts a range sensor's rays, four at a time. Rays are of unit length, in the sensor's frame."""

import warp as wp

from embodichain.lab.sim.render.bvh import STACK_SIZE
from embodichain.lab.sim.render.geometry import HFIELD, PLANE, Geometry, Grid, Shape
from embodichain.lab.sim.render.height_fields import clearance, walk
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
def _field_distances(
    heights: wp.array[float],
    grid: Grid,
    shape: Shape,
    starts: Vectors,
    ways: Vectors,
    near: float,
    fars: wp.vec4,
    from_inside: bool,
) -> wp.vec4:
    half, ts = wp.vec3(shape.size[0], shape.size[1], shape.half[2]), wp.vec4(MISS)
    to_cells = wp.vec3(0.5 * float(grid.columns - 1) / half[0], 0.5 * float(grid.rows - 1) / half[1], 1.0)
    corner, centred = wp.vec3(half[0], half[1], 0.0), starts - spread(wp.vec3(0.0, 0.0, shape.centre[2]))
    if from_inside and largest(wp.abs(ways[0]) + wp.abs(ways[1]) + ways[2]) < -0.999999:
        for own in range(LANES):  # Straight down, a ray meets one cell.
            ts[own] = wp.max(clearance(heights, grid, wp.cw_mul(lane_of(starts, own) + corner, to_cells)), 0.0)
        beside = wp.max(wp.abs(starts[0]) - wp.vec4(half[0]), wp.abs(starts[1]) - wp.vec4(half[1]))
        return if_less(wp.vec4(), wp.max(beside, -centred[2] - wp.vec4(half[2])), wp.vec4(MISS), ts)
    enter, leave = box_span(half, centred, ways)
    firsts = wp.max(enter, wp.vec4(near))
    lengths, points = wp.min(leave, fars) - firsts, starts + scaled(ways, firsts) + spread(corner)
    lane = wp.int32(0)
    while lane < LANES:
        if lengths[lane] >= 0.0:
            start, way = wp.cw_mul(lane_of(points, lane), to_cells), wp.cw_mul(lane_of(ways, lane), to_cells)
            if (from_inside or enter[lane] > near) and clearance(heights, grid, start) <= 0.0:
                ts[lane] = firsts[lane]  # It starts inside, or comes in through a side or the base.
            else:
                ts[lane] = firsts[lane] + walk(heights, grid, start, way, lengths[lane])
        lane += 1
    return ts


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
        shape, grid = geometry.shapes[geoms[index]], geometry.grids[geoms[index]]
        placement = placement_of(shape, poses[env, shape.body], sensor)
        quad = wp.int32(first)
        while quad < end:
            fars = found[quad]
            if may_meet(placement.bounds, origins[quad], directions[quad], fars):
                starts = spread(placement.origin) + turned(placement.rotation, origins[quad])
                ways, ts = turned(placement.rotation, directions[quad]), wp.vec4()
                if shape.root < 0:
                    ts = _solid_distances(shape, starts, ways, near, from_inside)
                elif shape.kind == HFIELD:
                    ts = _field_distances(geometry.heights, grid, shape, starts, ways, near, fars, from_inside)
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
