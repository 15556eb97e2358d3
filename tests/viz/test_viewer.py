"""`embodichain view`, in headless Chromium."""

import io
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import torch
import viser
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from scenes import close
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from embodichain.cli import main
from embodichain.cli.driver import Driver
from embodichain.learn.policy import SHIPPED_RUN
from embodichain.viz.viewer import Viewer
from embodichain.viz.viewer_server import Server

SENSORS = [
    "sensor.<b>eye={sensor_type: Camera, width: 80, height: 40, enable_mask: false,"
    " extrinsics: {parent: head, eye: [0.02, 0, 0], target: [1, 0, -0.3]}}",
    "sensor.lidar={sensor_type: Lidar, vertical_fov: [-30, -10], channels: 6,"
    " ignore_parent: true, offset: {parent: robot, pos: [0, 0, 0.1]}}",
    "sensor.film={width: 240, height: 120, enable_antialiasing: false}",
    "events.push=null",
]
FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    "--use-angle=swiftshader",
    "--enable-unsafe-swiftshader",
]


@pytest.fixture
def server():
    command = ["-m", "embodichain", "view", "EmbodiChain/QuadrupedVelocity-v0", "--port", "0", "--set", *SENSORS]
    with psutil.Popen([sys.executable, *command], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process, next(found[0] for line in process.stdout if (found := re.search(r"http\S+", line)))
        finally:
            process.kill() if process.poll() is None else None


def pixels_like(page, colour):
    scene = np.array(Image.open(io.BytesIO(page.screenshot())).convert("RGB"))[:, :500].astype(int)
    return (np.abs(scene - colour).max(2) < 60).sum()


def test_the_page_shows_the_scene_and_obeys_its_controls(server, tmp_path):
    if (chromium := os.environ.get("EMBODICHAIN_TEST_CHROMIUM") or shutil.which("chromium")) is None:
        pytest.skip("there is no chromium on PATH")
    process, url = server
    assert {x.laddr.ip for x in process.net_connections() if x.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=FLAGS).new_page(
            viewport={"width": 900, "height": 600}
        )
        page.set_default_timeout(45_000), expect.set_options(timeout=45_000)
        page.goto(url)
        steps = page.locator("input:disabled")
        expect(steps).to_have_value(re.compile(r"\d\d+"))
        page.get_by_role("checkbox", name="Pause").check()
        page.get_by_role("button", name="Reset").click()
        expect(steps).to_have_value("0")
        for _ in range(3):
            page.get_by_role("button", name="Step", exact=True).click()
        expect(steps).to_have_value("3")
        page.get_by_role("textbox", name="Env").fill("2")
        for text in ("Cameras: sensor", "Cameras: record", "<b>eye: depth", "feet_air_time", "rear_left_foot"):
            expect(page.get_by_text(text).first).to_be_attached()
        steers = page.get_by_role("checkbox", name="Steer")
        expect(steers).not_to_be_checked()
        page.get_by_role("button", name="Step", exact=True).focus()
        page.keyboard.down("i")
        expect(page.get_by_role("slider").first).to_have_attribute("aria-valuenow", "1")
        expect(steers).to_be_checked()
        page.keyboard.up("i")
        page.evaluate("navigator.getGamepads = () => [null, {axes: [0.5, 0, -1], buttons: []}]")
        expect(page.get_by_role("slider").nth(1)).to_have_attribute("aria-valuenow", "-0.25")
        expect(page.get_by_role("slider").nth(2)).to_have_attribute("aria-valuenow", "1")
        page.screenshot(path=tmp_path / "page.png")  # To look at.
        # The robot, the lidar's points and the arrows of the contact forces.
        assert all(pixels_like(page, colour) > 30 for colour in ((230, 150, 50), (230, 40, 160), (200, 30, 30)))
    process.send_signal(signal.SIGINT)
    assert process.wait(30) == 0


@pytest.fixture
def viewing():
    """A viewer of the shipped policy in episodes of 30 steps, and a function that steps it as `view` does."""
    changes = {"max_episode_steps": 30, "commands": {"velocity": {"heading": [-3, 3], "every": [0.1, 0.1]}}}
    driver = Driver(str(SHIPPED_RUN.path), [changes], 3, None, None)
    driver.reset(0)
    viewer, rewards, step = Viewer(driver.env, port=0), [], driver.env.step
    driver.envs = SimpleNamespace(step=lambda action: (result := step(action), rewards.append(result[1]))[0])

    def run(steps):
        for _ in range(steps):
            assert viewer.take_request() == "step"
            viewer.note_step(driver.step())
        return torch.stack(rewards)

    yield viewer, driver.env, run
    viewer.close()


def test_w1_w3_the_plots_have_what_each_env_was_paid_across_episodes_and_while_paused(viewing):
    viewer, env, run = viewing
    rewards = run(70)
    viewer._pause.value = True
    for picked in (0, 2):
        viewer._picker.value, viewer._panels_shown_at = picked, 0
        viewer.refresh()
        close(sum(viewer._plots["reward"]._plot.data[1:]) * env.control_dt, rewards[:, picked], 1e-5)
        close(viewer._scene._root.position[:2], -env.robot.get_local_pose()[picked, :2])
    centre, viewer._follow.value = viewer._scene._root.position, False
    viewer.refresh()
    close(viewer._scene._root.position, centre)


def test_steering_holds_one_envs_command_and_pushes_its_robot(viewing):
    viewer, env, run = viewing
    viewer._picker.value, steering = 1, viewer._steering
    steering._sliders[0].value, steering._sliders[2].value, steering._steers.value = 0.8, -0.5, True
    for _ in range(25):
        run(1)
        close(env.commands["velocity"][1], [0.8, 0, -0.5])
        assert env.commands["velocity"][0, 0] != 0.8
    before = env.robot.live.linear_velocity.clone()
    steering._pushes.put(None)
    viewer.take_request()
    close(env.robot.live.linear_velocity - before, [[0, 0, 0], [0, 1, 0], [0, 0, 0]], 0.15)


def test_an_address_that_is_not_this_machines_is_refused():
    with pytest.raises(SystemExit, match="cannot listen on"):
        main(["view", "EmbodiChain/CartpoleCamera-v0", "--host", "127.0.0.1 "])


def test_only_the_viewers_own_page_is_sent_the_scene():
    server = Server("127.0.0.1", 0)
    own = f"127.0.0.1:{server.get_port()}"

    def first_message(host, origin):
        with socket.create_connection(("127.0.0.1", server.get_port())) as link:
            protocols = [f"viser-v{viser.__version__}"]
            with connect(f"ws://{host}", sock=link, origin=origin, subprotocols=protocols) as page:
                return page.recv(30)

    try:
        for host in (own, "localhost:9000", "[::1]:9000", "localhost"):  # All but the first are tunnels.
            assert first_message(host, f"http://{host}")
        others = [(own, "https://site.example"), (own, "http://127.0.0.1:1"), (own, "null")]
        for host, origin in [*others, ("site.example:8080", "http://site.example:8080")]:
            with pytest.raises(InvalidStatus, match="403"):
                first_message(host, origin)
    finally:
        server.stop()
