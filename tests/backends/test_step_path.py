"""What would be slow or wrong on a GPU, caught on the CPU: waits for the device, and tensors on the wrong one."""

import traceback

import gymnasium as gym
import pytest
import torch
from scenes import VELOCITY_TASK
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from embodichain.lab.gym import EventCfg, RewardCfg, terms

READS = {"item", "tolist", "numpy", "cpu", "nonzero", "unique", "masked_select", "equal", "allclose", "__array__"}
READS |= {"__bool__", "__int__", "__float__", "__index__", "tensor", "as_tensor", "new_tensor"}


class Watch(TorchFunctionMode):
    """Lists the calls that would wait for a GPU, and those that would mix in a tensor of the host.

    A tensor from numpy counts as the host's until it has been through `to`. One that is made without a device
    lands on "meta", where using it fails.
    """

    def __init__(self, monkeypatch):
        super().__init__()
        self.waits, self.strays, from_numpy = [], [], torch.from_numpy

        def on_host(array):
            tensor = from_numpy(array)
            tensor.is_host = True
            return tensor

        monkeypatch.setattr(torch, "from_numpy", on_host)

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs = func.__name__, kwargs or {}
        result = func(*args, **kwargs)
        is_host = any(getattr(x, "is_host", False) for x in tree_leaves((args, kwargs)) if isinstance(x, Tensor))
        index = tree_leaves(args[1]) if name in ("__getitem__", "__setitem__") else []
        masks_or_lists = any(x.dtype == torch.bool for x in index if isinstance(x, Tensor)) or (
            index and isinstance(args[1], list)
        )
        if name in READS or masks_or_lists or (is_host and name == "to" and not kwargs.get("non_blocking")):
            self.waits.append(self.place(name))
        elif is_host and name not in ("to", "__get__"):
            self.strays.append(self.place(name))
        return result.detach() if is_host and name == "to" else result

    @staticmethod
    def place(name):
        frame = [own for own in traceback.extract_stack()[:-2] if "site-packages" not in own.filename][-1]
        return f"{name} in {frame.name} at line {frame.lineno}"


def watched_steps(monkeypatch, task, config, mode="SameStep"):
    config = config | {"sim": {"backend": "warp"}, "max_episode_steps": 3}
    envs = gym.make_vec(task, num_envs=3, config=config, autoreset_mode=mode)
    envs.sim.renderer.is_per_pixel = True
    envs.reset(seed=0)
    envs.episode_length_buf, actions = torch.arange(3), torch.zeros_like(envs.action)
    for _ in range(6):  # What is made on first use may wait.
        envs.step(actions)
    # Large buffers come from numpy on the CPU alone.
    monkeypatch.setattr("embodichain.utils.memory.is_host", lambda device: False)
    with torch.device("meta"), Watch(monkeypatch) as watch:
        ends = [envs.step(actions)[3] for _ in range(4)]
    assert torch.stack(ends).any(0).all()
    return watch


RANDOMIZED = {
    "events": {
        **{
            name: EventCfg(getattr(terms, f"Randomize{name}"))
            for name in ("Mass", "CenterOfMass", "Friction", "Gains", "ActionDelay", "Color", "Lights")
        },
        "camera": EventCfg(terms.RandomizeCamera, params={"sensor": "eye"}),
        "push": {"every": (0.02, 0.04)},
    },
    "commands": {"velocity": {"every": (0.02, 0.04)}},
    "sensor": [
        {"uid": "eye", "sensor_type": "StereoCamera", "width": 8, "height": 8, "period": 0.04, "depth_model": {}},
        {
            "uid": "imu",
            "sensor_type": "Imu",
            "offset": {"parent": "head"},
            "latency": 0.01,
            "noise": {"lin_acc": {"bias": 1}},
        },
        {
            "uid": "lidar",
            "sensor_type": "Lidar",
            "samples": 4,
            "offset": {"parent": "head"},
            "noise": {"distance": {"std": 1}},
        },
    ],
    "observed_sensors": ["eye", "imu", "lidar", "touch"],
}


@pytest.mark.parametrize(
    ("task", "config", "mode"),
    [
        (VELOCITY_TASK, {}, "NextStep"),
        (VELOCITY_TASK, RANDOMIZED, "SameStep"),
        ("EmbodiChain/QuadrupedRough-v0", {"terrain": {"levels": 2, "tile_size": 2}}, "SameStep"),
        ("EmbodiChain/ArmLift-v0", {}, "SameStep"),
        ("EmbodiChain/CartpoleCamera-v0", {}, "SameStep"),
        ("EmbodiChain/MotionTracking-v0", {}, "SameStep"),
        ("EmbodiChain/PickPlace-v0", {}, "SameStep"),
    ],
)
def test_a_step_waits_for_the_device_once(monkeypatch, task, config, mode):
    watch = watched_steps(monkeypatch, task, config, mode)
    assert not watch.strays
    assert len(watch.waits) == 4 and len(set(watch.waits)) == 1, sorted(set(watch.waits))


def test_the_watch_catches_a_hidden_read_and_a_tensor_without_a_device(monkeypatch):
    def reads(env):
        return env.action[:, 0] * env.action.sum().item()

    def strays(env):
        return env.action[:, 0] + torch.ones(env.num_envs)

    assert len(watched_steps(monkeypatch, VELOCITY_TASK, {"rewards": {"reads": RewardCfg(reads)}}).waits) == 8
    monkeypatch.undo()
    with pytest.raises(RuntimeError, match="meta"):
        watched_steps(monkeypatch, VELOCITY_TASK, {"rewards": {"strays": RewardCfg(strays)}})
