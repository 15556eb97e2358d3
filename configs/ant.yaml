# The velocity task on the model and at the rates of Gymnasium's Ant-v5, for comparing with it.
# Set robot.fpath to gymnasium/envs/mujoco/assets/ant.xml.

task: EmbodiChain/QuadrupedVelocity-v0

sim: {physics_dt: 0.01}
substeps: 5

robot:
  fpath: ant.xml # Yours.
  init_pos: [0, 0, 0.6]
  init_qpos: {"ankle_[14]": 0.9, "ankle_[23]": -0.9}

histories:
  feet: {links: [body_4, body_7, body_10, body_13]}
  body: {links: torso}
