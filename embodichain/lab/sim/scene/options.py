"""The scene's physics options: the manager's win, then the robot files', then ours.

The solver's options hold for the whole scene. `confinement.py` keeps the others to their file's own bodies.
"""

from typing import Any

import mujoco
import numpy as np
from mujoco import mjtDisableBit, mjtEnableBit, mjtIntegrator
from mujoco.introspect import structs

from embodichain.lab.sim.cfg import LONGEST_DT, SimulationManagerCfg
from embodichain.lab.sim.scene.drives import actuated_joints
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
_FLUID = ("density", "viscosity", "wind")
_FIRM_IMPRATIO = 10
_SHARED_SETTINGS = ("option", "visual", "memory", "nconmax", "njmax", "nstack", "nkey")
_USER_SIZES = [name for name in dir(mujoco.MjSpec) if name.startswith("nuser")]

_PHYSICAL = ["constraint", "equality", "frictionloss", "limit", "contact", "spring", "damper", "clampctrl", "actuation"]
_CONFINED = {
    "disableflags": sum(int(getattr(mjtDisableBit, f"mjDSBL_{name.upper()}")) for name in _PHYSICAL),
    "enableflags": int(mjtEnableBit.mjENBL_OVERRIDE),
    "disableactuator": -1,
}

# Divergence is found through MuJoCo's automatic reset, and envs share the memory that sleep would need.
_REFUSED_FLAGS = {
    "disableflags": int(mjtDisableBit.mjDSBL_AUTORESET) | int(mjtDisableBit.mjDSBL_SENSOR),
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


def disables(options: dict[str, Any], flag: str) -> bool:
    """Whether options switch off a feature such as "limit", by its own flag or with all constraints."""
    flags = [flag] + ["constraint"] * (flag in ("equality", "frictionloss", "limit", "contact"))
    return any(options.get("disableflags", 0) & int(getattr(mjtDisableBit, f"mjDSBL_{x.upper()}")) for x in flags)


def has_fluid(options: dict[str, Any]) -> bool:
    """Whether options put bodies in a fluid."""
    return bool(options.get("density") or options.get("viscosity"))


def adopt_settings(child: mujoco.MjSpec, parent: mujoco.MjSpec) -> None:
    """Give a spec the settings of the one that it is about to join, since `attach` warns of each difference."""
    for name in _USER_SIZES:
        sizes = getattr(child, name), getattr(parent, name)  # A size of -1 grows to fit.
        setattr(parent, name, -1 if min(sizes) < 0 else max(sizes))
    for name in (*_SHARED_SETTINGS, *_USER_SIZES):
        setattr(child, name, getattr(parent, name))


def longest_dt(model: mujoco.MjModel, options: dict[str, Any], is_urdf: bool) -> float:
    """A file needs its own time step if it states one, or if something in it is too stiff for ours."""
    needs_own = "timestep" in options or (not is_urdf and _is_too_stiff(model, LONGEST_DT))
    return min(model.opt.timestep, LONGEST_DT) if needs_own else LONGEST_DT


def scene_options(cfg: SimulationManagerCfg, parts: list[Part], dt: float) -> dict[str, Any]:
    """The value of each option that is not MuJoCo's default. Among files, the first to set one wins.

    Raises:
        ValueError: If assets that can move disagree about gravity or a fluid, and the manager does not decide.
    """
    options: dict[str, Any] = {"timestep": dt, **_surroundings(cfg, [part for part in parts if part.model.nv])}
    options |= {name: getattr(cfg, name) for name in _NUMBERS if getattr(cfg, name) is not None}
    for name in ("integrator", "solver", "cone"):
        if choice := getattr(cfg, name):
            options[name] = next(value for value, label in _labels(_ENUMS[name]).items() if label == choice)
    for name, confined in _CONFINED.items():
        flags = [part.options.get(name, 0) for part in parts if part.model.nbody > 1] or [0]
        some, every = int(np.bitwise_or.reduce(flags)), int(np.bitwise_and.reduce(flags))
        options[name] = (some & ~confined | every) & ~_REFUSED_FLAGS.get(name, 0)
    options["disableflags"] &= ~int(mjtDisableBit.mjDSBL_GRAVITY)  # `_surroundings` made that a gravity of zero.
    for part in parts:
        options = {name: value for name, value in part.options.items() if _is_safe(name, value)} | options
    if cfg.contact_preset == "firm":
        if options.setdefault("cone", int(mujoco.mjtCone.mjCONE_ELLIPTIC)) == int(mujoco.mjtCone.mjCONE_ELLIPTIC):
            options.setdefault("impratio", _FIRM_IMPRATIO)
        if _catches_fast_objects(cfg, parts):
            options["enableflags"] |= int(mjtEnableBit.mjENBL_SPECULATIVE)
    return {"integrator": int(mjtIntegrator.mjINT_IMPLICITFAST)} | options


def lost_options(part: Part, used: mujoco.MjOption) -> list[str]:
    """A description of each option in a part's file that the scene does not follow."""
    lost = []
    for name, value in part.options.items():
        actual = np.array(getattr(used, name)).tolist()
        if name in _FLAGS:
            followed = actual | _CONFINED[name] | int(mjtDisableBit.mjDSBL_GRAVITY) * (not used.gravity.any())
            lost += [f"flag {label}" for bit, label in _labels(_FLAGS[name]).items() if value & ~followed & bit]
        elif name not in _CONFINED and actual != value:
            label = _labels(_ENUMS[name]).get if name in _ENUMS else str
            lost.append(f"{name}={label(value)} (using {label(actual)})")
    return lost


def _surroundings(cfg: SimulationManagerCfg, moving: list[Part]) -> dict[str, Any]:
    """Gravity and the fluid."""
    gravities = {
        x.uid: x.options.get("gravity", _EARTH) * np.ones(3) * (not disables(x.options, "gravity")) for x in moving
    }
    fluids = {
        part.uid: np.hstack([part.options.get(name, getattr(mujoco.MjOption(), name)) for name in _FLUID])
        for part in moving
        if has_fluid(part.options)
    }
    if cfg.density is not None or cfg.viscosity is not None:
        fluid = np.r_[cfg.density or 0, cfg.viscosity or 0, 0, 0, 0]
    else:
        fluid = _agreed(fluids, np.zeros(5), "fluids (density, viscosity and wind)", "density and viscosity", 0)
    gravity = cfg.gravity or _agreed(gravities, _EARTH, "gravities", "gravity", 0.1)
    return {"gravity": gravity, "density": fluid[0], "viscosity": fluid[1], "wind": fluid[2:]}


def _agreed(values: dict[str, np.ndarray], default: np.ndarray, what: str, setting: str, slack: float) -> np.ndarray:
    (first_uid, first), *others = values.items() or [("", default)]
    for uid, value in others:
        if not np.allclose(value, first, atol=slack):
            raise ValueError(
                f"{first_uid!r} and {uid!r} have different {what}, {first.tolist()} and {value.tolist()}: "
                f"set SimulationManagerCfg's {setting} to decide for both"
            )
    return first


def _catches_fast_objects(cfg: SimulationManagerCfg, parts: list[Part]) -> bool:
    """Speculative contacts keep a rigid object from skipping through a thin one, but would swallow a bounce."""
    bounces = cfg.contact_bounce or any(part.bounce for part in parts)
    return cfg.backend != "mjx" and not bounces and any(part.model.nv and not part.is_file for part in parts)


def _is_too_stiff(model: mujoco.MjModel, dt: float) -> bool:
    """Whether MuJoCo would soften a constraint at this time step, or a spring or a servo would shake."""
    solid = (model.geom_contype | model.geom_conaffinity) != 0
    limits = (
        model.jnt_solref[model.jnt_limited.astype(bool)],
        model.tendon_solref_lim[model.tendon_limited.astype(bool)],
    )
    first, second = np.vstack([model.geom_solref[solid], model.pair_solref, model.eq_solref, *limits]).T
    if np.where(first > 0, first < 2 * dt, (-first * dt**2 > 1) | (-second * dt > 1)).any():
        return True
    springs, dampers, saturating = model.jnt_stiffness[model.dof_jntid], model.dof_damping.copy(), np.zeros(model.nv)
    for actuator, joint in enumerate(actuated_joints(model)):
        if joint >= 0 and model.actuator_biastype[actuator] == mujoco.mjtBias.mjBIAS_AFFINE:
            dof, gear = model.jnt_dofadr[joint], model.actuator_gear[model.actuator_outadr[actuator], 0]
            stiffness, damping = -model.actuator_biasprm[actuator, 1:3] * gear**2
            springs[dof] += stiffness
            # At its force limit a servo's damping is no longer integrated implicitly.
            (saturating if model.actuator_forcelimited[actuator] else dampers)[dof] += damping
    return bool((springs * dt**2 + saturating * dt > 2 * (1 / model.dof_invweight0 + dampers * dt)).any())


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
