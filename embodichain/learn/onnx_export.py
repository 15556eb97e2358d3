"""A policy as an ONNX file that takes what the env gives, and returns what the env takes."""

import json
import logging
import warnings
from pathlib import Path
from typing import Any

import torch
from rsl_rl.models import CNNModel, MLPModel
from torch import Tensor, nn

from embodichain.learn.image_stack import as_channels
from embodichain.learn.inputs import as_vector
from embodichain.learn.policy import Policy
from embodichain.utils.extras import needs_extra
from embodichain.utils.files import write_whole

with needs_extra("train"):
    import onnxruntime

_CHECKED_STEPS = 20
_TOLERANCE = 1e-4


class _Deployed(nn.Module):
    """The actor, between the conversion of its inputs and the clamp on its actions. Its memory is the caller's."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.actor, self.names, self.images = policy.actor, list(policy.inputs.keys), policy.inputs.images
        self.limit = policy.env.action.new_tensor(policy.env.single_action_space.high)  # type: ignore[attr-defined]
        self.cell, self.memory_size = None, 0
        if self.actor.is_recurrent:
            layer = self.actor.rnn.rnn
            self.cell = (nn.LSTMCell if isinstance(layer, nn.LSTM) else nn.GRUCell)(layer.input_size, layer.hidden_size)
            self.cell.load_state_dict({name.removesuffix("_l0"): x for name, x in layer.state_dict().items()})
            self.memory_size = layer.hidden_size * (1 + isinstance(layer, nn.LSTM))

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        converted = {
            name: as_channels(value).flatten(1, 2) if name in self.images else as_vector(value)
            for name, value in zip(self.names, inputs, strict=False)
        }
        latent, memory = (CNNModel if self.images else MLPModel).get_latent(self.actor, converted), []
        if isinstance(self.cell, nn.LSTMCell):
            latent, carried = self.cell(latent, inputs[-1].chunk(2, 1))
            memory = [torch.cat([latent, carried], 1)]
        elif self.cell:
            memory = [latent := self.cell(latent, inputs[-1])]
        actions = self.actor.distribution.deterministic_output(self.actor.mlp(latent))
        return actions.clamp(-self.limit, self.limit), *memory


def export_onnx(policy: Policy, path: Path, description: dict[str, Any]) -> float:
    """Write the file if ONNX Runtime agrees with torch along a rollout. Returns their largest difference.

    Inputs have the names in `train.actor.inputs`, and any batch size B. An image is (B, frames, H, W, C) in
    the camera's dtype, oldest first. The output is `actions` (B, A). The policy's env needs 2 envs or more.
    A recurrent policy also takes `memory` (B, M), which is zero at the start of an episode, and gives `next_memory`.
    `description` goes into the metadata as JSON, under the key "deploy".
    """
    deployed, rollout = _Deployed(policy).eval(), _rollout(policy)
    memory = {"memory": torch.zeros(policy.env.num_envs, deployed.memory_size)} if deployed.cell else {}
    example = tuple((rollout[0][0] | memory).values())
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # It lists the packages that it could also export.
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            deployed,
            example,
            input_names=[*deployed.names, *memory],
            output_names=["actions", *(f"next_{name}" for name in memory)],
            dynamic_shapes=(tuple({0: "B"} for _ in example),),
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph:
        node.metadata_props.clear()  # They hold stack traces, with this machine's paths.
    program.model.metadata_props["deploy"] = json.dumps(description)
    model = program.model_proto.SerializeToString()
    session, worst = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"]), torch.zeros(())
    for inputs, expected, ended in rollout:
        actions, *kept = session.run(None, {name: value.numpy() for name, value in (inputs | memory).items()})
        memory = {"memory": torch.from_numpy(kept[0]) * ~ended[:, None]} if kept else {}
        worst = worst.maximum((torch.from_numpy(actions) - expected.clamp(-deployed.limit, deployed.limit)).abs().max())
    if not worst <= _TOLERANCE:
        raise ValueError(f"the ONNX model's actions differ from torch's by {worst:.2g}, so it was not written")
    write_whole(path, model)
    return worst.item()


def _rollout(policy: Policy) -> list[tuple[dict[str, Tensor], Tensor, Tensor]]:
    """The file's inputs at each of some steps, the actions that the policy itself took, and where they ended."""
    env, frames, steps = policy.env, policy.inputs.frames, []
    obs, ended, stacks = env.reset(seed=0)[0], None, dict[str, Tensor]()
    for _ in range(_CHECKED_STEPS):
        inputs = {name: obs[key] for name, key in policy.inputs.keys.items()}
        for name in policy.inputs.images:
            image = inputs[name].reshape(env.num_envs, 1, *inputs[name].shape[1:3], -1)
            stack = image.repeat(1, frames, 1, 1, 1)
            if ended is not None:
                stack[~ended, :-1] = stacks[name][~ended, 1:]
            inputs[name] = stacks[name] = stack
        obs, *_, info = env.step(actions := policy(obs, ended))
        steps.append((inputs, actions, ended := info["_log"]))
    return steps
