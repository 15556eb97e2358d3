"""Write the API reference from the docstrings, as HTML, into the folder that is given. `make docs` runs this."""

import os
import sys
from pathlib import Path

import pdoc

PUBLIC_MODULES = """
    lab.sim lab.sim.cfg lab.sim.shapes lab.sim.terrain_cfg lab.sim.assets lab.sim.physics.live_state lab.sim.sensors
    lab.gym lab.gym.train_cfg lab.gym.task_files
    learn.policy learn.rsl_rl_env learn.sb3_env learn.torchrl_env
    data utils utils.rng utils.rotations
""".split()  # noqa: SIM905

if __name__ == "__main__":
    os.environ["PDOC_ALLOW_EXEC"] = "1"  # Importing MuJoCo may start a process.
    pdoc.render.configure(docformat="google", footer_text="embodichain")
    pdoc.pdoc(*(f"embodichain.{name}" for name in PUBLIC_MODULES), output_directory=Path(sys.argv[1]))
    print(f"Wrote {Path(sys.argv[1]) / 'index.html'}")
