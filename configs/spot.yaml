# The velocity task on MuJoCo Menagerie's Boston Dynamics Spot, which keeps its own servos:
#   embodichain train configs/spot.yaml --out runs/spot --set robot.fpath=PATH/spot.xml

task: EmbodiChain/QuadrupedVelocity-v0

robot: {fpath: spot.xml} # Yours.

sensor:
  - {uid: film, extrinsics: {eye: [1.6, -2.2, 0.7], target: [0, 0, -0.15]}}

histories:
  feet: {geoms: [FL, FR, HL, HR]}
  body: {links: [body, .._uleg]}

rewards:
  joint_effort: {weight: -5e-6} # It is four times as heavy.
