# What EmbodiChain/QuadrupedRough-v0 changes in quadruped_velocity.yaml.

terrain: {seed: 0, levels: 6, tile_size: 6.0}

sensor:
  - uid: scan
    size: [1.6, 1.0]
    resolution: 0.1
    offset: {parent: robot, pos: [0, 0, 1]}

observations:
  policy:
    terms:
      height_scan: {noise: 0.02}

rewards:
  tilt: {weight: -1.0}
  vertical_velocity: {weight: -0.5}
  termination: {weight: -600.0}

events:
  start_pose: {params: {shift: 0.3}}

train:
  num_envs: 96
  steps_per_iteration: 32
  goal:
    ranges: {curriculum/levels: [3, 100], fall_rate: [0, 0.008]}
    first_steps: 1_000_000
    episode_steps: null
  bfloat16: true
  ppo: {num_learning_epochs: 3, learning_rate: 0.002, decay_from: 500_000, gamma: 0.98}
