"""The quadruped's shipped policy in plain torch, since the demo runs without a trainer installed."""

from collections.abc import Callable

import torch
from torch import Tensor

from embodichain.configs import FOLDER
from embodichain.learn.run_folder import RunFolder, read_checkpoint

SHIPPED_RUN = RunFolder(FOLDER / "policies" / "quadruped_velocity")


def shipped_policy(device: torch.device | str = "cpu") -> Callable[[Tensor], Tensor]:
    """A function from `obs["policy"]` to actions."""
    weights = {
        name: x.to(device) for name, x in read_checkpoint(SHIPPED_RUN.checkpoints()[-1])["actor_state_dict"].items()
    }

    def act(obs: Tensor) -> Tensor:
        values = (obs - weights["obs_normalizer._mean"]) / (weights["obs_normalizer._std"] + 0.01)
        for layer in ("mlp.0", "mlp.2", "mlp.4"):
            output = torch.nn.functional.linear(values, weights[f"{layer}.weight"], weights[f"{layer}.bias"])
            values = output.relu()
        return output

    return act
