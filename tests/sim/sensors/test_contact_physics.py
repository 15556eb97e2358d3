"""Contact readings against what physics says they must be."""

import math

import mujoco
import pytest
import torch
from scenes import DT, G, add_ball, add_box, add_dog, add_touch, close, run, track
from trot import trot_action

from embodichain.lab.sim.cfg import ArticulationCfg


@pytest.mark.backends("warp", "mjx")
def test_a_touch_in_the_middle_of_an_interval_is_kept_for_that_interval(make_sim):
    sim = make_sim()
    ball = add_ball(sim, init_pos=(0, 0, 1))
    history = track(add_touch(sim, "ball"), "ball")

    def place(substep):
        ball.set_local_pose([0, 0, 0.049 if substep in (1, 2) else 1, 0, 0, 0, 1])
        ball.set_velocity([0, 0, 0])

    sim.update(4, place)
    assert history.found and history.first_contact and not history.contact
    assert history.peak_force[0, 0, 2] > 0 and history.contact_count == 2
    sim.update(4)
    assert not (history.found or history.first_contact or history.peak_force.any() or history.contact_count)


@pytest.mark.backends("warp", "mjx")
def test_a_dropped_ball_lands_once_after_its_free_fall(make_sim):
    sim = make_sim()
    add_ball(sim, init_pos=(0, 0, 0.25))
    history = track(add_touch(sim, "ball"), "ball")
    landings = []
    for _ in range(120):
        sim.update(4)
        if history.first_contact:
            landings.append(history.landed_air_time.item())
    assert landings == pytest.approx([math.sqrt(2 * 0.2 / G) + DT / 2], abs=DT)
    assert history.last_air_time.item() == landings[0]


@pytest.mark.backends("warp", "mjx")
@pytest.mark.parametrize(("add", "order"), [(add_box, ("it", "other")), (add_ball, ("other", "it"))])
def test_a_resting_body_carries_its_weight(make_sim, backend, add, order):
    sim = make_sim(2)
    for uid in order:
        add(sim, "it", mass=2) if uid == "it" else add_box(sim, "other", init_pos=(1, 0, 0.1))
    touch = add_touch(sim, "it")
    history = track(touch, "it")
    run(sim, 50)
    tolerance = 0.01 if backend == "mjx" else 1e-3  # Its float32 solver stops a few millinewtons short.
    close(history.force, [0, 0, 2 * G], tolerance)
    rows = touch.filter_by_user_ids(touch.get_actor_ids("it"), [1])
    is_second = rows["user_ids"][:, 1] == touch.get_actor_ids("it")[1, 0]
    close(rows["normal"][:, 2], torch.where(is_second, 1.0, -1.0))
    close(rows["impulse"].sum() / DT, 2 * G, tolerance)
    close(rows["position"][:, 2], 0, 1e-3)
    assert (rows["distance"] < 0).all()


@pytest.mark.backends("warp", "mjx")
@pytest.mark.parametrize("cone", ["pyramidal", "elliptic"])
def test_friction_holds_a_box_on_a_slope(make_sim, backend, cone):
    tolerance = 0.01 if backend == "mjx" else 5e-3  # MJX's solver leaves more in single precision.
    sim, angle = make_sim(ground=False, cone=cone), math.radians(20)
    add_box(sim, "slope", edge=2, body_type="static", init_pos=(0, 0, 0), init_rot=(0, 20, 0))
    add_box(sim, init_pos=(1.1 * math.sin(angle), 0, 1.1 * math.cos(angle)), init_rot=(0, 20, 0))
    touch = add_touch(sim, "box")
    history = track(touch, "box")
    run(sim, 50)
    data = touch.get_data()
    close(data["impulse"].sum() / DT, G * math.cos(angle), tolerance)
    close(data["friction"].sum(1).norm() / DT, G * math.sin(angle), tolerance)
    close(history.force, [0, 0, G], tolerance)


@pytest.mark.backends("warp", "mjx")
def test_a_stack_tells_its_counterparts_apart(make_sim):
    sim = make_sim(2)
    add_box(sim, "lower", mass=2)
    add_box(sim, "upper", edge=0.1, init_pos=(0, 0, 0.25))
    touch = add_touch(sim, "lower")
    forces = {"default_plane": 3 * G, "upper": -G, None: 2 * G}
    histories = {
        uid: track(touch, "lower", str(uid), counterpart_ids=uid and touch.get_actor_ids(uid)) for uid in forces
    }
    run(sim, 60)
    for uid, force in forces.items():
        close(histories[uid].force, [0, 0, force], 5e-3)


@pytest.mark.backends("warp", "mjx")
@pytest.mark.parametrize("motion", ["trot", "flail"])
def test_the_ground_force_on_a_moving_robot_is_its_weight_and_its_gain_of_momentum(make_sim, backend, motion):
    sim, steps = make_sim(3), 500 if backend == "mujoco" else 60
    dog = add_dog(sim)
    touch = add_touch(sim, robot="dog")
    history = track(touch, "dog", counterpart_ids=touch.get_actor_ids("default_plane"))
    generator, total = torch.Generator().manual_seed(0), torch.zeros(3)
    for step in range(steps):
        action = trot_action(step * 0.02, dog.default_qpos)
        if motion == "flail":
            action = torch.rand(3, 12, generator=generator).to(action) * 4 - 2
        dog.set_control(dog.default_qpos + 0.5 * action)
        for _ in range(4):
            sim.update(1)
            total += history.force[..., 2].sum(1).cpu()
    data, seconds = mujoco.MjData(model := sim.mj_model), 4 * steps * DT
    for env in range(3):
        data.qpos, data.qvel = (sim.world.backend.state(name)[env].cpu() for name in ("qpos", "qvel"))
        mujoco.mj_forward(model, data), mujoco.mj_subtreeVel(model, data)
        expected = model.body_mass.sum() * (G * seconds + data.subtree_linvel[1, 2])
        assert total[env].item() * DT == pytest.approx(expected, rel=0.02)


def slide(sim, box):
    run(sim, 10)
    box.set_velocity([1, 0, 0])
    run(sim, 100)
    return box.get_local_pose()[:, 0]


def stopping_distance(friction):
    return pytest.approx(1 / (2 * friction * G), rel=0.05)


@pytest.mark.backends("warp", "mjx")
@pytest.mark.parametrize(
    ("box_friction", "surface", "surface_friction", "effective"),
    [
        (0.2, "ground", None, 0.2),
        (0.2, "kinematic", None, 0.2),
        (None, "static", 0.2, 0.2),
        (0.9, "ground", 0.2, 0.2),
        (0.2, "static", 0.9, 0.2),
    ],
)
def test_a_box_slides_as_far_as_the_friction_that_was_set_allows(
    make_sim, box_friction, surface, surface_friction, effective
):
    sim = make_sim(ground_friction=surface_friction if surface == "ground" else None)
    if surface != "ground":
        add_box(sim, "table", edge=2, body_type=surface, friction=surface_friction)
    box = add_box(sim, friction=box_friction, init_pos=(0, 0, 0.1 if surface == "ground" else 2.1))
    assert slide(sim, box).item() == stopping_distance(effective)


@pytest.mark.parametrize(
    ("geom", "sections"),
    [
        ('priority="5"', ""),
        ('priority="-1"', ""),
        ('condim="1"', ""),
        ('contype="0" conaffinity="0"', '<contact><pair geom1="floor" geom2="sole" friction="0.3 0.3"/></contact>'),
    ],
)
def test_set_friction_overrules_a_file_in_the_envs_it_is_set_in(make_sim, mjcf, geom, sections):
    body = (
        f'<body pos="0 0 .05"><freejoint/><geom name="sole" type="box" size=".1 .1 .05" friction="0.3" {geom}/></body>'
    )
    sim = make_sim(2)
    box = sim.add_articulation(
        ArticulationCfg(fpath=mjcf('<geom name="floor" type="plane" size="1 1 1" friction="0.3"/>' + body, sections))
    )
    box.set_friction(0.15, env_ids=[1])
    add_ball(sim, init_pos=(0, 2, 0.05))
    assert slide(sim, box).tolist() == [stopping_distance(0.3), stopping_distance(0.15)]


@pytest.mark.backends("warp", "mjx")
def test_slip_is_the_sliding_speed_and_zero_for_rolling(make_sim, backend):
    sim = make_sim()
    box, ball = add_box(sim, friction=0.01), add_ball(sim, init_pos=(0, 1, 0.05))
    touch = add_touch(sim, "box", "ball")
    sliding, rolling = track(touch, "box"), track(touch, "ball")
    run(sim, 20)
    box.set_velocity([0.3, 0.4, 0])
    ball.set_velocity([0.5, 0, 0], [0, 0.5 / 0.05, 0])
    sim.update(1)
    close(sliding.slip_speed, 0.5, 2e-3 if backend == "mjx" else 1e-3)
    assert rolling.contact
    close(rolling.slip_speed, 0, 5e-3)


def test_mass_set_per_env_scales_weight_and_inertia_from_the_nominal(make_sim):
    sim = make_sim(2)
    box = add_box(sim)
    for _ in range(3):
        box.set_mass(2.0, env_ids=[1])
        sim.reset()
    history = track(add_touch(sim, "box"), "box")
    add_ball(sim, init_pos=(1, 0, 0.05))
    run(sim, 50)
    close(history.force[:, 0, 2], [G, 2 * G], 1e-3)
    box.set_local_pose([0, 0, 5, 0, 0, 0, 1])
    box.set_external_wrench(torque=[0, 0, 0.1])
    sim.update(10)
    close(box.get_velocity()[:, 5], 0.1 * 10 * DT / (box.get_mass() * 0.2**2 / 6), 1e-4)


@pytest.mark.parametrize("friction", [0, 1e-3, 0.005])
@pytest.mark.parametrize("source", ["ground", "box", "file"])
def test_a_box_rests_and_glides_on_ice(make_sim, mjcf, friction, source):
    sim = make_sim(ground_friction=friction if source == "ground" else None)
    if source == "file":
        body = f'<body pos="0 0 .15"><freejoint/><geom type="box" size=".1 .1 .1" friction="{friction}"/></body>'
        box = sim.add_articulation(ArticulationCfg(fpath=mjcf(body), init_rot=(3, 0, 0)))
    else:
        box = add_box(sim, friction=friction if source == "box" else None, init_pos=(0, 0, 0.15), init_rot=(3, 0, 0))
    run(sim, 50)
    assert slide(sim, box).item() == pytest.approx(2, rel=0.06)
    close(box.get_local_pose()[0, 2], 0.1, 2e-3)
