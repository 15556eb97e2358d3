"""An exported bundle, in a process that has only plain MuJoCo, against the env that its policy was trained in."""

import json
import subprocess
import sys

import matplotlib.image
import mujoco
import numpy as np
import onnxruntime
import pytest
import torch
import yaml
from scenes import RELEASED_RUN, close

from embodichain.cli import main
from embodichain.learn.plain_runner import Runner
from embodichain.learn.policy import SHIPPED_RUN, Policy

WITHOUT_US = (
    "import runpy, sys; sys.modules.update(torch=None, embodichain=None, warp=None); sys.argv.pop(0);"
    "runpy.run_path(sys.argv[0], run_name='__main__')"
)
NOISY = "angular_velocity", "gravity", "joint_positions", "joint_velocities"
CALM = {
    "observations": {"policy": {"terms": {name: {"noise": 0} for name in NOISY}}},
    "events": {"push": None, "start_pose": None, "start_joints": None},
    "commands": {"velocity": {"forward": [0.6, 0.6], "lateral": [0.2, 0.2], "yaw": [0.3, 0.3], "standing": 0}},
}


def run(*words):
    main([str(word) for word in words])


def plain_rollout(folder, *flags):
    command = [sys.executable, "-c", WITHOUT_US, folder / "deploy/run.py", "--out", folder / "path.npy", *flags]
    subprocess.run([str(word) for word in command], check=True)
    return np.load(folder / "path.npy")


def own_rollout(source, steps, *changes):
    with Policy(source, *changes) as policy:
        obs, ended, path = policy.env.reset(seed=0)[0], None, []
        for _ in range(steps):
            obs, *_, info = policy.env.step(policy(obs, ended))
            ended = info["_log"]
            path.append(policy.env.sim.world.backend.state("qpos")[0].numpy().copy())
    return np.array(path)


def barely_trained(folder, task):
    """Its actor is made to depend strongly on all of its inputs."""
    (folder / "task.yaml").write_text(yaml.safe_dump(task))
    run("train", folder / "task.yaml", "--out", folder / "run", "--num-envs", 4, "--max-steps", 1)
    checkpoint = torch.load(path := next((folder / "run/checkpoints").iterdir()))
    weights = checkpoint["policy_state_dict"]
    weights[[name for name in weights if name.startswith("mlp") and name.endswith("weight")][-1]] *= 5
    weights["obs_normalizer._std"].clamp_(min=0.3)
    torch.save(checkpoint, path)
    run("export", folder / "run")
    return folder / "run"


@pytest.mark.parametrize("source", [SHIPPED_RUN.path, RELEASED_RUN])
def test_the_runner_walks_as_our_env_does(tmp_path, source):
    run("export", source, "--out", tmp_path / "walk.onnx")
    plain = plain_rollout(tmp_path, "--command", 0.6, 0.2, 0.3, "--seconds", 1, "--noise", 0)
    close(plain, own_rollout(source, 50, CALM), 2e-3)
    walked = plain_rollout(tmp_path, "--command", 0.6, 0, 0, "--seconds", 4)[-1]
    assert np.linalg.norm(walked[:2]) == pytest.approx(2.4, rel=0.2) and walked[2] > 0.2
    stored = onnxruntime.InferenceSession(tmp_path / "walk.onnx").get_modelmeta().custom_metadata_map["deploy"]
    assert json.loads(stored) == (described := yaml.safe_load((tmp_path / "deploy.yaml").read_text()))
    assert described["control_period"] == 0.02 and described["commands"]["velocity"]["forward"] == [-1, 1]
    assert described["inputs"]["policy"]["terms"][4]["columns"] == [21, 33]


def test_it_rebuilds_a_scan_a_depth_image_a_history_a_memory_and_motors(tmp_path):
    eye = {"uid": "eye", "sensor_type": "Camera", "width": 12, "height": 10, "far": 3, "enable_color": False}
    eye["extrinsics"] = {"parent": "head", "eye": [0.03, 0, 0], "target": [1, 0.1, -0.7]}
    task = CALM | {
        "task": "EmbodiChain/QuadrupedRough-v0",
        "terrain": {"levels": 1, "tile_size": 2, "tiles": dict.fromkeys(["rough", "hill", "hollow", "stairs_up"])},
        "robot": {"joint_drive_props": {"no_load_speed": 3}},
        "sensor": [eye, {"uid": "scan", "size": [1.7, 0.3], "resolution": 0.13}],
        "observed_sensors": ["eye"],
        "events": CALM["events"] | {"place": None},
        "terminations": {"off_terrain": None},
        "curriculum": {"levels": None},
        "train": {"frames": 2, "actor": {"inputs": ["policy", "eye/depth"], "memory": "lstm"}},
    }
    task["terrain"]["tiles"] |= {"obstacles": None, "stairs_down": {"step_height": [0, 0]}}
    task["train"]["actor"]["convolutions"] = [[4, 3, 2]]
    terms = {name: {"noise": 0} for name in (*NOISY, "height_scan")}
    folder = barely_trained(tmp_path, task | {"observations": {"policy": {"history": 3, "terms": terms}}})
    plain = plain_rollout(folder, "--command", 0.6, 0.2, 0.3, "--seconds", 0.5, "--noise", 0, "--terrain")
    close(plain, own_rollout(folder, 25), 5e-3)
    assert np.ptp(plain[:, 7:], axis=0).max() > 0.1


def test_it_follows_a_clip(tmp_path):
    task = {
        "task": "EmbodiChain/MotionTracking-v0",
        "observations": {
            "policy": {"terms": {name: {"noise": 0} for name in (*NOISY, "turn_to_reference", "posture_errors")}}
        },
        "commands": {"motion": {"joint_noise": 0, "velocity_noise": 0}},
        "events": {"push": None},
    }
    folder = barely_trained(tmp_path, task)
    close(plain_rollout(folder, "--seconds", 0.6), own_rollout(folder, 30), 5e-3)


@pytest.mark.filterwarnings("ignore:.*repaired")
def test_a_urdf_with_textures_becomes_a_scene_that_stands_alone(tmp_path, robots):
    urdf = robots / "anymal_c/urdf/anymal_c.urdf"
    small = ["--num-envs", 2, "--max-steps", 1, "--set", f"robot.fpath={urdf}", "sim.ground_friction=0.3"]
    run("train", "configs/anymal_c.yaml", "--out", tmp_path, *small, "train.mirror=false")
    run("export", tmp_path)
    runner = Runner(tmp_path / "deploy.yaml")
    for _ in range(20):
        runner.step()
    with Policy(tmp_path) as policy:
        close(runner.model.body_mass, policy.env.sim.mj_model.body_mass, 1e-3)
    mujoco.mj_forward(runner.model, runner.data)
    close(runner.data.contact.friction[:, 0], 0.3)
    assert runner.data.ncon >= 4 and runner.root.xpos[2] > 0.4


def test_export_leaves_a_users_own_files_alone(tmp_path):
    (tmp_path / "deploy.yaml").write_text("mine")
    with pytest.raises(SystemExit, match="that no export wrote"):
        run("export", SHIPPED_RUN.path, "--out", tmp_path / "walk.onnx")
    assert (tmp_path / "deploy.yaml").read_text() == "mine" and (tmp_path / "walk.onnx").exists()


def test_a_sweep_finds_where_a_robot_that_stands_still_falls(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    still = ["max_episode_steps=205", "commands.velocity.standing=1", "sim.num_threads=1"]
    run(
        "eval",
        "EmbodiChain/QuadrupedVelocity-v0",
        "--policy=zero",
        "--sweep",
        "--episodes=4",
        "--json",
        "--set",
        *still,
    )
    results = json.loads(capsys.readouterr().out)
    falls = {name: [own["fall_rate"] for own in values.values()] for name, values in results.items()}
    assert falls["push"][0] == falls["mass"][0] == 0 and not any(falls["delay"]) and falls["push"][-1] > 0.4
    efforts = [own["rewards"]["joint_effort"] / own["episode_seconds"] for own in results["mass"].values()]
    assert efforts[2] / efforts[0] > 3  # Twice the weight takes at least twice the torque, which is squared.
    assert matplotlib.image.imread(tmp_path / "sweep.png")[..., :3].std() > 0.05
