# Lay this over EmbodiChain/ArmLift-v0 to act on joint targets in place of end-effector moves.

actions:
  arm: {action_type: JointPositionAction, controls: joint_., scale: 1.0}
