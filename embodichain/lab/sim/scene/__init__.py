"""Configs and robot files, turned into one MuJoCo model."""

from embodichain.lab.sim.scene.actors import GROUND_ACTOR, UNNAMED_ACTOR, mask_id_of
from embodichain.lab.sim.scene.assembly import Scene
from embodichain.lab.sim.scene.floors import GROUND
from embodichain.lab.sim.scene.look import light_part
from embodichain.lab.sim.scene.part import Part
from embodichain.lab.sim.scene.rigid import rigid_part
from embodichain.lab.sim.scene.robot_file import articulated_part

__all__ = [
    "GROUND",
    "GROUND_ACTOR",
    "UNNAMED_ACTOR",
    "Part",
    "Scene",
    "articulated_part",
    "light_part",
    "mask_id_of",
    "rigid_part",
]
