"""The simulation (`sim`) and the environments built on it (`gym`)."""
