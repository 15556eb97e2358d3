"""Drawing batches of images on every core."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import mujoco
import numpy as np
import torch
from torch import Tensor

from embodichain.lab.sim.render.cpu.schedule import BandSchedule
from embodichain.lab.sim.render.cuda.schedule import PixelSchedule
from embodichain.lab.sim.render.model import LoadedModel
from embodichain.lab.sim.render.views import Views, job_of
from embodichain.lab.sim.render.workers import Workers
from embodichain.utils.kernels import warp_device
from embodichain.utils.memory import large_copy
from embodichain.utils.tensors import checks_values, upload

_PIXELS_WORTH_A_THREAD = 2**12
_BYTES_WORTH_THREADS = 2**21


class Renderer:
    """Draws one model, which is loaded once for every env and camera."""

    def __init__(
        self, model: mujoco.MjModel, mask_ids: np.ndarray, variants: np.ndarray, device: torch.device, threads: int
    ) -> None:
        """For each geom, `mask_ids` has what the mask shows, and `variants` which of its body's it is in, or -1."""
        warp_device(device)
        self.device, self.threads = device, threads if device.type == "cpu" else 1
        self._workers = Workers(threads)
        self.model = LoadedModel(model, mask_ids, variants, device, self._workers)
        self._workers.count = self.threads
        self.is_per_pixel = device.type != "cpu"
        """Whether every ray gets a thread, as on a GPU."""
        with torch.inference_mode(False):
            self.refused = torch.zeros(1, dtype=torch.int32, device=device)
            """A kernel sets it where it skips an env whose poses are not finite."""
        self._schedules: dict[tuple[Any, ...], Any] = {}

    def draw(self, views: Views, env_ids: np.ndarray, images: Mapping[str, Tensor]) -> None:
        """Fill the rows `env_ids` of contiguous `images`, each (B, H, W, ...) as in IMAGE_LAYOUT."""
        if not len(env_ids) or not images:
            return
        model = self.model.selection(views.sites, views.tendons)
        job = job_of(views, self.tree_of(views.mount), self.refused, images)
        kind: Any = PixelSchedule if self.is_per_pixel else BandSchedule
        key = kind, views.sites, views.tendons
        if key not in self._schedules:
            self._schedules[key] = [kind(model, self.skin_slot(own), self.device) for own in range(self.threads)]
        schedules, prepared = self._schedules[key], set()

        def take(worker: int, work: Tensor) -> None:
            if worker not in prepared:
                prepared.add(worker)
                schedules[worker].prepare(views, job)
            for rows in self.with_skins_posed(worker, work, views.body_poses, views.earlier_body_poses):
                schedules[worker].draw(rows)

        work = upload(kind.work_for(env_ids, job.height, job.width), self.device)
        self.share_out(take, work, len(env_ids) * job.height * job.width / _PIXELS_WORTH_A_THREAD)

    def tree_of(self, body: int) -> int:
        """The top-level body that a body belongs to."""
        return int(self.model.body_trees[body])

    def skin_slot(self, worker: int) -> int:
        """The first of a worker's slots for skins."""
        return self.model.skin_posers[worker].first_slot if self.model.skin_posers else 0

    def with_skins_posed(
        self, worker: int, work: Tensor, poses: Tensor, earlier_poses: Tensor | None = None
    ) -> Iterator[Tensor]:
        """Yield rows of `work`, which are or start with an env's id, while the worker's slots hold their skins."""
        if not self.model.skin_posers:
            yield work
            return
        poser = self.model.skin_posers[worker]
        for rows in work.split(poser.slots):
            poser.pose(rows.reshape(len(rows), -1)[:, 0].long(), poses, earlier_poses)
            yield rows

    def share_out(
        self, take: Callable[[int, Tensor], None], work: Tensor, threads_worth: float, evenly: bool = False
    ) -> None:
        """Have up to `threads_worth` threads each call `take(its number, rows of work)` until none are left."""
        with self.checking_poses():
            self._workers.share_out(take, work, threads_worth, evenly)

    @contextmanager
    def checking_poses(self) -> Iterator[None]:
        """Raise at the end of the block if a kernel in it has set `refused`."""
        self.refused.zero_()
        yield
        if checks_values() and self.refused.item():
            raise RuntimeError("cannot draw a pose that is not finite: step or reset the simulation first")

    def copies(self, images: list[Tensor]) -> list[Tensor]:
        """Clones of contiguous images, made on every core: one would take a twentieth of the drawing time."""
        if self.is_per_pixel or sum(image.nbytes for image in images) < _BYTES_WORTH_THREADS:
            return [large_copy(image) for image in images]
        sources = [image.numpy() for image in images]
        targets, shares = [np.empty_like(source) for source in sources], self.threads

        def copy(worker: int, share: int) -> None:
            for source, target in zip(sources, targets, strict=True):
                part = slice(source.size * share // shares, source.size * (share + 1) // shares)
                target.reshape(-1)[part] = source.reshape(-1)[part]

        self._workers.for_each(copy, range(shares), shares)
        return [torch.from_numpy(target) for target in targets]

    def close(self) -> None:
        """Stop the threads, and free their memory. Whoever still draws then does so alone."""
        self._workers.close()
        self._schedules.clear()
