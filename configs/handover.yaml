# The scene and the numbers of EmbodiChain/Handover-v0.

substeps: 8 # Of 5 ms. A robot's file that needs a shorter time step gets more of them.
max_episode_steps: 150

robot: {fpath: robots/arm.xml, init_pos: [0, 0, 0.4]}

articulation:
  taker: {fpath: robots/scara.xml, init_pos: [1.05, 0, 0.4], init_rot: [0, 0, 180]}

rigid_object:
  - uid: table
    shape: {shape_type: Cube, size: [1.4, 0.8, 0.4]}
    body_type: static
    init_pos: [0.52, 0, 0.2]
    rgba: [0.72, 0.56, 0.38, 1]
  - uid: baton
    shape: {shape_type: Cube, size: [0.24, 0.03, 0.03]}
    mass: 0.05
    init_pos: [0.45, 0, 0.415]
    rgba: [0.85, 0.12, 0.1, 1]

sensor:
  - uid: front
    width: 64
    height: 64
    intrinsics: [80, 80, 32, 32]
    extrinsics: {eye: [0.52, -0.7, 0.85], target: [0.52, 0, 0.52]}
  - uid: film
    enable_shadows: true
    enable_antialiasing: true
    enable_sites: true
    extrinsics: {eye: [0.65, -1.2, 1.1], target: [0.52, 0, 0.65]}

histories:
  giver: {links: .*_finger}
  taker: {links: .*_finger}

actions:
  giver: {controls: joint_., position_scale: 0.02, rotation_scale: 0.06}
  giver_gripper: {controls: gripper, scale: 0.02}
  taker: {controls: [shoulder, elbow, quill, wrist], position_scale: 0.02, rotation_scale: 0.06}
  taker_gripper: {controls: gripper, scale: 0.02}

commands:
  meeting: {x: [0.5, 0.55], y: [-0.08, 0.08], z: [0.54, 0.6]}

rewards:
  progress: {weight: 1.0, params: {tolerance: 0.1}}
  action_rate: {weight: -0.01}

terminations:
  dropped: {params: {height: 0.3}}

events:
  baton: {params: {x: [0.42, 0.48], y: [-0.15, 0.15], yaw: 0.7}}

train:
  actor: {inputs: [critic]}
