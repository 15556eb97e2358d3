"""Writing a file's options into its own elements, so that they leave the scene's other assets alone."""

from typing import Any

import mujoco
import numpy as np

from embodichain.lab.sim.cfg import SimulationManagerCfg
from embodichain.lab.sim.scene import self_contact
from embodichain.lab.sim.scene.importers.mesh_geoms import HIDDEN_GROUP
from embodichain.lab.sim.scene.options import disables, has_fluid
from embodichain.lab.sim.scene.part import Part

_NO = mujoco.mjtLimited.mjLIMITED_FALSE


def confine(spec: mujoco.MjSpec, part: Part, shared: dict[str, Any], cfg: SimulationManagerCfg) -> None:
    """Edit a copy of a part's spec so that under the scene's `shared` options it acts as under its own."""
    edits = {
        "contact": ([*spec.geoms, *spec.flexes], {"contype": 0, "conaffinity": 0}),
        "limit": ([*spec.joints, *spec.tendons], {"limited": _NO}),
        "frictionloss": ([*spec.joints, *spec.tendons], {"frictionloss": 0}),
        "spring": ([*spec.joints, *spec.tendons], {"stiffness": np.zeros(3)}),
        "damper": ([*spec.joints, *spec.tendons, *spec.actuators], {"damping": np.zeros(3)}),
        "clampctrl": (spec.actuators, {"ctrllimited": _NO}),
    }
    for flag, (elements, values) in edits.items():
        if disables(part.options, flag) and not disables(shared, flag):
            _write(elements, **values)
            for pair in list(spec.pairs) if flag == "contact" else ():
                spec.delete(pair)
    groups = -1 if disables(part.options, "actuation") else part.options.get("disableactuator", 0)
    if not disables(shared, "actuation"):
        idle = [x for x in spec.actuators if x.group >= 0 and (groups & ~shared["disableactuator"]) >> x.group & 1]
        _write(idle, forcelimited=_NO, gaintype=mujoco.mjtGain.mjGAIN_FIXED, biastype=mujoco.mjtBias.mjBIAS_NONE)
        _write(idle, gainprm=np.zeros(mujoco.mjNGAIN))
    if part.options.get("enableflags", 0) & ~shared["enableflags"] & int(mujoco.mjtEnableBit.mjENBL_OVERRIDE):
        own = part.model.opt
        _write([*spec.geoms, *spec.pairs], solref=own.o_solref, solimp=own.o_solimp)
        _write(spec.geoms, margin=own.o_margin / 2, friction=own.o_friction[[0, 2, 3]])
        _write(spec.pairs, margin=own.o_margin, friction=own.o_friction)
    if disables(shared, "filterparent") and not disables(part.options, "filterparent"):
        moving = np.flatnonzero(part.model.body_weldid).tolist()
        self_contact.exclude(spec, part.model, self_contact.parents_and_children(part.model, moving))
    if has_fluid(shared) and not has_fluid(part.options) and cfg.density is None and cfg.viscosity is None:
        _keep_dry(spec, part.model)


def _keep_dry(spec: mujoco.MjSpec, model: mujoco.MjModel) -> None:
    """A body with a geom of the ellipsoid model feels the fluid through that geom alone, so it gets a speck."""
    _write(spec.geoms, fluid_ellipsoid=0)
    speck = {"size": (1e-9, 0, 0), "mass": 0, "contype": 0, "conaffinity": 0, "group": HIDDEN_GROUP}
    for body in np.flatnonzero((model.body_weldid > 0) & (model.body_mass > 0)):
        link = spec.body(model.body(body).name)
        link.add_geom(mujoco.MjSpec().default, fluid_ellipsoid=1, fluid_coefs=np.zeros(5), **speck)


def _write(elements: list[Any], **values: Any) -> None:
    for element in elements:
        for name, value in values.items():
            setattr(element, name, value)
