"""Showing a run's progress: on the terminal, in TensorBoard and Weights & Biases, and as a picture."""

import time
from typing import Any, Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from embodichain.lab.gym import TaskCfg
from embodichain.lab.gym.task_files import to_resolved
from embodichain.learn.run_folder import RunFolder
from embodichain.utils.extras import needs_extra
from embodichain.viz.learning_curve import save_learning_curve

with needs_extra("train"):
    from tensorboard.compat.proto.summary_pb2 import Summary
    from torch.utils.tensorboard import SummaryWriter

_SECONDS_PER_LINE = 5.0


class Report:
    """Starts from `env_steps`, and forgets what an earlier process logged beyond them."""

    def __init__(self, folder: RunFolder, env_steps: int, cfg: TaskCfg) -> None:
        self._folder = folder
        folder.rewind_progress(env_steps)
        self._wandb = _wandb_run(folder, cfg) if cfg.train.wandb_project else None
        self._board: Any = SummaryWriter(str(folder.path / "tensorboard"), purge_step=env_steps + 1, flush_secs=10)
        self._console = Console(markup=False, highlight=False, soft_wrap=True)
        columns = BarColumn(), TaskProgressColumn(), TimeRemainingColumn(), TextColumn("{task.description}")
        self._bar = Progress(*columns, console=self._console, refresh_per_second=1, transient=True)
        self._task = self._bar.add_task("", total=cfg.train.step_limit, completed=env_steps)
        self._printed_at = -_SECONDS_PER_LINE

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def say(self, text: str) -> None:
        """Print a line above the progress bar."""
        self._console.print(text)

    def add(self, row: dict[str, float]) -> None:
        """Log one iteration."""
        self._folder.add_progress(row)
        figures, steps = {name: value for name, value in row.items() if "/" in name}, int(row["env_steps"])
        values = [Summary.Value(tag=name, simple_value=value) for name, value in figures.items()]
        self._board.file_writer.add_summary(Summary(value=values), steps)
        if self._wandb:
            self._wandb.log(figures, steps)
        self._bar.update(self._task, completed=row["env_steps"], description=f"{row['env_steps']:,} steps")
        if time.monotonic() - self._printed_at >= _SECONDS_PER_LINE:
            self._printed_at = time.monotonic()
            self._console.print(
                f"{row['env_steps']:>12,} steps  reward/s {row['train/reward']:7.3f}  "
                f"terminations/min {row['train/terminations_per_minute']:6.2f}  "
                f"{row['time/steps_per_second']:,.0f} steps/s"
            )

    def __exit__(self, *error: object) -> None:
        self._bar.stop()
        self._board.close()
        if self._wandb:
            self._wandb.finish(exit_code=int(error[0] is not None))
        if rows := self._folder.read_progress():
            save_learning_curve(self._folder.path / "learning_curve.png", {"": rows})
            collecting, learning = (sum(row[f"time/{part}"] for row in rows) for part in ("collection", "learning"))
            self._console.print(
                f"{rows[-1]['env_steps']:,} env steps in {self._folder.path}: "
                f"{collecting:,.0f} s collecting, {learning:,.0f} s learning"
            )


def _wandb_run(folder: RunFolder, cfg: TaskCfg) -> Any:
    """A resumed run goes on under the same name, but as a new one, since Weights & Biases cannot forget steps."""
    import wandb

    name = "/".join(folder.path.absolute().parts[-2:])
    try:
        return wandb.init(project=cfg.train.wandb_project, name=name, dir=folder.path, config=to_resolved(cfg))
    except wandb.Error as error:
        raise ValueError(f"cannot log to Weights & Biases: {error}") from None
