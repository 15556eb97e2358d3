"""The import path that the sensor API gives for `ContactHistory`."""

from embodichain.lab.sim.sensors.contact.history import ContactHistory

__all__ = ["ContactHistory"]
