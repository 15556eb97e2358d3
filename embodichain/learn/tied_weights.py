"""Networks that are exactly left-right symmetric, at the cost of plain ones.

A layer's units come in pairs, the first with the last. If each weight equals that of the partner units, a mirrored
input swaps the activations of each pair, and so mirrors the output. What is saved and exported is a plain network.
"""

from collections.abc import Iterator, Sequence

import torch
from rsl_rl.models import MLPModel
from torch import Tensor, nn

from embodichain.learn.mirror import Mirror, TaskMirror


class TiedWeights:
    """Moves the weights of an actor and its critics into one buffer, in which each has a partner."""

    def __init__(self, actor: MLPModel, critics: Sequence[MLPModel], task: TaskMirror) -> None:
        pairs = [pair for model in (actor, *critics) for pair in _tensor_mirrors(model, task)]
        self._values = torch.cat([tensor.detach().flatten() for tensor, _ in pairs])
        self._mirror = Mirror(*(x.to(self._values.device) for x in Mirror.joined([mirror for _, mirror in pairs])))
        for (tensor, _), own in zip(pairs, self._values.split([x.numel() for x, _ in pairs]), strict=True):
            tensor.data = own.view_as(tensor)

    @property
    def are_tied(self) -> bool:
        """Whether the networks are symmetric as they stand."""
        return torch.allclose(self._values, self._mirror(self._values), atol=1e-5)

    def copy_across(self) -> None:
        """Tie new weights. Unlike their mean, a copy keeps their spread."""
        is_second = self._mirror.order < torch.arange(len(self._values), device=self._values.device)
        self._values.copy_(self._mirror(self._values).where(is_second, self._values))
        self.tie()

    def tie(self, *_: object) -> None:
        """Give each pair its mean. Call this after every change."""
        partners = self._values.index_select(0, self._mirror.order)
        self._values.addcmul_(partners, self._mirror.signs).mul_(0.5)


def _tensor_mirrors(model: MLPModel, task: TaskMirror) -> Iterator[tuple[Tensor, Mirror]]:
    """Each weight and statistic of a model, with the mirror of its flattened values."""
    inputs, statistics = Mirror.joined([task.inputs[name] for name in model.obs_groups]), model.obs_normalizer
    yield statistics._mean, inputs
    yield from ((spread, Mirror.unsigned(inputs.order)) for spread in (statistics._var, statistics._std))
    if hasattr(model, "action_dim"):
        inputs = Mirror.joined([inputs, task.action])
    if model.is_recurrent:
        cell, memory = model.rnn.rnn, _paired(model.rnn.rnn.hidden_size)
        gates = Mirror.joined([memory] * (len(cell.bias_ih_l0) // cell.hidden_size))
        yield from ((cell.weight_ih_l0, _matrix(gates, inputs)), (cell.weight_hh_l0, _matrix(gates, memory)))
        yield from ((cell.bias_ih_l0, gates), (cell.bias_hh_l0, gates))
        inputs = memory
    layers, noise = [layer for layer in model.mlp if isinstance(layer, nn.Linear)], Mirror.unsigned(task.action.order)
    if model.distribution is None:
        last = Mirror.unsigned(torch.arange(layers[-1].out_features))
    elif hasattr(model.distribution, "log_std_param"):
        last = task.action
        yield model.distribution.log_std_param, noise
    else:
        last = Mirror.joined([task.action, noise])
    for layer in layers:
        outputs = last if layer is layers[-1] else _paired(layer.out_features)
        yield from ((layer.weight, _matrix(outputs, inputs)), (layer.bias, outputs))
        inputs = outputs


def _paired(units: int) -> Mirror:
    return Mirror.unsigned(torch.arange(units).flip(0))


def _matrix(rows: Mirror, columns: Mirror) -> Mirror:
    order = rows.order[:, None] * len(columns.order) + columns.order
    return Mirror(order.flatten(), torch.outer(rows.signs, columns.signs).flatten())
