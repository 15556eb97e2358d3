"""Filtering the engine's compact contact rows, and scattering them into a sensor's data. A thread per env."""

import warp as wp

from embodichain.lab.sim.physics import ContactRow
from embodichain.lab.sim.sensors.contact.actors import FIRST_GEOM_ID, REJECTED_ID, actor_id

wp.set_module_options({"enable_backward": False})


@wp.func
def _passes(actors: wp.vec2i, selected: wp.array[wp.uint8], needed: int) -> bool:
    hits = wp.int32(0)
    for side in range(2):
        if actors[side] >= 0 and actors[side] < selected.shape[0]:
            hits += int(selected[actors[side]])
    return hits >= needed


@wp.func
def _ids(actors: wp.vec2i, env: int, num_envs: int) -> wp.vec2i:
    return wp.vec2i(actor_id(actors[0], env, num_envs), actor_id(actors[1], env, num_envs))


@wp.kernel
def filter_rows(
    first_thread: int,
    rows: wp.array2d[ContactRow],
    bounds: wp.array2d[int],
    lost: wp.array2d[int],
    first_substep: int,
    end_substep: int,
    selected: wp.array[wp.uint8],
    needed: int,
    max_contacts: int,
    ids: wp.array2d[wp.vec2i],
    dropped: wp.array[int],
) -> None:
    """Label each row with its actors' ids or as rejected, and count the rows that the data has no room for."""
    env = first_thread + wp.tid()
    for substep in range(first_substep, end_substep):
        passed = wp.int32(0)
        for row in range(bounds[env, substep], bounds[env, substep + 1]):
            actors = rows[env, row].actors
            if _passes(actors, selected, needed):
                ids[env, row] = _ids(actors, env, rows.shape[0])
                passed += 1
            else:
                ids[env, row] = wp.vec2i(REJECTED_ID)
        dropped[env] = dropped[env] + lost[env, substep] + wp.max(passed - max_contacts, 0)


@wp.kernel
def label_geoms(
    rows: wp.array2d[ContactRow],
    bounds: wp.array2d[int],
    first_substep: int,
    end_substep: int,
    labels: wp.array[int],
    link_ids: wp.array2d[wp.vec2i],
    ids: wp.array2d[wp.vec2i],
) -> None:
    """Copy what `filter_rows` wrote, with the ids of the geoms that have `labels` in place of their links'."""
    env = wp.tid()
    for row in range(bounds[env, first_substep], bounds[env, end_substep]):
        pair, geoms = wp.vec2i(link_ids[env, row][0], link_ids[env, row][1]), rows[env, row].geoms
        for side in range(2):
            if pair[side] != REJECTED_ID and geoms[side] >= 0 and labels[geoms[side]] >= 0:
                pair[side] = FIRST_GEOM_ID + labels[geoms[side]] * rows.shape[0] + env
        ids[env, row] = pair


@wp.kernel
def scatter_rows(
    rows: wp.array2d[ContactRow],
    bounds: wp.array2d[int],
    lost: wp.array2d[int],
    substep: int,
    serial: wp.int64,
    cleared_serial: wp.array[wp.int64],
    selected: wp.array[wp.uint8],
    needed: int,
    position: wp.array2d[wp.vec3],
    normal: wp.array2d[wp.vec3],
    friction: wp.array2d[wp.vec3],
    impulse: wp.array2d[float],
    distance: wp.array2d[float],
    user_ids: wp.array2d[wp.vec2i],
    is_valid: wp.array2d[wp.bool],
    filled: wp.array[int],
    cut: wp.array[int],
) -> None:
    """Write one substep's passing rows first, and zeros over what is left of the reading before."""
    env = wp.tid()
    first = bounds[env, substep]
    end = bounds[env, substep + 1]
    missing = lost[env, substep]
    if cleared_serial[env] == serial:
        end = first
        missing = 0
    slot = wp.int32(0)
    for index in range(first, end):
        row = rows[env, index]
        if not _passes(row.actors, selected, needed):
            continue
        if slot == is_valid.shape[1]:
            missing += 1
            continue
        position[env, slot] = row.position
        normal[env, slot] = row.normal
        friction[env, slot] = row.friction
        impulse[env, slot] = row.impulse
        distance[env, slot] = row.distance
        user_ids[env, slot] = _ids(row.actors, env, rows.shape[0])
        is_valid[env, slot] = True
        slot += 1
    for stale in range(slot, filled[env]):
        position[env, stale] = wp.vec3()
        normal[env, stale] = wp.vec3()
        friction[env, stale] = wp.vec3()
        impulse[env, stale] = 0.0
        distance[env, stale] = 0.0
        user_ids[env, stale] = wp.vec2i()
        is_valid[env, stale] = False
    filled[env] = slot
    cut[env] = missing
