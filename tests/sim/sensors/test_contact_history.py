"""ContactHistory on its own, fed with plain tensors."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scenes import DT, close

from embodichain.lab.sim.sensors.contact.history import ContactHistory


def sample(touching):
    return {
        "user_ids": torch.tensor([[[1, 7]]]),
        "normal": torch.tensor([[[0.0, 0.0, 1.0]]]),
        "friction": torch.zeros(1, 1, 3),
        "impulse": torch.ones(1, 1),
        "is_valid": torch.tensor([[touching]]),
    }


def feed(history, *runs):
    history.begin_control_step()
    for count, touching in runs:
        for _ in range(count):
            history.update(sample(touching), DT)


def test_a_flight_is_timed_alike_after_an_hour():
    history = ContactHistory(torch.tensor([[7]]))
    for _ in range(2):
        feed(history, (40, False), (1, True))
        close(history.last_air_time, 0.205, 1e-7)
        assert history.first_contact
        history.update(sample(True), 3600.0)
        feed(history, (200, True))
        close(history.current_contact_time, 3601.005, 1e-3)
        assert not history.first_contact


def test_a_bounce_does_not_hide_the_long_flight_before_it():
    history = ContactHistory(torch.tensor([[7]]))
    feed(history, (60, False), (3, True), (1, False), (3, True))
    close(history.last_air_time, 0.010)
    close(history.landed_air_time, 0.305)


def test_starting_on_the_ground_is_no_flight():
    history = ContactHistory(torch.tensor([[7]]))
    feed(history, (2, True))
    assert history.first_contact and history.landed_air_time == 0


class PlainBody:
    def __init__(self):
        self.contact, self.force = False, np.zeros(3)
        self.current_air_time = self.last_air_time = self.current_contact_time = self.last_contact_time = 0.0
        self.begin()

    def begin(self):
        self.found, self.first_contact, self.landed_air_time, self.peak_force = False, False, 0.0, np.zeros(3)

    def sample(self, forces, threshold, dt):
        touching = any(threshold == 0 or np.linalg.norm(force) > threshold for force in forces)
        if touching and not self.contact:
            self.first_contact, self.last_air_time = True, self.current_air_time + dt
            self.landed_air_time = max(self.landed_air_time, self.last_air_time * (self.current_air_time > 0))
        if self.contact and not touching:
            self.last_contact_time = self.current_contact_time + dt
        self.current_air_time = 0 if touching else self.current_air_time + dt
        self.current_contact_time = self.current_contact_time + dt if touching else 0
        self.contact, self.found, self.force = touching, self.found or touching, sum(forces, np.zeros(3))
        self.peak_force = max(self.peak_force, self.force, key=np.linalg.norm)


@given(
    seed=st.integers(0, 2**32),
    slots=st.integers(0, 6),
    threshold=st.sampled_from([0.0, 60.0]),
    counterparts=st.none() | st.sets(st.integers(0, 4), min_size=1).map(sorted),
    unknown=st.booleans(),
    calls=st.lists(st.sampled_from(["update"] * 5 + ["begin", "reset"]), min_size=5, max_size=30),
)
def test_any_sequence_of_calls_matches_plain_python(seed, slots, threshold, counterparts, unknown, calls):
    rng, tracked = np.random.default_rng(seed), [[0, 1], [3, 1]]
    history = ContactHistory(
        torch.tensor(tracked),
        counterpart_ids=counterparts and torch.tensor(counterparts),
        include_unknown_counterpart=unknown,
        force_threshold=threshold,
    )
    plain, counts = [[PlainBody(), PlainBody()] for _ in tracked], [0, 0]
    for call in calls:
        if call == "begin":
            history.begin_control_step()
            counts = [0, 0]
            [body.begin() for bodies in plain for body in bodies]
        elif call == "reset":
            history.reset([env := int(rng.integers(2))])
            plain[env], counts[env] = [PlainBody(), PlainBody()], 0
        else:
            dt, valid = rng.uniform(0.005, 0.02), rng.random((2, slots)) < 0.6
            ids = rng.permuted(np.tile(np.arange(-1, 5), (2, slots, 1)), axis=2)[..., :2]
            normal, friction = rng.normal(size=(2, 2, slots, 3)) * 0.3
            impulse = np.where(valid, rng.random((2, slots)), np.nan)
            data = {"user_ids": ids, "normal": normal, "friction": friction, "impulse": impulse, "is_valid": valid}
            history.update({key: torch.tensor(value) for key, value in data.items()}, dt)
            for env, bodies in enumerate(plain):
                for own, body in zip(tracked[env], bodies, strict=True):
                    forces = [
                        sign * (normal[env, row] * impulse[env, row] + friction[env, row]) / dt
                        for row in np.flatnonzero(valid[env])
                        for (me, other), sign in ((ids[env, row], -1), (ids[env, row, ::-1], 1))
                        if me == own and (counterparts is None or other in counterparts or (unknown and other == -1))
                    ]
                    body.sample(forces, threshold, dt)
                counts[env] += any(body.contact for body in bodies)
        assert history.contact_count.tolist() == counts
        for name in vars(plain[0][0]):
            expected = [[getattr(body, name) for body in bodies] for bodies in plain]
            close(getattr(history, name), expected, 1e-3 if "force" in name else 1e-6)


@pytest.mark.parametrize(
    ("data", "dt", "message"),
    [
        (sample(True), 0.0, "dt must be positive"),
        (sample(True), float("nan"), "dt must be positive"),
        (sample(True) | {"normal": torch.zeros(1, 2, 3)}, DT, r"'normal' must have shape \(1, 1, 3\)"),
        ({"is_valid": torch.ones(1, 1)}, DT, "needs the keys"),
    ],
)
def test_a_bad_sample_is_refused_and_changes_nothing(data, dt, message):
    history = ContactHistory(torch.tensor([[7]]))
    feed(history, (3, False))
    with pytest.raises(ValueError, match=message):
        history.update(data, dt)
    close(history.current_air_time, 3 * DT)


@pytest.mark.parametrize(
    "arguments",
    [
        {"actor_ids": torch.tensor([1, 2])},
        {"actor_ids": torch.ones(1, 1)},
        {"counterpart_ids": torch.ones(3, 1, dtype=torch.int32)},
        {"force_threshold": -1},
    ],
)
def test_bad_arguments_are_named(arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        ContactHistory(**{"actor_ids": torch.tensor([[7]])} | arguments)
