"""Each trainer learns through its adapter, and is told of time limits as truncations."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from glide import GLIDE
from rsl_rl.runners import OnPolicyRunner
from scenes import close
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecMonitor
from tensordict.nn import NormalParamExtractor, TensorDictModule
from torchrl.envs import ExplorationType, check_env_specs, set_exploration_type
from torchrl.modules import ProbabilisticActor, TanhNormal, ValueOperator
from torchrl.objectives import ClipPPOLoss
from torchrl.objectives.value import GAE

from embodichain.lab.sim.sensors import MountedSensor, MountedSensorCfg, register_sensor
from embodichain.learn.inputs import NetworkInputs
from embodichain.learn.rsl_rl_env import RslRlEnv
from embodichain.learn.sb3_env import Sb3Env
from embodichain.learn.torchrl_env import TorchRLEnv
from embodichain.utils import configclass

CARTPOLE = "EmbodiChain/CartpoleCamera-v0"
# Envs 0 and 2 run out of time. Env 1 passes x = 1.9 in that same step.
RACE = {"terminations": {"too_far": {"params": {"x": 1.9}}}}
PUSHES = torch.tensor([[0.0], [1.0], [-1.0]])


def test_rsl_rls_own_runner_learns(tmp_path):
    torch.manual_seed(0)
    env = RslRlEnv(gym.make_vec(GLIDE, num_envs=32), seed=0)
    network = {"class_name": "MLPModel", "hidden_dims": [8]}
    cfg = {
        "algorithm": {"class_name": "PPO", "learning_rate": 0.01},
        "actor": network | {"distribution_cfg": {"class_name": "GaussianDistribution"}},
        "critic": network,
        "obs_groups": {"actor": ["policy"], "critic": ["policy"]},
        "num_steps_per_env": 20,
        "save_interval": 100,
    }
    runner = OnPolicyRunner(env, cfg, str(tmp_path))
    runner.learn(12, init_at_random_ep_len=True)
    assert np.mean(runner.logger.step_buffers["Training/mean_reward"]) > 1.5
    assert len(env.env.episode_length_buf.unique()) > 5


def test_rsl_rl_bootstraps_only_where_time_alone_ran_out():
    env = RslRlEnv(gym.make_vec(GLIDE, num_envs=3, config=RACE), seed=0)
    for _ in range(20):
        _, _, done, extras = env.step(PUSHES)
    assert done.all() and extras["time_outs"].tolist() == [True, False, True]
    close(extras["log"]["Episode_Reward/near"][0], 0)


@pytest.mark.parametrize("frames", [1, 2, 3])
@pytest.mark.parametrize("num_envs", [3, 48])  # On one thread, and on several.
def test_rsl_rl_keeps_stacks_of_what_the_env_saw_that_never_span_two_episodes(frames, num_envs):
    sensors = {
        "eye": {"enable_depth": True, "enable_normal": True, "height": 48},
        "imu": {"sensor_type": "Imu", "offset": {"parent": "pole"}},
    }
    config = {"max_episode_steps": 5, "sensor": sensors, "observed_sensors": ["eye", "imu"]}
    plain, adapted = (gym.make_vec(CARTPOLE, num_envs=num_envs, config=config) for _ in range(2))
    env = RslRlEnv(adapted, ["eye/color", "eye/depth", "eye/normal", "imu/ang_vel"], frames, seed=0)
    seen, given, ages = [plain.reset(seed=0)[0]["sensor"]], [env.get_observations()], [torch.zeros(num_envs)]
    env.episode_length_buf = plain.episode_length_buf = torch.arange(num_envs) % 5
    for _ in range(8):
        obs, _, terminated, truncated, _ = plain.step(torch.ones(num_envs, 1))
        seen.append(obs["sensor"]), given.append(env.step(torch.ones(num_envs, 1))[0])
        ages.append((ages[-1] + 1) * ~(terminated | truncated))
    seen = torch.stack(seen)
    for step, (inputs, age) in enumerate(zip(given, ages, strict=True)):
        when = step - torch.arange(frames - 1, -1, -1).minimum(age.long()[:, None])
        eye = seen["eye"][when, torch.arange(num_envs)[:, None]]
        images = {"color": eye["color"][..., :3] / 127.5 - 1, "depth": eye["depth"][..., None], "normal": eye["normal"]}
        for key, image in images.items():
            close(inputs[f"eye/{key}"], image.permute(0, 1, 4, 2, 3).flatten(1, 2))
        assert torch.equal(inputs["imu/ang_vel"], seen["imu", "ang_vel"][step])


def test_network_inputs_take_any_batch_and_refuse_one_that_does_not_follow_the_last():
    envs = gym.make_vec(CARTPOLE, num_envs=6)
    obs, inputs = envs.reset(seed=0)[0], NetworkInputs(envs, ["eye/color", "critic"], frames=2)
    whole = inputs(obs)
    assert (inputs(obs[2:3]) == whole[2:3]).all()
    for batch, is_new in [(obs, torch.zeros(6)), (obs[:1], torch.zeros(6))]:
        with pytest.raises(ValueError, match="do not go on"):
            inputs(batch, is_new)
    with pytest.raises(ValueError, match="frames must be at least 1"):
        RslRlEnv(envs, frames=0)


@configclass
class NestingCfg(MountedSensorCfg):
    pass


@register_sensor("Nesting", NestingCfg)
class Nesting(MountedSensor):
    def update(self, **kwargs):
        self._data["pose", "position"] = self.get_arena_pose()[:, :3]


@pytest.mark.parametrize("adapter", [RslRlEnv, Sb3Env])
def test_a_sensors_nested_keys_are_inputs_but_take_no_noise(adapter):
    sensor = NestingCfg(uid="own", offset={"pos": (1, 2, 3)})
    envs = gym.make_vec(GLIDE, num_envs=2, config={"sensor": [sensor], "observed_sensors": ["own"]})
    close(torch.as_tensor(adapter(envs, None).step(torch.zeros(2, 1))[0]["own/pose/position"]), [1, 2, 3])
    with pytest.raises(ValueError, match="needs flat keys"):
        envs.sim.add_sensor(sensor.replace(uid="late", latency=0.1))


@pytest.mark.parametrize("adapter", [RslRlEnv, Sb3Env])
def test_a_camera_that_no_network_sees_is_not_drawn(adapter, monkeypatch):
    envs = gym.make_vec("EmbodiChain/ArmLift-v0", num_envs=2, max_episode_steps=2)
    env = adapter(envs, ["policy", "wrist/color"])
    monkeypatch.setattr(envs.sim.get_sensor("stereo"), "get_data", lambda **_: pytest.fail("it was drawn"))
    for _ in range(3):
        obs = env.step(torch.zeros(2, 7))[0]
    wrist = envs.sim.get_sensor("wrist").get_data()["color"][..., :3].permute(0, 3, 1, 2)
    close(torch.as_tensor(obs["wrist/color"]).float(), wrist.float() if adapter is Sb3Env else wrist / 127.5 - 1)


def test_sb3_learns():
    env = VecMonitor(Sb3Env(gym.make_vec(GLIDE, num_envs=32)))
    model = PPO("MlpPolicy", env, n_steps=20, batch_size=160, n_epochs=4, learning_rate=0.01, seed=0).learn(6000)
    assert evaluate_policy(model, env)[0] > 1.5


def test_sb3_gets_the_terminal_observation():
    env = Sb3Env(gym.make_vec(GLIDE, num_envs=3, config=RACE))
    env.reset()
    total = 0
    for _ in range(20):
        obs, reward, done, infos = env.step(PUSHES.numpy())
        total += reward
    assert done.all() and not obs.any()
    assert [info["TimeLimit.truncated"] for info in infos] == [True, False, True]
    close([info["terminal_observation"][0] for info in infos], [0, 1.95, -1.95], 0.01)  # 5 m/s, less 10 ms of lag.
    close([info["episode"]["r"] for info in infos], total)
    assert infos[0]["episode"]["l"] == 20


def test_sb3_trains_on_images():
    env = Sb3Env(gym.make_vec(CARTPOLE, num_envs=2, config={"max_episode_steps": 3}), ["eye/color", "critic"])
    assert env.observation_space["eye/color"] == gym.spaces.Box(0, 255, (3, 64, 64), np.uint8)
    model = PPO("MultiInputPolicy", env, n_steps=8, batch_size=16, n_epochs=1, seed=0).learn(16)
    assert model.rollout_buffer.observations["eye/color"].std() > 10


@pytest.mark.parametrize("task", ["EmbodiChain/ArmLift-v0", "EmbodiChain/QuadrupedVelocity-v0"])
def test_torchrl_accepts_the_specs_of_nested_sensors(task):
    config = {"observed_sensors": ["touch", "wrist"] if "Arm" in task else ["touch"]}
    env = TorchRLEnv(gym.make_vec(task, num_envs=2, config=config, autoreset_mode="disabled"))
    check_env_specs(env)
    assert env.rollout(3)["next", "sensor", "touch", "position"].shape == (2, 3, 64, 3)
    env.close()


def test_torchrl_sees_final_observations_and_resets_only_what_ended():
    env = TorchRLEnv(gym.make_vec(GLIDE, num_envs=3, config=RACE, autoreset_mode="disabled"))
    env.task_env.max_episode_steps = 22
    rollout = env.rollout(23, TensorDictModule(lambda _: PUSHES, "policy", "action"), break_when_any_done=False)
    assert rollout["next", "terminated"].nonzero()[:, :2].tolist() == [[1, 19]]
    assert rollout["next", "truncated"].nonzero()[:, :2].tolist() == [[0, 21], [2, 21]]
    close(rollout["next", "policy"][:, 19, 0], [0, 1.95, -1.95], 0.01)
    close(rollout["policy"][:, 20, 0], [0, 0, -1.95], 0.01)


def test_torchrl_learns():
    torch.manual_seed(0)
    env = TorchRLEnv(gym.make_vec(GLIDE, num_envs=32, autoreset_mode="disabled"))
    head = TensorDictModule(
        torch.nn.Sequential(torch.nn.Linear(1, 2), NormalParamExtractor()), "policy", ["loc", "scale"]
    )
    actor = ProbabilisticActor(head, ["loc", "scale"], distribution_class=TanhNormal, return_log_prob=True)
    critic = ValueOperator(torch.nn.Linear(1, 1), ["policy"])
    loss, advantage = ClipPPOLoss(actor, critic), GAE(gamma=0.9, lmbda=0.9, value_network=critic, average_gae=True)
    optimizer = torch.optim.Adam(loss.parameters(), 0.05)
    for _ in range(20):
        with torch.no_grad(), set_exploration_type(ExplorationType.RANDOM):
            rollout = advantage(env.rollout(20, actor))
        for _ in range(4):
            losses = loss(rollout)
            optimizer.zero_grad()
            (losses["loss_objective"] + losses["loss_critic"]).backward()
            optimizer.step()
    assert rollout["next", "reward"].sum(1).mean() > 1.5


def test_an_adapter_names_what_it_cannot_use():
    envs = gym.make_vec(GLIDE, num_envs=2)
    with pytest.raises(ValueError, match='autoreset_mode="disabled"'):
        TorchRLEnv(envs)
    with pytest.raises(ValueError, match="nearest valid ones are 'policy'"):
        Sb3Env(envs, "polcy")
    with pytest.raises(TypeError, match="no wrapper"):
        RslRlEnv(gym.vector.VectorWrapper(envs))
