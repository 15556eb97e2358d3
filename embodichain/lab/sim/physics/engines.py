"""Choosing the device and the engine. An engine is imported only when it is chosen."""

import torch
import warp as wp
from torch import Tensor

from embodichain.lab.sim.cfg import SimulationManagerCfg
from embodichain.lab.sim.physics.backend import Backend
from embodichain.lab.sim.scene import Scene
from embodichain.utils.kernels import warp_device

_LEAST_ARCHITECTURE = 75  # Warp's wheel is built with CUDA 13.


def checked_engine(cfg: SimulationManagerCfg) -> tuple[torch.device, str]:
    """The device, with its index if it is a GPU, and the backend's name."""
    try:
        device = torch.device(cfg.device)
    except RuntimeError as error:
        raise ValueError(f"device={cfg.device!r} is not a torch device: {error}") from None
    if device.type == "cpu":
        return torch.device("cpu"), "mujoco" if cfg.backend == "auto" else cfg.backend
    if device.type != "cuda":
        raise ValueError(f'device={cfg.device!r} is not supported: use "cpu" or "cuda"')
    if cfg.backend == "mujoco":
        raise ValueError(f'the backend "mujoco" runs on the CPU; for device={cfg.device!r} use "warp" or "auto"')
    if (device.index or 0) >= (count := torch.cuda.device_count() * torch.cuda.is_available()):
        cause = (
            f"torch finds {count} CUDA devices"
            if torch.version.cuda
            else f"torch {torch.__version__} is built without CUDA"
        )
        raise ValueError(f"device={cfg.device!r} is not available: {cause}")
    index = torch.cuda.current_device() if device.index is None else device.index
    _check_warp_can_use(index)
    return torch.device("cuda", index), "warp" if cfg.backend == "auto" else cfg.backend


def _check_warp_can_use(index: int) -> None:
    """Torch may be built for older drivers and GPUs than Warp is."""
    warp_device(torch.device("cpu"))
    if index >= len(gpus := wp.get_cuda_devices()):
        driver = wp.get_cuda_driver_version()
        found = "this one is for CUDA {}.{}".format(*driver) if driver else "it could load none"
        raise ValueError(
            f"torch finds cuda:{index}, but Warp does not: it needs NVIDIA's driver 580 or later, and {found}"
        )
    if (gpu := gpus[index]).arch < _LEAST_ARCHITECTURE:
        raise ValueError(f"Warp needs a GPU of sm_{_LEAST_ARCHITECTURE} or later, and the {gpu.name} is sm_{gpu.arch}")


def check_scene(engine: str, scene: Scene) -> None:
    """Raise now if the engine could not run the scene, where that is cheap to know."""
    if engine == "mjx":
        from embodichain.lab.sim.physics.mjx_backend import check_supported

        if any(part.variants and len(part.variants.shapes) > 1 for part in scene.parts):
            raise ValueError('the backend "mjx" cannot give envs their own shapes or sizes')
        check_supported(scene.physics_model)


def make_backend(engine: str, scene: Scene, faults: Tensor, threads: int) -> Backend:
    """A backend with an env for each entry of `faults`."""
    if engine == "warp":
        from embodichain.lab.sim.physics.warp_backend import WarpBackend

        return WarpBackend(scene, faults)
    if engine == "mjx":
        from embodichain.lab.sim.physics.mjx_backend import MjxBackend

        return MjxBackend(scene, faults)
    from embodichain.lab.sim.physics.mujoco_backend import MujocoBackend

    return MujocoBackend(scene, faults, threads)
