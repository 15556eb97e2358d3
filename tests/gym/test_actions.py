"""End-effector targets, actions with state, delay, and whose drives a robot gets."""

import gymnasium as gym
import pytest
import torch
from cart import ZERO, step
from embodichain.envs import arm_lift
from public_files import GYMNASIUM, MENAGERIE
from scenes import DT, VELOCITY_TASK, close

from embodichain.lab.gym import Action, ActionCfg, EndEffectorDeltaActionCfg, EventCfg, TaskCfg, TaskEnv, terms
from embodichain.lab.gym.task_files import from_resolved, load_task, to_resolved
from embodichain.utils import configclass

pytestmark = pytest.mark.filterwarnings("ignore:.*sets options")

LIFT = "EmbodiChain/ArmLift-v0"
ARMS = {
    "panda": ("franka_emika_panda/panda.xml", "hand", "actuator[1-7]"),
    "aloha": ("aloha/aloha.xml", "left/gripper", "left/(waist|shoulder|elbow|forearm_roll|wrist_.*)"),
}


def lift_task(**changes):
    envs = TaskEnv(load_task(LIFT, {"observed_sensors": [], "max_episode_steps": None}, changes))
    envs.reset(seed=0)
    return envs


def moves(envs, link, delta, count):
    """Where the hand is after each of some steps, from where it was before them. A gripper stays shut."""
    action, start = -torch.ones_like(envs.action), envs.robot.get_link_pose(link)[0, :3]
    action[0, :6] = torch.tensor([*delta, 0, 0, 0]) / 0.02
    return torch.stack([(envs.step(action), envs.robot.get_link_pose(link)[0, :3])[1] for _ in range(count)]) - start


@pytest.mark.parametrize("arm", ["loaded", *ARMS])
def test_p4_a_hand_holds_still_and_then_goes_as_far_as_it_is_told(arm):
    if arm == "loaded":
        envs, link = lift_task(rigid_object={"cube": {"mass": 0.3}}), "grasp"
        for _ in range(80):
            envs.step(arm_lift.scripted_action(envs))
    else:
        file, link, controls = ARMS[arm]
        action = EndEffectorDeltaActionCfg(link=link, controls=controls)
        envs = TaskEnv(
            TaskCfg(sim={"physics_dt": 0.002}, substeps=20, robot={"fpath": MENAGERIE / file}, actions={"a": action})
        )
        envs.reset()
    assert moves(envs, link, (0, 0, 0), 125).norm(dim=1).max() < 0.005
    close(moves(envs, link, (0, 0.01, 0), 20)[-1] + moves(envs, link, (0, 0, 0), 30)[-1], [0, 0.2, 0], 0.005)
    assert arm != "loaded" or arm_lift.rise(envs) > 0.15


def test_p4_a_blocked_hand_builds_up_no_large_error_or_force():
    envs = lift_task(rigid_object={"cube": {"init_pos": (0.7, 0.3, 0.42)}})
    efforts = []
    for _ in range(2):  # Each 1 m down, into the table.
        moves(envs, "grasp", (0, 0, -0.02), 50)
        efforts.append(envs.robot.get_qf()[0, :6].norm())
    assert efforts[1] < 1.1 * efforts[0]
    # Of 10 cm up, what is lost to unwinding is at most the error that is allowed.
    assert moves(envs, "grasp", (0, 0, 0.01), 10)[-1, 2] + moves(envs, "grasp", (0, 0, 0), 20)[-1, 2] > 0.075


def test_a_target_follows_resets_and_snapshots():
    envs = lift_task(events={"start": EventCfg(terms.RandomizeJoints, params={"offset": 0.2})})
    moves(envs, "grasp", (0.01, 0, 0.01), 5)
    state, expected = envs.get_state(), moves(envs, "grasp", (0, 0.01, 0), 5)
    envs.reset(seed=1)
    assert moves(envs, "grasp", (0, 0, 0), 10).norm(dim=1).max() < 0.002
    envs.set_state(state)
    assert torch.equal(moves(envs, "grasp", (0, 0.01, 0), 5), expected)


def test_a_version_1_config_keeps_moving_from_the_measured_pose():
    stored = to_resolved(load_task(LIFT, {"observed_sensors": []})) | {"format_version": 1}
    for key in ("relative_to", "max_position_error", "max_rotation_error", "asset"):
        del stored["actions"]["arm"][key]
    envs = TaskEnv(from_resolved(stored))
    envs.reset(seed=0)
    moves(envs, "grasp", (0.02, 0, 0), 2)
    qpos = envs.robot.get_qpos()[:, :6]
    moves(envs, "grasp", (0, 0, 0), 1)
    close(envs.robot.get_control()[:, :6], qpos)


class Ramp(Action):
    """Each action adds to a force, which an actuator model puts on the cart."""

    def __init__(self, env):
        super().__init__(1)
        self.robot, self.force = env.robot, torch.zeros(env.num_envs, 1)

    def apply(self, action):
        self.force += action

    def before_substep(self, substep):
        self.robot.set_control(self.force)

    def reset(self, env_ids):
        self.force[env_ids] = 0


def in_a_closure(env):
    kept = {}
    return Action(1, lambda action: kept.update(force=action.clone()), lambda _: env.robot.set_control(kept["force"]))


def wrench(env):
    return Action(1, lambda action: env.robot.set_external_wrench(action * torch.tensor([1.0, 0, 0])))


KINDS = {
    "ramp": Ramp,
    "closure": in_a_closure,
    "wrench": wrench,
    "reads env.action": lambda env: Action(1, lambda _: None, lambda _: env.robot.set_control(env.action)),
    "adds to its control": lambda env: Action(1, lambda x: env.robot.set_control(env.robot.get_control() + x)),
}


@configclass
class OfAKindCfg(ActionCfg):
    kind: str = "ramp"

    def build(self, env):
        return KINDS[self.kind](env)


@pytest.mark.parametrize("kind", ["built-in", *KINDS])
def test_every_kind_of_action_arrives_late_by_its_envs_delay(cart, kind):
    action = {"scale": 1} if kind == "built-in" else OfAKindCfg(kind=kind)
    delay = EventCfg(terms.RandomizeActionDelay, params={"seconds": (0, 0.05)})
    envs = cart(sim={"num_envs": 24}, actions={"force": action}, events={"delay": delay})
    actions = torch.tensor([1, -0.5, 0.25, 1, 0.5])
    forces = actions.cumsum(0) if kind in ("ramp", "adds to its control") else actions
    for _ in range(2):
        envs.reset()
        for value in actions:
            envs.step(value.expand(24, 1))
        delays = envs.action_manager.delay.substeps.tolist()
        assert len(set(delays)) > 6 and (envs.action == 0.5).all()
        close(envs.robot.get_qvel()[:, 0], [1 + DT * forces.repeat_interleave(4)[: 20 - x].sum() for x in delays])


def test_a_delay_can_grow_while_the_env_runs(cart):
    envs = cart(events={"delay": EventCfg(terms.RandomizeActionDelay, params={"seconds": (0, 0)})})
    envs.cfg.events["delay"].params["seconds"] = (0.065, 0.065)
    envs.reset()
    step(envs, 5, ZERO + 1)
    close(envs.robot.get_qvel(), 1 + 10 * (0.1 - 0.065))


def test_a_snapshot_keeps_an_actions_state(cart):
    envs = cart(actions={"force": OfAKindCfg()})
    step(envs, 2, ZERO + 1)
    state = envs.get_state()
    envs.reset(), envs.set_state(state), envs.step(ZERO)
    close(envs.robot.get_qvel(), 1 + 0.02 * (1 + 2 + 2))


SPOT = {
    "robot": {"fpath": MENAGERIE / "boston_dynamics_spot/scene.xml"},
    "histories": {"feet": {"links": ".._lleg"}, "body": {"links": "body"}},
    "events": {"push": None},
}


def test_f14_spot_keeps_its_own_gains_under_the_velocity_task_and_stands():
    envs = gym.make_vec(VELOCITY_TASK, num_envs=2, config=SPOT)
    close(envs.robot.default_gains().T, [500, 40])
    envs.reset(seed=0)
    assert not any(envs.step(torch.zeros(2, 12))[2].any() for _ in range(100))
    assert (envs.robot.get_local_pose()[:, 2] > 0.4).all()


@pytest.mark.parametrize(
    ("drives", "gains"),
    [
        ({"stiffness": 30, "damping": 0.7}, [30, 0.7]),
        ({"stiffness": 100}, [100, 0.7]),
        ({"armature": 0.1}, [500, 40]),
    ],
)
def test_f14_gains_that_a_config_gives_hold_for_a_file_that_is_named_later(drives, gains):
    cfg = load_task(VELOCITY_TASK, {"robot": {"joint_drive_props": drives}}, SPOT)
    close(TaskEnv(from_resolved(to_resolved(cfg))).robot.default_gains().T, gains)


def test_f14_a_file_of_torque_motors_still_gets_the_tasks_drives():
    envs = TaskEnv(load_task("embodichain:ant.yaml", {"robot": {"fpath": GYMNASIUM / "ant.xml"}}))
    close(envs.robot.default_gains().T, [30, 0.7])
