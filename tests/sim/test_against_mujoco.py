"""Our trajectories, contact rows and derived state beside a plain `mj_step` loop."""

import mujoco
import numpy as np
import pytest
import torch
from scenes import ARM, DT, add_ball, add_box, add_dog, add_touch, close, plain_data, xyzw

from embodichain.lab.sim.cfg import JointDrivePropertiesCfg, RobotCfg


def plain_rows(model, data):
    for index, contact in enumerate(data.contact):
        force = np.zeros(6)
        mujoco.mj_contactForce(model, data, index, force)
        if force[0] > 0:
            axes = contact.frame.reshape(3, 3)
            names = [model.body(body).name or "world" for body in model.geom_bodyid[contact.geom]]
            yield names, [*contact.pos, *axes[0], *(force[1:3] @ axes[1:] * DT), force[0] * DT, contact.dist]


@pytest.mark.parametrize("options", [{}, {"cone": "pyramidal", "integrator": "euler"}, {"integrator": "discrete"}])
def test_trajectories_and_contact_rows_are_those_of_mj_step(make_sim, options):
    sim, rng = make_sim(3, **options), np.random.default_rng(0)
    dog = add_dog(sim, init_pos=(0, 0, 0.4), init_rot=(30, 0, 0))
    add_ball(sim, init_pos=(0, 0, 0.8))
    boxes = [add_box(sim, f"box_{i}", init_pos=(1, 0, 0.1 + 0.21 * i), init_rot=(0, 0, 20 * i)).uid for i in range(3)]
    touch = add_touch(sim, "ball", *boxes, robot="dog")
    model = sim.mj_model
    plain = [plain_data(model) for _ in range(3)]
    for _ in range(40):
        controls = dog.default_qpos + torch.tensor(rng.uniform(-1, 1, (3, 12)), dtype=torch.float32)
        dog.set_control(controls)
        sim.update(4)
        for env, data in enumerate(plain):
            data.ctrl = controls[env].numpy()
            mujoco.mj_step(model, data, 4)
            assert np.array_equal(sim.world.backend.state("qpos")[env], data.qpos)
            rows, expected = touch.filter_by_user_ids(touch.item_user_ids, [env]), list(plain_rows(model, data))
            assert len(rows) == len(expected)
            for row, (names, numbers) in zip(rows, expected, strict=True):
                keys = "position", "normal", "friction", "impulse", "distance"
                close(torch.hstack([row[key] for key in keys]), numbers)
                infos = [touch.get_actor_info(actor) for actor in row["user_ids"]]
                assert names == ["world" if x.env_id < 0 else f"{x.uid}/{x.link_name or 'body'}" for x in infos]
    assert len(expected) > 8


def frame_of(model, data, kind, name):
    velocity, index = np.zeros(6), mujoco.mj_name2id(model, kind, name)
    mujoco.mj_objectVelocity(model, data, kind, index, velocity, 0)
    is_site = kind == mujoco.mjtObj.mjOBJ_SITE
    position, quat = (data.site_xpos, data.site_xquat) if is_site else (data.xpos, data.xquat)
    return np.r_[position[index], xyzw(quat[index])], np.roll(velocity, 3)


@pytest.mark.parametrize("fixed_base", [True, False])
def test_everything_but_contacts_describes_the_present_state(make_sim, mjcf, fixed_base):
    sim, rng = make_sim(2), np.random.default_rng(1)
    add_ball(sim, init_pos=(3, 0, 1))
    drives = JointDrivePropertiesCfg(stiffness=20, damping=1)
    cfg = RobotCfg(uid="arm", fpath=mjcf(ARM), fixed_base=fixed_base, init_rot=(10, 20, 30), joint_drive_props=drives)
    arm, model = sim.add_robot(cfg), sim.mj_model
    data = plain_data(model)

    def step():
        sim.update(3)
        mujoco.mj_step(model, data, 3)

    def setter(method, field):
        def change():
            getattr(data, field)[-3:] = values = rng.uniform(-1, 1, 3)
            method(values, env_ids=[1])

        return change

    def reset():
        sim.reset([1])
        mujoco.mj_resetDataKeyframe(model, data, 0)

    setters = setter(arm.set_control, "ctrl"), setter(arm.set_qvel, "qvel"), setter(arm.set_qpos, "qpos")
    for change in (step, *setters, step, step, setters[0], reset, step):
        change()
        now = data.__copy__()
        mujoco.mj_forward(model, now)
        close(arm.get_qpos()[1], now.qpos[-3:])
        close(arm.live.qvel[1], now.qvel[-3:])
        close(arm.get_qf()[1], now.qfrc_actuator[-3:], 1e-4)
        close(arm.live.applied_effort[1], data.qfrc_actuator[-3:], 1e-4)
        close(arm.get_qacc()[1], now.qacc[-3:], 1e-3)
        for name, kind in (("lower", mujoco.mjtObj.mjOBJ_XBODY), ("tip", mujoco.mjtObj.mjOBJ_SITE)):
            pose, velocity = frame_of(model, now, kind, f"arm/{name}")
            close(arm.get_link_pose(name)[1], pose)
            close(arm.get_link_velocity(["base", name])[1, 1], velocity)
            if fixed_base:
                close(arm.get_jacobian(name)[1] @ arm.get_qvel()[1], velocity)
        pose, velocity = frame_of(model, now, mujoco.mjtObj.mjOBJ_XBODY, "arm/base")
        rotation = now.body("arm/base").xmat.reshape(3, 3)
        close(arm.get_local_pose()[1], pose)
        close(arm.get_local_pose(to_matrix=True)[1, :3, :3], rotation)
        close(arm.get_velocity()[1], velocity)
        close(arm.live.linear_velocity[1], velocity[:3] @ rotation)
        close(arm.live.angular_velocity[1], velocity[3:] @ rotation)
        close(arm.live.gravity[1], -rotation[2])


@pytest.mark.filterwarnings("ignore:.*sets options")
@pytest.mark.parametrize("file", ["unitree_g1/scene.xml", "ufactory_xarm7/xarm7.xml"])
def test_a_real_robot_moves_as_in_its_own_file(make_sim, robots, file):
    model = mujoco.MjModel.from_xml_path(str(robots / file))
    data = plain_data(model)
    sim = make_sim(2, contact_preset="fast")
    robot = sim.add_robot(RobotCfg(fpath=robots / file))
    model.opt.timestep, model.opt.integrator = sim.physics_dt, mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    close(robot.get_mass().sum(1), model.body_mass.sum(), 1e-4)
    data.ctrl = robot.default_control + 0.2
    robot.set_control(data.ctrl)
    sim.update(20)
    mujoco.mj_step(model, data, 20)
    close(robot.get_qpos(), [data.joint(name).qpos[0] for name in robot.joint_names], 1e-4)
    assert sim.physics_model.ngeom <= sim.mj_model.ngeom and sim.physics_model.nsensor == 0
