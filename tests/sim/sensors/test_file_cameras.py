"""`CameraCfg(from_file=...)` beside MuJoCo's own cameras."""

import mujoco
import numpy as np
import pytest
import torch
from public_files import MENAGERIE, METAWORLD
from scenes import ARM, add_camera, centre_of, close, plain_data

from embodichain.cli import main
from embodichain.lab.sim.cfg import ArticulationCfg

MODES = "fixed", "track", "trackcom", "targetbody", "targetbodycom"
CAMERAS = "".join(f'<camera name="{x}" mode="{x}" target="base" pos=".2 -.9 .4" euler="1 .2 .3"/>' for x in MODES)


def test_each_mode_moves_as_in_mujoco(make_sim, mjcf):
    path = mjcf(ARM.replace('<site name="tip"', CAMERAS + '<site name="tip"'))
    sim, model = make_sim(2), mujoco.MjModel.from_xml_path(str(path))
    arm = sim.add_articulation(ArticulationCfg(uid="arm", fpath=path))
    cameras = {mode: add_camera(sim, from_file=f"arm/{mode}") for mode in MODES}
    sim.add_articulation(ArticulationCfg(uid="later", fpath=path, init_pos=(3, 0, 0)))
    arm.set_qpos(qpos := [[0.3, -0.5, 1.0], [-1.0, 0.7, 0.2]])
    data = mujoco.MjData(model)
    for env, data.qpos in enumerate(qpos):
        mujoco.mj_fwdPosition(model, data)
        for mode, camera in cameras.items():
            pose = camera.get_arena_pose(to_matrix=True)[env]
            close(pose[:3, 3], data.camera(mode).xpos)
            close(pose[:3, :3].flatten(), data.camera(mode).xmat)


def test_a_files_cameras_move_with_the_file(make_sim, mjcf):
    path, images = (
        mjcf(ARM.replace("</body>\n</body>", f"</body>{CAMERAS}</body>") + '<camera name="loose" pos="0 0 3"/>'),
        [],
    )
    for placing in ({}, {"init_pos": (1, 2, 3)}):
        sim = make_sim(ground=False)
        sim.add_articulation(ArticulationCfg(fpath=path, **placing))
        images.append(torch.cat([add_camera(sim, from_file=x).get_data()["depth"] for x in (*MODES, "loose")]))
    assert images[0].flatten(1).any(1).all()
    close(images[1], images[0], 1e-3)


@pytest.mark.parametrize("lens", ['fovy="70"', 'sensorsize=".004 .003" focal=".003 .002" principal=".0004 -.0003"'])
def test_a_mark_falls_where_mujocos_viewing_frustum_puts_it(make_sim, mjcf, lens):
    bodies = f'<camera name="eye" resolution="640 480" {lens}/><body pos=".3 .2 -2"><geom size=".05"/></body>'
    sim = make_sim(ground=False)
    sim.add_articulation(ArticulationCfg(fpath=mjcf(bodies)))
    model, view, choice = sim.mj_model, mujoco.MjvScene(sim.mj_model, 10), mujoco.MjvCamera()
    choice.type, choice.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, 0
    mujoco.mjv_updateCamera(model, plain_data(model), choice, view)
    eye = view.camera[0]
    height = eye.frustum_top - eye.frustum_bottom
    width, (x, y) = 2 * eye.frustum_width or height * 4 / 3, np.array([0.3, 0.2]) / 2 * eye.frustum_near
    expected = 320 * (0.5 + (x - eye.frustum_center) / width), 240 * (eye.frustum_top - y) / height
    close(centre_of(add_camera(sim, from_file="eye", width=320, height=240).get_data()["mask"][0] > 0), expected, 0.3)


def test_a_bad_from_file_is_named(make_sim, mjcf):
    sim, path = make_sim(), mjcf(ARM + '<camera name="wrist"/><camera name="plan" projection="orthographic"/>')
    for uid in "ab":
        sim.add_articulation(ArticulationCfg(uid=uid, fpath=path, init_pos=(ord(uid), 0, 1)))
    for fields, message in [
        ({"from_file": "a/writs"}, "a/wrist"),
        ({"from_file": "wrist"}, "ambiguous"),
        ({"from_file": "a/plan"}, "orthographic"),
        ({"from_file": "a/wrist", "extrinsics": {"pos": (1, 0, 0)}}, "leave out extrinsics"),
    ]:
        with pytest.raises(ValueError, match=message):
            add_camera(sim, **fields)
    assert not sim.sensors


@pytest.mark.filterwarnings("ignore:.*sets options")
@pytest.mark.parametrize(
    ("file", "words"),
    [
        (
            METAWORLD / "sawyer_coffee.xml",
            ["robot/gripperPOV", "Loose objects: obj, mocap.", "is fixed", "tablelink", "step: 2.5 ms"],
        ),
        (MENAGERIE / "google_barkour_vb/scene.xml", ["robot/track", "trackcom", "accelerometer", "Furniture: floor."]),
    ],
)
def test_inspect_lists_what_a_file_brings(tmp_path, capsys, file, words):
    main(["inspect", str(file), "--out", str(tmp_path / "robot.png")])
    printed = capsys.readouterr().out
    assert [word for word in words if word not in printed] == []
