"""Colours against the lighting equation, and against where a texture's texels must fall."""

import matplotlib.image
import numpy as np
import pytest
import torch
from PIL import Image
from scenes import add_ball, add_camera, close

from embodichain.lab.sim.cfg import ArticulationCfg, LightCfg

NO_SUN = '<light diffuse="0 0 0" specular="0 0 0"/>'
DARK = '<visual><headlight active="0"/></visual>'
BRIGHT = '<visual><headlight ambient="1 1 1" diffuse="0 0 0" specular="0 0 0"/></visual>'
ABOVE = {"eye": (0, 0, 3), "target": (0, 0, 0), "up": (0, 1, 0)}
RED, GREEN, BLUE, WHITE = np.eye(3)[0], np.eye(3)[1], np.eye(3)[2], np.ones(3)


@pytest.fixture
def scene(make_sim, mjcf, tmp_path):
    matplotlib.image.imsave(
        tmp_path / "quarters.png", np.array([[RED, GREEN], [BLUE, WHITE]]).repeat(16, 0).repeat(16, 1)
    )

    def make(geoms, sections, **options):
        sim = make_sim(ground=False, **options)
        sim.add_articulation(ArticulationCfg(fpath=mjcf(f"{NO_SUN}<body>{geoms}</body>", sections)))
        return sim

    return make


def rgb(camera):
    return camera.get_data()["color"][0, ..., :3] / 255


@pytest.mark.parametrize("geom", ['type="sphere" size="1"', 'type="mesh" mesh="ball"'])
@pytest.mark.parametrize("light_type", ["directional", "point"])
def test_a_matte_ball_is_lit_by_lamberts_law_with_smooth_normals(scene, geom, light_type):
    assets = '<asset><mesh name="ball" builtin="sphere" params="2"/>'
    assets += '<material name="m" specular="0" rgba="1 .5 .2 1"/></asset>'
    sim = scene(f'<geom {geom} material="m"/>', DARK + assets)
    cfg = LightCfg(uid="lamp", light_type=light_type, intensity=0.9, init_pos=(3, 0, 4), direction=(-3, 0, -4))
    assert sim.add_light(cfg) is sim.get_light("lamp")
    camera = add_camera(sim, extrinsics=ABOVE, enable_position=True)
    data = camera.get_data()[0]
    points = data["position"][data["mask"] > 0]
    to_light = torch.tensor([3.0, 0, 4]) - points * (light_type == "point")
    cosines = torch.cosine_similarity(points, to_light).clamp(min=0)
    close(rgb(camera)[data["mask"] > 0], 0.9 * cosines[:, None] * torch.tensor([1, 0.5, 0.2]), 0.03)


def test_a_spot_lights_its_cone_and_a_highlight_lies_at_the_mirror_angle(scene):
    sim = scene(
        '<geom type="plane" size="0 0 1" material="m"/>', DARK + '<asset><material name="m" specular="1"/></asset>'
    )
    sim.add_light(LightCfg(light_type="spot", init_pos=(0, 0, 2), cutoff=20, intensity=0.5))
    camera = add_camera(sim, extrinsics=ABOVE, enable_position=True)
    radius = camera.get_data()["position"][0].norm(dim=-1)
    assert torch.equal(rgb(camera)[..., 0] > 0, radius < 2 * np.tan(np.radians(20)))
    close(rgb(camera)[24, 32], 0.5 + 0.3 * 0.5, 0.01)


@pytest.mark.parametrize("geom", ['type="sphere" size=".3"', 'type="mesh" mesh="ball"'])
def test_a_shadow_is_an_option_and_falls_where_it_must(scene, geom):
    assets = '<asset><mesh name="ball" builtin="sphere" params="3" scale=".3 .3 .3"/></asset>'
    sim = scene(f'<geom type="plane" size="0 0 1"/><geom {geom} pos="-1 0 1"/>', DARK + assets)
    sim.add_light(LightCfg(light_type="directional", direction=(1, 0, -1)))
    plain, shaded = (add_camera(sim, extrinsics=ABOVE, enable_shadows=x, enable_position=True) for x in (False, True))
    x, y, z = plain.get_data()["position"][0].unbind(-1)
    from_axis, on_floor = (x**2 / 2 + y**2).sqrt(), z < 1e-3
    assert (rgb(shaded)[on_floor & (from_axis < 0.29)] == 0).all() and (rgb(plain)[on_floor] > 0.2).all()
    assert torch.equal(rgb(shaded)[on_floor & (from_axis > 0.31)], rgb(plain)[on_floor & (from_axis > 0.31)])


@pytest.mark.parametrize(
    "geom",
    [
        'type="plane" size="1 1 1"',
        'type="box" size="1 1 .01"',
        'type="hfield" hfield="flat"',
        'type="mesh" mesh="tile"',
    ],
)
def test_a_texture_lies_on_a_surface_as_it_does_in_its_file(scene, geom):
    assets = """<asset><texture name="t" type="2d" file="quarters.png"/><material name="m" texture="t"/>
        <hfield name="flat" nrow="2" ncol="2" size="1 1 .01 .01"/>
        <mesh name="tile" vertex="-1 -1 0  1 -1 0  1 1 0  -1 1 0  0 0 -1" texcoord="0 1  1 1  1 0  0 0  .5 .5"
              face="0 1 2  0 2 3  1 0 4  2 1 4  3 2 4  0 3 4"/></asset>"""
    image = rgb(add_camera(scene(f'<geom {geom} material="m"/>', BRIGHT + assets), extrinsics=ABOVE))
    close(image[[14, 14, 34, 34], [22, 42, 22, 42]], [RED, GREEN, BLUE, WHITE], 0.01)


def test_cube_textures_and_the_sky_show_the_right_faces(scene, tmp_path):
    faces = np.array([RED, GREEN, BLUE, WHITE, RED + GREEN, RED + BLUE])
    matplotlib.image.imsave(tmp_path / "cube.png", faces[None].repeat(8, 0).repeat(8, 1))
    source = 'file="cube.png" gridsize="1 6" gridlayout="RLUDFB"'
    assets = (
        f'<asset><texture name="t" {source}/><texture type="skybox" {source}/><material name="m" texture="t"/></asset>'
    )
    camera = add_camera(scene('<geom type="box" size=".3 .2 .1" material="m"/>', BRIGHT + assets))
    axes = np.eye(3).repeat(2, 0) * [[1], [-1], [1], [-1], [1], [-1]]
    for axis, on_box, in_sky in zip(axes, faces, faces[[0, 1, 5, 4, 2, 3]], strict=True):
        camera.look_at(2 * axis, 0 * axis)
        close(rgb(camera)[24, 32], on_box, 0.01)
        camera.look_at(2 * axis, 3 * axis)
        close(rgb(camera)[24, 32], in_sky, 0.01)


def test_a_cube_texture_stays_sharp_on_a_thin_board(scene):
    assets = """<asset><texture name="t" type="cube" file="quarters.png"/><material name="m" texture="t"/></asset>"""
    board = '<geom type="box" size=".002 1 1" zaxis="1 0 0" material="m"/>'
    corners = rgb(add_camera(scene(board, BRIGHT + assets), extrinsics=ABOVE))[[14, 14, 34, 34], [22, 42, 22, 42]]
    close(sorted(corners.round().tolist()), sorted(np.array([RED, GREEN, BLUE, WHITE]).tolist()))
    close(corners, corners.round(), 0.01)


def test_a_distant_floor_does_not_shimmer(scene):
    assets = """<asset><texture name="t" type="2d" builtin="checker" rgb1="1 1 1" rgb2="0 0 0" width="64" height="64"/>
        <material name="m" texture="t" texuniform="true" texrepeat="4 4"/></asset>"""
    camera = add_camera(scene('<geom type="plane" size="0 0 1" material="m"/>', BRIGHT + assets))
    for x in (0, 0.07, 0.13):
        camera.look_at([x, 0, 1], [x + 3, 0.4, 0])
        depth, grey = camera.get_data()["depth"][0], rgb(camera)[..., 0]
        close(grey[depth > 7], 0.5, 0.02)
        assert grey[(depth > 0) & (depth < 1.6)].std() > 0.3


def test_antialiasing_blends_colour_at_edges_and_nothing_else(scene):
    sim = scene('<geom type="plane" size="0 0 1" rgba="0 0 0 1"/><geom size="1" rgba="1 1 1 1"/>', BRIGHT)
    plain, smooth = (add_camera(sim, extrinsics=ABOVE, enable_antialiasing=x) for x in (False, True))
    assert len(rgb(plain).unique()) == 2 and len(rgb(smooth).unique()) > 3
    assert rgb(smooth)[..., 0].sum() == pytest.approx(np.pi * 60**2 / 8, rel=0.003)
    assert torch.equal(plain.get_data()["depth"], smooth.get_data()["depth"])


def test_a_translucent_geom_tints_what_is_behind_it_but_has_its_own_depth(scene):
    geoms = '<geom type="plane" size="0 0 1" rgba="0 0 1 1"/><geom size="1" rgba="1 0 0 .25"/>'
    geoms += '<geom size="2" rgba="0 1 0 0"/>'
    camera = add_camera(scene(geoms, BRIGHT), extrinsics=ABOVE)
    close(rgb(camera)[[24, 0], [32, 0]], [[0.25, 0, 0.75], BLUE], 0.01)
    close(camera.get_data()["depth"][0, 24, 32], 2, 1e-3)


def test_images_do_not_depend_on_the_threads_or_the_batch(make_sim):
    images = []
    for num_envs, threads in ((1, 1), (9, 3)):
        sim = make_sim(num_envs, num_threads=threads)
        add_ball(sim, radius=0.4)
        images.append(
            add_camera(sim, width=250, height=200, extrinsics={"eye": (2, 1, 1), "target": (0, 0, 0.5)}).get_data()
        )
    assert (images[1] == images[0].expand(9)).all()


@pytest.mark.parametrize(
    ("texture", "light", "level"),
    [
        ('type="2d" colorspace="sRGB"', 1, 105),
        ('type="cube" colorspace="sRGB"', 1, 172),
        ('type="2d" colorspace="linear"', 1, 172),
        ('type="2d" colorspace="linear"', 2, 172),  # OpenGL cuts the light off at 1 before the texture.
    ],
)
def test_l3_a_grey_texture_has_the_level_that_mujocos_renderer_gives(scene, tmp_path, texture, light, level):
    Image.new("RGB", (8, 8), (172,) * 3).save(tmp_path / "grey.png")
    assets = (
        f'<asset><texture name="t" file="grey.png" {texture}/><material name="m" texture="t" specular="0"/></asset>'
    )
    geoms = '<geom type="box" size="1 1 .1" material="m"/>' + '<light directional="true" diffuse="1 1 1"/>' * light
    close(255 * rgb(add_camera(scene(geoms, DARK + assets), extrinsics=ABOVE))[24, 32], level, 1)


def test_l3_a_lit_file_that_says_nothing_of_a_headlight_has_mujocos(scene):
    sim = scene('<geom type="box" size="1 1 .1" material="m"/>', '<asset><material name="m" specular="0"/></asset>')
    close(rgb(add_camera(sim, extrinsics=ABOVE))[24, 32], 0.1 + 0.4, 0.005)  # Its ambient and its diffuse light.


def test_translucent_layers_all_blend_in_order(scene):
    geoms = '<geom type="box" size="1 1 .1" pos="0 0 1" rgba="1 0 0 .5"/><geom size=".3" rgba="0 1 0 .5"/>'
    camera = add_camera(scene(geoms + '<geom type="plane" size="0 0 1" rgba="0 0 1 1"/>', BRIGHT), extrinsics=ABOVE)
    close(rgb(camera)[24, 32], [0.5, 0.25, 0.25], 0.01)
