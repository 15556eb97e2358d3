"""A policy as an ONNX file that takes what the env gives, and returns what the env takes."""

import logging
import warnings
from pathlib import Path

import torch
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
    """The actor, between the conversion of its inputs and the clamp on its actions."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.actor, self.names, self.images = policy.actor, list(policy.inputs.keys), policy.inputs.images
        self.limit = policy.env.action.new_tensor(policy.env.single_action_space.high)  # type: ignore[attr-defined]

    def forward(self, *inputs: Tensor) -> Tensor:
        converted = {
            name: as_channels(value).flatten(1, 2) if name in self.images else as_vector(value)
            for name, value in zip(self.names, inputs, strict=True)
        }
        return self.actor(converted).clamp(-self.limit, self.limit)


def export_onnx(policy: Policy, path: Path) -> float:
    """Write the file if ONNX Runtime agrees with torch along a rollout. Returns their largest difference.

    Inputs have the names in `train.actor.inputs`, and any batch size B. An image is (B, frames, H, W, C) in
    the camera's dtype, oldest first. The output is `actions` (B, A). The policy's env needs 2 envs or more.
    """
    deployed, rollout = _Deployed(policy).eval(), _rollout(policy)
    example = tuple(rollout[0][0].values())
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # It lists the packages that it could also export.
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            deployed,
            example,
            input_names=deployed.names,
            output_names=["actions"],
            dynamic_shapes=(tuple({0: "B"} for _ in example),),
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph:
        node.metadata_props.clear()  # They hold stack traces, with this machine's paths.
    model = program.model_proto.SerializeToString()
    session, worst = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"]), torch.zeros(())
    for inputs, expected in rollout:
        (actions,) = session.run(None, {name: value.numpy() for name, value in inputs.items()})
        worst = worst.maximum((torch.from_numpy(actions) - expected.clamp(-deployed.limit, deployed.limit)).abs().max())
    if not worst <= _TOLERANCE:
        raise ValueError(f"the ONNX model's actions differ from torch's by {worst:.2g}, so it was not written")
    write_whole(path, model)
    return worst.item()


def _rollout(policy: Policy) -> list[tuple[dict[str, Tensor], Tensor]]:
    """The file's inputs at each of some steps, and the actions that the policy itself took."""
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
        steps.append((inputs, policy(obs, ended)))
        obs, *_, info = env.step(steps[-1][1])
        ended = info["_log"]
    return steps
