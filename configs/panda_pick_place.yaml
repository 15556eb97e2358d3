# The pick-and-place task on Franka's Panda, from MuJoCo Menagerie:
#   embodichain view configs/panda_pick_place.yaml --policy embodichain.envs.pick_place:scripted_action

task: EmbodiChain/PickPlace-v0

max_episode_steps: 100

robot:
  fpath: menagerie:franka_emika_panda
  init_qpos: {joint2: -0.1, joint4: -2.3, joint6: 2.2}
  sites: {grasp: {link: hand, pos: [0, 0, 0.1034], rot: [180, 0, 0]}}

light: [{uid: sun, light_type: directional, direction: [-0.3, 0.4, -1], intensity: 0.5}] # The file has only a spot.

histories:
  fingers: {links: [left_finger, right_finger]}

actions:
  arm: {controls: "actuator[1-7]"}
  gripper: {controls: actuator8, scale: 255} # Its control runs from 0, shut, to 255, where it starts.

events:
  grip: # The file's servo presses with about 1 N. The real hand presses with tens.
    func: embodichain.lab.gym.terms:RandomizeGains
    params: {controls: actuator8, stiffness: [10, 10], damping: [4, 4]}
