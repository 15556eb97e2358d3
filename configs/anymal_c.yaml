# The velocity task on ANYbotics' ANYmal C, from its URDF:
#   embodichain train configs/anymal_c.yaml --out runs/anymal --set robot.fpath=PATH/anymal_c.urdf

task: EmbodiChain/QuadrupedVelocity-v0

robot:
  fpath: anymal_c.urdf # Yours.
  fixed_base: false
  init_pos: [0, 0, 0.58]
  init_qpos: {.F_HFE: 0.4, .H_HFE: -0.4, .F_KFE: -0.8, .H_KFE: 0.8}
  joint_drive_props: {stiffness: 200, damping: 5, armature: 0.05}

sensor:
  - {uid: film, extrinsics: {eye: [1.6, -2.2, 0.7], target: [0, 0, -0.15]}}

histories:
  feet: {links: .._FOOT}
  body: {links: [base, .._KFE]}

actions:
  legs: {scale: 0.4}

rewards:
  feet_air_time: {params: {maximum: 0.25}}
  joint_effort: {weight: -1e-5}

events:
  mass: {func: embodichain.lab.gym.terms:RandomizeMass, params: {scale: [0.9, 1.1]}}
  center_of_mass: {func: embodichain.lab.gym.terms:RandomizeCenterOfMass, params: {shift: 0.03, links: base}}
  friction: {func: embodichain.lab.gym.terms:RandomizeFriction, params: {friction: [0.5, 1.2], links: .._FOOT}}
  gains: {func: embodichain.lab.gym.terms:RandomizeGains}
  delay: {func: embodichain.lab.gym.terms:RandomizeActionDelay, params: {seconds: [0, 0.015]}}
