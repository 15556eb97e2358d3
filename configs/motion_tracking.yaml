# The robot, the clip and the numbers of EmbodiChain/MotionTracking-v0.

sim: {physics_dt: 0.005, contact_preset: fast}
substeps: 4
max_episode_steps: 180_000 # An episode ends with its clip, which lasts an hour at most.

robot:
  fpath: robots/quadruped.xml
  joint_drive_props: &drives {stiffness: 40, damping: 0.8}
fallback_drives: *drives

sensor:
  - uid: film
    sensor_type: Camera
    visualization_role: record
    enable_shadows: true
    enable_antialiasing: true
    extrinsics: {parent: robot, turns_with_parent: false, eye: [0.9, -1.3, 0.45], target: [0, 0, -0.08]}

histories:
  feet: {links: .*_foot}

actions:
  joints: {scale: 0.5, limit: 1}

commands:
  motion: {fpath: motions/quadruped_dance.csv, links: [trunk, .*_calf, .*_foot]}

observations:
  policy:
    terms:
      turn_to_reference: {noise: 0.05}
      posture_errors: {noise: 0.01}
      angular_velocity: {noise: 0.2}
      gravity: {noise: 0.05}
      joint_positions: {noise: 0.01}
      joint_velocities: {noise: 0.5}

rewards:
  anchor_position: {weight: 0.5, params: {tolerance: 0.3}}
  anchor_orientation: {weight: 1.0, params: {tolerance: 0.3}}
  balance: {weight: 0.5, params: {tolerance: 0.12}}
  link_positions: {weight: 1.5, params: {tolerance: 0.06}}
  link_orientations: {weight: 0.5, params: {tolerance: 0.3}}
  link_velocities: {weight: 1.0, params: {tolerance: 0.6}}
  link_spins: {weight: 0.5, params: {tolerance: 3.0}}
  foot_contacts: {weight: 0.5}
  correction: {weight: -0.05}
  feet_slip: {weight: -0.1}
  action_rate: {weight: -0.02}
  joint_limits: {weight: -1.0}
  termination: {weight: -50.0}

terminations:
  lost_track: {params: {height: 0.1, angle: 0.8, distance: 0.18}}

events:
  push: {every: [2, 4], params: {speed: 0.3}}

train:
  num_envs: 160
  steps_per_iteration: 16
  max_steps: null
  goal: {ranges: {success_rate: [0.99, 1], metrics.link_error: [0, 0.025]}, first_steps: 150_000, last_steps: 3_000_000}
  initial_std: 0.25
  averaging: 0.03
  actor: {hidden_dims: [192, 128], activation: elu}
  ppo:
    num_learning_epochs: 3
    schedule: fixed
    learning_rate: 0.0007
    critic_learning_rate: 0.002
    decay_from: 200_000
    clip_param: 0.2
    bounds_loss_coef: 0.1
    entropy_coef: 0.004
    gamma: 0.97
    lam: 0.8
    use_clipped_value_loss: false
