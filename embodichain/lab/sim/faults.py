"""Telling the user, once each, of what went wrong inside a step."""

import warnings

import numpy as np

from embodichain.lab.sim.physics.backend import (
    DIVERGED,
    OUT_OF_MEMORY,
    ROWS_CUT,
    TOO_MANY_CONSTRAINTS,
    TOO_MANY_CONTACTS,
)

_ADVICE = {
    DIVERGED: "diverged (a NaN or a huge value in the state or the action) and were reset. Later cases show only "
    'in info["diverged"] and sim.last_diverged.',
    OUT_OF_MEMORY: "had contacts that MuJoCo left out of the physics: raise solver_memory_mb",
    TOO_MANY_CONTACTS: "had more contacts than the engine has room for: raise SimulationManagerCfg.max_contacts",
    TOO_MANY_CONSTRAINTS: "had more constraints than there is room for: raise SimulationManagerCfg.max_constraints",
    ROWS_CUT: "had contacts that are missing from a sensor's data: raise its max_contacts_per_env. dropped_contacts "
    "keeps the count.",
}


class FaultWarnings:
    """One warning for each kind of fault in a simulation's life."""

    def __init__(self) -> None:
        self._unsaid = dict(_ADVICE)

    def warn(self, faults: np.ndarray) -> None:
        """`faults` (B,) has the bits of `World.faults`."""
        for bit in list(self._unsaid):
            if len(envs := np.flatnonzero(faults & bit)):
                warnings.warn(f"envs {envs[:8].tolist()} {self._unsaid.pop(bit)}", stacklevel=4)
