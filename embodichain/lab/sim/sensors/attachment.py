"""The import path that the sensor API gives for `resolve_parent_nodes`."""

from embodichain.lab.sim.sensors.mount import resolve_parent_nodes

__all__ = ["resolve_parent_nodes"]
