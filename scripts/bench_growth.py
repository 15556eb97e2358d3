"""Prints how time and memory grow when one size is ten times the usual: python scripts/bench_growth.py"""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from statistics import median

import psutil
import torch

from embodichain.bench.steps import timed
from embodichain.lab.sim import SimulationManager, SimulationManagerCfg

USUAL = {"envs": 256, "objects": 20, "resting": 2, "pixels": 4096}
CASES = {
    "envs": {"envs": 2560},
    "contacts": {"resting": 20},
    "pixels": {"pixels": 40960},
    "objects, and their contacts": {"objects": 200, "resting": 20},
}


def scene(envs: int, objects: int, resting: int, pixels: int) -> SimulationManager:
    """Cubes, of which some rest on the ground and the others fall, under a camera and a contact history."""
    sim, side = SimulationManager(SimulationManagerCfg(num_envs=envs)), round(pixels**0.5)
    for index in range(objects):
        place = 0.3 * (index % 15) - 2, 0.3 * (index // 15) - 2, 0.05 if index < resting else 2
        sim.add_rigid_object({"shape": {"shape_type": "Cube", "size": (0.1,) * 3}, "init_pos": place})
    uids = list(sim.assets)
    touch = sim.add_sensor(
        {"sensor_type": "ContactSensor", "rigid_uid_list": uids, "max_contacts_per_env": 4 * resting}
    )
    touch.create_history("all", torch.cat([touch.get_actor_ids(uid) for uid in uids], 1))
    view = {"eye": (0, -6, 6), "target": (0, 0, 0)}
    sim.add_sensor({"sensor_type": "Camera", "width": side, "height": side, "extrinsics": view})
    return sim


def measure(sizes: dict[str, int]) -> tuple[float, float, float]:
    """Seconds to build, seconds to step and read, and megabytes."""
    scene(2, 1, 1, 16).get_observations()  # Loads the libraries and the kernels.
    before, made = psutil.Process().memory_info().rss, []
    build = timed(lambda: made.append(scene(**sizes)))
    step = median(timed(lambda: (made[0].update(4), made[0].get_observations())) for _ in range(7))
    return build, step, (psutil.Process().memory_info().rss - before) / 1e6


def main() -> None:
    print("| ten times the | build, s | step and read, ms | MB |\n| --- | --- | --- | --- |")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for name, change in {"(usual)": {}, **CASES}.items():
            build, step, megabytes = pool.submit(measure, USUAL | change).result()
            print(f"| {name} | {build:.1f} | {1e3 * step:,.0f} | {megabytes:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
