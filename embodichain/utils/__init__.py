"""Helpers that every layer uses."""

from embodichain.utils.config import MISSING, Config, ConfigError, configclass

__all__ = ["MISSING", "Config", "ConfigError", "configclass"]
