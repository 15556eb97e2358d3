"""Making the friction that a user sets take effect.

MuJoCo uses the geom of higher priority, or else the larger of two frictions. So a surface that
should take the other body's friction has next to none, and a friction that the user sets gets a priority
above any file's. That priority falls as the friction rises: of two set frictions, the lower holds.
"""

import mujoco
import numpy as np

LEAST_FRICTION = 0.005
"""Below this, a pyramidal friction cone is so thin that contacts explode, so they are made frictionless."""

_TOP_PRIORITY = 2**30
_PRIORITY_PER_FRICTION = 1e6
_SLIDING_CONDIM = 3


def friction_parameters(model: mujoco.MjModel, geom_friction: np.ndarray) -> dict[str, np.ndarray]:
    """The model's fields, each (N, ...), for `geom_friction` (N, geoms), which is inf where not set."""
    priority = (_TOP_PRIORITY - geom_friction.clip(max=100) * _PRIORITY_PER_FRICTION).astype(np.int32)
    fields = {
        "geom_friction": _with_sliding(model.geom_friction, geom_friction, 1),
        "geom_condim": _condim(model.geom_condim, geom_friction),
        "geom_priority": np.where(np.isfinite(geom_friction), priority, model.geom_priority),
    }
    if model.npair:  # A file's explicit pairs ignore their geoms' friction.
        lower = np.minimum(geom_friction[:, model.pair_geom1], geom_friction[:, model.pair_geom2])
        fields["pair_friction"] = _with_sliding(model.pair_friction, lower.clip(min=mujoco.mjMINMU), 2)
        fields["pair_dim"] = _condim(model.pair_dim, lower)
    return fields


def _with_sliding(nominal: np.ndarray, friction: np.ndarray, columns: int) -> np.ndarray:
    is_set = np.isfinite(friction)[..., None] & (np.arange(nominal.shape[1]) < columns)
    return np.where(is_set, friction[..., None], nominal)


def _condim(condim: np.ndarray, friction: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(friction), np.where(friction < LEAST_FRICTION, 1, condim.clip(_SLIDING_CONDIM)), condim)
