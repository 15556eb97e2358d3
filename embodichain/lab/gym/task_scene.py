"""Filling a simulation with a task's assets, sensors and contact histories."""

import torch
from torch import Tensor

from embodichain.lab.gym.cfg import HistoryCfg, TaskCfg
from embodichain.lab.gym.managers.term import config_path
from embodichain.lab.sim import Articulation, Robot, SimulationManager
from embodichain.lab.sim.cfg import LONGEST_DT
from embodichain.lab.sim.scene import GROUND_ACTOR
from embodichain.lab.sim.sensors import ContactHistory, ContactSensor
from embodichain.lab.sim.sensors.contact.actors import ids_of
from embodichain.utils.names import Patterns, as_list

_STATIC = "static"


def populate(sim: SimulationManager, cfg: TaskCfg, renders: bool) -> Robot | None:
    """Add the task's assets and sensors. Returns its robot. "record" cameras come only if it `renders`."""
    with config_path("terrain"):
        if cfg.terrain:
            sim.add_terrain(cfg.terrain)
    with config_path("robot"):
        robot = sim.add_robot(cfg.robot) if cfg.robot else None
    for section in ("articulation", "rigid_object", "light", "sensor"):
        if section == "sensor":  # The files have had their say, and sensors count in substeps.
            sim.fit_time_step(_control_period(cfg))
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
            sensor.get_geom_ids(cfg.asset, cfg.geoms) if cfg.geoms else _actors(sensor, cfg.asset, cfg.links),
            counterpart_ids=torch.cat(counterparts, 1) if counterparts else None,
            # What has no name is a file's own scenery, which is fixed to the world.
            include_unknown_counterpart=_STATIC in against and not sensor.cfg.filter_need_both_actor,
            force_threshold=cfg.force_threshold,
            without_geoms=sensor.get_geom_ids(cfg.asset, cfg.without_geoms) if cfg.without_geoms else None,
        )


def substeps_of(sim: SimulationManager, cfg: TaskCfg) -> int:
    """The substeps in a control step of a populated simulation: `cfg.substeps`, or more if a file shortened them."""
    return round(_control_period(cfg) / sim.physics_dt)


def _control_period(cfg: TaskCfg) -> float:
    return cfg.substeps * (cfg.sim.physics_dt or LONGEST_DT)


def _actors(sensor: ContactSensor, uid: str, links: Patterns | None) -> Tensor:
    """Without `links`, an articulation stands for its robot, and not for its file's table or cube."""
    asset = sensor.sim.assets.get(uid)
    return sensor.get_actor_ids(uid, asset.own_link_names if isinstance(asset, Articulation) and not links else links)


def _counterparts(sensor: ContactSensor, entry: str, tracked_uid: str) -> Tensor:
    sim = sensor.sim
    if entry != _STATIC:
        uid, _, links = (entry, "", "") if entry in sim.assets else entry.partition("/")
        return _actors(sensor, uid, links or None)
    actors, tracked = sim.world.scene.actors, sim.assets.get(tracked_uid)
    own = [tracked.actor_of(link) for link in tracked.own_link_names] if tracked else []
    welded = [int(actor) for actor in actors.of_bodies[sim.physics_model.body_weldid == 0][1:] if actor not in own]
    return ids_of([*[GROUND_ACTOR] * sim.cfg.ground, *welded, *actors.of_furniture.values()], sim.world)
