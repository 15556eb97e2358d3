"""What an engine must provide. B is the number of envs; every tensor is on the simulation's device."""

from collections.abc import Callable, Hashable
from typing import NamedTuple, Protocol

from torch import Tensor

from embodichain.lab.sim.physics.contact_rows import ContactRows
from embodichain.utils.tensors import Index

STATE_FIELDS = (
    "time",
    "qpos",
    "qvel",
    "act",
    "history",
    "plastic",
    "qacc_warmstart",
    "ctrl",
    "xfrc_applied",
    "eq_active",
    "mocap_pos",
    "mocap_quat",
    "plugin_state",
)

# The bits of `World.faults`, which stay set until the manager has dealt with them.
DIVERGED, OUT_OF_MEMORY, TOO_MANY_CONTACTS, TOO_MANY_CONSTRAINTS, ROWS_CUT = (1 << bit for bit in range(5))

LOAD_WIDTH = 25
"""A body's load is MuJoCo's cacc, cvel and cfrc_int, its origin's offset from their centre, and its xyzw quaternion."""


class Sampling(NamedTuple):
    """Warp launches, and nothing else, that follow a step. They must be the same whenever `key` is."""

    key: Hashable
    launch: Callable[[], None]


class Backend(Protocol):
    """B copies of one model, which start at `Scene.start`. It reports faults in a (B,) uint8 tensor that it is given.

    An engine whose arrays cannot be written in place keeps torch tensors as the master copy.
    """

    def state(self, name: str) -> Tensor:
        """One of STATE_FIELDS as MjData has it, live and writable, (B, ...). Call `changed` after a write."""

    def parameter(self, name: str) -> Tensor:
        """An MjModel field with a value per env, live and writable, (B, ...). Call `changed` after a write."""

    def set_friction(self, envs: Index, friction: Tensor) -> None:
        """Overrule the sliding friction (N, `geom_owners`) wherever it is finite. Of two such, the lower holds.

        It also makes the friction of the scene's `bouncy_geoms` firm, which would be as lightly damped as they are.
        """

    def set_surface_velocities(self, geoms: Tensor, velocities: Tensor) -> None:
        """Set `geom_surfacevel` (B, G, 6) of some `geoms` (G,) on mocap bodies."""

    def use_geoms(self, body: int, geoms: slice, envs: Index, is_used: Tensor) -> None:
        """Note that a body's `geoms` differ between envs, and which of them (N, geoms) some envs have any use for.

        An unused one has been made a speck inside another, or been given no mesh.
        """

    def changed(self, envs: Index, moved: bool) -> None:
        """Forget what was derived for some envs. `moved` is False if poses and velocities still hold."""

    def refresh_constants(self, envs: Index) -> None:
        """Recompute what MuJoCo derives from masses and inertias, before it is next needed."""

    def step(self, substeps: int, contacts: ContactRows, sampling: Sampling) -> None:
        """Advance by at most MAX_SUBSTEPS, replace `contacts` by those of these substeps, and sample them.

        An env that diverges is left in a finite state.
        """

    def reset(self, envs: Index) -> None:
        """Put the state of some envs back at the start."""

    def frames(self) -> tuple[Tensor, Tensor]:
        """The present poses (B, F, 7) and velocities (B, F, 6) of the bodies, followed by the sites.

        They are float32, in the project's conventions, and valid until the next change.
        """

    def applied_forces(self) -> Tensor:
        """The actuators' forces (B, nv) in the substep just taken, 0 after a reset. It is live and float32."""

    def drive_loads(self) -> Tensor:
        """The `load` (B, D) of `speed_limits.control_change`, 0 after a reset. It is live and float32."""

    def motors(self) -> Tensor:
        """Each env's rows (B, M, 4) of `motors.motor_tables`, live, writable and float32. No reset changes them."""

    def readings(self) -> Tensor:
        """The model's `sensordata` (B, ...), live and float32. It is written whenever loads are."""

    def actuator_forces(self) -> Tensor:
        """The actuators' force on each degree of freedom in the present state, (B, nv)."""

    def accelerations(self) -> Tensor:
        """The acceleration of each degree of freedom in the present state, (B, nv)."""

    def jacobian(self, frame: int) -> Tensor:
        """The matrix (B, 6, nv) that takes `qvel` to the velocity of one of the `frames`."""

    def inertia_and_bias(self) -> tuple[Tensor, Tensor]:
        """The present mass matrix (B, nC), sparse as MjData's `M`, and `qfrc_bias` less `qfrc_gravcomp`, (B, nv)."""

    def record_loads(self, bodies: Tensor, loads: Tensor) -> None:
        """From now on, have `step` write its last substep's `loads` (B, K, LOAD_WIDTH) on `bodies` (K,) int32."""

    def defer_controls(self, columns: Tensor, controls: Tensor, waits: Tensor) -> None:
        """From now on, count `waits` (B,) int32 down in each substep, to -1.

        As a substep begins at 0, the env's `controls` (B, C) float32 go into `columns` (C,) int32 of "ctrl",
        but for those that are NaN.
        """

    def recompute_loads(self, env_ids: Tensor) -> None:
        """Write the loads and the readings of some envs' present state."""
