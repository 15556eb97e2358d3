# The velocity task on MuJoCo Menagerie's Unitree H1. The policy moves the legs, and drives hold the rest:
#   embodichain train configs/unitree_h1.yaml --out runs/h1 --set robot.fpath=PATH/h1.xml

task: EmbodiChain/QuadrupedVelocity-v0

robot:
  fpath: h1.xml # Yours.
  self_collision: false
  init_pos: [0, 0, 0.985]
  init_qpos: {.*_hip_pitch: -0.4, .*_knee: 0.8, .*_ankle: -0.4}
  joint_drive_props:
    stiffness: {.*: 40, .*_hip_.*: 200, .*_knee: 300, torso: 300}
    damping: {.*: 2, .*_hip_.*: 5, .*_knee: 6, torso: 6}

sensor:
  - {uid: film, extrinsics: {eye: [2.2, -3, 0.4], target: [0, 0, -0.1]}}

histories:
  feet: {links: .*_ankle_link}
  body: {links: [torso_link, .*_hip_.*]}

actions:
  legs: {controls: .*_(hip_.*|knee|ankle)}

commands:
  velocity: {forward: [-0.3, 0.8], lateral: [-0.2, 0.2], yaw: [-0.5, 0.5]}

rewards:
  track_linear_velocity: {weight: 2.5}
  track_closely: {weight: 1.5}
  track_yaw_rate: {weight: 4.0, params: {tolerance: 0.7}} # With less, it learns to spin as it goes.
  feet_air_time: {weight: 60.0, params: {maximum: 0.3}}
  single_stance: {func: "embodichain.lab.gym.terms:single_stance", weight: 35.0, params: {longest: 0.1}}
  uneven_gait: {weight: -120.0}
  action_rate: {weight: -0.08}
  joint_effort: {weight: -2e-6}

terminations:
  tilted: {params: {degrees: 45}}

events:
  start_joints: {params: {offset: 0.03}}
  push: {params: {speed: 0.3}}
