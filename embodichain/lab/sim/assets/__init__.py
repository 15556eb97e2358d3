"""Handles to the bodies in a simulation."""

from embodichain.lab.sim.assets.articulation import Articulation, Robot
from embodichain.lab.sim.assets.asset import Asset, RigidObject

__all__ = ["Articulation", "Asset", "RigidObject", "Robot"]
