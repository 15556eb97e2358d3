"""The pad as a bed of springs, one under each taxel. A thread per env.

Each geom that presses on the pad is sunk and tilted into the springs until they give the force and the centre of
pressure that the engine found. So the engine decides the sums, and the geom's shape how they are spread.
"""

import warp as wp
from mujoco import mjtGeom

from embodichain.lab.sim.physics import ContactRow

wp.set_module_options({"enable_backward": False})

_SPHERE, _CAPSULE, _ELLIPSOID, _CYLINDER, _BOX, _MESH = (
    int(getattr(mjtGeom, f"mjGEOM_{name}")) for name in ("SPHERE", "CAPSULE", "ELLIPSOID", "CYLINDER", "BOX", "MESH")
)
_NOT_ON_THE_PAD = -2
_LEAST_FACING = 0.7  # A contact whose normal is further than 45 degrees from the pad's is on another face.
_RIM = 0.0005  # Metres by which the engine's points may lie beside the face that they are on.
_MOST_ITERATIONS = 8
_TILT_STIFFNESS = 0.05  # In taxels. Without any, a patch that is a point or a line would tilt for ever.


@wp.struct
class Pad:
    frame: int
    half: wp.vec2
    columns: int
    rows: int
    thickness: float
    compliance: float  # Of one taxel, in m/N.


@wp.struct
class Shapes:
    """The first three have an entry for each geom. A mesh's planes are those of its hull."""

    kinds: wp.array[int]
    bodies: wp.array[int]
    is_own: wp.array[int]
    first_plane: wp.array[int]
    planes: wp.array[wp.vec4]


@wp.struct
class _Touch:
    """A contact in the pad's frame."""

    geom: int  # The other one, or -1 for a flex.
    point: wp.vec3  # On that geom's surface.
    normal: wp.vec3  # Into the pad.
    force: wp.vec3  # On the pad.


@wp.func
def _rewound(pose: wp.transform, velocity: wp.spatial_vector, dt: float) -> wp.transform:
    """The pose at the start of the substep, when its contacts were found."""
    turn = wp.normalize(wp.quat(wp.spatial_bottom(velocity) * (-0.5 * dt), 1.0))
    position = wp.transform_get_translation(pose) - wp.spatial_top(velocity) * dt
    return wp.transform(position, turn * wp.transform_get_rotation(pose))


@wp.func
def _touch_of(row: ContactRow, pad: Pad, shapes: Shapes, to_pad: wp.transform, dt: float) -> _Touch:
    touch = _Touch()
    touch.geom = _NOT_ON_THE_PAD
    for side in range(2):
        if row.geoms[side] >= 0 and shapes.is_own[row.geoms[side]] != 0:
            sign = float(2 * side - 1)
            touch.normal = wp.transform_vector(to_pad, row.normal) * sign
            touch.point = wp.transform_point(to_pad, row.position) - touch.normal * (0.5 * row.distance)
            touch.force = (touch.normal * row.impulse + wp.transform_vector(to_pad, row.friction) * sign) / dt
            if touch.normal[2] < -_LEAST_FACING and wp.abs(touch.point[2]) < pad.thickness + wp.abs(row.distance):
                touch.geom = row.geoms[1 - side]
    return touch


@wp.func
def _raise_to_plane(
    gaps: wp.array[float], pad: Pad, plane: wp.vec4, first: wp.vec3, across: wp.vec3, up: wp.vec3
) -> None:
    """Raise the gaps to the taxels' heights above a plane. The taxels lie at `first + i * across + j * up`."""
    normal = wp.vec3(plane[0], plane[1], plane[2])
    start, right, upward = wp.dot(normal, first) + plane[3], wp.dot(normal, across), wp.dot(normal, up)
    highest = start + wp.max(right * float(pad.columns - 1), 0.0) + wp.max(upward * float(pad.rows - 1), 0.0)
    if highest > -_RIM:
        for j in range(pad.rows):
            height = start + upward * float(j)
            for taxel in range(j * pad.columns, (j + 1) * pad.columns):
                gaps[taxel] = wp.max(gaps[taxel], height)
                height += right


@wp.func
def _distance(kind: int, size: wp.vec3, point: wp.vec3) -> float:
    """From a round geom's surface."""
    if kind == _CYLINDER:
        return wp.max(wp.length(wp.vec2(point[0], point[1])) - size[0], wp.abs(point[2]) - size[1])
    if kind == _ELLIPSOID:
        scaled = wp.cw_div(point, size)
        return wp.length(scaled) * (wp.length(scaled) - 1.0) / (wp.length(wp.cw_div(scaled, size)) + 1e-9)
    half_length = wp.where(kind == _CAPSULE, size[1], 0.0)
    return wp.length(point - wp.vec3(0.0, 0.0, wp.clamp(point[2], -half_length, half_length))) - size[0]


@wp.func
def _find_gaps(
    gaps: wp.array[float], pad: Pad, shapes: Shapes, touch: _Touch, geom: wp.array[float], to_body: wp.transform
) -> None:
    """Each taxel's distance from a geom, with the pad's plane moved to the geom's nearest point."""
    pitch = wp.cw_div(2.0 * pad.half, wp.vec2(float(pad.columns), float(pad.rows)))
    kind, size = wp.int32(_SPHERE), wp.vec3()
    to_geom = wp.transform(-touch.point, wp.quat_identity())  # A flex touches in points.
    if touch.geom >= 0:
        kind = shapes.kinds[touch.geom]
        size = wp.vec3(geom[7], geom[8], geom[9])
        if kind >= _SPHERE:
            on_body = wp.transform(wp.vec3(geom[0], geom[1], geom[2]), wp.quat(geom[4], geom[5], geom[6], geom[3]))
            to_geom = wp.transform_inverse(on_body) * to_body
    corner = 0.5 * pitch - pad.half
    first = wp.transform_point(to_geom, wp.vec3(corner[0], corner[1], touch.point[2]))
    across = wp.transform_vector(to_geom, wp.vec3(pitch[0], 0.0, 0.0))
    up = wp.transform_vector(to_geom, wp.vec3(0.0, pitch[1], 0.0))
    if kind >= _SPHERE and kind < _BOX:
        for j in range(pad.rows):
            for i in range(pad.columns):
                gaps[j * pad.columns + i] = _distance(kind, size, first + across * float(i) + up * float(j))
        return
    for taxel in range(gaps.shape[0]):
        gaps[taxel] = -_RIM
    if kind == _BOX:
        for face in range(wp.int32(6)):
            plane = wp.vec4(0.0, 0.0, 0.0, -size[face // 2])
            plane[face // 2] = float(2 * (face % 2) - 1)
            _raise_to_plane(gaps, pad, plane, first, across, up)
    elif kind >= _MESH:
        for face in range(shapes.first_plane[int(geom[10])], shapes.first_plane[int(geom[10]) + 1]):
            _raise_to_plane(gaps, pad, shapes.planes[face], first, across, up)
    else:  # A plane, or a height field's triangle.
        _raise_to_plane(gaps, pad, wp.vec4(touch.normal[0], touch.normal[1], touch.normal[2], 0.0), first, across, up)


@wp.func
def _indent(gaps: wp.array[float], pad: Pad, centre: wp.vec2, force: float) -> float:
    """Turn gaps into indentations that carry a force at `centre`, which counts in taxels. Returns their sum."""
    nearest = wp.float32(gaps[0])
    for taxel in range(gaps.shape[0]):
        nearest = wp.min(nearest, gaps[taxel])
    wanted = wp.max(force * pad.compliance, 1e-7)
    # Newton's method, for the depth at the centre and the two slopes. Gaps count from the nearest one.
    sunk, before = wp.vec3(wp.min(wanted, pad.thickness), 0.0, 0.0), wp.float32(0.0)
    for _iteration in range(wp.int32(_MOST_ITERATIONS)):
        moments = wp.diag(wp.vec3(0.0, _TILT_STIFFNESS, _TILT_STIFFNESS))
        loads = wp.vec3(wanted, 0.0, 0.0)
        for j in range(pad.rows):
            y, x = float(j) - centre[1], wp.float32(-centre[0])
            powers, sums, level = wp.vec3(), wp.vec2(), sunk[0] + sunk[2] * y
            for taxel in range(j * pad.columns, (j + 1) * pad.columns):
                gap = gaps[taxel] - nearest
                if gap < level + sunk[1] * x:
                    powers += wp.vec3(1.0, x, x * x)
                    sums += wp.vec2(gap, gap * x)
                x += 1.0
            count, xs = powers[0], powers[1]
            moments += wp.mat33(count, xs, count * y, xs, powers[2], xs * y, count * y, xs * y, count * y * y)
            loads += wp.vec3(sums[0], sums[1], sums[0] * y)
        if moments[0, 0] == before or moments[0, 0] == 0.0:
            break
        sunk, before = wp.inverse(moments) * loads, moments[0, 0]
    total = wp.float32(0.0)
    for j in range(pad.rows):
        depth = nearest + sunk[0] - sunk[1] * centre[0] + sunk[2] * (float(j) - centre[1])
        for taxel in range(j * pad.columns, (j + 1) * pad.columns):
            own = wp.max(depth - gaps[taxel], 0.0)
            gaps[taxel] = own
            total += own
            depth += sunk[1]
    return total


@wp.kernel
def read_taxels(
    first_thread: int,
    envs: wp.array[wp.int64],
    rows: wp.array2d[ContactRow],
    bounds: wp.array2d[int],
    substep: int,
    dt: float,
    poses: wp.array2d[wp.transform],
    velocities: wp.array2d[wp.spatial_vector],
    geoms: wp.array3d[float],
    shapes: Shapes,
    pad: Pad,
    local: wp.array[wp.transform],
    gaps: wp.array2d[float],
    is_pressed: wp.array[wp.bool],
    normal: wp.array2d[float],
    shear: wp.array2d[wp.vec2],
    depth: wp.array2d[float],
) -> None:
    env = int(envs[first_thread + wp.tid()])
    own_gaps, own_normal, own_shear = gaps[env], normal[env], shear[env]
    is_blank = wp.bool(True)
    pad_pose = _rewound(poses[env, pad.frame], velocities[env, pad.frame], dt) * local[env]
    to_pad, first, end = wp.transform_inverse(pad_pose), bounds[env, substep], bounds[env, substep + 1]
    for row in range(first, end):
        touch = _touch_of(rows[env, row], pad, shapes, to_pad, dt)
        if touch.geom == _NOT_ON_THE_PAD:
            continue

        # All the contacts with one geom make one patch, at the first of them.
        force, moment, pressing, is_first = wp.vec3(), wp.vec2(), wp.float32(1e-12), wp.bool(True)
        low, high = wp.vec2(wp.inf), wp.vec2(-wp.inf)
        for other_row in range(first, end):
            pair = rows[env, other_row].geoms
            if other_row == row or (touch.geom >= 0 and (pair[0] == touch.geom or pair[1] == touch.geom)):
                other = _touch_of(rows[env, other_row], pad, shapes, to_pad, dt)
                if other.geom == touch.geom:
                    if other_row < row:
                        is_first = False
                        break
                    place, weight = wp.vec2(other.point[0], other.point[1]), wp.max(-other.force[2], 1e-9)
                    force += other.force
                    moment += place * weight
                    pressing += weight
                    low, high = wp.min(low, place), wp.max(high, place)
                    touch.point = wp.where(other.point[2] < touch.point[2], other.point, touch.point)
        if not is_first:
            continue

        # Of a patch that reaches beyond the pad, the pad bears the share that it covers.
        centre = moment / pressing
        for axis in range(2):
            if wp.max(-low[axis], high[axis]) > pad.half[axis] + _RIM:
                start, stop = wp.max(low[axis], -pad.half[axis]), wp.min(high[axis], pad.half[axis])
                force *= wp.max(stop - start, 0.0) / (high[axis] - low[axis] + 1e-9)
                centre[axis] = 0.5 * (start + stop)
        if force[2] >= 0.0:
            continue
        counts = wp.vec2(float(pad.columns), float(pad.rows))
        centre = wp.cw_mul(wp.cw_div(centre + pad.half, 2.0 * pad.half), counts) - wp.vec2(0.5)
        centre = wp.min(wp.max(centre, wp.vec2()), counts - wp.vec2(1.0))

        geom = wp.max(touch.geom, 0)
        body_pose = _rewound(poses[env, shapes.bodies[geom]], velocities[env, shapes.bodies[geom]], dt)
        to_body = wp.transform_inverse(body_pose) * pad_pose
        _find_gaps(own_gaps, pad, shapes, touch, geoms[env % geoms.shape[0], geom], to_body)
        per_depth = force / wp.max(_indent(own_gaps, pad, centre, -force[2]), 1e-12)
        pressing, shearing = -per_depth[2], wp.vec2(per_depth[0], per_depth[1])
        if is_blank:
            for taxel in range(own_gaps.shape[0]):
                own_normal[taxel] = pressing * own_gaps[taxel]
                own_shear[taxel] = shearing * own_gaps[taxel]
        else:
            for taxel in range(own_gaps.shape[0]):
                own_normal[taxel] = own_normal[taxel] + pressing * own_gaps[taxel]
                own_shear[taxel] = own_shear[taxel] + shearing * own_gaps[taxel]
        is_blank = False
    if is_blank and not is_pressed[env]:
        return
    is_pressed[env] = not is_blank
    for taxel in range(wp.where(is_blank, own_gaps.shape[0], 0)):
        own_normal[taxel] = 0.0
        own_shear[taxel] = wp.vec2()
    for taxel in range(wp.where(depth.shape[0] > 0, own_gaps.shape[0], 0)):
        depth[env, taxel] = wp.min(own_normal[taxel] * pad.compliance, pad.thickness)
