# The lift task on UFACTORY's xArm7, from MJCF:
#   embodichain train configs/xarm7_lift.yaml --out runs/xarm --set robot.fpath=PATH/xarm7.xml

task: EmbodiChain/ArmLift-v0

robot:
  fpath: xarm7.xml # Yours.
  init_pos: [0, 0, 0.4]
  joint_drive_props: {armature: {joint.: 0.5, .*_driver_joint: 0.1}} # With less, its servos chatter between their effort limits.
  gravity_compensation: true # As its own controller does.

sensor:
  - uid: wrist
    extrinsics: {parent: xarm_gripper_base_link, eye: [-0.08, 0, 0.03], target: [0, 0, 0.2]}

histories:
  fingers: {links: [left_finger, right_finger]}

actions:
  arm: {link: link_tcp, controls: act., position_scale: 0.03}
  gripper: {scale: -175} # Its control runs from 0, open, to 255, shut. An action of -1 grips the cube.

observations:
  policy:
    terms: &hand
      hand: {params: {site: link_tcp}}
  critic:
    terms: *hand

rewards:
  reach: {params: {site: link_tcp}}
