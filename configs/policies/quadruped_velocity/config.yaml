format_version: 2
task: EmbodiChain/QuadrupedVelocity-v0
instruction: null
sim: {num_envs: 1, physics_dt: 0.005, device: cpu, backend: auto, num_threads: 1, gravity: null, ground: true, ground_friction: null,
  contact_preset: fast, contact_softness: null, contact_bounce: null, density: null, viscosity: null, integrator: null, solver: null,
  iterations: null, ls_iterations: null, noslip_iterations: null, tolerance: null, cone: null, impratio: null, solver_memory_mb: 64.0,
  max_contacts: null, max_constraints: null}
substeps: 4
max_episode_steps: 1000
robot:
  uid: robot
  init_pos: null
  init_rot: null
  init_local_pose: null
  fpath: embodichain:robots/quadruped.xml
  fixed_base: null
  init_qpos: null
  joint_drive_props:
    stiffness: 30.0
    damping: 0.7
    max_effort: null
    max_velocity: null
    armature: null
    drive_type: position
    no_load_speed: null
    stall_effort: null
    networks: {}
    passive_damping: null
    friction: null
  gravity_compensation: false
  self_collision: true
  attachments: {}
  sites: {}
  locked_joints: []
  mesh_collision: parts
  gltf_up: y
fallback_drives:
  stiffness: 30.0
  damping: 0.7
  max_effort: null
  max_velocity: null
  armature: null
  drive_type: position
  no_load_speed: null
  stall_effort: null
  networks: {}
  passive_damping: null
  friction: null
terrain: null
articulation: []
rigid_object: []
light: []
sensor:
- sensor_type: ContactSensor
  uid: touch
  init_pos: [0.0, 0.0, 0.0]
  init_rot: [0.0, 0.0, 0.0]
  init_local_pose: null
  period: 0.0
  latency: 0.0
  noise: {}
  rigid_uid_list: []
  articulation_cfg_list:
  - articulation_uid: robot
    link_name_list: []
  filter_need_both_actor: false
  max_contacts_per_env: 64
- sensor_type: Camera
  uid: film
  init_pos: [0.0, 0.0, 0.0]
  init_rot: [0.0, 0.0, 0.0]
  init_local_pose: null
  period: 0.0
  latency: 0.0
  noise: {}
  width: 640
  height: 480
  near: 0.005
  far: 100.0
  intrinsics: null
  distortion: null
  camera_info: null
  from_file: null
  extrinsics:
    pos: [0.0, 0.0, 0.0]
    quat: [0.0, 0.0, 0.0, 1.0]
    parent: robot
    eye: [0.9, -1.3, 0.45]
    target: [0.0, 0.0, -0.08]
    up: null
    turns_with_parent: false
  enable_color: true
  enable_depth: true
  enable_mask: true
  enable_normal: false
  enable_position: false
  enable_flow: false
  enable_sites: false
  enable_tendons: false
  color_model: null
  enable_shadows: true
  enable_antialiasing: true
  visualization_role: record
observed_sensors: []
histories:
  feet: {sensor: touch, asset: robot, links: .*_foot, geoms: null, without_geoms: null, against: static, force_threshold: 0.0}
  body:
    sensor: touch
    asset: robot
    links: [trunk, .*_thigh]
    geoms: null
    without_geoms: null
    against: static
    force_threshold: 0.0
actions:
  legs: {action_type: JointPositionAction, limit: 1.0, asset: null, controls: .*, scale: 0.5}
commands:
  velocity:
    command_type: VelocityCommand
    every: [5.0, 10.0]
    forward: [-1.0, 1.0]
    lateral: [-0.5, 0.5]
    yaw: [-1.0, 1.0]
    standing: 0.1
    heading: null
    heading_gain: 0.5
    heading_share: 1.0
observations:
  policy:
    terms:
      angular_velocity:
        func: embodichain.lab.gym.terms.observations:base_angular_velocity
        params: {}
        noise: 0.2
        scale: 0.25
        time_out: false
      gravity:
        func: embodichain.lab.gym.terms.observations:projected_gravity
        params: {}
        noise: 0.05
        scale: 1.0
        time_out: false
      command:
        func: embodichain.lab.gym.terms.observations:command
        params: {}
        noise: 0.0
        scale: 1.0
        time_out: false
      joint_positions:
        func: embodichain.lab.gym.terms.observations:joint_positions
        params: {}
        noise: 0.01
        scale: 1.0
        time_out: false
      joint_velocities:
        func: embodichain.lab.gym.terms.observations:joint_velocities
        params: {}
        noise: 1.5
        scale: 0.05
        time_out: false
      action:
        func: embodichain.lab.gym.terms.observations:latest_action
        params: {}
        noise: 0.0
        scale: 1.0
        time_out: false
    history: 1
  critic:
    terms:
      angular_velocity:
        func: embodichain.lab.gym.terms.observations:base_angular_velocity
        params: {}
        noise: 0.0
        scale: 0.25
        time_out: false
      gravity:
        func: embodichain.lab.gym.terms.observations:projected_gravity
        params: {}
        noise: 0.0
        scale: 1.0
        time_out: false
      command:
        func: embodichain.lab.gym.terms.observations:command
        params: {}
        noise: 0.0
        scale: 1.0
        time_out: false
      joint_positions:
        func: embodichain.lab.gym.terms.observations:joint_positions
        params: {}
        noise: 0.0
        scale: 1.0
        time_out: false
      joint_velocities:
        func: embodichain.lab.gym.terms.observations:joint_velocities
        params: {}
        noise: 0.0
        scale: 0.05
        time_out: false
      action:
        func: embodichain.lab.gym.terms.observations:latest_action
        params: {}
        noise: 0.0
        scale: 1.0
        time_out: false
      linear_velocity:
        func: embodichain.lab.gym.terms.observations:base_linear_velocity
        params: {}
        noise: 0.0
        scale: 1.0
        time_out: false
      height:
        func: embodichain.lab.gym.terms.observations:base_height
        params: {}
        noise: 0.0
        scale: 1.0
        time_out: false
      foot_contact:
        func: embodichain.lab.gym.terms.observations:in_contact
        params: {}
        noise: 0.0
        scale: 1.0
        time_out: false
      foot_air_time:
        func: embodichain.lab.gym.terms.observations:air_time
        params: {}
        noise: 0.0
        scale: 1.0
        time_out: false
    history: 1
rewards:
  track_linear_velocity:
    func: embodichain.lab.gym.terms.rewards:track_linear_velocity
    weight: 3.5
    params: {tolerance: 0.5}
  track_closely:
    func: embodichain.lab.gym.terms.rewards:track_linear_velocity
    weight: 3.0
    params: {tolerance: 0.16}
  track_yaw_rate:
    func: embodichain.lab.gym.terms.rewards:track_yaw_rate
    weight: 1.5
    params: {tolerance: 0.55}
  feet_air_time:
    func: embodichain.lab.gym.terms.feet:FeetAirTime
    weight: 80.0
    params: {target: 0.08, minimum: 0.04, maximum: 0.2}
  feet_slip:
    func: embodichain.lab.gym.terms.feet:feet_slip
    weight: -0.1
    params: {}
  uneven_gait:
    func: embodichain.lab.gym.terms.feet:uneven_gait
    weight: -20.0
    params: {}
  airborne:
    func: embodichain.lab.gym.terms.feet:airborne
    weight: -0.5
    params: {}
  vertical_velocity:
    func: embodichain.lab.gym.terms.rewards:vertical_velocity
    weight: -1.0
    params: {}
  roll_pitch_rate:
    func: embodichain.lab.gym.terms.rewards:roll_pitch_rate
    weight: -0.02
    params: {}
  tilt:
    func: embodichain.lab.gym.terms.rewards:tilt
    weight: -2.5
    params: {}
  joint_effort:
    func: embodichain.lab.gym.terms.rewards:joint_effort
    weight: -0.0001
    params: {}
  joint_deviation:
    func: embodichain.lab.gym.terms.rewards:joint_deviation
    weight: -0.2
    params: {}
  joint_limits:
    func: embodichain.lab.gym.terms.rewards:joint_limits
    weight: -1.0
    params: {}
  action_rate:
    func: embodichain.lab.gym.terms.rewards:action_rate
    weight: -0.04
    params: {}
  termination:
    func: embodichain.lab.gym.terms.rewards:termination
    weight: -100.0
    params: {}
terminations:
  body_contact:
    func: embodichain.lab.gym.terms.terminations:touched
    params: {history: body, force: 1.0}
    noise: 0.0
    scale: 1.0
    time_out: false
  tilted:
    func: embodichain.lab.gym.terms.terminations:tilted
    params: {degrees: 70}
    noise: 0.0
    scale: 1.0
    time_out: false
metrics: {}
events:
  start_pose:
    func: embodichain.lab.gym.terms.events:randomize_root
    every: null
    params: {}
  start_joints:
    func: embodichain.lab.gym.terms.events:RandomizeJoints
    every: null
    params: {offset: 0.1}
  push:
    func: embodichain.lab.gym.terms.events:push
    every: [5.0, 10.0]
    params: {speed: 0.5}
curriculum: {}
train:
  algorithm: ppo
  seed: 0
  num_envs: 160
  max_steps: 5000000
  goal:
    ranges:
      velocity_error: [0.0, 0.185]
      yaw_rate_error: [0.0, 0.3]
      fall_rate: [0.0, 0.0]
      air_time: [0.155, 0.48]
    first_steps: 270000
    last_steps: 5000000
    episodes: 128
    episode_steps: 600
  steps_per_iteration: 16
  checkpoint_seconds: 60.0
  init_from: null
  frames: 1
  initial_std: 0.55
  mirror: true
  averaging: 0.03
  bfloat16: false
  wandb_project: null
  actor:
    inputs: null
    hidden_dims: [192, 128]
    activation: elu
    convolutions:
    - [16, 8, 4]
    - [32, 4, 2]
    memory: null
    memory_size: 64
  critic:
    inputs: null
    hidden_dims: [128, 128]
    activation: relu
    convolutions:
    - [16, 8, 4]
    - [32, 4, 2]
    memory: null
    memory_size: 64
  ppo: {num_learning_epochs: 2, num_mini_batches: 4, learning_rate: 0.003, schedule: fixed, desired_kl: 0.01, clip_param: 0.4,
    gamma: 0.97, lam: 0.9, entropy_coef: 0.0, value_loss_coef: 1.0, use_clipped_value_loss: false, max_grad_norm: 1.0, critic_learning_rate: 0.002,
    bounds_loss_coef: 0.05, decay_from: 300000}
  sac: {num_updates: 32, batch_size: 512, replay_buffer_capacity: 1000000, num_warmup_transitions: 5000, num_return_steps: 3,
    gamma: 0.97, tau: 0.02, actor_update_interval: 2, actor_learning_rate: 0.001, critic_learning_rate: 0.001, alpha_learning_rate: 0.001,
    init_alpha: 0.01, target_entropy_std: 0.15, critic_loss_type: categorical}
  distillation: {teacher: null, noise: 0.1, num_learning_epochs: 2, gradient_length: null, learning_rate: 0.002, max_grad_norm: 1.0,
    loss_type: mse}
