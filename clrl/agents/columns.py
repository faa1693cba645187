"""Progressive columns: towers that also read the hidden layers of earlier, frozen ones."""

import math
from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn

from clrl.agents.batch import Batch, Outputs
from clrl.agents.inputs import Inputs, encode
from clrl.agents.kernels.views import SparseViews
from clrl.agents.layers import Affine, Mlp
from clrl.agents.networks import Network


class Column(nn.Module):
    """A tower with laterals. Each later layer adds what its adapter makes of the earlier columns' layer below."""

    def __init__(self, tower: Mlp, n_earlier: int, adapter_width: int, rng: torch.Generator) -> None:
        super().__init__()
        self.tower = tower
        self.pairs: list[tuple[Affine, Affine]] = []
        for layer in tower.stack[1:] if n_earlier else []:
            n_inputs, n_outputs = layer.weight.shape
            gain = 0.01 if layer is tower.stack[-1] else 0.5
            adapter = Affine(n_earlier * n_inputs, adapter_width, math.sqrt(2), rng)
            self.pairs.append((adapter, Affine(adapter_width, n_outputs, gain, rng)))
        self.laterals = nn.ModuleList(map(nn.ModuleList, self.pairs))

    def hidden(self, inputs: Inputs, earlier: Sequence[Tensor]) -> list[Tensor]:
        """Each hidden layer. `earlier` has the earlier columns' own, side by side."""
        layers = [self.tower.activate(self.tower.first_layer(inputs))]
        for depth in range(1, len(self.tower.stack) - 1):
            layers.append(self.tower.activate(self._layer(depth, layers[-1], earlier)))
        return layers

    def forward(self, inputs: Inputs, earlier: Sequence[Tensor]) -> Tensor:
        return self._layer(len(self.tower.stack) - 1, self.hidden(inputs, earlier)[-1], earlier)

    def _layer(self, depth: int, below: Tensor, earlier: Sequence[Tensor]) -> Tensor:
        total = self.tower.stack[depth].forward(below)
        if self.pairs:
            adapter, lateral = self.pairs[depth - 1]
            total = total + lateral.forward(self.tower.activate(adapter.forward(earlier[depth - 1])))
        return total

    def output_layers(self) -> list[Affine]:
        return [*self.tower.output_layers(), *(lateral for _, lateral in self.pairs[-1:])]

    @torch.no_grad()
    def start_from(self, other: "Column") -> None:
        """Compute what an earlier column does."""
        self.tower.load_state_dict(other.tower.state_dict())
        for depth, (adapter, lateral) in enumerate(self.pairs):
            if other.pairs:
                old_adapter, old_lateral = other.pairs[depth]
                adapter.weight.zero_()[: len(old_adapter.weight)] = old_adapter.weight
                adapter.bias.copy_(old_adapter.bias)
                lateral.load_state_dict(old_lateral.state_dict())
            else:
                lateral.weight.zero_()


class ColumnNetwork(Network):
    """One task's actor and critic columns. `earlier` are the frozen networks that they read.

    A critic of actions is no column, and stays as `plain` has it.
    """

    def __init__(self, plain: Network, adapter_width: int, rng: torch.Generator, earlier: list[Network]) -> None:
        actor, critic = (
            Column(tower, len(earlier), adapter_width, rng) if isinstance(tower, Mlp) else tower
            for tower in (plain.actor, plain.critic)
        )
        super().__init__(actor, critic, plain.blanks, plain.distribution)
        self.earlier = earlier
        self._frozen: dict[str, list[Tensor]] = {}

    def start_from(self, other: Network) -> None:
        for own, old in (self.actor, other.actor), (self.critic, other.critic):
            if isinstance(own, Column):
                own.start_from(cast(Column, old))
            else:
                own.load_state_dict(old.state_dict())

    @torch.no_grad()
    def frozen_layers(self, side: str, inputs: Inputs) -> list[Tensor]:
        """The hidden layers of the earlier actors or critics, side by side."""
        joined: list[Tensor] = []
        for network in self.earlier:
            layers = getattr(network, side).hidden(inputs, joined)
            joined = [torch.cat(pair, 1) for pair in zip(joined, layers, strict=True)] if joined else layers
        return joined

    def _encode(self, observations: Tensor) -> tuple[Inputs, Tensor, Tensor]:
        """Inputs with no repeats, where each came from, and each observation's place among them."""
        inputs = encode(observations, self.blanks)
        if isinstance(inputs, SparseViews):
            return inputs.distinct(), torch.from_numpy(inputs.firsts), torch.from_numpy(inputs.rows)
        rows = torch.arange(observations.shape[0], device=observations.device)
        return inputs, rows, rows

    def annotate(self, rollout: Batch) -> None:
        inputs, _, rollout.frozen_rows = self._encode(rollout.observations)
        self._frozen = {side: self.frozen_layers(side, inputs) for side in ("actor", "critic")}

    def _run(self, sides: list[str], observations: Tensor, frozen_rows: Tensor | None = None) -> list[Tensor]:
        inputs, firsts, rows = self._encode(observations)
        outputs = []
        for side in sides:
            if frozen_rows is None:
                earlier = self.frozen_layers(side, inputs)
            else:
                earlier = [layer.index_select(0, frozen_rows[firsts]) for layer in self._frozen[side]]
            outputs.append(getattr(self, side)(inputs, earlier).index_select(0, rows))
        return outputs

    def forward(self, states: Batch) -> Outputs:
        if not isinstance(self.critic, Column):
            return super().forward(states)
        logits, values = self._run(["actor", "critic"], states.observations, vars(states).get("frozen_rows"))
        return Outputs(logits, values.view(-1))

    def logits(self, observations: Tensor) -> Tensor:
        return self._run(["actor"], observations)[0]

    def values(self, observations: Tensor) -> Tensor:
        return self._run(["critic"], observations)[0].view(-1)

    @torch.no_grad()
    def lateral_use(self, observations: Tensor) -> Tensor:
        """For each earlier column, how far the policy moves when its laterals are cut."""
        inputs = self._encode(observations)[0]
        earlier = self.frozen_layers("actor", inputs)
        logits, uses = self.actor(inputs, earlier), []
        for column in range(len(self.earlier)):
            cut = [layer.clone() for layer in earlier]
            for layer in cut:
                layer.chunk(len(self.earlier), 1)[column].zero_()
            uses.append(self.distribution.distance(logits, self.actor(inputs, cut)))
        return torch.stack(uses)
