"""Compiles the CPU renderer for x86-64 with AVX2, and counts its vector arithmetic: python scripts/check_x86.py

It needs clang 15 or later on the PATH, and runs on any machine. Nothing is run as x86 code.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

import warp as wp

from embodichain.lab.sim.render import range_finder
from embodichain.lab.sim.render.cpu import schedule

TARGET = "--target=x86_64-linux-gnu", "-march=x86-64-v3", "-std=c++17", "-O3", "-DNDEBUG", "-w"
MATH = "-ffp-contract=fast", "-fno-honor-nans", "-fno-signed-zeros", "-mllvm", "-inline-threshold=9000"
ARITHMETIC = r"\tv(?:add|sub|mul|div|min|max|sqrt|cmp\w*|fn?m(?:add|sub)\d+)([ps])s\t"


def main() -> None:
    wp.init()
    shares = []
    for module in (schedule, range_finder):
        with tempfile.TemporaryDirectory() as folder:
            wp.compile_aot_module(module, device="cpu", module_dir=folder)
            source, headers = next(Path(folder).glob("*.cpp")), Path(wp.__file__).with_name("native")
            command = ["clang++", *TARGET, *MATH, f"-I{headers}", "-S", "-o", "-", str(source)]
            assembly = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
        kinds = re.findall(ARITHMETIC, assembly)
        shares.append(kinds.count("p") / len(kinds))
        print(f"{module.__name__}: {shares[-1]:.0%} of {len(kinds):,} arithmetic instructions are vector ones")
    sys.exit(int(min(shares) < 0.25))


if __name__ == "__main__":
    main()
