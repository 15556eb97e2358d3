"""Draw other people's textured scenes beside `mujoco.Renderer`, and print how far the colours differ.

It needs the `mujoco` package and OpenGL. Without a display: install libosmesa6, and set MUJOCO_GL=osmesa.
"""

import sys
from pathlib import Path

import mujoco
import numpy as np
import tyro
from mujoco import mjtRndFlag
from PIL import Image

from embodichain.bench.scenes import HELD_OUT, TUNED_ON, PublicScene
from embodichain.lab.sim import SimulationManagerCfg
from embodichain.lab.sim.sensors import CameraCfg

MOST_LEVELS = 8
WITH_SKINS_AND_TENDONS = (
    PublicScene("dm_control dog", TUNED_ON[-1].folder, "assets_dmc/dog.xml", ("y-axis", "head")),
    PublicScene("dm_control ball in cup", TUNED_ON[-1].folder, "assets_dmc/ball_in_cup.xml", ("cam0",)),
)
NOT_DRAWN = mjtRndFlag.mjRND_REFLECTION, mjtRndFlag.mjRND_SHADOW, mjtRndFlag.mjRND_HAZE


def pairs(scene: PublicScene, size: int) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Our picture and MuJoCo's through each camera, with sites and tendons. MuJoCo reads the file for itself."""
    model = mujoco.MjModel.from_xml_path(str(scene.path))
    data, found = mujoco.MjData(model), {}
    has_sky = bool((model.tex_type == mujoco.mjtTexture.mjTEXTURE_SKYBOX).any())
    with scene.load(SimulationManagerCfg(num_envs=1)) as sim, mujoco.Renderer(model, size, size) as peer:
        for name in ("qpos", "mocap_pos", "mocap_quat"):
            getattr(data, name).flat = sim.world.backend.state(name)[0].numpy()
        mujoco.mj_fwdPosition(model, data)
        for name in scene.cameras:
            cfg = CameraCfg(from_file=f"subject/{name}", width=size, height=size, enable_antialiasing=True)
            near, far = model.stat.extent * model.vis.map.znear, model.stat.extent * model.vis.map.zfar
            ours = sim.add_sensor(cfg.replace(near=near, far=far, enable_sites=True, enable_tendons=True)).get_data()[0]
            peer.update_scene(data, name)
            peer.scene.flags[list(map(int, NOT_DRAWN))] = False
            # We give a sky to a file that has none.
            colour = ours["color"][..., :3] * (has_sky or ours["mask"][..., None] > 0)
            found[name] = colour.numpy(), peer.render()
    return found


def main(out: Path = Path("build/colour"), size: int = 224, only: str = "") -> None:
    """Write a picture for each scene: ours, MuJoCo's and four times their difference, with a row for each camera."""
    out.mkdir(parents=True, exist_ok=True)
    worst = 0.0
    for scene in (x for x in TUNED_ON + HELD_OUT + WITH_SKINS_AND_TENDONS if only in x.name and not x.is_in_room):
        rows = []
        for name, (ours, theirs) in pairs(scene, size).items():
            difference = np.abs(ours.astype(int) - theirs)
            print(f"{scene.name + ', ' + name:45} {difference.mean():5.1f} levels")
            rows.append(np.hstack([ours, theirs, (4 * difference).clip(max=255)]))
            worst = max(worst, difference.mean())
        Image.fromarray(np.vstack(rows).astype(np.uint8)).save(out / f"{scene.name}.png")
    sys.exit(int(worst >= MOST_LEVELS))


if __name__ == "__main__":
    tyro.cli(main)
