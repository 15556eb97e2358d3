"""Every module of kernels, but for the CPU's own schedule, compiles for a GPU. That takes none."""

import importlib
import pkgutil
import re

import pytest
import warp as wp

import embodichain
from embodichain.lab.sim.render.cuda import schedule


def modules_with_kernels():
    for found in pkgutil.walk_packages(embodichain.__path__, "embodichain."):
        source = found.module_finder.find_spec(found.name).loader.get_source(found.name)
        if "@wp.kernel" in source and ".render.cpu." not in found.name:
            yield found.name


@pytest.mark.parametrize("name", sorted(set(modules_with_kernels()) - {schedule.__name__}))
def test_it_compiles_for_sm_90(name, tmp_path):
    wp.init()
    importlib.import_module(name)
    wp.compile_aot_module(name, arch=90, module_dir=tmp_path, use_ptx=True)
    assert ".entry" in next(tmp_path.glob("*.ptx")).read_text()


def test_drawing_takes_few_enough_registers_and_little_enough_stack_to_fill_a_gpu(tmp_path):
    wp.init()
    (cubin,) = wp.compile_aot_module(schedule, arch=90, module_dir=tmp_path, use_ptx=False)

    def of_each_kernel(attribute):
        """A record of the section .nv.info is a format, an attribute, a length, a symbol and the value."""
        values = re.findall(re.escape(bytes([4, attribute, 8, 0])) + b"....(....)", cubin.read_bytes(), re.DOTALL)
        return [int.from_bytes(value, "little") for value in values]

    registers, stacks = of_each_kernel(0x2F), of_each_kernel(0x12)
    assert len(registers) == len(stacks) == 3
    assert 32 < max(registers) < 128 and 0 < max(stacks) < 1024
