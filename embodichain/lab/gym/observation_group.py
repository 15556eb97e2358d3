"""One observation vector: its terms' values with noise and scale, after those of earlier steps."""

from typing import TYPE_CHECKING

import torch
import warp as wp
from torch import Tensor

from embodichain.lab.gym.cfg import ObservationGroupCfg
from embodichain.lab.gym.columns import Columns, TermValues, table_of
from embodichain.utils.kernels import Launcher
from embodichain.utils.rng import advanced, unit_draw

if TYPE_CHECKING:
    from embodichain.lab.gym.task_env import TaskEnv

wp.set_module_options({"enable_backward": False})


@wp.kernel
def _assemble(
    table: wp.array[Columns],
    width: int,
    random_states: wp.array[wp.int64],
    is_new: wp.array[wp.bool],
    last: wp.array2d[float],
    envs: wp.array[wp.int64],
    out: wp.array2d[float],
    keeps: int,
) -> None:
    env = int(envs[wp.tid()])
    row = out[env]
    older = row.shape[0] - width
    column = older
    state = wp.uint64(random_states[env])
    for index in range(table.shape[0]):
        term = table[index]
        values = term.values[env]
        for own in range(values.shape[0]):
            value = values[own]
            if term.noise != 0.0:
                state = advanced(state)
                value += term.noise * (2.0 * unit_draw(state) - 1.0)
            row[column + own] = value * term.scale
        column += values.shape[0]
    random_states[env] = wp.int64(state)
    for earlier in range(older):
        row[earlier] = wp.where(is_new[env], row[older + earlier % width], last[env, earlier + width])
    for kept in range(row.shape[0] * keeps):
        last[env, kept] = row[kept]


class ObservationGroup:
    """`last` is the latest observation, (B, history * width), oldest step first."""

    def __init__(self, env: "TaskEnv", cfg: ObservationGroupCfg, values: list[TermValues], is_new: Tensor) -> None:
        """Where `is_new` (B,) is true, an env has no earlier steps, and its present one stands in for them."""
        width = sum(own.buffer.shape[1] for own in values)
        self.last = torch.zeros(env.num_envs, width * cfg.history, dtype=torch.float32, device=env.device)
        entries = [(own, term.scale, term.noise) for own, term in zip(values, cfg.terms.values(), strict=True)]
        self._assemble = Launcher(
            _assemble,
            env.device,
            table=table_of(entries, env.device),
            width=width,
            random_states=env.rng.states,
            is_new=is_new,
            last=self.last,
            out=self.last,
        )

    def write(self, env_ids: Tensor, out: Tensor, keeps: bool) -> Tensor:
        """Fill some rows of `out`, which is like `last`, with the next observation; and of `last` if it `keeps` it."""
        self._assemble.swap("out", out)
        self._assemble(env_ids.shape[0], envs=env_ids, keeps=int(keeps))
        return out
