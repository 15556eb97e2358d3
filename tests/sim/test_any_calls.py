"""Random sequences of calls, beside a plain MuJoCo loop for each env."""

import mujoco
import numpy as np
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule
from scenes import DT, add_ball, add_dog, add_touch, close, plain_data, xyzw

from embodichain.lab.sim import SimulationManager, SimulationManagerCfg
from embodichain.lab.sim.sensors import HeightScanCfg, OffsetCfg

ENVS = 3
some_envs = st.lists(st.integers(0, ENVS - 1), unique=True)
numbers = st.floats(-1, 1, width=32)


class Calls(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.sim = SimulationManager(SimulationManagerCfg(num_envs=ENVS))
        self.dog, self.touch, self.scan = add_dog(self.sim), None, None
        self.trunks, self.forces, self.plain, self.saved = [5.2] * ENVS, [0.0] * ENVS, [], None
        self.rebuild()

    def rebuild(self):
        """Each env gets its own model, and keeps the state that it had."""
        old, self.plain = self.plain, []
        for env in range(ENVS):
            model = self.sim.mj_model.__copy__()
            model.body_inertia[1] *= self.trunks[env] / model.body_mass[1]
            model.body_mass[1] = self.trunks[env]
            mujoco.mj_setConst(model, mujoco.MjData(model))
            self.plain.append(data := plain_data(model))
            for name in ("qpos", "qvel", "ctrl", "qacc_warmstart") if old else ():
                getattr(data, name)[: len(getattr(old[env], name))] = getattr(old[env], name)

    @rule(substeps=st.integers(1, 11))
    def step(self, substeps):
        self.sim.update(substeps)
        for env, data in enumerate(self.plain):
            mujoco.mj_step(data.model, data, substeps)
            self.forces[env], force = 0.0, np.zeros(6)
            for index, contact in enumerate(data.contact):
                mujoco.mj_contactForce(data.model, data, index, force)
                self.forces[env] += force[0] * any(data.model.body_rootid[data.model.geom_bodyid[contact.geom]] == 1)

    @rule(envs=some_envs)
    def reset(self, envs):
        self.sim.reset(envs)
        for env in envs:
            mujoco.mj_resetDataKeyframe(self.plain[env].model, self.plain[env], 0)
            self.forces[env] = 0.0

    @rule(
        envs=some_envs,
        what=st.sampled_from(["qpos", "qvel", "control"]),
        joint=st.sampled_from([0, 3, 6]),
        value=numbers,
    )
    def set_joint(self, envs, what, joint, value):
        getattr(self.dog, f"set_{what}")(value / 2, [joint], envs)
        field, first = {"qpos": ("qpos", 7), "qvel": ("qvel", 6), "control": ("ctrl", 0)}[what]
        for env in envs:
            getattr(self.plain[env], field)[first + joint] = value / 2

    @rule(envs=some_envs, change=numbers)
    def set_mass(self, envs, change):
        self.dog.set_mass(5 + change, "trunk", envs)
        self.trunks = [5 + change if env in envs else mass for env, mass in enumerate(self.trunks)]
        self.rebuild()

    @precondition(lambda self: len(self.sim.assets) < 3)
    @rule()
    def add_object(self):
        add_ball(self.sim, f"ball_{len(self.sim.assets)}", init_pos=(0, 0, 0.3 + 0.15 * len(self.sim.assets)))
        self.saved = None
        self.rebuild()

    @precondition(lambda self: self.touch is None)
    @rule()
    def add_sensors(self):
        self.touch = add_touch(self.sim, robot="dog")
        self.scan, self.saved = self.sim.add_sensor(HeightScanCfg(size=(0, 0), offset=OffsetCfg(parent="head"))), None

    @rule()
    def save(self):
        self.saved = self.sim.get_state(), [data.__copy__() for data in self.plain], [*self.trunks], [*self.forces]

    @precondition(lambda self: self.saved)
    @rule(envs=some_envs.map(sorted))
    def restore(self, envs):
        self.sim.set_state(self.saved[0], envs)
        for env in envs:
            self.plain[env], self.trunks[env], self.forces[env] = (own[env] for own in self.saved[1:])
        self.rebuild()

    @rule()
    def read(self):
        for env, data in enumerate(self.plain):
            mujoco.mj_kinematics(data.model, data)
            foot = data.body("dog/rear_left_foot")
            close(self.dog.get_link_pose("rear_left_foot")[env], np.r_[foot.xpos, xyzw(foot.xquat)])
            close(self.dog.get_qvel()[env], data.qvel[6:18], 1e-4)
            if self.touch is not None:
                close(self.touch.get_data()["impulse"][env].sum() / DT, self.forces[env], 0.01)
                close(self.scan.get_data()["position"][env, 0, :2], data.site("dog/head").xpos[:2])

    def teardown(self):
        self.read()
        self.sim.close()


TestCalls = Calls.TestCase
TestCalls.settings = settings(max_examples=25, stateful_step_count=30)
