"""Filling a simulation with a task's assets, sensors and contact histories."""

import torch
from torch import Tensor

from embodichain.lab.gym.cfg import HistoryCfg, TaskCfg
from embodichain.lab.gym.managers.term import config_path
from embodichain.lab.sim import Robot, SimulationManager
from embodichain.lab.sim.sensors import ContactHistory, ContactSensor
from embodichain.lab.sim.sensors.contact.actors import ids_of
from embodichain.utils.names import as_list

_STATIC = "static"


def populate(sim: SimulationManager, cfg: TaskCfg, renders: bool) -> Robot | None:
    """Add the task's assets and sensors. Returns its robot. "record" cameras come only if it `renders`."""
    with config_path("terrain"):
        if cfg.terrain:
            sim.add_terrain(cfg.terrain)
    with config_path("robot"):
        robot = sim.add_robot(cfg.robot) if cfg.robot else None
    for section in ("articulation", "rigid_object", "light", "sensor"):
        for index, entry in enumerate(getattr(cfg, section)):
            if section == "sensor" and not (renders or entry.is_observed or entry.uid in cfg.observed_sensors):
                continue
            with config_path(section, entry.uid or str(index)):
                getattr(sim, f"add_{section}")(entry)
    return robot


def add_history(sim: SimulationManager, name: str, cfg: HistoryCfg) -> ContactHistory:
    """Create a history on the sensor that `cfg` names."""
    with config_path("histories", name):
        sensor = sim.get_sensor(cfg.sensor)
        if not isinstance(sensor, ContactSensor):
            raise ValueError(f"{cfg.sensor!r} is not a contact sensor")
        against = as_list(cfg.against or [])
        counterparts = [_counterparts(sensor, entry, cfg.asset) for entry in against]
        return sensor.create_history(
            name,
            sensor.get_actor_ids(cfg.asset, cfg.links),
            counterpart_ids=torch.cat(counterparts, 1) if counterparts else None,
            # What has no name is a file's own scenery, which is fixed to the world.
            include_unknown_counterpart=_STATIC in against and not sensor.cfg.filter_need_both_actor,
            force_threshold=cfg.force_threshold,
        )


def _counterparts(sensor: ContactSensor, entry: str, tracked_uid: str) -> Tensor:
    sim = sensor.sim
    if entry != _STATIC:
        uid, _, links = entry.partition("/")
        return sensor.get_actor_ids(uid, links or None)
    own = sim.assets[tracked_uid].body_ids.values() if tracked_uid in sim.assets else ()
    welded = (sim.physics_model.body_weldid == 0).nonzero()[0]  # Body 0 stands for the ground.
    return ids_of([int(body) for body in welded if body not in own and (body or sim.cfg.ground)], sim)


def substeps_of(sim: SimulationManager, cfg: TaskCfg) -> int:
    """The substeps in a control step of a populated simulation."""
    return round(cfg.substeps * (cfg.sim.physics_dt or 0.005) / sim.physics_dt)
