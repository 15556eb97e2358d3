"""Whole jobs on other people's files, through the documented API alone. Case P3."""

import gymnasium as gym
import pytest
import torch
from embodichain.envs.arm_lift import scripted_action
from public_files import MENAGERIE, METAWORLD, ROBOTICS
from scenes import VELOCITY_TASK, G, add_box, add_touch, close, track

from embodichain.data import RecordEpisodes, Recording
from embodichain.lab.gym import TaskEnv
from embodichain.lab.gym.task_files import load_task
from embodichain.lab.sim.cfg import RobotCfg
from embodichain.utils.rotations import composed, relative_pose, slerp

pytestmark = pytest.mark.filterwarnings("ignore:.*sets options")

TERMS = "embodichain.lab.gym.terms"


def test_fetchs_hand_follows_its_mocap_target_and_picks_up_its_block(make_sim):
    sim, start = make_sim(2), {"robot0:slide0": 0.405, "robot0:slide1": 0.48, ".*finger_joint": 0.05}
    fetch = sim.add_robot(RobotCfg(fpath=ROBOTICS / "fetch/pick_and_place.xml", init_qpos=start))
    target, block = fetch.get_object("robot0:mocap"), fetch.get_object("object0")
    spots = torch.tensor([[1.3, 0.7, 0.425], [1.35, 0.8, 0.425]])
    block.set_local_pose(torch.nn.functional.pad(spots, (0, 4)) + torch.eye(7)[6])
    hand = fetch.get_link_pose("robot0:grip")
    sim.update(100)
    close(fetch.get_link_pose("robot0:grip"), hand, 0.01)  # The target came along with init_qpos.
    grip_to_target = relative_pose(hand, target.get_local_pose())

    def move_hand(height):
        now, down = fetch.get_link_pose("robot0:grip"), torch.tensor([0, 0.5**0.5, 0, 0.5**0.5]).expand(2, 4)
        goal = spots + torch.tensor([0, 0, height])
        for share in torch.linspace(0, 1.5, 40).clamp(max=1):
            pose = torch.cat([now[:, :3].lerp(goal, share), slerp(now[:, 3:], down, share)], 1)
            target.set_local_pose(composed(pose, grip_to_target))
            sim.update(20)
        close(fetch.get_link_pose("robot0:grip")[:, :3], goal, 0.015)

    move_hand(0.15)
    move_hand(0.0)
    fetch.set_control([0, 0])
    sim.update(200)
    move_hand(0.2)
    close(block.get_local_pose()[:, :3], spots + torch.tensor([0, 0, 0.2]), 0.02)


def test_meta_worlds_puck_starts_somewhere_else_in_each_env_and_is_recorded(tmp_path):
    config = {
        "sim": {"num_envs": 4},
        "max_episode_steps": 5,
        "robot": {"uid": "sawyer", "fpath": str(METAWORLD / "sawyer_push_v3.xml")},
        "actions": {"gripper": {"action_type": "JointPositionAction"}},
        "observations": {"policy": {"terms": {"joints": {"func": f"{TERMS}:joint_positions"}}}},
        "events": {"puck": {"func": f"{TERMS}:randomize_root", "params": {"asset": "sawyer/obj", "shift": 0.1}}},
    }
    task = TaskEnv(load_task(None, config), autoreset_mode="next_step")
    assert (task.sim.physics_dt, task.substeps) == (0.0025, 8) and task.control_dt == pytest.approx(0.02)
    envs = RecordEpisodes(task, tmp_path, episodes=4)
    envs.reset(seed=0)
    starts = task.robot.get_object("obj").get_local_pose()
    assert torch.pdist(starts[:, :2]).min() > 0.005 and (starts[:, :2] - torch.tensor([0, 0.6])).abs().max() <= 0.1
    while envs.finished < 4:
        envs.step(torch.zeros(4, 2))
    envs.close()
    pucks = torch.stack([episode["pose", "sawyer/obj"] for episode in Recording(tmp_path)])
    close(pucks[:, 0], starts)
    close(pucks[:, -1, :3], starts[:, :3], 1e-3)
    assert Recording(tmp_path).read(0, keys="pose/sawyer/obj")["pose"].sorted_keys == ["sawyer/obj"]


def test_a_robotiq_gripper_on_a_panda_holds_a_cube(make_sim):
    sim = make_sim()
    cfg = RobotCfg(
        uid="panda",
        fpath=MENAGERIE / "franka_emika_panda/panda_nohand.xml",
        attachments={"gripper": {"fpath": MENAGERIE / "robotiq_2f85_v4/2f85.xml", "parent": "attachment_site"}},
        sites={"pinch": {"link": "gripper/base", "pos": (0, 0, 0.145)}},
    )
    panda = sim.add_robot(cfg)
    pinch = panda.get_link_pose("pinch", to_matrix=True)[0]
    add_box(sim, "stand", edge=0.02, body_type="static", init_pos=(pinch[:3, 3] - torch.tensor([0, 0, 0.04])).tolist())
    cube = add_box(sim, "cube", edge=0.04, mass=0.2, init_local_pose=pinch)
    held = track(
        add_touch(sim, "cube"), "cube", counterpart_ids=sim.sensors["touch"].get_actor_ids("panda", "gripper/.*")
    )
    panda.set_control([255.0], [panda.control_names.index("gripper/fingers_actuator")])
    sim.update(400)
    grasp = relative_pose(panda.get_link_pose("pinch"), cube.get_local_pose())
    for angle in torch.linspace(0, -0.5, 25):
        panda.set_control(angle, [1])
        sim.update(20)
    sim.update(1000)
    assert cube.get_local_pose()[0, 2] > pinch[2, 3] + 0.1
    close(relative_pose(panda.get_link_pose("pinch"), cube.get_local_pose())[:, :3], grasp[:, :3], 2e-3)
    close(held.force[0, 0], [0, 0, 0.2 * G], 0.05)


def test_p3_the_panda_lifts_every_cube_by_script_with_no_option_set():
    hand = {"terms": {"hand": {"params": {"site": "grasp"}}}}
    config = {
        "robot": {
            "fpath": str(MENAGERIE / "franka_emika_panda/panda.xml"),
            "init_pos": [0, 0, 0.4],
            "init_qpos": {"joint2": -0.1, "joint4": -2.3, "joint6": 2.2},
            "sites": {"grasp": {"link": "hand", "pos": [0, 0, 0.1034], "rot": [180, 0, 0]}},
        },
        "observed_sensors": [],
        "histories": {"fingers": {"links": ["left_finger", "right_finger"]}},
        "actions": {"arm": {"controls": "actuator[1-7]"}, "gripper": {"controls": "actuator8", "scale": 255}},
        "observations": {"policy": hand, "critic": hand},
    }
    envs = gym.make_vec("EmbodiChain/ArmLift-v0", num_envs=16, config=config)
    assert (envs.sim.physics_dt, envs.control_dt) == (0.002, pytest.approx(0.04))
    envs.reset(seed=0)
    for _ in range(110):
        envs.step(scripted_action(envs))
    assert (envs.sim.get_rigid_object("cube").get_local_pose()[:, 2] > 0.55).all()


def test_the_go1_earns_air_time_from_its_foot_geoms_and_is_penalized_for_its_shins():
    feet = ["FR", "FL", "RR", "RL"]
    config = {
        "robot": {"fpath": str(MENAGERIE / "unitree_go1/go1.xml")},
        "histories": {
            "feet": {"geoms": feet},
            "body": {"links": "trunk"},
            "shins": {"sensor": "touch", "asset": "robot", "links": ".._calf", "without_geoms": feet},
        },
        "actions": {"legs": {"scale": 1.2}},
        "commands": {"velocity": {"forward": [0.5, 0.5], "standing": 0}},
        "rewards": {"shins": {"func": f"{TERMS}:touched", "weight": -1, "params": {"history": "shins"}}},
        "events": {"push": None, "start_joints": None},
    }
    envs = gym.make_vec(VELOCITY_TASK, num_envs=2, config=config, autoreset_mode="disabled")
    envs.reset(seed=0)
    action, rewards = torch.zeros(2, 4, 3), []
    action[1] = torch.tensor([0, -1.1, -0.2]) / 1.2  # It kneels, while the other lifts a foot for 0.3 s.
    for step in range(75):
        action[0, 0, 1:] = torch.tensor([0.25, -0.6]) * (30 <= step < 45)
        action[0, 3, 1:] = torch.tensor([0.05, -0.15]) * (20 <= step < 45)
        rewards.append(envs.step(action.flatten(1))[4]["log"])
    assert (rewards[-1]["feet_air_time"] - rewards[29]["feet_air_time"]).sign().tolist() == [1, 0]
    close(rewards[-1]["shins"] - rewards[-2]["shins"], [0, -envs.control_dt])
    assert rewards[-1]["shins"][0] == 0 and envs.histories["feet"].contact.sum(1).tolist() == [4, 0]
