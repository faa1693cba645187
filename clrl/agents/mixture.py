"""A tower whose second layer is a mixture of experts."""

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from clrl.agents import kernels
from clrl.agents.inputs import Inputs, without_repeats
from clrl.agents.layers import Affine, Mlp

ACTIVE_EXPERTS = 2


class Mixture(nn.Module):
    """Each expert has a gate. The two with the highest gates run, and a softmax of those mixes them."""

    def __init__(self, tower: Mlp, rng: torch.Generator) -> None:
        super().__init__()
        self.tanh, self.eyes, self.activate = tower.tanh, tower.eyes, tower.activate
        self.first, self.later = tower.stack[0], nn.ModuleList(tower.stack[2:])
        self.experts, self.gates = nn.ModuleList(), nn.ModuleList()
        for _ in range(ACTIVE_EXPERTS):
            self.add_expert(tower.stack[1], rng)

    def add_expert(self, like: Any, rng: torch.Generator) -> None:
        self.experts.append(copy.deepcopy(like).requires_grad_())
        self.gates.append(Affine(len(like.weight), 1, 0.1, rng).to(like.weight.device))

    def _routed(self, inputs: Inputs) -> tuple[Tensor, Tensor, Tensor]:
        """The first layer, and for each of its rows the experts' shares and numbers."""
        layer = self.activate(self.first(self.eyes(inputs) if self.eyes else inputs))
        weight, bias = (torch.cat([getattr(gate, name) for gate in self.gates], -1) for name in ("weight", "bias"))
        gates, chosen = torch.addmm(bias, layer, weight).topk(ACTIVE_EXPERTS)
        return layer, gates.softmax(1), chosen

    def use(self, inputs: Inputs) -> Tensor:
        """Each expert's mean share."""
        _, shares, chosen = self._routed(inputs)
        return shares.new_zeros(len(self.experts)).index_add_(0, chosen.flatten(), shares.flatten()) / len(shares)

    def forward(self, inputs: Inputs) -> Tensor:
        inputs, repeat = without_repeats(inputs)
        layer, shares, chosen = self._routed(inputs)
        layer = (self._answers(layer, chosen) * shares[..., None]).sum(1)
        for later in self.later:
            layer = later.forward(self.activate(layer))
        return repeat(layer)

    def _answers(self, layer: Tensor, chosen: Tensor) -> Tensor:
        """Those of each row's chosen experts, as (rows, experts, outputs)."""
        if not kernels.apply_to(layer):
            # Sorting rows by expert would make the host wait, which costs a GPU more than running them all.
            every = torch.stack([expert(layer) for expert in self.experts], 1)
            return every.gather(1, chosen[..., None].expand(-1, -1, every.shape[2]))
        numbers = chosen.numpy().ravel()
        order, counts = np.argsort(numbers, kind="stable"), np.bincount(numbers, minlength=len(self.experts))
        parts = layer.index_select(0, torch.from_numpy(order // ACTIVE_EXPERTS)).split(counts.tolist())
        answers = torch.cat(
            [expert.forward(part) for expert, part in zip(self.experts, parts, strict=True) if len(part)]
        )
        return answers.index_select(0, torch.from_numpy(np.argsort(order))).view(len(layer), ACTIVE_EXPERTS, -1)


class Experts:
    """As a method's attribute, this gives a mixture its experts back before their weights are loaded."""

    def __init__(self, mixture: Mixture) -> None:
        self.mixture = mixture

    def grow(self, like: int, rng: torch.Generator) -> None:
        """Freeze the experts and their gates, and add a copy of one."""
        self.mixture.experts.requires_grad_(False)
        self.mixture.gates.requires_grad_(False)
        self.mixture.add_expert(self.mixture.experts[like], rng)

    def state_dict(self) -> dict[str, Any]:
        return {"count": len(self.mixture.experts)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        while len(self.mixture.experts) < state["count"]:
            self.grow(0, torch.Generator())
