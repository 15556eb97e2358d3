"""Write the API reference from the docstrings, as HTML, into the folder that is given. `make docs` runs this."""

import dataclasses
import importlib
import inspect
import os
import sys
import warnings
from pathlib import Path
from typing import Annotated

import pdoc

from embodichain.utils import MISSING, Config

PUBLIC_MODULES = """
    lab.sim lab.sim.cfg lab.sim.shapes lab.sim.terrain_cfg lab.sim.assets lab.sim.physics.live_state lab.sim.sensors
    lab.gym lab.gym.train_cfg lab.gym.task_files
    learn.policy learn.rsl_rl_env learn.sb3_env learn.torchrl_env
    data utils utils.rng utils.rotations
""".split()  # noqa: SIM905


class _Required:
    def __repr__(self) -> str:
        return "MISSING"


def show_defaults(config: type) -> None:
    """Put the defaults into the signatures of a config and its subclasses, in place of a dataclass's `<factory>`."""
    if dataclasses.is_dataclass(config) and "__init__" in vars(config):
        factories = {field.name: field.default_factory for field in dataclasses.fields(config)}
        defaults = {name: factory() for name, factory in factories.items() if callable(factory)}
        defaults |= {name: _Required() for name, value in defaults.items() if value is MISSING}
        signature = inspect.signature(config.__init__)
        parameters = [
            parameter.replace(default=defaults.get(name, parameter.default))
            for name, parameter in signature.parameters.items()
        ]
        inspect.unwrap(config.__init__).__signature__ = signature.replace(parameters=parameters)
    for subclass in config.__subclasses__():
        show_defaults(subclass)


if __name__ == "__main__":
    os.environ["PDOC_ALLOW_EXEC"] = "1"  # Importing MuJoCo may start a process.
    warnings.filterwarnings("ignore", "Error parsing type annotation")  # Of our libraries' own forward references.
    # Show a config's field as its plain type, without the validator that hides its default.
    type(Annotated[int, 0]).__repr__ = lambda hint: inspect.formatannotation(hint.__origin__)
    pdoc.render.configure(docformat="google", footer_text="embodichain")
    modules = [importlib.import_module(f"embodichain.{name}").__name__ for name in PUBLIC_MODULES]
    show_defaults(Config)
    pdoc.pdoc(*modules, output_directory=Path(sys.argv[1]))
    print(f"Wrote {Path(sys.argv[1]) / 'index.html'}")
