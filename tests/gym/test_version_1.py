"""What the first release stored still opens, and goes on as it did there.

Each file in `version_1` has that release's snapshot of two envs under "state", and under "later" what it
computed from there.
"""

from pathlib import Path

import numpy as np
import torch
from scenes import add_ball, add_box, add_touch, close, run, track
from tensordict import TensorDict

from embodichain.lab.gym import TaskEnv
from embodichain.lab.gym.task_files import load_task

FOLDER = Path(__file__).with_name("version_1")


def stored(name):
    rows = np.load(FOLDER / f"{name}.npz")["rows"]
    tree = TensorDict({tuple(key.split("/")): torch.tensor(rows[key].copy()) for key in rows.dtype.names}, [2])
    return tree["state"], tree["later"]


def test_a_managers_snapshot_restores(make_sim):
    sim, (state, later) = make_sim(2), stored("manager")
    add_box(sim, edge=1, body_type="static")
    ball = add_ball(sim, init_pos=(0, 0, 1.06))
    history = track(add_touch(sim, "ball", max_contacts_per_env=4), "ball")
    noise = {"ang_vel": {"std": 0.1, "bias": 0.1, "drift": 0.1}}
    imu = sim.add_sensor(
        {"uid": "imu", "sensor_type": "Imu", "offset": {"parent": "ball"}, "latency": 0.02, "noise": noise}
    )
    sim.set_state(state)
    close(ball.get_mass().flatten(), [2, 3])
    run(sim, 5)
    # Contacts are as stiff as today's defaults make them.
    close(ball.get_local_pose(), later["pose"], 3e-3)
    close(history.force, later["force"], 0.1)
    close(history.current_contact_time, later["contact_time"])
    close(imu.get_data()["ang_vel"], later["ang_vel"], 0.03)


def test_a_randomized_tasks_config_and_snapshot_go_on_as_they_did():
    env, (state, later) = TaskEnv(load_task(str(FOLDER / "task.yaml"))), stored("task")
    close(env.set_state(state)["policy"], later["first_obs"])
    steps = [env.step(torch.full((2, 12), 0.2)) for _ in range(5)]
    close(steps[-1][0]["policy"], later["obs"], 1e-3)
    close(torch.stack([step[1] for step in steps], 1), later["reward"], 1e-4)
    for name, total in later["log"].items():
        close(steps[-1][4]["log"][name], total, 1e-4)
