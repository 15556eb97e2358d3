"""Recording episodes to HDF5, and reading them back."""

from embodichain.data.reader import Recording
from embodichain.data.recorder import RecordEpisodes

__all__ = ["RecordEpisodes", "Recording"]
