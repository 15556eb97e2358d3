"""`embodichain view`."""

import contextlib
import time

from embodichain.cli.driver import Driver
from embodichain.utils.config_files import ConfigSource
from embodichain.viz.viewer import Viewer

_SECONDS_PER_REFRESH = 1 / 30


def run_view(source: str, changes: list[ConfigSource], num_envs: int, policy: str | None, host: str, port: int) -> None:
    """Serve the page, and step in real time, until Ctrl-C."""
    if not 0 <= port < 2**16:
        raise ValueError(f"--port must be from 0 to 65535, got {port}")
    driver = Driver(source, changes, num_envs, policy, default="clip", films=True)
    seed, shown_at = 0, 0.0
    driver.reset(seed)
    with contextlib.closing(driver.env), contextlib.closing(Viewer(driver.env, host, port)) as viewer:
        print(f"Open {viewer.url} in a browser. Ctrl-C ends it.", flush=True)
        with contextlib.suppress(KeyboardInterrupt):
            while True:
                started, request = time.monotonic(), viewer.take_request()
                if request == "reset":
                    driver.reset(seed := seed + num_envs)
                    viewer.clear()
                elif request == "step":
                    viewer.note_step(driver.step())
                if started - shown_at >= _SECONDS_PER_REFRESH:
                    viewer.refresh()
                    shown_at = started
                time.sleep(max(started + driver.env.control_dt - time.monotonic(), 0))
