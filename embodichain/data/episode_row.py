"""What a recording keeps of the envs' present state."""

import torch
from tensordict import TensorDict, unravel_key
from torch import Tensor

from embodichain.data.episode_file import dataset_name
from embodichain.lab.gym import TaskEnv
from embodichain.lab.sim import Articulation
from embodichain.lab.sim.sensors import Camera


def episode_row(task: TaskEnv, obs: TensorDict) -> dict[str, Tensor]:
    """Live tensors (B, ...), by their datasets' names."""
    sim = task.sim
    row = {"action": task.action, "terminated": task.terminated, "truncated": task.truncated}
    row |= {f"observation/{name}": obs[name] for name in task.cfg.observations}
    for uid, asset in sim.assets.items():
        row[dataset_name("pose", uid)] = asset.live.pose
        if isinstance(asset, Articulation):
            row[f"qpos/{uid}"] = asset.live.qpos
    for uid, sensor in sim.sensors.items():
        if sensor.is_observed:
            for key, values in sensor.get_data(copy=False).items(include_nested=True, leaves_only=True):
                row[dataset_name(*unravel_key(("sensor", uid, key)))] = values
            if (pose := sensor.get_arena_pose()) is not None:
                row[f"pose/{uid}"] = pose
            if isinstance(sensor, Camera):
                lenses = sensor.get_intrinsics()
                row[f"intrinsics/{uid}"] = lenses if isinstance(lenses, Tensor) else torch.stack(lenses, 1)
    return row
