# The velocity task on MuJoCo Menagerie's Boston Dynamics Spot:
#   embodichain train configs/spot.yaml --out runs/spot --set robot.fpath=PATH/spot.xml

task: EmbodiChain/QuadrupedVelocity-v0

robot:
  fpath: spot.xml # Yours.
  self_collision: false
  joint_drive_props: {stiffness: 150, damping: 3} # The file's servos are too damped to step briskly.

sensor:
  - {uid: film, extrinsics: {eye: [1.6, -2.2, 0.7], target: [0, 0, -0.15]}}

histories:
  feet: {geoms: [FL, FR, HL, HR]}
  body: {links: [body, .._uleg]}

rewards:
  track_yaw_rate: {weight: 2.0}
  joint_effort: {weight: -5e-6} # It is four times as heavy.
