import dataclasses
import json

import numpy as np
import pytest
import yaml
from embodichain.envs.quadruped_velocity import quadruped_velocity
from hypothesis import given, settings
from hypothesis import strategies as st

from embodichain.lab.gym import TaskCfg
from embodichain.lab.sim import SimulationManagerCfg
from embodichain.lab.sim.cfg import RigidObjectCfg
from embodichain.lab.sim.sensors import ArticulationContactFilterCfg, ContactSensorCfg, SensorCfg
from embodichain.lab.sim.shapes import SphereCfg
from embodichain.utils import MISSING, configclass
from embodichain.utils.config_files import overlay, read_assignments, read_config
from embodichain.utils.yaml_text import read_yaml, write_yaml


@pytest.mark.parametrize("dt", [0, -0.1, float("nan"), float("inf"), "soon"])
def test_values_are_checked_on_creation_and_on_assignment(dt):
    with pytest.raises(ValueError, match="physics_dt"):
        SimulationManagerCfg(physics_dt=dt)
    cfg = SimulationManagerCfg()
    with pytest.raises(ValueError, match="physics_dt"):
        cfg.physics_dt = dt
    assert cfg.physics_dt is None


def test_an_unknown_key_names_the_nearest():
    for mistake in (lambda: SimulationManagerCfg(num_env=2), lambda: setattr(SimulationManagerCfg(), "num_env", 2)):
        with pytest.raises(ValueError, match=r"'num_env'.* are 'num_envs'"):
            mistake()


def test_validate_lists_what_is_missing():
    cfg = ContactSensorCfg(articulation_cfg_list=[ArticulationContactFilterCfg()])
    assert cfg.validate("touch") == ["touch.articulation_cfg_list.0.articulation_uid"]
    with pytest.raises(TypeError, match="articulation_uid"):
        cfg.validate()
    cfg.articulation_cfg_list[0].articulation_uid = "dog"
    assert cfg.validate() == []


def test_copies_and_defaults_share_nothing():
    first = ArticulationContactFilterCfg("dog")
    second = first.copy(articulation_uid="cat")
    first.link_name_list.append("paw")
    assert second.to_dict() == {"articulation_uid": "cat", "link_name_list": []}
    assert ArticulationContactFilterCfg().link_name_list == []


def test_any_class_can_be_a_frozen_config():
    @configclass(frozen=True)
    class Point:
        x: int
        y: int = MISSING

    point = Point(1, 2).replace(x="3")
    assert (point.x, point.y) == (3, 2) and Point.from_dict(point.to_dict()) == point
    with pytest.raises(dataclasses.FrozenInstanceError):
        point.x = 4


def test_offsets_default_to_the_identity_and_refuse_a_zero_quaternion():
    assert SensorCfg.OffsetCfg().to_dict() == {"pos": [0, 0, 0], "quat": [0, 0, 0, 1], "parent": None}
    with pytest.raises(ValueError, match="zero quaternion"):
        SensorCfg.OffsetCfg(quat=(0, 0, 0, 0))


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (np.diag([2, 1, 1, 1]), "must be a rotation"),
        (np.diag([-1, 1, 1, 1]), "must be a rotation"),
        (np.eye(4) + np.eye(4, k=-3), "transposed"),
    ],
)
def test_a_configured_pose_must_be_rigid(matrix, message):
    with pytest.raises(ValueError, match=f"init_local_pose.*{message}"):
        RigidObjectCfg(init_local_pose=matrix)


def test_a_whole_task_survives_yaml():
    task = quadruped_velocity()
    task.rigid_object = [RigidObjectCfg(shape=SphereCfg(0.1), init_pos=np.ones(3))]
    assert TaskCfg.from_dict(yaml.safe_load(yaml.safe_dump(task.to_dict()))) == task


def test_dicts_merge_lists_replace_sensors_merge_by_uid_and_null_removes():
    defaults = quadruped_velocity()
    changes = {
        "rewards": {"tilt": None, "feet_air_time": {"params": {"target": 0.3}}, "new": {"func": "math:sqrt"}},
        "histories": {"body": {"links": ["trunk"]}},
        "sensor": [{"uid": "touch", "max_contacts_per_env": 8}, {"uid": "more", "sensor_type": "ContactSensor"}],
    }
    task = overlay(defaults, changes)
    assert defaults == quadruped_velocity()
    assert list(task.rewards) == [name for name in defaults.rewards if name != "tilt"] + ["new"]
    assert task.rewards["feet_air_time"].params == defaults.rewards["feet_air_time"].params | {"target": 0.3}
    assert task.histories["body"].links == ["trunk"] and task.rewards["new"].func(4) == 2
    touch, film = defaults.sensor
    assert task.sensor == [touch.replace(max_contacts_per_env=8), film, ContactSensorCfg(uid="more")]
    assert [sensor.uid for sensor in overlay(task, {"sensor": {"touch": None}}).sensor] == ["film", "more"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("suffix", ["yaml", "json"])
def test_files_read_alike_however_they_were_saved(tmp_path, encoding, suffix):
    data = {"robot": {"fpath": "mon robot é.xml"}, "rewards": {"feet_air_time": {"params": {"target": "NUMBER"}}}}
    text = (
        yaml.dump(data, allow_unicode=True) if suffix == "yaml" else json.dumps(data, indent="\t", ensure_ascii=False)
    )
    path = tmp_path / f"task.{suffix}"
    path.write_text(text.replace('"NUMBER"', "NUMBER").replace("NUMBER", "5e-3"), encoding, newline="\r\n")
    task = overlay(quadruped_velocity(), path)
    assert task.robot.fpath == str(tmp_path / "mon robot é.xml")
    assert task.rewards["feet_air_time"].params["target"] == 0.005


def test_yaml_pasted_from_a_web_page_reads_like_typed_yaml(tmp_path):
    text = "substeps: 2  # Few.\nsim:\n  physics_dt: 0.004 \n  gravity: [0, 0, -1]\nobserved_sensors:\n  - touch\n"
    (tmp_path / "task.yaml").write_text(text.replace(" ", "\xa0") + "name: a\xa0b", "utf-8")
    assert read_config(tmp_path / "task.yaml") == yaml.safe_load(text) | {"name": "a\xa0b"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rewards: {tilt: {wieght: 1}}", r"rewards.tilt: unknown RewardCfg key 'wieght'.* are 'weight'"),
        ("rewards: {tlit: null}", r"rewards: cannot remove.*'tlit'.* are 'tilt'"),
        ("rewards: {tlit: {weight: 1}}", r"rewards: .*'tlit'.* are 'tilt'"),
        ("sensor: [{uid: flim, width: 32}]", r"sensor: .*sensor_type.*'flim'.* are 'film'"),
        ("rewards: {new: {func: 'no.where:f'}}", r"rewards.new.func: .*cannot be imported"),
        ("robot: {joint_drive_props: {stiffness: {knee: -1}}}", r"stiffness.knee: .*greater than or equal to 0"),
        ("commands: {velocity: {forward: [1, -1]}}", r"commands.velocity.forward: .*\(low, high\)"),
        ("substeps: 2\nsubsteps: 3", "line 2 repeats the key 'substeps'"),
        ("substeps: [", "line 1"),
        ("sim:\n\tground: false", "line 2; indent with spaces"),
        ("- 1", "top level"),
    ],
)
def test_a_mistake_in_a_file_gives_the_file_the_path_and_the_cause(tmp_path, text, message):
    (tmp_path / "task.yaml").write_text(text)
    with pytest.raises(ValueError, match=rf"(?s)task\.yaml: .*{message}"):
        overlay(quadruped_velocity(), tmp_path / "task.yaml")


def laid_over(tmp_path, text):
    (tmp_path / "task.yaml").write_text(text)
    return overlay(quadruped_velocity(), tmp_path / "task.yaml")


@pytest.mark.parametrize(
    "text",
    [
        "rewards:\n  tilt:\n    # weight: -3\n",
        "rewards:\n  # tilt: null\nmax_episode_steps:  # 5\n",
        "rewards:\n  feet_air_time:\n    params:\n      target:\n",
        "sensor:\n  touch:\n    # max_contacts_per_env: 8\nrobot:\n",
        "sensor:\n  - # uid: touch\n",
        "# Nothing yet.\n---\n",
    ],
)
def test_o2_a_key_whose_lines_are_commented_out_keeps_its_defaults(tmp_path, text):
    assert laid_over(tmp_path, text) == quadruped_velocity()


@pytest.mark.parametrize("null", ["null", "~", "Null"])
def test_o2_a_written_null_removes_a_term(tmp_path, null):
    rewards = laid_over(tmp_path, f"rewards:\n  tilt: {null}\n  action_rate:\n").rewards
    assert list(rewards) == [name for name in quadruped_velocity().rewards if name != "tilt"]


@pytest.mark.parametrize(
    "assignment",
    [
        "rewards.tilt.weight=off",
        "rewards.tilt.weight=false",
        "substeps=yes",
        "substeps=true",
        "max_episode_steps=1:30",
        "max_episode_steps=2027-01-04",
        "max_episode_steps=1e30",
        "sim.gravity=[0, true, 0]",
        "robot.joint_drive_props.stiffness={.*: true}",
    ],
)
def test_o3_a_word_is_no_number_in_a_file_or_on_the_command_line(tmp_path, assignment):
    key, _, value = assignment.partition("=")
    with pytest.raises(ValueError, match=key):
        overlay(quadruped_velocity(), read_assignments([assignment]))
    with pytest.raises(ValueError, match=key):
        laid_over(tmp_path, ": {".join(key.split(".")) + f": {value}" + "}" * key.count("."))


def test_o3_numbers_are_decimal_and_words_are_text_until_a_field_wants_a_switch(tmp_path):
    task = laid_over(
        tmp_path,
        "max_episode_steps: 0100\nsubsteps: 08\ntrain: {max_steps: 2_000_000}"
        "\nsim: {ground: off, gravity: [-.5, 1e1, 010.]}"
        "\nlight: [{uid: no}, {uid: 2027-01-04}, {uid: 12:30}]\nrobot: {init_qpos: {01: 1, on: 2}}"
        "\nrewards: {mine: {func: 'math:sqrt', params: {switch: off, word: 'off'}}}",
    )
    assert (task.max_episode_steps, task.substeps, task.train.max_steps) == (100, 8, 2_000_000)
    assert task.sim.ground is False and task.sim.gravity == (-0.5, 10, 10)
    assert [light.uid for light in task.light] == ["no", "2027-01-04", "12:30"]
    assert {"01": 1, "on": 2}.items() <= task.robot.init_qpos.items()
    assert task.rewards["mine"].params == {"switch": False, "word": "off"}
    assert read_assignments(["a.params.switch=off", "a.uid=off"]) == {"a": {"params": {"switch": False}, "uid": "off"}}


def aliases(level):
    return "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {level.replace('*', f'*a{n}')}\n" for n in range(9))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (aliases("[*, *, *, *, *, *, *, *, *]"), "aliases stand for more than 100,000 values"),
        (aliases("{<<: [*, *, *, *, *, *, *, *, *]}"), "aliases stand for more than 100,000 values"),
        ("substeps: 2\nrewards: &all {tilt: *all}", "line 2 has an alias to itself"),
        ("a: " + "[" * 60 + "]" * 60, "nested more than 50 deep"),
        ("a: " + "[" * 3000 + "]" * 3000, "nested more than 50 deep"),
        ("rewards:\n  tilt:\n  tilt: null", "line 3 repeats the key 'tilt'"),
        ("robot: {init_qpos: {[ab]: 1}}", "line 1 .* put it in quotes"),
    ],
    ids=range(7),
)
def test_o3_endless_or_ambiguous_yaml_is_refused(tmp_path, text, message):
    with pytest.raises(ValueError, match=rf"task\.yaml: .*{message}"):
        laid_over(tmp_path, text)


def test_anchors_and_merges_share_settings(tmp_path):
    task = laid_over(tmp_path, "light:\n- &lamp {uid: a, intensity: 2}\n- {<<: *lamp, uid: b}")
    assert [(light.uid, light.intensity) for light in task.light] == [("a", 2), ("b", 2)]


@pytest.mark.parametrize("words", [["rewards.tilt=#1"], ["rewards.tilt= "], ["a.b=1", "a=2"], ["a=2", "a.b=1"]])
def test_an_assignment_that_would_be_lost_is_refused(words):
    with pytest.raises(ValueError, match=r"no value|also given"):
        read_assignments(words)


SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text("01589_.:-+eoxnf# ")


@settings(max_examples=300)
@given(st.lists(SCALARS | st.sampled_from(["off", "", "1e3", "09", "0o7", "-.5", "null", "<<", "="])))
def test_stored_yaml_reads_back_as_it_was(values):
    data = {"values": values, "params": {"values": values[:]}, "keys": {str(value): 1 for value in values}}
    assert repr(read_yaml(write_yaml(data))) == repr(data)
