"""Motion clips and the task that follows them, against plain MuJoCo and closed forms."""

import json

import gymnasium as gym
import imageio_ffmpeg
import mujoco
import numpy as np
import pytest
import torch
from embodichain.configs import FOLDER
from embodichain.envs.motion_tracking import motion, posture_errors
from public_files import MENAGERIE_HUMANOIDS
from scenes import QUADRUPED, close
from scipy.spatial.transform import Rotation

from embodichain.cli import main
from embodichain.cli.driver import Driver
from embodichain.lab.gym.motion_files import read_clip
from embodichain.utils.rotations import composed, quat_of_yaw

TASK = "EmbodiChain/MotionTracking-v0"
MODEL = mujoco.MjModel.from_xml_path(str(QUADRUPED))
JOINTS = [MODEL.joint(index).name for index in range(1, MODEL.njnt)]
ROOT = ["x", "y", "z", "qx", "qy", "qz", "qw"]
EXACT = {"joint_noise": 0, "velocity_noise": 0}


def gliding(fps=30, seconds=1):
    """At 0.5 m/s along X, turning at 1 rad/s, with every joint moving at 0.1 rad/s."""
    time = np.arange(round(fps * seconds) + 1)[:, None] / fps
    quats = Rotation.from_rotvec(time * (0, 0, 1)).as_quat()
    return np.c_[time * (0.5, 0, 0) + (0, 0, 0.5), quats, [0, 0.8, -1.6] * 4 + 0.1 * time]


def save(path, rows, header=()):
    np.savetxt(path, rows, delimiter=",", header=",".join(header), comments="")
    return path


def make(num_envs=1, **command):
    return gym.make_vec(TASK, num_envs=num_envs, config={"commands": {"motion": command}, "events": {"push": None}})


def test_the_posture_errors_are_what_an_imu_and_encoders_can_tell(tmp_path):
    still = np.tile(np.r_[0, 0, 0.5, 0, 0, 0, 1, [0, 0.8, -1.6] * 4], (31, 1))
    envs = make(3, fpath=save(tmp_path / "clip.csv", still), csv_fps=30, **EXACT)
    envs.reset(seed=0)
    envs.robot.set_local_pose(torch.tensor([[1, 2, 3, 0, 0, 0.6, 0.8]]), [1])
    envs.robot.set_velocity([[1, 2, 3], [0, 0, 0]], [[0, 0, 0], [0, 1, 0]], [1, 2])
    errors, data = posture_errors(envs), mujoco.MjData(MODEL)
    close(errors[:2], 0, 1e-5)
    data.qpos[7:] = still[0, 7:]
    mujoco.mj_forward(MODEL, data)
    height = data.subtree_com[1, 2] - data.body("front_left_foot").xpos[2]
    close(errors[2, 0], -height * motion(envs).fall_time, 3e-3)  # It tips forward over its feet at 1 rad/s.


@pytest.mark.parametrize("delimiter", [";", "\t"])
def test_a_spreadsheets_other_delimiters_give_the_same_clip(tmp_path, delimiter):
    np.savetxt(path := tmp_path / "clip.csv", gliding(), delimiter=delimiter)
    close(read_clip(path, JOINTS, 30).qpos, gliding()[:, 7:])


def test_a_clip_is_resampled_and_its_links_are_where_mujoco_puts_them(tmp_path):
    envs = make(fpath=save(tmp_path / "clip.csv", gliding()), csv_fps=30)
    frames, expected, data = motion(envs).frames, gliding(50), mujoco.MjData(MODEL)
    close(frames.qpos, expected[:, 7:], 1e-5), close(frames.qvel, 0.1, 1e-4)
    data.qpos, data.qvel = (
        np.r_[expected[20, [0, 1, 2, 6, 3, 4, 5]], expected[20, 7:]],
        [0.5, 0, 0, 0, 0, 1, *[0.1] * 12],
    )
    mujoco.mj_forward(MODEL, data)
    close(frames.poses[20, :, :3], data.xpos[1:], 1e-5)
    for body in range(1, MODEL.nbody):
        mujoco.mj_objectVelocity(MODEL, data, mujoco.mjtObj.mjOBJ_XBODY, body, twist := np.zeros(6), 0)
        close(frames.velocities[20, body - 1], np.roll(twist, 3), 1e-3)
    assert not frames.contacts.any()


def test_every_way_to_save_a_clip_gives_the_same_one(tmp_path):
    rows, order = gliding(), np.random.default_rng(0).permutation(12)
    shuffled, names = np.c_[rows[:, :7], rows[:, 7:][:, order]], [JOINTS[i] for i in order]
    timed = np.c_[np.arange(31) / 30, rows[:, [0, 1, 2, 6, 3, 4, 5]], rows[:, 7:]]
    files = [
        save(tmp_path / "named.csv", shuffled, ROOT + names),
        save(tmp_path / "timed.CSV", timed, ["Time", "x", "y", "z", "qw", "qx", "qy", "qz", *JOINTS]),
        tmp_path / "excel.csv",
        tmp_path / "mjlab.npz",
    ]
    files[2].write_bytes(b"\xef\xbb\xbf" + files[0].read_bytes().replace(b"\n", b"\r\n").replace(b",", b", ") + b"\r\n")
    bodies = {"body_pos_w": rows[:, None, :3], "body_quat_w": rows[:, None, [6, 3, 4, 5]]}
    np.savez(files[3], fps=[30], joint_pos=shuffled[:, 7:], joint_names=names, **bodies)
    for path in files:
        clip = read_clip(path, JOINTS, 30 if path.suffix == ".csv" else 7)
        close(np.c_[clip.root, clip.qpos], rows), close(clip.fps, 30)


@pytest.mark.parametrize(
    ("change", "fps", "message"),
    [
        (lambda rows: rows[:, :-1], 30, "11 joints after the root's pose, and the robot has 12"),
        (lambda rows: rows * 2, 30, "not of unit length in frame 0"),
        (lambda rows: np.where(np.arange(31)[:, None] == 9, np.nan, rows), 30, "NaN or inf, the first being frame 9"),
        (lambda rows: rows, None, "frame rate is unknown"),
        (lambda rows: rows, 1e-6, "two steps to an hour"),
        (lambda rows: rows[:1], 30, "two rows or more"),
    ],
)
def test_a_bad_clip_is_refused_with_its_cause(tmp_path, change, fps, message):
    with pytest.raises(ValueError, match=f"bad.csv: .*{message}"):
        make(fpath=save(tmp_path / "bad.csv", change(gliding())), csv_fps=fps)


def test_a_jump_and_a_foot_in_the_ground_are_reported(tmp_path):
    rows = gliding()
    rows[:, 2], rows[12, 8] = 0.2, 2.5
    with pytest.warns(UserWarning) as caught:
        make(fpath=save(tmp_path / "clip.csv", rows), csv_fps=30)
    assert "front_left_swing jumps at 50 rad/s" in str(caught[0].message) and "under the ground" in str(
        caught[1].message
    )


def test_link_errors_ignore_where_the_robot_stands_and_faces():
    envs = make(3, **EXACT)
    envs.reset(seed=0)
    clip, robot = motion(envs), envs.robot
    clip.place_robot(torch.arange(3), clip.frame)
    move = torch.cat([torch.tensor([[0, 0, 0], [1, 2, 0], [0, 0, 0.05]]), quat_of_yaw(torch.tensor([0, 0.5, 0]))], 1)
    robot.set_local_pose(composed(move, robot.get_local_pose()))
    close(clip.errors.link_positions.norm(dim=2).T, [0, 0, 0.05], 1e-5), close(clip.errors.link_angles, 0, 2e-3)
    close(clip.errors.anchor_turn[:, 2], [0, -0.5, 0], 1e-5), close(clip.errors.link_velocities[0], 0, 0.1)


def test_a_folder_is_played_clip_by_clip_from_each_beginning(tmp_path):
    for seconds in (0.2, 0.4):
        save(tmp_path / f"{seconds}.csv", gliding(seconds=seconds))
    changes = {"commands": {"motion": {"fpath": str(tmp_path), "csv_fps": 30}}}
    driver, lengths = Driver(TASK, [changes], 8, "clip", None), torch.zeros(8)
    driver.reset(0)
    for step in range(1, 21):
        info = driver.step()
        close(driver.env.robot.get_local_pose()[lengths == 0, 0], 0.01 * step, 1e-5)
        lengths[(lengths == 0) & info["metrics"]["success"].bool()] = step
    assert set(lengths.tolist()) == {10, 20}


def test_starts_gather_before_the_place_where_an_env_has_failed():
    envs = make(256)
    envs.reset(seed=0)
    clip = motion(envs)
    clip.frame[:] = 300
    envs.robot.set_local_pose([0, 0, 2, 0, 0, 0, 1])
    assert envs.step(torch.zeros(256, 12))[2].all()
    later = clip.frame[clip.frame > 1]
    assert len(later) / 256 == pytest.approx(0.75, abs=0.08)
    assert ((later > 250) & (later <= 326)).float().mean() == pytest.approx(0.6 + 0.4 / 6, abs=0.1)
    envs.reset(seed=0)
    assert not clip.failures.any() and clip.frame.float().std() > 100


def test_eval_starts_at_the_beginning_and_play_shows_the_ghost(tmp_path, capsys):
    sway = save(
        tmp_path / "sway.csv", np.loadtxt(FOLDER / "motions/quadruped_dance.csv", delimiter=",", skiprows=1)[:41, 1:]
    )
    task = [TASK, "--policy", "zero", "--set", f"commands.motion.fpath={sway}", "commands.motion.csv_fps=40"]
    main(["eval", "--episodes", "4", "--json", *task])
    result = json.loads(capsys.readouterr().out)
    assert result["success_rate"] == 1 and result["episode_seconds"] == pytest.approx(1)
    assert 0.005 < result["metrics"]["link_error"] < 0.06 and 0.01 < result["metrics"]["joint_error"] < 0.2
    colours, small = [], ["sensor.film.width=96", "sensor.film.height=64"]
    for policy in ("zero", "clip"):  # They start alike, and the second has no ghost.
        main(["play", "--seconds", "0.1", "--out", str(tmp_path), *task, *small, "--policy", policy])
        _, frame, *_ = imageio_ffmpeg.read_frames(str(tmp_path / "play.mp4"))
        colours.append(np.frombuffer(frame, np.uint8).reshape(-1, 3).astype(int))
    red, green, _ = (colours[0] - colours[1]).T
    assert 0.02 < (green - red > 30).mean() < 0.2


def test_a_real_dance_is_the_same_from_csv_and_from_mjlabs_own_kinematics(robots):
    stored = np.load((clip := robots.parent / "motions/J_ShortDance16_JazzWalk.csv").with_suffix(".npz"))
    config = {"robot": {"fpath": MENAGERIE_HUMANOIDS / "unitree_g1/g1.xml"}, "commands": {"motion": {"fpath": clip}}}
    envs = Driver(str(FOLDER / "g1_tracking.yaml"), [config], 1, "zero", None).env
    close(motion(envs).frames.poses[:500:5, :, :3], stored["body_pos_w"][:600:6], 0.02)
