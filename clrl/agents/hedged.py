"""A tower with a head at every depth."""

import torch
from torch import Tensor, nn

from clrl.agents.inputs import Inputs, without_repeats
from clrl.agents.layers import Affine, Mlp


class Hedged(nn.Module):
    """The heads are mixed by `shares` or, with `attends`, by a softmax of a score that each layer gives itself."""

    def __init__(self, tower: Mlp, extra_layers: int, attends: bool, rng: torch.Generator) -> None:
        super().__init__()
        self.eyes, self.activate, last = tower.eyes, tower.activate, tower.stack[-1]
        width = len(last.weight)
        self.layers = nn.ModuleList([*tower.stack[:-1], *(Affine(width, width, 1.0, rng) for _ in range(extra_layers))])
        widths = [len(layer.bias) for layer in self.layers]  # type: ignore[arg-type]
        self.heads = nn.ModuleList(Affine(each, len(last.bias) + attends, 0.01, rng) for each in widths)
        for head in self.heads:
            head.bias.data[: len(last.bias)] = last.bias.detach().cpu()  # type: ignore[operator]
        self.shares = None if attends else nn.Parameter(torch.full((len(widths),), 1 / len(widths)))

    def forward(self, inputs: Inputs) -> Tensor:
        inputs, repeat = without_repeats(inputs)
        below, answers = self.eyes(inputs) if self.eyes else inputs, []
        for layer, head in zip(self.layers, self.heads, strict=True):
            below = self.activate(layer.forward(below))
            answers.append(head.forward(below))
        stacked = torch.stack(answers, 2)
        if self.shares is None:
            return repeat((stacked[:, :-1] * stacked[:, -1:].softmax(2)).sum(2))
        return repeat(stacked @ self.shares)
