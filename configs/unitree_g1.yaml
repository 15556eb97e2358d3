# The velocity task on the Unitree G1, from MJCF. The policy moves the legs, and drives hold the rest:
#   embodichain train configs/unitree_g1.yaml --out runs/g1 --set robot.fpath=PATH/scene.xml

task: EmbodiChain/QuadrupedVelocity-v0

robot:
  fpath: scene.xml # Yours.
  self_collision: false
  locked_joints: .*_(zero|one|two|three|four|five|six)_joint # The fingers.
  init_pos: [0, 0, 0.745]
  init_qpos: {.*_hip_pitch_joint: -0.2, .*_knee_joint: 0.4, .*_ankle_pitch_joint: -0.2}
  joint_drive_props:
    stiffness: {.*_(shoulder|elbow)_.*: 40, .*_hip_.*: 100, .*_knee_joint: 150, .*_ankle_.*: 40, torso_joint: 200}
    damping: {.*_(shoulder|elbow)_.*: 2, .*_hip_.*: 2, .*_knee_joint: 4, .*_ankle_.*: 2, torso_joint: 5}

sensor:
  - {uid: film, extrinsics: {eye: [1.6, -2.2, 0.4], target: [0, 0, -0.1]}}

histories:
  feet: {links: .*_ankle_roll_link}
  body: {links: [pelvis, torso_link, .*_hip_.*, .*_knee_link]}

actions:
  legs: {controls: .*_(hip|knee|ankle)_.*}

commands:
  velocity: {forward: [-0.3, 0.8], lateral: [-0.2, 0.2], yaw: [-0.5, 0.5]}

observations:
  policy:
    terms: &legs
      joint_positions: {params: {joints: .*_(hip|knee|ankle)_.*}}
      joint_velocities: {params: {joints: .*_(hip|knee|ankle)_.*}}
  critic:
    terms: *legs

rewards:
  track_yaw_rate: {weight: 3.0, params: {tolerance: 0.55}}
  feet_air_time: {weight: 60.0, params: {maximum: 0.3}}
  single_stance: {func: "embodichain.lab.gym.terms:single_stance", weight: 35.0, params: {longest: 0.1}}
  uneven_gait: {weight: -120.0} # At -40 it limps.
  action_rate: {weight: -0.08}
  joint_effort: {weight: -5e-6}

terminations:
  tilted: {params: {degrees: 45}}

events:
  start_joints: {params: {offset: 0.03}}
  push: {params: {speed: 0.3}}

train:
  goal: {first_steps: 600_000}
  initial_std: 0.4
  ppo: {num_learning_epochs: 4, learning_rate: 0.0015, decay_from: 600_000, clip_param: 0.3}
