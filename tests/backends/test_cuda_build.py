"""Every module of kernels, but for the CPU's own schedule, compiles for a GPU. That takes none."""

import importlib
import pkgutil

import pytest
import warp as wp

import embodichain


def modules_with_kernels():
    for found in pkgutil.walk_packages(embodichain.__path__, "embodichain."):
        source = found.module_finder.find_spec(found.name).loader.get_source(found.name)
        if "@wp.kernel" in source and ".render.cpu." not in found.name:
            yield found.name


@pytest.mark.parametrize("name", list(modules_with_kernels()))
def test_it_compiles_for_sm_90(name, tmp_path):
    wp.init()
    importlib.import_module(name)
    wp.compile_aot_module(name, arch=90, module_dir=tmp_path, use_ptx=True)
    assert ".entry" in next(tmp_path.glob("*.ptx")).read_text()
