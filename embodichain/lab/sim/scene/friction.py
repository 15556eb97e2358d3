"""Making the friction that a user sets take effect.

MuJoCo uses the geom of higher priority, or else the larger of two frictions. So a surface that
should take the other body's friction has next to none, and a friction that the user sets gets a priority
above any file's. That priority falls as the friction rises: of two set frictions, the lower holds.
"""

import mujoco
import torch
from torch import Tensor

LEAST_FRICTION = 0.005
"""Below this, a pyramidal friction cone is so thin that contacts explode, so they are made frictionless."""

_TOP_PRIORITY = 2**30
_PRIORITY_PER_FRICTION = 1e6
_SLIDING_CONDIM = 3


def friction_parameters(model: mujoco.MjModel, geom_friction: Tensor) -> dict[str, Tensor]:
    """The model's fields, each (N, ...), for `geom_friction` (N, geoms), which is inf where not set."""

    def repeated(name: str) -> Tensor:
        values = torch.tensor(getattr(model, name), device=geom_friction.device)
        return values.expand(len(geom_friction), *values.shape).clone()

    geom = {name: repeated(f"geom_{name}") for name in ("friction", "condim", "priority")}
    is_set = geom_friction.isfinite()
    values = geom_friction[is_set]
    geom["friction"][..., 0][is_set] = values
    geom["condim"][is_set] = _condim(geom["condim"][is_set], values)
    geom["priority"][is_set] = (_TOP_PRIORITY - values.clamp(max=100) * _PRIORITY_PER_FRICTION).int()
    fields = {f"geom_{name}": field for name, field in geom.items()}

    if model.npair:  # A file's explicit pairs ignore their geoms' friction.
        friction, condim = repeated("pair_friction"), repeated("pair_dim")
        lower = geom_friction[:, model.pair_geom1.tolist()].minimum(geom_friction[:, model.pair_geom2.tolist()])
        is_set = lower.isfinite()
        friction[..., :2][is_set] = lower[is_set][:, None].clamp(min=mujoco.mjMINMU)
        condim[is_set] = _condim(condim[is_set], lower[is_set])
        fields |= {"pair_friction": friction, "pair_dim": condim}
    return fields


def _condim(condim: Tensor, friction: Tensor) -> Tensor:
    return condim.clamp(min=_SLIDING_CONDIM).where(friction >= LEAST_FRICTION, 1)
