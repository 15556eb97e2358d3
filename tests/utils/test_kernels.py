import os
import subprocess
import sys

import pytest
import torch
import warp as wp

from embodichain.lab.sim.physics.kernel_threads import KernelThreads
from embodichain.utils.kernels import Launcher, in_one_pass, spread_over


@wp.kernel
def _weighted_sums(values: wp.array2d[float], weight: float, negate: bool, out: wp.array[float]):
    total = wp.float32(0.0)
    for column in range(values.shape[1]):
        total += values[wp.tid(), column] * weight
    out[wp.tid()] = wp.where(negate, -total, total)


@pytest.mark.parametrize("launch_method", ["__call__", "_launch_through_warp"])
def test_a_launch_follows_changes_of_size_stride_and_value(launch_method):
    launcher, table = Launcher(_weighted_sums, torch.device("cpu")), torch.arange(60.0).view(6, 10)
    for step, values in enumerate([table, table[:2], table[3:], table[:, 2:5], table.T, table[::2], table]):
        out = torch.zeros(len(values))
        launcher.bind(values=values, weight=step + 0.5, negate=step % 2 == 1, out=out)
        getattr(launcher, launch_method)(len(values))
        assert torch.equal(out, values.sum(1) * (step + 0.5) * (-1) ** step)


@wp.kernel
def _append_digit(first_thread: int, digit: int, numbers: wp.array[int]):
    numbers[first_thread + wp.tid()] = 10 * numbers[first_thread + wp.tid()] + digit


def test_launches_in_one_pass_keep_their_order_whether_or_not_they_are_divided():
    numbers = torch.zeros(101, dtype=torch.int32)
    with spread_over(KernelThreads(3)), in_one_pass():
        for digit, (threads, divides_from) in enumerate([(101, 1), (101, 1), (101, 500), (101, 1), (50, 1), (101, 1)]):
            Launcher(_append_digit, numbers.device, divides_from=divides_from, digit=digit + 1, numbers=numbers)(
                threads
            )
    assert numbers.tolist() == [123456] * 50 + [12346] * 51


def test_a_second_process_compiles_nothing():
    script = """
import warp, gymnasium, embodichain
warp.config.log_level = warp.LOG_DEBUG
envs = gymnasium.make_vec("EmbodiChain/QuadrupedVelocity-v0", num_envs=2)
envs.reset()
envs.step(envs.action_space.sample())
"""
    environment = os.environ | {"NUMBA_DEBUG_CACHE": "1"}
    for _ in range(2):
        output = subprocess.run(
            [sys.executable, "-c", script], env=environment, capture_output=True, text=True, check=True
        )
    log = output.stdout + output.stderr
    assert "(cached)" in log and "data loaded" in log
    assert "(compiled)" not in log and "data saved" not in log


def test_a_read_only_home_gets_a_cache_that_is_removed_at_exit(tmp_path):
    script = """
import os, warp
from embodichain.lab.sim import SimulationManager
SimulationManager().update()
print(warp.config.kernel_cache_dir)
"""
    (home := tmp_path / "home").mkdir(0o500)
    unprivileged = ["setpriv", "--bounding-set", "-dac_override"] * (os.geteuid() == 0)  # Root writes anywhere.
    environment = {"HOME": str(home), "TMPDIR": str(tmp_path), "PATH": os.environ["PATH"]}
    command = [*unprivileged, sys.executable, "-c", script]
    output = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert "set XDG_CACHE_HOME" in output.stderr and f"{tmp_path}/embodichain-" in output.stdout
    assert not list(tmp_path.glob("embodichain-*"))
