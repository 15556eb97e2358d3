"""The C functions that run on the batch's threads, once per env, compiled by Numba.

Numba's cache knows only this file and the functions' signatures, so every struct layout that the
functions use is part of a signature.
"""

from typing import Any

import llvmlite.binding
import numba
import numpy as np
from mujoco import mjNBIAS, mjNGAIN, mjtStage, mjtWarning
from numba import carray, types
from numba.extending import intrinsic

from embodichain.lab.sim.physics.backend import DIVERGED, LOAD_WIDTH, OUT_OF_MEMORY
from embodichain.lab.sim.physics.contact_rows import MAX_SUBSTEPS, ContactRow
from embodichain.lab.sim.physics.motors import effort_range
from embodichain.lab.sim.physics.mujoco_native import CONTACT, DATA, LIBRARY_PATH, MODEL, WARNING
from embodichain.lab.sim.physics.speed_limits import control_change
from embodichain.lab.sim.scene.surfaces import LEAST_FRICTION, SLIDING_CONDIM
from embodichain.utils.kernels import record_dtype

# How much of an env's derived state is current. Each stage includes those before it.
STALE, FRAMES, ACTUATION, ACCELERATION = range(4)

ROW = record_dtype(ContactRow)

_SETTINGS = (
    "substeps stage capacity nbody nsite nv ngeom nactuator nsensordata jacobian_frame needs_full_forward "
    "load_count deferred_count limited_count is_discrete nC first_solid solid_count motor_count"
)
_REPORTS = "any_unfinished"
_ADDRESSES = (
    "geom_actor geom_body frame_body body_root rows bounds lost progress wanted_rows faults "
    "stages poses velocities applied_forces actuator_forces accelerations jacobians load_bodies loads old_qvel "
    "deferred_columns deferred_controls waits friction bouncy readings "
    "limited_places speed_limits drive_loads uncut_controls gainprm biasprm inertias biases geom_owner solid_poses "
    "motor_places motors"
)
JOB = np.dtype(
    [
        *((name, np.intp) for name in f"{_SETTINGS} {_REPORTS} {_ADDRESSES}".split()),
        ("dt", np.float64),
        ("firm_solref", np.float64, 2),
        ("max_substeps", np.intp),
        ("warning_ids", np.intp, 6),
        ("counter_column", np.intp),
        ("contact_layout", CONTACT),
        ("row_layout", ROW),
        ("force_ranges_at", np.intp),
    ]
)
"""The callbacks' argument: settings, flags that they raise, and the addresses of per-env arrays."""


def new_job() -> np.ndarray:
    """A zeroed JOB with the constants filled in."""
    job = np.zeros((), JOB)
    names = ("CONTACTFULL", "CNSTRFULL", "BADQPOS", "BADQVEL", "BADQACC", "BADCTRL")
    job["warning_ids"] = [int(getattr(mjtWarning, f"mjWARN_{name}")) for name in names]
    job["counter_column"] = (WARNING.names or ()).index("number")
    job["force_ranges_at"] = MODEL.fields["actuator_forcerange"][1]
    job["max_substeps"] = MAX_SUBSTEPS
    return job


llvmlite.binding.load_library_permanently(LIBRARY_PATH)
_POINTER, _DATA = types.voidptr, types.CPointer(numba.from_dtype(DATA))
_CALLBACK = types.void(_POINTER, _DATA, types.intc, types.CPointer(numba.from_dtype(JOB)))


def _mujoco(name: str, *arguments: Any) -> Any:
    return types.ExternalFunction(name, types.void(_POINTER, _DATA, *arguments))


mj_step1, mj_step2, mj_forward = map(_mujoco, ("mj_step1", "mj_step2", "mj_forward"))
mj_kinematics, mj_comPos, mj_comVel = map(_mujoco, ("mj_kinematics", "mj_comPos", "mj_comVel"))
mj_tendon, mj_transmission = map(_mujoco, ("mj_tendon", "mj_transmission"))
mj_fwdVelocity, mj_fwdActuation = map(_mujoco, ("mj_fwdVelocity", "mj_fwdActuation"))
mj_rnePostConstraint = _mujoco("mj_rnePostConstraint")
mj_checkPos, mj_checkVel, mj_fwdKinematics = map(_mujoco, ("mj_checkPos", "mj_checkVel", "mj_fwdKinematics"))
mj_makeM, mj_factorM, mj_collision = map(_mujoco, ("mj_makeM", "mj_factorM", "mj_collision"))
mj_makeConstraint, mj_island = map(_mujoco, ("mj_makeConstraint", "mj_island"))
mj_projectConstraint, mj_energyPos = map(_mujoco, ("mj_projectConstraint", "mj_energyPos"))
mj_sensorPos, mj_sensorVel = map(_mujoco, ("mj_sensorPos", "mj_sensorVel"))
mj_fwdPosition, mj_resetData = map(_mujoco, ("mj_fwdPosition", "mj_resetData"))
mj_forwardSkip = _mujoco("mj_forwardSkip", types.intc, types.intc)
_POSITION_STAGE = int(mjtStage.mjSTAGE_POS)
mj_contactForce = _mujoco("mj_contactForce", types.intc, _POINTER)
mj_jac = _mujoco("mj_jac", _POINTER, _POINTER, _POINTER, types.intc)


_inlined = numba.njit(forceinline=True, error_model="numpy")
_control_change, _effort_range = _inlined(control_change), _inlined(effort_range)


@intrinsic
def _pointer(context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(_POINTER))

    return _POINTER(types.intp), generate


@intrinsic
def _six_doubles(context: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        memory = numba.core.cgutils.alloca_once(builder, context.get_value_type(types.float64), size=6)
        return builder.bitcast(memory, context.get_value_type(_POINTER))

    return _POINTER(), generate


@_inlined
def _of_env(address: int, env: int, shape: Any, dtype: Any) -> Any:
    """One env's slice of an array (B, *shape)."""
    return carray(_pointer(address), (env + 1, *shape), dtype)[env]


@_inlined
def _doubles(address: int, rows: int, columns: int) -> Any:
    return carray(_pointer(address), (rows, columns), np.float64)


@_inlined
def _watch_warnings(data: Any, job: Any) -> None:
    # MuJoCo prints a warning only from a count of 0, and leaves a count of 0 or 1 when it resets itself.
    for warning in job.warning_ids:
        data.warning[warning, job.counter_column] = 2


@_inlined
def _faults(data: Any, job: Any) -> int:
    faults = 0
    for index, warning in enumerate(job.warning_ids):
        if data.warning[warning, job.counter_column] != 2:
            faults |= OUT_OF_MEMORY if index < 2 else DIVERGED
    return DIVERGED if faults & DIVERGED else faults


@_inlined
def _point_velocity(data: Any, job: Any, body: int, point: Any) -> tuple[float, float, float]:
    # MuJoCo keeps a body's twist, angular part first, at the centre of mass of its tree.
    twist = _doubles(data.cvel, job.nbody, 6)[body]
    centre = _doubles(data.subtree_com, job.nbody, 3)[carray(_pointer(job.body_root), job.nbody, np.int32)[body]]
    x, y, z = point[0] - centre[0], point[1] - centre[1], point[2] - centre[2]
    return (
        twist[3] + twist[1] * z - twist[2] * y,
        twist[4] + twist[2] * x - twist[0] * z,
        twist[5] + twist[0] * y - twist[1] * x,
    )


@_inlined
def _slip_speed(data: Any, job: Any, contact: Any) -> float:
    geom_body = carray(_pointer(job.geom_body), job.ngeom, np.int32)
    first, second = contact.surfacevel[0], contact.surfacevel[1]
    for side in range(2):
        if contact.geom[side] >= 0:
            velocity = _point_velocity(data, job, geom_body[contact.geom[side]], contact.pos)
            for axis in range(3):
                first += (2 * side - 1) * velocity[axis] * contact.frame[3 + axis]
                second += (2 * side - 1) * velocity[axis] * contact.frame[6 + axis]
    return np.sqrt(first * first + second * second)


@_inlined
def _copy_contacts(m: Any, d: Any, job: Any, rows: Any, end: int) -> int:
    """Append the contacts that push to `rows` at `end`; returns the new end."""
    data = carray(d, 1)[0]
    contacts = carray(_pointer(data.contact), data.ncon, CONTACT)
    geom_actor = carray(_pointer(job.geom_actor), job.ngeom, np.int32)
    force_memory = _six_doubles()
    force = carray(force_memory, 6, np.float64)
    for index in range(data.ncon):
        mj_contactForce(m, d, index, force_memory)
        if force[0] > 0:
            contact, row = contacts[index], rows[end]
            for axis in range(3):
                row.position[axis] = contact.pos[axis]
                row.normal[axis] = contact.frame[axis]
                row.friction[axis] = (contact.frame[3 + axis] * force[1] + contact.frame[6 + axis] * force[2]) * job.dt
            row.impulse = force[0] * job.dt
            row.distance = contact.dist
            row.slip_speed = _slip_speed(data, job, contact)
            for side in range(2):
                row.actors[side] = geom_actor[contact.geom[side]] if contact.geom[side] >= 0 else -1
                row.geoms[side] = contact.geom[side]
            end += 1
    return end


@_inlined
def _copy_frames(data: Any, job: Any, env: int) -> None:
    count = job.nbody + job.nsite
    poses = _of_env(job.poses, env, (count, 7), np.float32)
    velocities = _of_env(job.velocities, env, (count, 6), np.float32)
    frame_body = carray(_pointer(job.frame_body), count, np.int32)
    for frame in range(count):
        body, is_site = frame_body[frame], frame >= job.nbody
        index = frame - job.nbody if is_site else frame
        position = _doubles(data.site_xpos if is_site else data.xpos, count, 3)[index]
        quat = _doubles(data.site_xquat if is_site else data.xquat, count, 4)[index]
        linear, twist = _point_velocity(data, job, body, position), _doubles(data.cvel, job.nbody, 6)[body]
        for axis in range(3):
            poses[frame, axis], poses[frame, 3 + axis] = position[axis], quat[1 + axis]
            velocities[frame, axis], velocities[frame, 3 + axis] = linear[axis], twist[axis]
        poses[frame, 6] = quat[0]


@_inlined
def _copy_dofs(source: int, target: int, job: Any, env: int) -> None:
    values, out = _doubles(source, 1, job.nv)[0], _of_env(target, env, (job.nv,), np.float32)
    for dof in range(job.nv):
        out[dof] = values[dof]


@_inlined
def _copy_loads(m: Any, d: Any, job: Any, env: int) -> None:
    mj_rnePostConstraint(m, d)
    data, loads = carray(d, 1)[0], _of_env(job.loads, env, (job.load_count, LOAD_WIDTH), np.float32)
    for slot, body in enumerate(carray(_pointer(job.load_bodies), job.load_count, np.int32)):
        centre = _doubles(data.subtree_com, job.nbody, 3)[carray(_pointer(job.body_root), job.nbody, np.int32)[body]]
        for part, address in enumerate((data.cacc, data.cvel, data.cfrc_int)):
            for axis in range(6):
                loads[slot, 6 * part + axis] = _doubles(address, job.nbody, 6)[body, axis]
        for axis in range(3):
            loads[slot, 18 + axis] = _doubles(data.xpos, job.nbody, 3)[body, axis] - centre[axis]
        for axis in range(4):
            loads[slot, 21 + axis] = _doubles(data.xquat, job.nbody, 4)[body, (axis + 1) % 4]


@_inlined
def _write_deferred(data: Any, job: Any, env: int) -> None:
    columns = carray(_pointer(job.deferred_columns), job.deferred_count, np.int32)
    controls = _of_env(job.deferred_controls, env, (job.deferred_count,), np.float32)
    for index in range(job.deferred_count):
        if not np.isnan(controls[index]):
            carray(_pointer(data.ctrl), columns[index] + 1, np.float64)[columns[index]] = controls[index]


@_inlined
def _copy_readings(data: Any, job: Any, env: int) -> None:
    values, out = (
        _doubles(data.sensordata, 1, job.nsensordata)[0],
        _of_env(job.readings, env, (job.nsensordata,), np.float32),
    )
    for index in range(job.nsensordata):
        out[index] = values[index]


@_inlined
def _overrule_friction(data: Any, job: Any, env: int) -> None:
    friction, bouncy = (
        _of_env(job.friction, env, (job.nbody + 1,), np.float64),
        carray(_pointer(job.bouncy), job.ngeom, np.bool_),
    )
    contacts = carray(_pointer(data.contact), data.ncon, CONTACT)
    for index in range(data.ncon):
        contact, lower = contacts[index], np.inf
        for side in range(2):
            geom = contact.geom[side]
            if geom >= 0:
                lower = min(lower, friction[carray(_pointer(job.geom_owner), job.ngeom, np.int32)[geom]])
                if bouncy[geom]:
                    contact.solreffriction[0] = job.firm_solref[0]
                    contact.solreffriction[1] = job.firm_solref[1]
        if lower < np.inf:
            for tangent in range(2):
                contact.friction[tangent] = max(lower, LEAST_FRICTION)
            contact.dim = 1 if lower < LEAST_FRICTION else max(contact.dim, SLIDING_CONDIM)


@_inlined
def _place_solids(data: Any, job: Any) -> None:
    """Write the poses of a terrain's solids, which kinematics skips, unless this thread's data still has them."""
    if job.solid_count:
        end, poses = job.first_solid + job.solid_count, _doubles(job.solid_poses, job.solid_count, 16)
        if (
            _doubles(data.geom_xpos, end, 3)[-1, 2] != poses[-1, 2]
            or _doubles(data.geom_xmat, end, 9)[-1, 8] != poses[-1, 15]
        ):
            for address, first, width in ((data.geom_xpos, 0, 3), (data.geom_xquat, 3, 4), (data.geom_xmat, 7, 9)):
                for solid in range(job.solid_count):
                    for column in range(width):
                        _doubles(address, end, width)[job.first_solid + solid, column] = poses[solid, first + column]


@_inlined
def _position_stage(m: Any, d: Any, job: Any, env: int) -> None:
    """`mj_fwdPosition` and its sensors, with the frictions that were set written into the contacts."""
    if job.is_discrete:  # It has a stage that MuJoCo does not export, so its constraints are made twice.
        mj_fwdPosition(m, d)
    else:
        mj_fwdKinematics(m, d)
        mj_makeM(m, d)
        mj_factorM(m, d)
        mj_collision(m, d)
    _overrule_friction(carray(d, 1)[0], job, env)
    mj_makeConstraint(m, d)
    mj_island(m, d)
    mj_projectConstraint(m, d)
    mj_transmission(m, d)
    if job.nsensordata:
        mj_energyPos(m, d)
        mj_sensorPos(m, d)


@_inlined
def _reset_if_diverged(m: Any, d: Any, job: Any) -> None:
    """In place of MuJoCo's own reset, which would wipe the solids' poses and at once collide with them."""
    if job.solid_count and _faults(carray(d, 1)[0], job) == DIVERGED:
        mj_resetData(m, d)


@_inlined
def _step1(m: Any, d: Any, job: Any, env: int) -> None:
    if job.solid_count:
        mj_checkPos(m, d)
        mj_checkVel(m, d)
        _reset_if_diverged(m, d, job)
        _place_solids(carray(d, 1)[0], job)
    if job.friction:
        mj_checkPos(m, d)
        mj_checkVel(m, d)
        _position_stage(m, d, job, env)
        mj_fwdVelocity(m, d)
        mj_sensorVel(m, d)
    else:
        mj_step1(m, d)


@_inlined
def _forward(m: Any, d: Any, job: Any, env: int) -> None:
    _place_solids(carray(d, 1)[0], job)
    if job.friction:
        _position_stage(m, d, job, env)
        mj_forwardSkip(m, d, _POSITION_STAGE, 0)
    else:
        mj_forward(m, d)


@_inlined
def _entry(address: int, index: int) -> Any:
    return _doubles(address, index + 1, 1)[index]


@_inlined
def _limit_motors(m: Any, data: Any, job: Any, env: int) -> None:
    """The field is one that envs have their own of, so the thread's model holds a copy that it can write to."""
    places = carray(_pointer(job.motor_places), (job.motor_count, 2), np.int32)
    motors = _of_env(job.motors, env, (job.motor_count, 4), np.float32)
    ranges = _doubles(carray(m, job.force_ranges_at // 8 + 1, np.intp)[-1], job.nactuator, 2)
    for index in range(job.motor_count):
        motor, own, speed = motors[index], ranges[places[index, 0]], _entry(data.qvel, places[index, 1])[0]
        own[0], own[1] = _effort_range(motor[0], motor[1], motor[2], motor[3], speed)


@_inlined
def _cut_controls(m: Any, data: Any, job: Any, env: int) -> None:
    _limit_motors(m, data, job, env)
    count = job.limited_count
    places, limits = (
        carray(_pointer(job.limited_places), (count, 5), np.int32),
        carray(_pointer(job.speed_limits), (count, 2), np.float32),
    )
    loads, uncut = (
        _of_env(job.drive_loads, env, (count,), np.float32),
        _of_env(job.uncut_controls, env, (count,), np.float64),
    )
    for drive in range(count):
        gain = _of_env(job.gainprm, env, (job.nactuator, mjNGAIN), np.float64)[places[drive, 0], 0]
        bias = _of_env(job.biasprm, env, (job.nactuator, mjNBIAS), np.float64)[places[drive, 0]]
        control, speed = _entry(data.ctrl, places[drive, 1]), _entry(data.qvel, places[drive, 4])[0]
        uncut[drive], push = control[0], gain * control[0] + bias[1] * _entry(data.qpos, places[drive, 3])[0]
        control[0] += _control_change(push, gain, -bias[2], speed, loads[drive], limits[drive, 0], limits[drive, 1])


@_inlined
def _restore_controls(data: Any, job: Any, env: int, has_stepped: bool) -> None:
    count = job.limited_count
    places = carray(_pointer(job.limited_places), (count, 5), np.int32)
    loads, uncut = (
        _of_env(job.drive_loads, env, (count,), np.float32),
        _of_env(job.uncut_controls, env, (count,), np.float64),
    )
    for drive in range(count):
        _entry(data.ctrl, places[drive, 1])[0] = uncut[drive]
        if has_stepped:
            net = _entry(data.qfrc_smooth, places[drive, 4])[0] + _entry(data.qfrc_constraint, places[drive, 4])[0]
            loads[drive] = _entry(data.actuator_force, places[drive, 2])[0] - net


@_inlined
def _swap_velocities(data: Any, job: Any, env: int, both_ways: bool) -> None:
    own, kept = _doubles(data.qvel, 1, job.nv)[0], _of_env(job.old_qvel, env, (job.nv,), np.float64)
    for dof in range(job.nv):
        own[dof], kept[dof] = kept[dof] if both_ways else own[dof], own[dof]


@_inlined
def _derive(m: Any, d: Any, job: Any, env: int) -> None:
    """Compute and copy out what `job.stage` covers, at the env's present state."""
    data, stage = carray(d, 1)[0], job.stage
    if stage >= ACTUATION:
        _cut_controls(m, data, job, env)
    if stage == ACCELERATION or (stage == ACTUATION and job.needs_full_forward):
        _forward(m, d, job, env)
        _copy_dofs(data.qacc, job.accelerations, job, env)
    elif stage != STALE:
        mj_kinematics(m, d)
        mj_comPos(m, d)
        if stage == FRAMES:
            mj_comVel(m, d)
        else:
            mj_tendon(m, d)
            mj_transmission(m, d)
            mj_fwdVelocity(m, d)
            mj_fwdActuation(m, d)
    if stage >= FRAMES:
        _copy_frames(data, job, env)
    if stage >= ACTUATION:
        _copy_dofs(data.qfrc_actuator, job.actuator_forces, job, env)
        _restore_controls(data, job, env, False)
    _of_env(job.stages, env, (1,), np.uint8)[0] = stage


@numba.cfunc(_CALLBACK, cache=True)
def step(m: Any, d: Any, env: int, argument: Any) -> None:
    """Take the env's remaining substeps. If its rows might not fit, stop early and ask for more room."""
    data, job = carray(d, 1)[0], carray(argument, 1)[0]
    rows = carray(_pointer(job.rows), (env + 1, job.capacity), ROW)[env]
    bounds = _of_env(job.bounds, env, (job.max_substeps + 1,), np.int32)
    lost = _of_env(job.lost, env, (job.max_substeps,), np.int32)
    progress = _of_env(job.progress, env, (1,), np.int32)
    for substep in range(progress[0], job.substeps):
        _watch_warnings(data, job)
        if job.deferred_count and _of_env(job.waits, env, (1,), np.int32)[0] == 0:
            _write_deferred(data, job, env)
        _step1(m, d, job, env)
        end = bounds[substep]
        if end + data.ncon > job.capacity and _faults(data, job) != DIVERGED:
            _of_env(job.wanted_rows, env, (1,), np.int32)[0] = end + data.ncon * (job.substeps - substep)
            job.any_unfinished = 1
            return
        wants_loads = job.load_count > 0 and substep == job.substeps - 1
        if wants_loads:
            _swap_velocities(data, job, env, False)
        _cut_controls(m, data, job, env)
        mj_step2(m, d)
        _reset_if_diverged(m, d, job)
        _restore_controls(data, job, env, True)
        if wants_loads:  # All else that they rest on is still as it was before the integration.
            _swap_velocities(data, job, env, True)
            _copy_loads(m, d, job, env)
            _swap_velocities(data, job, env, True)
        faults = _faults(data, job)
        bounds[substep + 1] = end if faults == DIVERGED else _copy_contacts(m, d, job, rows, end)
        lost[substep] = faults == OUT_OF_MEMORY  # MuJoCo does not say how many.
        progress[0] = substep + 1
        if job.deferred_count:
            wait = _of_env(job.waits, env, (1,), np.int32)
            wait[0] = max(wait[0] - 1, -1)
        if faults:
            _of_env(job.faults, env, (1,), np.uint8)[0] |= faults
    _copy_dofs(data.qfrc_actuator, job.applied_forces, job, env)
    _copy_readings(data, job, env)
    _derive(m, d, job, env)


@numba.cfunc(_CALLBACK, cache=True)
def derive(m: Any, d: Any, env: int, argument: Any) -> None:
    """Bring the env's derived state up to `job.stage`."""
    job = carray(argument, 1)[0]
    _watch_warnings(carray(d, 1)[0], job)
    _derive(m, d, job, env)


@numba.cfunc(_CALLBACK, cache=True)
def loads(m: Any, d: Any, env: int, argument: Any) -> None:
    """Write the loads and the readings of the env's present state."""
    data, job = carray(d, 1)[0], carray(argument, 1)[0]
    _watch_warnings(data, job)
    _cut_controls(m, data, job, env)
    _forward(m, d, job, env)
    _restore_controls(data, job, env, False)
    _copy_readings(data, job, env)
    _copy_loads(m, d, job, env)


@numba.cfunc(_CALLBACK, cache=True)
def jacobian(m: Any, d: Any, env: int, argument: Any) -> None:
    """Write the Jacobian of `job.jacobian_frame` into the env's (6, nv) doubles."""
    data, job = carray(d, 1)[0], carray(argument, 1)[0]
    mj_kinematics(m, d)
    mj_comPos(m, d)
    frame = job.jacobian_frame
    body = carray(_pointer(job.frame_body), frame + 1, np.int32)[frame]
    point = data.xpos + 24 * frame if frame < job.nbody else data.site_xpos + 24 * (frame - job.nbody)
    linear = job.jacobians + env * 48 * job.nv
    mj_jac(m, d, _pointer(linear), _pointer(linear + 24 * job.nv), _pointer(point), body)


@numba.cfunc(_CALLBACK, cache=True)
def inertia_and_bias(m: Any, d: Any, env: int, argument: Any) -> None:
    """Write the env's sparse mass matrix, and the bias forces that no gravity compensation cancels."""
    data, job = carray(d, 1)[0], carray(argument, 1)[0]
    mj_fwdKinematics(m, d)
    mj_makeM(m, d)
    mj_transmission(m, d)
    mj_fwdVelocity(m, d)
    for index in range(job.nC):
        _of_env(job.inertias, env, (job.nC,), np.float64)[index] = _entry(data.M, index)[0]
    for dof in range(job.nv):
        bias = _entry(data.qfrc_bias, dof)[0] - _entry(data.qfrc_gravcomp, dof)[0]
        _of_env(job.biases, env, (job.nv,), np.float64)[dof] = bias
