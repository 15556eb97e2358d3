# The velocity task on MuJoCo Playground's Go1, as EnvPool's Go1JoystickFlatTerrain-v1 steps it.
# Set robot.fpath to Playground's scene_mjx_feetonly_flat_terrain.xml; `embodichain bench` uses EnvPool's copy.

sim: {physics_dt: 0.004, ground_friction: 0.6}
substeps: 5

robot:
  joint_drive_props: null # The file has position servos.

histories:
  feet: {links: [FR_calf, FL_calf, RR_calf, RL_calf]}
  body: null # Only the feet collide in this scene.

terminations:
  body_contact: null
  tilted: {params: {degrees: 90}}
