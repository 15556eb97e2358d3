# The scene and the numbers of EmbodiChain/PickPlace-v0. For a folder of your own meshes:
#   --set 'rigid_object.object.shape={shape_type: Mesh, fpath: FOLDER}'

substeps: 8 # Of 5 ms. A robot's file that needs a shorter time step gets more of them.
max_episode_steps: 75

robot: {fpath: robots/arm.xml, init_pos: [0, 0, 0.4]}

rigid_object:
  - uid: table
    shape: {shape_type: Cube, size: [1.0, 0.8, 0.4]}
    body_type: static
    init_pos: [0.35, 0, 0.2]
    rgba: [0.72, 0.56, 0.38, 1]
  - uid: bowl
    shape: {shape_type: Mesh, fpath: objects/bowl.obj, collision: hull} # One for each of its parts.
    body_type: static
    init_pos: [0.45, 0.17, 0.4]
    rgba: [0.2, 0.45, 0.8, 1]
  - uid: object
    shape:
      - {shape_type: Cube, size: [0.04, 0.04, 0.04]}
      - {shape_type: Cube, size: [0.055, 0.03, 0.03]}
      - {shape_type: Cylinder, radius: 0.02, height: 0.045}
      - {shape_type: Sphere, radius: 0.021}
    scale_range: [0.85, 1.1]
    mass: 0.05
    init_pos: [0.45, -0.05, 0.43]
    rgba: [0.85, 0.12, 0.1, 1]

sensor:
  - uid: wrist
    width: 64
    height: 64
    intrinsics: [40, 40, 32, 32]
    extrinsics: {parent: grasp, eye: [0.06, 0, 0.085], target: [0, 0, -0.075], up: [1, 0, 0]}
  - uid: front
    width: 64
    height: 64
    intrinsics: [80, 80, 32, 32]
    extrinsics: {eye: [0.95, 0.04, 0.85], target: [0.45, 0.04, 0.44]}
  - uid: film
    enable_shadows: true
    enable_antialiasing: true
    extrinsics: {eye: [1.15, -0.75, 1.0], target: [0.3, 0, 0.56]}

histories:
  fingers: {links: .*_finger}

actions:
  arm: {controls: joint_., position_scale: 0.02, rotation_scale: 0.06}
  gripper: {controls: gripper, scale: 0.02}

rewards:
  progress: {weight: 1.0, params: {reach: 0.1, lift: 0.05, carry: 0.4}}
  tilt: {weight: -2.0}
  arm_action: {weight: -0.15}
  action_rate: {weight: -0.01}

terminations:
  dropped: {params: {height: 0.3}}

events:
  bowl: {params: {x: [0.4, 0.5], y: [0.14, 0.2]}}
  object: {params: {x: [0.37, 0.53], y: [-0.14, 0.02]}}

# From the true state.
train:
  num_envs: 128
  steps_per_iteration: 16
  max_steps: null
  goal: {ranges: {success_rate: [0.9, 1]}, first_steps: 400_000, last_steps: 3_000_000}
  initial_std: 0.7
  averaging: 0.03
  actor: {inputs: [critic]}
  ppo:
    num_learning_epochs: 4
    schedule: fixed
    learning_rate: 0.002
    decay_from: 400_000
    clip_param: 0.4
    bounds_loss_coef: 0.5
    entropy_coef: 0.01
    gamma: 0.93
    lam: 0.8
    use_clipped_value_loss: false
