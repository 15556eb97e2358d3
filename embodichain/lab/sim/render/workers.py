"""The threads that share a renderer's work."""

import contextlib
import math
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

from torch import Tensor

from embodichain.utils.cores import run_before_exit

T = TypeVar("T")


class Workers:
    """Worker 0 is the calling thread. It works alone after `close`, in a forked child, and while the program exits."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._pool = ThreadPoolExecutor(count, "embodichain-render")
        self._process = os.getpid()

    def for_each(self, job: Callable[[int, T], object], items: Iterable[T], workers: int) -> None:
        """Have up to `workers` each call `job(its number, an item)` until no item is left."""
        run_before_exit(self._for_each, job, items, min(workers, self.count) if os.getpid() == self._process else 1)

    def share_out(self, job: Callable[[int, Tensor], object], rows: Tensor, workers_worth: float, evenly: bool) -> None:
        """`for_each` over equal parts of `rows`, or over parts that shrink so that the workers end together."""
        workers, left = min(self.count, rows.shape[0], math.ceil(workers_worth)), rows.shape[0]
        if workers <= 1:
            run_before_exit(job, 0, rows)
            return
        sizes: list[int] = []
        while left:
            sizes.append(math.ceil(left / (workers - len(sizes) if evenly else 2 * workers - 1)))
            left -= sizes[-1]
        self.for_each(job, rows.split(sizes), workers)

    def close(self) -> None:
        """Stop the threads."""
        if os.getpid() == self._process:  # A forked child has none, and the pool's lock may have been held.
            self._pool.shutdown()

    def _for_each(self, job: Callable[[int, T], object], items: Iterable[T], workers: int) -> None:
        turns, helpers = iter(list(items)), []

        def take_turns(worker: int) -> None:
            for item in turns:
                job(worker, item)

        try:
            with contextlib.suppress(RuntimeError):  # The pool is closed, by `close` or by the program's exit.
                for worker in range(1, workers):
                    helpers.append(self._pool.submit(take_turns, worker))
            take_turns(0)
        finally:
            list(turns)  # After an interruption, leave the helpers nothing more to take.
            if helpers:
                wait(helpers)
        for helper in helpers:
            helper.result()
