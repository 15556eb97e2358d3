import contextlib
import os
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from stand_in_gpu import StandInGpu

from embodichain.lab.sim import SimulationManager, SimulationManagerCfg

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


# These tests spend their time compiling, not running.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true")

DEVICE = os.environ.get("EMBODICHAIN_TEST_DEVICE")
"""Where the tests that are marked for "warp" run it. Without one they run on a stand-in for a GPU."""


def pytest_generate_tests(metafunc):
    if marker := metafunc.definition.get_closest_marker("backends"):
        metafunc.parametrize("backend", ["mujoco"] * marker.kwargs.get("default", True) + list(marker.args))


@pytest.fixture(scope="session", autouse=True)
def own_caches(tmp_path_factory):
    os.environ["EMBODICHAIN_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def ctrl_c_is_heard():
    """A shell's background job ignores it, and so would the processes that the tests start."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def backend():
    return "mujoco"


@pytest.fixture
def engine(backend):
    with StandInGpu() if backend == "warp" and not DEVICE else contextlib.nullcontext():
        yield {"backend": backend, "device": (DEVICE or "cuda") if backend == "warp" else "cpu"}


@pytest.fixture
def make_sim(engine):
    made = []

    def make(num_envs=1, **options):
        made.append(SimulationManager(SimulationManagerCfg(num_envs=num_envs, **engine | options)))
        return made[-1]

    yield make
    for sim in made:
        sim.close()


@pytest.fixture
def mjcf(tmp_path):
    """Writes a model with this world body and these other sections, and returns its path."""

    def write(worldbody, sections=""):
        path = tmp_path / f"model_{len(list(tmp_path.iterdir()))}.xml"
        path.write_text(f"<mujoco><compiler angle='radian'/><worldbody>{worldbody}</worldbody>{sections}</mujoco>")
        return path

    return write


@pytest.fixture
def robots():
    if "EMBODICHAIN_TEST_ROBOTS" not in os.environ:
        pytest.skip("EMBODICHAIN_TEST_ROBOTS does not name a folder of real robot files")
    return Path(os.environ["EMBODICHAIN_TEST_ROBOTS"]).absolute()
