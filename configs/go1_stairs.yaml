# MuJoCo Menagerie's Unitree Go1 learns to climb stairs, with its motors' limits, a delay and randomized physics:
#   embodichain train configs/go1_stairs.yaml --out runs/go1 --set robot.fpath=PATH/go1.xml
# docs/deployment.md goes on from there, to a depth camera and to a bundle for the robot's computer.

task: EmbodiChain/QuadrupedRough-v0

sim: {cone: pyramidal, impratio: 1} # Cheaper than the file's, and firm enough for feet.

robot:
  fpath: go1.xml # Yours.
  self_collision: false
  init_pos: [0, 0, 0.31]
  init_qpos: {.*_thigh_joint: 0.8, .*_calf_joint: -1.6}
  joint_drive_props:
    stiffness: 30
    damping: 0.7
    no_load_speed: {.*: 30, .*_calf_joint: 20} # The stall efforts are the file's limits, 23.7 and 35.55 N m.
    passive_damping: 0.05
    friction: 0.2
    armature: 0.01

terrain:
  tile_size: 5
  levels: 8
  tiles:
    stairs_up: {step_height: [-0.02, -0.15], step_width: 0.3, weight: 5}
    stairs_down: {step_height: [0.02, 0.15], step_width: 0.3, weight: 1.5}
    hill: null
    hollow: null

sensor:
  - {uid: scan, size: [1.0, 0.4], offset: {pos: [0.2, 0, 1]}}

histories:
  feet: {geoms: [FR, FL, RR, RL]}
  body: {links: trunk}

actions:
  legs: {scale: {.*: 0.8, .*_hip_joint: 0.4}, limit: 1}

commands:
  velocity: {forward: [0.25, 1], lateral: [-0.2, 0.2], heading: [-3.14, 3.14], heading_gain: 1, standing: 0.05, every: null}

rewards:
  tilt: {weight: -0.5}
  track_closely: {weight: 1.0}
  track_linear_velocity: {weight: 4.0, params: {tolerance: 0.45}}
  vertical_velocity: {weight: -0.3}
  joint_deviation: {weight: -0.1}
  feet_air_time: {weight: 60.0, params: {maximum: 0.25}}
  termination: {weight: -200.0}

terminations:
  off_tile: {func: "embodichain.lab.gym.terms:off_tile", time_out: true} # So that episodes are spent on the stairs.

events:
  mass: {func: "embodichain.lab.gym.terms:RandomizeMass", params: {scale: [0.85, 1.25], links: trunk}}
  center_of_mass: {func: "embodichain.lab.gym.terms:RandomizeCenterOfMass", params: {links: trunk}}
  friction: {func: "embodichain.lab.gym.terms:RandomizeFriction", params: {friction: [0.5, 1.2]}}
  gains: {func: "embodichain.lab.gym.terms:RandomizeGains"}
  motor_strength: {func: "embodichain.lab.gym.terms:RandomizeMotorStrength"}
  encoder_bias: {func: "embodichain.lab.gym.terms:RandomizeEncoderBias"}
  joints:
    func: "embodichain.lab.gym.terms:RandomizeJointProperties"
    params: {passive_damping: [0.5, 2], friction: [0.5, 1.5], armature: [0.8, 1.2]}
  delay: {func: "embodichain.lab.gym.terms:RandomizeActionDelay", params: {seconds: [0, 0.02]}}

max_episode_steps: 500

train:
  num_envs: 160
  steps_per_iteration: 20
  max_steps: 5_000_000
  initial_std: 0.45
  ppo: {gamma: 0.975, lam: 0.9, entropy_coef: 0.003, decay_from: 700_000}
