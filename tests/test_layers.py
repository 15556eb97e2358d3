"""Each layer imports only from those below it."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent / "embodichain"
LAYERS = [
    "utils",
    "registry",
    "lab.sim.shapes",
    "lab.sim.terrain_cfg",
    "lab.sim.cfg",
    "lab.sim.scene",
    "lab.sim.physics",
    "lab.sim.render",
    "lab.sim.common",
    "lab.sim.assets",
    "lab.sim.sensors",
    "lab.sim",
    "lab.gym",
    "data",
    "viz",
    "learn",
    "bench",
    "cli",
    "configs",
    "envs",
]


def layer_of(module):
    name = module.removeprefix("embodichain.")
    return next((index for index, layer in enumerate(LAYERS) if f"{name}.".startswith(f"{layer}.")), None)


def imported(node):
    """What a module imports when it runs, so not for annotations alone."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imported(child)


MODULES = {".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in ROOT.glob("*/**/*.py")}


def test_imports_point_down():
    upward = [
        f"{name} imports {target}"
        for name, path in MODULES.items()
        for target in imported(ast.parse(path.read_bytes()))
        if target.startswith("embodichain.")
        and layer_of(target) > layer_of(name)
        and target != "embodichain.configs.FOLDER"  # Data, and no task.
    ]
    assert len(MODULES) > 100 and not upward


@pytest.mark.parametrize(
    ("package", "owners"),
    [
        ("mujoco_warp", ["warp_backend"]),
        ("jax", ["mjx_backend"]),
        ("numba", ["mujoco_callbacks", "mujoco_native", "kernel_threads"]),
    ],
)
def test_only_its_backend_knows_an_engine(package, owners):
    users = {
        name
        for name, path in MODULES.items()
        if package in {x.partition(".")[0] for x in imported(ast.parse(path.read_bytes()))}
    }
    assert {name for name in users if not name.startswith("bench.")} == {f"lab.sim.physics.{x}" for x in owners}
