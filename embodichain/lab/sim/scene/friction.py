"""Making the friction that a user sets take effect.

MuJoCo uses the geom of higher priority, or else the larger of two frictions. So a surface that
should take the other body's friction has next to none, and a friction that the user sets gets a priority
above any file's. That priority falls as the friction rises: of two set frictions, the lower holds.
"""

from collections.abc import Callable

import mujoco
from torch import Tensor

LEAST_FRICTION = 0.005
"""Below this, a pyramidal friction cone is so thin that contacts explode, so they are made frictionless."""

_TOP_PRIORITY = 2**30
_PRIORITY_PER_FRICTION = 1e6
_SLIDING_CONDIM = 3


def friction_parameters(nominal: Callable[[str], Tensor], geom_friction: Tensor) -> dict[str, Tensor]:
    """A model's fields, each (N, ...), for `geom_friction` (N, geoms), which is inf where not set.

    `nominal` gives a field as the model has it.
    """
    priority = (_TOP_PRIORITY - geom_friction.clamp(max=100).double() * _PRIORITY_PER_FRICTION).int()
    fields = {
        "geom_friction": _with_sliding(nominal("geom_friction"), geom_friction, 1),
        "geom_condim": _condim(nominal("geom_condim"), geom_friction),
        "geom_priority": priority.where(geom_friction.isfinite(), nominal("geom_priority")),
    }
    if len(nominal("pair_dim")):  # A file's explicit pairs ignore their geoms' friction.
        lower = geom_friction[:, nominal("pair_geom1")].minimum(geom_friction[:, nominal("pair_geom2")])
        fields["pair_friction"] = _with_sliding(nominal("pair_friction"), lower.clamp(min=mujoco.mjMINMU), 2)
        fields["pair_dim"] = _condim(nominal("pair_dim"), lower)
    return fields


def _with_sliding(nominal: Tensor, friction: Tensor, columns: int) -> Tensor:
    values = nominal.repeat(len(friction), 1, 1)
    values[..., :columns] = friction[..., None].where(friction.isfinite()[..., None], nominal[:, :columns])
    return values


def _condim(condim: Tensor, friction: Tensor) -> Tensor:
    return condim.clamp(min=_SLIDING_CONDIM).where(friction >= LEAST_FRICTION, 1).where(friction.isfinite(), condim)
