import pytest
import torch
from scenes import DT, G, add_ball, close

from embodichain.lab.sim.sensors import BaseSensor, SensorCfg, register_sensor
from embodichain.utils import MISSING, configclass


@configclass
class TopSpeedCfg(SensorCfg):
    target: str = MISSING

    def get_data_types(self):
        return ["speed"]


@register_sensor("TopSpeed", TopSpeedCfg)
class TopSpeed(BaseSensor):
    requires_substep_update = True
    updates = 0

    def begin_control_step(self):
        self.speeds = []
        self._data["speed"] = torch.zeros(self.num_instances, device=self.device)

    def update_physics_step(self, dt):
        self.speeds.append(self.sim.get_rigid_object(self.cfg.target).get_velocity()[:, :3].norm(dim=1))
        self._data["speed"] = torch.maximum(self._data["speed"], self.speeds[-1])

    def update(self, **kwargs):
        self.updates += 1

    def get_arena_pose(self, to_matrix=False):
        return None


def test_it_loads_from_a_dict_and_sees_the_present_state_after_each_substep(make_sim):
    sim = make_sim(2)
    add_ball(sim, init_pos=(0, 0, 5))
    cfg = SensorCfg.from_dict({"sensor_type": "TopSpeed", "uid": "top", "target": "ball"})
    assert cfg == TopSpeedCfg(uid="top", target="ball") == SensorCfg.from_dict(cfg.to_dict())
    sensor = sim.add_sensor(cfg)
    sim.update(4)
    close(torch.stack(sensor.speeds)[:, 0], torch.arange(1, 5) * G * DT)
    sim.reset([0])
    close(sim.get_observations()["top", "speed"], [0, 4 * G * DT])


def test_it_is_updated_only_when_read_and_once_per_change(make_sim):
    sim = make_sim()
    ball = add_ball(sim)
    sensor = sim.add_sensor(TopSpeedCfg(target="ball"))
    sim.update(4)
    assert sensor.updates == 0
    for count, change in enumerate([lambda: None, sim.update, sim.reset, lambda: ball.set_velocity([1, 0, 0])], 1):
        change()
        assert sensor.get_data() is not sensor.get_data(copy=False) is sensor.get_data(copy=False)
        assert sensor.updates == count


def test_mistakes_are_named(make_sim):
    with pytest.raises(ValueError, match=r"'TopSped'.*'TopSpeed'"):
        SensorCfg.from_dict({"sensor_type": "TopSped"})
    with pytest.raises(ValueError, match="sensor_type is needed"):
        SensorCfg.from_dict({"uid": "x"})
    with pytest.raises(TypeError, match="needs a value for: target"):
        make_sim().add_sensor(TopSpeedCfg())
    with pytest.raises(ValueError, match="already belongs"):
        register_sensor("ContactSensor", TopSpeedCfg)(TopSpeed)
