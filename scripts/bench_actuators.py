"""What the motor models add to the velocity task's step, on one thread."""

import tempfile
import time
from pathlib import Path
from typing import Any

import gymnasium as gym
import torch

from embodichain.registry import VELOCITY_TASK

NUM_ENVS, STEPS = 1024, 100


def write_network(path: Path) -> None:
    """A perceptron of two layers of 32, with random weights."""
    layers = torch.nn.Linear(6, 32), torch.nn.Softsign(), torch.nn.Linear(32, 32), torch.nn.Softsign()
    network = torch.nn.Sequential(*layers, torch.nn.Linear(32, 1)).eval()
    torch.onnx.export(network, (torch.zeros(2, 6),), path, dynamic_shapes=({0: "N"},), verbose=False)


def main() -> None:
    """Print the manual's table. The envs take each step in turn, all from the state of the first."""
    with tempfile.TemporaryDirectory() as folder:
        write_network(path := Path(folder, "actuator.onnx"))
        models = {"ideal PD": {}, "DC motor": {"no_load_speed": 30}, "network": {"networks": {".*": {"fpath": path}}}}
        made: dict[str, Any] = {}
        for name, drives in models.items():
            config = {"robot": {"joint_drive_props": drives}, "sim": {"num_threads": 1}}
            made[name] = gym.make_vec(VELOCITY_TASK, num_envs=NUM_ENVS, config=config)
            made[name].reset(seed=0)
    spent, rng, first = dict.fromkeys(made, 0.0), torch.Generator().manual_seed(0), made["ideal PD"].robot
    for _ in range(STEPS):
        actions = 0.3 * torch.randn(NUM_ENVS, 12, generator=rng)
        pose, velocity, qpos, qvel = first.get_local_pose(), first.get_velocity(), first.get_qpos(), first.get_qvel()
        for name, envs in made.items():
            envs.robot.set_local_pose(pose)
            envs.robot.set_velocity(*velocity.split(3, 1))
            envs.robot.set_qpos(qpos)
            envs.robot.set_qvel(qvel)
            start = time.process_time()
            envs.step(actions)
            spent[name] += (time.process_time() - start) * 1e6 / (STEPS * NUM_ENVS)
    print("| drives | µs for an env's step | against ideal PD |")
    for name, micros in spent.items():
        print(f"| {name} | {micros:.1f} | {micros / spent['ideal PD']:.2f} |")


if __name__ == "__main__":
    main()
