"""Lights, and the look of a scene whose files bring none."""

import mujoco
import numpy as np
from mujoco import mjtBuiltin, mjtLightType, mjtTexture

from embodichain.lab.sim.cfg import LightCfg
from embodichain.lab.sim.scene.floors import GROUND
from embodichain.lab.sim.scene.part import Part, configured_pose, start_of


def light_part(uid: str, cfg: LightCfg) -> Part:
    """Compile one light, fixed to the world."""
    position, quat = configured_pose(cfg)
    mujoco.mju_rotVecQuat(direction := np.zeros(3), np.array(cfg.direction), quat)
    if np.linalg.norm(direction) < 1e-9:
        raise ValueError(f"the direction of light {uid!r} must not be zero")
    spec, colour = mujoco.MjSpec(), np.array(cfg.color) * cfg.intensity
    kind = getattr(mjtLightType, f"mjLIGHT_{cfg.light_type.upper()}")
    light = spec.worldbody.add_light(name="light", type=kind, pos=position, dir=direction, cutoff=cfg.cutoff)
    light.diffuse, light.specular, light.castshadow = colour, 0.3 * colour, cfg.cast_shadow
    model = spec.compile()
    return Part(uid, spec, model, start_of(mujoco.MjData(model)))


def complete_look(spec: mujoco.MjSpec, parts: list[Part]) -> None:
    """Give an assembled scene its first file's headlight, and a sun, a sky and a ground texture where it has none."""
    if authored := [part.model.vis.headlight for part in parts if part.spec.authored.visual_headlight]:
        for name in ("active", "ambient", "diffuse", "specular"):
            setattr(spec.visual.headlight, name, getattr(authored[0], name))
    elif not any(part.model.nlight and part.model.ngeom for part in parts):  # A file with lights looks as it was made.
        spec.visual.headlight.ambient = (0.2, 0.2, 0.2)
    if not spec.lights:
        sun = spec.worldbody.add_light(name="sun", type=mjtLightType.mjLIGHT_DIRECTIONAL, pos=(0, 0, 5))
        sun.dir, sun.diffuse, sun.specular = (-0.3, 0.2, -1), (0.55, 0.55, 0.52), (0.2, 0.2, 0.2)
    if not any(texture.type == mjtTexture.mjTEXTURE_SKYBOX for texture in spec.textures):
        sky = spec.add_texture(name="sky", type=mjtTexture.mjTEXTURE_SKYBOX, width=32, height=192)
        sky.builtin, sky.rgb1, sky.rgb2 = mjtBuiltin.mjBUILTIN_GRADIENT, (0.35, 0.55, 0.85), (1, 1, 1)
    if (ground := spec.geom(GROUND)) is not None and not ground.material:
        tiles = spec.add_texture(name=GROUND, type=mjtTexture.mjTEXTURE_2D, width=256, height=256)
        tiles.builtin, tiles.rgb1, tiles.rgb2 = mjtBuiltin.mjBUILTIN_CHECKER, (0.62, 0.66, 0.7), (0.46, 0.51, 0.57)
        material = spec.add_material(name=GROUND, texuniform=True, texrepeat=(2, 2), specular=0)
        material.textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = ground.material = GROUND
