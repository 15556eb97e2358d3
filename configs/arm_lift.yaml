# The scene and the numbers of EmbodiChain/ArmLift-v0.

substeps: 8 # Of 5 ms. A robot's file that needs a shorter time step gets more of them.
max_episode_steps: 150

robot: {fpath: robots/arm.xml, init_pos: [0, 0, 0.4]}

rigid_object:
  - uid: table
    shape: {shape_type: Cube, size: [1.0, 0.8, 0.4]}
    body_type: static
    init_pos: [0.35, 0, 0.2]
    rgba: [0.72, 0.56, 0.38, 1]
  - uid: cube
    shape: {shape_type: Cube, size: [0.04, 0.04, 0.04]}
    mass: 0.06
    init_pos: [0.45, 0, 0.42]
    rgba: [0.85, 0.12, 0.1, 1]

sensor:
  - uid: wrist
    width: 64
    height: 64
    intrinsics: [40, 40, 32, 32]
    extrinsics: {parent: hand, eye: [-0.06, 0, 0.01], target: [0, 0, 0.17], up: [-1, 0, 0]}
  - uid: stereo
    width: 64
    height: 64
    left_to_right_pos: [0.06, 0, 0]
    extrinsics: {eye: [0.95, -0.25, 0.85], target: [0.42, 0, 0.5]}
  - uid: film
    enable_shadows: true
    enable_antialiasing: true
    extrinsics: {eye: [1.15, -0.95, 1.05], target: [0.3, 0, 0.6]}

histories:
  fingers: {links: .*_finger}

actions:
  arm: {link: grasp, controls: joint_., position_scale: 0.02, rotation_scale: 0.1}
  gripper: {controls: gripper, scale: 0.02}

rewards:
  reach: {weight: 1.0, params: {tolerance: 0.1}}
  grasp: {weight: 1.0}
  tilt: {weight: -2.0}
  lift: {weight: 5.0, params: {height: 0.15}}
  arm_action: {weight: -0.15}
  action_rate: {weight: -0.01}

terminations:
  dropped: {params: {depth: 0.1}}

metrics:
  success: {params: {height: 0.1}}

events:
  place_cube: {params: {shift: 0.1}}

# From the cube's true pose. arm_lift_student.yaml and arm_lift_pixels.yaml go by an image.
train:
  num_envs: 128
  steps_per_iteration: 16
  max_steps: null
  goal: {ranges: {success_rate: [0.97, 1]}, first_steps: 200_000, last_steps: 2_000_000, episodes: 64}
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
