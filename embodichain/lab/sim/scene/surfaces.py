"""Making the friction, softness and bounce that a user sets take effect.

MuJoCo uses the geom of higher priority, or else the larger of two frictions. So a surface that should take
the other body's friction has next to none. A friction that the user sets is written by the backends into each
contact, where it changes sliding friction and nothing else.
"""

import functools

import mujoco
import numpy as np

from embodichain.lab.sim.cfg import SimulationManagerCfg
from embodichain.lab.sim.scene.part import Part

LEAST_FRICTION = 0.005
"""Below this, a pyramidal friction cone is so thin that contacts explode, so they are made frictionless."""

SLIDING_CONDIM = 3

_TOP_PRIORITY = 2**30
_PRIORITY_PER_FRICTION = 1e6
_FIRMEST = 2  # Substeps in the shortest time constant that MuJoCo integrates stably.


def firm_solref(dt: float) -> tuple[float, float]:
    """The stiffest critically damped contact at a time step."""
    return _FIRMEST * dt, 1.0


def set_springs(spec: mujoco.MjSpec, part: Part | None, cfg: SimulationManagerCfg, dt: float) -> None:
    """Set the softness and bounce of the geoms in a copy of a part's spec, or with None in the ground's.

    MuJoCo averages two time constants, but lets a stiffness and a damping, given as negative numbers, win over one.
    """
    softness, bounce = (part.softness, part.bounce) if part else (None, None)
    is_own = softness is not None or bounce is not None
    softness = cfg.contact_softness if softness is None else softness
    bounce = cfg.contact_bounce if bounce is None else bounce
    if softness is not None or bounce is not None:
        time = max(softness or 0, _FIRMEST * dt)
        ratio = _damping_ratio(bounce, time / dt) if bounce else 1.0
        solref = (-1 / time**2, -2 * ratio / time) if is_own else (time / ratio, ratio)
    elif part and not part.is_file and not part.solids and cfg.contact_preset == "firm":
        solref = firm_solref(dt)
    else:
        return
    for element in (*spec.geoms, *spec.pairs):
        element.solref = solref


def write_priorities(model: mujoco.MjModel, geom_friction: np.ndarray) -> None:
    """Have plain MuJoCo use the frictions (geoms,) that are finite, by a priority that falls as they rise.

    Unlike the backends, it then takes a contact's other settings from that geom too.
    """
    is_set = np.isfinite(geom_friction)
    model.geom_priority[is_set] = _TOP_PRIORITY - geom_friction[is_set].clip(max=100) * _PRIORITY_PER_FRICTION
    model.geom_friction[is_set, 0] = geom_friction[is_set]
    model.geom_condim[geom_friction < LEAST_FRICTION] = 1
    lower = np.minimum(geom_friction[model.pair_geom1], geom_friction[model.pair_geom2])
    model.pair_friction[np.isfinite(lower), :2] = lower[np.isfinite(lower), None].clip(min=mujoco.mjMINMU)
    model.pair_dim[lower < LEAST_FRICTION] = 1


@functools.cache
def _damping_ratio(bounce: float, substeps: float) -> float:
    """The damping at which a spring with a time constant of `substeps` gives back that share of the speed.

    An impact lasts a few substeps and cannot pull, so this steps it as MuJoCo would, from several depths of entry.
    """
    ratios, entries = np.linspace(1e-3, 1, 200)[:, None], (np.arange(16) + 0.5) / 16
    depth, speed = entries + 0 * ratios, np.ones((len(ratios), len(entries)))
    for _ in range(int(8 * substeps)):
        speed -= (depth > 0) * np.maximum(depth / substeps**2 + 2 * ratios * speed / substeps, 0)
        depth += speed
    return float(np.interp(-bounce, speed.mean(1), ratios[:, 0]))
