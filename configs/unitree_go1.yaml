# The velocity task on MuJoCo Menagerie's Unitree Go1, which keeps its own servos:
#   embodichain train configs/unitree_go1.yaml --out runs/go1 --set robot.fpath=PATH/go1.xml

task: EmbodiChain/QuadrupedVelocity-v0

robot: {fpath: go1.xml} # Yours.

histories:
  feet: {geoms: [FR, FL, RR, RL]}
  body: {links: [trunk, .._thigh]}
