"""Periods, latencies and noise, mostly on a height scan whose reading tells the time."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scenes import DT, VELOCITY_TASK, add_ball, add_camera, add_touch, close

from embodichain.lab.gym import TermCfg, terms
from embodichain.lab.sim import SimulationManager, SimulationManagerCfg
from embodichain.lab.sim.sensors import HeightScanCfg, ImuCfg, NoiseCfg, OffsetCfg


def add_clock(sim, **options):
    """Its distance is 1 m, plus 1 mm for each substep since `ball.set_velocity(RISE)`."""
    return sim.add_sensor(HeightScanCfg(size=(0, 0), offset=OffsetCfg(parent="ball"), **options))


RISE = [0, 0, 0.001 / DT]


def ages(sensor, **options):
    return ((sensor.get_data(**options)["distance"][:, 0] - 1) * 1000).round().int().tolist()


def rising(sim):
    ball = add_ball(sim, init_pos=(0, 0, 1))
    ball.set_velocity(RISE)
    return ball


@given(
    period=st.sampled_from([0, 0.01, 1 / 30]),
    delay=st.integers(1, 9),
    calls=st.lists(
        st.tuples(st.integers(1, 6), st.sampled_from([None, None, 0, 1]), st.booleans()), min_size=3, max_size=12
    ),
)
def test_a_late_sample_is_the_one_that_the_schedule_says(period, delay, calls):
    with SimulationManager(SimulationManagerCfg(num_envs=2, gravity=(0, 0, 0))) as sim:
        ball, clock, age = rising(sim), add_clock(sim, period=period, latency=delay * DT), [0, 0]
        schedule = [int(np.ceil(k * max(period / DT, 1) - 1e-9)) for k in range(100)]
        for substeps, reset, is_read in calls:
            sim.update(substeps)
            age = [own + substeps for own in age]
            if reset is not None:
                sim.reset([reset])
                ball.set_velocity(RISE, env_ids=[reset])
                age[reset] = 0
            if is_read:
                assert ages(clock) == [max(t for t in schedule if t <= max(own - delay, 0)) for own in age]
                assert ages(clock, clean=True) == age


@pytest.mark.backends("warp", "mjx")
def test_a_period_holds_its_sample_and_a_reset_shows_the_new_state(make_sim):
    sim = make_sim(2, gravity=(0, 0, 0))
    ball, clock, late = rising(sim), add_clock(sim, period=0.04), add_clock(sim, latency=0.03)
    seen = []
    for _ in range(5):
        seen.append((ages(clock)[0], ages(late)[0]))
        sim.update(4)
    assert seen == [(0, 0), (0, 0), (8, 2), (8, 6), (16, 10)]
    sim.reset([1])
    assert ages(late) == [14, 0]
    ball.set_local_pose([0, 0, 2, 0, 0, 0, 1], env_ids=[1])
    assert ages(clock)[1] == ages(late)[1] == 1000


def test_nothing_is_drawn_between_a_cameras_updates(make_sim, monkeypatch):
    sim = make_sim(3)
    add_ball(sim, init_pos=(0, 0, 3))
    camera, drawn = add_camera(sim, period=0.06, extrinsics={"eye": (1, 0, 3), "target": (0, 0, 3)}), []
    draw = sim.renderer.draw
    monkeypatch.setattr(
        sim.renderer, "draw", lambda views, ids, images: (drawn.append(ids.tolist()), draw(views, ids, images))
    )
    for step in range(7):
        camera.get_data()
        sim.update(4)
        if step == 0:
            sim.reset([2])
    assert drawn == [[0, 1, 2], [2], [0, 1], [2], [0, 1]]


def noisy(make_sim, noise, num_envs=2000, seed=0, **options):
    sim = make_sim(num_envs, gravity=(0, 0, 0))
    sim.seed(seed)
    add_ball(sim, init_pos=(0, 0, 1))
    return sim, add_clock(sim, uid="clock", noise={"distance": noise}, **options)


def errors(sensor):
    return sensor.get_data()["distance"][:, 0] - 1


def test_white_noise_is_gaussian_new_each_step_and_the_same_on_each_read(make_sim):
    sim, clock = noisy(make_sim, NoiseCfg(std=0.1))
    first = errors(clock)
    assert torch.equal(first, errors(clock)) and ages(clock, clean=True) == [0] * 2000
    close([first.mean(), first.std(), (first.abs() < 0.1).float().mean() / 10], [0, 0.1, 0.0683], 0.006)
    close(clock.get_data()["position"][:, 0, 2], -first)
    sim.update(1)
    assert abs(np.corrcoef(first, errors(clock))[0, 1]) < 0.08


def test_a_bias_lasts_an_episode_and_drifts_as_a_random_walk(make_sim):
    sim, clock = noisy(make_sim, NoiseCfg(bias=0.1, drift=0.02))
    first = errors(clock)
    for _ in range(10):
        sim.update(5)
        later = errors(clock)
    close([first.std() / 0.1, (later - first).std() / 0.01], 1, 0.06)
    sim.reset(range(1000))
    assert (
        torch.equal(errors(clock)[1000:], later[1000:])
        and abs(np.corrcoef(first[:1000], errors(clock)[:1000])[0, 1]) < 0.1
    )


def test_quantisation_and_dropout(make_sim):
    data = noisy(make_sim, NoiseCfg(std=0.1, quantum=0.25, dropout=0.3))[1].get_data()
    close(data["is_valid"].float().mean(), 0.7, 0.04)
    assert set(data["distance"][data["is_valid"]].tolist()) == {0.75, 1, 1.25}
    assert not (data["distance"][~data["is_valid"]].any() or data["position"][~data["is_valid"]].any())


def test_an_envs_noise_rests_on_its_own_seed_alone(make_sim):
    (calm, first), (busy, second) = (
        noisy(make_sim, NoiseCfg(std=0.1), count, seed) for count, seed in ((1, 6), (3, 5))
    )
    for step in range(6):
        calm.update(2), busy.update(2), busy.reset([0])
        values = errors(second)
        assert step % 2 or (errors(first)[0] == values[1] != values[2])


def test_images_take_noise_but_not_in_misses_or_alpha(make_sim):
    sim = make_sim(2)
    noise = {"depth": {"std": 0.01, "dropout": 0.1}, "color": {"std": 5}}
    camera = add_camera(sim, noise=noise, extrinsics={"eye": (0, 0, 1), "target": (5, 0, 1)})
    noisy, clean = camera.get_data(), camera.get_data(clean=True)
    kept = noisy["depth"] > 0
    assert not (kept & (clean["depth"] == 0)).any() and (noisy["color"][..., 3] == 255).all()
    close(kept.sum() / (clean["depth"] > 0).sum(), 0.9, 0.03)
    close((noisy["depth"] - clean["depth"])[kept].std(), 0.01, 1e-3)
    close((noisy["color"].float() - clean["color"])[kept][:, :3].std(), 5, 0.3)


def test_contact_rows_can_be_late(make_sim):
    sim = make_sim()
    add_ball(sim, init_pos=(0, 0, 0.06))
    prompt, late = add_touch(sim, "ball"), add_touch(sim, "ball", uid="late", latency=0.02)
    impulses = [
        (sim.update(4), prompt.get_data()["impulse"].sum(), late.get_data()["impulse"].sum())[1:] for _ in range(6)
    ]
    assert [x[0] for x in impulses[:-1]] == [x[1] for x in impulses[1:]] and impulses[-1][1] > 0


@pytest.mark.parametrize(("key", "message"), [("dept", "nearest valid ones are 'depth'"), ("mask", "ids or flags")])
def test_noise_on_a_wrong_key_is_refused(make_sim, key, message):
    sim = make_sim()
    with pytest.raises(ValueError, match=message):
        add_camera(sim, noise={key: {"std": 1}})
    assert not sim.sensors


def test_the_critic_reads_the_clean_value_while_the_policy_reads_the_noisy():
    imu = ImuCfg(uid="imu", offset=OffsetCfg(parent="robot"), noise={"ang_vel": NoiseCfg(std=0.5)})
    groups = {
        name: {
            "terms": {
                "gyro": TermCfg(terms.sensor_data, {"sensor": "imu", "key": "ang_vel", "clean": name == "critic"})
            }
        }
        for name in ("policy", "critic")
    }
    envs = gym.make_vec(VELOCITY_TASK, num_envs=64, config={"sensor": [imu], "observations": groups})
    runs = [(envs.reset(seed=3), envs.step(torch.ones(64, 12)))[1][0] for _ in range(2)]
    assert torch.equal(runs[0]["policy"], runs[1]["policy"])
    close(runs[1]["critic"][:, -3:], envs.robot.live.angular_velocity)
    close((runs[1]["policy"] - runs[1]["critic"][:, -48:])[:, -3:].std(), 0.5, 0.08)
