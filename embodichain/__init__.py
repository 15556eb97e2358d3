"""Vectorized MuJoCo environments built around their sensors. Importing registers the built-in tasks."""

from embodichain.registry import register_env, registered_ids

__all__ = ["register_env", "registered_ids"]

register_env("EmbodiChain/QuadrupedVelocity-v0")("embodichain.envs.quadruped_velocity:quadruped_velocity")
