"""The simulation: many MuJoCo worlds, their assets and their sensors."""

from embodichain.lab.sim.assets import Articulation, Light, RigidObject, Robot, Terrain
from embodichain.lab.sim.cfg import SimulationManagerCfg
from embodichain.lab.sim.manager import SimulationManager

__all__ = ["Articulation", "Light", "RigidObject", "Robot", "SimulationManager", "SimulationManagerCfg", "Terrain"]
