import re

import matplotlib.image
import pytest
from PIL import Image
from scenes import VELOCITY_TASK

from embodichain.bench import public_views
from embodichain.cli import main


def test_list_prints_the_tasks(capsys):
    main(["list"])
    assert VELOCITY_TASK in capsys.readouterr().out.splitlines()


def test_the_demo_walks_and_draws_its_gait(capsys, tmp_path):
    out = tmp_path / "new [folder]"
    main(["demo", "--num-envs", "4", "--seconds", "3", "--out", str(out)])
    printed = capsys.readouterr().out
    air_times = [float(seconds) for seconds in re.findall(r"_foot.* (0\.\d+) s", printed)]
    assert len(air_times) == 4 and all(0.15 < seconds < 0.5 for seconds in air_times)
    assert "env steps/s" in printed and " 0 falls" in printed
    assert all(matplotlib.image.imread(out / name)[..., :3].std() > 0.1 for name in ("gait.png", "cameras.png"))
    with Image.open(out / "walk.gif") as film:
        assert film.n_frames == 50


def test_bench_reports_each_size_and_the_memory(capsys):
    main(["bench", "--num-envs", "2", "8", "--seconds", "0.1", "--no-envpool", "--only", "steps"])
    printed = capsys.readouterr().out
    assert len(re.findall(r"\d%", printed)) == 4 and "Projection" in printed
    assert 0 < float(re.search(r"Memory: ([\d.]+) KB", printed)[1]) < 50


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["demo", "--num-envs", "0"], "num_envs"),
        (["demo", "--out", __file__], "exists"),
        (["bench", "--task", "EmbodiChain/Quadruped-v0"], "Quadruped"),
        (["bench", "--config", "absent.yaml"], "absent.yaml"),
    ],
)
def test_bad_input_ends_in_a_message(arguments, message):
    with pytest.raises(SystemExit, match=message):
        main(arguments)


def test_bench_times_a_public_scene_through_its_own_camera(capsys, monkeypatch):
    monkeypatch.setattr(public_views, "SIZES", (8, 16))
    public_views.report_public_views(0.01, tuple(x for x in public_views.TUNED_ON if "cartpole" in x.name))
    printed = capsys.readouterr().out
    assert "cartpole, fixed" in printed and len(re.findall(r"\d\.\dx", printed)) == 6
