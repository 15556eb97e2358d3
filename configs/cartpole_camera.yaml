# The robot and the numbers of EmbodiChain/CartpoleCamera-v0.

sim: {physics_dt: 0.01}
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
