"""Reducing compact contact rows to forces, events and timers per body. A thread per env."""

import warp as wp

from embodichain.lab.sim.physics import ContactRow
from embodichain.lab.sim.sensors.contact.actors import UNKNOWN_ID

wp.set_module_options({"enable_backward": False})

DIVIDES_FROM = 512
"""The envs from which filtering and reducing contact rows is worth several cores."""


@wp.struct
class Tracked:
    """The state (B, K) of the tracked actors. `ContactHistory` documents the fields."""

    # The running timers are summed as doubles: a float32 sum of 5 ms steps is 2% off within the hour.
    exact_air_time: wp.array2d[wp.float64]
    exact_contact_time: wp.array2d[wp.float64]
    current_air_time: wp.array2d[float]
    current_contact_time: wp.array2d[float]
    last_air_time: wp.array2d[float]
    last_contact_time: wp.array2d[float]
    landed_air_time: wp.array2d[float]
    slip_speed: wp.array2d[float]
    peak_force_norm: wp.array2d[float]
    force: wp.array2d[wp.vec3]
    peak_force: wp.array2d[wp.vec3]
    contact: wp.array2d[wp.bool]
    found: wp.array2d[wp.bool]
    first_contact: wp.array2d[wp.bool]


@wp.func
def _is_accepted(other: int, counterparts: wp.array[int], accept_all: bool, accept_unknown: bool) -> bool:
    accepted = wp.bool(accept_all or (accept_unknown and other == UNKNOWN_ID))
    for index in range(counterparts.shape[0]):
        if counterparts[index] == other:
            accepted = True
    return accepted


@wp.func
def _land(state: Tracked, env: int, slot: int, air_time: wp.float64, dt: wp.float64) -> None:
    flight = float(air_time + dt)
    state.first_contact[env, slot] = True
    state.last_air_time[env, slot] = flight
    if air_time > wp.float64(0.0):
        state.landed_air_time[env, slot] = wp.max(state.landed_air_time[env, slot], flight)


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
    state: Tracked,
    contact_count: wp.array[int],
) -> None:
    env = first_thread + wp.tid()
    pairs, ends, allowed = ids[env], bounds[env], counterparts[env]
    touched_substeps = wp.int32(0)  # A bit for each.
    rate = float(wp.float64(1.0) / dt)
    for slot in range(tracked.shape[1]):
        own = tracked[env, slot]
        air_time = wp.float64(state.exact_air_time[env, slot])
        contact_time = wp.float64(state.exact_contact_time[env, slot])
        touching = wp.bool(state.contact[env, slot])
        force = wp.vec3()
        is_named = wp.bool(False)
        for index in range(ends[first_substep], ends[end_substep]):
            is_named = is_named or pairs[index][0] == own or pairs[index][1] == own
        if not is_named and not touching:  # The common case, without a pass over each substep's rows.
            for _ in range(first_substep, end_substep):
                air_time += dt
        else:
            peak = wp.vec3(state.peak_force[env, slot])
            pressure, slip = wp.float32(0.0), wp.float32(0.0)
            for substep in range(first_substep, end_substep):
                was_touching = touching
                touching = wp.bool(False)
                force = wp.vec3()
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
                if touching:
                    if not was_touching:
                        _land(state, env, slot, air_time, dt)
                    state.found[env, slot] = True
                    touched_substeps = touched_substeps | (1 << substep)
                    air_time = wp.float64(0.0)
                    contact_time += dt
                else:
                    if was_touching:
                        state.last_contact_time[env, slot] = float(contact_time + dt)
                    contact_time = wp.float64(0.0)
                    air_time += dt
                if wp.length_sq(force) > wp.length_sq(peak):
                    peak = force
            state.contact[env, slot] = touching
            state.slip_speed[env, slot] = wp.where(touching and pressure > 0.0, slip / pressure, 0.0)
            state.peak_force[env, slot] = peak
            state.peak_force_norm[env, slot] = wp.length(peak)
            state.exact_contact_time[env, slot] = contact_time
            state.current_contact_time[env, slot] = float(contact_time)
        state.force[env, slot] = force
        state.exact_air_time[env, slot] = air_time
        state.current_air_time[env, slot] = float(air_time)
    for substep in range(first_substep, end_substep):
        contact_count[env] = contact_count[env] + ((touched_substeps >> substep) & 1)


@wp.kernel
def clear_envs(state: Tracked, contact_count: wp.array[int], envs: wp.array[wp.int64]) -> None:
    env = int(envs[wp.tid()])
    contact_count[env] = 0
    for slot in range(state.contact.shape[1]):
        state.exact_air_time[env, slot] = wp.float64(0.0)
        state.exact_contact_time[env, slot] = wp.float64(0.0)
        state.current_air_time[env, slot] = 0.0
        state.current_contact_time[env, slot] = 0.0
        state.last_air_time[env, slot] = 0.0
        state.last_contact_time[env, slot] = 0.0
        state.landed_air_time[env, slot] = 0.0
        state.slip_speed[env, slot] = 0.0
        state.peak_force_norm[env, slot] = 0.0
        state.force[env, slot] = wp.vec3()
        state.peak_force[env, slot] = wp.vec3()
        state.contact[env, slot] = False
        state.found[env, slot] = False
        state.first_contact[env, slot] = False
