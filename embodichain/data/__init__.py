"""Recording episodes to HDF5, reading them back, and drawing them anew. `data.lerobot` exports them."""

from embodichain.data.reader import Recording
from embodichain.data.recorder import RecordEpisodes
from embodichain.data.replaying import replay

__all__ = ["RecordEpisodes", "Recording", "replay"]
