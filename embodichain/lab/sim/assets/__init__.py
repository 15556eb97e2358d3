"""Handles to the bodies in a simulation."""

from embodichain.lab.sim.assets.articulation import Articulation, Robot
from embodichain.lab.sim.assets.asset import Asset, Node, RigidObject
from embodichain.lab.sim.assets.light import Light
from embodichain.lab.sim.assets.terrain import Terrain

__all__ = ["Articulation", "Asset", "Light", "Node", "RigidObject", "Robot", "Terrain"]
