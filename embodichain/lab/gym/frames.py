"""What `render()` returns."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np


class Frames(Sequence[np.ndarray]):
    """An RGB image (H, W, 3) per env, of the moment of the `render()` call. Each is drawn when it is first read."""

    def __init__(self, draw: Callable[[int], np.ndarray], num_envs: int) -> None:
        self._draw, self._envs = functools.cache(draw), range(num_envs)

    def __len__(self) -> int:
        return len(self._envs)

    def __getitem__(self, index: Any) -> Any:
        envs = self._envs[index]
        return [self._draw(env) for env in envs] if isinstance(envs, range) else self._draw(envs)
