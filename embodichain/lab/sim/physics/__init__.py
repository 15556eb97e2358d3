"""The physics engines behind one protocol, and the world that the assets and sensors see."""

from embodichain.lab.sim.physics.backend import Backend
from embodichain.lab.sim.physics.contact_rows import MAX_SUBSTEPS, ContactRow, ContactRows
from embodichain.lab.sim.physics.live_state import LiveState
from embodichain.lab.sim.physics.world import World

__all__ = ["MAX_SUBSTEPS", "Backend", "ContactRow", "ContactRows", "LiveState", "World"]
