# The robot and the numbers of EmbodiChain/QuadrupedVelocity-v0.
# A file that you pass as config= is laid over this one, so it needs only what differs.

sim:
  physics_dt: 0.005
  contact_preset: fast # Feet need no firm grip, and it is cheaper.
  # Left open, these come from the robot's file, or else are implicitfast, newton, pyramidal, 100 and 50.
  integrator: null
  solver: null
  cone: null
  iterations: null
  ls_iterations: null
substeps: 4
max_episode_steps: 1000

robot:
  fpath: robots/quadruped.xml
  joint_drive_props: &drives {stiffness: 30, damping: 0.7}
fallback_drives: *drives # Another file gets them too, unless it has position servos or you give it gains.

sensor:
  - uid: film
    sensor_type: Camera
    visualization_role: record
    enable_shadows: true
    enable_antialiasing: true
    extrinsics: {parent: robot, turns_with_parent: false, eye: [0.9, -1.3, 0.45], target: [0, 0, -0.08]}

histories:
  feet: {links: .*_foot}
  body: {links: [trunk, .*_thigh]}

actions:
  legs: {scale: 0.5, limit: 1} # A config that gives another scale gets the limit that suits it.

commands:
  velocity: {forward: [-1, 1], lateral: [-0.5, 0.5], yaw: [-1, 1], standing: 0.1, every: [5, 10]}

observations:
  policy:
    terms:
      angular_velocity: {noise: 0.2}
      gravity: {noise: 0.05}
      joint_positions: {noise: 0.01}
      joint_velocities: {noise: 1.5}

rewards:
  track_linear_velocity: {weight: 3.5, params: {tolerance: 0.5}}
  track_closely: {weight: 3.0, params: {tolerance: 0.16}} # It goes on paying once the wide one no longer does.
  track_yaw_rate: {weight: 1.5, params: {tolerance: 0.55}}
  feet_air_time: {weight: 80.0, params: {target: 0.08, minimum: 0.04, maximum: 0.2}}
  feet_slip: {weight: -0.1}
  uneven_gait: {weight: -20.0}
  airborne: {weight: -0.5}
  vertical_velocity: {weight: -1.0}
  roll_pitch_rate: {weight: -0.02}
  tilt: {weight: -2.5}
  joint_effort: {weight: -1e-4}
  joint_deviation: {weight: -0.2}
  joint_limits: {weight: -1.0}
  action_rate: {weight: -0.04}
  termination: {weight: -100.0}

terminations:
  body_contact: {params: {force: 1.0}}
  tilted: {params: {degrees: 70}}

events:
  start_joints: {params: {offset: 0.1}}
  push: {every: [5, 10], params: {speed: 0.5}}

train:
  num_envs: 160
  steps_per_iteration: 16
  max_steps: null # It stops once the robot walks.
  goal:
    ranges: {velocity_error: [0, 0.185], yaw_rate_error: [0, 0.3], fall_rate: [0, 0], air_time: [0.155, 0.48]}
    first_steps: 270_000
    episode_steps: 600
  initial_std: 0.55
  mirror: true
  averaging: 0.03
  actor: {hidden_dims: [192, 128], activation: elu}
  ppo:
    num_learning_epochs: 2
    num_mini_batches: 4
    schedule: fixed
    learning_rate: 0.003
    decay_from: 300_000
    clip_param: 0.4
    entropy_coef: 0
    bounds_loss_coef: 0.05
    gamma: 0.97
    lam: 0.9
    use_clipped_value_loss: false
    critic_learning_rate: 0.002
