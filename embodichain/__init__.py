"""Vectorized MuJoCo environments built around their sensors. Importing registers the built-in tasks."""

from embodichain.registry import register_env, registered_ids

__all__ = ["register_env", "registered_ids"]

register_env("EmbodiChain/ArmLift-v0")("embodichain.envs.arm_lift:arm_lift")
register_env("EmbodiChain/CartpoleCamera-v0")("embodichain.envs.cartpole_camera:cartpole_camera")
register_env("EmbodiChain/Handover-v0")("embodichain.envs.handover:handover")
register_env("EmbodiChain/MotionTracking-v0")("embodichain.envs.motion_tracking:motion_tracking")
register_env("EmbodiChain/PegInsert-v0")("embodichain.envs.peg_insert:peg_insert")
register_env("EmbodiChain/PickPlace-v0")("embodichain.envs.pick_place:pick_place")
register_env("EmbodiChain/QuadrupedRough-v0")("embodichain.envs.quadruped_rough:quadruped_rough")
register_env("EmbodiChain/QuadrupedVelocity-v0")("embodichain.envs.quadruped_velocity:quadruped_velocity")
