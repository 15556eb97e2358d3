"""Casting a fixed set of rays in every env."""

import math
from collections.abc import Collection, Mapping

import numpy as np
import torch
from torch import Tensor

from embodichain.lab.sim.render.lanes import LANES
from embodichain.lab.sim.render.primitives import MISS
from embodichain.lab.sim.render.ranges import cast_rays
from embodichain.lab.sim.render.renderer import Renderer
from embodichain.utils.kernels import Launcher

_RAYS_WORTH_A_THREAD = 2**14


class RangeFinder:
    """Rays (N, 3) in a sensor's frame, which see what cameras see, but for the geoms of `ignored_bodies`."""

    def __init__(
        self,
        renderer: Renderer,
        rays: tuple[np.ndarray, np.ndarray],
        limits: tuple[float, float],
        ignored_bodies: Collection[int],
        from_inside: bool,
        out: Mapping[str, Tensor],
    ) -> None:
        """`rays` are origins and unit directions. `out` has `distance`, `position` and `is_valid`, each (B, N, ...)."""
        self.renderer, device = renderer, renderer.device
        self._rays, quads = len(rays[0]), math.ceil(len(rays[0]) / LANES)
        padded = (np.pad(x, ((0, quads * LANES - self._rays), (0, 0)), "edge").reshape(quads, LANES, 3) for x in rays)
        origins, directions = (torch.tensor(x, dtype=torch.float32, device=device).mT.contiguous() for x in padded)
        self.directions = torch.tensor(rays[1], dtype=torch.float32, device=device)
        seen = [index for index, body in enumerate(renderer.geom_bodies) if body not in ignored_bodies]
        # On a CPU one thread takes a whole env, and places each geom once.
        self._threads_per_env = quads if renderer.is_per_pixel else 1
        arguments = {
            "geometry": renderer.geometry,
            "geoms": torch.tensor(seen, dtype=torch.int32, device=device),
            "origins": origins,
            "directions": directions,
            "near": limits[0],
            "far": min(limits[1], MISS / 2),
            "from_inside": from_inside,
            "quads_per_thread": quads // self._threads_per_env,
            "nearest": origins.new_empty(len(out["distance"]), quads, LANES),
        }
        self._launches = [Launcher(cast_rays, device, **arguments, **out) for _ in range(renderer.threads)]

    def cast(self, body_poses: Tensor, poses: Tensor, env_ids: Tensor) -> None:
        """Fill some envs' rows, from the arena-frame poses of the bodies (B, bodies, 7) and the sensor (B, 7)."""
        self.renderer.check_poses(body_poses, poses)

        def take(worker: int, ids: Tensor) -> None:
            self._launches[worker](len(ids) * self._threads_per_env, poses=body_poses, sensors=poses, envs=ids)

        self.renderer.share_out(take, env_ids, len(env_ids) * self._rays / _RAYS_WORTH_A_THREAD)
