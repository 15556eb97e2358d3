"""The world's part of a snapshot."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from embodichain.lab.sim.physics.backend import STATE_FIELDS
from embodichain.lab.sim.physics.world import World
from embodichain.utils.tensors import host_rows, upload

PARAMETERS = (
    "body_mass",
    "body_inertia",
    "body_ipos",
    "body_iquat",
    "body_pos",
    "body_quat",
    "actuator_gainprm",
    "actuator_biasprm",
    "actuator_forcerange",
    "jnt_actfrcrange",
    "dof_damping",
    "dof_frictionloss",
    "dof_armature",
)
"""The model's fields that can differ between envs. A snapshot has those that do."""


def world_tensors(world: World) -> dict[str, Tensor]:
    """What every snapshot of this scene has, live, each (B, ...)."""
    backend = world.backend
    loads = {"loads": world.recorded_loads, "has_loads": torch.from_numpy(world.has_loads)}
    derived = {"applied_forces": backend.applied_forces(), "readings": backend.readings()}
    return {name: backend.state(name) for name in STATE_FIELDS} | derived | loads


def world_extras(world: World) -> dict[str, Tensor]:
    """What only some snapshots have, or have in another size."""
    extras = {name: world.parameter(name) for name in world.varied_parameters}
    extras |= {name: values for name, (values, _) in _memories(world).items()}
    extras |= {"shapes": world.shapes.looks} if world.shapes.looks.numel() else {}
    return extras | ({} if world.friction is None else {"friction": world.friction}) | world.contacts.last_substep()


def restore_extras(world: World, extras: dict[str, Tensor], envs: Tensor) -> None:
    """Write back rows of `world_extras`. What they lack was nominal."""
    if "body_ipos" in extras:
        world.allow_mass_shifts()
    world.shapes.restore(extras.get("shapes"), envs)
    names = [name for name in PARAMETERS if name in extras or name in world.varied_parameters]
    for name in names:
        field = world.parameter(name)
        field[envs] = extras.get(name, world.nominal(name)).to(field)
    if {"body_mass", "body_ipos", "dof_armature"} & set(names):
        world.backend.refresh_constants(envs)
    if "body_pos" in extras:
        differs = [
            (extras[name] != world.nominal(name).to(extras[name])).any(2).any(0) for name in ("body_pos", "body_quat")
        ]
        world.moved_fixed_bodies |= set((differs[0] | differs[1]).nonzero()[:, 0].tolist())
    if "friction" in extras or world.friction is not None:
        nominal = torch.from_numpy(world.scene.body_friction()).expand(len(envs), -1)
        world.set_friction(slice(None), envs, extras.get("friction", nominal).to(world.device))
    for name, (values, default) in _memories(world).items():
        values[envs] = extras[name].to(values) if name in extras else default
    world.contacts.restore_last_substep(extras, envs, upload(world.scene.actors.of_bodies, world.device))


def mark_restored(world: World, envs: Tensor) -> None:
    """Forget what was derived from the state that `world_tensors` had before."""
    has_loads: np.ndarray = world.has_loads[host_rows(envs)]
    world.changed(envs)
    if world.kinematic:
        world.kinematic.restored()
    world.has_loads[host_rows(envs)] = has_loads


def _memories(world: World) -> dict[str, tuple[Tensor, Any]]:
    """Live tensors that a snapshot of format version 1 lacks, each with the value that can stand for it."""
    tensors = {"drive_loads": world.backend.drive_loads(), "motors": world.backend.motors()}
    tensors |= world.kinematic.state_tensors() if world.kinematic else {}
    memories: dict[str, tuple[Tensor, Any]] = {name: (values, 0) for name, values in tensors.items()}
    for index, drives in enumerate(world.drives.values()):
        memories |= {f"drives_{index}_{name}": own for name, own in drives.state_tensors().items()}
    return {name: own for name, own in memories.items() if own[0].numel()}
