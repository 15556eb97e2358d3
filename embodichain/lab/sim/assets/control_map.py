"""Setting controls from a policy's numbers in one launch."""

from typing import Any

import warp as wp
from torch import Tensor

from embodichain.lab.sim.physics import World
from embodichain.utils.kernels import Launcher, for_each_precision
from embodichain.utils.tensors import ALL

wp.set_module_options({"enable_backward": False})


@for_each_precision
@wp.kernel
def _write(
    first_thread: int,
    controls: wp.array2d[Any],
    columns: wp.array[wp.int64],
    offset: wp.array[float],
    scale: wp.array[float],
    values: wp.array2d[float],
) -> None:
    env = first_thread + wp.tid()
    for index in range(columns.shape[0]):
        controls[env, int(columns[index])] = controls.dtype(offset[index] + scale[index] * values[env, index])


class ControlMap:
    """Called with float32 `values` (B, N), it sets N of the scene's controls to `offset + scale * values`."""

    def __init__(self, world: World, columns: Tensor, offset: Tensor, scale: Tensor) -> None:
        self._world, self._arguments = world, {"columns": columns, "offset": offset, "scale": scale}

    def __call__(self, values: Tensor) -> None:
        world = self._world
        controls = world.backend.state("ctrl")
        if (write := world.launchers.get(self)) is None:
            write = Launcher(_write[controls.dtype], world.device, controls=controls, **self._arguments)
            world.launchers[self] = write
        write(world.num_envs, values=values)
        world.changed(ALL, moved=False)
