"""Check that the real `lerobot` package reads our datasets: python scripts/check_lerobot.py OTHER_VENV/bin/python

It runs in an environment of its own, since it needs another torch. Its check is the second half of this file.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

TASK, POLICY = "EmbodiChain/ArmLift-v0", "embodichain.envs.arm_lift:scripted_action"


def write(folder: Path) -> None:
    from embodichain.cli import main
    from embodichain.data import Recording

    main(["record", TASK, "--policy", POLICY, "--out", str(folder / "ours"), "--episodes", "3", "--only-successes"])
    main(["convert", str(folder / "ours"), "--out", str(folder / "dataset")])
    keys = {
        "action": "action",
        "observation.state": ("qpos", "robot"),
        "next.reward": "reward",
        "observation.images.wrist": ("sensor", "wrist", "color"),
        "observation.images.stereo_right": ("sensor", "stereo", "color_right"),
    }
    episodes = list(Recording(folder / "ours"))
    np.savez(
        folder / "expected.npz", **{name: np.concatenate([x[key] for x in episodes]) for name, key in keys.items()}
    )


def read(folder: Path) -> None:
    import lerobot
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    dataset = LeRobotDataset("local/check", folder / "dataset", video_backend="pyav")
    frames = [dataset[index] for index in range(len(dataset))]
    print(
        f"lerobot {lerobot.__version__}: {dataset.num_episodes} episodes, {len(frames)} frames, {frames[0]['task']!r}"
    )
    for name, expected in np.load(folder / "expected.npz").items():
        found = np.stack([frame[name] for frame in frames])
        if "images" in name:
            found, expected = 255 * found.transpose(0, 2, 3, 1), expected[..., :3]
            error, shifted = abs(found - expected).mean(), abs(found[1:] - expected[:-1]).mean()
            print(f"{name}: off by {error:.2f} of 255 on average, and by {shifted:.2f} from the frame before")
            assert error < min(4, shifted)
        else:
            assert np.array_equal(found, expected), name
            assert np.allclose(dataset.meta.stats[name]["mean"], expected.mean(0), atol=1e-4), name
            print(f"{name}: equal")


if __name__ == "__main__":
    if len(sys.argv) == 3:
        read(Path(sys.argv[2]))
    elif len(sys.argv) == 2:
        with tempfile.TemporaryDirectory() as name:
            write(Path(name))
            sys.exit(subprocess.call([sys.argv[1], __file__, "read", name]))
    else:
        sys.exit(__doc__)
