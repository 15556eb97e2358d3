import gymnasium as gym
import pytest
import torch
from scenes import VELOCITY_TASK, G, close

from embodichain.lab.gym import terms
from embodichain.lab.gym.task_files import load_task
from embodichain.utils.rotations import rotate, yaw_frame

ROUGH = "EmbodiChain/QuadrupedRough-v0"
ZERO = torch.zeros(16, 12)


@pytest.fixture
def envs():
    config = {
        "events": {"push": None, "place": {"params": {"start": 1}}},
        "commands": {"velocity": {"forward": (1, 1), "standing": 0}},
    }
    envs = gym.make_vec(ROUGH, num_envs=16, config=config)
    envs.reset(seed=0)
    return envs


def test_robots_stand_on_their_tiles_see_them_and_are_rewarded_for_flights_there(envs):
    for _ in range(50):
        obs, _, terminated, *_ = envs.step(ZERO)
        assert not terminated.any()
    terrain, base = envs.terrain, envs.robot.get_local_pose()
    assert len(terrain.kinds.unique()) > 3 and terrain.get_origins()[:, 2].std() > 0.1
    close(base[:, :3] - terrain.get_origins(), [0, 0, 0.28], 0.45)
    close(envs.histories["feet"].force[..., 2].sum(1), 12.6 * G, 4)
    points = envs.sim.get_sensor("scan").get_data()["position"]
    close(obs["critic"][:, -187:], base[:, 2:3] - terrain.get_heights(points) - 0.314, 1e-3)
    envs.robot.set_velocity([0, 0, 1.5])
    assert ([envs.step(ZERO)[4]["log"]["feet_air_time"] for _ in range(20)][-1] > 0.1).all()


def test_the_curriculum_promotes_walkers_and_demotes_the_rest_until_a_new_seed(envs):
    first = envs.terrain.levels.clone()
    envs.terrain.levels[:] = 2
    pose = envs.robot.get_local_pose()
    pose[:, :3] = envs.terrain.get_origins() + torch.tensor([[3.5, 0, 2], [2, 0, 2], [0, 0, 2], [3.5, 0, 2]]).repeat(
        4, 1
    )
    pose[3::4, 3:] = torch.tensor([1.0, 0, 0, 0])
    envs.robot.set_local_pose(pose)
    assert terms.off_tile(envs).tolist() == [True, False, False, True] * 4
    envs.episode_length_buf = 999
    envs.step(ZERO)
    assert envs.terrain.levels.tolist() == [3, 2, 1, 1] * 4
    close(envs.robot.get_local_pose()[:, 0], 6 * envs.terrain.levels, 0.3)
    envs.reset(seed=0)
    assert torch.equal(envs.terrain.levels, first)


@pytest.mark.parametrize("parent", ["robot", "head"])
def test_the_scan_reads_level_ground_as_zero_and_a_drop_in_full_under_a_tall_robot(parent):
    tiles = dict.fromkeys(["rough", "hill", "hollow", "stairs_down", "stairs_up", "obstacles"])
    tiles["gap"] = {"tile_type": "Gap", "platform": 1.1, "width": [0, 1], "depth": 0.8}
    config = {"terrain": {"levels": 1, "tiles": tiles}, "events": {"start_pose": None}}
    config |= {"robot": {"init_pos": [0, 0, 1.05]}, "sensor": [{"uid": "scan", "offset": {"parent": parent}}]}
    envs = gym.make_vec(ROUGH, config=config)
    scan = envs.reset(seed=0)[0]["critic"][0, envs.observation_layout["critic"]["height_scan"]].view(17, 11)
    close(scan[[8, 16], 5], [0, 0.8])


def test_no_foot_starts_inside_a_step():
    tiles = {"stairs_up": {"step_height": [0, -0.15], "step_width": 0.2, "platform": 0.2}}
    tiles |= dict.fromkeys(["rough", "hill", "hollow", "stairs_down", "obstacles"])
    envs = gym.make_vec(
        ROUGH, num_envs=16, config={"terrain": {"levels": 1, "tiles": tiles}, "events": {"start_joints": None}}
    )
    envs.reset(seed=0)
    feet = envs.robot.get_link_pose([name for name in envs.robot.link_names if name.endswith("foot")])
    lowest = (feet[..., 2] - envs.terrain.get_heights(feet)).amin(1)
    close([lowest.min(), lowest.median()], 0.022, 2e-3)  # A foot's radius.


def test_leaving_the_terrain_is_a_time_out(envs):
    envs.robot.set_local_pose([-6.5, 0, 0.4, 0, 0, 0, 1], env_ids=[3])
    _, _, terminated, truncated, _ = envs.step(ZERO)
    assert truncated.nonzero().tolist() == [[3]] and not terminated.any()


def test_the_scan_and_the_rim_follow_their_formulas_on_robots_that_fly_off_the_terrain():
    config = {"events": {"push": None}, "sim": {"ground": False}, "sensor": [{"uid": "scan", "resolution": 0.5}]}
    envs = gym.make_vec(ROUGH, num_envs=4, config=config, autoreset_mode="Disabled")
    envs.reset(seed=0)
    terrain, (low, high), seen = envs.terrain, envs.terrain.bounds, set()
    outward = torch.tensor([[1.0, 0], [-1, 0], [0, 1], [0, -1]])
    start = (low + high) / 2 + outward * ((high - low) / 2 - 1.6)
    pose = envs.robot.get_local_pose()
    envs.robot.set_local_pose(torch.cat([start, terrain.get_heights(start)[:, None] + 1.6, pose[:, 3:]], 1))
    envs.robot.set_velocity(torch.nn.functional.pad(3 * outward, (0, 1)), [0, 0, 2])
    offsets = torch.tensor(envs.sim.get_sensor("scan").cfg.rays()[0], dtype=torch.float32)
    for _ in range(22):
        obs, *_, info = envs.step(ZERO[:4])
        base = envs.robot.get_local_pose()
        points = base[:, None, :2] + rotate(yaw_frame(base)[:, None, 3:], offsets)[..., :2]
        is_void = ((points < low) | (points > high)).any(2)
        expected = (base[:, 2:3] - terrain.get_heights(points) - 0.314).clamp(-1, 1).where(~is_void, 1)
        close(obs["critic"][:, envs.observation_layout["critic"]["height_scan"]], expected, 1e-3)
        is_near = ((base[:, :2] < low + 1) | (base[:, :2] > high - 1)).any(1)
        assert torch.equal(info["terminations"]["off_terrain"], is_near)
        seen |= {(bool(is_near.all()), bool((is_void.any(1) & (expected < 1).any(1)).all()))}
    assert {(False, False), (True, True)} <= seen


def test_one_file_describes_a_scene_and_its_typos_are_placed(tmp_path):
    text = f"""
        task: {VELOCITY_TASK}
        sim: {{physics_dt: 5e-3}}
        terrain: {{levels: 1, tile_size: 3, tiles: {{steps: {{tile_type: Stairs, step_height: [0, 5e-2]}}}}}}
        rigid_object: [{{uid: crate, shape: {{shape_type: Cube, size: [0.2, 0.2, 0.2]}}, init_pos: [3, 0, 0.1]}}]
        light: [{{uid: lamp}}]
        sensor: [{{uid: imu, sensor_type: Imu, offset: {{parent: head}}, noise: {{lin_acc: {{std: 1e-2}}}}}}]
        observed_sensors: [imu]
        events: {{place: {{func: "embodichain.lab.gym.terms:PlaceOnTerrain"}}}}
    """
    (path := tmp_path / "scene.yaml").write_text(text)
    envs = gym.make_vec(VELOCITY_TASK, config=path)
    assert envs.reset(seed=0)[0]["sensor", "imu", "lin_acc"].shape == (1, 3)
    close(envs.robot.get_local_pose()[0, 2], 0.314 + 0.05)
    with pytest.raises(ValueError, match=f"scene.yaml: task: this config is for {VELOCITY_TASK}"):
        gym.make_vec(ROUGH, config=path)
    path.write_text(text.replace("step_height", "step_hieght"))
    with pytest.raises(ValueError, match=r"scene.yaml: terrain.tiles.steps: .*'step_hieght'.* are 'step_height'"):
        load_task(str(path))
