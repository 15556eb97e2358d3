"""The manipulation tasks under their experts, with our robots and with the makers' files."""

import pytest
import torch
from embodichain.envs import handover, peg_insert, pick_place
from public_files import MENAGERIE
from scenes import G, close

from embodichain.lab.gym import TaskEnv
from embodichain.lab.gym.task_files import load_task

PICK, HANDOVER, PEG = (f"EmbodiChain/{name}-v0" for name in ("PickPlace", "Handover", "PegInsert"))
PANDA = {"robot": {"fpath": MENAGERIE / "franka_emika_panda/panda.xml"}}


def started(source, *changes, num_envs=4):
    envs = TaskEnv(load_task(source, {"sim": {"num_envs": num_envs}, "observed_sensors": []}, *changes), "disabled")
    envs.reset(seed=0)
    return envs


def played(envs, expert, steps=None):
    """Each step's success and reward, (T, B)."""
    results = [envs.step(expert(envs)) for _ in range(steps or envs.max_episode_steps)]
    return torch.stack([x[4]["metrics"]["success"] for x in results]).bool(), torch.stack([x[1] for x in results])


def position(envs, uid):
    return envs.asset(uid).get_local_pose()[:, :3]


def assert_solved(envs, task, steps=None):
    success, reward = played(envs, task.scripted_action, steps)
    assert not success[:10].any() and success[-1].all()
    assert reward[success].min() > reward[:10].max() and (reward[-1] > 0.95 * reward.amax(0)).all()


@pytest.mark.parametrize("robot", ["ours", "panda", "so100"])
def test_every_shape_ends_on_the_bottom_of_the_bowl(robot, request):
    if robot == "so100":
        path = next(request.getfixturevalue("robots").glob("so100/**/so100.urdf"))
        envs = started("embodichain:so100_pick_place.yaml", {"robot": {"fpath": path}})
    else:
        envs = started(PICK) if robot == "ours" else started("embodichain:panda_pick_place.yaml", PANDA)
    envs.asset("object").set_variant([0, 1, 2, 3])
    envs.asset("object").set_local_pose(envs.asset("object").get_local_pose() + 0.01 * torch.eye(7)[2])
    assert_solved(envs, pick_place, 130 if robot == "so100" else 75)
    offset = position(envs, "object") - position(envs, "bowl")
    assert (offset[:, :2].norm(dim=1) < 0.05).all() and (offset[:, 2] < 0.035).all()


def test_an_object_beside_the_bowl_or_over_it_is_no_success():
    envs = started(PICK, num_envs=3)
    places = position(envs, "bowl") + torch.tensor([[0, 0, 0.03], [0, -0.12, 0.03], [0, 0, 0.12]])
    envs.asset("object").set_local_pose(torch.cat([places, torch.eye(4)[3].expand(3, 4)], 1))
    assert envs.step(torch.zeros(3, 7))[4]["metrics"]["success"].tolist() == [True, False, False]


def test_a_folder_of_scans_can_be_the_objects(robots):
    shape = {"shape_type": "Mesh", "fpath": robots.parent / "objects/foam_brick", "collision": "hull"}
    envs = started(PICK, {"rigid_object": {"object": {"shape": shape, "scale_range": (0.7, 0.8)}}})
    assert_solved(envs, pick_place)


@pytest.mark.parametrize("arms", ["ours", "makers"])
def test_the_taker_ends_up_holding_the_baton_in_the_air(arms, request):
    if arms == "ours":
        envs = started(HANDOVER)
    else:
        taker = {"articulation": {"taker": {"fpath": request.getfixturevalue("robots") / "ufactory_xarm7/xarm7.xml"}}}
        envs = started("embodichain:panda_xarm7_handover.yaml", PANDA, taker, num_envs=2)
    assert_solved(envs, handover, 80)
    assert (position(envs, "baton")[:, 2] > 0.48).all()
    close(envs.histories["taker"].force.sum(1)[:, 2], -envs.asset("baton").get_mass().flatten() * G, 0.1)


def test_a_baton_that_the_taker_picks_off_the_table_was_not_handed_over():
    def taker_alone(envs):
        hand, way = handover.ScriptedHand(envs, "taker", 7), handover.to_grip(envs, "taker")
        lifting = hand.steer(torch.tensor([0, 0, 0.56]) - hand.pose[:, :3] * torch.eye(3)[2], 0, True)
        action = lifting.where(handover.grasped(envs, "taker")[:, None], hand.pick(way, 0 * way[:, 0]))
        return torch.cat([0 * action, action], 1)

    envs = started(HANDOVER, {"events": {"baton": {"params": {"x": (0.6, 0.6), "yaw": 0}}}}, num_envs=1)
    assert not played(envs, taker_alone, 60)[0].any() and position(envs, "baton")[0, 2] > 0.5


@pytest.mark.parametrize("robot", ["ours", "panda"])
def test_the_peg_goes_home_and_the_pads_and_the_wrist_feel_its_weight(robot):
    def lifting(envs):
        hand = peg_insert.ScriptedHand(envs)
        holding = hand.steer((0.55 - hand.pose[:, :3]) * torch.eye(3)[2], 0, True)
        return holding.where(peg_insert.grasped(envs)[:, None], peg_insert.scripted_action(envs))

    def wrist_force():
        return envs.sim.get_sensor("wrench").get_data()["force"].norm(dim=1)

    envs = started(PEG) if robot == "ours" else started("embodichain:panda_peg_insert.yaml", PANDA, num_envs=2)
    played(envs, lambda envs: torch.zeros_like(envs.action), 8)
    empty = wrist_force()
    played(envs, lifting, 65)
    pads = peg_insert.pad_forces(envs).unflatten(1, (2, 3))
    close(pads[..., 0], envs.histories["fingers"].force[..., :2].norm(dim=2), 0.05)
    close(pads[..., 2].abs().sum(1), 0.05 * G, 0.05)
    close((wrist_force() - empty).abs(), 0.05 * G, 0.05)
    assert played(envs, peg_insert.scripted_action, 55)[0][-1].all()
    close(position(envs, "peg") - position(envs, "socket"), [0, 0, 0.04], 0.003)
