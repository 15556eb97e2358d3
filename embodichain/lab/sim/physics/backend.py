"""What an engine must provide. B is the number of envs; every tensor is on the simulation's device."""

from typing import Protocol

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


class Backend(Protocol):
    """B copies of one model, which start at its keyframe 0.

    An engine whose arrays cannot be written in place keeps torch tensors as the master copy.
    """

    def state(self, name: str) -> Tensor:
        """One of STATE_FIELDS as MjData has it, live and writable, (B, ...). Call `changed` after a write."""

    def parameter(self, name: str) -> Tensor:
        """An MjModel field with a value per env, live and writable, (B, ...). Call `changed` after a write."""

    def changed(self, envs: Index, moved: bool) -> None:
        """Forget what was derived for some envs. `moved` is False if poses and velocities still hold."""

    def refresh_constants(self, envs: Index) -> None:
        """Recompute what MuJoCo derives from masses and inertias."""

    def step(self, substeps: int, contacts: ContactRows) -> None:
        """Advance by at most MAX_SUBSTEPS, and replace `contacts` by those of these substeps."""

    def take_faults(self) -> tuple[Tensor | None, bool]:
        """Since the last call: the mask (B,) of envs that diverged, or None; whether the solver ran out of room."""

    def reset(self, envs: Index) -> None:
        """Put the state of some envs back at keyframe 0."""

    def frames(self) -> tuple[Tensor, Tensor]:
        """The present poses (B, F, 7) and velocities (B, F, 6) of the bodies, followed by the sites.

        They are float32, in the project's conventions, and valid until the next change.
        """

    def applied_forces(self) -> Tensor:
        """The actuators' forces (B, nv) in the substep just taken, 0 after a reset. It is live and float32."""

    def actuator_forces(self) -> Tensor:
        """The actuators' force on each degree of freedom in the present state, (B, nv)."""

    def accelerations(self) -> Tensor:
        """The acceleration of each degree of freedom in the present state, (B, nv)."""

    def jacobian(self, frame: int) -> Tensor:
        """The matrix (B, 6, nv) that takes `qvel` to the velocity of one of the `frames`."""
