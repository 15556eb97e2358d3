"""From the arrays of MuJoCo Warp and MJX to ours. Their quaternions are wxyz, their twists angular first."""

import warp as wp

from embodichain.lab.sim.physics.backend import DIVERGED, TOO_MANY_CONTACTS
from embodichain.lab.sim.physics.contact_rows import ContactRow
from embodichain.lab.sim.physics.motors import effort_range
from embodichain.lab.sim.physics.speed_limits import control_change

wp.set_module_options({"enable_backward": False})

_HUGE = 1e10  # MuJoCo's mjMAXVAL.
_control_change = wp.func(control_change)
_effort_range = wp.func(effort_range)


@wp.struct
class Bodies:
    """Each array but `root` is (B, bodies). A body's twist is given at the centre of mass of its root's tree."""

    root: wp.array[int]
    xpos: wp.array2d[wp.vec3]
    xquat: wp.array2d[wp.vec4]
    subtree_com: wp.array2d[wp.vec3]
    cvel: wp.array2d[wp.spatial_vector]


@wp.struct
class ContactPool:
    """The contacts of all envs. `force` is in the axes of `frame`, and 0 for an entry that is not in use."""

    env: wp.array[int]
    geom: wp.array[wp.vec2i]
    pos: wp.array[wp.vec3]
    frame: wp.array[wp.mat33]
    dist: wp.array[float]
    surfacevel: wp.array[wp.vec3]
    force: wp.array[wp.spatial_vector]


@wp.func
def quat_of(wxyz: wp.vec4) -> wp.quat:
    return wp.quat(wxyz[1], wxyz[2], wxyz[3], wxyz[0])


@wp.func
def _velocity_at(bodies: Bodies, twist: wp.spatial_vector, env: int, body: int, point: wp.vec3) -> wp.spatial_vector:
    """Linear first."""
    spin = wp.spatial_top(twist)
    return wp.spatial_vector(
        wp.spatial_bottom(twist) + wp.cross(spin, point - bodies.subtree_com[env, bodies.root[body]]), spin
    )


@wp.kernel
def write_frames(
    bodies: Bodies,
    frame_body: wp.array[int],
    frame_offset: wp.array[wp.transform],
    poses: wp.array2d[wp.transform],
    velocities: wp.array2d[wp.spatial_vector],
) -> None:
    env, frame = wp.tid() // poses.shape[1], wp.tid() % poses.shape[1]
    body = frame_body[frame]
    pose = wp.transform(bodies.xpos[env, body], quat_of(bodies.xquat[env, body])) * frame_offset[frame]
    poses[env, frame] = pose
    velocities[env, frame] = _velocity_at(bodies, bodies.cvel[env, body], env, body, wp.transform_get_translation(pose))


@wp.kernel
def write_jacobian(
    bodies: Bodies,
    cdof: wp.array2d[wp.spatial_vector],
    moves_body: wp.array[wp.bool],
    body: int,
    poses: wp.array[wp.transform],
    columns: wp.array2d[wp.spatial_vector],
) -> None:
    env, dof = wp.tid() // cdof.shape[1], wp.tid() % cdof.shape[1]
    column = _velocity_at(bodies, cdof[env, dof], env, body, wp.transform_get_translation(poses[env]))
    columns[env, dof] = wp.where(moves_body[dof], column, wp.spatial_vector())


@wp.kernel
def append_contacts(
    pool: ContactPool,
    bodies: Bodies,
    geom_body: wp.array[int],
    geom_actor: wp.array[int],
    dt: float,
    substep: int,
    bounds: wp.array2d[int],
    counts: wp.array[int],
    rows: wp.array2d[ContactRow],
) -> None:
    """A thread per entry of the pool."""
    index = wp.tid()
    impulse = wp.spatial_top(pool.force[index]) * dt
    if not (impulse[0] > 0.0 and wp.length(impulse) < _HUGE):
        return
    env, frame, geoms = pool.env[index], pool.frame[index], pool.geom[index]
    slot = bounds[env, substep] + wp.atomic_add(counts, env, 1)
    if slot >= rows.shape[1]:
        return
    row, slip = ContactRow(), wp.vec2(pool.surfacevel[index][0], pool.surfacevel[index][1])
    for side in range(2):
        row.actors[side] = -1
        if geoms[side] >= 0:
            row.actors[side] = geom_actor[geoms[side]]
            body = geom_body[geoms[side]]
            velocity = frame * wp.spatial_top(_velocity_at(bodies, bodies.cvel[env, body], env, body, pool.pos[index]))
            slip += wp.vec2(velocity[1], velocity[2]) * float(2 * side - 1)
    row.geoms = geoms
    row.position = pool.pos[index]
    row.normal = frame[0]
    row.friction = frame[1] * impulse[1] + frame[2] * impulse[2]
    row.impulse = impulse[0]
    row.distance = pool.dist[index]
    row.slip_speed = wp.length(slip)
    rows[env, slot] = row


@wp.kernel
def close_substep(
    substep: int,
    capacity: int,
    engine_faults: wp.array[wp.uint8],
    counts: wp.array[int],
    bounds: wp.array2d[int],
    lost: wp.array2d[int],
    faults: wp.array[wp.uint8],
) -> None:
    env = wp.tid()
    wanted, found = bounds[env, substep] + counts[env], int(engine_faults[env])
    bounds[env, substep + 1] = wp.min(wanted, capacity)
    # An engine that runs out of room does not say by how many.
    lost[env, substep] = wp.max(wanted - capacity, int(found > DIVERGED))
    faults[env] = wp.uint8(int(faults[env]) | found | wp.where(wanted > capacity, TOO_MANY_CONTACTS, 0))
    counts[env] = 0


@wp.struct
class StateField:
    """One of the state's fields (B, width), and its start."""

    values: wp.array2d[float]
    start: wp.array[float]


@wp.kernel
def restart_diverged(fields: wp.array[StateField], faults: wp.array[wp.uint8]) -> None:
    """These engines let a NaN world run on."""
    env = wp.tid()
    is_sound = wp.bool(True)
    for checked in range(fields.shape[0]):
        values = fields[checked].values[env]
        for column in range(values.shape[0]):
            is_sound = is_sound and wp.abs(values[column]) < _HUGE
    if not is_sound:
        faults[env] = wp.uint8(int(faults[env]) | DIVERGED)
        for index in range(fields.shape[0]):
            field = fields[index]
            for entry in range(field.start.shape[0]):
                field.values[env, entry] = field.start[entry]


@wp.kernel
def write_loads(
    bodies: Bodies,
    cacc: wp.array2d[wp.spatial_vector],
    cfrc_int: wp.array2d[wp.spatial_vector],
    watched: wp.array[int],
    envs: wp.array[wp.int64],
    loads: wp.array3d[float],
) -> None:
    env = int(envs[wp.tid()])
    for slot in range(watched.shape[0]):
        body, load = watched[slot], loads[env, slot]
        offset, quat = (
            bodies.xpos[env, body] - bodies.subtree_com[env, bodies.root[body]],
            quat_of(bodies.xquat[env, body]),
        )
        for axis in range(6):
            load[axis] = cacc[env, body][axis]
            load[6 + axis] = bodies.cvel[env, body][axis]
            load[12 + axis] = cfrc_int[env, body][axis]
        for axis in range(3):
            load[18 + axis] = offset[axis]
        for axis in range(4):
            load[21 + axis] = quat[axis]


@wp.kernel
def write_deferred(
    columns: wp.array[int], controls: wp.array2d[float], waits: wp.array[int], ctrl: wp.array2d[float]
) -> None:
    """One substep of `Backend.defer_controls`."""
    env = wp.tid()
    if waits[env] == 0:
        for index in range(columns.shape[0]):
            if not wp.isnan(controls[env, index]):
                ctrl[env, columns[index]] = controls[env, index]
    waits[env] = wp.max(waits[env] - 1, -1)


@wp.kernel
def copy_rows(envs: wp.array[wp.int64], source: wp.array2d[float], target: wp.array2d[float]) -> None:
    env = int(envs[wp.tid()])
    for column in range(source.shape[1]):
        target[env, column] = source[env, column]


@wp.kernel
def limit_motors(
    places: wp.array2d[int], motors: wp.array2d[wp.vec4], qvel: wp.array2d[float], ranges: wp.array2d[wp.vec2]
) -> None:
    """`places` and `motors` are `motor_tables`."""
    env = wp.tid()
    for index in range(places.shape[0]):
        motor = motors[env, index]
        least, most = _effort_range(motor[0], motor[1], motor[2], motor[3], qvel[env, places[index, 1]])
        ranges[env, places[index, 0]] = wp.vec2(least, most)


@wp.kernel
def cut_controls(
    places: wp.array2d[int],
    limits: wp.array2d[float],
    gainprm: wp.array3d[float],
    biasprm: wp.array3d[float],
    qpos: wp.array2d[float],
    qvel: wp.array2d[float],
    loads: wp.array2d[float],
    ctrl: wp.array2d[float],
    uncut: wp.array2d[float],
) -> None:
    """`places` and `limits` are `speed_limit_tables`."""
    env = wp.tid()
    for drive in range(places.shape[0]):
        at, limit = places[drive], limits[drive]
        gain, bias, control = gainprm[env, at[0], 0], biasprm[env, at[0]], ctrl[env, at[1]]
        push = gain * control + bias[1] * qpos[env, at[3]]
        uncut[env, drive] = control
        change = _control_change(push, gain, -bias[2], qvel[env, at[4]], loads[env, drive], limit[0], limit[1])
        ctrl[env, at[1]] = control + change


@wp.kernel
def restore_controls(
    places: wp.array2d[int],
    has_stepped: bool,
    actuator_force: wp.array2d[float],
    qfrc_smooth: wp.array2d[float],
    qfrc_constraint: wp.array2d[float],
    uncut: wp.array2d[float],
    ctrl: wp.array2d[float],
    loads: wp.array2d[float],
) -> None:
    env = wp.tid()
    for drive in range(places.shape[0]):
        at = places[drive]
        ctrl[env, at[1]] = uncut[env, drive]
        if has_stepped:
            loads[env, drive] = actuator_force[env, at[2]] - qfrc_smooth[env, at[4]] - qfrc_constraint[env, at[4]]
