# The handover task from Franka's Panda to UFACTORY's xArm7, both from MuJoCo Menagerie:
#   embodichain view configs/panda_xarm7_handover.yaml --policy embodichain.envs.handover:scripted_action

task: EmbodiChain/Handover-v0

max_episode_steps: 175

robot:
  fpath: menagerie:franka_emika_panda
  init_qpos: {joint2: -0.3, joint4: -2.5, joint6: 2.2}
  sites: {grasp: {link: hand, pos: [0, 0, 0.1034], rot: [180, 0, 0]}}

articulation:
  taker:
    fpath: menagerie:ufactory_xarm7
    joint_drive_props: {armature: {joint.: 0.5, .*_driver_joint: 0.1}} # With less, its servos chatter.
    gravity_compensation: true
    sites: {grasp: {link: xarm_gripper_base_link, pos: [0, 0, 0.155], rot: [180, 0, 0]}}

rigid_object:
  baton: {mass: 0.03}

light: [{uid: sun, light_type: directional, direction: [-0.3, 0.4, -1], intensity: 0.5}] # The file has only a spot.

histories:
  giver: {links: [left_finger, right_finger]}
  taker: {links: [left_finger, right_finger]}

actions:
  giver: {controls: "actuator[1-7]"}
  giver_gripper: {controls: actuator8, scale: 255} # Its control runs from 0, shut, to 255, where it starts.
  taker: {controls: act.}
  taker_gripper: {scale: -255} # Its control runs from 0, where it starts, to 255, shut.

events:
  grip: # The Panda's file presses with about 1 N. The real hand presses with tens.
    func: embodichain.lab.gym.terms:RandomizeGains
    params: {controls: actuator8, stiffness: [10, 10], damping: [4, 4]}
