"""Reducing compact contact rows to forces, events and timers per body. A thread per env."""

import warp as wp

from embodichain.lab.sim.physics import ContactRow
from embodichain.lab.sim.sensors.contact.actors import UNKNOWN_ID

wp.set_module_options({"enable_backward": False})


@wp.struct
class BodyContact:
    """One tracked body. Timers are doubles: a float32 sum of 5 ms steps is 2% off within the hour."""

    current_air_time: wp.float64
    current_contact_time: wp.float64
    last_air_time: float
    last_contact_time: float
    landed_air_time: float
    slip_speed: float
    force: wp.vec3
    peak_force: wp.vec3
    contact: wp.bool
    found: wp.bool
    first_contact: wp.bool


@wp.func
def _is_accepted(other: int, counterparts: wp.array[int], accept_all: bool, accept_unknown: bool) -> bool:
    accepted = wp.bool(accept_all or (accept_unknown and other == UNKNOWN_ID))
    for index in range(counterparts.shape[0]):
        if counterparts[index] == other:
            accepted = True
    return accepted


@wp.func
def _advanced(body: BodyContact, force: wp.vec3, touching: bool, dt: wp.float64) -> BodyContact:
    if touching:
        if not body.contact:
            body.first_contact = True
            body.last_air_time = float(body.current_air_time + dt)
            if body.current_air_time > wp.float64(0.0):
                body.landed_air_time = wp.max(body.landed_air_time, body.last_air_time)
        body.found = True
        body.current_air_time = wp.float64(0.0)
        body.current_contact_time = body.current_contact_time + dt
    else:
        if body.contact:
            body.last_contact_time = float(body.current_contact_time + dt)
        body.current_contact_time = wp.float64(0.0)
        body.current_air_time = body.current_air_time + dt
    body.contact = touching
    body.force = force
    if wp.length_sq(force) > wp.length_sq(body.peak_force):
        body.peak_force = force
    return body


@wp.kernel
def reduce_rows(
    first_thread: int,
    rows: wp.array2d[ContactRow],
    ids: wp.array2d[wp.vec2i],
    bounds: wp.array2d[int],
    first_substep: int,
    end_substep: int,
    dt: wp.float64,
    tracked: wp.array2d[int],
    counterparts: wp.array2d[int],
    accept_all: bool,
    accept_unknown: bool,
    threshold: float,
    bodies: wp.array2d[BodyContact],
    contact_count: wp.array[int],
) -> None:
    env = first_thread + wp.tid()
    pairs, ends, allowed = ids[env], bounds[env], counterparts[env]
    touched_substeps = wp.int32(0)  # A bit for each.
    rate = float(wp.float64(1.0) / dt)
    for slot in range(tracked.shape[1]):
        own = tracked[env, slot]
        body = bodies[env, slot]
        is_named = wp.bool(False)
        for index in range(ends[first_substep], ends[end_substep]):
            is_named = is_named or pairs[index][0] == own or pairs[index][1] == own
        if not is_named and not body.contact:  # The common case, without a pass over each substep's rows.
            for _ in range(first_substep, end_substep):
                body.current_air_time = body.current_air_time + dt
            bodies[env, slot].current_air_time = body.current_air_time
            bodies[env, slot].force = wp.vec3()
            continue
        for substep in range(first_substep, end_substep):
            force = wp.vec3()
            touching = wp.bool(False)
            pressure = wp.float32(0.0)
            slip = wp.float32(0.0)
            for index in range(ends[substep], ends[substep + 1]):
                pair = pairs[index]
                if pair[0] != own and pair[1] != own:
                    continue
                is_second = pair[1] == own
                if _is_accepted(wp.where(is_second, pair[0], pair[1]), allowed, accept_all, accept_unknown):
                    row = rows[env, index]
                    row_force = (row.normal * row.impulse + row.friction) * wp.where(is_second, rate, -rate)
                    force += row_force
                    pressure += row.impulse
                    slip += row.impulse * row.slip_speed
                    if threshold == 0.0 or wp.length(row_force) > threshold:
                        touching = True
            body = _advanced(body, force, touching, dt)
            body.slip_speed = wp.where(touching and pressure > 0.0, slip / pressure, 0.0)
            if touching:
                touched_substeps = touched_substeps | (1 << substep)
        bodies[env, slot] = body
    for substep in range(first_substep, end_substep):
        contact_count[env] = contact_count[env] + ((touched_substeps >> substep) & 1)


@wp.kernel
def begin_interval(first_thread: int, bodies: wp.array2d[BodyContact], contact_count: wp.array[int]) -> None:
    env = first_thread + wp.tid()
    contact_count[env] = 0
    for slot in range(bodies.shape[1]):
        body = bodies[env, slot]
        body.found = False
        body.first_contact = False
        body.landed_air_time = 0.0
        body.peak_force = wp.vec3()
        bodies[env, slot] = body
