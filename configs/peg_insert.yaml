# The scene and the numbers of EmbodiChain/PegInsert-v0. The hole is 2 mm wider than the peg.

substeps: 8 # Of 5 ms. A robot's file that needs a shorter time step gets more of them.
max_episode_steps: 125

robot: {fpath: robots/arm.xml, init_pos: [0, 0, 0.4]}

rigid_object:
  - uid: table
    shape: {shape_type: Cube, size: [1.0, 0.8, 0.4]}
    body_type: static
    init_pos: [0.35, 0, 0.2]
    rgba: [0.72, 0.56, 0.38, 1]
  - uid: socket
    shape: {shape_type: Mesh, fpath: objects/socket.obj, collision: hull} # One for each of its walls.
    body_type: static
    friction: 0.3
    init_pos: [0.45, 0.1, 0.4]
    rgba: [0.2, 0.45, 0.8, 1]
  - uid: peg
    shape: {shape_type: Cube, size: [0.02, 0.02, 0.08]}
    mass: 0.05
    init_pos: [0.45, -0.08, 0.44]
    rgba: [0.85, 0.12, 0.1, 1]

sensor:
  - {uid: left_pad, offset: {parent: left_finger, pos: [0, -0.005, 0.015], quat: [1, 0, 0, 1]}, size: [0.02, 0.04]}
  - {uid: right_pad, offset: {parent: right_finger, pos: [0, 0.005, 0.015], quat: [-1, 0, 0, 1]}, size: [0.02, 0.04]}
  - {uid: wrench, offset: {parent: hand}}
  - uid: wrist
    width: 64
    height: 64
    intrinsics: [40, 40, 32, 32]
    extrinsics: {parent: grasp, eye: [0.06, 0, 0.085], target: [0, 0, -0.075], up: [1, 0, 0]}
  - uid: film
    enable_shadows: true
    enable_antialiasing: true
    extrinsics: {eye: [0.95, -0.4, 0.8], target: [0.42, 0, 0.52]}

histories:
  fingers: {links: .*_finger}

actions:
  arm: {controls: joint_., position_scale: 0.02, rotation_scale: 0.06}
  gripper: {controls: gripper, scale: 0.02}

rewards:
  progress: {weight: 1.0, params: {reach: 0.1, align: 0.02}}
  action_rate: {weight: -0.01}

terminations:
  dropped: {params: {height: 0.3}}

metrics:
  success: {params: {depth: 0.025}}

events:
  socket: {params: {x: [0.4, 0.5], y: [0.06, 0.14]}}
  peg: {params: {x: [0.38, 0.52], y: [-0.15, -0.05]}}

train:
  actor: {inputs: [critic]}
