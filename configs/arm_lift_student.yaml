# A student that finds the cube in the wrist camera's image, from a teacher that is told where it is:
#   embodichain train EmbodiChain/ArmLift-v0 --out runs/teacher
#   embodichain distill runs/teacher --out runs/student --config configs/arm_lift_student.yaml

sensor:
  - {uid: wrist, width: 32, height: 32, intrinsics: [20, 20, 16, 16], enable_depth: false}

train:
  num_envs: 128
  max_steps: 200_000
  actor: {inputs: [policy, wrist/color], convolutions: [[16, 4, 2], [16, 4, 2]]}
