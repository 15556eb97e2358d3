# The pick-and-place task on TheRobotStudio's SO-100, from URDF:
#   embodichain view configs/so100_pick_place.yaml --set robot.fpath=PATH/so100.urdf \
#     --policy embodichain.envs.pick_place:scripted_action

task: EmbodiChain/PickPlace-v0

max_episode_steps: 200 # Its joints turn at 1 rad/s.

robot:
  fpath: so100.urdf # Yours.
  init_pos: [0.25, 0, 0.4]
  init_rot: [0, 0, 90]
  init_qpos: {shoulder_lift: 1.64, elbow_flex: -1.27, wrist_flex: 0.85, wrist_roll: -1.57, gripper: 0.25}
  joint_drive_props: {stiffness: {.*: 50, gripper: 3}, damping: {.*: 1.5, gripper: 0.2}, armature: 0.03, max_effort: 3}
  gravity_compensation: true
  self_collision: false
  sites: {grasp: {link: gripper, pos: [-0.012, -0.097, 0], rot: [-90, -90, 0]}}
  attachments: # The file has no collision shapes for the jaws.
    fixed: {fpath: robots/finger_pad.xml, parent: gripper, pos: [0.011, -0.086, 0]}
    moving: {fpath: robots/finger_pad.xml, parent: jaw, pos: [-0.009, -0.062, 0]}

rigid_object:
  bowl: {shape: {scale: 0.7}}
  object: {scale_range: [0.6, 0.7], mass: 0.02}

sensor:
  wrist: {extrinsics: {eye: [0.05, 0, 0.06], target: [0, 0, -0.03]}}
  front: {extrinsics: {eye: [0.75, 0.02, 0.68], target: [0.44, 0.02, 0.43]}}
  film: {extrinsics: {eye: [0.85, -0.4, 0.72], target: [0.4, 0, 0.48]}}

histories:
  fingers: {links: .*/pad}

actions:
  arm: {controls: (shoulder|elbow|wrist)_.*, position_scale: 0.008, rotation_scale: 0.04, damping: 0.02}
  gripper: {scale: 0.3}

events:
  bowl: {params: {x: [0.42, 0.46], y: [0.08, 0.11]}}
  object: {params: {x: [0.43, 0.5], y: [-0.1, -0.02]}}
