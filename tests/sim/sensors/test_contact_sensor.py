import pytest
import torch
from scenes import DT, G, add_ball, add_box, add_dog, add_touch, close, run, track

from embodichain.lab.sim.cfg import ArticulationCfg
from embodichain.lab.sim.sensors import (
    ArticulationContactFilterCfg,
    ContactActorInfo,
    ContactSensor,
    ContactSensorCfg,
)

FIELDS = ["contact", "force", "found", "first_contact", "peak_force", "contact_count", "slip_speed"]
FIELDS += ["current_air_time", "last_air_time", "landed_air_time", "current_contact_time", "last_contact_time"]


def readings(history):
    return [getattr(history, name) for name in FIELDS]


def same(first, second):
    return all(torch.equal(a, b) for a, b in zip(first, second, strict=True))


def test_data_has_the_documented_layout_with_valid_rows_first_and_zeros_after(make_sim):
    sim = make_sim(3)
    box = add_box(sim)
    touch = add_touch(sim, "box", max_contacts_per_env=6)
    run(sim, 5)
    assert touch.total_current_contacts == 12 and touch.max_total_contacts == 18
    box.set_local_pose([0, 0, 1, 0, 0, 0, 1], [1])
    assert touch.total_current_contacts == 12  # A set call leaves the rows.
    sim.update(1)
    data = sim.get_observations()["touch"]
    assert data.batch_size == (3,) and set(data.keys()) == set(touch.cfg.get_data_types())
    assert [data[key].shape[1:] for key in ("position", "impulse", "user_ids")] == [(6, 3), (6,), (6, 2)]
    assert data["user_ids"].dtype == torch.int32
    assert data["is_valid"].tolist() == [[True] * 4 + [False] * 2, [False] * 6, [True] * 4 + [False] * 2]
    assert not any(value[~data["is_valid"]].any() for value in data.values())


@pytest.mark.backends("warp", "mjx")
@pytest.mark.parametrize("through", ["manager", "sensor"])
def test_a_reset_clears_one_env_and_leaves_the_other(make_sim, through):
    sim = make_sim(2)
    add_box(sim)
    touch = add_touch(sim, "box")
    history = track(touch, "box")
    run(sim, 20)
    data, before = touch.get_data(), readings(history)
    (sim if through == "manager" else touch).reset([0])
    assert not touch.get_data()["is_valid"][0].any() and not any(field[0].any() for field in readings(history))
    assert (touch.get_data()[1] == data[1]).all() and same([x[1] for x in before], [x[1] for x in readings(history)])
    assert data["is_valid"][0].any() and before[0][0].all()
    sim.update(4)
    assert touch.get_data()["is_valid"][0].any()


@pytest.mark.backends("warp", "mjx")
def test_rows_past_the_limit_are_counted_and_still_reach_histories(make_sim):
    sim = make_sim()
    uids = [add_ball(sim, f"ball_{i}", mass=i + 1, init_pos=(i, 0, 0.05)).uid for i in range(10)]
    touch = add_touch(sim, *uids, max_contacts_per_env=4)
    run(sim, 50)
    touch.update()
    assert touch.dropped_contacts == 6
    history = touch.create_history("all", torch.cat([touch.get_actor_ids(uid) for uid in uids], 1))
    sim.update(4)  # Warnings are errors here: nobody has read the rows, so there is none.
    assert touch.dropped_contacts == 24
    close(history.force[0, :, 2].cpu() / torch.arange(1, 11), G, 1e-3 * G)
    with pytest.warns(UserWarning, match="6 contacts.*max_contacts_per_env"):
        assert touch.get_data()["is_valid"].sum() == 4
    sim.update(4)
    touch.get_data()
    assert touch.dropped_contacts == 24


def test_a_solver_out_of_memory_is_reported(make_sim):
    sim = make_sim(solver_memory_mb=0.05)
    boxes = [add_box(sim, f"box_{i}", init_pos=(i, 0, 0.099)).uid for i in range(20)]
    touch = add_touch(sim, *boxes, max_contacts_per_env=100)
    with pytest.warns(UserWarning, match="solver_memory_mb"):
        sim.update(1)
    assert touch.dropped_contacts > 0


@pytest.mark.backends("warp", "mjx")
def test_reading_or_updating_between_steps_changes_nothing(make_sim):
    sim = make_sim()
    add_ball(sim, init_pos=(0, 0, 0.06))
    touch = add_touch(sim, "ball")
    history = track(touch, "ball")
    while not history.first_contact:
        sim.update(4)
    before = readings(history)
    for value in readings(history):
        value.zero_()
    touch.update()
    touch.get_data().zero_()
    sim.get_observations()
    assert same(before, readings(history)) and touch.get_data()["is_valid"].any()


@pytest.mark.parametrize("substeps", [4, 19])
def test_substeps_taken_together_or_one_by_one_give_the_same_history(make_sim, substeps):
    results = []
    for hook in (None, lambda substep: None):
        sim = make_sim(2)
        add_dog(sim, init_pos=(0, 0, 0.45), init_rot=(40, 10, 0))
        history = track(add_touch(sim, robot="dog"), "dog")
        results.append([field for _ in range(30) for field in (sim.update(substeps, hook), *readings(history))[1:]])
    assert same(*results) and any(field.any() for field in results[0])


def test_a_subclass_is_called_after_every_substep(make_sim):
    class Counting(ContactSensor):
        calls = 0

        def update_physics_step(self, dt):
            self.calls += 1
            super().update_physics_step(dt)

    sim = make_sim()
    add_ball(sim, init_pos=(0, 0, 1))
    touch = Counting(ContactSensorCfg(rigid_uid_list=["ball"]), owner=sim)
    assert not touch.requires_substep_update
    history = track(touch, "ball")
    sim.update(4)
    assert touch.calls == 4
    close(history.current_air_time, 4 * DT)


def test_actor_ids_are_unique_described_and_kept_as_the_scene_grows(make_sim):
    sim = make_sim(3)
    box, dog = add_box(sim, init_pos=(2, 0, 0.1)), add_dog(sim)
    links = ["rear_left_foot", "trunk"]
    cfg = ContactSensorCfg(rigid_uid_list=["box"], articulation_cfg_list=[ArticulationContactFilterCfg("dog", links)])
    touch = sim.add_sensor(cfg)
    ids = torch.cat([touch.get_actor_ids("box"), touch.get_actor_ids("dog", links)], 1)
    run(sim, 10)
    before = touch.get_data()
    add_ball(sim, init_pos=(4, 0, 0.05))
    assert (touch.get_data() == before).all() and torch.equal(ids[:, 1:], touch.get_actor_ids("dog", links))
    assert sorted(ids.flatten().tolist()) == touch.item_user_ids.tolist() and len(ids.unique()) == 9
    assert touch.item_user_env_ids_map[ids].tolist() == [[env] * 3 for env in range(3)]
    assert torch.equal(touch.item_user_env_ids_map[touch.item_user_ids], touch.item_env_ids)
    assert touch.get_actor_info(ids[2, 2]) == ContactActorInfo(int(ids[2, 2]), "dog", "trunk", 2, dog.mask_ids["trunk"])
    assert touch.get_actor_info(ids[1, 0]) == ContactActorInfo(int(ids[1, 0]), "box", None, 1, box.mask_id)
    (ground,) = touch.get_actor_ids("default_plane").unique()
    assert touch.get_actor_info(ground).env_id == -1
    assert sim.mask_labels[touch.get_actor_info(ground).mask_id] == "default_plane"
    assert sim.mask_labels[dog.mask_ids["trunk"]] == "dog/trunk"


def test_needing_both_actors_hides_the_ground(make_sim):
    sim = make_sim(2)
    add_box(sim, "lower")
    add_ball(sim, "upper", init_pos=(0, 0, 0.25))
    both, either = (add_touch(sim, "lower", "upper", uid=f"{x}", filter_need_both_actor=x) for x in (True, False))
    run(sim, 20)
    assert (both.total_current_contacts, either.total_current_contacts) == (2, 10)
    upper = both.get_actor_ids("upper")
    assert len(both.filter_by_user_ids(upper)) == 0 and len(either.filter_by_user_ids(upper)) == 2
    assert len(both.filter_by_user_ids(both.item_user_ids, env_ids=[1])) == 1


def test_a_files_own_floor_is_an_unknown_counterpart(make_sim, mjcf):
    sim = make_sim(ground=False)
    path = mjcf('<geom type="plane" size="1 1 1"/><body pos="0 0 .1"><freejoint/><geom size=".1" mass="1"/></body>')
    sim.add_articulation(ArticulationCfg(uid="it", fpath=path))
    add_box(sim, init_pos=(2, 0, 0.1))
    touch = add_touch(sim, robot="it")
    box = touch.get_actor_ids("box")
    named, unknown = (
        track(touch, "it", f"{x}", counterpart_ids=box, include_unknown_counterpart=x) for x in (False, True)
    )
    run(sim, 50)
    assert -1 in touch.get_data()["user_ids"][0, 0] and not named.found
    close(unknown.force, [0, 0, G], 1e-3)


def test_filters_that_can_never_match_are_refused(make_sim):
    sim = make_sim(2)
    add_box(sim), add_ball(sim, init_pos=(1, 0, 0.05)), add_dog(sim, init_pos=(3, 0, 0.32))
    with pytest.raises(ValueError, match="needs two actors"):
        add_touch(sim, "box", filter_need_both_actor=True)
    with pytest.raises(ValueError, match="watches nothing"):
        add_touch(sim)
    with pytest.raises(ValueError, match=r"'bxo'.*'box'"):
        add_touch(sim, "bxo")
    assert not sim.sensors
    both, either = (
        add_touch(sim, "box", "ball", filter_need_both_actor=True),
        add_touch(sim, robot="dog", uid="dog_touch"),
    )
    with pytest.raises(ValueError, match="does not watch default_plane"):
        track(both, "box", counterpart_ids=both.get_actor_ids("default_plane"))
    with pytest.raises(ValueError, match="does not watch box"):
        track(either, "box")
    with pytest.raises(ValueError, match="another env's row"):
        both.create_history("flipped", both.get_actor_ids("box").flip(0))
    with pytest.raises(ValueError, match="no geom there collides"):
        either.create_history("hips", either.get_actor_ids("dog", [".*_hip"]))
    track(both, "box")
    with pytest.raises(ValueError, match="already has a history"):
        track(both, "box")
    assert list(both.histories) == ["box"] and not either.histories


def test_a_contact_sensor_has_no_pose_and_can_leave(make_sim):
    sim = make_sim()
    add_box(sim)
    touch = add_touch(sim, "box")
    assert touch.get_arena_pose() is None and touch.contact_capabilities.friction
    for call in (touch.get_local_pose, lambda: touch.set_local_pose(torch.eye(4))):
        with pytest.raises(RuntimeError, match="has no pose"):
            call()
    touch.destroy()
    assert not sim.get_observations().keys()
    with pytest.raises(RuntimeError, match="destroyed"):
        touch.get_data()
