"""Times each sensor, alone and within a task: python scripts/bench_sensors.py [ROBOT_FILE]"""

import warnings
from importlib.resources import files
from statistics import median

import numpy as np
import tyro
from mujoco.batch import Batch

from embodichain.bench.steps import median_ratio, running, stepper, take_turns, timed
from embodichain.lab.gym.task_files import load_task
from embodichain.lab.sim import SimulationManager, SimulationManagerCfg
from embodichain.lab.sim.terrain_cfg import TerrainCfg
from embodichain.registry import VELOCITY_TASK

HUMANOID = str(files("gymnasium.envs") / "mujoco/assets/humanoid.xml")
ABOVE = {"parent": "robot", "pos": (0, 0, 1)}
EYE = {"width": 64, "height": 64, "extrinsics": {"eye": (8, 3.5, 2), "target": (6, 6, 0.8)}}
SENSORS = {
    "contact": {"sensor_type": "ContactSensor", "articulation_cfg_list": [{"articulation_uid": "robot"}]},
    "IMU": {"sensor_type": "Imu", "offset": ABOVE},
    "force-torque": {"sensor_type": "ForceTorque", "offset": ABOVE},
    "height scan": {"sensor_type": "HeightScan", "offset": ABOVE},
    "lidar": {"sensor_type": "Lidar", "offset": ABOVE, "vertical_fov": (-75, 5), "samples": 90},
    "camera": {"sensor_type": "Camera", **EYE},
    "camera, depth noise": {"sensor_type": "Camera", **EYE, "noise": {"depth": {"std": 0.01}}},
    "camera, distorted": {"sensor_type": "Camera", **EYE, "distortion": {"coefficients": [-0.2, 0.05]}},
    "stereo, depth model": {"sensor_type": "StereoCamera", **EYE, "depth_model": {}},
}


def scene(robot: str, num_envs: int) -> SimulationManager:
    """A robot among eight boxes on rough terrain."""
    sim = SimulationManager(SimulationManagerCfg(num_envs=num_envs))
    sim.add_terrain(TerrainCfg(levels=3))
    asset = sim.add_robot({"uid": "robot", "fpath": robot, "init_pos": (6, 6, 1.7)})
    for turn in np.arange(8) * np.pi / 4:
        place = 6 + 2 * np.cos(turn), 6 + 2 * np.sin(turn), 0.3
        sim.add_rigid_object(
            {"shape": {"shape_type": "Cube", "size": (0.4,) * 3}, "init_pos": place, "body_type": "static"}
        )
    asset.set_qpos(
        asset.get_qpos()
        + asset.default_qpos.new_tensor(np.random.default_rng(0).uniform(-0.3, 0.3, asset.get_qpos().shape))
    )
    return sim


def reading(sim: SimulationManager, sensor):
    """A round that gives the seconds of a read after a substep, with whatever kinematics it needs."""
    return lambda: (sim.update(1), timed(sensor.get_data))[1]


def alone(robot: str, sizes: tuple[int, ...], seconds: float) -> None:
    cells: dict[str, list[str]] = {name: [] for name in SENSORS}
    for size in sizes:
        with scene(robot, size) as sim:
            sim.renderer  # noqa: B018 (built once, for all the sensors)
            for name, fields in SENSORS.items():
                added = timed(lambda: sim.add_sensor(fields | {"uid": "it"}).get_data())  # noqa: B023
                (times,) = take_turns([reading(sim, sim.get_sensor("it"))], seconds / 20, rounds=2)
                cells[name].append(f"{1e6 * median(times) / size:,.1f}")
                cells[name] += [f"{1e3 * added:,.0f}"] * (size == sizes[-1])
                sim.get_sensor("it").destroy()
    print(f"| µs per env and read | {' | '.join(map(str, sizes))} | add and first read, ms |")
    print(f"|{' --- |' * (len(sizes) + 2)}")
    for name, own in cells.items():
        print(f"| {name} | {' | '.join(own)} |")


def against_batch_ray(robot: str, name: str, seconds: float, num_envs: int = 256) -> None:
    with scene(robot, num_envs) as sim:
        sensor = sim.add_sensor(SENSORS[name] | {"ignore_parent": False})
        batch, pose = (
            Batch(sim.mj_model, num_envs, sim.world.threads),
            sensor.get_arena_pose(to_matrix=True).double().numpy(),
        )
        batch.bind("qpos")[:] = sim.world.backend.state("qpos").numpy()
        origins, directions = (rays @ pose[:, :3, :3].mT for rays in sensor.cfg.rays())
        rays = origins + pose[:, None, :3, 3], directions, np.uint8([1, 1, 1, 0, 0, 0])
        theirs, ours = batch.ray(*rays)[0], sensor.get_data()["distance"].numpy()
        assert np.isclose(ours, theirs, atol=1e-3)[ours > 0].mean() > 0.98, "the two do not see the same"
        asset = sim.get_robot("robot")
        contenders = [
            lambda: (asset.set_qpos(asset.get_qpos()), ours.size / timed(sensor.get_data))[1],
            lambda: ours.size / timed(batch.ray, *rays),
        ]
        rates = take_turns(contenders, seconds)
    print(f"{name}: {median_ratio(*rates):.1f} times Batch.ray")


def cost_in_a_task(name: str, without, with_it, seconds: float, num_envs: int = 1024) -> None:
    both = [running(cfg, num_envs, warm_up=100 * num_envs) for cfg in (without, with_it)]
    ratio = median_ratio(*take_turns([stepper(envs, 2) for envs in both], seconds))
    print(f"{name} adds {ratio - 1:.1%} to the step, and is {1 - 1 / ratio:.1%} of it")


def first_ray(env):
    """An observation that makes the whole scan run, and adds one column."""
    return env.sim.get_sensor("scan").get_data(copy=False)["distance"][:, :1]


def main(
    robot: tyro.conf.Positional[str] = HUMANOID, num_envs: tuple[int, ...] = (1, 16, 256, 4096), seconds: float = 4.0
) -> None:
    warnings.simplefilter("ignore")
    for name in ("height scan", "lidar"):
        against_batch_ray(robot, name, seconds / 2)
    imu = {"sensor": [SENSORS["IMU"] | {"uid": "imu"}], "observed_sensors": ["imu"]}
    cost_in_a_task("An IMU", load_task(VELOCITY_TASK), load_task(VELOCITY_TASK, imu), 2 * seconds)
    blind = {"observations": {group: {"terms": {"height_scan": None}} for group in ("policy", "critic")}}
    rough = "EmbodiChain/QuadrupedRough-v0"
    read = {"observations": {"policy": {"terms": {"height_scan": {"func": first_ray, "params": {}}}}}}
    cost_in_a_task("The height scan", load_task(rough, blind), load_task(rough, blind, read), 2 * seconds)
    cost_in_a_task("The height scan, with its observations,", load_task(rough, blind), load_task(rough), 2 * seconds)
    alone(robot, num_envs, seconds)


if __name__ == "__main__":
    tyro.cli(main)
