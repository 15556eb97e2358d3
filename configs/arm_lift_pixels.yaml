# The actor finds the cube in the wrist camera's image. Only the critic is told where it is:
#   embodichain train configs/arm_lift_pixels.yaml --out runs/lift

task: EmbodiChain/ArmLift-v0

train:
  num_envs: 256
  steps_per_iteration: 16
  actor: {inputs: [policy, wrist/color], convolutions: [[8, 4, 4], [16, 4, 2]]}
  goal: {first_steps: 400_000}
  ppo: {num_learning_epochs: 3, learning_rate: 0.001}
