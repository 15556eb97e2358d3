# The robot and the numbers of EmbodiChain/CartpoleCamera-v0.

sim: {physics_dt: 0.01, contact_preset: fast}
substeps: 4
max_episode_steps: 250

robot: {fpath: robots/cartpole.xml}

sensor:
  - uid: eye
    width: 64
    height: 64
    extrinsics: &front {eye: [0, -3, 1.5], target: [0, 0, 1.5]}
  - {uid: film, enable_shadows: true, enable_antialiasing: true, extrinsics: *front}

actions:
  force: {scale: 10}

rewards:
  upright: {weight: 1.0}
  centred: {weight: -0.1}

terminations:
  lost: {params: {distance: 1.3, lean: 0.8}}

events:
  start: {params: {offset: 0.1}}

train:
  num_envs: 128
  max_steps: 300_000
  steps_per_iteration: 16
  frames: 2 # One image shows no velocity.
  actor: {inputs: [eye/color], hidden_dims: [64], convolutions: [[8, 4, 4], [16, 4, 2]]}
  critic: {hidden_dims: [64, 64]}
  ppo: {num_learning_epochs: 4, gamma: 0.97, entropy_coef: 0.0}
