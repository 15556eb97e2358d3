"""The vector env's promises on the other engines, which need not repeat bit for bit."""

import copy

import gymnasium as gym
import pytest
import torch
from scenes import VELOCITY_TASK, close
from tensordict import TensorDict

pytestmark = pytest.mark.backends("warp", "mjx", default=False)


@pytest.fixture
def pair(engine):
    config = {"sim": engine, "observed_sensors": ["touch"], "max_episode_steps": 7}
    both = [gym.make_vec(VELOCITY_TASK, num_envs=3, config=config) for _ in range(2)]
    return [(envs.reset(seed=0), envs)[1] for envs in both]


def step(envs, actions):
    obs, reward, terminated, truncated, info = envs.step(actions)
    return TensorDict({"obs": obs, "reward": reward, "terminated": terminated, "truncated": truncated, **info}, [3])


def agree(first, second):
    for key in (("obs", "policy"), ("obs", "critic"), "reward", "truncated"):
        close(first[key], second[key], 2e-3)


def test_outputs_are_the_callers_and_no_env_feels_anothers_reset_or_nan(pair):
    (calm, busy), kept, copies = pair, [], []
    with pytest.warns(UserWarning, match=r"envs \[2\] diverged") as caught:
        for count in range(12):
            torch.rand(count)  # Another user of the global generator.
            actions = torch.rand(3, 12, generator=torch.Generator().manual_seed(count))
            kept.append(step(calm, actions))
            copies.append(copy.deepcopy(kept[-1]))
            if count == 4:
                actions[2, 0] = torch.nan
            if count == 8:
                busy.robot.set_qvel(torch.nan, env_ids=[2])
            result = step(busy, actions)
            agree(result[1], kept[-1][1])
            assert result["diverged"].tolist() == result["terminated"].tolist() == [False, False, count in (4, 8)]
            assert all(values.isfinite().all() for values in result.values(True, True))
            result.apply_(lambda values: values.fill_(1))
            if count % 3 == 2:
                busy.reset(options={"reset_mask": [True, False, False]})
    assert len(caught) == 1 and (torch.stack(kept) == torch.stack(copies)).all()
