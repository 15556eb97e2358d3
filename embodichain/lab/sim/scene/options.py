"""The scene's physics options: the manager's win, then the robot files', then ours."""

from typing import Any

import mujoco
import numpy as np
from mujoco import mjtDisableBit, mjtEnableBit, mjtIntegrator
from mujoco.introspect import structs

from embodichain.lab.sim.cfg import SimulationManagerCfg
from embodichain.lab.sim.scene.part import Part

_FIELDS = [field.name for field in structs.STRUCTS["mjOption"].fields]
_FLAGS = {"disableflags": mjtDisableBit, "enableflags": mjtEnableBit}
_ENUMS = {
    "integrator": mjtIntegrator,
    "solver": mujoco.mjtSolver,
    "cone": mujoco.mjtCone,
    "fricmix": mujoco.mjtFricMix,
}
_EARTH = mujoco.MjOption().gravity.copy()
_NUMBERS = ("gravity", "iterations", "ls_iterations", "noslip_iterations", "tolerance", "impratio")

# Divergence is found through MuJoCo's automatic reset, and envs share the memory that sleep would need.
_REFUSED_FLAGS = {
    "disableflags": int(mjtDisableBit.mjDSBL_AUTORESET),
    "enableflags": int(mjtEnableBit.mjENBL_SLEEP) | int(mjtEnableBit.mjENBL_IPC),
}


def authored_options(spec: mujoco.MjSpec) -> dict[str, Any]:
    """The options that a file spells out, even at their default values."""
    defaults = mujoco.MjOption()
    values = {name: np.array(getattr(spec.option, name)).tolist() for name in _FIELDS}
    return {
        name: value
        for bit, (name, value) in enumerate(values.items())
        if spec.authored.option >> bit & 1 or not np.array_equal(value, getattr(defaults, name))
    }


def scene_options(cfg: SimulationManagerCfg, parts: list[Part]) -> dict[str, Any]:
    """The value of each option that is not MuJoCo's default. Among files, the first to set one wins."""
    options: dict[str, Any] = {"timestep": cfg.physics_dt}
    options |= {name: getattr(cfg, name) for name in _NUMBERS if getattr(cfg, name) is not None}
    for name in ("integrator", "solver", "cone"):
        if choice := getattr(cfg, name):
            options[name] = next(value for value, label in _labels(_ENUMS[name]).items() if label == choice)
    for part in parts:
        for name, value in part.options.items():
            if name in _FLAGS:
                options[name] = options.get(name, 0) | value & ~_REFUSED_FLAGS[name]
            elif _is_safe(name, value):
                options.setdefault(name, value)
    if cfg.gravity is not None:
        options["disableflags"] = options.get("disableflags", 0) & ~int(mjtDisableBit.mjDSBL_GRAVITY)
    return {"integrator": int(mjtIntegrator.mjINT_IMPLICITFAST)} | options


def lost_options(part: Part, used: mujoco.MjOption) -> list[str]:
    """A description of each option in a part's file that the scene does not follow."""
    lost = []
    for name, value in part.options.items():
        actual = np.array(getattr(used, name)).tolist()
        if name in _FLAGS:
            lost += [f"flag {label}" for bit, label in _labels(_FLAGS[name]).items() if value & ~actual & bit]
        elif actual != value:
            label = _labels(_ENUMS[name]).get if name in _ENUMS else str
            lost.append(f"{name}={label(value)} (using {label(actual)})")
    return lost


def drastic_options(cfg: SimulationManagerCfg, parts: list[Part]) -> set[str]:
    """The options from files that no other asset in the scene would expect."""
    options = scene_options(cfg, parts)
    drastic = {
        f"{label} disabled" for bit, label in _labels(mjtDisableBit).items() if options.get("disableflags", 0) & bit
    }
    drastic &= {f"{label} disabled" for label in ("constraint", "equality", "limit", "contact", "gravity", "actuation")}
    if cfg.gravity is None and not np.allclose(gravity := options.get("gravity", _EARTH), _EARTH, atol=0.1):
        drastic.add(f"gravity={gravity}")
    return drastic


def _labels(enum: Any) -> dict[int, str]:
    return {int(value): name.split("_")[1].lower() for name, value in enum.__members__.items() if "_" in name}


def _is_safe(name: str, value: Any) -> bool:
    """Whether a file's option leaves contact forces and friction as we document them."""
    default = getattr(mujoco.MjOption(), name)
    match name:
        case "integrator":
            return value != int(mjtIntegrator.mjINT_RK4)
        case "iterations" | "ls_iterations":
            return value >= default
        case "tolerance" | "ls_tolerance":
            return value <= default
        case "fricmix":
            return value == default
    return True
