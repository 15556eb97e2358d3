"""The YAML files and robots of the built-in tasks."""

from pathlib import Path

FOLDER = Path(__file__).parent
