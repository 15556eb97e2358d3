"""Forces, touch events and air times of chosen bodies, gathered over the substeps of a control interval."""

import math
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, cast

import numpy as np
import torch
import warp as wp
from torch import Tensor

from embodichain.lab.sim.physics import ContactRow
from embodichain.lab.sim.sensors.contact.actors import REJECTED_ID
from embodichain.lab.sim.sensors.contact.history_kernels import DIVIDES_FROM, Tracked, clear_envs, reduce_rows
from embodichain.utils.kernels import Launcher, Records, struct_of, warp_device
from embodichain.utils.tensors import Ids, as_tensor, checked_ids

_ROW_SHAPES = {"user_ids": (2,), "normal": (3,), "friction": (3,), "impulse": (), "is_valid": ()}
_OF_ONE_INTERVAL = ("found", "first_contact", "landed_air_time", "peak_force", "peak_force_norm")


class _Reading:
    """A field of `live`, read as a copy that later samples leave alone."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, history: "ContactHistory", owner: type) -> Tensor:
        if history is None:
            return self
        return getattr(history.live, self._name).clone(memory_format=torch.contiguous_format)

    def __set__(self, history: "ContactHistory", value: Any) -> None:
        raise AttributeError(f"{self._name} is a reading and cannot be set")


class ContactHistory:
    """Tracks K bodies in each of B envs. Reading a field never advances a timer or clears an event.

    Forces act on the tracked body, in newtons and arena axes. Times are in seconds.

    Args:
        actor_ids: The tracked bodies, (B, K).
        counterpart_ids: Whose touch counts, (B, C), or (C,) for all envs. None accepts everyone's.
        include_unknown_counterpart: Whether the id -1, which is no named actor, counts as well.
        force_threshold: What a single row's force must exceed to make a contact; at 0 any row does.
    """

    contact = _Reading()
    """(B, K) bool: touching in the latest sample."""
    force = _Reading()
    """(B, K, 3) in arena axes: the sum of the accepted rows in the latest sample, whatever the threshold."""
    slip_speed = _Reading()
    """(B, K): how fast the touching surfaces slide in the latest sample, as a mean weighted by impulse.

    It is 0 in the air, for pure rolling, and in a history that is fed through `update`.
    """
    found = _Reading()
    """(B, K) bool: touching in any sample of this interval."""
    first_contact = _Reading()
    """(B, K) bool: landed in this interval."""
    peak_force = _Reading()
    """(B, K, 3) in arena axes: this interval's `force` of largest norm."""
    peak_force_norm = _Reading()
    """(B, K): that norm."""
    current_air_time = _Reading()
    """(B, K): the unfinished flight, 0 in contact."""
    last_air_time = _Reading()
    """(B, K): the latest finished flight, with the sample that ended it."""
    landed_air_time = _Reading()
    """(B, K): the longest flight that ended in this interval, 0 if none did."""
    current_contact_time = _Reading()
    """(B, K): the unfinished contact, 0 in the air."""
    last_contact_time = _Reading()
    """(B, K): the latest finished contact, with the sample that ended it."""

    def __init__(
        self,
        actor_ids: Tensor,
        *,
        counterpart_ids: Tensor | None = None,
        include_unknown_counterpart: bool = False,
        force_threshold: float = 0.0,
    ) -> None:
        if not 0 <= force_threshold < math.inf:
            raise ValueError(f"force_threshold must be finite and not negative, got {force_threshold}")
        self.device = actor_ids.device if isinstance(actor_ids, Tensor) else torch.device("cpu")
        self.actor_ids = self._checked_actors("actor_ids", actor_ids)
        if self.actor_ids.ndim != 2 or not self.actor_ids.numel() or (self.actor_ids < 0).any():
            shape = tuple(self.actor_ids.shape)
            raise ValueError(f"actor_ids must be ids of named actors, in shape (envs, bodies); got shape {shape}")
        self.num_envs = len(self.actor_ids)
        counterparts = self._checked_actors("counterpart_ids", [] if counterpart_ids is None else counterpart_ids)
        if counterparts.shape[:-1] not in ((), (1,), (self.num_envs,)):
            raise ValueError(f"counterpart_ids must have shape ({self.num_envs}, C), got {tuple(counterparts.shape)}")
        self._counterparts = torch.atleast_2d(counterparts).expand(self.num_envs, -1).contiguous()
        self.counterpart_ids = None if counterpart_ids is None else self._counterparts
        if counterpart_ids is not None and not counterparts.numel() and not include_unknown_counterpart:
            raise ValueError("counterpart_ids is empty, so no contact could ever count; None accepts all")
        self.include_unknown_counterpart = bool(include_unknown_counterpart)
        self.force_threshold = float(force_threshold)

        warp_device(self.device)  # It starts Warp.
        self.live = SimpleNamespace(**{x: self._zeros(var.type.dtype) for x, var in cast(Any, Tracked).vars.items()})
        """The same fields without copies, for terms. Read them; clone what you keep or change."""
        self._contact_count = torch.zeros(self.num_envs, dtype=torch.int32, device=self.device)
        self._of_one_interval = [self._contact_count, *(getattr(self.live, name) for name in _OF_ONE_INTERVAL)]
        state = {"state": struct_of(Tracked, **vars(self.live)), "contact_count": self._contact_count}
        self._clear_envs = Launcher(clear_envs, self.device, **state)
        self._reduce_rows = Launcher(
            reduce_rows,
            self.device,
            divides_from=DIVIDES_FROM,
            tracked=self.actor_ids,
            counterparts=self._counterparts,
            accept_all=counterpart_ids is None,
            accept_unknown=self.include_unknown_counterpart,
            threshold=self.force_threshold,
            **state,
        )

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self):  # The kernels are bound to what the history was made with.
            raise AttributeError(f"{name} is fixed once a history is made: create another one")
        super().__setattr__(name, value)

    @property
    def contact_count(self) -> Tensor:
        """(B,) int32: the samples of this interval in which any tracked body touched."""
        return self._contact_count.clone()

    def begin_control_step(self) -> None:
        """Start an interval: clear its events and peaks. Timers run on."""
        torch._foreach_zero_(self._of_one_interval)

    def reset(self, env_ids: Ids | slice = None) -> None:
        """Clear everything in some envs. Their bodies start out of contact."""
        envs = checked_ids(env_ids, self.num_envs, self.device)
        envs = torch.arange(self.num_envs, device=self.device)[envs] if isinstance(envs, slice) else envs
        self._clear_envs(envs.shape[0], envs=envs)

    def state_tensors(self) -> dict[str, Tensor]:
        """The live tensors that a snapshot keeps."""
        return {**vars(self.live), "contact_count": self._contact_count}

    def update(self, data: Mapping[str, Tensor], dt: float) -> None:
        """Take one sample of `dt` seconds from tensors in the layout of `ContactSensor.get_data`."""
        checked_dt(dt)
        if absent := [key for key in _ROW_SHAPES if key not in data]:
            raise ValueError(f"contact data needs the keys {absent}")
        fields = {key: as_tensor(data[key], self.device) for key in _ROW_SHAPES}
        size = fields["is_valid"].shape[-1] if fields["is_valid"].ndim else 0
        for key, shape in _ROW_SHAPES.items():
            if fields[key].shape != (wanted := (self.num_envs, size, *shape)):
                raise ValueError(f"contact data {key!r} must have shape {wanted}, got {tuple(fields[key].shape)}")
        rows = Records(ContactRow, (self.num_envs, size), self.device)
        for key in ("normal", "friction", "impulse"):
            rows[key].copy_(fields[key])
        ids = fields["user_ids"].int().where(fields["is_valid"].bool()[..., None], REJECTED_ID).contiguous()
        bounds = torch.tensor([0, size], dtype=torch.int32, device=self.device).repeat(self.num_envs, 1)
        self.reduce(rows, ids, bounds, range(1), dt)

    def reduce(self, rows: Records, ids: Tensor, bounds: Tensor, substeps: range, dt: float) -> None:
        """Take a sample for each of `substeps` from rows as in `ContactRows`, with their actors' `ids`."""
        self._reduce_rows(
            self.num_envs,
            rows=rows,
            ids=ids,
            bounds=bounds,
            first_substep=substeps.start,
            end_substep=substeps.stop,
            dt=dt,
        )

    def _zeros(self, dtype: Any) -> Tensor:
        """(B, K) or (B, K, 3), with the envs innermost: torch then sums over K several times faster."""
        shape = (*self.actor_ids.shape[::-1], *[3] * (dtype is wp.vec3))
        dtype = torch.float32 if dtype is wp.vec3 else wp.dtype_to_torch(dtype)
        return torch.zeros(shape, dtype=dtype, device=self.device).transpose(0, 1)

    def _checked_actors(self, name: str, ids: Any) -> Tensor:
        tensor = as_tensor(ids, self.device)
        if tensor.numel() and (tensor.is_floating_point() or tensor.dtype == torch.bool):
            raise ValueError(f"{name} must be integers, got {tensor.dtype}")
        return tensor.to(torch.int32, copy=True).contiguous()


def upgraded_histories(saved: dict[tuple[str, ...], Tensor]) -> dict[tuple[str, ...], Tensor]:
    """The leaves of a snapshot, with the histories of format version 1, which were packed records, as fields."""
    times = ["exact_air_time", "exact_contact_time", "last_air_time", "last_contact_time", "landed_air_time"]
    names = [*times, "slip_speed", "force", "peak_force", "contact", "found", "first_contact"]
    layout = np.dtype(list(zip(names, ["f8"] * 2 + ["f4"] * 4 + ["3f4"] * 2 + ["?"] * 3, strict=True)), align=True)
    upgraded = dict(saved)
    for key in [key for key in saved if key[::2] == ("sensor", "history", "bodies")]:
        records = upgraded.pop(key).contiguous().numpy(force=True).view(layout)[..., 0]
        fields = {name: torch.from_numpy(records[name].copy()) for name in names}
        fields |= {f"current_{name}_time": fields[f"exact_{name}_time"] for name in ("air", "contact")}
        fields["peak_force_norm"] = fields["peak_force"].norm(dim=2)
        upgraded |= {(*key[:-1], name): values for name, values in fields.items()}
    return upgraded


def checked_dt(dt: float) -> None:
    """Raise unless `dt` can be the length of a sample."""
    if not 0 < dt < math.inf:
        raise ValueError(f"dt must be positive and finite, got {dt}")
