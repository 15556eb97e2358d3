"""The velocity task on slopes, stairs and rough ground. `configs/quadruped_rough.yaml` has the numbers that differ."""

from embodichain.configs import FOLDER
from embodichain.envs.quadruped_velocity import quadruped_velocity

from embodichain.lab.gym import EventCfg, TaskCfg, TermCfg, terms
from embodichain.lab.sim.sensors import HeightScanCfg
from embodichain.lab.sim.terrain_cfg import TerrainCfg
from embodichain.utils.config_files import overlay


def quadruped_rough() -> TaskCfg:
    """The task with its default config. Feet land on anything static, so air time is rewarded on the terrain too."""
    task = quadruped_velocity()
    task.terrain = TerrainCfg()
    task.sensor.append(HeightScanCfg(uid="scan"))
    for group in task.observations.values():
        group.terms["height_scan"] = TermCfg(terms.height_scan)
    del task.observations["critic"].terms["height"]  # It is measured from the arena's origin.
    task.events["place"] = EventCfg(terms.PlaceOnTerrain)
    task.terminations["off_terrain"] = TermCfg(terms.off_terrain, time_out=True)
    task.curriculum["levels"] = TermCfg(terms.terrain_levels)
    return overlay(task, FOLDER / "quadruped_rough.yaml")
