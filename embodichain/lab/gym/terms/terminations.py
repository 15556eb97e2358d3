"""Termination terms, each (B,) bool."""

import math

import warp as wp

from embodichain.lab.gym.bound_terms import PerEnv, bound_term
from embodichain.lab.gym.task_env import TaskEnv
from embodichain.lab.sim.sensors.contact.history_kernels import BodyContact

wp.set_module_options({"enable_backward": False})


@wp.kernel
def _tilted(gravity: wp.array[wp.vec3], least_cosine: float, out: wp.array[wp.bool]) -> None:
    out[wp.tid()] = -gravity[wp.tid()][2] < least_cosine


@wp.kernel
def _touched(bodies: wp.array2d[BodyContact], force: float, out: wp.array[wp.bool]) -> None:
    env = wp.tid()
    out[env] = False
    for body in range(bodies.shape[1]):
        if wp.length_sq(bodies[env, body].peak_force) > force * force:
            out[env] = True


@bound_term
def tilted(env: TaskEnv, degrees: float = 70.0) -> PerEnv:
    """The base leans further than this from upright."""
    return PerEnv(env, _tilted, gravity=env.robot.live.gravity, least_cosine=math.cos(math.radians(degrees)))


@bound_term
def touched(env: TaskEnv, history: str, force: float = 1.0) -> PerEnv:
    """A body of the history was pushed with more than `force` newtons in any substep of this step."""
    return PerEnv(env, _touched, bodies=env.histories[history].bodies, force=force)
