"""The contact sensor. B is the number of envs, and M is `max_contacts_per_env`."""

import math
import warnings
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn

import torch
from tensordict import TensorDict
from torch import Tensor

from embodichain.lab.sim.physics.backend import ROWS_CUT
from embodichain.lab.sim.sensors.base import BaseSensor, register_sensor
from embodichain.lab.sim.sensors.contact import actors as contact_actors
from embodichain.lab.sim.sensors.contact.actors import ContactActorInfo
from embodichain.lab.sim.sensors.contact.cfg import ContactSensorCfg
from embodichain.lab.sim.sensors.contact.filter import check_history, geom_labels, geoms_among, watched_actors
from embodichain.lab.sim.sensors.contact.history import ContactHistory, checked_dt
from embodichain.lab.sim.sensors.contact.history_kernels import DIVIDES_FROM
from embodichain.lab.sim.sensors.contact.kernels import filter_rows, label_geoms, scatter_rows
from embodichain.utils.kernels import Launcher, in_one_pass
from embodichain.utils.memory import check_fits
from embodichain.utils.names import Patterns
from embodichain.utils.tensors import Ids, as_tensor, checks_values, fill, upload

if TYPE_CHECKING:
    from embodichain.lab.sim.manager import SimulationManager

_LAYOUT = {
    "position": ((3,), torch.float32),
    "normal": ((3,), torch.float32),
    "friction": ((3,), torch.float32),
    "impulse": ((), torch.float32),
    "distance": ((), torch.float32),
    "user_ids": ((2,), torch.int32),
    "is_valid": ((), torch.bool),
}


@dataclass(frozen=True)
class ContactQueryCapabilities:
    """Which parts of a contact row the engine provides."""

    geometry: bool
    impulse: bool
    friction: bool


@register_sensor("ContactSensor", ContactSensorCfg)
class ContactSensor(BaseSensor):
    """Reports the contacts of the substep just taken, and feeds every substep to its histories.

    Attributes:
        item_user_ids: The ids of the watched actors in all envs, flat.
        item_env_ids: The env of each of those, -1 for the ground.
        item_user_env_ids_map: Indexed by a watched actor's id, its env; -1 elsewhere.
    """

    cfg: ContactSensorCfg

    def __init__(
        self,
        config: ContactSensorCfg,
        device: torch.device | str = "cpu",
        *,
        owner: "SimulationManager | None" = None,
    ) -> None:
        if owner is not None:
            self.sim = owner
        if not hasattr(self, "sim"):
            raise ValueError("a ContactSensor needs a simulation: use sim.add_sensor(cfg), or pass owner=sim")
        super().__init__(self.sim.checked_cfg(config, ContactSensorCfg), self.sim.device)
        self._watched = watched_actors(self.sim, self.cfg)
        self.histories: dict[str, ContactHistory] = {}
        self._apart: dict[str, set[int]] = {}  # For each history, the geoms that it tells from their links.
        self._labels: dict[str, Tensor] = {}
        self._labelled_scene: object = None
        row_bytes = sum(math.prod(shape) * dtype.itemsize for shape, dtype in _LAYOUT.values())
        what = f"max_contacts_per_env={self.cfg.max_contacts_per_env:,} in {self.num_instances:,} envs"
        check_fits(2 * self.max_total_contacts * row_bytes, what, self.device)  # Its own data, and a copy.
        with torch.inference_mode(False):
            self._allocate()
        self._has_warned = False
        self.sim.hold_sensor(self)

    def _allocate(self) -> None:
        def per_env(dtype: torch.dtype, *shape: int) -> Tensor:
            return torch.zeros(self.num_instances, *shape, dtype=dtype, device=self.device)

        self.item_user_ids = contact_actors.ids_of(self._watched, self.world).unique()
        self.item_env_ids = contact_actors.split_ids(self.item_user_ids, self.num_instances)[1]
        self.item_user_env_ids_map = self.item_env_ids.new_full((int(self.item_user_ids.max()) + 1,), -1)
        self.item_user_env_ids_map[self.item_user_ids] = self.item_env_ids

        selected = torch.zeros(max(self._watched) + 1, dtype=torch.uint8, device=self.device)
        selected[self._watched] = 1
        size = self.cfg.max_contacts_per_env
        fields = {key: per_env(dtype, size, *shape) for key, (shape, dtype) in _LAYOUT.items()}
        self._data.update(fields)
        self._row_ids = self._geom_ids = per_env(torch.int32, 0, 2)
        self._filled, self._cut, self._dropped = (per_env(torch.int32) for _ in range(3))
        self._cleared_serial = per_env(torch.int64) - 1

        contacts, needed = self.world.contacts, 2 if self.cfg.filter_need_both_actor else 1
        query = {"bounds": contacts.bounds, "lost": contacts.lost, "selected": selected, "needed": needed}
        self._filter_rows = Launcher(
            filter_rows, self.device, divides_from=DIVIDES_FROM, max_contacts=size, dropped=self._dropped, **query
        )
        self._label_geoms = Launcher(label_geoms, self.device, bounds=contacts.bounds)
        counts = {"cleared_serial": self._cleared_serial, "filled": self._filled, "cut": self._cut}
        self._scatter_rows = Launcher(scatter_rows, self.device, **query, **counts, **fields)

    @property
    def contact_capabilities(self) -> ContactQueryCapabilities:
        """Every engine provides whole rows."""
        return ContactQueryCapabilities(geometry=True, impulse=True, friction=True)

    @property
    def requires_substep_update(self) -> bool:
        """True once the sensor has a history."""
        return bool(self.histories)

    @property
    def sampling_key(self) -> Hashable:
        # An override of update_physics_step expects its call after every substep.
        is_own = getattr(self.update_physics_step, "__func__", None) is _OWN_UPDATE_PHYSICS_STEP
        return (self, *self.histories.values()) if is_own else None

    @property
    def max_total_contacts(self) -> int:
        """The rows that the data has room for, over all envs."""
        return self.num_instances * self.cfg.max_contacts_per_env

    @property
    def total_current_contacts(self) -> int:
        """The valid rows in the data, over all envs."""
        super().get_data(copy=False, clean=True)
        return int(self._filled.sum())

    @property
    def dropped_contacts(self) -> int:
        """The rows that the data missed: over the control interval with a history, else in the last substep."""
        super().get_data(copy=False, clean=True)
        return int((self._dropped if self.histories else self._cut).sum())

    def get_data(self, copy: bool = True, clean: bool = False) -> TensorDict:
        """The contacts of the substep just taken: valid rows first, zeros after, in the arena frame.

        `position`, `normal` (from actor 0 to actor 1) and `friction` (an impulse) are (B, M, 3);
        `impulse` (along the normal), `distance` (negative in overlap) and `is_valid` are (B, M);
        `user_ids` is (B, M, 2). The force `(normal * impulse + friction) / dt` acts on actor 1.
        """
        data = super().get_data(copy, clean)
        if not (self._has_warned or checks_values()):  # The step's one read of the device will tell.
            self.world.faults.bitwise_or_((self._cut > 0).to(torch.uint8) * ROWS_CUT)
        elif not self._has_warned and self._cut.any():
            self._has_warned = True
            warnings.warn(
                f"sensor {self.uid!r} is missing {int(self._cut.sum())} contacts from its data: raise "
                f"max_contacts_per_env from {self.cfg.max_contacts_per_env}. dropped_contacts keeps the count.",
                stacklevel=2,
            )
        return data

    def update(self, **kwargs: Any) -> None:
        """Read the contacts of the substep just taken. No history advances."""
        self._check_readable()
        contacts = self.world.contacts
        self._scatter_rows(
            self.num_instances, rows=contacts.rows, substep=contacts.substeps - 1, serial=contacts.serial
        )
        self._stale.clear(self.world)

    def begin_control_step(self) -> None:
        """Start an interval in every history. Timers run on."""
        self._dropped.zero_()
        if self._apart and self._labelled_scene is not self.world.scene:  # Geoms are renumbered as it grows.
            self._labels = {name: upload(geom_labels(self.world, x), self.device) for name, x in self._apart.items()}
            self._labelled_scene = self.world.scene
        for history in self.histories.values():
            history.begin_control_step()

    def update_physics_step(self, dt: float) -> None:
        """Advance every history by one sample of the substep just taken."""
        checked_dt(dt)
        self.update_physics_steps(dt, 1)

    def update_physics_steps(self, dt: float, count: int) -> None:
        contacts = self.world.contacts
        substeps = range(contacts.substeps - count, contacts.substeps)
        if self._row_ids.shape[1] != contacts.capacity:
            self._row_ids = self._row_ids.new_empty(self.num_instances, contacts.capacity, 2)
        if self._labels and self._geom_ids.shape != self._row_ids.shape:
            self._geom_ids = torch.empty_like(self._row_ids)
        span = {"rows": contacts.rows, "first_substep": substeps.start, "end_substep": substeps.stop}
        with in_one_pass():
            self._filter_rows(self.num_instances, ids=self._row_ids, **span)
            for name, history in self.histories.items():
                ids = self._row_ids
                if name in self._labels:
                    ids = self._geom_ids
                    self._label_geoms(
                        self.num_instances, labels=self._labels[name], link_ids=self._row_ids, ids=ids, **span
                    )
                history.reduce(contacts.rows, ids, contacts.bounds, substeps, dt)

    def reset(self, env_ids: Ids = None) -> None:
        """Clear the rows and the histories of some envs."""
        envs = self._envs(env_ids)
        fill(self._cleared_serial, envs, self.world.contacts.serial)
        fill(self._dropped, envs)
        for history in self.histories.values():
            history.reset(envs)
        self._forget(envs)

    def state_tensors(self) -> dict[str, Any]:
        return {"dropped": self._dropped, "history": {name: x.state_tensors() for name, x in self.histories.items()}}

    def kept_data(self) -> dict[str, Tensor]:
        return {"is_cleared": self._cleared_serial == self.world.contacts.serial}

    def restored(self, data: Any, env_ids: Tensor) -> None:
        self._cleared_serial[env_ids] = torch.where(data["is_cleared"], self.world.contacts.serial, -1)
        super().restored({}, env_ids)

    def create_history(
        self,
        name: str,
        actor_ids: Tensor,
        *,
        counterpart_ids: Tensor | None = None,
        include_unknown_counterpart: bool = False,
        force_threshold: float = 0.0,
        without_geoms: Tensor | None = None,
    ) -> ContactHistory:
        """Add a `ContactHistory`, with its arguments, that the sensor samples every substep and resets.

        It sees every row that passes the sensor's filter, also those that do not fit into M.
        Any id may be a geom's. Such a geom counts apart from its link in this history, and those of
        `without_geoms` count for no link.
        """
        self._check_readable()
        if name in self.histories:
            raise ValueError(f"sensor {self.uid!r} already has a history named {name!r}")
        actor_ids = as_tensor(actor_ids, self.device)
        counterpart_ids, without_geoms = (
            None if ids is None else as_tensor(ids, self.device) for ids in (counterpart_ids, without_geoms)
        )
        if without_geoms is not None and (without_geoms < contact_actors.FIRST_GEOM_ID).any():
            raise ValueError("without_geoms must be ids from get_geom_ids")
        apart = geoms_among(self.world, actor_ids, counterpart_ids, without_geoms)
        with torch.inference_mode(False):
            history = ContactHistory(
                actor_ids,
                counterpart_ids=self._with_their_geoms(counterpart_ids, apart),
                include_unknown_counterpart=include_unknown_counterpart,
                force_threshold=force_threshold,
            )
        check_history(self.sim, self.cfg, self._watched, history, geom_labels(self.world, apart))
        self.histories[name] = history
        if apart:
            self._apart[name], self._labelled_scene = apart, None
        return history

    def get_actor_ids(self, uid: str, link_names: Sequence[str] | None = None) -> Tensor:
        """Ids (B, K) of a rigid object, of "default_plane", or of links by name or regular expression.

        Links come in the order asked for. None selects all the links of an articulation. Its furniture is
        named like a link.
        """
        return contact_actors.ids_of(contact_actors.find_actors(self.sim, uid, link_names), self.world)

    def get_geom_ids(self, uid: str, geom_names: Patterns) -> Tensor:
        """For histories: ids (B, K) of an articulation's geoms, by name or regular expression, in that order."""
        return contact_actors.geom_ids_of(contact_actors.find_geoms(self.sim, uid, geom_names), self.world)

    def get_actor_info(self, actor_id: int) -> ContactActorInfo:
        """What an id in `user_ids` stands for."""
        return contact_actors.describe(self.sim, int(actor_id))

    def filter_by_user_ids(self, item_user_ids: Tensor, env_ids: Ids = None) -> TensorDict:
        """The valid rows, flat, with both actors or either among the ids, as `filter_need_both_actor` says."""
        envs = self._envs(env_ids)
        data = self.get_data(copy=False)[envs]
        matches = torch.isin(data["user_ids"], as_tensor(item_user_ids, self.device))
        chosen = data["is_valid"] & (matches.all(-1) if self.cfg.filter_need_both_actor else matches.any(-1))
        rows = {key: value[chosen] for key, value in data.items()}
        return TensorDict(rows, batch_size=rows["is_valid"].shape, device=self.device)

    def get_arena_pose(self, to_matrix: bool = False) -> None:
        """None: a contact sensor has no pose."""

    def get_local_pose(self, to_matrix: bool = False) -> NoReturn:
        """Raises RuntimeError: a contact sensor has no pose."""
        raise RuntimeError("a contact sensor has no pose: it reports contacts wherever its actors are")

    def set_local_pose(self, pose: Tensor, env_ids: Ids = None) -> NoReturn:
        """Raises RuntimeError: a contact sensor has no pose."""
        self.get_local_pose()

    def _with_their_geoms(self, counterparts: Tensor | None, apart: set[int]) -> Tensor | None:
        """A link that counts as a counterpart counts whole, with the geoms that the history tells from it."""
        if counterparts is None:
            return None
        links = contact_actors.split_ids(counterparts, self.num_instances)[0].unique().tolist()
        geoms = [
            x for x in sorted(apart) if contact_actors.link_actor(self.sim, contact_actors.FIRST_GEOM_ID + x) in links
        ]
        if not geoms:
            return counterparts
        return torch.cat(
            [counterparts.expand(self.num_instances, -1), contact_actors.geom_ids_of(geoms, self.world)], 1
        )


_OWN_UPDATE_PHYSICS_STEP = ContactSensor.update_physics_step
