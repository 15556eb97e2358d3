"""The parts of the `cart` fixture's task: a 1 kg cart that glides along X at 1 m/s."""

import torch

CART = '<body pos="0 0 1"><joint name="x" type="slide" axis="1 0 0"/><geom size="0.1" mass="1"/></body>'
ZERO = torch.zeros(2, 1)


def position(env):
    return env.robot.get_qpos()[:, 0]


def beyond(env, x):
    return position(env) > x


def launch(env, env_ids):
    env.robot.set_qvel(1.0, env_ids=env_ids)


def step(envs, count, action=ZERO):
    return [envs.step(action) for _ in range(count)][-1]
