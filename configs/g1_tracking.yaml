# The Unitree G1 with 29 joints follows a clip. The robot is MuJoCo Menagerie's unitree_g1/g1.xml:
#   embodichain train configs/g1_tracking.yaml --out runs/dance --set robot.fpath=PATH/g1.xml commands.motion.fpath=CLIP

task: EmbodiChain/MotionTracking-v0

robot:
  fpath: g1.xml # Yours.
  self_collision: false
  joint_drive_props:
    stiffness: {.*: 40, .*_hip_.*: 120, .*_knee_joint: 150, .*_ankle_.*: 60, waist_.*: 150, .*_wrist_.*: 20}
    damping: {.*: 2, .*_hip_.*: 5, .*_knee_joint: 5, .*_ankle_.*: 2.5, waist_.*: 5, .*_wrist_.*: 1}
    friction: 0

sensor:
  - {uid: film, extrinsics: {eye: [1.2, -2.4, 0.3], target: [0, 0, -0.1]}}

histories:
  feet: {links: .*_ankle_roll_link}

actions:
  joints: {controls: .*_(hip|knee|ankle)_.*, followers: .*, scale: 0.5, limit: 2}

commands:
  motion:
    fpath: dance.csv # Yours.
    csv_fps: 60 # Check it: LAFAN1's retargeted clips have 30.
    links: [pelvis, torso_link, .*_(hip_roll|knee|ankle_roll|shoulder_roll|elbow|wrist_yaw)_link]

rewards:
  anchor_orientation: {weight: 1.5}
  foot_contacts: {weight: 1.5}
  balance: {weight: 4.0}
  link_positions: {params: {tolerance: 0.15}}
  link_velocities: {weight: 1.5, params: {tolerance: 0.7}}
  action_rate: {weight: -0.06}
  termination: {weight: -100.0}

terminations:
  lost_track: {params: {height: 0.25, angle: 0.8, distance: 0.4}}

events:
  push: {params: {speed: 0.2}}

train:
  num_envs: 192
  goal:
    ranges: {success_rate: [0.95, 1], metrics.link_error: [0, 0.07]}
    first_steps: 2_000_000
    last_steps: 25_000_000
  initial_std: 0.3
  bfloat16: true
  actor: {hidden_dims: [256, 128]}
  critic: {hidden_dims: [256, 128]}
  ppo: {learning_rate: 0.001, decay_from: 1_200_000}
