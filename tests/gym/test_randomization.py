import numpy as np
import pytest
import torch
from scenes import DT, G, close

from embodichain.lab.gym import (
    EventCfg,
    HistoryCfg,
    JointPositionActionCfg,
    JointTorqueActionCfg,
    TaskCfg,
    TaskEnv,
    terms,
)
from embodichain.lab.sim.cfg import RigidObjectCfg, RobotCfg
from embodichain.lab.sim.sensors import CameraCfg, ContactSensorCfg, StereoCameraCfg
from embodichain.lab.sim.shapes import CubeCfg

BOX = RigidObjectCfg(uid="box", shape=CubeCfg((0.4, 0.4, 0.1)), init_pos=(0, 0, 0.05), rgba=(1, 1, 1, 1))
SLIDER = '<body pos="0 0 1"><joint name="x" type="slide" axis="1 0 0"/><geom size="0.1" mass="1"/></body>'
EYE = {"uid": "eye", "width": 32, "height": 32, "extrinsics": {"eye": (0, 0, 1), "target": (0, 0, 0)}}
NOTHING = torch.zeros(8, 0)


@pytest.fixture
def task(engine):
    """Eight envs, after ten resets with one event."""

    def make(term, params, every=None, **scene):
        scene = scene or {
            "rigid_object": [BOX],
            "sensor": [ContactSensorCfg(uid="touch", rigid_uid_list=["box"])],
            "histories": {"box": HistoryCfg("touch", "box")},
        }
        envs = TaskEnv(TaskCfg(sim={"num_envs": 8, **engine}, events={"event": EventCfg(term, every, params)}, **scene))
        for seed in range(10):
            envs.reset(seed=seed)
        return envs

    return make


def settle(envs, steps=40):
    for _ in range(steps):
        envs.step(NOTHING)


@pytest.mark.backends("warp", "mjx")
def test_mass_and_inertia_scale_from_the_nominal_value(task):
    envs = task(terms.RandomizeMass, {"asset": "box", "scale": (2, 2)})
    settle(envs)
    box = envs.sim.get_rigid_object("box")
    close(envs.histories["box"].force, [0, 0, 2 * G], 0.01)
    box.set_local_pose([0, 0, 5, 0, 0, 0, 1]), box.set_external_wrench(torque=[0, 0, 0.1])
    settle(envs, 1)
    close(box.get_velocity()[:, 5], 0.1 * 0.02 / (2 * 0.4**2 / 6), 1e-4)


@pytest.mark.backends("warp", "mjx")
def test_derived_constants_follow_so_a_heavy_box_sinks_no_deeper(task):
    envs = task(terms.RandomizeMass, {"asset": "box", "scale": (0.1, 30)})
    settle(envs)
    box = envs.sim.get_rigid_object("box")
    assert box.get_mass().std() > 3
    close(box.get_local_pose()[:, 2], box.get_local_pose()[0, 2], 2e-6)


def test_a_shifted_centre_of_mass_is_where_the_ground_pushes(task):
    envs = task(terms.RandomizeCenterOfMass, {"asset": "box", "shift": 0.04})
    settle(envs)
    rows = envs.sim.get_sensor("touch").get_data()
    centres = (rows["position"] * rows["impulse"][..., None]).sum(1)[:, :2] / rows["impulse"].sum(1, keepdim=True)
    close(centres, envs.sim.world.parameter("body_ipos")[:, 1, :2], 5e-4)
    assert 0.02 < centres.abs().max() <= 0.0405


def test_friction_decides_how_far_each_box_slides(task):
    envs = task(terms.RandomizeFriction, {"asset": "box", "friction": (0.1, 0.4)})
    box = envs.sim.get_rigid_object("box")
    settle(envs, 10), box.set_velocity([1, 0, 0]), settle(envs, 70)
    friction = 1 / (2 * G * box.get_local_pose()[:, 0])
    assert 0.095 < friction.min() < 0.2 and 0.3 < friction.max() < 0.42


def test_gains_on_an_interval_stay_within_their_range(task, mjcf):
    robot = RobotCfg(fpath=mjcf(SLIDER), joint_drive_props={"stiffness": 100, "damping": 10})
    envs = task(
        terms.RandomizeGains,
        {"stiffness": (0.5, 2), "damping": (3, 3)},
        (0.02, 0.02),
        robot=robot,
        actions={"x": JointPositionActionCfg()},
    )
    seen = []
    for _ in range(20):
        envs.step(torch.zeros(8, 1))
        envs.robot.set_qpos(-1.0), envs.robot.set_qvel(0.0)
        seen.append(envs.robot.get_qf())
    assert 50 <= torch.cat(seen).min() < 60 and 190 < torch.cat(seen).max() <= 200
    envs.robot.set_qpos(0.0), envs.robot.set_qvel(-1.0)
    close(envs.robot.get_qf(), 30)


@pytest.mark.backends("warp", "mjx")
def test_a_delayed_force_starts_that_many_substeps_late_in_every_episode(task, mjcf):
    robot = RobotCfg(fpath=mjcf(SLIDER), joint_drive_props={"drive_type": "effort"})
    envs = task(terms.RandomizeActionDelay, {"seconds": (0, 0.05)}, robot=robot, actions={"x": JointTorqueActionCfg()})
    for _ in range(2):
        envs.reset()
        for _ in range(4):
            envs.step(torch.ones(8, 1))
        delays = envs.get_state()["live", "task", "delay", "substeps"]
        assert len(delays.unique()) > 2 and delays.max() <= 10
        close(envs.robot.get_qvel()[:, 0], (16 - delays) * DT)


def test_colours_differ_by_env_and_leave_the_ground_alone(task):
    envs = task(terms.RandomizeColor, {"asset": "box"}, rigid_object=[BOX], sensor=[CameraCfg(**EYE)])
    colours, box = envs.sim.get_sensor("eye").get_data()["color"], envs.sim.get_rigid_object("box")
    assert len(colours[:, 16, 16].unique(dim=0)) == 8 and len(colours[:, 0, 0].unique(dim=0)) == 1
    box.set_color([0, 1, 0], env_ids=[2])
    red, green, blue, _ = envs.sim.get_sensor("eye").get_data()["color"][2, 12, 12].tolist()
    assert green > max(red, blue) + 120


def test_a_lights_gain_shift_and_tilt_act_as_another_light_would(make_sim):
    images = []
    for fields in ({"init_pos": (0, 0, 2)}, {"init_pos": (0.3, 0, 2), "direction": (0.2, 0, -1), "color": (1, 0.5, 0)}):
        sim = make_sim(2)
        sim.add_light({"uid": "lamp", "light_type": "spot", "cutoff": 20, **fields})
        if not images:
            sim.appearance.vary_lights("lamp/.*", (1, 0.5, 0), (0.3, 0, 0), (0.2, 0, 0), env_ids=[1])
        images.append(sim.add_sensor(CameraCfg(**EYE)).get_data()["color"].float())
    close(images[0][1], images[1][1], 1)
    assert (images[0][0] - images[1][0]).abs().mean() > 5


def test_lights_differ_by_env(task):
    envs = task(terms.RandomizeLights, {"intensity": (0.3, 1)}, sensor=[CameraCfg(**EYE)])
    assert envs.sim.get_sensor("eye").get_data()["color"].float().mean((1, 2, 3)).std() > 5


@pytest.mark.parametrize("kind", [CameraCfg, StereoCameraCfg])
def test_a_camera_stays_within_its_ranges_of_the_configured_one(task, kind):
    params = {"sensor": "eye", "shift": 0.1, "turn": 5, "focal_scale": (0.8, 1.25), "center_shift": 2}
    envs = task(terms.RandomizeCamera, params, (0.02, 0.02), sensor=[kind(**EYE)])
    settle(envs, 20)
    camera = envs.sim.get_sensor("eye")
    poses, lenses = camera.get_local_pose(), camera.get_intrinsics()
    lenses = lenses if kind is CameraCfg else lenses[1]
    turns = np.degrees(2 * (poses[:, 3:] @ camera.default_pose[3:]).acos().numpy())
    assert 0.05 < (poses[:, :3] - torch.tensor([0, 0, 1])).abs().max() <= 0.1 and 2 < turns.max() <= 5 * 3**0.5
    assert (
        24 <= lenses[:, 0, 0].min() < lenses[:, 0, 0].max() <= 37.5 and 0.5 < (lenses[:, :2, 2] - 16).abs().max() <= 2
    )
