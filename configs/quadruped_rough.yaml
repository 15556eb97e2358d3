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

events:
  start_pose: {params: {shift: 0.3}}
