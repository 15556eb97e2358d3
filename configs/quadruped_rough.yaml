# What EmbodiChain/QuadrupedRough-v0 changes in quadruped_velocity.yaml.

terrain: {seed: 0, levels: 6, tile_size: 6.0}

sensor:
  - uid: scan
    size: [1.6, 1.0]
    resolution: 0.1
    offset: {parent: robot, pos: [0, 0, 1]}

# The scan starts 1 m above the base, which stands 0.3 m above level ground.
observations:
  policy:
    terms:
      height_scan: {params: {offset: 1.3}, noise: 0.02}
  critic:
    terms:
      height_scan: {params: {offset: 1.3}}

rewards:
  tilt: {weight: -1.0}

events:
  start_pose: {params: {shift: 0.3}}
