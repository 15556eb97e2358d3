"""The other engines beside MuJoCo's own."""

import gymnasium as gym
import pytest
import torch
from embodichain.envs.arm_lift import rise, scripted_action
from scenes import VELOCITY_TASK, G, add_ball, add_box, add_dog, add_touch, close, run, track
from trot import trot_action

from embodichain.lab.sim import SimulationManager, SimulationManagerCfg
from embodichain.lab.sim.cfg import RigidObjectCfg
from embodichain.lab.sim.sensors import BaseSensor, SensorCfg, register_sensor
from embodichain.lab.sim.shapes import CylinderCfg
from embodichain.learn.policy import SHIPPED_RUN, Policy
from embodichain.utils import configclass

other_backends = pytest.mark.backends("warp", "mjx", default=False)
on_warp = pytest.mark.backends("warp", default=False)


@other_backends
def test_a_trot_has_the_same_path_forces_and_air_times(make_sim):
    """Within 1 mm or 1 mrad, 1% of the weight, and one substep, over 1 s; with masses, frictions and gains per env."""
    traces = []
    for sim in (make_sim(2, backend="mujoco", device="cpu"), make_sim(2)):
        dog, touch = add_dog(sim), add_touch(sim, robot="dog")
        feet, trace = touch.create_history("feet", touch.get_actor_ids("dog", [".*_foot"])), []
        dog.set_mass(7.0, "trunk", [1]), dog.set_friction(0.4, env_ids=[1]), dog.set_gains(50, 1, env_ids=[1])
        dog.set_center_of_mass([0.02, 0, 0], "trunk", [1])
        for step in range(50):
            dog.set_control(dog.default_qpos + 0.5 * trot_action(step * 0.02, dog.default_qpos))
            sim.update(4)
            trace.append(
                [dog.get_link_pose(["head", "rear_left_foot"]), feet.force, feet.landed_air_time, feet.slip_speed]
            )
        traces.append([*map(torch.stack, zip(*trace, strict=True)), dog.get_jacobian("rear_left_foot"), dog.get_qf()])
    assert traces[0][2].max() > 0.1 and (traces[0][0][-1, 0] - traces[0][0][-1, 1]).abs().max() > 0.01
    for ours, theirs, tolerance in zip(*traces, (1e-3, 0.01 * 12.6 * G, 0.0051, 0.01, 1e-3, 0.05), strict=True):
        close(theirs, ours, tolerance)


@other_backends
def test_the_policy_trained_on_mujoco_walks(engine):
    config = {"sim": engine, "commands": {"velocity": {"forward": (0.8, 0.8), "standing": 0}}, "events": {"push": None}}
    envs, policy = (
        gym.make_vec(VELOCITY_TASK, num_envs=4, config=config),
        Policy(SHIPPED_RUN.path).actor.to(engine["device"]).requires_grad_(False),
    )
    obs, errors = envs.reset(seed=0)[0], []
    for _ in range(150):
        obs, _, terminated, *_ = envs.step(policy(obs))
        errors.append((envs.robot.live.linear_velocity - envs.commands["velocity"])[:, :2].norm(dim=1))
        assert not terminated.any()
    assert torch.stack(errors[50:]).mean() < 0.2


@pytest.mark.backends("warp", default=False)
def test_the_arm_lifts_its_cube(engine):
    envs = gym.make_vec("EmbodiChain/ArmLift-v0", num_envs=2, config={"sim": engine, "observed_sensors": []})
    envs.reset(seed=0)
    for _ in range(70):
        envs.step(scripted_action(envs))
    assert (rise(envs) > 0.15).all()


@pytest.mark.backends("mjx", default=False)
def test_the_arm_starts_as_on_mujoco(engine):
    """One step, since unoptimised XLA takes ten seconds for each."""
    moves = []
    for sim in ({}, engine):
        envs = gym.make_vec("EmbodiChain/ArmLift-v0", config={"sim": sim, "observed_sensors": []})
        envs.reset(seed=0)
        start = envs.robot.get_qpos()
        envs.step(scripted_action(envs))
        moves.append(envs.robot.get_qpos() - start)
    assert moves[0].abs().max() > 0.005
    close(moves[1], moves[0], 1e-3)


@other_backends
def test_the_cartpole_falls_as_on_mujoco(engine):
    results = []
    for sim in ({}, engine):
        envs = gym.make_vec("EmbodiChain/CartpoleCamera-v0", num_envs=2, config={"sim": sim})
        envs.reset(seed=0)
        results.append([envs.step(torch.full((2, 1), 0.2))[0] for _ in range(8)][-1].cpu())
    close(results[1]["critic"], results[0]["critic"], 1e-3)
    assert (results[0]["sensor", "eye", "color"] != results[1]["sensor", "eye", "color"]).float().mean() < 0.01


@on_warp
@pytest.mark.parametrize("setting", ["max_contacts", "max_constraints"])
def test_an_overflow_is_counted_and_names_its_setting(make_sim, setting):
    sim = make_sim(**{setting: 6})
    uids = [add_ball(sim, f"ball_{x}", init_pos=(x, 0, 0.049)).uid for x in range(10)]
    touch = add_touch(sim, *uids)
    with pytest.warns(UserWarning, match=f"SimulationManagerCfg.{setting}") as caught:
        run(sim, 2)
    assert len(caught) == 1 and touch.dropped_contacts > 0


@configclass
class HeightsCfg(SensorCfg):
    def get_data_types(self):
        return []


@register_sensor("TestHeights", HeightsCfg)
class Heights(BaseSensor):
    requires_substep_update = True

    def on_added(self):
        self.seen = []

    def update_physics_step(self, dt):
        self.seen.append(self.sim.get_rigid_object("ball").get_local_pose()[0, 2].item())

    def update(self, **kwargs): ...
    def get_arena_pose(self, to_matrix=False): ...


@on_warp
def test_the_substep_loop_is_one_graph_that_follows_changes(make_sim):
    sim = make_sim()
    ball, touch = add_ball(sim), add_touch(sim, "ball")
    first = track(touch, "ball")
    run(sim, 40)
    assert sim.world.backend.graphs.captures == 1
    second = track(touch, "ball", "second")
    run(sim, 10)
    assert sim.world.backend.graphs.captures == 2
    close(torch.cat([first.current_contact_time, second.current_contact_time]), [[0.995], [0.2]], 0.006)
    ball.set_mass(3.0)
    add_ball(sim, "other", init_pos=(1, 0, 0.05))
    run(sim, 40)
    close(first.force, [0, 0, 3 * G], 0.01)

    heights = sim.add_sensor(HeightsCfg())
    ball.set_local_pose([0, 0, 1, 0, 0, 0, 1])
    run(sim, 2)
    close(heights.seen, [1 - G * 0.005**2 * n * (n + 1) / 2 for n in range(1, 9)], 1e-4)
    close(first.current_air_time, 0.04)


@other_backends
def test_a_static_body_can_be_moved_in_one_env(make_sim):
    sim = make_sim(2)
    table, ball = add_box(sim, edge=1, body_type="static"), add_ball(sim, init_pos=(0, 0, 1.05))
    table.set_local_pose([0, 0, 0.3, 0, 0, 0, 1], env_ids=[1])
    run(sim, 50)
    close(ball.get_local_pose()[:, 2], [1.05, 0.85], 2e-3)


@pytest.mark.backends("mjx", default=False)
def test_what_mjx_lacks_is_refused_by_name_when_it_is_added(make_sim):
    sim = make_sim()
    add_box(sim)
    with pytest.raises(ValueError, match=r"mjx.*CYLINDER.*BOX"):
        sim.add_rigid_object(RigidObjectCfg(shape=CylinderCfg(0.1, 0.1), init_pos=(1, 0, 1)))
    assert list(sim.assets) == ["box"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "cuda:99"}, "not available"),
        ({"device": "cuda", "backend": "mujoco"}, "runs on the CPU"),
        ({"device": "mps"}, "not supported"),
    ],
)
def test_an_absent_device_is_an_error_not_a_fallback(options, message):
    with pytest.raises(ValueError, match=message):
        SimulationManager(SimulationManagerCfg(**options))
